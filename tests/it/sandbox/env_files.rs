//! A CLI agent sees masked copies of the `.env*` files that hold a secret.

use rustix::process::Signal;
use serde_json::json;

use crate::support::fake_cli::Cli;
use crate::support::{Project, files_under, wait_until};

const SECRET: &str = "made-up-71be0c44";
const REAL: &str = "SHOP_TOKEN=made-up-71be0c44\nPORT=3000\n";
const MASKED: &str = "SHOP_TOKEN=[redacted]\nPORT=3000\n";

/// A project with an ignored `.env`, whose agent saves the output of `script`.
fn doing(cli: Cli, attributes: &str, script: &str) -> Project {
    let run = format!("{{\n{script}\n}} > ~/fake/seen\n{}", cli.answers("Done.", 1));
    let project = Project::agent(attributes).faking(cli, &[run]);
    project.file(".gitignore", ".env*\n").file(".env", REAL).in_git()
}

fn seen(project: &Project) -> String {
    project.read("../fake/seen")
}

fn allow(project: &Project, file: &str) {
    let path = "../home/orchestra.yaml";
    let mut settings: serde_json::Value = serde_json::from_str(&project.read(path)).unwrap();
    settings["sandbox"] = json!({"readable": [project.path(file)]});
    project.write(path, settings.to_string());
}

#[test]
#[ignore = "needs Landlock and user namespaces: run it with tests/live/run kernel"]
fn every_kind_of_agent_reads_masks_and_is_told_why() {
    for cli in [Cli::Claude, Cli::Codex, Cli::Gemini, Cli::Plain] {
        let project = doing(cli, "", "cat .env; grep -rh _KEY api; cat api/.env; git status -s");
        project.write("api/.env.local", "API_KEY=made-up-52aa9d13\n");
        project.sh("ln -s ../.env api/.env");
        let ran = project.run();
        ran.succeeds();
        assert_eq!(seen(&project), format!("{MASKED}API_KEY=[redacted]\n{MASKED}"), "{cli:?}");
        assert!((project.arguments(0) + &project.inputs()[0]).contains("`sandbox.readable`"));
        assert_eq!(project.read(".env"), REAL);
        assert_eq!(project.sh("git status -s --ignored"), "!! .env\n!! api/");
        for file in files_under(&ran.folder()) {
            assert!(!std::fs::read_to_string(&file).unwrap().contains(SECRET), "{file:?}");
        }
    }
}

#[test]
#[ignore = "needs Landlock and user namespaces: run it with tests/live/run kernel"]
fn a_command_step_has_the_real_values_and_can_stop_the_agents_server() {
    let dot = r#"a [prompt=Go]; b [shape=parallelogram, script="cp .env copied; kill $(cat pid)"]
        start -> a -> b -> exit"#;
    let script = "echo DEBUG=true >> .env; sleep 600 >/dev/null 2>&1 & echo $! > pid\n";
    let script = script.to_owned() + &Cli::Plain.answers("Done.", 1);
    let project = Project::with(dot).faking(Cli::Plain, &[script]).file(".env", REAL);
    project.run().succeeds();
    assert_eq!(project.read("copied"), format!("{REAL}DEBUG=true\n"));
}

#[test]
#[ignore = "needs Landlock and user namespaces: run it with tests/live/run kernel"]
fn the_real_file_is_given_when_it_is_listed_or_has_no_secret_or_the_step_opts_out() {
    let project = doing(Cli::Claude, "", "cat .env .env.live");
    project.write(".env.live", "API_KEY=made-up-52aa9d13\n");
    allow(&project, ".env");
    project.run().succeeds();
    assert_eq!(seen(&project), format!("{REAL}API_KEY=[redacted]\n"));
    assert!(!project.arguments(0).contains("--disallowedTools"));

    for (attributes, text) in [("sandbox=off", REAL), ("", "DB_PASSWORD=postgres\n")] {
        let project = doing(Cli::Plain, attributes, "cat .env").file(".env", text);
        project.run().succeeds();
        assert_eq!(seen(&project), text);
    }
}

