//! `explain`: each step's model, and the most that a run could do.

use serde_json::{Value, json};

use crate::support::provider::{Answer, Api, Provider, unique, with_verdict};
use crate::support::{Project, Ran};

const FAIL: &str = r#"condition="outcome=fail""#;
const FAN: &str = "fan [shape=component]; join [shape=tripleoctagon]";

fn explain(project: &Project, options: &str) -> Ran {
    let ran = project.bash(&format!("env -u TEST_KEY orchestra explain p.dot {options}"));
    ran.exits(0);
    ran
}

fn worst(project: &Project) -> Value {
    explain(project, "--json").json["worst_case"].clone()
}

/// `FAIL` and `FAN` stand for their constants.
fn commands(statements: &str) -> Project {
    Project::of_commands(&statements.replace("FAIL", FAIL).replace("FAN", FAN))
}

fn child(statements: &str) -> String {
    commands(statements).read("p.dot")
}

#[test]
fn each_setting_names_the_rule_that_chose_it_and_is_what_a_run_sends() {
    let provider = Provider::answering([Api::Chat.says("Done.")]);
    let mut config = provider.config(Api::Chat);
    config["agents"] = json!({"mine": {"model": "m-agent", "tools": ["read-file"]}});
    config["backend"] = "agent".into();
    let project = Project::with(
        r##"llm_model="m-graph"; model_stylesheet=".hard { llm_model: m-class } #c { llm_model: smart } tab { llm_model: m-shape }"
        node [prompt=Go]; a [llm_model="m-node", class=hard, tools="shell"]; b [class=hard, agent=mine]; c [class=hard]; d [agent=mine]; e; f [shape=tab]
        start -> a -> b -> c -> d -> e -> f -> exit"##,
    )
    .configured(config);
    let nodes = explain(&project, "--json").json["nodes"].clone();
    assert!(provider.requests().is_empty());
    project.run().succeeds();
    for (at, (request, rule)) in
        provider.requests().iter().zip(["node", ".hard", "#c", "mine", "graph", "tab"]).enumerate()
    {
        let model = &nodes[at]["model"];
        assert_eq!(
            request.body["model"],
            model["value"].as_str().unwrap().split(' ').next().unwrap()
        );
        assert!(model["rule"].as_str().unwrap().contains(rule), "{model}");
        match nodes[at]["tools"]["value"].as_str() {
            Some("all") => assert!(request.tools().len() > 5),
            tools => assert_eq!(request.tools().join(", "), tools.unwrap_or_default()),
        }
    }
    for (at, name, value, rule) in [
        (0, "tools", "shell", "node"),
        (1, "tools", "read-file", "mine"),
        (4, "tools", "all", "default"),
        (4, "backend", "agent", "orchestra.yaml"),
        (4, "provider", "test", "orchestra.yaml"),
        (5, "backend", "direct", "tab"),
    ] {
        let it = &nodes[at][name];
        assert!(
            it["value"] == value && it["rule"].as_str().unwrap().contains(rule),
            "{name}: {it}"
        );
    }
    let given = explain(&project, "--json --model cheap --backend direct --provider test");
    for (name, value) in [("model", "small (cheap)"), ("backend", "direct"), ("provider", "test")] {
        assert_eq!(
            given.json["nodes"][0][name],
            json!({"value": value, "rule": "the command line"})
        );
    }
}

#[test]
fn it_needs_no_key_and_no_configuration_and_writes_nothing() {
    let project = Project::agent("");
    explain(&project, "")
        .prints("assumed, as no key is set")
        .prints("(worker)")
        .prints("the default");
    assert!(project.has_no_home());
    project.orchestra("explain p.dot --prompt b").exits(2).says("no LLM step `b`");
}

