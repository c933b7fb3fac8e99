//! Real builds from an agent's shell, in the sandbox, each with a dependency from its registry.
#![cfg(target_os = "linux")]

use serde_json::json;

use crate::support::{Project, gave};

/// How the names begin of the variables that lead these tools to their caches and registries.
const PASSED: &str = "HOME XDG_ CARGO_HOME CARGO_HTTP_ CARGO_NET_ CARGO_REGISTRIES_ RUSTUP_ NPM_CONFIG_ \
    NODE_ PIP_ PYENV_ SSL_CERT_ REQUESTS_CA_ HTTP_PROXY HTTPS_PROXY NO_PROXY";

/// The command must print "built 42", and leave the checkout clean.
fn builds(files: &[(&str, &str)], command: &str) {
    let project = Project::with("workspace=worktree; a [prompt=Build]; start -> a -> exit")
        .configured(json!({"sandbox": {"mode": "required"}}))
        .file(".gitignore", "target\nnode_modules\n.venv\nscript.yaml\n");
    let project = files.iter().fold(project, |it, (name, text)| it.file(name, text)).in_git();
    let passed = std::env::vars().filter(|(name, _)| {
        PASSED.split_whitespace().any(|it| name.to_uppercase().starts_with(it))
    });
    let project = passed.fold(project, |project, (name, value)| project.env(&name, &value));
    let outside = format!("touch '{}'", project.path("outside").display());
    let calls = [command, &outside].map(|it| json!({"tool": "shell", "command": it}));
    let calls = project.calling(calls.into());
    gave(&calls[0], false, "built 42");
    gave(&calls[1], true, "Permission denied");
    assert_eq!(project.sh("git status --porcelain"), "");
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
    let manifest = r#"{"scripts": {"build": "node build.js"}, "dependencies": {"ms": "2.1.3"}}"#;
    let build = "console.log('built', require('ms')('42ms'))";
    builds(
        &[("package.json", manifest), ("build.js", build)],
        "npm install --no-audit --no-fund && npm run build",
    );
}

#[test]
#[ignore = "needs Python and its registry"]
fn pip_builds_in_the_sandbox() {
    let manifest = "[project]\nname = 'tiny'\nversion = '1'\ndependencies = ['six']\n";
    let module = "import six\nprint('built', six.text_type(42))\n";
    builds(
        &[("pyproject.toml", manifest), ("src/tiny.py", module)],
        "python3 -m venv .venv && .venv/bin/pip install . && .venv/bin/python -m tiny",
    );
}
