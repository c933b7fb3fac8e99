//! The `cli` backend, against stand-ins that go wrong in the ways that the real agents do.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::fake_cli::{ADAPTED, Cli, printing};
use crate::support::{Project, gave, wait_until};

#[test]
fn a_2_mb_prompt_arrives_unchanged() {
    let prompt = "- żółć 'a' \"$(b)\" `c` \\n\t%s\n".repeat(70_000);
    assert!(prompt.len() > 2_000_000);
    let big = || Project::agent("prompt=\"@big.md\"").file("big.md", &prompt);
    for cli in [Cli::Claude, Cli::Codex, Cli::Gemini, Cli::Plain] {
        let project = big().faking(cli, &[cli.answers("Done.", 1)]);
        project.run().succeeds();
        assert!(project.tasks() == [prompt.as_str()], "{cli:?}");
    }
    let project = big().faking_with(Cli::Plain, &["cat \"$1\"".into()], json!({"prompt": "file"}));
    assert!(project.run().succeeds().json["result"] == prompt.trim());
    big()
        .faking_with(Cli::Plain, &["true".into()], json!({"prompt": "argument"}))
        .run()
        .fails_at("a", "agent_error")
        .says("does not fit");
}

#[test]
fn a_prompt_is_never_taken_for_an_option_or_a_command() {
    let entry = json!({"prompt": "argument", "args": ["--use={model}"]});
    let project = Project::agent("prompt=\"--help $(me)\", llm_model=m1").faking_with(
        Cli::Plain,
        &["echo ok".into()],
        entry,
    );
    project.run().succeeds();
    assert_eq!(project.arguments(0), "--use=m1 Your task:  --help $(me)");
    let project = Project::agent("prompt=\"/etc is wrong\"")
        .faking(Cli::Claude, &[Cli::Claude.answers("ok", 1)]);
    project.run().succeeds();
    assert_eq!(project.tasks(), ["Your task:\n\n/etc is wrong"]);
}

#[test]
fn it_runs_in_its_folder_with_the_context_in_a_file_and_no_key() {
    let script = r#"cp "$ORCHESTRA_CONTEXT_FILE" context; echo "$ORCHESTRA_CONTEXT_FILE" > ../../fake/name; echo "$ANTHROPIC_API_KEY,$GH_TOKEN,$MY_TOKEN,$MODE""#;
    let entry = json!({"pass_env": ["MY_TOKEN"], "env": {"MODE": "quiet"}});
    let project = Project::agent("cwd=sub").file("sub/keep", "").faking_with(
        Cli::Plain,
        &[script.into()],
        entry,
    );
    let project = project.env("ANTHROPIC_API_KEY", "a").env("GH_TOKEN", "b").env("MY_TOKEN", "c");
    project.orchestra("run p.dot --json goal=Win").succeeds().holds("last_response", ",,c,quiet");
    assert_eq!(serde_json::from_str::<Value>(&project.read("sub/context")).unwrap()["goal"], "Win");
    let name = project.read("../fake/name");
    assert!(name.contains("context.json") && !std::path::Path::new(name.trim()).exists());
    assert_eq!(project.turns("agent_turn")[0]["files_written"], json!(["sub/context"]));
}

