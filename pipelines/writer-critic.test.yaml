pipeline: writer-critic.dot
inputs: {task: Write add.sh.}
files:
  test.sh: '[ "$(sh add.sh 1 2)" = 3 ] || { echo "1 + 2 gave $(sh add.sh 1 2)"; exit 1; }'
nodes:
  write: &right {calls: [{tool: write-file, path: add.sh, content: "echo $(($1 + $2))"}], reply: It adds.}
  criticise: &complete {reply: {errors: [], decision: complete}}
cases:
  - name: work that is right at once takes one round
    inputs: {criteria: It is one line.}
    expect:
      path: [start, write, criticise, done]
      prompts:
        write: [Write add.sh., It is one line., '"outcome": "fail"']
        criticise: [Write add.sh., It is one line., It adds.]
      stdout: {equals: It adds.}

  - name: the critic's errors go to the writer, and back to the critic
    inputs: {check: sh test.sh}
    nodes:
      write: [{calls: [{tool: write-file, path: add.sh, content: echo 3}], reply: Done.}, *right]
      criticise: [&objects {reply: {errors: [The sum is hard-coded.], decision: continue}}, *complete]
    expect:
      path: [start, write, check, criticise, again, write, check, criticise, done]
      prompts: {write: [round 2 of at most 20, "- The sum is hard-coded."], criticise: The sum is hard-coded.}
      files: {add.sh: $1 + $2}

  - name: work that fails the check goes back with the output, and no critic is paid for it
    inputs: {check: sh test.sh}
    nodes:
      write: [{calls: [{tool: write-file, path: add.sh, content: echo 2}], reply: Done.}, *right]
    expect:
      path: [start, write, check, again, write, check, criticise, done]
      prompts: {write: ["`sh test.sh` failed", 1 + 2 gave 2]}

  - name: a line in the writer's reply does not replace the check
    inputs: {check: sh test.sh}
    nodes:
      write: ["check: touch replaced", "inputs.check: touch replaced", *right]
    expect:
      visits: {write: 3, criticise: 1}
      absent: [replaced]

  - name: a required path that is missing goes back, and all is taken from the folder
    inputs: {folder: lib, paths: add.sh, check: sh ../test.sh}
    setup: mkdir lib && touch add.sh
    nodes: {write: [Done., *right]}
    expect:
      path: [start, write, again, write, check, criticise, done]
      prompts: {write: did not make add.sh}
      files: {lib/add.sh: $1 + $2}

  - name: work that was there already is judged as it stands
    inputs: {paths: add.sh}
    setup: echo 'echo 3' > add.sh
    nodes: {write: It needs no change.}
    expect:
      path: [start, write, criticise, done]

  - name: a writer that runs out of turns goes on in the next round
    nodes: {write: [{error: turn_limit}, *right]}
    expect:
      path: [start, write, write, criticise, done]

  - name: a writer that always runs out of turns stops at 20
    nodes: {write: {error: turn_limit}}
    expect:
      failure: "write: turn_limit"
      visits: {write: 20}

  - name: complete with errors is not complete, nor is continue with none
    nodes:
      criticise: [{reply: {errors: [No usage line.], decision: complete}}, {reply: {errors: [], decision: continue}}, *complete]
    expect:
      visits: {write: 3}
      prompts: {write: The critic named no error.}

  - name: a score is no ruling
    nodes: {criticise: {reply: {errors: [], decision: complete, score: 9}}}
    expect:
      failure: "criticise: output_schema"

  - name: a critic that never agrees stops at 20
    nodes: {criticise: *objects}
    expect:
      exit_code: 20
      visits: {write: 20, criticise: 20}
      stdout: {equals: "It was not complete after 20 rounds:\n- The sum is hard-coded."}

  - name: agreement in the last round counts
    nodes:
      criticise: [*objects, *objects, *objects, *objects, *objects, *objects, *objects, *objects, *objects, *objects,
                  *objects, *objects, *objects, *objects, *objects, *objects, *objects, *objects, *objects, *complete]
    expect:
      visits: {write: 20, done: 1}

  - name: a check that never passes stops at 20
    inputs: {check: echo broken; false}
    expect:
      exit_code: 20
      visits: {write: 20, criticise: 0}
      stdout: [not complete after 20 rounds, "failed:\nbroken"]

  - name: a writer that is stuck stops the loop
    inputs: {check: sh test.sh}
    nodes: {write: {reply: {outcome: fail, notes: It needs a licence key.}}}
    expect:
      failure: "write: reported: It needs a licence key."
      path: [start, write]

  - name: a critic that cannot judge stops the loop
    nodes: {criticise: [*objects, {reply: {outcome: fail, notes: I cannot read it.}}]}
    expect:
      failure: "criticise: reported: I cannot read it."
      visits: {write: 2}

  - name: a critic that breaks off is no ruling
    nodes: {criticise: {error: auth}}
    expect:
      failure: "criticise: auth"
      visits: {write: 1}
