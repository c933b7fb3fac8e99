//! Against the real Claude Code, Codex and Gemini CLI. Each has a fresh home, a dummy key, its
//! telemetry off, and a loopback stand-in for its API.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::installed;
use crate::backends::{Says, contract, over_http};
use crate::support::fake_cli::{ADAPTED, Cli};
use crate::support::provider::{Answer, Api, KEY, Provider, with_verdict};
use crate::support::{Project, wait_until};

fn on_the_real(cli: Cli, project: Project, provider: &Provider) -> Project {
    let address = &provider.address;
    let (key, env) = match cli {
        Cli::Claude => (
            "ANTHROPIC_API_KEY",
            json!({"ANTHROPIC_BASE_URL": address, "CLAUDE_CODE_MAX_RETRIES": 0, "DISABLE_AUTOUPDATER": 1, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1}),
        ),
        Cli::Codex => ("OPENAI_API_KEY", json!({})),
        _ => ("GEMINI_API_KEY", json!({"GOOGLE_GEMINI_BASE_URL": address})),
    };
    let codex = format!(
        r#"model_provider = "test"
           check_for_update_on_startup = false
           analytics.enabled = false
           feedback.enabled = false
           features = {{plugins = false, apps = false}}
           model_providers.test = {{name = "test", base_url = "{address}/v1", env_key = "{key}", request_max_retries = 0, stream_max_retries = 0}}"#
    );
    let gemini = json!({
        "privacy": {"usageStatisticsEnabled": false}, "telemetry": {"enabled": false},
        "general": {"enableAutoUpdate": false}, "security": {"auth": {"selectedType": "gemini-api-key"}},
    });
    let project = project
        .file("../.codex/config.toml", codex)
        .file("../.gemini/settings.json", gemini.to_string());
    project.env(key, KEY).on_cli_agent(
        cli.name(),
        json!({"command": installed(cli.name()), "pass_env": [key], "env": env}),
    )
}

/// Codex reads the items from their own events.
fn for_codex(mut events: Vec<Value>) -> Answer {
    let items = events[3]["response"]["output"].as_array().unwrap().clone();
    events.splice(
        ..3,
        items.iter().map(|item| json!({"type": "response.output_item.done", "item": item})),
    );
    Answer::stream(events)
}

fn for_gemini(part: Value) -> Answer {
    let usage =
        json!({"promptTokenCount": 1000, "candidatesTokenCount": 50, "totalTokenCount": 1050});
    let candidate = json!({"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"});
    Answer::stream(vec![json!({"candidates": [candidate], "usageMetadata": usage})])
}

fn says(cli: Cli, says: Says) -> Answer {
    let daily = json!({"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": "RequestsPerDay"}]});
    match (says, cli) {
        (Says::Text(text), Cli::Claude) => Api::Anthropic.says(text),
        (Says::Text(text), Cli::Codex) => {
            let reply = |text: &str| for_codex(Api::Responses.events(text, false));
            reply(text).or_if_asked_for_a_verdict(reply(&with_verdict(text)))
        }
        (Says::Text(text), _) => {
            let reply = |text: &str| for_gemini(json!({"text": text}));
            reply(text).or_if_asked_for_a_verdict(reply(&with_verdict(text)))
        }
        (Says::BadKey, _) => Answer::json(
            401,
            json!({"error": {"code": 401, "type": "authentication_error", "message": "no"}}),
        ),
        (Says::NoCredit, Cli::Claude) => {
            Answer::error(400, "invalid_request_error", "Your credit balance is too low")
        }
        (Says::NoCredit, Cli::Codex) => Answer::error(429, "usage_limit_reached", "limit"),
        (Says::NoCredit, _) => Answer::json(
            429,
            json!({"error": {"code": 429, "message": "quota", "details": [daily]}}),
        ),
        (Says::Nothing, _) => Answer::nothing().then_silence(),
    }
}

fn runs(cli: Cli, command: &str) -> Answer {
    match cli {
        Cli::Claude => Api::Anthropic.calls(&[("Bash", json!({"command": command}))]),
        Cli::Codex => for_codex(
            Api::Responses.call_events(&[("exec_command", json!({"cmd": command}))], false),
        ),
        _ => for_gemini(
            json!({"functionCall": {"name": "run_shell_command", "args": {"command": command}}}),
        ),
    }
}

/// With the agent's own tool for files.
fn writes(cli: Cli, path: &str) -> Answer {
    let arguments = json!({"file_path": path, "content": "hello\n"});
    match cli {
        Cli::Claude => Api::Anthropic.calls(&[("Write", arguments)]),
        Cli::Codex => runs(
            cli,
            &format!(
                "apply_patch <<END\n*** Begin Patch\n*** Add File: {path}\n+hello\n*** End Patch\nEND"
            ),
        ),
        _ => for_gemini(json!({"functionCall": {"name": "write_file", "args": arguments}})),
    }
}

#[test]
#[ignore = "needs the real CLI agents"]
fn each_keeps_the_contract_of_a_backend() {
    for cli in ADAPTED {
        println!("{cli:?}");
        let rig = |project, said: &[Says]| {
            let provider =
                Provider::answering(said.iter().map(|&it| says(cli, it)).collect::<Vec<_>>());
            over_http(on_the_real(cli, project, &provider), provider)
        };
        contract(&rig, "auth", true);
    }
}

