description: Plan a task again, smaller
content: |
  This task proved too large as it was planned, and its uncommitted work has been discarded. The steps that had passed
  are committed, so read the code to see where things stand.

  <task>
  {{ task }}
  </task>

  <the_step_that_failed>
  {{ steps[gave_up[0].id | int] | tojson }}
  </the_step_that_failed>

  <its_last_error>
  {{ gave_up[0].context.error }}
  </its_last_error>

  <the_engineers_report>
  {{ gave_up[0].output }}
  </the_engineers_report>

  Plan what is left of the task again, in smaller red, green and refactor steps. Begin with the simplest piece that gets
  round or exposes that error, and do not repeat the approach that failed. The task's goal stays the same.
