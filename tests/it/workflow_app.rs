//! The `app` workflow over several runs, with a provider that charges for each request.

use serde_json::json;

use crate::support::provider::{Answer, Api, Provider, Request};
use crate::support::{Project, Ran, repository};

const API: Api = Api::Anthropic;
const WRITER: &str = "A critic will hold your work";
const CRITIC: &str = "A writer was given this task";

/// A document takes one request, the writer two and the critic one.
fn answer(request: &Request) -> Answer {
    if request.holds(CRITIC) {
        API.says(r#"{"errors": [], "decision": "complete"}"#)
    } else if request.holds(WRITER) && request.results().is_empty() {
        API.runs("mkdir shared client server")
    } else {
        API.says("Written.")
    }
}

/// A request costs $0.0228 for a document, and $0.0114 in the build.
fn project(provider: &Provider) -> Project {
    let mut config = provider.config(API);
    config["prices"]["big"] = json!({"input": 20, "output": 200});
    Project::empty().configured(config).trusted()
}

fn run(project: &Project, inputs: &[&str]) -> Ran {
    let mut command = project.program(env!("CARGO_BIN_EXE_orchestra"));
    command.arg("run").arg(repository().join("pipelines/app.dot"));
    project.keep(command.args(["goal=A calculator", "--json"]).args(inputs)).finish()
}

/// The provider refuses the first request that holds these words.
fn refusing_once(words: &'static str) -> Provider {
    let mut has_refused = false;
    Provider::responding(move |_, request| {
        if request.holds(words) && !std::mem::replace(&mut has_refused, true) {
            Answer::error(401, "authentication_error", "Not now.")
        } else {
            answer(request)
        }
    })
}

/// The summary's total must be the sum of its stages, and what the run was charged.
#[track_caller]
fn adds_up(ran: &Ran, total: f64) {
    let costs: Vec<f64> = ran.json["result"]
        .as_str()
        .unwrap()
        .lines()
        .filter_map(|line| line.split_once('$'))
        .map(|(_, cost)| cost.trim_end_matches(" |").parse().unwrap())
        .collect();
    assert_eq!(costs.len(), 7, "{}", ran.json["result"]);
    let charged = ran.json["usage"]["cost_usd"].as_f64().unwrap();
    for sum in [costs[..6].iter().sum(), costs[6], charged] {
        assert!((sum - total).abs() < 1e-9, "{costs:?} and {charged}, not {total}");
    }
}

#[test]
fn the_summary_gives_each_stages_cost_and_their_sum() {
    let provider = Provider::responding(|_, request| answer(request));
    let ran = run(&project(&provider), &["test=true"]);
    let summary = "\
The application is in app/.

| Stage | Outcome | Cost |
|---|---|---|
| design | made | $0.0000 |
| plan | made | $0.0228 |
| preview | made | $0.0228 |
| schema | made | $0.0228 |
| api | made | $0.0228 |
| build | made | $0.0342 |
| **total** | | $0.1254 |";
    assert_eq!(ran.succeeds().json["result"].as_str().unwrap().trim_end(), summary);
    adds_up(&ran, 0.1254);
}

#[test]
fn a_second_run_calls_no_model_and_a_third_pays_only_for_what_is_missing() {
    let provider = Provider::responding(|_, request| answer(request));
    let project = project(&provider);
    run(&project, &["test=true"]).succeeds();
    assert_eq!(provider.requests().len(), 7);
    project.write("plan/plan.md", "Edited.");

    let second = run(&project, &["test=true"]);
    second.succeeds().walks("start begin design plan preview schema api build done");
    assert_eq!(provider.requests().len(), 7);
    assert_eq!(project.read("plan/plan.md"), "Edited.");
    adds_up(&second, 0.0);

    std::fs::remove_file(project.path("plan/api.md")).unwrap();
    adds_up(run(&project, &["test=true"]).succeeds(), 0.0228);
    assert_eq!(provider.requests().len(), 8);
}

#[test]
fn a_failed_preview_is_in_the_sum() {
    let provider = Provider::responding(|_, request| {
        if request.holds("Write one HTML page") {
            API.says(r#"{"outcome": "fail", "notes": "It has no screens."}"#)
        } else {
            answer(request)
        }
    });
    let ran = run(&project(&provider), &["test=true"]);
    adds_up(ran.succeeds().prints("| preview | failed | $0.0228 |"), 0.1254);
}

#[test]
fn a_resumed_build_repeats_nothing_and_keeps_its_earlier_cost() {
    let provider = refusing_once(CRITIC);
    let project = project(&provider);
    run(&project, &["test=true"]).fails_at("build", "child");
    assert!(!project.path("app").exists());
    adds_up(project.resume().succeeds(), 0.1254);
    assert_eq!(provider.requests().len(), 8);
}

#[test]
fn a_writer_that_is_resumed_is_still_given_its_task() {
    let provider = refusing_once(WRITER);
    let project = project(&provider);
    run(&project, &["test=true"]).fails_at("build", "child");
    adds_up(project.resume().succeeds(), 0.1254);
}

#[test]
fn a_writer_that_ran_out_of_turns_still_has_its_task() {
    let provider = Provider::responding(|earlier, request| {
        if request.holds("This is round 2") || !request.holds(WRITER) {
            answer(request)
        } else {
            API.calls(&[("write-file", json!({"path": format!("{earlier}"), "content": "."}))])
        }
    });
    let project = project(&provider);
    project.bash("mkdir -p .app-draft/{shared,client,server}").exits(0);
    run(&project, &["test=true"]).succeeds();
    let requests = provider.requests();
    let next = requests.iter().find(|request| request.holds("This is round 2")).unwrap();
    assert!(next.holds("Build the application") && next.holds("turn_limit"));
}

#[test]
fn a_model_with_no_price_is_not_taken_for_a_free_one() {
    let provider = Provider::responding(|_, request| answer(request));
    run(&Project::empty().configured(provider.config(API)).trusted(), &["test=true"])
        .succeeds()
        .prints("| plan | made | unknown |")
        .prints("| build | made | $0.0342 |")
        .prints("| **total** | | unknown |");
}

#[test]
fn the_stack_chooses_the_tests_and_the_draft_needs_its_own_manifest() {
    for (stack, command, manifest) in [
        ("TypeScript on Node.js", "npm test", ", package.json"),
        ("Rust", "cargo test", ", Cargo.toml"),
        ("Go and htmx", "go test ./...", ", go.mod"),
        ("Django, in Python", "python3 -B -m pytest", ""),
    ] {
        let provider = refusing_once(WRITER);
        let project = project(&provider);
        project
            .bash("mkdir bin; for it in npm cargo go python3; do echo : > bin/$it; done; chmod +x bin/*")
            .exits(0);
        let path = format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap());
        run(&project.env("PATH", &path), &[&format!("stack={stack}")]).fails_at("build", "child");
        let request = provider.requests().pop().unwrap();
        assert!(request.holds(&format!("The engine runs `{command}`")), "{stack}");
        assert!(request.holds(&format!("shared, client, server{manifest}.")), "{stack}");
    }
}