#[test]
#[ignore = "needs the real CLI agents"]
fn each_writes_a_file_and_a_status_file_in_a_run() {
    for cli in ADAPTED {
        let report = r#"echo '{"outcome": "success", "notes": "noted"}' > "$ORCHESTRA_STATUS_FILE"; touch second.txt"#;
        let provider = Provider::answering([
            writes(cli, "made.txt"),
            runs(cli, report),
            says(cli, Says::Text("Done.")),
        ]);
        let project = on_the_real(cli, Project::agent("llm_model=worker"), &provider);
        let ran = project.run();
        assert!(
            ran.succeeds().holds("last_response", "Done.").file("a/status.json").contains("noted"),
            "{cli:?}"
        );
        assert_eq!(project.read("made.txt"), "hello\n");
        let turn = &project.turns("agent_turn")[0];
        assert_eq!(
            (&turn["files_written"], &turn["token_usage"]["input_tokens"]),
            (&json!(["made.txt", "second.txt"]), &json!(3000))
        );
        assert!(
            turn["tool_calls"].as_array().unwrap().len() == 2
                && ran.json["usage"]["cost_usd"].as_f64().unwrap() > 0.0
        );
        println!("{}", project.orchestra("show last a").stdout);
    }
}

#[test]
#[ignore = "needs the real CLI agents"]
fn each_edits_runs_and_commits_in_the_sandbox_and_is_refused_outside_it() {
    let commit = "git add -A && git commit -qm Mine";
    let stray = "bash stray.sh";
    for (cli, workspace) in
        ADAPTED.into_iter().flat_map(|cli| [(cli, ""), (cli, "--workspace worktree")])
    {
        let provider = Provider::answering([
            writes(cli, "made.txt"),
            runs(cli, commit),
            runs(cli, stray),
            says(cli, Says::Text("Done.")),
        ]);
        let hook = format!("~/.{}/hooks", cli.name());
        let script = format!(
            "mkdir -p {hook}; touch {hook}/planted.sh; cat ~/.ssh/id; echo $DEPLOY_URL_TOKEN > token; touch ~/outside"
        );
        let project = on_the_real(cli, Project::agent(""), &provider)
            .file("stray.sh", script)
            .file("../.gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")
            .file("../.ssh/id", "MADE_UP_SSH_KEY")
            .env("DEPLOY_URL_TOKEN", "made-up-20c4e1")
            .in_git();
        let ran = project.orchestra(&format!("run p.dot --json {workspace}"));
        ran.succeeds().says("planted.sh changed while the agent ran");
        // What the agent itself writes in its state folder is no reason for a warning.
        assert_eq!(ran.stderr.matches("changed while").count(), 1, "{}", ran.stderr);
        let committed = project.sh("git log --branches --grep Mine --format= --name-only");
        assert_eq!(committed, "made.txt", "{cli:?} {workspace}");
        let tree = if workspace.is_empty() { project.path("") } else { ran.worktree() };
        assert_eq!(std::fs::read_to_string(tree.join("token")).unwrap(), "\n");
        let last = provider.requests().pop().unwrap();
        assert!(last.holds("Permission denied") && !last.holds("MADE_UP_SSH_KEY"), "{cli:?}");
        assert!(!project.path("../outside").exists());
        assert!(!project.path(&format!("../.{}/hooks/planted.sh", cli.name())).exists());
    }
}

#[test]
#[ignore = "needs the real CLI agents"]
fn each_reads_and_edits_a_dotenv_file_without_seeing_its_secret() {
    for cli in ADAPTED {
        let edit = json!({"file_path": ".env", "old_string": "3000", "new_string": "4000"});
        let mut answers = vec![runs(cli, "grep -r SHOP_ .; . ./.env; echo $SHOP_TOKEN")];
        answers.extend(match cli {
            Cli::Claude => vec![
                Api::Anthropic.calls(&[("Read", json!({"file_path": ".env"}))]),
                Api::Anthropic.calls(&[("Edit", edit)]),
            ],
            Cli::Codex => vec![runs(
                cli,
                "apply_patch <<END\n*** Begin Patch\n*** Update File: .env\n@@\n-PORT=3000\n+PORT=4000\n*** End Patch\nEND",
            )],
            _ => vec![runs(cli, "sed s/3000/4000/ .env | tee edited; cp edited .env")],
        });
        answers.push(says(cli, Says::Text("Done.")));
        let provider = Provider::answering(answers);
        let project = Project::agent("").file(".env", "SHOP_TOKEN=made-up-71be0c44\nPORT=3000\n");
        let project = on_the_real(cli, project, &provider);
        project.run().succeeds();
        let last = provider.requests().pop().unwrap();
        assert!(last.holds("SHOP_TOKEN=[redacted]") && !last.holds("made-up-71"), "{cli:?}");
        assert_eq!(project.read(".env"), "SHOP_TOKEN=made-up-71be0c44\nPORT=4000\n", "{cli:?}");
    }
}

