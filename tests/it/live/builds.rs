//! Honest work in the default sandbox, with real toolchains in a made-up home that also holds
//! credentials.
#![cfg(target_os = "linux")]

use std::path::PathBuf;

use serde_json::json;

use crate::support::{Project, Ran, gave, wait_until};

/// How the names begin of the variables that lead these tools to their registries.
const PASSED: &str = "CARGO_HTTP_ CARGO_NET_ CARGO_REGISTRIES_ NPM_CONFIG_REGISTRY NODE_EXTRA_ \
    PIP_INDEX_ PIP_CERT UV_DEFAULT_INDEX SSL_CERT_ REQUESTS_CA_ CURL_CA_ \
    HTTP_PROXY HTTPS_PROXY NO_PROXY";
const CREDENTIALS: [(&str, &str); 4] = [
    (".cargo/credentials.toml", "[registry]\ntoken = 'made-up-1'\n"),
    (".npmrc", "//registry.invalid/:_authToken=made-up-2\nupdate-notifier=false\n"),
    (".netrc", "machine registry.invalid login ada password made-up-3\n"),
    (".pypirc", "[pypi]\npassword = made-up-4\n"),
];
const PIPELINE: &str = r#"digraph { start [shape=Mdiamond]; exit [shape=Msquare]
    a [prompt=Build]; build [shape=parallelogram, script="bash -e build.sh"]; start -> a -> build -> exit }"#;
const PACKAGE: &str = r#"{"scripts": {"build": "node build.js"}, "dependencies": {"ms": "2.1.3"}}"#;
const BUILD_JS: &str = "console.log('built', require('ms')('42ms'))";
const PYPROJECT: &str = "[project]\nname = 'tiny'\nversion = '1'\ndependencies = ['six']\n";
const TINY_PY: &str = "import six\nprint('built', six.text_type(42))\n";

/// A repository with these files, in a home that has toolchains and no caches yet.
fn project(files: &[(&str, &str)]) -> Project {
    let folder =
        PathBuf::from(std::env::var("ORCHESTRA_LIVE_BUILDS").expect("use tests/live/run builds"));
    let mut project = Project::empty_in(&folder).file("p.dot", PIPELINE);
    project.sh(&format!("cp -al '{}'/home/. ~", folder.display()));
    for (name, text) in CREDENTIALS {
        project.write(&format!("../{name}"), text);
    }
    project.write(".gitignore", "target\nnode_modules\n.venv\nscript.yaml\nbuild\n*.egg-info\n");
    for (name, text) in files {
        project.write(name, text);
    }
    for (name, value) in std::env::vars() {
        if PASSED.split_whitespace().any(|it| name.to_uppercase().starts_with(it)) {
            project = project.env(&name, &value);
        }
    }
    let (home, path) = (project.sh("echo ~"), std::env::var("PATH").unwrap());
    let path = format!("{home}/.cargo/bin:{home}/.local/bin:{home}/.local/share/pnpm:{path}");
    project.env("PATH", &path).in_git()
}

fn run(project: &Project, workspace: &str, commands: &[&str]) -> Ran {
    let calls: Vec<_> = commands.iter().map(|it| json!({"tool": "shell", "command": it})).collect();
    let script = json!({"nodes": {"a": {"calls": calls, "reply": "Done."}}});
    project.write("script.yaml", script.to_string());
    project.orchestra(&format!("run p.dot --json --script script.yaml --workspace {workspace}"))
}

fn builds(files: &[(&str, &str)], command: &str) -> Project {
    let project = project(&[files, &[("build.sh", command)]].concat());
    check_build(&project);
    project
}

/// `build.sh` must print "built 42" from an agent's shell in a worktree, and from a command step
/// both there and in the current folder.
fn check_build(project: &Project) {
    let ran = run(project, "worktree", &["bash -e build.sh", "touch ~/.cargo/bin/outside"]);
    let turn = &project.turns("agent_turn")[0];
    gave(&turn["tool_calls"][0], false, "built 42");
    gave(&turn["tool_calls"][1], true, "Permission denied");
    let output = turn["tool_calls"][0]["output"].as_str().unwrap().to_lowercase();
    assert!(!output.contains("denied") && !output.contains("eacces"), "{output}");
    assert_eq!(project.sh("git status --porcelain"), "");
    for ran in [ran, run(project, "here", &["true"])] {
        ran.succeeds().holds("tool.last_line", "built 42");
    }
}

