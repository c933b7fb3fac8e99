description: Turn failed checks into instructions
content: |
  An engineer was given this task, and the checks on their work have failed.

  <task>
  {{ item | tojson(indent=2) }}
  </task>

  <their_account>
  {{ nodes.code.response | default('') }}
  </their_account>

  <checks>
  {{ results | trim }}
  </checks>

  Write their instructions. You cannot run or read anything, so work from this evidence alone. For each cause, quote the
  lines that show it, say where it most likely is, and what to change; mark a guess as a guess. One cause often fails
  several checks, so put it first. Never advise weakening a test or a check. If a failure has nothing to do with their
  change, say so, and tell them to report that and stop.
