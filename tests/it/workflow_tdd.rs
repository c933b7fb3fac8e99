//! The `tdd` workflow, where it takes a second run, a kill, a key, a CLI agent or the process's own stdout.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::fake_cli::ADAPTED;
use crate::support::provider::{Api, KEY, Provider};
use crate::support::{Project, Ran, repository};

const PLAN: &str = "# Plan\n\n## PR 1: One\nMakes one.\n\n## PR 2: Two\nMakes two.\n";
const HISTORY: &str = "One\nMark as done in the plan: One\nTwo\nMark as done in the plan: Two";
const REPORT: &str = "# Stuck\n\n  - \"{{ plan }}\" & $goal, `é`\t\\n\n\nWhich *way*?";

/// Each `X.test` asks for a file `X`. The check hangs once at a file named `hang`.
const CHECK: &str = r#"
if [ -e hang ] && [ ! -e "$HOME/.cache/pid" ]; then echo $$ > "$HOME/.cache/pid"; exec sleep 600; fi
for t in *.test; do [ ! -e "$t" ] || ls "${t%.test}" || exit 1; done
"#;

fn project() -> Project {
    Project::empty().file("check.sh", CHECK)
}

/// A script in which one task, of a red and a green step, makes each of these files.
fn making(pull_requests: &[&[&str]]) -> Value {
    let task = |name: &&str| {
        let steps = ["red", "green"].map(|kind| json!({"kind": kind, "description": name}));
        json!({"goal": name, "steps": steps})
    };
    let plan =
        |names: &&[&str]| json!({"reply": {"tasks": Vec::from_iter(names.iter().map(task))}});
    let write = |path| json!({"calls": [{"tool": "write-file", "path": path, "content": "x"}]});
    let files = pull_requests.concat().into_iter();
    let files = files.flat_map(|name| [format!("{name}.test"), name.to_owned()]);
    json!({
        "break_up": Vec::from_iter(pull_requests.iter().map(plan)),
        "write": Vec::from_iter(files.map(write)),
        "examine": {"reply": {"ruling": "right_reason", "explanation": "It is missing."}},
        "review": {"reply": {"outcome": "success", "notes": "Read.", "tasks": []}},
        "debug": {"reply": {"action": "escalate", "report": REPORT}},
    })
}

/// Finishes the first pull request and a task of the second, and cannot make `stuck`.
fn getting_stuck() -> Value {
    let mut nodes = making(&[&["one"], &["two", "stuck"]]);
    nodes["write"][5] = json!("Done!");
    nodes
}

fn command(project: &Project, nodes: Value, more: &str) -> std::process::Command {
    project.write("../script.yaml", json!({"nodes": nodes}).to_string());
    let mut command = project.program(env!("CARGO_BIN_EXE_orchestra"));
    command.arg("run").arg(repository().join("pipelines/tdd.dot"));
    command.args(["test=bash check.sh", "escalate_at=1", "--script", "../script.yaml"]);
    command.args(more.split_whitespace());
    command
}

fn run(project: &Project, nodes: Value, more: &str) -> Ran {
    project.keep(&mut command(project, nodes, more)).finish()
}

fn history(project: &Project, ran: &Ran) -> String {
    project.sh(&format!("git log --reverse --format=%s main..{}", ran.branch()))
}

fn files_of(project: &Project, ran: &Ran, back: usize) -> String {
    project.sh(&format!("git show --format= --name-only {}~{back} | xargs", ran.branch()))
}

fn visits(ran: &Ran, node: &str) -> usize {
    let path = ran.json["path"].as_array().unwrap().iter();
    path.filter(|it| it.as_str().unwrap().rsplit('/').next() == Some(node)).count()
}

