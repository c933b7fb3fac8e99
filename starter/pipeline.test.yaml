# `orchestra test` runs each case in a temporary repository. The model's answers are scripted, and
# its tool calls and the commands really run.
pipeline: pipeline.dot
cases:
  - name: a failing check sends the agent back
    inputs: {goal: Make add.sh print 3, check: 'echo "it prints $(sh add.sh)"; test "$(sh add.sh)" = 3'}
    files: {add.sh: "echo 0"}
    nodes:
      work: # one entry a visit
        - reply: It looks right to me.
        - calls: [{tool: write-file, path: add.sh, content: "echo 3"}]
          reply: It prints 3 now.
    expect:
      status: succeeded
      visits: {work: 2}
      files: {add.sh: echo 3}
      prompts: {work: it prints 0}

  - name: an agent that never gets there is stopped
    nodes:
      work: Done!
    expect:
      status: failed
      failure: "work: loop_limit"
      visits: {work: 3}
