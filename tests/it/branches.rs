//! Fan-outs, and how their branches are joined.

use std::io::Read;
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::provider::{Api, Provider};
use crate::support::together::{column, commands, peak};
use crate::support::{Project, wait_until};

fn fan_out(statements: &str) -> Project {
    commands(&format!("fan [shape=component]; join [shape=tripleoctagon]; {statements}"))
}

#[test]
fn branches_run_at_once_with_or_without_a_component() {
    let dot = r#"a [script="touch a; bash await b"]; b [script="touch b; bash await a"]
        fork [FORK]; after [script="printf x >> after"]; start -> fork -> {a b} -> after -> exit"#;
    for fork in ["shape=component", "script=true"] {
        let project = commands(&dot.replace("FORK", fork));
        project.run().succeeds().walks("start fork a b after exit");
        assert_eq!(project.read("after"), "x");
    }
}

#[test]
fn no_more_branches_run_than_max_parallel() {
    let dot = r#"node [script="printf + >> log; bash gate; sleep 0.05; printf %s - >> log"]
        a; b; c; d; e; f; fan [LIMIT]; start -> fan -> {a b c d e f} -> join -> exit"#;
    for (limit, count) in [("max_parallel=1", 1), ("max_parallel=2", 2), ("", 4)] {
        // Each stays until enough have begun, and then gives one too many a chance to.
        let gate = format!(
            "until [ $(tr -cd + < log | wc -c) -ge {count} ] || [ $SECONDS -gt 30 ]; do sleep 0.01; done"
        );
        let project = fan_out(&dot.replace("LIMIT", limit)).file("gate", gate);
        project.run().succeeds();
        assert_eq!((peak(&project.read("log")), project.read("log").len()), (count, 12));
    }
}

#[test]
fn a_branch_may_fan_out_again() {
    let project = fan_out(
        r#"inner [shape=component]; met [shape=tripleoctagon]
        x [script="touch x; bash await y b; echo deep"]; y [script="touch y; bash await x b"]; b [script="touch b; bash await x y"]
        start -> fan -> {inner b}; inner -> {x y} -> met; {met b} -> join -> exit"#,
    );
    let ran = project.run();
    ran.succeeds().walks("start fan inner x y met b join exit").holds("tools.x.output", "deep");
    assert_eq!(column(&ran, "parallel.results", "id"), ["inner", "b"]);
}

#[test]
fn a_branch_is_a_whole_walk_with_loops_and_retries() {
    let project = fan_out(
        r#"work [script="printf x >> work"]; check [script="grep -q xxx work"]
        flaky [script="printf x >> flaky; grep -q xx flaky", max_retries=1]
        start -> fan -> {work flaky}; work -> check -> join; check -> work [condition="outcome=fail"]; flaky -> join -> exit"#,
    );
    let ran = project.run();
    ran.succeeds().walks("start fan work check work check work check flaky join exit");
    ran.holds("nodes.work.visits", 3).holds("parallel.fail_count", 0);
    assert_eq!(project.read("flaky"), "xx");
}

#[test]
fn what_a_branch_sets_stays_in_its_own_result() {
    let project = fan_out(
        r#"first [set.who=parent]; a [script="echo from a", set.who=a]; b [script="echo b sees {{ who }}"]
        fan [max_parallel=1]; start -> first -> fan -> {a b} -> join -> exit"#,
    );
    let ran = project.run();
    ran.succeeds().holds("who", "parent").holds("tools.a.output", "from a");
    ran.holds("nodes.b.outcome", "success").holds("parallel.branch.a.status", "success");
    ran.holds("parallel.fan_in.best_id", "a").holds("parallel.fan_in.best_outcome", "success");
    assert_eq!(column(&ran, "parallel.results", "notes"), ["from a", "b sees parent"]);
    let contexts = column(&ran, "parallel.results", "context");
    assert_eq!((&contexts[0]["who"], &contexts[1]["who"]), (&json!("a"), &Value::Null));
}

