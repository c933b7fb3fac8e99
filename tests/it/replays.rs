//! `replay`: a run again from its record, with an edited pipeline, or saved as a test.

use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::fake_cli::{ADAPTED, Cli};
use crate::support::provider::{APIS, Answer, Api, Provider};
use crate::support::together::commands;
use crate::support::{Project, Ran, files_under};

const FAN: &str =
    "fan [shape=component]; join [shape=tripleoctagon]; start -> fan -> {a b} -> join";

/// The project, its repository, the store and the home folder.
fn everything(project: &Project) -> Vec<(PathBuf, Vec<u8>)> {
    let mut files = files_under(project.home().parent().unwrap());
    files.retain(|it| !["-shm", "-wal"].iter().any(|end| it.to_string_lossy().ends_with(end)));
    files.sort();
    files.into_iter().map(|it| (it.clone(), std::fs::read(it).unwrap_or_default())).collect()
}

/// The latest run replays to the same end with no key, and leaves no trace.
#[track_caller]
fn replays(project: &Project) {
    let (ran, before) = (project.orchestra("show last --json"), everything(project));
    let again = project.bash("env -u TEST_KEY orchestra replay last --json");
    for field in ["run", "status", "path", "context", "failure"] {
        assert_eq!(again.json[field], ran.json[field], "{field}\n{}", again.stderr);
    }
    assert_eq!(again.json["replay"]["departure"], Value::Null, "{}", again.stderr);
    assert_eq!(again.json["usage"]["input_tokens"], 0);
    assert!(everything(project) == before, "the replay changed a file");
}

#[track_caller]
fn replays_and_saves(project: &Project) {
    replays(project);
    project.orchestra("replay last --save tests/p.test.yaml").exits(0).says("and it passes");
}

fn edit(project: &Project, file: &str, old: &str, new: &str) {
    assert!(project.read("p.dot").contains(old));
    project.write(file, project.read("p.dot").replace(old, new));
}

fn offered_fork(project: &Project, replay: &Ran) -> Ran {
    let offer = replay.stderr.lines().find_map(|it| it.split_once("from there: "));
    project.bash(&format!("{} --json", offer.expect(&replay.stderr).1))
}

/// `write`, then a `check` that sends it back once.
fn drafted() -> (Project, Ran) {
    let project = Project::with(
        r#"write [shape=tab, prompt="Write it.", system_prompt="Be brief."]; exit [report="Got {{ tool.output }}"]
        node [shape=parallelogram]; first [script="printf x >> first"]; check [script="echo {{ last_response }} | grep good"]
        start -> first -> write -> check; check -> exit [condition="outcome=success"]; check -> write [condition="outcome=fail"]"#,
    );
    let ran = project.run_scripted(json!({"write": [{"reply": "bad"}, {"reply": "good"}]}));
    ran.succeeds();
    (project, ran)
}

#[test]
fn an_agent_and_its_thread_replay_with_no_call_and_no_key() {
    for api in APIS {
        let provider = Provider::answering([
            api.runs("printf x >> ran"),
            api.says("Done."),
            api.says("Again."),
        ]);
        let project = Project::with(
            "node [prompt=Go, fidelity=full, thread_id=t]; a; b; start -> a -> b -> exit",
        )
        .configured(provider.config(api));
        let result = project.orchestra("run p.dot").exits(0).stdout.clone();
        assert_eq!(
            project.orchestra("replay last").exits(0).says("nothing was called").stdout,
            result
        );
        replays_and_saves(&project);
        assert_eq!((provider.requests().len(), project.read("ran").as_str()), (3, "x"));
    }
}

