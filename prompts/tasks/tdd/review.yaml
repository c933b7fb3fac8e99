description: Review a finished pull request, as tasks
content: |
  This pull request has been built, and `{{ preflight }}` passes. Review it before it is committed.

  <diff>
  {{ tool.output[:100000] }}
  </diff>
  {%- if tool.output | length > 100000 %}

  The diff is cut short. Read the rest of the files that its first lines list.
  {%- endif %}

  Check that every task and every point of the verification plan is really done and tested, that no test was weakened or
  special-cased, and that no instrumentation or stub is left.
  {%- if nodes.review.visits > 1 %} This is review {{ nodes.review.visits }}. These were asked for last time, so check them first, and
  raise nothing new unless it is a real fault: {{ tasks | map(attribute='goal') | list | tojson }}
  {%- endif %}

  Each finding that must be fixed becomes a task, whose goal says what is wrong and where. A bug gets a red step that
  exposes it, and then a green one; anything else is one green or refactor step. If nothing must change, give no tasks.

  If you could not review it, give the outcome `fail` and no tasks, and say why in the notes: a `success` with no tasks
  approves it.
