//! What the workflows do where that depends on what is installed or configured.

use serde_json::{Value, json};

use crate::support::forge::{Forge, Kind, TOKEN};
use crate::support::{Project, repository};

/// Runs a script with these stand-ins, each a name and a body, and no other tool of any language.
fn with_tools(project: &Project, tools: &[(&str, &str)], script: &str) -> String {
    for (name, body) in tools {
        project.write(&format!("../bin/{name}"), format!("#!/bin/sh\n{body}\n"));
    }
    let common = repository().join("pipelines/common");
    project.sh(&format!(
        "find ../bin -type f -exec chmod +x {{}} + && ln -sf $(type -P bash grep orchestra) ../bin && \
         PATH=$PWD/../bin common='{}' && {script}",
        common.display()
    ))
}

fn found(files: &[(&str, &str)], tools: &[(&str, &str)]) -> Value {
    let project = files.iter().fold(Project::empty(), |it, (name, text)| it.file(name, text));
    let printed = with_tools(&project, tools, r#"orchestra run "$common/checks.dot" || true"#);
    serde_json::from_str(&printed).unwrap_or_default()
}

#[test]
fn a_linter_or_a_scanner_is_used_only_if_it_is_installed() {
    let cargo = [("Cargo.toml", "")];
    let checks = found(&cargo, &[("cargo", "true"), ("cargo-audit", "true")]);
    assert_eq!(checks["lint"], "cargo clippy --all-targets");
    assert_eq!(checks["security"], "cargo audit");
    let checks = found(&cargo, &[("cargo", "false")]);
    assert_eq!(json!([checks["lint"], checks["security"]]), json!(["", ""]));

    assert_eq!(found(&[("go.mod", "")], &[("govulncheck", "")])["security"], "govulncheck ./...");

    let tools = ["python3", "ruff", "mypy", "bandit"].map(|it| (it, "true"));
    let checks = found(&[("pyproject.toml", "[tool.mypy]")], &tools);
    for (check, tool) in
        [("test", "pytest"), ("lint", "ruff"), ("typecheck", "mypy"), ("security", "bandit")]
    {
        assert!(checks[check].as_str().unwrap().contains(tool), "{checks}");
    }
    assert_eq!(found(&[("pyproject.toml", "")], &tools)["typecheck"], "");
}

#[test]
fn unittest_is_started_where_it_finds_the_tests() {
    let command = |names: &[&str]| {
        let mut files = vec![("pyproject.toml", "")];
        files.extend(names.iter().map(|it| (*it, "import unittest")));
        found(&files, &[("python3", "false")])["test"].clone()
    };
    let discover = "python3 -B -m unittest discover";
    assert_eq!(command(&["test_a.py"]), discover);
    assert_eq!(command(&["tests/test_a.py", "tests/__init__.py"]), discover);
    assert_eq!(command(&["tests/test_a.py"]), format!("{discover} -s tests"));
    assert_eq!(command(&["lib/tests/test_a.py", "lib/__init__.py"]), Value::Null);
    assert_eq!(command(&[]), Value::Null);
}

/// The command that `install.sh` runs, if any.
fn installer(project: &Project) -> String {
    let script = std::fs::read(repository().join("pipelines/common/install.sh")).unwrap();
    project.write("install.sh", script);
    project.write(
        "install.dot",
        r#"digraph { start [shape=Mdiamond]; exit [shape=Msquare]; start -> install -> exit
            install [shape=parallelogram, tool_command="@install.sh"] }"#,
    );
    project.write("ran", "");
    let tools = ["npm", "pnpm", "yarn"].map(|it| (it, "echo ${0##*/} $1 $2 > ran"));
    with_tools(project, &tools, "orchestra run install.dot");
    project.read("ran").trim().to_owned()
}

#[test]
fn missing_packages_are_installed_by_the_tool_of_the_lockfile() {
    let project = Project::empty();
    assert_eq!(installer(&project), "");
    for (file, text, command) in [
        ("package.json", "{}", ""),
        ("package.json", r#"{"devDependencies": {"jest": "1"}}"#, "npm install --no-audit"),
        ("package-lock.json", "{}", "npm ci --no-audit"),
        ("yarn.lock", "# yarn lockfile v1", "yarn install --frozen-lockfile"),
        ("package.json", r#"{"workspaces": ["web"]}"#, "yarn install --frozen-lockfile"),
        ("yarn.lock", "__metadata:", "yarn install --immutable"),
        ("package.json", "{}", ""),
        ("pnpm-lock.yaml", "", ""),
        ("pnpm-workspace.yaml", "", "pnpm install --frozen-lockfile"),
        ("node_modules/jest", "", ""),
    ] {
        project.write(file, text);
        assert_eq!(installer(&project), command, "{file}: {text}");
    }
}

#[test]
fn feature_opens_its_pull_request_once_the_forge_and_the_token_are_given() {
    let task = json!({"id": "greet", "commit": "feat: greet", "description": "Greet.", "acceptance": ["It does."], "depends_on": []});
    let script = json!({"nodes": {
        "propose": {"reply": {"goal": "Greet.", "acceptance": ["It does."], "out_of_scope": []}},
        "criticise": {"reply": {"objections": []}},
        "judge": {"reply": {"reason": "It is clear.", "accepted": true}},
        "plan": {"reply": {"approach": "One file.", "tasks": [task]}},
        "code": {"calls": [{"tool": "write-file", "path": "hello", "content": "hello"}], "reply": "Done."},
        "review": {"reply": {"outcome": "success"}},
        "describe": {"reply": {"title": "Greet", "body": "It greets."}},
    }});
    let project = Project::empty().file("../s.yaml", script.to_string()).file("../bare.yaml", "{}");
    let (project, forge) = Forge::hosting(project, Kind::Github, json!({}));
    let ran = project.bash(&format!(
        "orchestra run '{}' goal=Greet test=true --script ../s.yaml --config ../bare.yaml --auto-approve",
        repository().join("pipelines/feature.dot").display()
    ));
    ran.exits(1).prints("could not be opened: forge").prints("It greets.");
    let resume = ran.stdout.lines().find(|it| it.ends_with("--from open")).unwrap();
    let calls = project.turns("agent_turn").len();

    let ran = project.bash(&format!("{resume} --config orchestra.yaml"));
    ran.exits(1).prints("could not be opened: auth");
    project.bash(&format!("GITHUB_TOKEN={TOKEN} {resume}")).exits(0).prints("http://");
    assert_eq!(forge.pulls().len(), 1);
    assert_eq!(project.turns("agent_turn").len(), calls);
}
