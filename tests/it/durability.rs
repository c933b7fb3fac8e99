//! Crashes, resuming, and the store.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;

use crate::support::provider::{Answer, Api, Provider};
use crate::support::{Project, wait_until};

/// Waits on its first run, and passes on any other.
const HANGS_ONCE: &str =
    r#"script="printf x >> slow; [ -e pid ] || { echo $$ > pid; sleep 300; }""#;

#[test]
fn a_run_killed_mid_step_goes_on_from_that_step_and_pays_for_nothing_twice() {
    let provider =
        Provider::answering([Api::Chat.says("The plan."), Api::Chat.says("The review.")]);
    let project = Project::with(&format!(
        r#"plan [prompt=Plan]; review [prompt="@review.md"]
           node [shape=parallelogram]; first [script="printf x >> first"]; slow [{HANGS_ONCE}]
           start -> plan -> first -> slow -> review -> exit"#
    ))
    .file("review.md", "Review {{ nodes.plan.response }}")
    .configured(provider.config(Api::Chat));
    let running = project.spawn("run p.dot");
    let command = project.process_in("pid");
    project.orchestra("show last --json").has_status("running");
    running.end_with(Signal::KILL);
    project.orchestra("show last --json").has_status("interrupted").walks("start plan first");
    assert_eq!(project.orchestra("status --json").json[0]["status"], "interrupted");

    // The run keeps what it read.
    for name in ["p.dot", "review.md", "orchestra.yaml"] {
        project.write(name, "{ broken");
    }
    project.resume().exits(3).says("`slow`");
    let ran = project.orchestra("resume last --keep-edits --json");
    ran.succeeds().walks("start plan first slow review exit").holds("nodes.slow.visits", 1);
    assert!(!command.is_alive() && ran.file("review/prompt.md").ends_with("Review The plan."));
    assert_eq!((project.read("first").as_str(), project.read("slow").as_str()), ("x", "xx"));
    assert_eq!((provider.requests().len(), &ran.json["usage"]["output_tokens"]), (2, &json!(100)));
}

#[test]
fn a_reply_that_arrived_before_a_kill_is_not_asked_for_again() {
    let api = Api::Anthropic;
    let provider = Provider::answering([
        api.says("No verdict."),
        Answer::nothing().then_silence(),
        api.says("outcome: success"),
    ]);
    let project = Project::with("a [prompt=Go, goal_gate=true]; start -> a -> exit")
        .configured(provider.config(api));
    let running = project.spawn("run p.dot");
    wait_until("the second request", || provider.requests().len() == 2);
    running.end_with(Signal::KILL);
    project.resume().succeeds().holds("last_response", "No verdict.");
    let requests = provider.requests();
    assert_eq!((requests.len(), &requests[2].body), (3, &requests[1].body));
}

