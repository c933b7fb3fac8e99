//! `orchestra.yaml`, `.env`, scripts, and where files are sought.

use serde_json::json;

use crate::support::provider::{Api, KEY, Provider};
use crate::support::{Project, repository};

#[test]
fn the_nearest_file_is_laid_over_the_users_and_that_over_the_built_in_one() {
    let provider = Provider::answering([Api::Anthropic.says("Fine.")]);
    let users = json!({"providers": {"anthropic": {"settings": {"api_base": provider.address}, "models": {"smart": "users", "cheap": "users"}}}});
    let dot = "digraph { node [prompt=Go]; a [model=smart]; b; c [model=cheap]; start -> a -> b -> c -> exit }";
    let project = Project::empty()
        .file("../home/orchestra.yaml", users.to_string())
        .file("orchestra.yaml", "providers: {anthropic: {models: {smart: of_cwd}}}")
        .file(
            "team/orchestra.yaml",
            "providers:\n  anthropic:\n    models: {smart: of_team}\nprices:\n",
        )
        .file("team/deep/p.dot", dot)
        .file(
            "../checkout/orchestra.yaml",
            std::fs::read(repository().join("orchestra.yaml")).unwrap(),
        )
        .file("../checkout/p.dot", dot)
        .file("empty.yaml", "# nothing yet\n")
        .env("ANTHROPIC_API_KEY", KEY);
    for arguments in ["team/deep/p.dot", "../checkout/p.dot", "team/deep/p.dot --config empty.yaml"]
    {
        project.orchestra(&format!("run {arguments}")).exits(0);
    }
    let models: Vec<_> =
        provider.requests().iter().map(|request| request.body["model"].clone()).collect();
    let expected =
        ["of_team", "of_cwd", "users"].map(|smart| [smart, "claude-sonnet-5-6", "users"]);
    assert_eq!(models, expected.concat());
}

#[test]
fn a_mistake_in_the_configuration_is_shown_at_its_line() {
    let cases = [
        ("paths: []\nprovders: {}", "orchestra.yaml:2:1", "did you mean `providers`?"),
        (
            "providers:\n  openai:\n    settings:\n      retrys: 1",
            "orchestra.yaml:4:7",
            "did you mean `retries`?",
        ),
        ("providers:\n  default: antropic", "orchestra.yaml:2:12", "did you mean `anthropic`?"),
        ("providers:\n  local:\n    models: {worker: m}", "orchestra.yaml:2:3", "needs `api`"),
        ("providers:\n  openai: {fallback: nobody}", "orchestra.yaml:2:22", "is unknown"),
        ("providers:\n  defualt: openai", "orchestra.yaml:2:", "did you mean `default`?"),
        ("providers:\n  openai: {api_base: x}", "orchestra.yaml:2:12", "under `settings`"),
        ("paths: prompts", "orchestra.yaml:1:8", "expected a list"),
        ("budget:\n  time: soon", "orchestra.yaml:2:9", "a duration"),
        ("budget:\n  cost: -1", "orchestra.yaml:2:9", "0 or more"),
        ("providers:\n\tdefault: x", "orchestra.yaml:2:", "tabs"),
        ("sandbox: {mode: strict}", "orchestra.yaml:1:", "required"),
        ("workspace:\n  repos:\n    a/b: {path: .}", "orchestra.yaml:3:5", "name of a repository"),
        (
            "workspace:\n  tools:\n    app: {t: {command: x}}",
            "orchestra.yaml:3:5",
            "no repository `app`",
        ),
        ("temporal: {adress: x}", "orchestra.yaml:1:12", "did you mean `address`?"),
    ];
    for (config, place, message) in cases {
        let project = Project::with("start -> exit").file("orchestra.yaml", config);
        project.run().exits(2).says(place).says(message);
        assert!(project.has_no_home());
    }
}

#[test]
fn a_key_written_in_the_wrong_place_is_not_repeated() {
    let files = [
        (
            "orchestra.yaml",
            format!("providers: {{openai: {{settings: {{api_key: {KEY}}}}}}}"),
            "api_key_env",
        ),
        (
            "orchestra.yaml",
            format!("providers: {{openai: {{settings: {{api_key_env: {KEY}}}}}}}"),
            "not the key itself",
        ),
        (".env", format!("A=1\nOPENAI_API_KEY=\"{KEY}"), ".env:2"),
    ];
    for (name, content, message) in files {
        let ran = Project::with("start -> exit").file(name, content).run();
        assert!(!ran.exits(2).says(message).stderr.contains(KEY), "{}", ran.stderr);
    }
}

