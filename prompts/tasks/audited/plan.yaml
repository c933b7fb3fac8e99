description: Plan a task as audited steps
content: |
  Plan the goal as a few steps, in order. Each is built by an engineer who is held to one folder, which starts as a copy of
  the step before it (the first starts empty), and who sees the goal and that step alone. So the work must stand by
  itself, and the first step makes it a project in which `{{ checks.test }}` runs.

  After each step the engine runs that command and an auditor scores the step's criteria from the files and the test
  log. Write criteria that those can show. Use as few steps as will do, and no package that may not be installed.
  {%- if rolled_back %}

  This plan was rolled back, and all its files are gone:

  <earlier_plan>
  {{ nodes.plan.output | tojson(indent=2) }}
  </earlier_plan>

  It went wrong at the step `{{ rolled_back[0].id }}`, whose last audit was:

  <audit>
  {{ rolled_back[0].context.findings }}
  </audit>

  Plan from nothing again, in a way that avoids that. The same plan in other words will fail the same way.
  {%- elif id %}

  This task has been worked on before. `steps/promoted.txt` lists the steps that passed, if any did, and the last of them has
  all the work so far in its `committed/`. Your first step starts from that, so read it, and plan only what is left.
  {%- endif %}
