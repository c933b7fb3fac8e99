description: Describe a pull request
content: |
  The goal above has been built, in these commits. Write the title and the description of the pull request.
  {% for task in nodes.plan.output.tasks %}
  <commit subject="{{ task.commit }}">
  {{ nodes.tasks.results[loop.index0].output | default('', true) }}
  </commit>
  {% endfor %}
  The reader is a maintainer who must decide whether to merge it. Say what changes for a user and why, then what to look
  at closely, then anything left undone. The accounts above are the authors' own, so
  claim no more than they do. Do not list commits or checks: those are added below your text.