#[test]
fn resuming_a_failed_run_repeats_only_the_step_that_failed_as_if_for_the_first_time() {
    let ways_to_fail = [
        ("check -> exit", "check exit"),
        (r#"g [shape=diamond, script=""]; check -> g -> exit"#, "check g exit"),
        (r#"check -> exit [condition="outcome=fail"]; check -> exit"#, "check exit"),
        ("check [goal_gate=true, on_failure=continue]; check -> exit", "check exit"),
    ];
    for (edges, tail) in ways_to_fail {
        let project = Project::of_commands(&format!(
            r#"paid [script="printf x >> paid; echo input"]
               check [script="printf '%s ' {{{{ tool.output }}}} >> seen; echo mine; test -e mended", max_visits=1, set.n="{{{{ n | default(0) + 1 }}}}"]
               start -> paid -> check; {edges}"#
        ));
        project.run().exits(1);
        project.resume().exits(1);
        project.write("mended", "");
        project
            .resume()
            .succeeds()
            .walks(&format!("start paid {tail}"))
            .holds("n", 1)
            .holds("nodes.check.visits", 1);
        assert_eq!(
            (project.read("paid").as_str(), project.read("seen").as_str()),
            ("x", "input input input ")
        );
        let attempts =
            project.turns("step_ended").into_iter().filter(|turn| turn["node"] == "check");
        assert_eq!(attempts.map(|turn| turn["attempt"].clone()).collect::<Vec<_>>(), [1, 2, 3]);
    }
}

#[test]
fn resume_takes_new_inputs_a_new_script_and_a_new_configuration() {
    let project =
        Project::with(r#"node [prompt=Go]; a; b [prompt="{{ topic }}"]; start -> a -> b -> exit"#)
            .file("other.yaml", "nodes: {b: Second.}");
    project.run_scripted(json!({"a": "First."})).fails_at("b", "template");
    project.orchestra("resume last --json topic=cats").fails_at("b", "script");
    let ran = project.orchestra("resume last --json --script other.yaml");
    assert!(
        ran.succeeds().holds("nodes.a.response", "First.").file("b/prompt.md").ends_with("cats")
    );

    let (wrong, right) = (
        Provider::answering([Answer::error(404, "", "no")]),
        Provider::answering([Api::Chat.says("Fine.")]),
    );
    let project = Project::asking(wrong.config(Api::Chat))
        .file("right.yaml", right.config(Api::Chat).to_string());
    project.orchestra("run p.dot --json --model smart").fails_at("ask", "bad_request");
    project.orchestra("resume last --json --config right.yaml").succeeds();
    assert_eq!(right.requests()[0].body["model"], "big");
}

#[test]
fn a_run_that_ended_as_its_author_meant_resumes_only_from_a_named_node() {
    let project = Project::of_commands(
        r#"a [script="printf x >> a"]; b; stop [shape=Msquare, exit_code=4]; start -> a -> stop; a -> b [condition=never]; b -> exit"#,
    );
    project.run().exits(4).says("--from NODE");
    project.resume().exits(2).says("--from NODE");
    project.orchestra("resume last --from bb").exits(2).says("did you mean `b`?");
    project.orchestra("resume last --json --from b").succeeds().walks("start a stop b exit");
    project.resume().succeeds().says("already succeeded");
    assert_eq!(project.read("a"), "x");
}

#[test]
fn a_held_run_refuses_a_second_owner_and_can_be_followed_and_cancelled() {
    let project = Project::of_commands(&format!("slow [{HANGS_ONCE}]; start -> slow -> exit"));
    let running = project.spawn("run p.dot --json");
    let command = project.process_in("pid");
    let following = project.spawn("attach last");
    project.resume().exits(2).says("another process owns");
    assert!(command.is_alive());

    project.orchestra("cancel last --json").exits(0).has_status("cancelled");
    assert!(!command.is_alive());
    running.finish().exits(130).has_status("cancelled");
    following.finish().exits(0).prints("slow: started").prints("run cancelled");
    project.resume().succeeds().walks("start slow exit");
    project.orchestra("cancel last").exits(2).says("already succeeded");
}

#[test]
fn a_run_that_nobody_holds_can_be_cancelled_too() {
    let project = Project::with("a [prompt=Go]; start -> a -> exit");
    project.run_scripted(json!({"a": [{"error": "out_of_credit"}, "Done."]})).exits(3);
    project.orchestra("cancel last").exits(0);
    project.orchestra("show last --json").has_status("cancelled");
    project.resume().succeeds();
}

#[test]
fn a_write_that_fails_stops_the_run_and_it_resumes_whole() {
    let project = Project::with(r#"a [prompt=Go]; max_node_visits=0; start -> a; a -> a [weight=1, max_visits=100]; a -> exit"#)
        .file("s.yaml", "nodes: {a: Done.}");
    project
        .bash("trap '' XFSZ; ulimit -f 200; orchestra run p.dot --script s.yaml")
        .exits(1)
        .says("the store failed")
        .says("orchestra resume");
    project.resume().succeeds().holds("nodes.a.visits", 100);
    assert_eq!(project.turns("agent_turn").len(), 100);
}

#[test]
fn runs_share_a_new_store_that_only_its_owner_can_read() {
    let project = Project::of_commands("a; start -> a -> exit");
    let runs: Vec<_> = (0..8).map(|_| project.spawn("run p.dot --json")).collect();
    runs.into_iter().for_each(|run| _ = run.finish().succeeds());
    assert_eq!(project.orchestra("status --json").json.as_array().unwrap().len(), 8);
    assert_eq!(project.home().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(
        project.path("").read_dir().unwrap().count(),
        1,
        "something was written into the project"
    );
}

#[test]
fn a_store_from_a_newer_release_is_refused_untouched() {
    let project = Project::of_commands(r#"a [script="printf x >> ran"]; start -> a -> exit"#);
    project.run().succeeds();
    let path = project.home().join("store.db");
    rusqlite::Connection::open(&path)
        .unwrap()
        .execute_batch("PRAGMA journal_mode=DELETE; PRAGMA user_version=99")
        .unwrap();
    let before = std::fs::read(&path).unwrap();
    for command in ["run p.dot", "status", "resume last"] {
        project.orchestra(command).exits(2).says("newer release");
    }
    assert!(std::fs::read(&path).unwrap() == before && project.read("ran") == "x");
}