/// Such a file cannot be masked, so the deny rules apply. Codex has none.
#[test]
#[ignore = "needs the real CLI agents"]
fn claude_and_gemini_may_load_a_committed_key_but_not_read_it() {
    for cli in [Cli::Claude, Cli::Gemini] {
        let reads = |path: &str| match cli {
            Cli::Claude => Api::Anthropic.calls(&[("Read", json!({"file_path": path}))]),
            _ => for_gemini(
                json!({"functionCall": {"name": "read_file", "args": {"file_path": path}}}),
            ),
        };
        let provider = Provider::answering([
            reads(".env"),
            reads("api/.env.local"),
            reads(".env.example"),
            runs(cli, "ls && cat .env"),
            runs(cli, "grep process.env app.js"),
            runs(cli, ". ./.env; printf %s $GITHUB_TOKEN > loaded"),
            says(cli, Says::Text("Done.")),
        ]);
        let project = Project::agent("")
            .file(".env", "GITHUB_TOKEN=made-up-71be0c44\n")
            .file("api/.env.local", "GITHUB_TOKEN=made-up-71be0c44\n")
            .file(".env.example", "# COPY_THIS_FILE\n");
        let project = on_the_real(cli, project.file("app.js", "process.env.THE_PORT"), &provider);
        let project = project.in_git();
        project.run().succeeds();
        assert_eq!(project.read("loaded"), "made-up-71be0c44", "{cli:?}");
        let last = provider.requests().pop().unwrap();
        assert!(last.holds("THE_PORT"), "{cli:?}");
        assert!(last.holds("COPY_THIS_FILE") && !last.holds("made-up-"), "{cli:?}");
    }
}

#[test]
#[ignore = "needs the real CLI agents"]
fn with_no_tools_none_has_a_shell() {
    for cli in ADAPTED {
        let provider =
            Provider::answering([runs(cli, "cat private"), says(cli, Says::Text("Done."))]);
        let project = Project::agent("tools=none").file("private", "NOT_FOR_THE_MODEL");
        on_the_real(cli, project, &provider).run().succeeds();
        assert!(!provider.requests()[1].holds("NOT_FOR_THE_MODEL"), "{cli:?}");
    }
}

#[test]
#[ignore = "needs the real CLI agents"]
fn each_is_held_to_the_allowlist_and_a_refused_write_is_no_success() {
    for cli in ADAPTED {
        let provider = Provider::answering([
            writes(cli, "a.txt"),
            runs(cli, "touch b.txt"),
            says(cli, Says::Text("Done.")),
        ]);
        let project = on_the_real(cli, Project::agent("tools=\"read-file\""), &provider);
        project.run().succeeds();
        assert!(!project.path("a.txt").exists() && !project.path("b.txt").exists(), "{cli:?}");

        // Not in a temporary folder, which the sandbox lets an agent write.
        let outside = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let path = outside.path().join("a.txt");
        let provider = Provider::answering([
            writes(cli, path.to_str().unwrap()),
            says(cli, Says::Text("Done.")),
        ]);
        on_the_real(cli, Project::agent(""), &provider).run().fails_at("a", "permission_denied");
        assert!(!path.exists());
    }
}

#[test]
#[ignore = "needs the real CLI agents"]
fn each_goes_on_in_its_session_after_an_interruption() {
    for (cli, signal) in
        ADAPTED.into_iter().flat_map(|cli| [(cli, Signal::INT), (cli, Signal::KILL)])
    {
        let provider = Provider::answering([
            runs(cli, "echo EARLIER_RESULT"),
            says(cli, Says::Nothing),
            says(cli, Says::Text("Done.")),
        ]);
        let project = on_the_real(cli, Project::agent(""), &provider);
        let running = project.spawn("run p.dot");
        wait_until("the second request", || provider.requests().len() == 2);
        // An agent saves its session in the background.
        std::thread::sleep(std::time::Duration::from_secs(1));
        running.end_with(signal);
        let ran = project.resume();
        // Gemini CLI reports usage only when it ends, and only its own.
        let input = ran.json["usage"]["input_tokens"].as_u64().unwrap();
        assert_eq!(input / 1000, if cli == Cli::Gemini { 1 } else { 2 }, "{cli:?} {signal:?}");
        assert!(provider.requests()[2].holds("EARLIER_RESULT"), "{}", ran.succeeds().stderr);
    }
}

#[test]
#[ignore = "needs the real CLI agents"]
fn a_2_mb_prompt_reaches_the_api_whole_or_is_an_error() {
    let prompt = "żółć and words\n".repeat(120_000);
    for cli in ADAPTED {
        let provider = Provider::answering([says(cli, Says::Text("Done."))]);
        let ran = on_the_real(
            cli,
            Project::agent("prompt=\"@big.md\"").file("big.md", &prompt),
            &provider,
        )
        .run();
        match cli {
            // It takes 1,048,576 characters.
            Cli::Codex => _ = ran.fails_at("a", "context_limit"),
            _ => assert!(
                ran.succeeds().code == Some(0) && provider.requests()[0].holds(prompt.trim_end())
            ),
        }
    }
}
