description: Send thin reviews back
content: |
  Three specialists have reviewed this change. Judge their reviews, not the change.

  <diff>
  {{ diff }}
  </diff>
  {% for name in ['security', 'correctness', 'design'] %}
  <review by="{{ name }}">
  {{ nodes[name].output | tojson(indent=2) }}
  </review>
  {% endfor %}
  A review is thin if it passes over a part of the diff that plainly bears on its subject, if a finding has no place or
  no way to go wrong, or if the diff contradicts it. A short review of a change with little to find is not thin. Send
  back only those that are, each with exactly what to look at.
  {%- if thin %} You have sent back {{ thin | join(' and ') }} already: accept an answer that meets what you asked.{% endif %}
