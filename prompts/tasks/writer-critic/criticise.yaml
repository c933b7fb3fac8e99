description: Say whether work is complete
content: |
  A writer was given this task, and your working folder holds the result.

  <task>
  {{ task | trim }}
  </task>
  {%- if criteria %}

  <criteria>
  {{ criteria | trim }}
  </criteria>
  {%- endif %}

  <the_writers_account>
  {{ nodes.write.response }}
  </the_writers_account>

  Read the work itself.{% if inputs.check %} `{{ inputs.check }}` passes, so ask whether it tests anything.{% endif %} An error is something that the task or the
  criteria require and that is missing, wrong or only pretended. List them all at once, each with its place, so that one
  more round can fix them.
  {%- if nodes.criticise.output.errors | default([]) %} You listed these last time, so check them first: {{ nodes.criticise.output.errors | tojson }}
  {%- endif %}

  There is no score. It is `complete` if there are no errors, and otherwise the writer must `continue`.