#[test]
fn the_prompt_is_the_one_that_a_first_step_gets() {
    for attributes in [
        "",
        "agent=reviewer, goal_gate=true",
        "fidelity=truncate",
        "fidelity=\"summary:high\"",
        "fidelity=full, output_schema=\"@s.json\"",
    ] {
        let project = Project::with(&format!(
            r#"goal="Brew"; a [prompt="$goal {{{{ word }}}}", system_prompt=Kind, {attributes}]; start -> a -> exit"#
        ));
        project.write("s.json", r#"{"type": "object"}"#);
        project.write("s.yaml", r#"nodes: {a: '{"outcome": "success"}'}"#);
        let shown = explain(&project, "word=tea --prompt a --json");
        let ran = project.orchestra("run p.dot word=tea --json --script s.yaml");
        assert_eq!(shown.json["prompt"], ran.succeeds().file("a/prompt.md"), "{attributes}");
        assert_eq!(shown.json["system"], ran.file("a/system.md"));
    }
}

#[test]
fn the_most_steps_are_those_that_can_be_counted_on_paper() {
    for (statements, steps) in [
        ("a; b; start -> a -> b -> exit", 4),
        ("a; b; c; start -> a -> exit; a -> b [FAIL]; b -> c -> exit", 5),
        ("a [max_retries=2]; start -> a -> exit", 5),
        ("a; start -> a -> exit; a -> a [FAIL]", 27),
        ("a; b [max_visits=3]; start -> a -> exit; a -> b [FAIL]; b -> a", 9),
        ("a; b; start -> a -> exit; a -> b [FAIL, max_visits=2]; b -> a", 7),
        ("a [max_visits=3, max_retries=1, retry_target=a]; start -> a -> exit", 8),
        ("FAN; a; b; c; start -> fan -> {a b}; b -> c; {a c} -> join -> exit", 7),
        (
            "FAN; a; b; fan [max_visits=3]; start -> fan -> {a b} -> join -> exit; join -> fan [FAIL]",
            14,
        ),
        ("a [for_each=list, max_items=5, max_retries=1]; start -> a -> exit", 13),
        ("a [shape=house, pipeline=c, max_retries=1]; start -> a -> exit", 10),
        // The run's own three steps, and those of sixteen children.
        ("a [shape=house, pipeline=p]; start -> a -> exit", 51),
    ] {
        let project = commands(statements).file("c.dot", child("x; start -> x -> exit"));
        let worst = worst(&project);
        assert_eq!(worst["steps"], steps, "{statements}");
        assert!(worst["model_calls"] == 0 && worst["cost_usd"] == 0.0);
    }
}

#[test]
fn no_run_that_tries_to_takes_more_steps_than_the_bound() {
    let mut over = Vec::new();
    for statements in [
        "a [script=false, retry_target=b]; b; d [shape=diamond]; start -> b -> a -> d; d -> exit [condition=\"outcome=success\"]",
        "a [script=false, goal_gate=true, retry_target=b]; b; c; start -> b -> a -> c -> exit; a -> c [FAIL]",
        "retry_target=fan; FAN; a [script=false, goal_gate=true]; b; c; exit [max_visits=1]; start -> fan -> {a b}; a -> c; {b c} -> join -> exit",
        "FAN; node [max_visits=4]; a; b; s [script=false]; start -> fan -> {a b} -> s -> s2; s2 -> join -> exit; s -> s [FAIL, max_visits=3]; join -> fan [FAIL]",
        "FAN; inner [shape=component]; met [shape=tripleoctagon]; x; y [script=false]; b; start -> fan -> {inner b}; inner -> {x y} -> met; {met b} -> join -> exit; met -> inner [FAIL, max_visits=2]; join -> fan [FAIL]",
        // A branch that is cancelled has used its visits too.
        "FAN; fan [join_policy=first_success, max_visits=5]; join [max_visits=5]; z [script=false, max_visits=5]; a [script=\"until rm turn; do sleep 0.01; done\", max_visits=5]
         b [max_visits=1]; c [script=\"touch turn; sleep 60\", max_visits=1]; start -> fan -> {a b}; b -> c; {a c} -> join -> z -> exit; z -> fan [FAIL]",
        "FAN; fan [max_visits=5]; join [max_visits=5]; a [max_visits=2]; b [max_visits=2, script=false]; start -> fan -> {a b} -> join -> exit; join -> fan [FAIL, loop_restart=true]",
        "a [shape=house, pipeline=c, max_retries=1]; start -> a -> exit; a -> a [FAIL]",
        "a [shape=insulator, duration=1ms, must_write=f, max_retries=1]; start -> a -> exit; a -> exit [FAIL]",
        "ask [shape=hexagon, timeout=1ms, default_choice=a]; a; start -> ask; ask -> a [label=Again, max_visits=1]; ask -> exit [label=Done]; a -> ask",
    ] {
        let project = commands(&format!("max_node_visits=3; {statements}"));
        project.write("c.dot", child("x [script=false, max_visits=2]; start -> x -> exit; x -> x [FAIL, max_visits=2]"));
        let most = worst(&project)["steps"].as_u64().unwrap() as usize;
        project.run().exits(1);
        let steps = project.turns("step_started").len();
        over.extend((steps > most).then(|| format!("{steps} steps, not {most}: {statements}")));
    }
    assert!(over.is_empty(), "{over:#?}");
}

/// A call can take 2,400 tokens at $10 a million and give 100 at $100, and a cache write is a quarter dearer.
fn priced(statements: &str, provider: &Provider) -> Project {
    let mut config = provider.config(Api::Chat);
    config["providers"]["test"]["settings"]["context_window"] = 2400.into();
    config["providers"]["test"]["settings"]["max_tokens"] = 100.into();
    Project::with(&format!("node [prompt=Go]; {statements}"))
        .configured(config)
        .file("s.json", r#"{"type": "object"}"#)
}

#[test]
fn the_cost_is_the_calls_at_their_dearest_and_the_dearest_loop_is_named() {
    let provider = Provider::answering([Answer::nothing()]);
    let project = priced(
        "a [shape=tab, max_visits=3, retry_target=a]; b [shape=parallelogram, script=true, retry_target=b]; start -> a -> b -> exit",
        &provider,
    );
    let worst = worst(&project);
    assert!(
        worst["model_calls"] == 3 && (worst["cost_usd"].as_f64().unwrap() - 0.12).abs() < 1e-9,
        "{worst}"
    );
    assert_eq!(worst["dominated_by"], json!(["the loop through `a`, up to 3 times"]));
    explain(&project, "--max-visits 2 --max-cost 5").prints("at most $0.08").prints("pauses at $5");
}

#[test]
fn corrections_and_compactions_stay_within_the_bound() {
    let api = Api::Chat;
    for statements in [
        "a [max_turns=4, max_retries=1]",
        "a [max_turns=1, goal_gate=true]",
        "a [shape=tab, goal_gate=true]",
        "a [shape=tab, output_schema=\"@s.json\"]",
    ] {
        for overflows in [false, true] {
            let provider = Provider::responding(move |_, request| {
                if request.holds("<conversation>") {
                    api.says("A summary.")
                } else if overflows
                    && request.body["messages"].to_string().contains("\"assistant\"")
                {
                    Answer::error(400, "context_length_exceeded", "maximum context length exceeded")
                } else if request.tools().is_empty() {
                    api.says(&"Hmm. ".repeat(900))
                } else {
                    api.runs(&format!("seq 1000; echo {}", unique("x")))
                }
            });
            let project = priced(&format!("{statements}; start -> a -> exit"), &provider);
            let (worst, ran) = (worst(&project), project.run());
            let calls = ran.exits(1).json["usage"]["input_tokens"].as_u64().unwrap() / 1000;
            assert!(
                calls <= worst["model_calls"].as_u64().unwrap(),
                "{statements}: {calls}, {worst}"
            );
            assert!(ran.json["usage"]["cost_usd"].as_f64() <= worst["cost_usd"].as_f64());
        }
    }
}

#[test]
fn a_prompt_larger_than_the_assumed_window_stays_within_the_bound() {
    let mut events = Api::Chat.events(&with_verdict("Done."), false);
    events[4]["usage"]["prompt_tokens"] = 10_000.into();
    let provider = Provider::answering([Answer::stream(events)]);
    let project = priced(r#"a [shape=tab, prompt="@long.md"]; start -> a -> exit"#, &provider);
    project.write("long.md", "word ".repeat(10_000));
    let (worst, ran) = (worst(&project), project.run());
    // A bound that rests on the window must say so.
    let says_so = explain(&project, "").stdout.contains("context_window");
    assert!(
        says_so || ran.json["usage"]["cost_usd"].as_f64() <= worst["cost_usd"].as_f64(),
        "{worst}"
    );
}

#[test]
fn what_nothing_bounds_is_unbounded_with_its_reason() {
    let provider = Provider::answering([Answer::nothing()]);
    for (attributes, first, why) in [
        ("max_visits=0, retry_target=a", 0, "the loop through `a` has no visit limit"),
        ("agent.mode=interactive", 1, "`a` is a chat"),
        ("backend=cli", 1, "`a` is on a CLI agent"),
        ("llm_model=smart", 2, "`big` has no price"),
    ] {
        let project = priced(&format!("a [{attributes}]; start -> a -> exit"), &provider);
        let worst = worst(&project);
        for (at, name) in ["steps", "model_calls", "cost_usd"].into_iter().enumerate() {
            assert_eq!(worst[name].is_null(), at >= first, "{worst}");
        }
        explain(&project, "").prints("unbounded").prints(why);
    }
}

#[test]
fn the_typical_cost_is_the_median_of_this_pipelines_real_runs() {
    let provider = Provider::answering([Api::Chat.says("Done.")]);
    let project = Project::agent("").configured(provider.config(Api::Chat));
    project.run_scripted(json!({"a": "Free."})).succeeds();
    assert_eq!(explain(&project, "--json").json["typical"], Value::Null);
    let mut config = provider.config(Api::Chat);
    for price in [20_000, 180_000, 40_000] {
        config["prices"]["mid"] = json!({"input": 0, "output": price});
        project.write("orchestra.yaml", config.to_string());
        project.run().succeeds();
    }
    let typical = json!({"runs": 3, "cost_usd": 2.0, "most_cost_usd": 9.0});
    assert_eq!(explain(&project, "--json").json["typical"], typical);

    project.write("other.dot", project.read("p.dot").replace("Go", "Stop"));
    let other = project.orchestra("explain other.dot --json");
    assert_eq!(other.json["typical"], Value::Null, "another file has the graph's name");
}

/// Each run tries to succeed without `g`, so it shows whether that can be done.
#[test]
fn a_goal_gate_is_reported_exactly_when_a_run_can_succeed_without_it() {
    let mut wrong = Vec::new();
    for statements in [
        "start -> bad -> g -> exit",
        "start -> bad -> g -> exit; bad -> ok [FAIL]; ok -> exit",
        "start -> bad -> g -> exit; bad -> exit [FAIL]",
        "start -> bad -> g -> exit; bad -> exit [FAIL]; exit [exit_code=0]",
        "start -> bad -> g -> exit; bad -> exit [FAIL]; on_failure=continue",
        "start -> bad -> g -> exit; bad -> stop [FAIL]; stop [shape=Msquare, exit_code=4]",
        "start -> bad -> g -> exit; bad -> d [FAIL]; d [shape=diamond]; d -> exit [FAIL]",
        "start -> bad -> g -> exit; bad [retry_target=exit]",
        "FAN; start -> fan -> {g ok} -> join -> exit",
        "FAN; start -> fan -> {ok g} -> join -> exit; fan [join_policy=first_success, max_parallel=1]",
        "FAN; start -> fan -> {ok g} -> join -> exit; fan [join_policy=k_of_n, k=2]",
        "FAN; start -> fan -> {bad ok}; bad -> g; {g ok} -> join -> exit; fan [error_policy=continue]",
        "FAN; inner [shape=component]; met [shape=tripleoctagon]; start -> fan -> {inner b}; inner -> {g ok} -> met; {met b} -> join -> exit",
    ] {
        let bad = if statements.contains("bad") { "bad [script=false];" } else { "" };
        let project = commands(&format!("g [goal_gate=true]; {bad} {statements}"));
        let (gates, ran) =
            (explain(&project, "--json").json["avoidable_gates"].clone(), project.run());
        let went_round = ran.code == Some(0) && ran.json["context"]["nodes.g.outcome"].is_null();
        wrong.extend(
            (went_round == (gates == json!([]))).then(|| format!("{gates} for {statements}")),
        );
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