#[test]
fn the_policies_decide_the_joins_outcome_from_either_end() {
    // One at a time, so that it is known which are never started.
    let dot = r#"fan [max_parallel=1]; node [script="printf x >> ran"]; a; c; d; b [script="printf x >> ran; false"]
        POLICY; start -> fan -> {a b c d} -> join -> exit; join -> exit [condition="outcome=fail"]; exit [exit_code=0]"#;
    for (policy, outcome, started) in [
        ("", "fail", 4),
        ("join_policy=wait_all", "fail", 4),
        ("error_policy=continue", "partial_success", 4),
        ("error_policy=ignore", "success", 4),
        ("error_policy=fail_fast", "fail", 2),
        ("join_policy=first_success", "success", 1),
        ("join_policy=k_of_n, k=2", "success", 3),
        ("join_policy=k_of_n, k=4", "fail", 4),
        ("join_policy=quorum, quorum_percent=50", "success", 3),
        ("join_policy=quorum, quorum_percent=80", "fail", 4),
    ] {
        for node in ["fan", "join"] {
            let project = fan_out(&dot.replace("POLICY", &format!("{node} [{policy}]")));
            project.run().succeeds().holds("nodes.join.outcome", outcome);
            assert_eq!(project.read("ran").len(), started, "{node} [{policy}]");
        }
    }
}

#[test]
fn a_failed_branch_fails_the_run_before_an_ordinary_join() {
    let project = commands(
        r#"fan [shape=component]; a; b [script="exit 7"]; after [script="printf x >> after"]
        start -> fan -> {a b} -> after -> exit"#,
    );
    project.run().fails_at("fan", "branch").says("`b`").holds("parallel.fail_count", 1);
    assert_eq!(project.read("after"), "");
}

#[test]
fn a_skipped_branch_counts_neither_way() {
    let dot = r#"fan [max_parallel=1, POLICY]; a [script="cp skipped.json \"$ORCHESTRA_STATUS_FILE\""]; b [script="echo ran"]
        start -> fan -> {a b} -> join -> exit"#;
    for policy in ["", "join_policy=first_success", "join_policy=quorum, quorum_percent=100"] {
        let project = fan_out(&dot.replace("POLICY", policy))
            .file("skipped.json", r#"{"outcome": "skipped"}"#);
        let ran = project.run();
        ran.succeeds().holds("parallel.fail_count", 0).holds("parallel.fan_in.best_id", "b");
        assert_eq!(column(&ran, "parallel.results", "outcome"), ["skipped", "success"]);
    }
}

#[test]
fn an_error_in_a_branch_does_not_take_the_way_that_a_failure_does() {
    let dot = r#"a; b [script="SCRIPT"]; mend; start -> fan -> {a b} -> join
        join -> exit [condition="outcome=success"]; join -> mend -> exit"#;
    let (fails, errs) = (dot.replace("SCRIPT", "false"), dot.replace("SCRIPT", "echo {{ nope }}"));
    fan_out(&fails).run().succeeds().walks("start fan a b join mend exit");
    fan_out(&errs).run().fails_at("join", "branch").says("nope");
}

#[test]
fn a_cancelled_branchs_process_ends_while_the_run_goes_on() {
    let dot = r#"fan [POLICY]; slow [script="bash hang; true"]; quick [script="bash await pid; END"]
        after [script="touch joined; bash await checked"]
        start -> fan -> {slow quick} -> join -> after -> exit; join -> after [condition="outcome=fail"]"#;
    for (policy, end) in
        [("join_policy=first_success", "true"), ("error_policy=fail_fast", "false")]
    {
        let project = fan_out(&dot.replace("POLICY", policy).replace("END", end));
        let running = project.spawn("run p.dot --json");
        let loser = project.process_in("pid");
        wait_until("the join", || project.path("joined").exists());
        wait_until("the loser to end", || !loser.is_alive());
        project.write("checked", "");
        running.finish().succeeds().holds("parallel.branch.slow.status", "cancelled");
    }
}

#[test]
fn a_cancelled_branchs_request_is_hung_up_while_the_run_goes_on() {
    // `Provider` does not tell when its client leaves.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut provider = Provider::answering([Api::Chat.says("Unused.")]);
    provider.address = format!("http://{}", listener.local_addr().unwrap());
    let project = fan_out(
        r#"fan [join_policy=first_success]; ask [shape=box, prompt=Go, script=""]; quick [script="bash await asked"]
        after [script="bash await closed"]; start -> fan -> {ask quick} -> join -> after -> exit"#,
    )
    .configured(provider.config(Api::Chat));
    let (asked, closed) = (project.path("asked"), project.path("closed"));
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.read_exact(&mut [0]).unwrap();
        std::fs::write(asked, "").unwrap();
        let _ = stream.read_to_end(&mut Vec::new());
        std::fs::write(closed, "").unwrap();
    });
    project.run().succeeds().holds("parallel.branch.ask.status", "cancelled");
}

