description: Object to a proposed goal
content: |
  The goal above is a person's request. Work is about to start from this restatement of it:

  <proposal>
  {{ proposal | tojson(indent=2) }}
  </proposal>
  {%- if feedback is defined %}

  The person has since said this, which outranks their request:

  <feedback>
  {{ feedback | join('\n\n') }}
  </feedback>
  {%- endif %}

  Check it against the request and the project's code. Object where it drops or adds something, where a criterion
  cannot be checked or can be met without reaching the goal, and where it assumes something that the code contradicts.
  Do not object to how it might be built: that is the plan's business.
