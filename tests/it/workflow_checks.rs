//! The checks that `pipelines/common/` finds where that depends on what is installed.

use serde_json::{Value, json};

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

#[test]
fn npm_packages_are_installed_only_where_they_are_missing() {
    let project = Project::empty();
    let install = || with_tools(&project, &[("npm", "echo $1")], r#"bash "$common/install.sh""#);
    assert_eq!(install(), "");
    project.write("package.json", "{}");
    assert_eq!(install(), "");
    project.write("package.json", r#"{"devDependencies": {"jest": "1"}}"#);
    assert_eq!(install(), "install");
    project.write("package-lock.json", "{}");
    assert_eq!(install(), "ci");
    project.write("node_modules/jest", "");
    assert_eq!(install(), "");
}
