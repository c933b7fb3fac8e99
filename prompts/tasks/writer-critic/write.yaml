description: Do a task, then mend what a critic finds
content: |
  {%- if nodes.write.visits == 1 -%}
  {{ task }}
  {%- if criteria %}

  A critic will hold your work to this:

  {{ criteria }}
  {%- endif %}
  {%- if check %}

  The engine runs `{{ check }}` in your working folder after you, so run it first.
  {%- endif %}

  If the folder holds an earlier try at this, read it, keep what is sound, and finish it.
  {%- else -%}
  It is not complete. This is round {{ nodes.write.visits }} of at most 20, and these must be mended:
  {% for error in errors %}
  - {{ error }}
  {%- else %}
  - The critic named no error. Check the work against the task again, point by point.
  {%- endfor %}

  Mend the cause of each, and check that you have broken nothing else. If one is mistaken, leave the work as it is and
  give your evidence in your reply, which the critic reads.
  {%- endif %}