#[test]
fn an_interrupted_run_goes_on_at_its_next_step() {
    for signal in [Signal::KILL, Signal::INT] {
        let project = project().file("PLAN.md", PLAN).in_git();
        let nodes = making(&[&["one"], &["two", "hang", "last"]]);
        let running = project.keep(&mut command(&project, nodes, ""));
        project.process_in("../.cache/pid");
        running.end_with(signal);

        let ran = project.resume();
        assert_eq!(history(&project, ran.succeeds()), HISTORY);
        assert_eq!(files_of(&project, &ran, 1), "hang hang.test last last.test two two.test");
        assert_eq!(["break_up", "write", "examine"].map(|it| visits(&ran, it)), [2, 8, 4]);
    }
}

#[test]
fn a_resumed_run_lists_each_pull_request_once() {
    let project = project().file("PLAN.md", PLAN).in_git();
    let mut nodes = making(&[&["one"], &["two"]]);
    nodes["review"] = json!([{"error": "auth"}, nodes["review"]]);
    run(&project, nodes, "").exits(1);
    let ran = project.orchestra("resume last");
    let lines = regex::Regex::new(r"^Finished:\n- \w+ One\n- \w+ Two\n$").unwrap();
    assert!(lines.is_match(&ran.exits(0).stdout), "{}", ran.stdout);
}

#[test]
fn a_new_run_on_the_branch_takes_up_the_next_pull_request_with_nothing_stale() {
    for committed in [true, false] {
        let project = project().in_git().file("PLAN.md", PLAN);
        if committed {
            project.commit_all("Plan");
        }
        let first = run(&project, getting_stuck(), "--json");
        let left = history(&project, first.exits(10));
        assert!(left.ends_with("Safety commit: green"), "{left}");

        let base = format!("--json --base {}", first.branch());
        let second = run(&project, making(&[&["other"]]), &base);
        assert_eq!(history(&project, second.succeeds()), HISTORY);
        // The task that had passed is kept, and the red test of the one that had not is gone.
        assert_eq!(files_of(&project, &second, 1), "other other.test two two.test");
        assert_eq!(["break_up", "write", "debug"].map(|it| visits(&second, it)), [1, 2, 0]);
        assert_eq!(history(&project, &first), left);

        let base = format!("--json --base {}", second.branch());
        run(&project, json!({}), &base).succeeds().walks("start next done");
    }
}

#[test]
fn a_plan_need_not_be_committed() {
    let untracked = project().in_git();
    let ignored = project().file(".gitignore", "PLAN.md").in_git();
    let edited = project().file("PLAN.md", "## PR 1: Old\n").in_git();
    for project in [untracked, ignored, edited] {
        project.write("PLAN.md", PLAN);
        let ran = run(&project, making(&[&["one"], &["two"]]), "--json");
        assert_eq!(history(&project, ran.succeeds()), HISTORY);
        let files = [3, 2, 1, 0].map(|back| files_of(&project, &ran, back));
        assert_eq!(files, ["one one.test", "PLAN.md", "two two.test", "PLAN.md"]);

        let commit = |back| project.sh(&format!("git rev-parse --short {}~{back}", ran.branch()));
        let marked = PLAN.replace("One", &format!("One [DONE] {}", commit(3)));
        let marked = marked.replace("Two", &format!("Two [DONE] {}", commit(1)));
        assert_eq!(project.committed(&ran, "PLAN.md"), marked.trim());
        assert_eq!(project.read("PLAN.md"), PLAN);
    }
}

#[test]
fn an_escalation_prints_exactly_the_report_and_exits_with_10() {
    let project = project().file("PLAN.md", PLAN).in_git();
    let ran = run(&project, getting_stuck(), "");
    assert_eq!(ran.exits(10).stdout, format!("{REPORT}\n"));
}

