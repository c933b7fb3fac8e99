description: A plan for the goal
content: |
  Write a plan for the goal, as numbered steps. For each, say what changes, where, and how to check it.
  {% if failure_reason is defined %}
  The step before this one failed, and the plan must deal with that: {{ failure_reason }}
  {% endif %}
