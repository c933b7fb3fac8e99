pipeline: fix-tests.dot
inputs: {tests: sh test.sh}
files:
  add.sh: echo $(($1 - $2))
  test.sh: '[ "$(sh add.sh 1 2)" = 3 ] || { echo "1 + 2 gave $(sh add.sh 1 2)"; exit 1; }'
nodes:
  plan: It subtracts.
  review: {reply: {outcome: success}}
cases:
  - name: a wrong fix is caught by the tests, and a careless one by the review
    nodes:
      fix:
        - calls: [{tool: write-file, path: add.sh, content: echo 2}]
        - calls: [{tool: write-file, path: add.sh, content: echo 3}]
        - calls: [{tool: write-file, path: add.sh, content: "echo $(($1 + $2))"}]
          reply: It adds now.
      review:
        - reply: {outcome: fail, notes: The result is hard-coded.}
        - reply: {outcome: success}
    expect:
      path: [start, before, plan, fix, test, fix, test, review, fix, test, review, done]
      prompts: {plan: 1 + 2 gave -1, fix: The result is hard-coded.}
      files: {add.sh: $1 + $2}
      stdout: It adds now.

  - name: tests that pass call no model
    after: a wrong fix is caught by the tests, and a careless one by the review
    expect:
      path: [start, before, passing]

  - name: tests that cannot be run are not treated as failing ones
    inputs: {tests: no-such-program}
    expect:
      exit_code: 1
      stdout: cannot be run
      visits: {plan: 0}

  - name: a review that breaks off is no verdict
    nodes:
      fix: {calls: [{tool: write-file, path: add.sh, content: echo 3}]}
      review: {error: auth}
    expect:
      failure: "review: auth"
      visits: {fix: 1}
