//! `serve`: starting, reading and controlling runs. The client checks each reply against the
//! OpenAPI document.

use serde_json::{Value, json};

use crate::support::provider::{Api, Provider};
use crate::support::server::{Server, each, text};
use crate::support::together::commands;
use crate::support::{Project, wait_until};

fn review() -> Project {
    commands(
        r#"work [script="echo x >> worked; echo the plan"]; ask [shape=hexagon, label="Ship it?"]
        start -> work -> ask; ask -> exit [label="[A] Approve"]; ask -> work [label="[R] Rework"]"#,
    )
}

/// In a worktree, the agent `a` writes `one` and then `two`, and the command `b` writes `three`.
fn writing() -> (Project, Provider) {
    let api = Api::Anthropic;
    let provider = Provider::responding(move |_, request| match request.results().len() {
        0 => api.runs("echo 1 > one"),
        1 if !request.holds("ENOUGH") => api.runs("echo 2 > two"),
        _ => api.says("Done."),
    });
    let project = Project::with(
        r#"workspace=worktree; a [prompt=THE_TASK]; start -> a -> b -> exit
        b [shape=parallelogram, script="echo 3 | tee three"]"#,
    );
    (project.configured(provider.config(api)).in_git(), provider)
}

/// The first open question, and where its answer goes.
fn question(server: &Server, run: &str) -> (Value, String) {
    let open = || server.get(&format!("{run}/questions"))[0].clone();
    wait_until("a question", || !open().is_null());
    (open(), format!("{run}/questions/{}/answer", text(&open()["id"])))
}

