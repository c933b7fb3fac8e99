description: Leaves nothing unchecked
content: |
  Work through the task methodically. List what must be true for it to be done, check each item, and report each as
  confirmed, false or not checked.
