//! `diff`: two runs, step beside step.

use serde_json::{Value, json};

use crate::support::provider::{Api, Provider};
use crate::support::{Project, Ran};

fn diff(project: &Project, [a, b]: &[Ran; 2], options: &str) -> Ran {
    let ran = project.orchestra(&format!("diff {} {} {options}", a.id(), b.id()));
    ran.exits(0);
    ran
}

fn with_words(project: &Project, words: [&str; 2]) -> [Ran; 2] {
    words.map(|word| project.orchestra(&format!("run p.dot --json word={word}")))
}

#[track_caller]
fn step<'a>(diff: &'a Ran, node: &str) -> &'a Value {
    let mut steps = diff.json["steps"].as_array().unwrap().iter();
    steps.find(|it| it["node"] == node).expect(&diff.stdout)
}

#[test]
fn it_says_where_the_paths_part_and_which_steps_only_one_run_had() {
    let project = Project::of_commands(
        r#"check [script="test {{ word }} = good"]; ship; mend; last
        start -> check -> ship -> last -> exit; check -> mend [condition="outcome=fail"]; mend -> last"#,
    );
    let runs = with_words(&project, ["good", "bad"]);
    let text = diff(&project, &runs, "");
    text.prints(
        "The paths diverge after `check` (step 2): A goes to `ship`, and B goes to `mend`.",
    );
    text.prints("success → fail").prints("only A has it").prints("only B has it");

    let it = diff(&project, &runs, "--json");
    assert_eq!(
        it.json["parting"],
        json!({"shared": 2, "after": "check", "a": "ship", "b": "mend"})
    );
    assert!(it.json["a"]["run"] == runs[0].id() && it.json["b"]["run"] == runs[1].id());
    assert!(step(&it, "ship")["b"].is_null() && step(&it, "mend")["a"].is_null());
    assert_eq!(step(&it, "last")["differences"], json!({}));
}

#[test]
fn a_command_that_was_given_other_values_differs() {
    let project = Project::of_commands(r#"a [script="true {{ word }}"]; start -> a -> exit"#);
    diff(&project, &with_words(&project, ["tea", "coffee"]), "")
        .prints("a: command")
        .prints("coffee");
}

#[test]
fn prompts_replies_models_time_and_cost_stand_side_by_side() {
    let api = Api::Chat;
    let provider =
        Provider::answering([api.says("Tea."), api.runs("echo hm"), api.says("Coffee.")]);
    let mut config = provider.config(api);
    config["prices"]["big"] = json!({"input": 0, "output": 1000});
    let project = Project::agent(r#"prompt="Pick {{ word }}.""#).configured(config);
    let runs = ["word=one", "word=two --model smart"]
        .map(|it| project.orchestra(&format!("run p.dot --json {it}")));
    let text = diff(&project, &runs, "");
    for words in [
        "The paths are the same.",
        "mid → big",
        "→ $0.10",
        "- Pick one.\n+ Pick two.",
        "- Tea.\n+ Coffee.",
        "echo hm",
    ] {
        text.prints(words);
    }
    let it = diff(&project, &runs, "--json");
    let a = step(&it, "a");
    assert_eq!(a["differences"]["reply"], json!({"a": "Tea.", "b": "Coffee."}));
    assert_eq!(a["differences"]["prompt"]["b"], runs[1].file("a/prompt.md"));
    for (side, run) in ["a", "b"].into_iter().zip(&runs) {
        assert!(a[side]["usage"] == run.json["usage"] && a[side]["elapsed_ms"].is_u64(), "{a}");
    }
    assert_eq!(provider.requests().len(), 3);
}

#[test]
fn files_are_compared_step_by_step_and_at_the_end() {
    let project = Project::of_commands(r#"workspace=worktree; a [script="echo {{ word }} > f"]; b [script="echo same > g"]; start -> a -> b -> exit"#).in_git();
    let runs = with_words(&project, ["tea", "coffee"]);
    diff(&project, &runs, "").prints("a: edits").prints("-tea\n+coffee");
    let it = diff(&project, &runs, "--json");
    assert!(step(&it, "a")["differences"]["edits"]["b"].as_str().unwrap().contains("+coffee"));
    assert_eq!(step(&it, "b")["differences"], json!({}));
    diff(&project, &with_words(&project, ["tea", "tea"]), "")
        .prints("The runs leave the same files.");
    assert_eq!(project.sh("git status --short"), "");
}

#[test]
fn items_are_paired_by_their_ids() {
    let project = Project::of_commands(
        r#"each [for_each=word, script="echo {{ item.id }}"]; start -> each -> exit"#,
    );
    let runs = with_words(&project, [r#"[{"id":"x"},{"id":"y"}]"#, r#"[{"id":"y"},{"id":"x"}]"#]);
    let it = diff(&project, &runs, "--json");
    let steps = it.json["steps"].as_array().unwrap();
    let items: Vec<_> = steps.iter().filter(|it| it["step"] != "each").collect();
    assert!(
        items.len() == 2 && items.iter().all(|it| it["differences"] == json!({})),
        "{steps:#?}"
    );
}

#[test]
fn a_long_difference_is_cut_unless_it_is_asked_for_in_full() {
    let project =
        Project::of_commands(r#"a [script="seq -f {{ word }}%g 100"]; start -> a -> exit"#);
    let runs = with_words(&project, ["a", "b"]);
    let short = diff(&project, &runs, "");
    assert!(!short.prints(" more").prints("- a1\n").prints("+ b1\n").stdout.contains("+ b100"));
    diff(&project, &runs, "--full").prints("- a100").prints("+ b100");
}

#[test]
fn a_change_in_the_middle_of_a_long_line_is_shown() {
    let project = Project::of_commands(
        r#"a [script="printf %0500d%s%0500d 0 $(cat word) 0"]; start -> a -> exit"#,
    );
    let runs = ["tea", "coffee"].map(|word| {
        project.write("word", word);
        project.run()
    });
    diff(&project, &runs, "").prints("0tea0").prints("0coffee0");
}

#[test]
fn a_run_that_stopped_early_can_be_compared_and_an_unknown_one_is_bad_usage() {
    let project = Project::with("ask [shape=hexagon]; start -> ask -> exit");
    let runs = [project.run(), project.orchestra("run p.dot --json --auto-approve")];
    diff(&project, &runs, "").prints("A goes no further").prints("unfinished → success");
    project.orchestra("diff last nothing").exits(2).says("nothing");
}
