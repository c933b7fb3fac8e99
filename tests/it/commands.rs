//! What each command prints, and the run's folder.

use serde_json::{Value, json};

use crate::support::Project;

#[test]
fn hello_runs_anywhere_with_no_key_and_says_that_it_is_scripted() {
    let project = Project::empty();
    let ran = project.orchestra("run hello --script hello.script.yaml");
    assert_eq!(ran.exits(0).stdout, "Hello, Ada, and welcome aboard!\n");
    let unstable =
        regex::Regex::new(r"\[ *[\d.]+m?s\] |[\d.]+m?s\b|/\S+|\b[0-9a-f]{12}\b").unwrap();
    let expected = "\
run _: hello
scripted: replies come from built-in hello.script.yaml, not from a model; commands really run
_start: success
_write: started
_write: success
_check: started
_check: fail (exit_code: the command exited with 1: It does not name Ada.)
_write (visit 2): started
_write (visit 2): success
_check (visit 2): started
_check (visit 2): success
_done: success
hello succeeded (scripted)
  run     _: 6 steps, _
  files   _
";
    assert_eq!(unstable.replace_all(&ran.stderr, "_"), expected);
    project
        .orchestra("show last write")
        .prints("Your last greeting was turned down. It does not name Ada.");
    project.orchestra("show last check").prints("── output\nIt does not name Ada.");
    project.orchestra("show last").prints("write (visit 2)  success");
    project.orchestra("log last").prints("check -> write (condition)");
    project.orchestra("runs").prints("succeeded  hello");
    project.orchestra("validate --strict hello").exits(0);
}

#[test]
fn with_no_key_nothing_runs_and_the_ways_to_get_a_model_are_listed() {
    let project = Project::with(
        r#"t [shape=parallelogram, script="touch ran"]; a [prompt=Go]; start -> t -> a -> exit"#,
    );
    project
        .run()
        .exits(2)
        .says("ANTHROPIC_API_KEY")
        .says("ollama")
        .says("--script")
        .says("--simulate");
    assert!(!project.path("ran").exists() && project.has_no_home());
}

#[test]
fn run_show_and_status_print_the_same_object() {
    let project = Project::of_commands(r#"a [script="echo ok"]; start -> a -> exit"#);
    let (older, newer) = (project.run(), project.run());
    let expected = json!({"status": "succeeded", "path": ["start", "a", "exit"], "failure": null, "workspace": null, "result": "ok"});
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, value)| assert_eq!(newer.json.get(name), Some(value)));
    assert_eq!(project.orchestra("show last --json").json, newer.json);
    assert_eq!(project.orchestra(&format!("--json show {}", &older.id()[..10])).json, older.json);

    let brief = |mut run: Value| {
        run.as_object_mut().unwrap().retain(|name, _| {
            !["path", "context", "result", "questions", "failed"].contains(&name.as_str())
        });
        run
    };
    assert_eq!(
        project.orchestra("status --json").json,
        json!([brief(newer.json), brief(older.json)])
    );
    let attempt = &project.orchestra("show last a --json").json["attempts"][0];
    assert_eq!(
        (&attempt["outcome"], &attempt["output"]["command"]["stdout"]),
        (&json!("success"), &json!("ok"))
    );
}

#[test]
fn status_lists_this_projects_runs_unless_asked_for_all() {
    let project = Project::with("start -> exit")
        .file(".git/HEAD", "")
        .file("sub/keep", "")
        .file("../other/keep", "");
    assert_eq!(project.orchestra("status --json").exits(0).json, json!([]));
    project.run().succeeds();
    let count = |script| project.bash(script).json.as_array().unwrap().len();
    assert_eq!(count("cd sub; orchestra status --json"), 1);
    assert_eq!(count("cd ../other; orchestra status --json"), 0);
    assert_eq!(count("cd ../other; orchestra status --json --all"), 1);
}

