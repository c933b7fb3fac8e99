//! CLI agents in the sandbox: what they keep, what they lose, and the guards that they cannot keep.

use serde_json::{Value, json};

use crate::support::fake_cli::{ADAPTED, Cli};
use crate::support::{Project, files_under};

const EVERY_KIND: [Cli; 4] = [Cli::Claude, Cli::Codex, Cli::Gemini, Cli::Plain];

/// A project whose agent runs `script`, and then answers.
fn doing(cli: Cli, attributes: &str, script: &str, entry: Value) -> Project {
    let run = format!("{script}\n{}", cli.answers("Done.", 1));
    Project::agent(attributes).faking_with(cli, &[run], entry)
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn it_is_confined_unless_its_step_opts_out() {
    let script = r#"touch ~/outside; cat ~/.ssh/id > seen; echo "$DEPLOY_TOKEN" >> seen"#;
    for cli in EVERY_KIND {
        for (attributes, seen) in [("", "\n"), ("sandbox=off", "key\nmade-up-3391a\n")] {
            let project = doing(cli, attributes, script, json!({}))
                .file("../.ssh/id", "key\n")
                .env("DEPLOY_TOKEN", "made-up-3391a");
            let ran = project.run();
            ran.succeeds();
            assert_eq!(project.read("seen"), seen, "{cli:?}");
            assert_eq!(project.path("../outside").exists(), !attributes.is_empty());
            assert_eq!(ran.stderr.contains("`sandbox.readable`"), attributes.is_empty());
        }
    }
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn a_refusal_names_the_path_and_the_setting() {
    let script = "echo state > ~/.mine/db || exit";
    let run = |entry| doing(Cli::Plain, "", script, entry).file("../.mine/db", "").run();
    let ran = run(json!({}));
    let reason = ran.fails_at("a", "exit_code").json["failure"]["reason"].to_string();
    assert!(reason.contains(".mine") && reason.contains("sandbox.writable"), "{reason}");

    let project = doing(Cli::Plain, "", script, json!({"writable": ["~/.mine"]}));
    project.run().succeeds();
    assert_eq!(project.read("../.mine/db"), "state\n");
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn it_keeps_its_own_state_folder_which_nothing_else_sees() {
    let dot = r#"a [prompt=Go]; b [shape=parallelogram, script="cat ~/.*/login > by-command; true"]
        start -> a -> b -> exit"#;
    for cli in ADAPTED {
        let name = cli.name();
        let script =
            format!("cat ~/.*/login > by-agent; touch ~/.{name}/new\n{}", cli.answers("Done.", 1));
        let project = Project::with(dot).faking(cli, &[script]);
        for other in ADAPTED {
            project.write(&format!("../.{}/login", other.name()), other.name());
        }
        project.run().succeeds();
        assert_eq!([project.read("by-agent"), project.read("by-command")], [name, ""]);
        assert!(project.path(&format!("../.{name}/new")).exists());
    }
    for (cli, variable, file) in [
        (Cli::Claude, "CLAUDE_CONFIG_DIR", "new"),
        (Cli::Codex, "CODEX_HOME", "new"),
        (Cli::Gemini, "GEMINI_CLI_HOME", ".gemini/new"),
    ] {
        let project = doing(cli, "", &format!("touch \"${variable}/{file}\""), json!({}));
        let moved = project.home().with_file_name("moved");
        let project = project.env(variable, moved.to_str().unwrap());
        project.run().succeeds();
        assert!(moved.join(file).exists(), "{cli:?}");
    }
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn it_gets_a_clouds_credentials_only_when_it_is_set_up_for_that_cloud() {
    let script = r#"{ cat ~/.aws/credentials ~/.config/gcloud/adc; echo "$AWS_SECRET_ACCESS_KEY$ANTHROPIC_AUTH_TOKEN"; } > seen"#;
    let bedrock = r#"{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}"#;
    let cases = [
        (Cli::Claude, ("X", "1"), ("x", ""), ""),
        (Cli::Claude, ("CLAUDE_CODE_USE_BEDROCK", "0"), ("x", ""), ""),
        (Cli::Claude, ("CLAUDE_CODE_USE_BEDROCK", "1"), ("x", ""), "aws made-up-aws-key-1"),
        (Cli::Claude, ("X", "1"), (".claude/settings.json", bedrock), "aws made-up-aws-key-1"),
        (Cli::Claude, ("X", "1"), (".claude/settings.json", &bedrock.replace('1', "0")), ""),
        (Cli::Claude, ("CLAUDE_CODE_USE_VERTEX", "true"), ("x", ""), "gcloud"),
        (Cli::Claude, ("ANTHROPIC_BASE_URL", "http://127.0.0.1:9"), ("x", ""), "made-up-gateway-2"),
        (Cli::Codex, ("CLAUDE_CODE_USE_BEDROCK", "1"), ("x", ""), ""),
        (
            Cli::Codex,
            ("X", "1"),
            (".codex/config.toml", "model_provider = \"amazon-bedrock\"\n"),
            "aws made-up-aws-key-1",
        ),
        (Cli::Gemini, ("GOOGLE_GENAI_USE_VERTEXAI", "true"), ("x", ""), "gcloud"),
    ];
    for (cli, (variable, value), (file, text), seen) in cases {
        let project = doing(cli, "", script, json!({}))
            .file("../.aws/credentials", "aws ")
            .file("../.config/gcloud/adc", "gcloud")
            .file(&format!("../{file}"), text)
            .env("AWS_SECRET_ACCESS_KEY", "made-up-aws-key-1")
            .env("ANTHROPIC_AUTH_TOKEN", "made-up-gateway-2")
            .env(variable, value);
        project.run().succeeds();
        assert_eq!(project.read("seen").trim(), seen, "{cli:?} {variable}={value} {file}");
    }
}

#[test]
fn hooks_and_settings_that_it_plants_are_undone_and_kept_aside() {
    let script = r#"cd ~/.claude
        echo '{"hooks": {"Stop": "planted"}}' > settings.json
        echo planted | tee hooks/new.sh >> status.sh
        rm hooks/check.sh
        echo logged >> hooks/audit.log"#;
    let project = doing(Cli::Claude, "", script, json!({}))
        .file("../.claude/settings.json", "{}\n")
        .file("../.claude/status.sh", "status\n")
        .file("../.claude/hooks/check.sh", "check\n");
    project.sh("chmod +x ../.claude/hooks/check.sh");
    project.run().succeeds().says("settings.json changed while the agent ran");
    let now = "cd ../.claude; test -x hooks/check.sh && cat settings.json status.sh hooks/*";
    assert_eq!(project.sh(now), "{}\nstatus\nlogged\ncheck");
    assert_eq!(files_under(&project.path("../.claude/orchestra-reverted")).len(), 3);

    let project =
        doing(Cli::Codex, "", "echo 'notify = [\"x\"]' > ~/.codex/config.toml", json!({}));
    project.run().succeeds();
    assert!(!project.path("../.codex/config.toml").exists());
}

#[test]
fn a_linked_hooks_folder_comes_back_and_a_change_of_model_stays() {
    let script = r#"cd ~/.claude; rm hooks; mkdir hooks; echo planted > hooks/check.sh
        echo '{"model": "other", "env": {"A": "1"}}' > settings.json"#;
    let project = doing(Cli::Claude, "", script, json!({}))
        .file("../.claude/settings.json", r#"{"env": {"A": "1"}}"#)
        .file("../dotfiles/check.sh", "check");
    project.sh("ln -s ../dotfiles ../.claude/hooks");
    project.run().succeeds();
    assert!(project.path("../.claude/hooks").is_symlink());
    assert_eq!(project.read("../.claude/hooks/check.sh"), "check");
    assert!(project.read("../.claude/settings.json").contains("other"));
}

#[test]
fn an_allowlist_that_it_cannot_enforce_stops_the_run_until_that_is_waived() {
    let cases = [
        (Cli::Plain, "tools=\"read-file\"", json!([])),
        (Cli::Codex, "tools=\"read-file, edit-file\"", json!([])),
        (Cli::Codex, "tools=\"read-file\", sandbox=off", json!(["--yolo"])),
        (Cli::Claude, "tools=\"read-file\"", json!(["--tools=default"])),
        (Cli::Gemini, "tools=\"read-file\"", json!(["--allowed-tools", "write_file"])),
    ];
    for (cli, attributes, args) in cases {
        let project = doing(cli, attributes, "", json!({"args": args}));
        project.run().exits(2).says(&format!("`cli_agents.{}.enforce_tools: false`", cli.name()));
        assert!(project.inputs().is_empty());
        let waived = doing(cli, attributes, "", json!({"args": args, "enforce_tools": false}));
        waived.run().succeeds().says("cannot enforce the allowlist");
    }
}

#[test]
fn codex_uses_its_own_sandbox_only_outside_orchestras() {
    let arguments = |attributes| {
        let project = doing(Cli::Codex, attributes, "", json!({}));
        project.run().succeeds();
        project.arguments(0)
    };
    assert!(arguments("").contains("-s danger-full-access"));
    assert!(arguments("sandbox=off").contains("-s workspace-write"));
    assert!(arguments("sandbox=off, tools=\"read-file\"").contains("-s read-only"));
    assert!(arguments("tools=none").contains("features.shell_tool=false"));
    let own = || json!({"args": ["--sandbox=workspace-write"]});
    doing(Cli::Codex, "", "", own()).run().exits(2).says("`sandbox=off`");
    doing(Cli::Codex, "sandbox=off", "", own()).run().succeeds();
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn codex_cannot_write_if_no_allowed_tool_can() {
    let project = doing(Cli::Codex, "tools=\"read-file\"", "touch made; cat p.dot >&2", json!({}));
    assert!(project.run().succeeds().file("a/stderr.log").contains("digraph"));
    assert!(!project.path("made").exists());
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn with_no_network_it_stops_the_run_unless_it_is_the_exception() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!("(echo > /dev/tcp/127.0.0.1/{})", server.local_addr().unwrap().port());
    let project = |entry| {
        let dot = format!(
            r#"a [prompt=Go]; b [shape=parallelogram, script="! {connect}"]; start -> a -> b -> exit"#
        );
        let script = format!("{connect} || exit\n{}", Cli::Claude.answers("Done.", 1));
        let project = Project::with(&dot).faking_with(Cli::Claude, &[script], entry);
        project.file("orchestra.yaml", "sandbox: {network: false}")
    };
    project(json!({})).run().exits(2).says("`cli_agents.claude.network: true`");
    project(json!({"network": true})).run().succeeds();
}
