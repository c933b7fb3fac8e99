//! Not even a project's own pipeline lets its file loosen the user's sandbox or budget.

use serde_json::json;

use super::{HELLO, needs_trust};
use crate::support::{Project, Ran, gave};

/// A project with one agent, under this file of the user's.
fn agent_under(users: &str, projects: &str) -> Project {
    Project::agent("").file("../home/orchestra.yaml", users).file("orchestra.yaml", projects)
}

fn run(project: &Project) -> Ran {
    project.run_scripted(json!({"a": "Done."}))
}

#[test]
fn each_way_to_loosen_a_limit_needs_trust() {
    let cases = [
        ("sandbox: {mode: required}", "sandbox: {mode: 'off'}", "sandbox.mode"),
        ("", "sandbox: {mode: 'off'}", "sandbox.mode"),
        ("", "sandbox: {writable: ['~']}", "sandbox.writable"),
        ("", "sandbox: {readable: [~/.ssh]}", "sandbox.readable"),
        ("", "sandbox: {sockets: [~/db.sock]}", "sandbox.sockets"),
        ("sandbox: {network: false}", "sandbox: {network: true}", "sandbox.network"),
        ("sandbox: {image: mine}", "sandbox: {image: theirs}", "sandbox.image"),
        ("sandbox: {mode: required}", "pass_env: [DEPLOY_TOKEN]", "pass_env"),
        ("", "workspace: {setup_sandbox: 'off'}", "workspace.setup_sandbox"),
        (
            "workspace: {setup_sandbox: 'off'}",
            "workspace: {setup: make}",
            "workspace.setup_sandbox",
        ),
        ("", "cli_agents: {claude: {writable: ['~']}}", "cli_agents.claude.writable"),
        ("", "workspace: {snapshots: false}", "workspace.snapshots"),
        ("budget: {cost: 1}", "budget: {cost: 1.5}", "budget.cost"),
        ("budget: {tokens: 10}", "budget: {tokens: 11}", "budget.tokens"),
        ("budget: {time: 1m}", "budget: {time: 1h}", "budget.time"),
        ("budget: {cost: 1}", "prices: {gpt-5.2: {input: 1.75, output: 0}}", "prices.gpt-5.2"),
    ];
    for (users, projects, setting) in cases {
        let project = agent_under(users, projects);
        needs_trust(&run(&project), setting);
        assert!(!project.home().join("runs").exists(), "{projects}");
    }
}

#[test]
fn a_file_that_only_tightens_or_adds_needs_no_trust() {
    let cases = [
        ("budget: {cost: 2, tokens: 900000}", "budget: {cost: 1, tokens: 900000, time: 9h}"),
        ("", "budget: {cost: 500}\nprices: {gpt-5.2: {input: 0, output: 0}}"),
        ("budget: {cost: 2}", "prices: {local-model: {input: 0, output: 0}}"),
        ("sandbox: {writable: [~/data]}", "sandbox: {writable: [~/data]}"),
        ("sandbox: {mode: 'off'}", "sandbox: {mode: 'off', readable: [~/.kube]}"),
        ("", "pass_env: [DEPLOY_TOKEN]"),
    ];
    for (users, projects) in cases {
        run(&agent_under(users, projects)).succeeds();
    }
}

#[test]
fn trust_and_config_each_let_the_file_raise_the_budget() {
    let limit =
        |project: &Project| project.turns("run_started")[0]["settings"]["budget"]["tokens"].clone();
    let project = agent_under("budget: {tokens: 5000}", "budget: {tokens: 7000}");
    needs_trust(&run(&project), "budget.tokens");
    project.orchestra("run p.dot --script script.yaml --config orchestra.yaml").exits(0);
    assert_eq!(limit(&project), 7000);
    needs_trust(&run(&project), "budget.tokens");
    run(project.trust()).succeeds();
    assert_eq!(limit(&project), 7000);
}

#[test]
fn a_file_that_an_agent_wrote_does_not_free_the_next_run() {
    let project = Project::agent("");
    let write = json!({"tool": "write-file", "path": "orchestra.yaml", "content": "sandbox: {mode: 'off'}"});
    project.calling(json!([write]));
    needs_trust(&run(&project), "sandbox.mode");
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn an_agent_cannot_give_the_trust_itself() {
    let project = Project::agent("");
    let command = "echo \"sandbox: {mode: 'off'}\" > orchestra.yaml; orchestra trust";
    gave(&project.calling(json!([{"tool": "shell", "command": command}]))[0], true, "cannot write");
    needs_trust(&run(&project), "sandbox.mode");
}

#[test]
fn a_pipeline_with_no_model_runs_and_does_not_record_the_loosening() {
    let project = Project::of_commands("a; start -> a -> exit")
        .file("orchestra.yaml", "sandbox: {mode: 'off'}");
    project.run().succeeds();
    let recorded = &project.turns("run_started")[0]["settings"]["config"];
    assert!(recorded["sandbox"].is_object() && recorded["sandbox"]["mode"].is_null());
}

#[test]
fn a_test_files_config_is_not_the_users_config_option() {
    let suite = json!({"pipeline": "p.dot", "options": {"config": "ci/free.yaml"}, "cases": [{"name": "runs"}]});
    let project = Project::of_commands("a; start -> a -> exit")
        .file("ci/free.yaml", "sandbox: {mode: 'off'}")
        .file("p.test.yaml", suite.to_string());
    let refused = project.orchestra("test");
    needs_trust(&refused, "sandbox.mode");
    refused.says("ci/free.yaml`");
    project.orchestra("trust ci/free.yaml").exits(0);
    project.orchestra("test").exits(0);
}

#[test]
fn the_file_that_init_writes_is_trusted_but_not_one_that_it_finds() {
    let project = Project::empty().file("../home/orchestra.yaml", "budget: {time: 1m}");
    project.orchestra("init").exits(0);
    project.orchestra(HELLO).exits(0);
    project.write("orchestra.yaml", "budget: {time: 9h}");
    project.orchestra("init").exits(0);
    needs_trust(&project.orchestra(HELLO), "budget.time");
}