#[test]
fn the_log_numbers_every_turn_and_gives_each_step_its_scope() {
    let project = Project::with("start -> exit");
    project.run();
    let log = project.orchestra("log last --json").stdout;
    let turns: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let brief: Vec<_> = turns
        .iter()
        .map(|turn| {
            format!(
                "{} {} {} {}",
                turn["turn"],
                turn["type"].as_str().unwrap(),
                turn["scope"],
                turn["node"]
            )
        })
        .collect();
    let expected = [
        "1 run_started null null",
        "2 step_started 0 \"start\"",
        "3 step_ended 0 \"start\"",
        "4 routed 0 \"start\"",
        "5 step_started 0 \"exit\"",
        "6 step_ended 0 \"exit\"",
        "7 run_stopped null null",
    ];
    assert_eq!(brief, expected);
    assert!(
        turns.iter().all(|turn| turn["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok())
    );
}

#[test]
fn the_run_folder_has_the_specifications_layout_whatever_the_ids() {
    let project = Project::with(r#"goal=Ship; "../up" [prompt=Go]; start -> "../up" -> exit"#);
    let ran = project.run_scripted(json!({"../up": "Done."}));
    let json_in = |name| serde_json::from_str::<Value>(&ran.file(name)).unwrap();
    assert_eq!(ran.file("%2E%2E%2Fup/response.md"), "Done.");
    assert_eq!(json_in("%2E%2E%2Fup/status.json")["outcome"], "success");
    assert_eq!(
        (&json_in("manifest.json")["name"], &json_in("manifest.json")["goal"]),
        (&json!("p"), &json!("Ship"))
    );
    let checkpoint = json_in("checkpoint.json");
    assert_eq!(
        (&checkpoint["completed_nodes"], &checkpoint["context"]),
        (&ran.json["path"], &ran.json["context"])
    );
}

#[test]
fn bad_usage_exits_with_2_and_says_what_to_do() {
    let project = Project::with("start -> exit");
    project.orchestra("show last").exits(2).says("there are no runs");
    project.run();
    for command in ["show", "log", "resume", "cancel"] {
        project
            .orchestra(&format!("{command} nonsense"))
            .exits(2)
            .says("there is no run `nonsense`");
    }
    project.orchestra("show last strat").exits(2).says("did you mean `start`?");
    project.orchestra("run p.dto").exits(2).says("did you mean `p.dot`?");
    project.orchestra("run p.dot ticket").exits(2).says("name=value");
    project.orchestra("run p.dot --max-time soon").exits(2).says("a duration");
    project.orchestra("run p.dot --script gone.yaml").exits(2).says("there is no script");
    assert_eq!(project.orchestra("status --json").json.as_array().unwrap().len(), 1);
}

#[test]
fn an_ambiguous_prefix_names_no_run() {
    let project = Project::with("start -> exit");
    // Seventeen ids in hexadecimal cannot all start differently.
    let mut firsts: Vec<_> = (0..17).map(|_| project.run().id()[..1].to_owned()).collect();
    firsts.sort();
    let shared = &firsts.windows(2).find(|pair| pair[0] == pair[1]).unwrap()[0];
    project.orchestra(&format!("resume {shared}")).exits(2).says("several runs");
}

#[test]
fn a_reader_that_goes_away_does_not_stop_the_run() {
    let project = Project::of_commands(r#"a [script="sleep 0.2; seq 100000"]; start -> a -> exit"#);
    project.bash("set -o pipefail; orchestra run p.dot 2>&1 | true").exits(0);
    project.orchestra("show last --json").has_status("succeeded");
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_that_cannot_be_written_is_not_a_success() {
    let project = Project::of_commands(r#"a [script="echo result"]; start -> a -> exit"#);
    for json in ["", "--json"] {
        project
            .bash(&format!("orchestra run p.dot {json} > /dev/full"))
            .exits(1)
            .says("cannot write to stdout");
    }
}

#[test]
fn a_models_escape_codes_do_not_reach_the_terminal() {
    let project = Project::with("a [prompt=Go]; start -> a -> exit");
    let reply = format!(
        "\u{1b}]0;title\u{7}\u{1b}[2J\n{}",
        json!({"outcome": "fail", "notes": "\u{1b}[31mred"})
    );
    let ran = project.run_scripted(json!({"a": reply}));
    for text in [
        ran.says("red").stderr.clone(),
        project.orchestra("show last a").stdout,
        project.orchestra("log last").stdout,
    ] {
        assert!(!text.contains(['\u{1b}', '\u{7}']), "{text:?}");
    }
}
