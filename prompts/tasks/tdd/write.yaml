description: Do one red, green or refactor step
content: |
  {%- if nodes.write.visits > 1 -%}
  `{{ checks.test }}` passes, and in a red step it must fail. Either your test is not being run, or it does not test the
  missing behaviour. Find out which, and fix the test. Do not break the code to make it fail. If the behaviour exists
  already, keep the test, say so and change nothing: another agent will check that.
  {%- else -%}
  The task in hand: {{ task }}

  Do this one **{{ item.kind }}** step of it, and no more:

  {{ item.description }}

  {% if item.kind == 'red' -%}
  Write the test only. Add to the code no more than an empty stub, if the test could not be compiled or imported
  without one. Take the expected values from the pull request. You are done when `{{ checks.test }}` fails in your test,
  because the behaviour is missing, and in no other.
  {%- elif item.kind == 'green' -%}
  Write the least code that really has the behaviour: never a special case for the test's values, and never a change to
  what a test expects. If the behaviour exists already, change nothing. You are done when `{{ preflight }}` passes.
  {%- else -%}
  Change no behaviour, and nothing that a test expects. You are done when `{{ preflight }}` still passes. If there is
  nothing worth changing, say so and change nothing.
  {%- endif %} The engine runs that command after you, and commits for you, so make no commit.
  If you cannot get there, leave your best try in place and say what stands in the way.
  {%- endif %}
