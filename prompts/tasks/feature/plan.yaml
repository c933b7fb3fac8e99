description: Break a goal into tasks with dependencies
content: |
  Read the code that the goal touches, then break the work into tasks. Each task is done by a different engineer, who
  sees the goal, this plan and the code as the earlier tasks left it.

  - A task is one commit. After each, `{{ checks.test }}` must pass, so a change and its tests are one task.
  - Use as few as will do: one is right for a small goal. No task only investigates or only verifies.
  - Together they meet every criterion of the goal, and do nothing that is out of scope.
  - If the code shows that part of the goal cannot be met, say so in the approach. A person reads it before work starts.

  The goal was refined from this request. Take details from it, but where the two differ, the goal holds.

  <request>
  {{ request }}
  </request>
  {%- if nodes.plan.output is defined %}

  <earlier_plan>
  {{ nodes.plan.output | tojson(indent=2) }}
  </earlier_plan>

  {% if failure_reason is defined -%}
  That plan could not be carried out: {{ failure_reason }}
  {%- else -%}
  The person wants that plan revised. Change what they ask for, and keep the rest:

  <feedback>
  {{ revision or 'They gave no details. Make it simpler.' }}
  </feedback>
  {%- endif %}
  {%- endif %}