#[test]
fn a_run_goes_on_after_a_person_has_fixed_what_was_escalated() {
    let project = project().file("PLAN.md", PLAN).in_git();
    let mut nodes = getting_stuck();
    nodes["break_up"].as_array_mut().unwrap().push(json!({"reply": {"tasks": []}}));
    let stuck = run(&project, nodes, "--json");
    std::fs::write(stuck.exits(10).worktree().join("stuck"), "").unwrap();

    let ran = project.orchestra("resume last --from pull_request --json");
    assert_eq!(history(&project, ran.succeeds()), HISTORY);
    assert_eq!(files_of(&project, &ran, 1), "stuck stuck.test two two.test");
}

#[test]
fn a_run_that_cannot_start_exits_with_2() {
    let project = project().in_git();
    run(&project, json!({}), "").exits(2).prints("There is no plan at PLAN.md");
}

#[test]
fn a_key_is_in_no_commit() {
    let key = "sk-ant-0123456789abcdefghij";
    let project = Project::empty().file("check.sh", format!("echo {key} > leak{CHECK}"));
    let project = project.file("PLAN.md", PLAN).in_git().env("ANTHROPIC_API_KEY", key);
    let ran = run(&project, making(&[&["one"], &["two"]]), "--json");
    assert_eq!(history(&project, ran.succeeds().says("leak holds a key")), HISTORY);
    assert_eq!([3, 1].map(|it| files_of(&project, &ran, it)), ["one one.test", "two two.test"]);
}

#[test]
fn a_cli_agent_reviews_until_it_is_content() {
    let tasks = |name| json!([{"goal": name, "steps": [{"kind": "green", "description": name}]}]);
    let review =
        |tasks| json!({"outcome": "success", "notes": "Read.", "tasks": tasks}).to_string();
    for cli in ADAPTED {
        let api = Api::Anthropic;
        let provider = Provider::answering([
            api.says(&json!({"tasks": tasks("one")}).to_string()),
            api.runs("echo first > one"),
            api.says("Written."),
            api.runs("echo second > manual"),
            api.says("Written."),
        ]);
        let reviews = [tasks("Write a manual"), json!([])].map(|it| cli.answers(&review(it), 1));
        let project = project().file("PLAN.md", "## PR 1: One\n").file("p.dot", "");
        let project = project.faking(cli, &reviews).configured(json!({
            "providers": {"anthropic": {"settings": {"api_base": provider.address}}},
            "agents": {"reviewer": {"cli_agent": cli.name()}},
        }));
        let project = project.env("ANTHROPIC_API_KEY", KEY).in_git();
        project.trust();

        let mut command = project.program(env!("CARGO_BIN_EXE_orchestra"));
        command.arg("run").arg(repository().join("pipelines/tdd.dot"));
        let ran = project.keep(command.args(["test=true", "--json"])).finish();
        assert_eq!(files_of(&project, ran.succeeds(), 1), "manual one");
        let inputs = project.inputs();
        assert!(inputs.len() == 2 && inputs[0].contains("+first") && inputs[1].contains("+second"));
        assert!(provider.requests()[3].holds("Write a manual"));
    }
}

#[test]
fn the_commits_of_a_pull_request_are_signed_with_a_key_that_the_sandbox_hides() {
    let signer =
        "#!/bin/sh\ncat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; cat ~/.gnupg/key";
    let project = project().file("PLAN.md", "## PR 1: One\nMakes one.\n").in_git();
    let project = project.file("../signer", signer).file("../.gnupg/key", "made-up signature\n");
    project
        .sh("chmod +x ~/signer; git config gpg.program ~/signer; git config commit.gpgSign true");
    let ran = run(&project, making(&[&["one"]]), "--json");
    let branch = ran.succeeds().branch();
    assert_eq!(history(&project, &ran), "One\nMark as done in the plan: One");
    for back in 0..2 {
        let commit = project.sh(&format!("git cat-file commit {branch}~{back}"));
        assert!(commit.contains("gpgsig made-up signature"), "{commit}");
    }
    let squashed = project.sh(&format!("git rev-parse --short {branch}~"));
    assert!(project.committed(&ran, "PLAN.md").contains(&format!("[DONE] {squashed}")));
}