#[test]
fn the_prompt_after_a_join_holds_every_branchs_output() {
    let project = fan_out(
        r#"node [shape=box, prompt=Go, script=""]; a; b; c; d; e; sum; start -> fan -> {a b c d e} -> join -> sum -> exit"#,
    );
    let ran = project.run_scripted(
        json!({"a": "Apples.", "b": "Beans.", "c": "Corn.", "d": "Dates.", "e": "Eggs.", "sum": "Food."}),
    );
    let prompt = ran.succeeds().file("sum/prompt.md");
    for output in ["Apples.", "Beans.", "Corn.", "Dates.", "Eggs."] {
        assert!(prompt.contains(output), "no {output} in:\n{prompt}");
    }
}

#[test]
fn a_join_with_a_prompt_has_a_model_pick_the_best() {
    let project = fan_out(
        r#"a [script="echo Apples"]; b [script="echo Beans"]; join [prompt="Pick one."]; start -> fan -> {a b} -> join -> exit"#,
    );
    let ran = project.run_scripted(json!({"join": "Beans keep longer.\nbest: b"}));
    let prompt = ran.succeeds().holds("parallel.fan_in.best_id", "b").file("join/prompt.md");
    assert!(["Pick one.", "Apples", "Beans"].iter().all(|it| prompt.contains(it)), "{prompt}");
}

#[test]
fn the_model_that_picks_is_told_which_branch_gave_which_output() {
    let project = fan_out(
        r#"north; south; a [script="echo Apples"]; b [script="echo Beans"]; join [prompt="Pick one."]
        start -> fan -> {north south}; north -> b -> join; south -> a -> join -> exit"#,
    );
    let ran = project.run_scripted(json!({"join": "best: south"}));
    let prompt = ran.succeeds().holds("parallel.fan_in.best_id", "south").file("join/prompt.md");
    // A branch is named for its first node, and its output is its last node's.
    for (id, other) in [("north", "south"), ("south", "north")] {
        let is_introduced = prompt.lines().any(|line| line.contains(id) && !line.contains(other));
        assert!(is_introduced, "nothing says which is `{id}` in:\n{prompt}");
    }
}

#[test]
fn otherwise_the_best_is_by_outcome_then_score_then_file_order() {
    let project = fan_out(
        r#"fan [error_policy=ignore]; failed [script=false, set.score=99]; low [set.score=9]; z [set.score=10]; a [set.score=10]
        start -> fan -> {failed low z a} -> join -> exit"#,
    );
    project.run().succeeds().holds("parallel.fan_in.best_id", "z");
}

#[test]
fn a_fan_out_with_no_join_is_refused_before_anything_runs() {
    let project = commands(
        r#"fan [shape=component]; first [script="touch ran"]; a; b; other [shape=Msquare]
        start -> first -> fan -> {a b}; a -> exit; b -> other"#,
    );
    project.run().exits(2).says("`fan`").says("fan_out_join");
    assert!(!project.path("ran").exists());
}

#[test]
fn an_exit_ends_only_its_branch_unless_it_halts() {
    let dot = r#"fan [max_parallel=1]; a; b [script="printf x >> b"]; out [shape=Msquare, EXIT]
        start -> fan -> {a b} -> join -> exit; a -> out [condition="outcome=success"]"#;
    for (exit, code, path) in [
        ("", 0, "start fan a out b join exit"),
        ("exit_code=5", 1, "start fan a out b join"),
        ("halt=true", 0, "start fan a out"),
        ("halt=true, exit_code=5", 5, "start fan a out"),
    ] {
        let project = fan_out(&dot.replace("EXIT", exit));
        project.run().exits(code).walks(path);
        assert_eq!(project.path("b").exists(), !exit.contains("halt"), "{exit}");
    }
}

#[test]
fn branches_share_one_budget_and_pass_it_only_by_the_calls_in_flight() {
    let provider = Provider::answering([Api::Chat.says("Done.")]);
    let project = fan_out(
        r#"fan [max_parallel=2]; node [shape=tab, prompt=Go, script=""]; a; b; c; d; e; f
        start -> fan -> {a b c d e f} -> join -> exit"#,
    )
    .configured(provider.config(Api::Chat));
    // The second reply reaches the budget, when one more call may be in flight.
    project.orchestra("run p.dot --json --max-cost 0.02").exits(3).has_status("paused");
    let asked = provider.requests().len();
    assert!((2..=3).contains(&asked), "{asked} requests");
    project.orchestra("resume last --json --max-cost 1").succeeds();
    assert_eq!(provider.requests().len(), 6);
}

