description: Do one task of a plan
content: |
  {%- if nodes.code.visits == 1 -%}
  Do this one task towards the goal, with its tests.

  <task>
  {{ item.description }}

  It is done when:
  {%- for line in item.acceptance %}
  - {{ line }}
  {%- endfor %}
  </task>

  It is part of this plan. The tasks that it depends on are committed already; leave the others to their turn.

  {{ plan.approach }}
  {% for task in plan.tasks %}
  - {{ task.commit }}{{ ' (yours)' if task.id == item.id else '' }}
  {%- endfor %}

  When you end, a reviewer reads your uncommitted changes and these commands are run, so run them first:
  {% for name in ['test', 'lint', 'typecheck', 'security'] if checks[name] %}
  - `{{ checks[name] }}`
  {%- endfor %}

  Do not commit: that is done for you. If the task cannot be done as written, do not do something else in its place.
  Say why and fail, and a person will be asked.
  {%- elif last_stage == 'advise' -%}
  The checks failed. A colleague has read their output, though not the code, and advises:

  {{ nodes.advise.response }}

  Reproduce each failure, fix its cause, and run the checks again. Do not commit.
  {%- else -%}
  A person has looked at your work, and may have edited it, so read the files again before you change them. They say:

  {{ human.gate.text or 'Try again.' }}

  The task is still this: {{ item.description }}
  {%- endif %}

  In your last reply, give a short account of the whole task as it now stands. The pull request is described from it.
