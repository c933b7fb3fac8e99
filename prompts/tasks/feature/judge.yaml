description: Rule on a proposed goal
content: |
  The goal above is a person's request. Decide whether work can start from this restatement of it.

  <proposal>
  {{ proposal | tojson(indent=2) }}
  </proposal>

  <objections>
  {{ nodes.criticise.output.objections | tojson(indent=2) }}
  </objections>
  {%- if feedback is defined %}

  The person has since said this, which outranks their request:

  <feedback>
  {{ feedback | join('\n\n') }}
  </feedback>
  {%- endif %}

  Accept it if an engineer who met its criteria would have given the person what they asked for. Otherwise say which
  objections stand, so that the proposer can settle them in one more round.
