description: Fix what the latest command or review found
content: |
  Fix the code so that the check passes for the right reason. Change a test only if it is plainly wrong, and then say so.
  {% if tool.exit_code is defined and tool.exit_code != 0 %}
  The check exited with {{ tool.exit_code }}. The end of its output:

  {{ (tool.output ~ "\n" ~ tool.stderr)[-6000:] | trim }}
  {% endif %}
