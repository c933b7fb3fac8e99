//! What there is of a cluster without one. `live/cluster` has the rest.

use crate::support::Project;

#[test]
#[cfg(not(feature = "cluster"))]
fn a_build_without_the_feature_says_how_to_get_it() {
    let project = Project::with("start -> exit");
    for command in ["worker", "run p.dot --remote", "serve --remote --port 0"] {
        project.orchestra(command).exits(2).says("--features cluster");
    }
    project.write("orchestra.yaml", "store: {url: \"postgres://ada:hunter2-9@127.0.0.1/runs\"}");
    for command in ["run p.dot", "status"] {
        let refused = project.orchestra(command);
        refused.exits(2).says("`store.url` needs PostgreSQL").says("--features cluster");
        assert!(!refused.stderr.contains("hunter2"));
    }
    assert!(!project.home().join("store.db").exists());
}

fn with_items(attributes: &str) -> Project {
    let item = Project::of_commands(
        r#"work [script="touch {{ item }}.txt; echo *.txt"]; start -> work -> exit"#,
    );
    Project::with(&format!(
        r#"each [{attributes}]; list [shape=parallelogram, script="echo *.txt"]
        start -> each -> list -> exit"#
    ))
    .file("item.dot", item.read("p.dot"))
}

#[test]
fn distributed_items_run_here_each_in_a_worktree_of_its_own() {
    let project = with_items(r#"pipeline="item.dot", for_each=names, distribute=true"#).in_git();
    let ran = project.orchestra(r#"run p.dot --json --workspace worktree names=["a","b"]"#);
    ran.succeeds().holds("tool.output", "a.txt b.txt");
    let results = &ran.json["context"]["nodes.each.results"];
    assert_eq!([&results[0]["output"], &results[1]["output"]], ["a.txt", "b.txt"]);
    assert!(project.turns("delegated").is_empty() && ran.json["remote"].is_null());
}

#[test]
fn distribute_is_for_isolated_items_of_a_child_pipeline() {
    for (attributes, words) in [
        (r#"pipeline="item.dot", distribute=true"#, "for the items of a child pipeline"),
        ("prompt=Go, for_each=names, distribute=true", "for the items of a child pipeline"),
        (
            r#"pipeline="item.dot", for_each=names, distribute=true, isolate=false"#,
            "cannot share a worktree",
        ),
        (r#"pipeline="item.dot", for_each=names, distribute=widely"#, "attribute_value"),
    ] {
        with_items(attributes).orchestra("validate p.dot --json").exits(2).prints(words);
    }
}
