//! Items with `distribute=true`.

use std::collections::BTreeSet;

use super::fleet::{API, Fleet, done, eventually};
use super::servers;
use crate::support::server::{each, text};

fn each_of(list: &str, attributes: &str) -> String {
    format!(
        r#"list [shape=parallelogram, script="echo '{}'"]; after [shape=parallelogram, script="cat *.txt"]
        each [pipeline="item.dot", for_each="tool.output", distribute=true, {attributes}]
        start -> list -> each -> after -> exit"#,
        list.replace('"', "\\\"")
    )
}

fn command(script: &str) -> String {
    format!(r#"work [shape=parallelogram, script="{script}"]; start -> work -> exit"#)
}

/// With one place each, items that are at work together are on different workers.
fn staffed(fleet: Fleet) -> Fleet {
    ["w1", "w2", "w3"].iter().for_each(|name| fleet.hire(name, "--max-runs 1"));
    fleet
}

#[test]
#[ignore = "needs a cluster"]
fn items_run_on_several_workers_and_their_edits_are_merged() {
    let list = r#"[{"id": "z", "depends_on": ["a", "b"]}, {"id": "a"}, {"id": "b"}, {"id": "c"}]"#;
    let item = command(
        "hold item; seen=$(ls | grep txt | xargs); echo {{ item.id }}:$seen > {{ item.id }}.txt",
    );
    let fleet = staffed(Fleet::new(&each_of(list, ""), done).with_item(&item));
    let run = fleet.submit("");
    fleet.reaches("item", 3);
    assert_eq!(BTreeSet::from_iter(fleet.marks("item")).len(), 3);
    // One that loses its worker is claimed by another.
    fleet.kill("w2");
    fleet.allow("item");

    let ran = fleet.stops(&run, "succeeded");
    ran.holds("tool.output", "a:\nb:\nc:\nz:a.txt b.txt");
    assert_eq!(fleet.delivered(&ran, "z.txt"), "z:a.txt b.txt");
    assert_eq!((fleet.marks("item").len(), fleet.turns(&run, "returned").len()), (5, 4));
    let is_a_child =
        |it: &&serde_json::Value| it["eventType"] == "EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED";
    assert_eq!(servers::history(&run).iter().filter(is_a_child).count(), 4);
    fleet.all_workflows_end();
    assert_eq!(fleet.count("SELECT count(*) FROM orchestra.runs"), 1);
    fleet.ask(&format!("replay {run} --check")).exits(0);

    let fork = fleet.ask(&format!("fork {run} --at each --json"));
    fork.succeeds().holds("tool.output", "a:\nb:\nc:\nz:a.txt b.txt");
}

#[test]
#[ignore = "needs a cluster"]
fn a_gate_inside_an_item_is_answered_while_another_is_out() {
    let item = r#"node [shape=parallelogram]; gate [shape=hexagon, question="Keep {{ item }}?"]
        first [script="echo {{ item }} > {{ item }}.txt; hold {{ item }}"]
        second [script="echo kept >> {{ item }}.txt; mark kept"]
        start -> first -> gate -> second -> exit"#;
    let fleet = staffed(Fleet::new(&each_of(r#"["a", "b"]"#, ""), done).with_item(item));
    let run = fleet.submit("");
    fleet.allow("a");
    eventually("a's question", || fleet.show(&run).json["questions"][0]["text"] == "Keep a?");
    let answering = fleet.afar.spawn(&format!("answer {run} yes --json"));
    fleet.reaches("kept", 1);
    fleet.allow("b");

    assert_eq!(answering.finish().exits(3).json["questions"][0]["text"], "Keep b?");
    let ran = fleet.ask(&format!("answer {run} yes --json"));
    ran.succeeds().holds("tool.output", "a\nkept\nb\nkept");
    assert_eq!(["a", "b", "kept"].map(|it| fleet.marks(it).len()), [1, 1, 2]);
}

#[test]
#[ignore = "needs a cluster"]
fn fail_fast_stops_the_items_that_are_out() {
    let item =
        command("hold {{ item }}; test -e \\\"$SHARED/b\\\" && echo {{ item }} > {{ item }}.txt");
    let pipeline = each_of(r#"["a", "b", "c"]"#, "error_policy=fail_fast");
    let fleet = staffed(Fleet::new(&pipeline, done).with_item(&item));
    let run = fleet.submit("");
    ["a", "b", "c"].iter().for_each(|it| _ = fleet.reaches(it, 1));
    fleet.allow("a");

    let results = &fleet.stops(&run, "failed").json["context"]["nodes.each.results"];
    assert_eq!(each(results, "outcome"), ["fail", "cancelled", "cancelled"]);
    fleet.all_workflows_end();
    ["b", "c"].iter().for_each(|it| fleet.allow(it));
    fleet.ask(&format!("resume {run} --json")).succeeds().holds("tool.output", "a\nb\nc");
}

#[test]
#[ignore = "needs a cluster"]
fn cancel_brings_the_items_back_with_what_they_have_done() {
    // One is slow to stop, so the others wake the run's workflow while `cancel` holds it.
    let item = r#"ask [prompt="About {{ item }}", backend=direct]
        work [shape=parallelogram, script="hold {{ item }}; echo {{ item }} > {{ item }}.txt"]
        start -> ask -> work -> exit"#;
    let fleet = staffed(Fleet::new(&each_of(r#"["a", "b", "c"]"#, ""), done).with_item(item));
    let run = fleet.submit("");
    let [slow, ..] = ["a", "b", "c"].map(|it| fleet.reaches(it, 1));
    let out = text(&fleet.show(&run).json["remote"]["items"][0]);
    fleet.ask(&format!("cancel {out}")).exits(2).says("is an item of run");
    fleet.signal(&slow, rustix::process::Signal::STOP);
    fleet.ask(&format!("cancel {run}")).exits(0);
    fleet.signal(&slow, rustix::process::Signal::CONT);

    fleet.all_workflows_end();
    assert_eq!(fleet.show(&run).has_status("cancelled").json["usage"]["output_tokens"], 150);
    ["a", "b", "c"].iter().for_each(|it| fleet.allow(it));
    fleet.ask(&format!("resume {run} --json")).succeeds().holds("tool.output", "a\nb\nc");
    assert_eq!(fleet.provider.requests().len(), 3);
}

#[test]
#[ignore = "needs a cluster"]
fn the_items_share_one_budget_of_tokens() {
    share_a_budget("--max-tokens 10500", "tokens", "--max-tokens 100000");
}

#[test]
#[ignore = "needs a cluster"]
fn the_items_share_one_budget_of_money() {
    share_a_budget("--max-cost 0.113", "cost", "--max-cost 10");
}

/// The `limit` is ten requests' worth, at 1,050 tokens and $0.0114 each. No item needs that alone.
fn share_a_budget(limit: &str, kind: &str, raised: &str) {
    let fleet =
        Fleet::new(&each_of(r#"["a", "b", "c"]"#, ""), |request| match request.results().len() {
            0 => API.runs("hold begun; touch $RANDOM$RANDOM.txt"),
            turn @ 1..=7 => API.runs(&format!("echo {turn}")),
            _ => API.says("Done."),
        });
    let fleet = staffed(fleet.with_item("a [prompt=Go]; start -> a -> exit"));
    let run = fleet.submit(limit);
    fleet.reaches("begun", 3);
    fleet.allow("begun");

    let paused = fleet.stops(&run, "paused");
    let asked = fleet.provider.requests().len();
    // Each of the others may have one under way when the limit is reached.
    assert!((10..=12).contains(&asked), "{asked}");
    assert_eq!(paused.json["pause"]["kind"], kind);
    assert_eq!(paused.json["usage"]["output_tokens"], asked * 50);
    fleet.ask(&format!("resume {run} {raised} --json")).succeeds();
    assert_eq!(fleet.provider.paired_requests().len(), 27);
}

#[test]
#[ignore = "needs a cluster"]
fn an_item_branches_and_waits_and_the_run_is_forked_inside_it() {
    let item = r#"node [shape=parallelogram]
        fan [shape=component, isolate=true]; join [shape=tripleoctagon]
        left [script="echo {{ item }}l > {{ item }}l.txt"]; right [script="echo {{ item }}r > {{ item }}r.txt"]
        rest [shape=insulator, duration="7s"]; last [script="cat {{ item }}l.txt {{ item }}r.txt"]
        start -> fan; fan -> left -> join; fan -> right -> join; join -> rest -> last -> exit"#;
    let fleet = Fleet::new(&each_of(r#"["a", "b"]"#, ""), done).with_item(item);
    fleet.hire("w1", "--max-runs 1");
    let run = fleet.submit("");
    let ran = fleet.stops(&run, "succeeded");
    ran.holds("tool.output", "al\nar\nbl\nbr");

    let ended = fleet.turns(&run, "step_ended");
    let turn = &ended.iter().find(|it| text(&it["node"]).ends_with("last")).unwrap()["turn"];
    let fork = fleet.ask(&format!("fork {run} --at {turn} --json"));
    assert_eq!(fork.succeeds().json["path"], ran.json["path"]);
    assert_eq!(fleet.delivered(&fork, "br.txt"), "br");
}

#[test]
#[ignore = "needs a cluster"]
fn an_answer_that_was_given_beforehand_is_used_once() {
    let item = "gate [shape=hexagon]; start -> gate -> exit";
    let fleet = staffed(Fleet::new(&each_of(r#"["a", "b"]"#, ""), done).with_item(item));
    let run = fleet.submit("--answer gate=yes");
    assert_eq!(fleet.stops(&run, "paused").json["waiting"], 1);
    assert_eq!(fleet.turns(&run, "answered").len(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn an_item_and_its_parent_share_a_worker() {
    let pipeline = r#"node [shape=parallelogram]; list [script="echo '[\"a\"]'"]
        fan [shape=component, isolate=false]; join [shape=tripleoctagon]
        each [shape=folder, pipeline="item.dot", for_each="tool.output", distribute=true]
        rest [shape=insulator, duration="7s"]; beside [script="hold beside"]
        start -> list -> fan; fan -> each -> join; fan -> rest -> beside -> join; join -> exit"#;
    let item = r#"rest [shape=insulator, duration="12s"]
        work [shape=parallelogram, script="mark work; echo done > item.txt"]
        start -> rest -> work -> exit"#;
    let fleet = Fleet::new(pipeline, done).with_item(item);
    fleet.hire("w1", "");
    let run = fleet.submit("");
    ["beside", "work"].iter().for_each(|it| _ = fleet.reaches(it, 1));
    fleet.allow("beside");
    assert_eq!(fleet.delivered(&fleet.stops(&run, "succeeded"), "item.txt"), "done");
}
