description: One attempt at debugging, with advice that changes
content: |
  {%- if refused -%}
  You asked for `{{ refused }}`, and that is refused: it is locked until attempt {{ reduce_at if refused == 'reduce_scope' else escalate_at }}, and this is attempt {{ attempt }}.
  Asking does not count as an attempt. Work on the failure, and answer `retry`.
  {%- else -%}
  This is debugging attempt {{ attempt }} for the {{ item.kind }} step.
  {%- endif %}

  {% if item.kind == 'red' -%}
  `{{ checks.test }}` must fail in the new test alone, because the behaviour is missing.
  {%- if passes %} It passes, and was not found to cover behaviour that exists:
  {%- else %} It fails for another reason:
  {%- endif %} {{ nodes.examine.output.explanation | default('') }}
  Do not break the code to make the test fail.
  {%- else -%}
  `{{ preflight }}` must pass.
  {%- endif %} The last error, as it was printed:

  <error>
  {{ error or '(It printed nothing.)' }}
  </error>

  {% if attempt <= 2 -%}
  Form a hypothesis. Read the whole error, name one cause that would explain all of it, check that against the code, and
  make the smallest change that tests it.
  {%- elif attempt <= 5 -%}
  Guessing has not worked, so add instrumentation. Print the values on the failing path, run the one failing test, and
  find the first place where what happens differs from what you believe. Change the code only then, and take the
  instrumentation out again.
  {%- else -%}
  Consider the ways out. List what you have ruled out. Go on only if you have new evidence, or an approach that you have
  not tried.
  {%- endif %}

  Never weaken a test or a check to get past it. End with one action:

  - `retry`: you have made a change, and the engine is to check it.
  - `reduce_scope` ({{ 'open' if attempt >= reduce_at else 'locked until attempt ' ~ reduce_at }}): the step is too large. Your uncommitted work is discarded, and the task is planned
    again, smaller, from your report.
  - `escalate` ({{ 'open' if attempt >= escalate_at else 'locked until attempt ' ~ escalate_at }}): only a person can help. The run stops, and your report is all that they see: give the
    goal, the error, what you tried, your best guess, and the question that you need answered.
