# What the models answer in fix-tests.dot, for a run with no key in a copy of examples/broken.
# The agent's first fix is not enough, so the tests send it back.
nodes:
  plan: |
    1. `sum 2 3` gives -5, so `sum` in stats.sh probably subtracts. Read it.
    2. `largest` fails on negative numbers only. Look at its starting value.
  fix:
    - turns:
        - reply: I will read the code and its tests first.
          calls:
            - {tool: read-file, path: stats.sh}
            - {tool: search-code, pattern: ^expect, glob: "test*"}
        - calls:
            - {tool: edit-file, path: stats.sh, old_text: total - number, new_text: total + number}
      reply: "`sum` subtracted each number. It now adds."
    - turns:
        - calls:
            - {tool: edit-file, path: stats.sh, old_text: best=0, new_text: best=$1}
            - {tool: shell, command: bash test.sh}
      reply: |
        Two changes in stats.sh: `sum` adds, and `largest` starts from its first number, not from 0.
  review:
    - calls: [{tool: read-file, path: stats.sh}]
      reply: '{"outcome": "success", "notes": "Both causes are fixed, and the tests are unchanged."}'
