# The way from a plan to its commits. Debugging is in tdd-debugging.test.yaml.
pipeline: tdd.dot
inputs: {test: bash check.sh}
files:
  check.sh: for t in test_*.sh; do [ ! -e "$t" ] || bash "$t" || exit 1; done
  PLAN.md: |
    # Arithmetic

    ## PR 1: Add numbers

    **Summary:** Adds "two" numbers, as $(echo this) and `that` don't.
    **Verification plan:** 1 + 2 is 3.
    **Tasks:**
    - Write add.sh.
nodes:
  break_up: &add
    reply:
      tasks:
        - goal: add.sh adds
          steps:
            - {kind: red, description: Test 1 + 2 in test_add.sh.}
            - {kind: green, description: Write add.sh.}
  write:
    - &red {calls: [{tool: write-file, path: test_add.sh, content: '[ "$(bash add.sh 1 2)" = 3 ]'}], reply: Written.}
    - &green {calls: [{tool: write-file, path: add.sh, content: "echo $(($1 + $2))"}], reply: Written.}
  examine: {reply: {ruling: right_reason, explanation: There is no add.sh.}}
  review: &clean {reply: {outcome: success, notes: Read., tasks: []}}
cases:
  - name: a pull request becomes one commit, and a second marks the plan
    nodes:
      break_up:
        reply:
          tasks:
            - goal: add.sh adds
              steps:
                - {kind: red, description: Test 1 + 2 in test_add.sh.}
                - {kind: green, description: Write add.sh.}
                - {kind: refactor, description: Explain it.}
      write:
        - *red
        - *green
        - calls: [{tool: write-file, path: add.sh, content: "echo $(($1 + $2)) # The sum"}]
      review: {calls: [{tool: read-file, path: add.sh}], reply: {outcome: success, notes: Read., tasks: []}}
    expect:
      visits: {write: 3, run_test: 1, examine: 1, save: 2, debug: 0, review: 1}
      prompts:
        break_up: [1 + 2 is 3., verification plan, "`bash check.sh` must pass"]
        examine: [Test 1 + 2 in test_add.sh., "add.sh: No such file"]
        write: [add.sh adds, "**refactor**", Explain it.]
        review: {contains: "+echo $(($1 + $2)) # The sum", lacks: a/PLAN.md}
      stdout: ["Finished:", Add numbers]
      commands:
        git rev-list --count main..HEAD: {equals: "2"}
        git log -1 --format=%B HEAD~: {equals: "Add numbers\n\nAdds \"two\" numbers, as $(echo this) and `that` don't."}
        git show --format= --name-only HEAD~: {equals: "add.sh\ntest_add.sh"}
        git show --format= --name-only HEAD: {equals: PLAN.md}
        'grep -cxF "## PR 1: Add numbers [DONE] $(git rev-parse --short HEAD~)" PLAN.md': "1"
        git status --porcelain: ""

  - name: a plan with nothing left ends at once
    after: a pull request becomes one commit, and a second marks the plan
    expect:
      path: [start, next, done]
      stdout: {equals: Every pull request in PLAN.md is done already.}

  - name: pull requests are taken in order, and each sees nothing of the last
    files:
      PLAN.md: |
        ## Overview
        ```
        ### PR 2 — Add numbers
        ```
        ### PR 1: Start [DONE] abc1234
        ### PR 2 — Add numbers
        The first paragraph.

        ```
        [DONE] is how the plan marks it.
        ```
        ### Pull request 2.1: Write a manual
        #### Summary
        Says how to use it.
        #### Tasks
        - Write it.
        ## Appendix
    nodes:
      break_up: [*add, {reply: {tasks: [{goal: There is a manual, steps: [{kind: green, description: Write it.}]}]}}]
      write: [*red, *green, &written {calls: [{tool: write-file, path: MANUAL, content: Run it.}]}]
    expect:
      prompts:
        break_up: {contains: Says how to use it., lacks: [Add numbers, Appendix]}
        write: {lacks: add.sh}
        review: {contains: +Run it., lacks: [add.sh, last time]}
      stdout: [Add numbers, Write a manual]
      commands:
        git log --reverse --format=%s%n%b main..HEAD | grep .:
          equals: |
            Add numbers
            The first paragraph.
            Mark as done in the plan: Add numbers
            Write a manual
            Says how to use it.
            Mark as done in the plan: Write a manual

  - name: a plan with plain headings and Windows line endings is read and marked
    inputs: {plan: my plans/it.md}
    files: {my plans/it.md: "# Plan\r\n## Add numbers\r\nSummary: It adds.\r\nTasks: Add.\r\n"}
    expect:
      commands:
        git log -1 --format=%B HEAD~: {equals: "Add numbers\n\nIt adds."}
        grep -c $'DONE. [0-9a-f]*\r$' 'my plans/it.md': "1"

  - name: each finding becomes a task, and the review is repeated until it is clean
    nodes:
      write: [*red, *green, *written, {calls: [{tool: write-file, path: NEWS, content: It adds.}]}]
      review:
        - &finding {reply: {outcome: success, notes: Read., tasks: [{goal: There is a manual, steps: [{kind: green, description: Write it.}]}]}}
        - reply: {outcome: success, notes: Read., tasks: [{goal: The news tells of it, steps: [{kind: green, description: Write NEWS.}]}]}
        - *clean
    expect:
      visits: {review: 3, write: 4, squash: 1}
      prompts: {review: [This is review 3, The news tells of it, +It adds.]}
      commands:
        git show --format= --name-only HEAD~: {equals: "MANUAL\nNEWS\nadd.sh\ntest_add.sh"}

  - name: a reviewer that is never content is stopped, and nothing is marked
    nodes: {review: *finding}
    expect:
      failure: loop_limit
      visits: {review: 6, squash: 0}
      files: {PLAN.md: {lacks: DONE}}

  - name: a review that breaks off is not a clean one
    nodes: {review: {error: auth}}
    expect:
      failure: auth
      visits: {squash: 0}

  - name: a review with no tasks and no outcome is not a clean one
    nodes: {review: {reply: {tasks: []}}}
    expect:
      failure: output_schema
      visits: {squash: 0}

  - name: a reviewer that gives up neither approves nor has the tasks done again
    nodes: {review: {reply: {outcome: fail, notes: I cannot read it., tasks: []}}}
    expect:
      failure: I cannot read it.
      visits: {write: 2, squash: 0}

  - name: a red step that was left without its green one is fixed before the review
    nodes:
      break_up: &only_red {reply: {tasks: [{goal: add.sh adds, steps: [{kind: red, description: Test it.}]}]}}
    expect:
      visits: {add_task: 1, review: 1}
      prompts: {write: [the preflight fails, "add.sh: No such file"]}
      commands: {bash check.sh: ""}

  - name: the review sees the work of a last step that is red
    inputs: {preflight: "true"}
    nodes: {break_up: *only_red}
    expect:
      prompts: {review: b/test_add.sh}

  - name: the preflight is the project's checks together, unless it is given
    inputs: {lint: test -e add.sh}
    expect:
      prompts: {write: "`test -e add.sh && bash check.sh` passes"}

  - name: the project's hooks pass over safety commits, and can refuse the squashed one
    setup: |
      mkdir -p .git/hooks
      printf '#!/bin/sh\necho Not in our style >&2; exit 1\n' > .git/hooks/pre-commit
      chmod +x .git/hooks/pre-commit
    expect:
      failure: Not in our style
      visits: {save: 1, mark: 0}
      commands: {git log -1 --format=%s: Safety commit}

  - name: a repository that a step has made is in no commit
    inputs: {preflight: git init -q nested && git -C nested -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m One}
    expect:
      prompts: {review: {lacks: Subproject}}
      commands:
        git log --format= --name-only main..HEAD: {contains: add.sh, lacks: nested}

  - name: a squash that does not come out as one commit is caught
    setup: |
      mkdir -p .git/hooks
      printf '#!/bin/sh\ngit log -1 --format=%%s | grep -q ^Add && git commit -q --allow-empty -m Extra\n' > .git/hooks/post-commit
      chmod +x .git/hooks/post-commit
    expect:
      failure: there are 2 commits after the squash
      files: {PLAN.md: {lacks: DONE}}

  - name: a pull request that changes nothing is not marked as done
    nodes: {break_up: {reply: {tasks: []}}}
    expect:
      failure: has changed nothing
      files: {PLAN.md: {lacks: DONE}}

  - name: with no test command nothing starts
    inputs: {test: ""}
    expect: {status: failed, path: [start, next, find_checks/start, find_checks/detect, find_checks, no_tests], stdout: no test command}

  - name: a missing plan is named
    inputs: {plan: NONE.md}
    expect: {status: failed, path: &refused [start, next, unusable], stdout: There is no plan at NONE.md}

  - name: a plan with no pull requests is not treated as a finished one
    files: {PLAN.md: Make it good.}
    expect: {status: failed, path: *refused, stdout: has no pull requests}

  - name: a threshold that could never be reached is refused before any work
    inputs: {escalate_at: ten}
    expect: {status: failed, path: *refused, stdout: from 1 to 25}

  - name: it does not run in the user's own checkout
    options: {workspace: here}
    expect: {status: failed, path: *refused, stdout: only in a worktree}