#[test]
fn a_key_in_a_command_is_refused_and_a_diagnostic_does_not_show_it() {
    let project = Project::of_commands(&format!(
        r#"a [script="echo {KEY} > out", typo=1]; start -> a -> exit"#
    ))
    .file("orchestra.yaml", "pass_env: [MINE]")
    .file(".env", format!("MINE={KEY}"));
    assert!(!project.orchestra("validate p.dot").says("echo ***").stderr.contains(KEY));
    project.run().exits(2).says("holds the value of a key");
    assert!(!project.path("out").exists());
}

#[test]
fn a_dot_env_supplies_the_keys_that_the_environment_lacks() {
    let provider = Provider::answering([Api::Chat.says("Fine.")]);
    let project = Project::with("a [prompt=Go]; start -> a -> exit")
        .file("orchestra.yaml", provider.config(Api::Chat).to_string())
        .file(".env", "\u{FEFF}GREETING=it's another program's\r\n# TEST_KEY=old\r\nexport TEST_KEY = \"from-file\" # mine");
    project.run().succeeds();
    project.write(".env", "# a comment\n".repeat(1_500_000));
    project.run().exits(2).says("larger than 16 MiB");
    project.write(".env", b"CAFE=caf\xe9\nMINE=from-another\nTEST_KEY=${MINE}\n");
    project.run().succeeds();
    project.env("TEST_KEY", "from-shell").run().succeeds();
    let keys: Vec<_> = provider
        .requests()
        .iter()
        .map(|request| request.headers["authorization"].clone())
        .collect();
    assert_eq!(keys, ["Bearer from-file", "Bearer from-another", "Bearer from-shell"]);
}

#[test]
fn a_file_is_sought_from_the_nearest_place_outwards() {
    let places = [
        "flows/hello.md",
        "hello.md",
        "texts/hello.md",
        "../home/hello.md",
        "../home/prompts/hello.md",
    ];
    let project = Project::empty()
        .file("orchestra.yaml", "paths: [texts]")
        .file("flows/p.dot", r#"digraph { a [prompt="@hello.md"]; start -> a -> exit }"#);
    let prompt = || project.orchestra("run flows/p.dot --simulate --json").file("a/prompt.md");
    assert!(prompt().starts_with("Say hello"));
    for place in places.iter().rev() {
        project.write(place, place);
        assert_eq!(prompt(), *place);
    }
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let encodings: [fn(&str) -> Vec<u8>; 2] = [
        |text| format!("\u{FEFF}{}", text.replace('\n', "\r\n")).into(),
        |text| {
            format!("\u{FEFF}{}", text.replace('\n', "\r\n"))
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
    ];
    for encode in encodings {
        let dot = "digraph {\n// größe\na [prompt=Go]\nb [shape=parallelogram, script=\"@b.sh\"]\nstart -> a -> b -> exit\n}";
        let project = Project::empty()
            .file("p.dot", encode(dot))
            .file("orchestra.yaml", encode("paths:\n  - bin\n"))
            .file("bin/b.sh", encode("x={{ last_response }}\necho \"é $x\"\n"))
            .file("s.yaml", encode("nodes:\n  a: |\n    ż\n    ó\n"));
        assert_eq!(project.orchestra("run p.dot --script s.yaml").exits(0).stdout, "é ż\nó\n");
    }
}

#[test]
fn a_script_is_checked_against_its_pipeline_before_anything_runs() {
    let project = Project::with(
        r#"deploy [shape=parallelogram, script="touch ran"]; review [prompt=Go]; start -> deploy -> review -> exit"#,
    );
    let cases = [
        ("nodes:\n  reveiw: Fine.", "s.yaml:2:3", "did you mean `review`?"),
        ("nodes:\n  review:\n    - rply: x", "s.yaml:3:7", "did you mean `reply`?"),
        ("nodes:\n  review:\n    - error: boom", "s.yaml:3:", "not a kind of error"),
        ("nodes:\n  review: []", "s.yaml:2:", "no entries"),
        ("nodes:\n  deploy: Fine.", "s.yaml:2:3", "is a command"),
        ("review: Fine.", "s.yaml:1:1", "nodes"),
    ];
    for (script, place, message) in cases {
        project.write("s.yaml", script);
        project.orchestra("run p.dot --script s.yaml").exits(2).says(place).says(message);
    }
    project
        .run_scripted(json!({"deploy": {"output": "stubbed"}}))
        .fails_at("review", "script")
        .holds("tool.output", "stubbed");
    assert!(!project.path("ran").exists());
}
