# Steps that go wrong: debugging, its advice, and its two ways out.
pipeline: tdd.dot
inputs: {test: bash check.sh}
files:
  check.sh: for t in test_*.sh; do [ ! -e "$t" ] || bash "$t" || exit 1; done
  add.sh: echo 0
  PLAN.md: "## PR 1: Add numbers\nAdds two numbers.\n"
nodes:
  break_up:
    reply:
      tasks:
        - goal: add.sh gives the sum
          steps: &steps
            - {kind: red, description: Test 1 + 2.}
            - {kind: green, description: Write all of add.sh.}
  write:
    - &red
      calls:
        - tool: write-file
          path: test_add.sh
          content: n=$(bash add.sh 1 2); [ "$n" = 3 ] || { echo "<sum> & {{ it }} is $n" >&2; exit 1; }
    - &wrong
      calls:
        - {tool: write-file, path: add.sh, content: "echo $(($1 - $2))"}
        - {tool: write-file, path: scratch/notes, content: Hmm.}
  examine: &right {reply: {ruling: right_reason, explanation: It gives 0.}}
  review: {reply: {outcome: success, notes: Read., tasks: []}}
cases:
  - name: broken code is caught by the preflight whatever the agent says, and then fixed
    nodes:
      write: [*red, {reply: All the tests pass.}]
      debug:
        - {calls: [{tool: write-file, path: add.sh, content: echo 7}], reply: &again {action: retry, report: Try now.}}
        - &fix {calls: &sum [{tool: write-file, path: add.sh, content: "echo $(($1 + $2))"}], reply: *again}
    expect:
      visits: {debug: 2, save: 1}
      prompts:
        debug: {contains: [attempt 2, "<error>\n<sum> & {{ it }} is 7\n</error>", Form a hypothesis], lacks: add instrumentation}
      commands: {"git show HEAD~:add.sh": $1 + $2}

  - name: the third attempt is told to add instrumentation
    nodes: {debug: [&retry {reply: *again}, *retry, *fix]}
    expect:
      prompts: {debug: &instrument {contains: [add instrumentation, locked until attempt 6], lacks: [Form a hypothesis, Consider the ways out]}}

  - name: so is the fifth
    nodes: {debug: [*retry, *retry, *retry, *retry, *fix]}
    expect:
      prompts: {debug: *instrument}

  - name: the counter starts again at each step
    nodes:
      examine: [&mistaken {reply: {ruling: wrong, explanation: The test has a typo.}}, *right]
      debug: [*retry, *fix]
    expect:
      prompts: {debug: {contains: attempt 1 for the green step, lacks: typo}}

  - name: a preflight that runs out of time says so
    nodes:
      pull_request/work/steps/preflight: [{failure: timeout}, {exit: 0}]
      debug: *fix
    expect:
      prompts: {debug: ran out of time}

  - name: a red test that passes goes back
    nodes:
      write: [&idle {calls: [{tool: write-file, path: test_add.sh, content: "true"}]}, *red, &green {calls: *sum}]
    expect:
      visits: {write: 3, run_test: 2, examine: 1, debug: 0}

  - name: a red test that passes twice goes on if it is ruled to be covered already
    files: {add.sh: "echo $(($1 + $2))"}
    nodes:
      write: [*red, It exists., It exists.]
      examine: &covered {reply: {ruling: already_covered, explanation: add.sh adds.}}
    expect:
      visits: {write: 3, run_test: 2, examine: 1, debug: 0}
      prompts: {examine: {contains: [Rule `already_covered` only if, You find what is wrong], lacks: [has failed, You write tests]}}
      commands: {git show --format= --name-only HEAD~: {equals: test_add.sh}}

  - name: without that ruling it starts debugging
    nodes:
      write: *idle
      debug: &stop {error: auth}
    expect:
      failure: auth
      visits: {write: 2, examine: 1, save: 0}
      prompts: {write: in a red step it must fail, debug: [attempt 1 for the red step, It passes, Do not break the code]}

  - name: a test that fails cannot be ruled to be covered already
    nodes: {examine: *covered, debug: *stop}
    expect: {failure: auth, visits: {debug: 1}}

  - name: a red test that fails for the wrong reason starts debugging
    nodes: {examine: *mistaken, debug: *stop}
    expect:
      failure: auth
      visits: {write: 1, debug: 1}
      prompts: {debug: ["It fails for another reason: The test has a typo.", is 0]}

  - name: an agent that gives up on a step is held to the same checks
    nodes:
      write: [*red, {reply: {outcome: fail, notes: Too hard.}}]
      debug: *fix
    expect:
      visits: {debug: 1, save: 1}
      prompts: {debug: is 0}

  - name: so is one that runs out of turns or goes round in circles
    nodes:
      write: [*red, {error: turn_limit}]
      debug: [{error: tool_loop}, {error: turn_limit}, *fix]
    expect:
      visits: {debug: 3, count: 3, save: 1}

  - name: a debugger that gives up does not get round the locks
    nodes:
      debug: [{reply: {outcome: fail, notes: Too hard.}}, *fix]
    expect:
      visits: {debug: 2, count: 2, refuse: 0, save: 1}

  - name: reducing the scope is refused at attempt 5, with the reason
    nodes:
      debug: [*retry, *retry, *retry, *retry, &reduce {reply: {action: reduce_scope, report: Signs are too much at once.}}, *fix]
    expect:
      visits: {count: 5, refuse: 1, discard: 0}
      prompts: {debug: "`reduce_scope`, and that is refused: it is locked until attempt 6, and this is attempt 5"}

  - name: at attempt 6 the work is discarded, and the task is planned again from its goal and the error
    nodes:
      write: [*red, *wrong, *red, *green]
      debug: [*retry, *retry, *retry, *retry, *retry, *reduce]
      replan: &smaller {reply: {steps: *steps}}
    expect:
      visits: {count: 6, refuse: 0, discard: 1, replan: 1}
      prompts:
        debug: [Consider the ways out, "`reduce_scope` (open)", "`escalate` (locked until attempt 10)"]
        replan: [add.sh gives the sum, Write all of add.sh., "<sum> & {{ it }} is -1", Signs are too much at once.]
        examine: is 0
      absent: [scratch]
      commands: {git rev-list --count main..HEAD: {equals: "2"}}

  - name: discarding keeps the steps that passed, and a plan that was never committed
    inputs: {reduce_at: 1, plan: NEW.md}
    setup: cp PLAN.md NEW.md
    nodes:
      break_up:
        reply:
          tasks:
            - goal: add.sh gives the sum
              steps: [{kind: red, description: Test.}, {kind: green, description: Add.}, {kind: refactor, description: Tidy.}]
      write: [*red, *green, *wrong, Nothing to tidy.]
      debug: *reduce
      replan: {reply: {steps: [{kind: refactor, description: Tidy less.}]}}
    expect:
      files: {add.sh: $1 + $2, test_add.sh: add.sh 1 2, NEW.md: "[DONE]"}
      absent: [scratch]

  - name: a task that is too large three times stops the run, with no plan paid for in vain
    inputs: {reduce_at: 1}
    nodes:
      write: [*red, *wrong, *red, *wrong, *red, *wrong]
      debug: *reduce
      replan: *smaller
    expect:
      failure: steps/reduce
      stdout: Signs are too much at once.
      visits: {debug: 3, replan: 2, review: 0}

  - name: escalating is refused at attempt 9, with the reason
    nodes:
      debug:
        [*retry, *retry, *retry, *retry, *retry, *retry, *retry, *retry,
         &escalate {reply: {action: escalate, report: &report "# Stuck\n\n- `{{ plan }}` & $goal\n\nWhich sign?"}}, *fix]
    expect:
      visits: {count: 9, refuse: 1, escalate: 0}
      prompts: {debug: "`escalate`, and that is refused: it is locked until attempt 10, and this is attempt 9"}

  - name: at attempt 10 the run ends with the exact report and exit code 10
    nodes:
      debug: [*retry, *retry, *retry, *retry, *retry, *retry, *retry, *retry, *retry, *escalate]
    expect:
      exit_code: 10
      stdout: {equals: *report}
      visits: {count: 10, refuse: 0, review: 0}
      files: {PLAN.md: {lacks: DONE}, scratch/notes: Hmm.}

  - name: asking again and again unlocks nothing
    inputs: {escalate_at: 2}
    nodes: {debug: *escalate}
    expect:
      failure: loop_limit
      visits: {count: 1, escalate: 0}

  - name: an agent that only ever retries is stopped
    nodes: {debug: *retry}
    expect:
      failure: loop_limit
      visits: {count: 25, save: 0}
