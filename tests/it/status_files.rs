//! A step reads only the status file of its own attempt.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::Project;
use crate::support::provider::{Answer, Api, Provider};

#[test]
fn what_an_earlier_visit_writes_late_does_not_count() {
    let late = r#"if test -e first; then touch second; until test -e written; do sleep 0.02; done; exit; fi
        touch first
        (until test -e second; do sleep 0.02; done
         echo '{"outcome": "fail"}' > "$ORCHESTRA_STATUS_FILE"; touch written) > /dev/null 2>&1 &"#;
    Project::of_commands(
        r#"a [script="@a.sh"]; start -> a -> exit; a -> a [weight=1, max_visits=2]"#,
    )
    .file("a.sh", late)
    .run()
    .succeeds()
    .walks("start a a exit");
}

#[test]
fn both_names_work_but_must_not_differ() {
    let run = |own: &str, shared: &str| {
        let script = format!(
            r#"echo '{{"outcome": "{own}"}}' > "$ORCHESTRA_STATUS_FILE"
               echo '{{"outcome": "{shared}"}}' > "$ORCHESTRA_STAGE_DIR/status.json""#
        );
        Project::of_commands(r#"a [script="@a.sh"]; start -> a -> exit"#).file("a.sh", script).run()
    };
    run("fail", "fail").fails_at("a", "reported");
    run("success", "fail").fails_at("a", "status_file");
    let ran = run("success", "success");
    let files = ran.succeeds().folder().join("a").read_dir().unwrap().flatten();
    assert_eq!(files.filter(|it| it.file_name().to_string_lossy().contains("status")).count(), 1);
}

/// The review of `first` is cancelled in its second turn, and that of `second` then ends in the same
/// stage folder. After `resume`, `first` must get its own verdict.
#[test]
fn a_resumed_item_does_not_take_another_items_verdict() {
    let child = r#"digraph { start [shape=Mdiamond]; exit [shape=Msquare]
        fan [shape=component, error_policy=fail_fast]; join [shape=tripleoctagon]
        review [prompt="Review ITEM-{{ item }}.", tools="read-file", fidelity=truncate]
        node [shape=parallelogram, timeout=30s]
        wait [script="test {{ item }} = first || until test -e linted; do sleep 0.05; done; test {{ item }} = first || sleep 1"]
        lint [script="test {{ item }} = second || sh lint.sh"]
        start -> wait -> fan -> {lint review} -> join -> exit }"#;
    let lint = "test -e resumed && exit; until test -e reviewing; do sleep 0.05; done; touch linted; exit 1";
    for (of_first, of_second) in [("fail", "success"), ("success", "fail")] {
        let project = Project::with(
            r#"list [shape=diamond, set.parts="{{ ['first', 'second'] }}"]
               each [pipeline="child.dot", for_each=parts, max_parallel=2]; start -> list -> each -> exit"#,
        );
        let (reviewing, is_resumed) = (project.path("reviewing"), Arc::new(AtomicBool::new(false)));
        let resumed = is_resumed.clone();
        let provider = Provider::responding(move |_, request| {
            let body = request.body.to_string();
            if body.contains("ITEM-second") {
                Api::Chat.says(&format!("outcome: {of_second}"))
            } else if !body.contains("the first line") {
                Api::Chat.calls(&[("read-file", json!({"path": "notes.txt"}))])
            } else if resumed.load(Ordering::SeqCst) {
                Api::Chat.says(&format!("outcome: {of_first}"))
            } else {
                std::fs::write(&reviewing, "").unwrap();
                Answer::nothing().then_silence()
            }
        });
        let project = (project.file("child.dot", child).file("lint.sh", lint))
            .file("notes.txt", "the first line")
            .configured(provider.config(Api::Chat));
        project.run().fails_at("each", "item");
        project.write("resumed", "");
        is_resumed.store(true, Ordering::SeqCst);
        let ran = project.resume();
        let results = &ran.exits(1).json["context"]["nodes.each.results"];
        assert_eq!([&results[0]["outcome"], &results[1]["outcome"]], [of_first, of_second]);
    }
}