#[test]
fn corrections_and_failed_requests_replay() {
    let api = Api::Chat;
    let replies = ["no JSON", r#"{"n": 2}"#, "Hmm.", "outcome: success"].map(|it| api.says(it));
    let down = Answer::error(500, "server_error", "down").header("retry-after: 0");
    let provider =
        Provider::answering([&[down.clone(), down.clone(), down], &replies[..]].concat());
    let dot = r#"a [prompt=Go, output_schema="@s.json", max_retries=1]; b [prompt="{{ nodes.a.output.n }}?", goal_gate=true]; start -> a -> b -> exit"#;
    let project = Project::with(dot)
        .file("s.json", r#"{"type": "object", "required": ["n"]}"#)
        .configured(provider.config(api));
    project.run().succeeds();
    replays_and_saves(&project);
}

#[test]
fn what_only_the_world_could_tell_is_taken_from_the_record() {
    for attributes in [
        r#"script="cp status \"$ORCHESTRA_STATUS_FILE\"""#,
        r#"script="cp hang \"$ORCHESTRA_STATUS_FILE\"""#,
        r#"script="echo begun; sleep 60", timeout=100ms"#,
        r#"script="printf x >> n; grep xx n", max_retries=1"#,
        r#"script="printf '{\"k\": 1}'; echo oops >&2; exit 4""#,
        "creates=status",
        r#"creates=made, script="touch made""#,
        "must_write=absent",
        "shape=insulator, duration=10ms",
        "shape=hexagon, timeout=10ms",
    ] {
        println!("{attributes}");
        let project = commands(&format!(
            r#"a [{attributes}]; mend [script="echo {{{{ tool.output | default('') }}}}"]; start -> a -> exit; a -> mend [condition="outcome=fail"]; mend -> exit"#
        ));
        project.write("status", r#"{"outcome": "success", "context_updates": {"n": 1}}"#);
        project.run().succeeds();
        replays_and_saves(&project);
    }
}

#[test]
fn a_failed_run_replays_to_the_same_failure() {
    let project = commands(r#"a [script="exit 3"]; start -> a -> exit"#);
    project.run().exits(1);
    project.orchestra("replay last --json").fails_at("a", "exit_code");
    replays_and_saves(&project);
}

#[test]
fn a_paused_run_replays_to_its_question_and_then_with_its_answer() {
    let project = commands(
        r#"ask [shape=hexagon]; a; b [script="echo {{ human.gate.text }}"]; start -> ask; ask -> a [label=Ship]; ask -> b [label=Hold]; {a b} -> exit"#,
    );
    project.run().exits(3);
    replays(&project);
    project.orchestra("replay last --save p.test.yaml").exits(2).says("no end to test");
    project.orchestra("answer last hold --text later").exits(0);
    replays_and_saves(&project);
}

#[test]
fn a_chat_replays() {
    let provider = Provider::answering(["One.", "Two."].map(|it| Api::Chat.says(it)));
    let project = Project::agent("agent.mode=interactive").configured(provider.config(Api::Chat));
    project.run().exits(3);
    project.bash("orchestra answer last 'Less: much less.'").exits(3);
    project.orchestra("answer last /approve").exits(0);
    replays_and_saves(&project);
}

#[test]
fn the_same_branch_wins_a_race() {
    for (a, b) in [("bash hang", "bash await pid"), ("bash await pid", "bash hang")] {
        let project = commands(&format!(
            "a [script={a:?}]; b [script={b:?}]; {FAN} -> exit; fan [join_policy=first_success]"
        ));
        project.run().succeeds();
        replays_and_saves(&project);
    }
}

#[test]
fn items_and_children_keep_their_own_results_whatever_order_they_ended_in() {
    let child = r#"digraph c { start [shape=Mdiamond]; exit [shape=Msquare]; start -> say -> exit
        say [shape=parallelogram, script="[ {{ item }} = b ] || bash await b; touch {{ item }}; echo {{ item }}"] }"#;
    let project = commands(
        r#"each [shape=house, pipeline=c, for_each=names, max_parallel=2]; start -> each -> exit"#,
    )
    .file("c.dot", child);
    project.orchestra(r#"run p.dot names=["a","b"]"#).exits(0);
    replays_and_saves(&project);
}

#[test]
fn merges_conflicts_and_commits_replay_without_git() {
    for other in ["g", "f"] {
        let project = commands(&format!(
            r#"workspace=worktree; a [script="echo a > f"]; b [script="echo b > {other}"]; {FAN} -> save -> exit; fan [isolate=true]
            fix [script="echo c > f"]; join -> fix [condition="outcome=fail"]; fix -> save; save [type=commit, message=Save]"#
        ))
        .file("../.gitconfig", "[user]\nname = Ada\nemail = ada@example.com")
        .in_git();
        project.run().succeeds();
        replays_and_saves(&project);
    }
}

#[test]
fn a_cli_agent_is_not_started_again() {
    for cli in ADAPTED.into_iter().chain([Cli::Plain]) {
        let runs = [cli.answers("Hmm.", 1), cli.answers("outcome: success", 2)];
        let project = Project::agent("goal_gate=true").faking(cli, &runs);
        project.run().succeeds();
        replays_and_saves(&project);
        assert_eq!(project.inputs().len(), 2);
    }
}

fn failed_at_b() -> Project {
    let project = commands(
        r#"inputs="word=old"; a [script="echo {{ word }} | tee seen"]; b [script="grep new seen || [ {{ word }} = other ]"]; c; start -> a -> b -> c -> exit"#,
    );
    project.run().fails_at("b", "exit_code");
    project
}

#[test]
fn a_run_that_was_resumed_or_forked_after_a_failure_replays() {
    for command in [
        "echo new > seen; orchestra resume last",
        "orchestra resume last word=other",
        "orchestra fork last --at a word=new",
    ] {
        let project = failed_at_b();
        project.bash(command).exits(0);
        replays_and_saves(&project);
    }
}

#[test]
fn a_run_that_was_resumed_from_another_node_replays() {
    for arguments in ["--from a word=new", "--from c"] {
        let project = failed_at_b();
        project.orchestra(&format!("resume last {arguments}")).exits(0);
        replays(&project);
    }
}

#[test]
fn a_run_that_crashed_replays_before_and_after_it_is_resumed() {
    for signal in [Signal::KILL, Signal::INT] {
        let project = commands(&format!(r#"a; b [script="bash hang"]; {FAN} -> exit"#));
        let running = project.spawn("run p.dot");
        project.process_in("pid");
        running.end_with(signal);
        let again = project.orchestra("replay last --json");
        assert_eq!(again.exits(3).json["replay"]["departure"], Value::Null);
        project.resume().succeeds();
        replays_and_saves(&project);
    }
}

#[test]
fn a_failed_join_a_budget_and_a_visit_limit_replay_through_their_resumptions() {
    let project = commands(&format!(r#"a; b [script="test -e fixed"]; {FAN} -> exit"#));
    project.bash("orchestra run p.dot; touch fixed; orchestra resume last").exits(0);
    replays_and_saves(&project);

    let provider = Provider::answering([Api::Chat.runs("true"), Api::Chat.says("Done.")]);
    let project = Project::agent("").configured(provider.config(Api::Chat));
    project.orchestra("run p.dot --max-tokens 10").exits(3);
    project.orchestra("resume last --max-tokens 9000").exits(0);
    replays_and_saves(&project);

    let project = commands(
        r#"a [script="printf x >> n; grep xxx n"]; start -> a -> exit; a -> a [condition="outcome=fail"]"#,
    );
    project.orchestra("run p.dot --max-visits 2").exits(1);
    project.orchestra("resume last --max-visits 5").exits(0);
    replays(&project);
    project.orchestra("replay last --save p.test.yaml").exits(2).says("a higher limit");
}

#[test]
fn an_edit_shows_its_first_departure_and_a_fork_that_runs_it() {
    for (old, new, kind, node, shown) in [
        ("Write it.", "Write more.", "prompt", "write", "+ Write more."),
        ("Be brief.", "Be kind.", "system_prompt", "write", "- Be brief."),
        ("grep good", "grep -i good", "command", "check", "grep -i good"),
        (
            "first -> write",
            "first -> extra -> write; extra [script=true]; write",
            "path",
            "first",
            "goes to `extra`",
        ),
        ("check -> write [", "check -> first [", "path", "check", "the run went to `write`"),
    ] {
        let (project, _) = drafted();
        edit(&project, "new one.dot", old, new);
        let again = project.bash("orchestra replay last --json --pipeline 'new one.dot'");
        let departure = &again.says(shown).json["replay"]["departure"];
        assert!(departure["kind"] == kind && departure["node"] == node, "{departure}");
        assert_eq!(project.read("first"), "x");

        offered_fork(&project, &again).succeeds();
        assert!(kind == "path" || project.read("first") == "x");
    }
}

#[test]
fn a_fork_with_an_edited_pipeline_replays() {
    let (project, _) = drafted();
    edit(
        &project,
        "new.dot",
        "first -> write",
        "first -> extra -> write; extra [script=true]; write",
    );
    offered_fork(&project, &project.orchestra("replay last --pipeline new.dot")).succeeds();
    replays_and_saves(&project);
}

#[test]
fn an_edit_that_ends_a_loop_early_offers_a_fork_from_that_time_round() {
    let (project, _) = drafted();
    edit(&project, "new.dot", "shape=tab", "shape=tab, max_visits=1");
    let again = project.orchestra("replay last --json --pipeline new.dot");
    offered_fork(&project, again.fails_at("write", "loop_limit")).fails_at("write", "loop_limit");
}

#[test]
fn an_edit_to_the_branches_departs_at_their_fan_out() {
    for (old, new) in [("{a b c}", "{a b}"), ("{a b}", "{a b c}")] {
        let project = commands(&format!(
            r#"start -> first -> fan -> {old} -> join -> exit
            first [script="printf x >> first"]; fan [shape=component]; join [shape=tripleoctagon]"#
        ));
        project.run().succeeds();
        edit(&project, "new.dot", old, new);
        let again = project.orchestra("replay last --json --pipeline new.dot");
        offered_fork(&project, again.says("after `fan`")).succeeds();
        assert_eq!(project.read("first"), "x");
    }
}

#[test]
fn a_saved_test_keeps_the_order_in_which_steps_ended_and_were_stopped() {
    let project = commands(
        r#"fan [shape=component, error_policy=fail_fast]; join [shape=tripleoctagon]; a [script="bash await pid; false"]
        b; c; d [script="bash hang"]; start -> fan -> {a b}; b -> c -> d; {a d} -> join -> exit"#,
    );
    project.run().exits(1);
    replays_and_saves(&project);
}

#[test]
fn a_child_that_timed_out_is_saved_as_one() {
    let child = commands(r#"x [script="bash hang"]; start -> x -> exit"#).read("p.dot");
    let project = commands("a [shape=house, pipeline=c, timeout=200ms]; start -> a -> exit")
        .file("c.dot", child);
    project.run().fails_at("a", "timeout");
    replays_and_saves(&project);
}

#[test]
fn an_edit_that_changes_no_step_is_no_departure() {
    let (project, _) = drafted();
    edit(&project, "p.dot", "Got", "Made");
    project.orchestra("replay last").exits(0).prints("Got good");
    let again = project.orchestra("replay last --pipeline p.dot");
    assert!(!again.exits(0).prints("Made good").stderr.contains("diverges"));
}

#[test]
fn a_saved_test_fails_after_a_regression_and_is_never_overwritten() {
    for (old, new) in [
        ("Got", "Made"),
        ("check -> write [", "check -> first ["),
        ("{{ last_response }}", "{{ nodes.first.output.nothing }}"),
    ] {
        let (project, _) = drafted();
        project.orchestra("replay last --save p.test.yaml").exits(0);
        let saved = project.read("p.test.yaml");
        project.orchestra("test").exits(0);
        project.orchestra("replay last --save p.test.yaml").exits(2).says("exists already");
        project.orchestra("replay last --save p.yaml").exits(2).says(".test.yaml");
        assert_eq!(project.read("p.test.yaml"), saved);
        edit(&project, "p.dot", old, new);
        project.orchestra("test").exits(1);
    }
}
