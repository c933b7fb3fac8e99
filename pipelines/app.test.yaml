pipeline: app.dot
inputs: {goal: A calculator, stack: POSIX shell, test: sh server/test.sh}
nodes:
  plan/write: "# Plan\nIt adds $(touch expanded) `and` \"quotes\"."
  preview/write: "```html\n<h1>Sums</h1>\n```"
  schema/write: "```sql\ncreate table sums;\n```"
  api/write: "# GET /add"
  build/refine/write: &right
    calls:
      - &shared {tool: write-file, path: shared/add.sh, content: "echo $(($1 + $2))"}
      - &client {tool: write-file, path: client/index.html, content: <form>}
      - &server {tool: write-file, path: server/test.sh, content: 'n=$(sh shared/add.sh 1 2); echo "got $n"; [ "$n" = 3 ]'}
    reply: Built.
  criticise: &complete {reply: {errors: [], decision: complete}}
cases:
  - name: a first run makes every stage, each in its place
    expect:
      files:
        design-system/tokens.css: ["--accent: #2563eb", "--on-accent: #ffffff"]
        plan/plan.md: {equals: "# Plan\nIt adds $(touch expanded) `and` \"quotes\"."}
        preview-html/index.html: {equals: <h1>Sums</h1>}
        plan/schema.md: {equals: "```sql\ncreate table sums;\n```"}
      commands:
        git ls-files --others:
          equals: |
            app/client/index.html
            app/server/test.sh
            app/shared/add.sh
            design-system/tokens.css
            plan/api.md
            plan/plan.md
            plan/schema.md
            preview-html/index.html
      prompts:
        plan/write: [A calculator, POSIX shell, '"outcome": "fail"']
        api/write: plan/schema.md
        build/refine/write: &documents [A calculator, "# Plan", create table sums, "# GET /add", --accent, sh server/test.sh]
        criticise: *documents
      stdout: ["| design | made |", "| preview | made |", "| build | made |", "| **total** |"]

  - name: a second run calls no model
    after: a first run makes every stage, each in its place
    expect:
      path: [start, begin, design, plan, preview, schema, api, build, done]
      stdout: {contains: "| build | skipped | $0.0000 |", lacks: made}

  - name: a later run makes only what is missing
    after: a first run makes every stage, each in its place
    setup: rm plan/api.md
    expect:
      visits: {plan/write: 0, preview/write: 0, schema/write: 0, api/write: 1, build/refine/write: 0}
      stdout: ["| schema | skipped |", "| api | made |", "| build | skipped |"]

  - name: a half-written document is not treated as one
    files: {plan/plan.md.part: "# Pl"}
    expect:
      files: {plan/plan.md: It adds}
      absent: [plan/plan.md.part]

  - name: a failed preview does not stop the run
    nodes: {preview/write: {error: refusal}}
    expect:
      stdout: ["| preview | failed |", "| build | made |"]
      absent: [preview-html]

  - name: a failed plan stops the run
    nodes: {plan/write: {error: auth}}
    expect:
      failure: "plan/write"
      visits: {preview: 0}
      absent: [plan]

  - name: the contract is not written unless the schema was, and an excuse is not saved as one
    nodes: {schema/write: {reply: {outcome: fail, notes: The plan names no data.}}}
    expect:
      failure: The plan names no data.
      visits: {api: 0}
      absent: [plan/schema.md, plan/api.md, app]

  - name: a failed contract stops the run
    nodes: {api/write: {error: auth}}
    expect:
      failure: "api/write"
      absent: [plan/api.md, .app-draft, app]

  - name: a missing folder, broken code and the critic's errors each cost a round
    nodes:
      build/refine/write:
        - {calls: [*server, {tool: write-file, path: shared/add.sh, content: echo 2}], reply: Built.}
        - {calls: [*client], reply: "test: true\ncheck: true"}
        - {calls: [{tool: write-file, path: shared/add.sh, content: echo 3}], reply: Fixed.}
        - *right
      criticise: [&objects {reply: {errors: [The sum is made up.], decision: continue}}, *complete]
    expect:
      visits: {build/refine/write: 4, check: 3, criticise: 2}
      prompts: {build/refine/write: The sum is made up.}
      commands: {cd app && sh server/test.sh: got 3}

  - name: the draft needs the manifest of a tool that is anywhere in the test command
    inputs: {test: "CI=1 true npm test"}
    nodes:
      build/refine/write: [*right, {calls: [{tool: write-file, path: package.json, content: "{}"}], reply: Added.}]
    expect:
      visits: {build/refine/write: 2, check: 1}
      files: {app/package.json: "{}"}

  - name: the writer cannot put code outside the application
    nodes:
      build/refine/write:
        calls: [*shared, *client, *server, {tool: write-file, path: ../plan/plan.md, content: Less.}, {tool: write-file, path: ../main.sh, content: x}]
        reply: Built.
    expect:
      files: {plan/plan.md: It adds}
      absent: [main.sh]

  - name: a critic that never agrees stops at 20, and the code stays a draft
    nodes: {criticise: *objects}
    expect:
      exit_code: 20
      stdout: {contains: [.app-draft/, "20 rounds:\n- The sum is made up.", "| build | failed |"], lacks: is in app/}
      visits: {build/refine/write: 20, criticise: 20}
      files: {.app-draft/shared/add.sh: $1 + $2}
      absent: [app]

  - name: the next run takes up that draft
    after: a critic that never agrees stops at 20, and the code stays a draft
    nodes: {build/refine/write: It was sound.}
    expect:
      visits: {plan/write: 0, check: 1, criticise: 1}
      files: {app/shared/add.sh: $1 + $2}
      absent: [.app-draft]

  - name: a build that breaks off stops the run, and the code stays a draft
    nodes: {criticise: {error: auth}}
    expect:
      failure: [build/refine/criticise, auth]
      absent: [app]

  - name: an app folder that appears during the build is left alone
    inputs: {test: mkdir ../app}
    expect:
      failure: build/publish
      commands: {ls -A app: ""}

  - name: a pale colour gets black text
    inputs: {colour: "#ffee00"}
    expect:
      files: {design-system/tokens.css: ["--accent: #ffee00", "--on-accent: #000000"]}

  - name: a colour that is not one stops the run before any model
    inputs: {colour: $(touch expanded)}
    expect:
      failure: "design: exit_code"
      path: [start, begin, design]
      absent: [expanded, design-system]

  - name: a stack with no known test command does not start
    inputs: {test: ""}
    expect: &refused
      exit_code: 2
      path: [start, begin, refused]
      stdout: There is no test command

  - name: the tests cannot be turned off
    inputs: {test: none}
    expect: *refused

  - name: a test program that is not installed does not start
    inputs: {test: no-such-program --all}
    expect:
      exit_code: 2
      stdout: The tests need no-such-program

  - name: someone else's app folder does not start
    files: {app/page.tsx: mine}
    expect:
      exit_code: 2
      stdout: Move it away
      commands: {git status --porcelain: ""}
