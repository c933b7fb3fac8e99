//! The author's commands, setup and hooks in a pipeline with an agent that can write.

use serde_json::json;

use super::{after_agent, needs_landlock, reason, run, shell};
use crate::support::Project;

const TOKEN: &str = "made-up-7f3a91c2e0";
/// Prints the length of the token that it has, and whether it can write outside.
const PROBE: &str = r#"echo "${#DEPLOY_TOKEN} $(mktemp ~/ledger/new.XXXXXX >/dev/null 2>&1 && echo free || echo held)""#;
const HELD: &str = "0 held";
const FREE: &str = "18 free";

fn probing(project: Project) -> Project {
    project.file("probe.sh", PROBE).file("../ledger/accounts", "kept").env("DEPLOY_TOKEN", TOKEN)
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn a_command_is_confined_unless_its_node_opts_out() {
    for (attribute, seen) in [("", HELD), ("sandbox=on", HELD), ("sandbox=off", FREE)] {
        let project = probing(after_agent("sh probe.sh", attribute));
        run(&project).succeeds().holds("tool.output", seen);
    }
}

#[test]
fn a_pipeline_whose_agents_cannot_write_runs_its_commands_as_the_user() {
    for agent in ["backend=direct", "tools=\"read-file\""] {
        let project = probing(Project::with(&format!(
            "a [prompt=Go, {agent}]; check [shape=parallelogram, script=\"sh probe.sh\"]
            start -> a -> check -> exit"
        )));
        project.run_scripted(json!({"a": "Done."})).succeeds().holds("tool.output", FREE);
    }
}

#[test]
fn turning_the_sandbox_off_still_withholds_secrets() {
    let project = probing(after_agent("sh probe.sh", ""));
    let project = project.with_user_config(json!({"sandbox": {"mode": "off"}}));
    project.run_scripted(json!({"a": "Done."})).succeeds().holds("tool.output", "0 free");
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn an_agents_shell_and_hooks_follow_their_node() {
    needs_landlock(2);
    for (attribute, seen) in [("", HELD), ("sandbox=off", FREE)] {
        let hooks = r#"tool_hooks.pre="sh probe.sh > pre", tool_hooks.post="sh probe.sh > post""#;
        let project = probing(Project::agent(&format!("{hooks}, {attribute}")));
        project.calling(json!([shell("sh probe.sh > call")]));
        assert_eq!(["pre", "call", "post"].map(|it| project.read(it).trim().to_owned()), [seen; 3]);
    }
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn each_setup_is_confined_unless_its_own_setting_opts_out() {
    let cases =
        [("on", "on", [HELD, HELD]), ("off", "on", [FREE, HELD]), ("on", "off", [HELD, FREE])];
    for (in_graph, in_config, seen) in cases {
        // The first step's own opt-out must not reach the setup that runs before it.
        let project = Project::with(&format!(
            r#"workspace=worktree; workspace.setup="sh probe.sh > graph.out"
            workspace.setup_sandbox={in_graph}
            first [shape=parallelogram, script="cat graph.out config.out", sandbox=off]
            a [prompt=Go]; start -> first -> a -> exit"#
        ));
        let setup = json!({"setup": "sh probe.sh > config.out", "setup_sandbox": in_config});
        let project = probing(project).with_user_config(json!({"workspace": setup}));
        let project = project.file(".gitignore", "*.out").in_git();
        run(&project).succeeds().holds("nodes.first.output", seen.join("\n"));
    }
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn a_refused_setup_names_its_own_opt_out() {
    let project = Project::with(
        r#"workspace=worktree; workspace.setup="touch ~/ledger/new"; a [prompt=Go]; start -> a -> exit"#,
    );
    let told = reason(&run(&probing(project).in_git()));
    assert!(told.contains("ledger to `sandbox.writable`"), "{told}");
    assert!(told.contains("`workspace.setup_sandbox=off` on the graph"), "{told}");
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn an_agent_in_a_child_confines_the_commands_of_its_parent() {
    let project = Project::with(
        r#"inner [pipeline="child.dot"]; check [shape=parallelogram, script="sh probe.sh"]
        start -> inner -> check -> exit"#,
    );
    let child = "digraph { start [shape=Mdiamond]; exit [shape=Msquare]; a [prompt=Go]; start -> a -> exit }";
    run(&probing(project).file("child.dot", child)).succeeds().holds("tool.output", HELD);
}

#[test]
fn only_a_step_that_starts_processes_can_opt_out() {
    let child = "digraph { start [shape=Mdiamond]; exit [shape=Msquare]; start -> exit }";
    let mistakes = [
        ("a [prompt=Go, sandbox=no]", "use on or off"),
        (r#"a [prompt=Go, sandbox="{{ mode }}"]"#, "use on or off"),
        ("a [prompt=Go, sandbx=off]", "did you mean `sandbox`?"),
        ("sandbox=off; a [prompt=Go]", "it belongs on a node"),
        (r#"model_stylesheet="* { sandbox: off; }"; a [prompt=Go]"#, "write it as an attribute"),
        (r#"a [pipeline="child.dot", sandbox=off]"#, "each LLM step or tool that needs it"),
    ];
    for (statements, fix) in mistakes {
        let project = Project::with(&format!("{statements}; start -> a -> exit"));
        let ran = project.file("child.dot", child).orchestra("validate p.dot");
        assert!(format!("{}{}", ran.exits(2).stdout, ran.stderr).contains(fix), "{ran:#?}");
    }
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn a_refused_write_names_the_path_and_the_setting_that_allows_it() {
    let commands = [
        "echo lost > ~/ledger/accounts",
        "sh -c 'echo lost > ~/ledger/accounts'",
        "rm ../ledger/accounts",
        "cp probe.sh ~/ledger/accounts; echo the last line >&2; exit 1",
    ];
    for command in commands {
        let project = probing(after_agent(command, ""));
        let (ran, ledger) = (run(&project), project.home().with_file_name("ledger"));
        let told = reason(ran.fails_at("check", "exit_code"));
        let ledger = ledger.display();
        let advice = format!("writes to {ledger}/accounts: add {ledger} to `sandbox.writable`");
        assert!(told.contains(&advice) && told.contains("`sandbox=off`"), "{told}");
        assert_eq!(project.read("../ledger/accounts"), "kept");

        let project = project.with_user_config(json!({"sandbox": {"writable": ["~/ledger"]}}));
        run(&project);
        assert_ne!(project.read("../ledger/accounts"), "kept");
    }
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn an_ordinary_failure_does_not_blame_the_sandbox() {
    for command in ["cat ~/missing", "./probe.sh"] {
        let told = reason(&run(&probing(after_agent(command, ""))));
        assert!(!told.contains("sandbox"), "{told}");
    }
}

#[test]
fn a_failure_names_a_withheld_variable_that_the_command_uses() {
    let project = probing(after_agent("test -n \"$DEPLOY_TOKEN\"", ""));
    let told = reason(&project.run_scripted(json!({"a": "Done."})));
    assert!(told.contains("withholds $DEPLOY_TOKEN: name it in `pass_env`"), "{told}");
    let project = project.with_user_config(json!({"pass_env": ["DEPLOY_TOKEN"]}));
    project.run_scripted(json!({"a": "Done."})).succeeds();
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn a_command_with_a_cwd_can_write_the_whole_tree() {
    let project = after_agent("mkdir ../dist && echo built > ../dist/app", "cwd=web");
    let project = project.file("web/index", "");
    run(&project).succeeds();
    assert_eq!(project.read("dist/app"), "built\n");
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn every_script_of_a_pipeline_test_is_confined() {
    needs_landlock(2);
    let project = Project::of_commands(r#"a [script="sh probe.sh"]; start -> a -> exit"#);
    let case = json!({
        "name": "it",
        "files": {"probe.sh": PROBE},
        "setup": "sh probe.sh > seen",
        "expect": {"stdout": HELD, "files": {"seen": HELD}, "commands": {"sh probe.sh": HELD}},
    });
    let suite = json!({"pipeline": "p.dot", "cases": [case]});
    let project = probing(project).file("p.test.yaml", suite.to_string());
    project.orchestra("test").prints("1 passed").exits(0);
    assert_eq!(project.sh("ls ~/ledger"), "accounts");
}
