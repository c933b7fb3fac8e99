# What depends on the tools that are installed is tested in tests/it/checks.rs.
pipeline: checks.dot
cases:
  - name: a Cargo project is found
    files: {Cargo.toml: "[package]"}
    expect:
      context:
        nodes.detect.output.test: cargo test
        nodes.detect.output.typecheck: cargo check --all-targets
        nodes.detect.output.manifest: Cargo.toml

  - name: every member of a Cargo workspace is tested
    files: {Cargo.toml: "[package]\n[workspace]"}
    expect:
      context: {nodes.detect.output.test: cargo test --workspace}

  - name: a Go project is checked without leaving a binary to be committed
    files: {go.mod: module example}
    expect:
      context:
        nodes.detect.output.test: go test ./...
        nodes.detect.output.lint: go vet ./...
        nodes.detect.output.typecheck: go build -o /dev/null ./...

  - name: an npm project's own scripts are used
    files:
      package.json: '{"scripts": {"test": "jest", "lint": "eslint .", "typecheck": "tsc"}}'
      package-lock.json: "{}"
      tsconfig.json: "{}"
    expect:
      context:
        nodes.detect.output:
          test: npm test
          lint: npm run lint
          typecheck: npm run typecheck
          security: npm audit --audit-level=critical
          manifest: package.json

  - name: a check that an npm project lacks is empty
    files: {package.json: '{"scripts": {"test": "jest"}}', tsconfig.json: "{}"}
    expect:
      context:
        nodes.detect.output: {test: npm test, lint: "", typecheck: npx --no-install tsc --noEmit, security: "", manifest: package.json}

  - name: a pnpm project is run with pnpm
    files: {package.json: &scripts '{"scripts": {"test": "jest", "lint": "eslint ."}}', pnpm-lock.yaml: "", tsconfig.json: "{}"}
    expect:
      context:
        nodes.detect.output:
          test: pnpm test
          lint: pnpm run lint
          typecheck: pnpm exec tsc --noEmit
          security: pnpm audit --audit-level=critical
          manifest: package.json

  - name: a Yarn project is run with Yarn
    files: {package.json: *scripts, yarn.lock: "", tsconfig.json: "{}"}
    expect:
      context:
        nodes.detect.output: {test: yarn test, lint: yarn run lint, typecheck: yarn run tsc --noEmit, security: "", manifest: package.json}

  - name: the placeholder of npm init is no test command
    files: {package.json: '{"scripts": {"test": "echo \"Error: no test specified\" && exit 1"}}'}
    expect: &no-tests {failure: "detect: exit_code"}

  - name: a Python project is found
    files: {add.py: "", test_add.py: import unittest}
    expect:
      context: {nodes.detect.output.test: {contains: python3 -B -m}}

  - name: a Python project's src comes before any installed copy
    files: {pyproject.toml: "", src/add.py: "", test_add.py: import unittest}
    expect:
      context: {nodes.detect.output.test: {contains: "PYTHONPATH=$PWD/src${PYTHONPATH:+:$PYTHONPATH} python3 -B -m"}}

  - name: a given command needs the manifest of each tool that it names
    inputs: {test: "CI=1 yarn test&&(/usr/bin/cargo test); go test"}
    expect:
      context: {nodes.detect.output.manifest: "package.json, Cargo.toml, go.mod"}

  - name: a part of a word names no tool
    inputs: {test: sh go.sh django tests/go --no-npm}
    expect:
      context: {nodes.detect.output.manifest: ""}

  - name: a project of no known kind has no test command
    files: {README: Hello}
    expect: *no-tests

  - name: an input replaces a check, and none turns one off
    files: {go.mod: module example}
    inputs: {test: make test, lint: none, typecheck: none, security: make scan}
    expect:
      context:
        nodes.detect.output: {test: make test, lint: "", typecheck: "", security: make scan, manifest: ""}

  - name: the tests cannot be turned off
    files: {go.mod: module example}
    inputs: {test: none}
    expect: *no-tests

  - name: a command is passed on as it was given, and is not run
    inputs: {test: &odd "echo \"$(touch ran)\" 'a\\b' %s `touch ran`\ntrue"}
    expect:
      context: {nodes.detect.output.test: *odd}
      absent: [ran]