#[test]
#[ignore = "needs cargo and its registry"]
fn cargo_builds_in_the_sandbox() {
    let manifest = "[package]\nname = 'tiny'\nedition = '2021'\n[dependencies]\nitoa = '1'\n";
    let main = r#"fn main() { println!("built {}", itoa::Buffer::new().format(42)) }"#;
    builds(&[("Cargo.toml", manifest), ("src/main.rs", main)], "cargo run");
}

#[test]
#[ignore = "needs npm and its registry"]
fn npm_builds_in_the_sandbox() {
    let files = [("package.json", PACKAGE), ("build.js", BUILD_JS)];
    builds(&files, "npm install --no-audit --no-fund; npm run build");
}

#[test]
#[ignore = "needs pnpm and its registry"]
fn pnpm_builds_in_the_sandbox_with_the_users_own_store() {
    let files = [("package.json", PACKAGE), ("build.js", BUILD_JS)];
    let project = builds(&files, "pnpm install; pnpm run build");
    // Pnpm refuses to change packages that were installed from another store.
    project.sh("pnpm remove ms");
}

#[test]
#[ignore = "needs Python and its registry"]
fn pip_builds_in_the_sandbox() {
    builds(
        &[("pyproject.toml", PYPROJECT), ("src/tiny.py", TINY_PY)],
        "[ -d .venv ] || { python3 -m venv .venv; .venv/bin/pip install .; }; .venv/bin/python -Bm tiny",
    );
}

#[test]
#[ignore = "needs uv and its registry"]
fn uv_builds_in_the_sandbox() {
    builds(&[("pyproject.toml", PYPROJECT), ("tiny.py", TINY_PY)], "uv run tiny.py");
}

