description: Carry out the goal, or the plan of a node named plan
content: |
  Make the change that the goal asks for, and check that it works.
  {% if nodes.plan.response is defined %}
  Follow this plan, unless the code shows it to be wrong:

  {{ nodes.plan.response }}
  {% endif %}
