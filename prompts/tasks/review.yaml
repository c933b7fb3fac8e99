description: Review the uncommitted changes against the goal
content: |
  Review the uncommitted changes in this project against the goal. They pass only if they meet it, break nothing else,
  and weaken no test or check. If they do not pass, say exactly what must change.