#[test]
fn a_run_killed_in_a_fan_out_repeats_no_finished_branch() {
    let project = fan_out(
        r#"fan [max_parallel=2]; a [script="printf a >> log; echo kept"]; b [script="printf b >> log"]
        slow [script="printf s >> log; bash hang"]; waits [script="bash await killed"]
        start -> fan -> {waits a b}; b -> slow; {waits a slow} -> join -> exit"#,
    );
    let running = project.spawn("run p.dot");
    let command = project.process_in("pid");
    running.end_with(Signal::KILL);
    project.write("killed", "");
    let ran = project.resume();
    ran.succeeds().walks("start fan waits a b slow join exit").holds("tools.a.output", "kept");
    assert_eq!((project.read("log").as_str(), command.is_alive()), ("abss", false));
}

#[test]
fn resuming_a_failed_join_takes_up_only_the_step_that_failed() {
    let project = fan_out(
        r#"fan [max_parallel=1]; a [script="printf a >> log"]; b [script="printf b >> log"]; check [script="printf c >> log; test -e mended"]
        start -> fan -> {b a}; b -> check; {a check} -> join -> exit"#,
    );
    project.run().fails_at("join", "branch");
    project.write("mended", "");
    project.resume().succeeds().holds("parallel.fail_count", 0);
    assert_eq!(project.read("log"), "bcac");
}

#[test]
fn a_halt_does_not_hide_the_unmet_goal_gate_of_another_branch() {
    let project = Project::of_commands(
        "fan [shape=component, max_parallel=1]; join [shape=tripleoctagon]; b
        gate [script=false, goal_gate=true]; done [shape=Msquare, halt=true]
        start -> fan -> {gate b} -> join -> exit; b -> done [weight=1]",
    );
    project.run().fails_at("gate", "goal_gate");
}

#[test]
fn a_fan_out_that_is_a_goal_gate_answers_for_its_branches() {
    let project = Project::of_commands(
        r#"fan [shape=component, goal_gate=true]; a [script=false]; b; join; note
        start -> fan -> {a b} -> join -> exit; fan -> note [condition="outcome=fail"]; note -> exit"#,
    );
    project.run().fails_at("fan", "goal_gate");
}

#[test]
fn an_inner_branch_ends_at_an_outer_join() {
    let project = Project::of_commands(
        r#"outer [shape=component]; inner [shape=component]; meet [shape=tripleoctagon]
        join [shape=tripleoctagon]; a; x [script=false]; y; fix; ship [script="echo x >> shipped"]
        start -> outer -> {a inner}; inner -> {x y} -> meet; {a meet} -> join -> ship -> exit
        x -> fix [condition="outcome=fail"]; fix -> join"#,
    );
    project.run().succeeds();
    assert_eq!(project.read("shipped"), "x\n");
}

#[test]
fn a_way_round_the_join_is_a_warning_and_a_retry_that_cannot_happen_an_error() {
    let project = Project::of_commands(
        r#"fan [shape=component]; join [shape=tripleoctagon, max_retries=1]; a; b; ship
        start -> fan -> {a b} -> join -> ship -> exit; a -> ship [condition="outcome=fail"]"#,
    );
    let ran = project.orchestra("validate p.dot");
    ran.exits(2).says("warning[fan_out_join]: a branch of `fan` can go round its join to `ship`");
    ran.says("error[ignored_attribute]: `max_retries` has no effect on `join`");
}

#[test]
fn a_join_names_the_error_that_stops_the_run_before_a_mere_failure() {
    let project = Project::with(
        r#"a [shape=parallelogram, script="echo half; false"]; b [prompt=Go]; fan [shape=component]; join [shape=tripleoctagon]
           start -> fan -> {a b} -> join -> exit"#,
    );
    let ran = project.run_scripted(serde_json::json!({"b": {"error": "auth"}}));
    ran.exits(1).says("the branch `b` failed (auth");
    assert!(ran.json["result"].is_null(), "{}", ran.json["result"]);
}
