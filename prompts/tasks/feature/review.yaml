description: Review one task before it is committed
content: |
  Review the uncommitted changes, which are meant to do this one task towards the goal:

  <task>
  {{ item.description }}

  It is done when:
  {%- for line in item.acceptance %}
  - {{ line }}
  {%- endfor %}
  </task>

  <changed_files>
  {{ tools.uncommit.output[:6000] or 'None.' }}
  </changed_files>

  Tests and linters are being run beside you, so spend your time on what they cannot see: a criterion that is not met,
  a test that was weakened or cannot fail, a case that breaks, a change that is not part of the task, and files that
  should not be committed. Other tasks cover the rest of the goal. Fail it only for something that must change, and
  say exactly what.
