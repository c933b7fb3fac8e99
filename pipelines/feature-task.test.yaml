# What happens within one task of feature.dot.
pipeline: feature.dot
inputs: {goal: Add sums, test: sh test.sh}
files:
  test.sh: '[ "$(sh add.sh 1 2)" = 3 ] || { echo "1 + 2 gave $(sh add.sh 1 2)"; exit 1; }'
nodes:
  propose: {reply: {goal: add.sh adds two numbers., acceptance: [1 and 2 give 3], out_of_scope: []}}
  criticise: {reply: {objections: []}}
  judge: {reply: {reason: It can be checked., accepted: true}}
  accept: {answer: A}
  plan:
    reply:
      approach: One script.
      tasks: [{id: add, commit: "feat: add numbers", description: Write add.sh., acceptance: [It adds], depends_on: []}]
  approve: {answer: A}
  code: &right {calls: [{tool: write-file, path: add.sh, content: "echo $(($1 + $2))"}], reply: It adds.}
  review: &passed {reply: {outcome: success}}
  advise: Use a plus sign.
  describe: {reply: {title: Add sums, body: Numbers can be added.}}
  open: {error: no_remote}
cases:
  - name: broken code is caught by the tests, and fixed
    nodes:
      code: [&wrong {calls: [{tool: write-file, path: add.sh, content: "echo $(($1 - $2))"}], reply: It is done.}, *right]
    expect:
      visits: {code: 2, test: 2, advise: 1, help: 0, lint: 0}
      prompts:
        advise: ["test: FAILED", 1 + 2 gave -1, "lint: not run", "review: passed", It is done.]
        code: [Use a plus sign., 1 + 2 gave -1]
      commands: &one-good-commit
        git log --format=%s main..: {equals: "feat: add numbers"}
        git show HEAD:add.sh: $1 + $2
        git status --short: ""

  - name: the checks run at the same time
    inputs:
      test: &meet |
        cd "$ORCHESTRA_RUN_DIR" && mktemp here.XXXXXX
        until set -- here.* && [ $# = 4 ]; do sleep 0.02; done
      lint: *meet
      typecheck: *meet
      security: *meet
    options: {timeout: 60s}
    expect:
      visits: {lint: 1, typecheck: 1, test: 1, security: 1, review: 1, advise: 0}

  - name: every failure is gathered, and any one holds the commit back
    inputs: {tries: 2, lint: "echo untidy; false", typecheck: "true", security: "echo leaky >&2; false"}
    nodes:
      help: {answer: S}
    expect:
      exit_code: 1
      visits: {code: 2, save: 0}
      prompts:
        advise: ["lint: FAILED", untidy, "typecheck: passed", "test: passed", "security: FAILED", leaky]

  - name: the review catches what the tests let through
    nodes:
      code: [{calls: [{tool: write-file, path: add.sh, content: echo 3}], reply: Done.}, *right]
      review: [{reply: {outcome: fail, notes: The sum is hard-coded.}}, *passed]
    expect:
      prompts:
        review: [Write add.sh., It adds]
        advise: ["test: passed", "review: FAILED", The sum is hard-coded.]
      commands: *one-good-commit

  - name: three failures hand the task over to a person
    nodes: {code: *wrong}
    expect:
      status: paused
      visits: {code: 3, test: 3, advise: 2, save: 0}
      prompts: {help: ["feat: add numbers", failed 3 times, 1 + 2 gave -1]}
      commands: {git log --format=%s main..: ""}

  - name: the person's word is verified, and they can tell the agent what to do
    nodes:
      code: [*wrong, *wrong, *wrong, *right]
      help: [{answer: V}, {answer: T, text: It subtracts.}]
    expect:
      visits: {code: 4, test: 5, help: 2}
      prompts: {code: [A person has looked, It subtracts.]}
      commands: *one-good-commit

  - name: with nobody to ask the run stops, and pays for no more reviews
    options: {auto_approve: true}
    nodes: {code: *wrong}
    expect:
      exit_code: 1
      stdout: Stopped at the task add
      visits: {review: 3, help: 1, open: 0}

  - name: more tries than the limit still end with a person
    inputs: {tries: 50}
    nodes: {code: *wrong}
    expect:
      status: paused
      visits: {code: 9}

  - name: a person can waive the checks, and the pull request says so
    inputs: {tries: 1, security: "false"}
    nodes:
      help: {answer: C}
    expect:
      stdout: ["feat: add numbers (**checks waived**", whose checks were not waived]
      commands: *one-good-commit

  - name: an agent is told how to give up, and then a person is asked
    nodes:
      code: "There is no shell here.\n\noutcome: fail"
    expect:
      status: paused
      visits: {test: 0}
      prompts:
        code: '"outcome"'
        help: [The agent could not do it, There is no shell here.]

  - name: an agent that runs out of turns goes to a person
    nodes: {code: {error: turn_limit}}
    expect:
      status: paused
      prompts: {help: [was stopped before, turn_limit]}

  - name: the person can send that agent on
    nodes:
      code: [{error: turn_limit}, *right]
      help: {answer: T, text: Go on.}
    expect:
      prompts: {code: [Go on., Write add.sh.]}
      commands: *one-good-commit

  - name: an agent that goes in circles goes to a person, who can have its work checked
    files: {add.sh: "echo 3"}
    nodes:
      code: {error: tool_loop}
      help: [{answer: V}, {answer: C}]
    expect:
      visits: {help: 2, review: 1, describe: 1}

  - name: the agent is told of the security check too
    inputs: {security: true scan}
    expect:
      prompts: {code: "- `true scan`"}

  - name: the adviser, who has no tools, is not told to run anything
    nodes: {code: [*wrong, *right]}
    expect:
      prompts: {advise: {contains: You change nothing yourself, lacks: Reproduce the failure}}

  - name: an agent's own commits become the task's one
    nodes:
      code:
        calls: [{tool: shell, command: "echo 'echo $(($1 + $2))' > add.sh && git add . && git commit -qm wip"}]
        reply: It adds.
    expect:
      prompts: {review: A  add.sh}
      commands: *one-good-commit

  - name: a task that changes nothing is not treated as done
    inputs: {test: "true"}
    nodes: {code: Done!}
    expect:
      status: paused
      prompts: {help: nothing has changed}

  - name: a person can let such a task go
    inputs: {test: "true"}
    nodes:
      code: It is there already.
      help: {answer: C}
    expect:
      visits: {help: 1, describe: 1}
      commands: {git log --format=%s main..: ""}

  - name: a commit that a hook refuses goes to a person
    setup: |
      mkdir -p .git/hooks
      printf '#!/bin/sh\necho Not on a Friday.; exit 1\n' > .git/hooks/pre-commit && chmod +x .git/hooks/pre-commit
    expect:
      status: paused
      prompts: {help: [no commit was made, Not on a Friday]}

  - name: a review that breaks off is no verdict
    inputs: {tries: 1}
    nodes:
      review: {error: auth}
    expect:
      failure: auth
      visits: {code: 1, advise: 0, help: 0, save: 0}

  - name: an agent's error stops the run
    nodes:
      code: {error: auth}
    expect:
      failure: auth
      visits: {test: 0, help: 0}
