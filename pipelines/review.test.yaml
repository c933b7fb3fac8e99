pipeline: review.dot
files: {add.sh: "echo $(($1 + $2))\n", use.sh: "sh add.sh 1 2  # a caller\n"}
setup: |
  git checkout -qb work
  echo 'eval "echo $1 - $2"' > add.sh
  git commit -qam Subtract
nodes:
  security: &clean {reply: {checked: All of it., findings: []}}
  correctness: *clean
  design: *clean
  criticise: &content {reply: {send_back: []}}
  synthesise: {reply: {findings: [], summary: It is sound., verdict: approve}}
cases:
  - name: three specialists review the diff, each through four layers, and a clean change is approved
    expect:
      visits: {security: 1, correctness: 1, design: 1, criticise: 1, synthesise: 1}
      prompts:
        security: [You review changes, You are a security engineer, Take no claim on trust, "**security**", '+eval "echo $1 - $2"']
        correctness: [You hunt bugs, Work through the task methodically, "**correctness**", '+eval "echo $1 - $2"']
        design: {contains: [You are a software architect, Be brief, "**design**"], lacks: [sent back, cut short]}
      stdout: {equals: "# Verdict: approve\n\nIt is sound.\n\nThere are no findings."}

  - name: findings are ranked, and a serious one blocks whatever the synthesis says
    nodes:
      security: &alarmed
        reply:
          checked: The arguments.
          findings: [&eval {severity: critical, file: add.sh, line: 1, problem: It runs its arguments., fix: Drop eval.}]
      synthesise:
        reply:
          findings:
            - &name {severity: minor, file: add.sh, line: 0, problem: The name misleads., fix: Rename it.}
            - {severity: major, file: use.sh, line: 1, problem: It wants a sum., fix: Add.}
            - *eval
          summary: It subtracts.
          verdict: approve
    expect:
      prompts: {criticise: It runs its arguments., synthesise: [It runs its arguments., +eval]}
      stdout:
        equals: |
          # Verdict: request changes

          It subtracts.

          1. **critical** `add.sh:1`: It runs its arguments.
             Fix: Drop eval.
          2. **major** `use.sh:1`: It wants a sum.
             Fix: Add.
          3. **minor** `add.sh`: The name misleads.
             Fix: Rename it.

  - name: an approval says so if a serious finding was dropped on the way
    nodes:
      security: *alarmed
      synthesise: {reply: {findings: [*name], summary: Nearly., verdict: approve}}
    expect:
      stdout: ["Verdict: approve", rated 1 of their findings major or critical]

  - name: a specialist can read the project and cannot change it
    nodes:
      design:
        calls:
          - {tool: read-file, path: use.sh}
          - {tool: write-file, path: add.sh, content: fixed}
          - {tool: shell, command: touch ran}
        reply: {checked: The caller., findings: []}
    expect:
      files: {add.sh: eval}
      commands: {git status --porcelain: ""}

  - name: only a thin review is done again, with the reason, and the others are kept
    nodes:
      security: *alarmed
      correctness:
        - reply: {checked: A glance., findings: []}
        - reply: {checked: Every caller., findings: []}
      criticise:
        - reply: {send_back: [{reviewer: correctness, reason: Read use.sh.}]}
        - *content
    expect:
      visits: {security: 1, correctness: 2, design: 1, criticise: 2}
      prompts:
        correctness: [sent back as thin, A glance., Read use.sh.]
        criticise: ["- correctness: Read use.sh.", Every caller.]
        synthesise: {contains: [Every caller., It runs its arguments.], lacks: A glance.}
      stdout: {lacks: thin}

  - name: a critic that is never content sends reviews back three times, and the result says so
    nodes:
      criticise:
        reply:
          send_back:
            - {reviewer: security, reason: Follow the input.}
            - {reviewer: design, reason: Weigh the name.}
            - {reviewer: design, reason: Find the callers.}
    expect:
      visits: {security: 4, correctness: 1, design: 4, criticise: 4, synthesise: 1}
      prompts: {design: {contains: [Weigh the name., Find the callers.], lacks: Follow the input.}}
      stdout: "still found these reviews thin: security, design."

  - name: the reviews can be sent back fewer times
    inputs: {send_backs: 1}
    nodes: {criticise: {reply: {send_back: [{reviewer: design, reason: Weigh the name.}]}}}
    expect:
      visits: {design: 2, synthesise: 1}

  - name: a specialist that breaks off is no approval
    nodes: {security: {error: turn_limit}}
    expect:
      failure: turn_limit
      visits: {criticise: 0, synthesise: 0}

  - name: a specialist that gives up is no approval
    nodes: {design: {reply: {outcome: fail, notes: The code is minified.}}}
    expect:
      failure: The code is minified.
      visits: {synthesise: 0}

  - name: a critic that answers in prose is no approval
    nodes: {criticise: They look fine to me.}
    expect:
      failure: "criticise: output_schema"
      visits: {synthesise: 0}

  - name: a synthesis that breaks off is no verdict
    nodes: {synthesise: {error: auth}}
    expect:
      failure: "synthesise: auth"

  - name: a long diff is cut after its list of files, and everyone is told
    inputs: {max_diff: 30}
    expect:
      prompts:
        security: {contains: ["1\t1\tadd.sh", cut short], lacks: +eval}
        criticise: cut short
      stdout: longer than 30 characters
