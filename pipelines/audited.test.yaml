# Setting up, planning, staging and promotion. The audit's rules are in audited-rules.test.yaml.
pipeline: audited.dot
inputs: {goal: Add numbers, test: sh test.sh}
files:
  # An earlier task, which gives the cases that bind to it a folder of a known name.
  audited/sums/workspace.json: '{"id": "sums", "request": "Do sums"}'
nodes:
  plan:
    reply: {steps: [&add {id: add, description: Write add.sh., criteria: [1 + 2 is 3]}]}
  execute: &adds
    calls:
      - &code {tool: write-file, path: add.sh, content: "echo $(($1 + $2))"}
      - &test {tool: write-file, path: test.sh, content: '[ "$(sh add.sh 1 2)" = 3 ] && echo 1 passed'}
    reply: It adds.
  reflect:
    reply:
      criteria: [{criterion: 1 + 2 is 3, evidence: test.sh, score: 1}]
      missing_dependencies: []
      confidence: 0.9
      decision: proceed
      advice: ""
cases:
  - name: a request is normalised, and gets an id, a folder and workspace.json
    inputs: &untidy {goal: "  Add \"two\"\n\t$(touch ran)  numbers "}
    expect:
      stdout: Task add-two-touch-ran-numbers-
      prompts: {plan: [&tidy Add "two" $(touch ran) numbers, "`sh test.sh`"], execute: *tidy}
      absent: [ran]
      commands:
        cat audited/add-*/workspace.json: '"request": "Add \"two\" $(touch ran) numbers"'
        cat audited/add-*/plan.json: '"id": "add"'

  - name: the same request again gets another folder
    after: a request is normalised, and gets an id, a folder and workspace.json
    inputs: *untidy
    expect:
      commands: {"ls -d audited/add-*/steps/add/committed | grep -c .": {equals: "2"}}

  - name: a request with no ASCII letters gets an id, under the root that is given
    inputs: {goal: 足し算, root: my tasks}
    expect:
      commands: {cat my\ tasks/task-*/workspace.json: 足し算}

  - name: an id binds to its folder, and each step builds on the one before
    inputs: &sums {goal: "", id: sums}
    nodes:
      plan: {reply: {steps: [*add, {id: promoted, description: Write twice.sh., criteria: [It doubles]}]}}
      "execute[add]": *adds
      "execute[promoted]": {calls: [{tool: write-file, path: twice.sh, content: sh add.sh $1 $1}], reply: It doubles.}
    expect:
      stdout:
        equals: |
          Task sums is done. The last folder holds all of its work.

          - add: confidence 0.9, in audited/sums/steps/add/committed
          - promoted: confidence 0.9, in audited/sums/steps/promoted/committed
      prompts:
        plan: [Do sums, worked on before]
        execute: {contains: [Do sums, Write twice.sh., "- It doubles"], lacks: last attempt}
        reflect: ["- It doubles", '"passed": true', 1 passed, It doubles.]
      files:
        audited/sums/steps/add/committed/artifacts/test.log: 1 passed
        audited/sums/steps/add/committed/artifacts/test_results.json: '"passed": true'
        audited/sums/steps/add/committed/manifest.json:
          contains: ['"step": "add", "attempt": 1, "confidence": 0.9', artifacts/test.log]
          lacks: manifest.json
      absent: [audited/sums/steps/add/committed/twice.sh]
      commands:
        ls audited: {equals: sums}
        cd audited/sums/steps/promoted/committed && sh twice.sh 4: {equals: "8"}
        cd audited/sums/steps/add/committed && grep "$(git hash-object add.sh)" manifest.json: '"path": "add.sh"'
        cd audited/sums/steps/add && diff -r -x manifest.json attempt_1/staging committed: ""

  - name: a later run starts from the last promoted work, and can promote a step again
    after: an id binds to its folder, and each step builds on the one before
    inputs: {goal: Add notes, id: sums}
    nodes: {execute: {calls: [{tool: write-file, path: notes.md, content: Sums}], reply: Noted.}}
    expect:
      prompts: {execute: Add notes}
      files: {audited/sums/steps/add/committed/manifest.json: ['"attempt": 2', notes.md, twice.sh]}
      commands: {ls -A audited/sums/steps/add | xargs: {equals: attempt_1 attempt_2 committed}}

  - name: an unknown id is refused
    inputs: {id: ../audited/sums}
    expect: {exit_code: 2, stdout: There is no task, visits: {plan: 0}}

  - name: an empty request is refused
    inputs: {goal: "  "}
    expect: {exit_code: 2, stdout: Give goal=, visits: {plan: 0}}

  - name: a root outside the folder is refused
    inputs: {root: ../tasks}
    expect: {exit_code: 2, stdout: Give root, commands: {test ! -e ../tasks: ""}}

  - name: with no test command nothing starts
    inputs: {test: ""}
    expect: {exit_code: 2, stdout: no test command, visits: {set_up: 0}}

  - name: a planner that is held to the schema can give up
    nodes: {plan: {reply: {steps: [*add], outcome: fail, notes: It needs a network.}}}
    expect: {failure: "plan: reported: It needs a network.", prompts: {plan: "With fail, why"}, visits: {keep_plan: 0}}

  - name: a step id that is not snake_case is refused
    nodes: {plan: {reply: {steps: [{<<: *add, id: ../Add}]}}}
    expect: &bad_plan {failure: "plan: output_schema", visits: {steps: 0}}

  - name: a step id of 49 characters is refused
    nodes: {plan: {reply: {steps: [{<<: *add, id: a23456789_123456789_123456789_123456789_123456789}]}}}
    expect: *bad_plan

  - name: a step id of 48 characters is accepted
    nodes: {plan: {reply: {steps: [{<<: *add, id: a23456789_123456789_123456789_123456789_12345678}]}}}
    expect: {visits: {promote: 1}}

  - name: an agent writes only in staging, and its history is kept beside that
    inputs: *sums
    nodes:
      execute: {calls: [{tool: write-file, path: ../committed/add.sh, content: early}, *code, *test], reply: It adds.}
    expect:
      absent: [audited/sums/steps/add/attempt_1/committed]
      files:
        audited/sums/steps/add/attempt_1/history.json:
          contains: [Write add.sh., '"tool": "write-file"', It adds.]
          lacks: ['"id"', call_id, '"usage"', '"model"', '"provider"']

  - name: links and odd names survive promotion
    inputs: *sums
    nodes:
      execute: {calls: [*code, *test, {tool: shell, command: "ln -s add.sh plus; touch 'a \"b\" \\c'"}], reply: Done.}
    expect:
      files: {audited/sums/steps/add/committed/manifest.json: '"path": "a \"b\" \\c"'}
      commands: {readlink audited/sums/steps/add/committed/plus: {equals: add.sh}}

  - name: a failed promotion leaves nothing
    inputs: *sums
    nodes:
      # The link holds in staging, and breaks in the copy.
      execute: &unfit {calls: [*code, *test, {tool: shell, command: ln -s ../staging/add.sh plus}], reply: Done.}
    expect:
      failure: [promote, exit_code]
      visits: {plan: 1}
      commands:
        ls -A audited/sums/steps: {equals: add}
        ls -A audited/sums/steps/add: {equals: attempt_1}

  - name: a failed promotion leaves an earlier one as it was
    after: an id binds to its folder, and each step builds on the one before
    inputs: *sums
    nodes: {execute: *unfit}
    expect:
      failure: promote
      files: {audited/sums/steps/add/committed/manifest.json: '"attempt": 1'}
      commands:
        ls -A audited/sums/steps/add | xargs: {equals: attempt_1 attempt_2 committed}
        tail -n 1 audited/sums/steps/promoted.txt: {equals: promoted}
