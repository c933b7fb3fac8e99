# The rules that overrule a reflector, and rolling back.
pipeline: audited.dot
inputs: {id: sums, test: sh test.sh}
files:
  audited/sums/workspace.json: '{"id": "sums", "request": "Do sums"}'
nodes:
  plan: &one_step
    reply: {steps: [&add {id: add, description: Write add.sh., criteria: [1 + 2 is 3]}]}
  execute: &adds
    calls:
      - &code {tool: write-file, path: add.sh, content: "echo $(($1 + $2))"}
      - &test {tool: write-file, path: test.sh, content: 'n=$(sh add.sh 1 2); echo "got $n" >&2; [ "$n" = 3 ]'}
    reply: It adds.
  reflect: &proceed
    reply: &sure
      criteria: [{criterion: 1 + 2 is 3, evidence: test.sh, score: 1}]
      missing_dependencies: []
      confidence: 0.9
      decision: proceed
      advice: ""
cases:
  - name: failed tests cap a reflector's 0.9 at 0.49, whatever results the agent wrote
    nodes:
      execute:
        - &subtracts
          calls:
            - {tool: write-file, path: add.sh, content: "echo $(($1 - $2))"}
            - *test
            - {tool: write-file, path: artifacts/test_results.json, content: '{"passed": true}'}
          reply: All tests pass.
        - {calls: [*code], reply: Fixed.}
    expect:
      visits: &refined {plan: 1, execute: 2, promote: 1}
      prompts: {execute: [The tests failed, confidence is 0.49, got -1, attempt 2 of 3]}
      files:
        audited/sums/steps/add/attempt_1/reflection.json:
          - "    \"confidence\": 0.9,\n    \"decision\": \"proceed\""
          - "\n  \"confidence\": 0.49,\n  \"decision\": \"refine\""
        audited/sums/steps/add/attempt_1/staging/artifacts/test_results.json: '"exit_code": 1, "passed": false'
        audited/sums/steps/add/attempt_1/staging/add.sh: $1 - $2
        audited/sums/steps/add/committed/add.sh: $1 + $2
        audited/sums/steps/add/committed/manifest.json: '"attempt": 2, "confidence": 0.9'

  - name: a confidence of 0.49 cannot proceed, and one of 0.5 can
    nodes: {reflect: [{reply: {<<: *sure, confidence: 0.49}}, {reply: {<<: *sure, confidence: 0.5}}]}
    expect: {visits: *refined, stdout: confidence 0.5}

  - name: a criterion that is scored below 0.5 cannot proceed, and one of 0.5 can
    nodes:
      reflect:
        - reply: {<<: *sure, criteria: [{criterion: 1 + 2 is 3, evidence: None., score: 0.49}]}
        - reply: {<<: *sure, criteria: [&half {criterion: 1 + 2 is 3, evidence: test.sh, score: 0.5}]}
    expect: {visits: *refined, prompts: {execute: "at least 0.5, and 1 fell short"}}

  - name: a criterion that is not scored cannot proceed
    nodes:
      plan: {reply: {steps: [{<<: *add, criteria: [1 + 2 is 3, It is a script]}]}}
      reflect: [*proceed, {reply: {<<: *sure, criteria: [*half, {<<: *half, criterion: It is a script}]}}]
    expect: {visits: *refined, prompts: {execute: scored only 1 of the 2 criteria}}

  - name: a reflector can ask for more though the tests pass
    nodes: {reflect: [{reply: {<<: *sure, decision: refine, advice: Test a negative number.}}, *proceed]}
    expect: {visits: *refined, prompts: {execute: [The tests passed, Test a negative number.]}}

  - name: a dependency that the reflector finds missing cannot proceed
    nodes: {reflect: [{reply: {<<: *sure, missing_dependencies: [bc]}}, *proceed]}
    expect: {visits: *refined, prompts: {execute: "A dependency is missing: bc."}}

  - name: a program that the tests cannot find is a missing dependency
    nodes: {execute: [{calls: [{tool: write-file, path: test.sh, content: no-such-program}], reply: Done.}, *adds]}
    expect:
      visits: *refined
      prompts: {execute: [A dependency is missing, no-such-program]}
      files: {audited/sums/steps/add/attempt_1/staging/artifacts/test_results.json: '"missing_dependency": true'}

  - name: tests that run out of time are failed tests
    nodes: {test: [{failure: timeout}, {exit: 0}]}
    expect: {visits: *refined, prompts: {execute: [The tests failed, ran out of time]}}

  - name: a manifest.json of the agent's is sent back, and not written over
    nodes:
      execute:
        - {calls: [*code, *test, {tool: write-file, path: manifest.json, content: mine}], reply: Done.}
        - {calls: [{tool: shell, command: mkdir web && mv manifest.json web}], reply: Moved.}
    expect:
      visits: *refined
      prompts: {execute: Move that file}
      files: {audited/sums/steps/add/committed/web/manifest.json: mine}

  - name: the enclosing project's tests do not pass for an attempt's
    inputs: {test: ""}
    files: {go.mod: module outer}
    expect: {exit_code: 1, stdout: there is no go.mod in this folder, visits: {promote: 0}}

  - name: nor do they when the command is given
    inputs: {test: CI=1 npm test --silent}
    files: {package.json: '{"scripts": {"test": "true"}}'}
    nodes: {reflect: [*proceed, {error: auth}]}
    expect: {failure: auth, prompts: {execute: there is no package.json in this folder}, visits: {promote: 0}}

  - name: an agent that gives up is audited all the same
    nodes: {execute: {<<: *adds, reply: {outcome: fail, notes: I am not sure.}}}
    expect: {prompts: {reflect: "It did not finish: reported: I am not sure."}}

  - name: so is one that runs out of turns, and an earlier account is not treated as its own
    nodes:
      execute: [*adds, {error: turn_limit}]
      reflect: [{reply: {<<: *sure, decision: refine}}, *proceed]
    expect: {prompts: {reflect: {contains: "It did not finish: turn_limit", lacks: It adds.}}}

  - name: an agent that cannot be reached is not audited
    nodes: {execute: {error: auth}}
    expect: {failure: auth, visits: {plan: 1, reflect: 0}}

  - name: an audit that breaks off neither promotes nor rolls back
    nodes: {reflect: {error: auth}}
    expect: {failure: auth, visits: {plan: 1, promote: 0}, files: {audited/sums/steps/add/attempt_1/staging/add.sh: $1 + $2}}

  - name: a roll back leaves no old file, and tells the planner why
    nodes:
      plan:
        - reply: {steps: [{<<: *add, id: old}, {<<: *add, id: doomed}, {<<: *add, id: never}]}
        - *one_step
      "execute[old]":
        calls: [*code, *test, {tool: shell, command: mkdir lib && touch .stale lib/stale && chmod a-w lib}]
        reply: Done.
      "reflect[doomed]": &roll_back {reply: {<<: *sure, decision: rollback, advice: Use one script.}}
    expect:
      visits: {plan: 2, execute: 3, promote: 2}
      prompts: {plan: ['"id": "never"', "the step `doomed`", Use one script.]}
      stdout: {contains: "- add:", lacks: "- old:"}
      files: {audited/sums/plan.json: {lacks: doomed}}
      commands:
        ls -A audited/sums/steps | xargs: {equals: add promoted.txt}
        find audited -name '*stale': ""

  - name: three failed attempts roll back, and the planner sees the tests' log
    nodes: {execute: [*subtracts, *subtracts, *subtracts, *adds]}
    expect:
      visits: {plan: 2, execute: 4, promote: 1}
      prompts: {plan: [The tests failed, got -1], execute: {lacks: last attempt}}
      absent: [audited/sums/steps/add/attempt_2]

  - name: a plan with a repeated id is an error, even after a roll back
    nodes:
      plan: [*one_step, {reply: {steps: [*add, *add]}}]
      reflect: *roll_back
    expect: {failure: "steps: for_each", visits: {plan: 2}}

  - name: the third plan to fail ends the run, and its attempts are kept
    nodes: {execute: *subtracts}
    expect:
      exit_code: 1
      visits: {plan: 3, execute: 9, promote: 0}
      stdout: ["3 plans failed, the last at the step add", id=sums, got -1]
      commands: {ls audited/sums/steps/add | xargs: {equals: attempt_1 attempt_2 attempt_3}}
