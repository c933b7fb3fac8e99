description: Refine a request into a goal with acceptance criteria
content: |
  The goal above is a person's request, as they typed it. Read enough of the project to know what it touches, then
  restate it as a goal with acceptance criteria. Each criterion is something that a test or a command could show.
  Where the request can be read two ways, take the smaller, and put the other out of scope so that the person sees it.
  {%- if feedback is defined %}

  The person has read an earlier proposal and wants it changed. What they say outranks the critic and the judge:

  <feedback>
  {{ feedback | join('\n\n') }}
  </feedback>
  {%- endif %}
  {%- if transcript is defined %}

  This is the debate so far. Settle each objection that the judge upheld, and keep what nobody objected to.

  <debate>
  {{ transcript }}
  </debate>
  {%- elif proposal is defined %}

  <earlier_proposal>
  {{ proposal | tojson(indent=2) }}
  </earlier_proposal>
  {%- endif %}