#[test]
fn a_submitted_source_runs_with_its_inputs_and_reads_as_show_prints_it() {
    let source =
        commands(r#"say [script="echo {{ word }} {{ n }} | tee said"]; start -> say -> exit"#);
    let project = Project::empty();
    let server = project.serve("");
    assert_eq!(server.get("/pipelines"), json!([]));
    let body = json!({"source": source.read("p.dot"), "inputs": {"word": "a; b", "n": 2}});
    let run = server.post("/pipelines", body).is(201).run();
    let object = server.stops(&run, "succeeded");
    assert_eq!(project.read("said"), "a; b 2\n");
    let shown = project.orchestra("show last --json");
    for (key, value) in shown.succeeds().json.as_object().unwrap() {
        assert_eq!(&object[key], value, "{key}");
    }
    assert_eq!(server.get(&format!("{run}/context")), shown.json["context"]);
    assert_eq!(server.get(&run[..run.len() - 2]), object);
    let checkpoint = server.get(&format!("{run}/checkpoint"));
    assert_eq!(checkpoint["completed_nodes"], json!(["start", "say", "exit"]));
    assert_eq!(checkpoint["context"]["tool.output"], "a; b 2");
}

#[test]
fn bad_input_is_refused_with_its_reason_and_starts_nothing() {
    let server =
        commands(r#"inputs=word; a [script="echo {{ word }}"]; start -> a -> exit"#).serve("");
    let with = |field: &str, value: Value| json!({"pipeline": "p.dot", "inputs": {"word": "w"}, field: value});
    for (body, words) in [
        (json!({}), "either `source`"),
        (with("source", "digraph {}".into()), "either `source`"),
        (with("pipeline", "nowhere.dot".into()), "nowhere.dot"),
        (with("max_costs", 1.into()), "unknown field `max_costs`"),
        (with("max_cost", (-1).into()), "`max_cost`"),
        (with("max_time", "soon".into()), "`max_time`"),
        (with("workspace", "there".into()), "`workspace`"),
        (with("inputs", json!({"a b": 1})), "input's name"),
        (with("inputs", json!({})), "word"),
    ] {
        server.post("/pipelines", body).refuses(400, words);
    }
    server.send("POST", "/pipelines", &[], "digraph {}").refuses(400, "cannot be read");
    let broken = server.post("/pipelines", json!({"source": "digraph {\n a -> ;\n}"})).is(400);
    assert_eq!(broken.json["diagnostics"][0]["line"], 2);
    server.send("GET", "/pipelines?limit=many", &[], "").refuses(400, "limit");
    assert_eq!(server.get("/pipelines"), json!([]));
}

#[test]
fn every_route_of_a_run_finds_it_and_no_other() {
    let project = review();
    project.orchestra("run p.dot --json --auto-approve").succeeds();
    let server = project.serve("");
    let step = server.get("/pipelines/last/timeline")["steps"][1]["id"].to_string();
    for (method, route) in server.routes().iter().filter(|it| it.1.contains("{id}")) {
        let path = route.replace("{step}", &step).replace("{turn}", "1").replace("{qid}", "ask");
        server.send(method, &path.replace("{id}", "nothing"), &[], "").refuses(404, "no run");
        if method == "GET" {
            server.get(&path.replace("{id}", "last"));
        }
    }
    for part in ["steps/999", "turns/0", "turns/999", "turns?step=999", "diff?step=999"] {
        server.send("GET", &format!("/pipelines/last/{part}"), &[], "").is(404);
    }
    for (control, body) in [("cancel", ""), ("resume", ""), ("steer", r#"{"text": "More"}"#)] {
        let path = format!("/pipelines/last/{control}");
        server.send("POST", &path, &[], body).refuses(409, "already succeeded");
    }
    let diff = server.get("/pipelines/last/diff");
    assert!(diff["patch"].is_null() && diff["reason"].is_string(), "{diff}");
}

#[test]
fn an_answer_must_fit_the_question_that_is_open() {
    let project = review();
    let server = project.serve("");
    let run = server.start(json!({}));
    let (first, answer) = question(&server, &run);
    assert_eq!([&first["node"], &first["text"], &first["shown"]], ["ask", "Ship it?", "the plan"]);
    assert_eq!(each(&first["choices"], "key"), ["A", "R"]);
    server.post(&answer, json!({"choice": "maybe"})).refuses(400, "none of the choices");
    server.post(&format!("{run}/questions/other/answer"), json!({"choice": "A"})).is(404);
    server.post(&answer, json!({"choice": "R", "turn": first["turn"]})).is(200);

    let (second, answer) = question(&server, &run);
    server.post(&answer, json!({"choice": "A", "turn": first["turn"]})).refuses(409, "asked anew");
    server.post(&answer, json!({"choice": "A", "text": "fine", "turn": second["turn"]})).is(200);
    assert_eq!(server.stops(&run, "succeeded")["context"]["human.gate.text"], "fine");
    assert_eq!(project.read("worked"), "x\nx\n");
    server.post(&answer, json!({"choice": "A"})).refuses(404, "no open question");
}

#[test]
fn answers_that_race_for_one_question_answer_no_later_one() {
    let project = review();
    let server = project.serve("");
    let run = server.start(json!({}));
    for round in 1..=8 {
        server.stops(&run, "paused");
        let (asked, answer) = question(&server, &run);
        let send = || server.post(&answer, json!({"choice": "R", "turn": asked["turn"]})).status;
        let statuses = std::thread::scope(|scope| {
            [(); 6].map(|()| scope.spawn(send)).map(|it| it.join().unwrap())
        });
        assert!(statuses.iter().all(|it| [200, 404, 409].contains(it)), "{statuses:?}");
        server.stops(&run, "paused");
        assert_eq!(project.read("worked"), "x\n".repeat(round + 1), "{statuses:?}");
    }
}

#[test]
fn a_gate_of_a_child_is_answered_while_the_command_line_holds_the_run() {
    let project = commands(
        r#"fan [shape=component]; join [shape=tripleoctagon]; slow [script="bash await go"]
        sub [shape=house, pipeline="child.dot"]; after [script="touch go"]
        start -> fan -> {sub slow}; sub -> after; {after slow} -> join -> exit"#,
    );
    let project = project.file("child.dot", review().read("p.dot"));
    let (server, running) = (project.serve(""), project.spawn("run p.dot --json"));
    wait_until("the run", || server.get("/pipelines") != json!([]));
    let (_, answer) = question(&server, "/pipelines/last");
    server.post("/pipelines/last/resume", json!({})).refuses(409, "running already");
    server.post(&answer, json!({"choice": "Approve"})).is(200);
    running.finish().succeeds();
    let timeline = server.get("/pipelines/last/timeline");
    assert!(each(&timeline["steps"], "node").contains(&json!("sub/ask")));
    assert_eq!(each(&timeline["scopes"], "status"), ["succeeded"; 3]);
    assert!(
        text(&server.get("/pipelines/last/graph?child=sub")).contains(r#"data-node="sub/ask""#)
    );
}

#[test]
fn the_list_has_every_projects_runs_with_those_that_wait_first() {
    let project = review();
    let other =
        commands(r#"ask [shape=hexagon]; a [script="touch made"]; start -> ask -> a -> exit"#)
            .env("ORCHESTRA_HOME", project.home().to_str().unwrap());
    let server = project.serve("");
    let waiting = other.run();
    let done = [(); 2].map(|()| project.orchestra("run p.dot --json --auto-approve"));
    let listed = |query| each(&server.get(&format!("/pipelines?{query}")), "run");
    assert_eq!(listed(""), [waiting.id(), done[1].id(), done[0].id()]);
    assert_eq!(listed("limit=1"), [waiting.id()]);
    assert_eq!(listed("status=succeeded"), [done[1].id(), done[0].id()]);
    assert_eq!(listed(&format!("search={}", done[0].id())), [done[0].id()]);

    let run = format!("/pipelines/{}", waiting.id());
    server.post(&question(&server, &run).1, json!({"choice": "yes"})).is(200);
    server.stops(&run, "succeeded");
    assert!(other.path("made").exists() && !project.path("made").exists());
}

#[test]
fn cancel_ends_the_step_whoever_holds_the_run_and_resume_goes_on_from_it() {
    for by_the_server in [true, false] {
        let project = commands(
            r#"a [script="echo x >> worked"]; b [script="bash hang"]; start -> a -> b -> exit"#,
        );
        let server = project.serve("");
        let running = (!by_the_server).then(|| project.spawn("run p.dot --json"));
        by_the_server.then(|| server.start(json!({})));
        let step = project.process_in("pid");
        let cancelled = server.post("/pipelines/last/cancel", json!({})).is(200);
        assert!(cancelled.json["status"] == "cancelled" && !step.is_alive(), "{cancelled:?}");
        running.into_iter().for_each(|it| _ = it.finish().exits(130));
        server.post("/pipelines/last/resume", json!({})).is(200);
        server.stops(&cancelled.run(), "succeeded");
        assert_eq!(project.read("worked"), "x\n");
    }
}

#[test]
fn resume_takes_a_larger_budget_or_another_node() {
    let (project, _provider) = writing();
    let server = project.serve("");
    let run = server.start(json!({"max_tokens": 1500}));
    assert_eq!(server.stops(&run, "paused")["pause"]["kind"], "tokens");
    server.post(&format!("{run}/resume"), json!({"max_tokens": 1_000_000})).is(200);
    server.stops(&run, "succeeded");

    let server = commands("a [script=false]; b; start -> a -> b -> exit").serve("");
    let run = server.start(json!({}));
    assert_eq!(server.stops(&run, "failed")["failure"]["node"], "a");
    server.post(&format!("{run}/resume"), json!({"from": "nowhere"})).refuses(400, "nowhere");
    server.post(&format!("{run}/resume"), json!({"from": "b"})).is(200);
    server.stops(&run, "succeeded");
}

#[test]
fn steer_reaches_the_agent_before_its_next_turn() {
    let api = Api::Chat;
    let provider = Provider::answering([api.runs("touch begun; bash await go"), api.says("Done.")]);
    let project = commands("a [shape=box, prompt=Go]; start -> a -> exit");
    let project = project.configured(provider.config(api));
    let server = project.serve("");
    let run = server.start(json!({}));
    wait_until("the tool call", || project.path("begun").exists());
    server.post(&format!("{run}/steer"), json!({"text": " "})).refuses(400, "empty");
    server.post(&format!("{run}/steer"), json!({"text": "Use tabs."})).is(200);
    project.write("go", "");
    server.stops(&run, "succeeded");
    assert_eq!(Vec::from_iter(provider.requests().iter().map(|it| it.count("Use tabs."))), [0, 1]);
}

#[test]
fn a_fork_goes_on_from_its_turn_and_leaves_the_first_run_alone() {
    let (project, _provider) = writing();
    let server = project.serve("");
    let run = server.start(json!({}));
    let first = server.stops(&run, "succeeded");
    let at = server.get(&format!("{run}/turns?type=agent_turn"))[0]["turn"].clone();
    server.post(&format!("{run}/fork"), json!({"at": 999})).is(400);
    let fork = server.post(&format!("{run}/fork"), json!({"at": at, "message": "ENOUGH"})).is(201);
    let origin = &server.stops(&fork.run(), "succeeded")["forked_from"];
    assert_eq!((&origin["run"], &origin["turn"]), (&first["run"], &at));
    assert_eq!(changed(&server, &format!("{}/diff", fork.run())), ["one", "three"]);
    assert_eq!(server.get(&run), first);
}

/// The files of a diff.
fn changed(server: &Server, path: &str) -> Vec<String> {
    let patch = text(&server.get(path)["patch"]);
    patch.lines().filter_map(|it| it.strip_prefix("+++ b/")).map(str::to_owned).collect()
}

#[test]
fn a_run_is_told_by_step_by_turn_by_diff_by_cost_and_in_a_picture() {
    let (project, _provider) = writing();
    let server = project.serve("");
    let run = server.start(json!({}));
    let object = server.stops(&run, "succeeded");
    let get = |part: &str| server.get(&format!("{run}/{part}"));

    let timeline = get("timeline");
    assert_eq!(each(&timeline["steps"], "node"), ["start", "a", "b", "exit"]);
    assert_eq!(get(&format!("timeline?after={}", timeline["turn"]))["steps"], json!([]));
    let [a, b] = [1, 2].map(|at| timeline["steps"][at]["id"].clone());
    let (agent, command) = (get(&format!("steps/{a}")), get(&format!("steps/{b}")));
    assert!(text(&agent["prompt"]).contains("THE_TASK") && agent["output"] == "Done.", "{agent}");
    assert_eq!(command["command"]["command"], "echo 3 | tee three");

    assert_eq!(each(&get("turns?after=2&limit=2"), "turn"), [3, 4]);
    assert_eq!(get(&format!("turns?step={b}&type=agent_turn")), json!([]));
    let turns = get(&format!("turns?step={a}&type=agent_turn"));
    assert_eq!(each(&turns, "turn_number"), [1, 2, 3]);
    assert_eq!(get(&format!("turns/{}", turns[1]["turn"])), turns[1]);

    let diff = |query: &str| changed(&server, &format!("{run}/diff?{query}"));
    assert_eq!(diff(""), ["one", "three", "two"]);
    assert_eq!(diff(&format!("step={a}")), ["one", "two"]);
    assert_eq!(diff(&format!("step={b}")), ["three"]);
    assert_eq!(diff(&format!("turn={}", turns[1]["turn"])), ["two"]);
    assert!(diff(&format!("turn={}", turns[2]["turn"])).is_empty());

    let costs = get("costs");
    assert!(costs["total"] == object["usage"] && costs["total"]["input_tokens"] == 3000);
    for (list, field, name) in [("nodes", "node", "a"), ("models", "model", "mid")] {
        assert_eq!(costs[list], json!([{field: name, "calls": 3, "usage": costs["total"]}]));
    }

    let svg = text(&get("graph"));
    let picture = roxmltree::Document::parse(&svg).unwrap();
    let mut nodes =
        Vec::from_iter(picture.descendants().filter_map(|it| it.attribute("data-node")));
    nodes.sort_unstable();
    assert_eq!(nodes, ["a", "b", "exit", "start"]);
}
