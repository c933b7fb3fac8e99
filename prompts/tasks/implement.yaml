description: Carry out the goal
content: |
  Make the change that the goal asks for, and check that it works. If an earlier step wrote a plan, follow it, unless the
  code shows it to be wrong.
