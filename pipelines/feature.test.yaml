# The debate, the plan and the pull request. feature-task.test.yaml has what happens within a task.
pipeline: feature.dot
inputs: {goal: Add sums, test: sh test.sh}
files:
  test.sh: for file in *.sh; do sh -n "$file" || exit 1; done
nodes:
  propose: &proposal {reply: {goal: add.sh adds two numbers., acceptance: [1 and 2 give 3], out_of_scope: [Fractions]}}
  criticise: &content {reply: {objections: []}}
  judge: &accepted {reply: {reason: It can be checked., accepted: true}}
  plan: &plan
    reply:
      approach: One script.
      tasks:
        - &add {id: add, commit: "feat: add numbers", description: Write add.sh., acceptance: [It adds], depends_on: []}
  code: {calls: [{tool: write-file, path: add.sh, content: "echo $(($1 + $2))"}], reply: Wrote add.sh.}
  review: {reply: {outcome: success}}
  describe: {reply: {title: Add sums, body: Numbers can be added.}}
  open: {output: "https://example.com/pull/1"}
cases:
  - name: three tasks become three commits in dependency order, and a pull request
    answers: &yes [accept=A, approve=A]
    nodes:
      plan:
        reply:
          approach: Build on add.sh.
          tasks:
            - {id: docs, commit: "docs: explain $(touch ran) doubling", description: Write README., acceptance: [It is there], depends_on: [double]}
            - {id: double, commit: "feat(double): double a number", description: Write double.sh., acceptance: [It doubles], depends_on: [add]}
            - *add
      "code[double]": {calls: [{tool: write-file, path: double.sh, content: sh add.sh $1 $1}], reply: Wrote double.sh.}
      "code[docs]": {calls: [{tool: write-file, path: README, content: Run double.sh.}], reply: Wrote README.}
    expect:
      stdout: {equals: "https://example.com/pull/1"}
      visits: {propose: 1, code: 3, test: 3, review: 3, advise: 0, help: 0}
      prompts:
        plan: [add.sh adds two numbers., 1 and 2 give 3, "<request>\nAdd sums\n", "`sh test.sh` must pass"]
        code: {contains: [add.sh adds two numbers., Write README., doubling (yours)], lacks: Wrote add.sh.}
        describe: "double a number\">\nWrote double.sh."
      context:
        description: {contains: [Numbers can be added., "test: `sh test.sh` passed", "lint: not run"], lacks: waived}
      commands:
        sh double.sh 4: {equals: "8"}
        git log --reverse --format=%s --name-only main..:
          equals: "feat: add numbers\n\nadd.sh\nfeat(double): double a number\n\ndouble.sh\ndocs: explain $(touch ran) doubling\n\nREADME"
        git status --short: ""
        git branch --show-current: orchestra/feature/

  - name: the debate goes on until the judge accepts
    nodes:
      propose: [{reply: {goal: Do $(touch ran) maths., acceptance: [It works], out_of_scope: []}}, *proposal]
      criticise: [&objection {reply: {objections: [{problem: Too vague., remedy: Give an example.}]}}, *content]
      judge: [&refused {reply: {reason: Nothing can be checked., accepted: false}}, *accepted]
    expect:
      status: paused
      visits: {propose: 2, criticise: 2, judge: 2}
      prompts:
        propose: [Do $(touch ran) maths., Give an example., Nothing can be checked.]
        accept: {contains: [add.sh adds two numbers., "Out of scope:\n- Fractions"], lacks: NOT AGREED}
      context:
        nodes.debate.context.transcript: {contains: ["## Round 1", Too vague., "## Round 2", It can be checked.]}
      absent: [ran]

  - name: after three rounds the last proposal goes forward, marked as not agreed
    nodes: {criticise: *objection, judge: *refused}
    answers: [accept=A]
    expect:
      status: paused
      visits: {propose: 3, judge: 3}
      prompts:
        judge: Too vague.
        plan: [NOT AGREED after 3 rounds, Nothing can be checked., add.sh adds two numbers.]
        approve: "1. feat: add numbers [add]\n   Write add.sh.\n   - It adds"

  - name: feedback starts another debate, and none of it is forgotten
    answers: ["accept=F:Negative numbers too.", accept=No new files., "accept=A:Keep it short.", approve=A]
    expect:
      visits: {debate: 3, plan: 1}
      prompts:
        propose: [Add sums, Negative numbers too., No new files., <earlier_proposal>]
        criticise: [Negative numbers too., No new files.]
        judge: [Negative numbers too., No new files.]
        plan: Keep it short.

  - name: a plan is revised until it is approved
    answers: [accept=A, approve=Use awk., approve=A]
    expect:
      visits: {plan: 2, code: 1}
      prompts: {plan: [Use awk., One script.]}

  - name: a plan with a circle of dependencies goes back to the planner
    answers: [accept=A, approve=A, approve=A]
    nodes:
      plan:
        - reply:
            approach: Circular.
            tasks: [{id: add, commit: "feat: add", description: Add., acceptance: [It adds], depends_on: [add]}]
        - *plan
    expect:
      visits: {plan: 2, approve: 2, code: 1}
      prompts: {plan: "could not be carried out: for_each"}

  - name: a commit message that is not conventional is refused
    answers: [accept=A]
    nodes:
      plan:
        reply:
          approach: One script.
          tasks: [{id: add, commit: Added stuff, description: Add., acceptance: [It adds], depends_on: []}]
    expect:
      failure: "plan: output_schema"

  - name: with no remote the branch and the description are printed
    answers: *yes
    nodes:
      open: {error: no_remote}
    expect:
      stdout: [on the branch orchestra/feature/, "# Add sums", Numbers can be added., "- feat: add numbers", "security: not run"]

  - name: a push that is rejected fails the run
    answers: *yes
    nodes:
      open: {error: push}
    expect:
      exit_code: 1
      stdout: "could not be opened: push"

  - name: with no token the run fails, and prints the work and how to go on
    answers: *yes
    nodes:
      open: {error: auth}
    expect:
      exit_code: 1
      stdout: ["could not be opened: auth", on the branch orchestra/feature/, --from open, "# Add sums", Numbers can be added.]

  - name: so does an unknown forge
    answers: *yes
    nodes:
      open: {error: forge}
    expect:
      exit_code: 1
      stdout: "could not be opened: forge"

  - name: a planner that is held to the schema can give up
    answers: [accept=A]
    nodes:
      plan: {reply: {approach: None., tasks: [*add], outcome: fail, notes: There is no shell.}}
    expect:
      failure: "plan: reported: There is no shell."
      prompts: {plan: "With fail, why"}
      visits: {approve: 0}

  - name: installing can be turned off
    inputs: {install: none}
    files: &packages {package.json: '{"dependencies": broken', pnpm-lock.yaml: ""}
    expect: {status: paused, absent: [node_modules]}

  - name: a given command installs in place of the lockfile's tool
    inputs: {install: echo "all here" > packages}
    files: *packages
    expect: {status: paused, files: {packages: all here}}

  - name: with no test command no model is called
    inputs: {test: ""}
    expect:
      exit_code: 2
      stdout: no test command
      visits: {propose: 0}

  - name: a proposer's error stops the run, and is named
    nodes:
      propose: {error: auth}
    expect:
      failure: auth
      visits: {criticise: 0, accept: 0}

  - name: a judge's error is no ruling
    nodes:
      judge: {error: auth}
    expect:
      failure: auth
      visits: {propose: 1, accept: 0}
