description: Audit an attempt
content: |
  Audit attempt {{ nodes.stage.visits }} of at most 3 at this step:

  {{ item.description }}

  Score each of its criteria, in an entry of its own:
  {% for line in item.criteria %}
  - {{ line }}
  {%- endfor %}

  Your working folder holds the attempt. Read the implementation and the tests. The engine ran the tests itself, and the
  log is `artifacts/test.log`:

  <results>
  {{ nodes.results.output | tojson }}
  </results>

  <end_of_the_log>
  {{ tools.results.stderr }}
  </end_of_the_log>

  <the_authors_account>
  {{ nodes.execute.response | default('') }}
  {%- if nodes.execute.failure_reason %}
  It did not finish: {{ nodes.execute.failure_reason }}
  {%- endif %}
  </the_authors_account>

  Then decide. `proceed`: every criterion is met, and the tests pass and really test them. `refine`: another attempt at
  this same step can get there, and your advice says how. `rollback`: the plan is at fault, so that no attempt at this
  step can succeed; all the work is thrown away and planned again from your advice. A third attempt that
  does not proceed is rolled back too. An attempt cannot proceed with failed tests, with a missing dependency, with a
  criterion left out, or with a score or a confidence below 0.5, so give advice whenever one of those holds.
