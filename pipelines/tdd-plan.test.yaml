# Reading and marking the plan, so that no pull request is skipped and nothing else is built.
pipeline: tdd.dot
inputs: {test: "true"}
files:
  PLAN.md: "## PR 1: One\n## PR 2: Two\n"
nodes:
  break_up: {reply: {tasks: [{goal: It exists, steps: [{kind: green, description: Write it.}]}]}}
  write:
    - calls: [&one {tool: write-file, path: one, content: x}]
    - &two {calls: [{tool: write-file, path: two, content: x}]}
  review: {reply: {outcome: success, notes: Read., tasks: []}}
cases:
  - name: an agent's edit to the plan is undone, even if the plan was never committed
    inputs: {plan: NEW.md}
    setup: cp PLAN.md NEW.md
    nodes:
      write: [{calls: [*one, &edit {tool: write-file, path: NEW.md, content: "## PR 1: One\n"}]}, *two]
    expect: &both
      visits: {pull_request: 2}
      stdout: [One, Two]

  - name: so is an edit that a command makes after the agent
    inputs: {preflight: "echo [DONE] >> PLAN.md"}
    expect: *both

  - name: an escalation leaves no edit to the plan for a later run to find
    inputs: {plan: NEW.md, preflight: "false", escalate_at: 1}
    setup: cp PLAN.md NEW.md
    nodes:
      debug: {calls: [*edit], reply: {action: escalate, report: Stuck.}}
    expect:
      exit_code: 10
      files: {NEW.md: PR 2}

  - name: a fence is closed only by its own character, at no shorter length
    files:
      PLAN.md: |
        ## PR 1: One
        ````markdown
        ```
        ## PR 2: Two
        ~~~~
        ````
        ```inline``` is no fence.
        - ~~~
          ```
          ~~~
        ## PR 2: Two
    expect:
      visits: {pull_request: 2}
      commands: {grep -n DONE PLAN.md | cut -d' ' -f1 | xargs: {equals: "1:## 11:##"}}

  - name: a fence that is never closed is refused
    files: {PLAN.md: "## PR 1: One [DONE]\n```\n## PR 2: Two\n"}
    expect: {status: failed, path: &refused [start, next, unusable], stdout: "never closed, at line 2"}

  - name: of plain headings, only those with tasks or a verification plan are built
    files:
      PLAN.md: |
        # Plan
        ## Overview
        ## Pull requests
        ### 1. One
        **Tasks:** Write it.
        ### 2. Two
        #### Summary
        Makes two.
        #### Verification plan
        It exists.
        ## Out of scope
    expect:
      visits: {pull_request: 2}
      prompts: {break_up: {contains: Makes two., lacks: [Out of scope, 1. One]}}

  - name: plain headings with neither are refused
    files: {PLAN.md: "## Overview\nMake it good.\n## Out of scope\n"}
    expect: {status: failed, path: *refused, stdout: no section has "Tasks}

  - name: so are plain headings whose level is in doubt
    files: {PLAN.md: "## One\nTasks: a\n### Two\nTasks: b\n"}
    expect: {status: failed, path: *refused, stdout: different levels}