#[test]
#[ignore = "needs Landlock and user namespaces: run it with tests/live/run kernel"]
fn a_worktree_masks_its_included_copy_and_the_users_own_file() {
    let project = doing(Cli::Plain, "", r#"cat .env "$(cat ~/fake/own)""#);
    project.write("../fake/own", project.path(".env").to_str().unwrap());
    project.write("orchestra.yaml", "workspace: {include: [.env]}");
    project.commit_all("Include");
    project.orchestra("run p.dot --json --workspace worktree").succeeds();
    assert_eq!(seen(&project), MASKED.repeat(2));

    allow(&project, ".env");
    project.orchestra("run p.dot --json --workspace worktree").succeeds();
    assert_eq!(seen(&project), REAL.repeat(2));
}

#[test]
#[ignore = "needs Landlock and user namespaces: run it with tests/live/run kernel"]
fn a_file_that_the_user_saves_meanwhile_stays_masked_and_both_edits_are_kept() {
    let script = "echo MINE=1 >> .env; touch began
        until [ -e saved ] && grep -q MINE .env; do sleep 0.05; done; cat .env";
    let project = doing(Cli::Plain, "timeout=\"60s\"", script);
    let running = project.spawn("run p.dot --json");
    wait_until("the agent has begun", || project.path("began").exists());
    project.sh("sed -i s/3000/4000/ .env; touch saved");
    let ran = running.finish();
    ran.succeeds().says("the agent's edit of .env is only in");
    assert_eq!(seen(&project), format!("{MASKED}MINE=1\n"));
    assert_eq!(project.read(".env"), REAL.replace("3000", "4000"));
    let holds_edit = |file: &_| std::fs::read_to_string(file).unwrap().contains("MINE=1");
    assert!(files_under(&ran.folder().join(".masked")).iter().any(holds_edit));
}

#[test]
#[ignore = "needs Landlock and user namespaces: run it with tests/live/run kernel"]
fn an_edit_outlives_a_crash() {
    let script =
        "[ -e ~/fake/began ] || { echo DEBUG=true >> .env; touch ~/fake/began; sleep 600; }";
    let project = doing(Cli::Plain, "", script);
    let running = project.spawn("run p.dot --json");
    wait_until("the agent has begun", || project.path("../fake/began").exists());
    running.end_with(Signal::KILL);
    project.resume().succeeds();
    assert_eq!(project.read(".env"), format!("{REAL}DEBUG=true\n"));
}

#[test]
#[ignore = "needs Landlock and user namespaces: run it with tests/live/run kernel"]
fn with_no_namespaces_an_agent_without_deny_rules_is_refused() {
    let run = |project: &Project, options: &str| {
        let forbid = "echo 0 > /proc/sys/user/max_user_namespaces";
        project
            .bash(&format!("unshare -Ur sh -c '{forbid} && orchestra run p.dot --json {options}'"))
    };
    for cli in [Cli::Codex, Cli::Plain] {
        let project = doing(cli, "", "cat .env");
        run(&project, "").exits(2).says("`sandbox.readable`").says("`--workspace worktree`");
        assert!(project.inputs().is_empty());
        run(&project, "--workspace worktree").succeeds();
        assert_eq!(seen(&project), "");
        allow(&project, ".env");
        run(&project, "").succeeds();
        assert_eq!(seen(&project), REAL);
    }
    let project = doing(Cli::Claude, "", ":");
    run(&project, "").succeeds();
    assert!(project.arguments(0).contains("--disallowedTools=Read(**/.env)"));
}

#[test]
#[ignore = "needs Landlock and user namespaces: run it with tests/live/run kernel"]
fn a_committed_file_is_never_masked() {
    let committed = |text: &str| {
        let project = doing(Cli::Codex, "", "git status -s").file(".gitignore", "");
        project.write(".env", text);
        project.commit_all("Track");
        project
    };
    let project = committed(REAL);
    project.run().succeeds();
    assert_eq!(seen(&project), "");
    // Unlike other committed values, a provider's key stays a secret.
    committed("OPENAI_API_KEY=made-up-52aa9d13\n").run().exits(2).says("git tracks it");
}