#[test]
fn the_model_and_the_allowlist_are_passed_on_or_warned_about() {
    let run = |cli: Cli, attributes: &str| {
        let project = Project::agent(attributes).faking(cli, &[cli.answers("Done.", 1)]);
        let ran = project.run();
        ran.succeeds();
        (project.arguments(0), ran)
    };
    let read_only = "llm_model=smart, tools=\"read-file, search-code\", reasoning_effort=high";
    let (arguments, ran) = run(Cli::Claude, read_only);
    assert!(arguments.contains("--model claude-opus-5-6 --effort high --permission-mode acceptEdits --tools Read,Grep --max-turns 100"));
    assert!(!arguments.contains("Bash") && !ran.stderr.contains("warning"), "{arguments}");
    assert!(run(Cli::Claude, "").0.contains("--allowedTools Bash"));
    run(Cli::Claude, "tools=\"git-diff\", tool_hooks.pre=false")
        .1
        .says("the tool `git-diff`")
        .says("tool_hooks, so they do not run");

    let (arguments, ran) = run(Cli::Codex, read_only);
    assert!(arguments.contains("-m gpt-6.2-astra") && !ran.stderr.contains("warning"));
    let (arguments, ran) = run(Cli::Gemini, read_only);
    assert!(
        arguments.contains("-m gemini-4-carbon")
            && ran.file("a/policy.toml").contains(r#"["read_file","grep_search"]"#)
    );
    run(Cli::Plain, "llm_model=smart").1.says("cannot be given the model");
}

#[test]
fn its_calls_usage_and_cost_are_recorded_and_running_totals_are_subtracted() {
    for (cli, cost) in [(Cli::Claude, 0.25), (Cli::Codex, 0.0025), (Cli::Gemini, 0.0009375)] {
        let first =
            format!("{}echo not an event\n{}", cli.uses_a_tool("t1"), cli.answers("One.", 1));
        let dot =
            "default_fidelity=full; a [prompt=First]; b [prompt=Second]; start -> a -> b -> exit";
        let project = Project::with(dot).faking(cli, &[first, cli.answers("Two.", 2)]);
        project.run().succeeds().holds("nodes.a.cost_usd", cost).holds("nodes.b.cost_usd", cost);
        assert!(project.arguments(1).contains("resume s1") && project.tasks()[1] == "Second");
        gave(&project.turns("agent_turn")[0]["tool_calls"][0], false, "made");
        project.orchestra("show last a").prints("command=\"make\"\n  ← made\nOne.");
    }
}

#[test]
fn an_error_is_categorised_and_only_a_good_end_with_a_good_exit_is_a_success() {
    for cli in ADAPTED {
        let cases = [
            (cli.fails(429, "slow down"), "rate_limit"),
            (cli.fails(503, "down"), "model_error"),
            (cli.fails(400, "prompt is too long"), "context_limit"),
            (cli.begins(), "agent_error"),
            (cli.answers("Done.", 1) + "exit 7", "agent_error"),
            (cli.answers("", 1), "empty_reply"),
            ("echo 'Not logged in' >&2; exit 1".to_owned(), "auth"),
        ];
        for (script, kind) in cases {
            Project::agent("").faking(cli, &[script]).run().fails_at("a", kind);
        }
    }
    let lying = r#"echo '{"outcome": "success"}' > "$ORCHESTRA_STATUS_FILE"; echo Done.; exit 3"#;
    Project::agent("").faking(Cli::Plain, &[lying.into()]).run().fails_at("a", "exit_code");
    let missing = Project::agent("").on_cli_agent("claude", json!({"command": "./absent"}));
    missing.run().fails_at("a", "missing_agent").says("is not installed");
}

#[test]
fn a_usage_limit_given_as_an_answer_pauses_the_run() {
    for cli in [Cli::Claude, Cli::Codex, Cli::Gemini, Cli::Plain] {
        let runs =
            [cli.answers("Claude AI usage limit reached|1767225600", 1), cli.answers("Done.", 2)];
        let project = Project::agent("auto_status=true").faking(cli, &runs);
        project.run().exits(3).has_status("paused").says("usage limit").walks("start");
        project.resume().succeeds().holds("last_response", "Done.");
        assert!(project.inputs()[1].starts_with("Go") && !project.inputs()[1].contains("limit"));
    }
}

#[test]
fn a_refused_write_is_shown_and_is_an_error_if_nothing_was_written() {
    let denial = json!({"tool_name": "Write", "tool_input": {"file_path": "a.txt"}});
    let claude = [
        json!({"type": "result", "subtype": "success", "result": "Done.", "permission_denials": [denial]}),
    ];
    let codex = [
        json!({"type": "item.completed", "item": {"id": "1", "type": "file_change", "changes": [{"path": "a.txt"}], "status": "failed"}}),
    ];
    let gemini = [
        json!({"type": "tool_use", "tool_name": "write_file", "tool_id": "1", "parameters": {"file_path": "a.txt"}}),
        json!({"type": "tool_result", "tool_id": "1", "status": "error", "error": {"type": "policy_violation"}}),
    ];
    for (cli, events) in ADAPTED.into_iter().zip([&claude[..], &codex, &gemini]) {
        let script = printing(events) + &cli.answers("Done.", 1);
        let run = |attributes, more: &str| {
            Project::agent(attributes).faking(cli, &[script.clone() + more]).run()
        };
        run("", "").fails_at("a", "permission_denied");
        run("", "touch b.txt").succeeds().says("was refused").says("a.txt");
        run("tools=\"read-file\"", "").succeeds().says("was refused");
    }
}

#[test]
fn after_a_kill_it_goes_on_in_its_session_or_is_told_everything_if_that_is_lost() {
    for cli in ADAPTED {
        let lost = "echo 'Error resuming session: unknown' >&2; exit 42".to_owned();
        let hang = cli.begins() + "echo $$ > ../fake/pid; sleep 60";
        let project =
            Project::agent("prompt=THE_TASK").faking(cli, &[hang, lost, cli.answers("Done.", 1)]);
        let running = project.spawn("run p.dot");
        let agent = project.process_in("../fake/pid");
        wait_until("its session", || !project.turns("turn_begun").is_empty());
        running.end_with(Signal::KILL);
        let ran = project.resume();
        ran.succeeds().says("lost its session");
        assert!(!agent.is_alive() && !ran.folder().join("a/context.json").exists());
        assert!(
            project.arguments(1).contains("resume s1")
                && project.inputs()[1].contains("You were interrupted")
        );
        assert!(
            !project.arguments(2).contains("resume")
                && project.inputs()[2].matches("THE_TASK").count() == 1
        );
    }
}

#[test]
fn what_claude_code_has_used_outlasts_a_kill() {
    let cli = Cli::Claude;
    let hang = cli.begins() + &cli.uses_a_tool("t1") + &cli.uses_a_tool("t1") + "sleep 60";
    let project = Project::agent("").faking(cli, &[hang, cli.answers("Done.", 1)]);
    let running = project.spawn("run p.dot");
    wait_until("its usage", || !project.turns("spent").is_empty());
    running.end_with(Signal::KILL);
    project.orchestra("resume last --max-tokens 700").exits(3);
    let ran = project.orchestra("resume last --json --max-tokens 9000");
    assert_eq!(ran.succeeds().json["usage"]["input_tokens"], 1700);
}

#[test]
fn it_is_stopped_at_the_turn_limit_and_at_a_budget() {
    let endless = |cli: Cli| {
        cli.begins()
            + &cli.uses_a_tool("t1")
            + &cli.uses_a_tool("t2")
            + &cli.uses_a_tool("t3")
            + "sleep 60"
    };
    for cli in [Cli::Codex, Cli::Gemini] {
        Project::agent("max_turns=2")
            .faking(cli, &[endless(cli)])
            .run()
            .fails_at("a", "turn_limit");
    }
    let claude = Cli::Claude;
    let stopped = |subtype| {
        claude.begins()
            + &printing(&[
                json!({"type": "result", "subtype": subtype, "is_error": true, "total_cost_usd": 0.6, "usage": {"input_tokens": 9}}),
            ])
            + "exit 1"
    };
    Project::agent("")
        .faking(claude, &[stopped("error_max_turns")])
        .run()
        .fails_at("a", "turn_limit")
        .holds("nodes.a.cost_usd", 0.6);

    let limits = [
        ("--max-tokens", "1000", "9000", endless(claude)),
        ("--max-time", "1s", "1h", endless(claude)),
        ("--max-cost", "0.5", "2", stopped("error_max_budget_usd")),
    ];
    for (flag, low, high, script) in limits {
        let project = Project::agent("").faking(claude, &[script, claude.answers("Done.", 3)]);
        project.orchestra(&format!("run p.dot {flag} {low}")).exits(3).says(&format!("{flag} "));
        project.orchestra(&format!("resume last --json {flag} {high}")).succeeds();
        assert!(project.arguments(1).contains("--resume s1"));
        assert_eq!(
            project.arguments(1).contains("--max-budget-usd 1.400000"),
            flag == "--max-cost"
        );
    }
}

#[test]
fn a_cost_limit_needs_a_price_unless_the_agent_reports_its_cost() {
    let run = |cli: Cli| {
        Project::agent("llm_model=unknown")
            .faking(cli, &[cli.answers("Done.", 1)])
            .orchestra("run p.dot --max-cost 1")
    };
    run(Cli::Claude).exits(0);
    run(Cli::Codex).exits(2).says("`unknown` has no price");
    run(Cli::Plain).exits(2).says("`mine` has no price");
}

#[test]
fn steer_reaches_it_when_it_has_answered() {
    let cli = Cli::Claude;
    let first = "echo $$ > ../fake/pid; until [ -e ../fake/go ]; do sleep 0.01; done\n".to_owned()
        + &cli.answers("One.", 1);
    let project = Project::agent("").faking(cli, &[first, cli.answers("Two.", 2)]);
    let running = project.spawn("run p.dot --json");
    project.process_in("../fake/pid");
    project.orchestra("steer last More").exits(0);
    project.write("../fake/go", "");
    running.finish().succeeds().holds("last_response", "Two.");
    assert_eq!(project.tasks(), ["Go", "More"]);
}

#[test]
fn a_status_file_is_an_answer_by_itself_and_a_notice_after_a_banner_is_none() {
    let run =
        |script: &str| Project::agent("goal_gate=true").faking(Cli::Plain, &[script.into()]).run();
    run(r#"echo '{"outcome": "success"}' > "$ORCHESTRA_STATUS_FILE""#).succeeds();
    run("echo Agent 1.0; echo \"You've hit your usage limit.\" >&2").exits(3);
    run("echo 'cp: Disk quota exceeded' >&2; exit 1").fails_at("a", "exit_code");
}

#[test]
fn work_that_fails_with_no_count_is_estimated_and_is_not_the_next_steps_task() {
    let cli = Cli::Codex;
    let calls: String = (0..50).map(|n| cli.uses_a_tool(&n.to_string())).collect();
    let dot = r#"default_fidelity=full; a [prompt=MIGRATE]; b [prompt=Explain]; start -> a -> exit
        a -> b [condition="outcome=fail"]; b -> exit"#;
    let project =
        Project::with(dot).faking(cli, &[calls + &cli.fails(503, "down"), cli.answers("Why.", 9)]);
    project.orchestra("run p.dot --max-tokens 5000").exits(3).says("can pass the budget");
    project.orchestra("resume last --max-tokens 1000000").exits(0);
    assert_eq!(project.tasks()[1], "Explain");
}