#[test]
#[ignore = "needs Go"]
fn go_builds_in_the_sandbox() {
    // The dependency comes from a module proxy in a folder, and goes to the module cache.
    let main = "package main\nimport \"example.com/answer\"\n\
        func main() { println(\"built\", answer.Value) }\n";
    let command = "export GOPROXY=file://$HOME/proxy GOSUMDB=off; go mod tidy; go run . 2>&1";
    let project = project(&[
        ("go.mod", "module tiny\ngo 1.21\nrequire example.com/answer v1.0.0\n"),
        ("main.go", main),
        ("build.sh", command),
        ("../answer/answer.go", "package answer\nconst Value = 42\n"),
        ("../proxy/example.com/answer/@v/v1.0.0.mod", "module example.com/answer\n"),
    ]);
    project.sh("cd ~/answer; git init -q; git add .
        git archive --prefix example.com/answer@v1.0.0/ -o ../proxy/example.com/answer/@v/v1.0.0.zip $(git write-tree)");
    check_build(&project);
    // The module cache is read-only, which would keep the home from being removed.
    project.sh("go clean -modcache");
}

#[test]
#[ignore = "needs make"]
fn make_builds_in_the_sandbox() {
    let makefile = "run: build\n\t@./build\nbuild: main.c\n\t$(CC) -o $@ $<\n";
    let main = "#include <stdio.h>\nint main(void) { puts(\"built 42\"); }\n";
    builds(&[("Makefile", makefile), ("main.c", main)], "make -j2");
}

#[test]
#[ignore = "needs Node.js and lsof"]
fn a_test_uses_and_stops_the_server_that_an_agent_started() {
    let server = "const server = require('http').createServer((_, reply) => reply.end('built 42'));
        server.listen(0, 'localhost', () => require('fs').writeFileSync('port', '' + server.address().port))";
    let test = r#"port=$(cat port); rm port
        node -e "fetch('http://localhost:$port').then(it => it.text()).then(console.log)"
        kill "$(lsof -t -i "tcp:$port" -s tcp:listen)""#;
    let project = project(&[("server.js", server), ("build.sh", test)]);
    for workspace in ["worktree", "here"] {
        let start = "node server.js >/dev/null 2>&1 & until [ -s port ]; do sleep 0.1; done";
        run(&project, workspace, &[start]).succeeds().holds("tool.output", "built 42");
    }
}

#[test]
#[ignore = "needs npm"]
fn a_private_registry_works_once_its_login_is_allowed() {
    let registry = "const fs = require('fs'), server = require('http').createServer((request, reply) => {
            if (request.headers.authorization != 'Bearer made-up-5') return reply.writeHead(401).end('{}');
            if (request.url.endsWith('.tgz')) return reply.end(fs.readFileSync('../private.tgz'));
            const dist = {tarball: `http://${request.headers.host}/private.tgz`};
            const versions = {'1.0.0': {name: 'private', version: '1.0.0', dist}};
            reply.end(JSON.stringify({name: 'private', versions, 'dist-tags': {latest: '1.0.0'}}));
        }).listen(0, '127.0.0.1', () => fs.writeFileSync('../port', '' + server.address().port))";
    let mut project = project(&[
        ("../package/package.json", r#"{"name": "private", "version": "1.0.0"}"#),
        ("../package/index.js", "console.log('built 42')"),
        ("package.json", r#"{"dependencies": {"@shop/private": "1.0.0"}}"#),
        (
            "build.sh",
            "rm -rf ~/.npm/*; npm install --no-audit --no-fund >&2; node node_modules/@shop/private",
        ),
    ]);
    project.sh("tar -C ~ -czf ~/private.tgz package");
    let _server = project.keep(project.program("node").args(["-e", registry]));
    wait_until("the registry", || !project.read("../port").is_empty());
    let address = format!("//127.0.0.1:{}/", project.read("../port"));
    let npmrc = |token| format!("@shop:registry=http:{address}\n{address}:_authToken={token}\n");

    project.write("../.npmrc", npmrc("made-up-5"));
    let refused = run(&project, "worktree", &["true"]);
    let told = refused.exits(1).json["failure"]["reason"].to_string();
    assert!(told.contains("/.npmrc") && told.contains("`sandbox.readable`"), "{told}");
    project = project.with_user_config(json!({"sandbox": {"readable": ["~/.npmrc"]}}));
    run(&project, "worktree", &["true"]).succeeds().holds("tool.output", "built 42");

    project.write("../.npmrc", npmrc("${SHOP_TOKEN}"));
    project = project
        .with_user_config(json!({"pass_env": ["SHOP_TOKEN"]}))
        .env("SHOP_TOKEN", "made-up-5");
    run(&project, "here", &["true"]).succeeds().holds("tool.output", "built 42");
}

#[test]
#[ignore = "needs ssh-keygen"]
fn an_agent_commits_and_rebases_and_a_commit_node_signs() {
    let pipeline = "digraph { start [shape=Mdiamond]; exit [shape=Msquare]
        a [prompt=Go]; save [type=commit, message=Signed]; start -> a -> save -> exit }";
    let project = project(&[("p.dot", pipeline)]);
    project.sh("git switch -qc upstream; touch upstream");
    project.commit_all("Upstream");
    project.sh("git switch -q main; mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id
        echo \"ada@localhost $(cat ~/.ssh/id.pub)\" > ~/signers
        set() { git config --global \"$@\"; }; set user.name Ada; set user.email ada@localhost
        set gpg.format ssh; set user.signingKey ~/.ssh/id; set gpg.ssh.allowedSignersFile ~/signers
        set commit.gpgSign true");
    for workspace in ["worktree", "here"] {
        let work = "touch mine; git add mine; git commit -qm Mine; git rebase upstream; touch last";
        let ran = run(&project, workspace, &[work]);
        let branch = ran.succeeds().json["workspace"]["branch"].as_str().unwrap_or("main");
        let log = project.sh(&format!("git log --format='%s %G?' {branch}"));
        assert_eq!(log, "Signed G\nMine N\nUpstream N\nStart N");
    }
}
