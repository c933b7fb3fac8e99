description: Do a task, then fix what a critic finds
content: |
  {%- if nodes.write.visits == 1 -%}
  {{ task | trim }}
  {%- if criteria %}

  A critic will hold your work to this:

  {{ criteria | trim }}
  {%- endif %}
  {%- if paths != '.' %}

  These must be in your working folder when you stop: {{ paths }}.
  {%- endif %}
  {%- if inputs.check %}

  The engine runs `{{ inputs.check }}` in your working folder after you, so run it first.
  {%- endif %}

  If the folder holds an earlier try at this, read it, keep what is sound, and finish it. Reply with what you did and
  how you checked it, which the critic reads. If it cannot be done, because it needs something that only a person can
  give, do not fake it: end your reply with {"outcome": "fail", "notes": "<what is needed>"}.
  {%- else -%}
  It is not complete. This is round {{ nodes.write.visits }} of at most 20, and these must be fixed:
  {% for error in errors %}
  - {{ error }}
  {%- else %}
  - The critic named no error. Check the work against the task again, point by point.
  {%- endfor %}

  Fix the cause of each, never by weakening a test, and check that you have broken nothing else. If one is mistaken, leave the work as it is and
  give your evidence in your reply, which the critic reads.
  {%- endif %}
