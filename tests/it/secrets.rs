//! Which values are secrets, and that none reaches a model, the store or the run's folder.

use serde_json::json;

use crate::support::fake_cli::Cli;
use crate::support::forge::{Forge, Kind, TOKEN};
use crate::support::provider::{Api, Provider};
use crate::support::{Project, Ran, files_under};

pub const SECRET: &str = "made-up-4f9c27e1b0";
pub const PEM_LINES: [&str; 2] = ["TWFkZVVwRmlyc3RMaW5lT2ZBS2V5", "QW5kTWFkZVVwU2Vjb25kTGluZQ=="];

pub fn pem() -> String {
    format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----", PEM_LINES.join("\n"))
}

/// A project whose one step prints the file `../text`.
fn printing(text: impl AsRef<[u8]>) -> Project {
    Project::of_commands(r#"a [script="cat ../text"]; start -> a -> exit"#).file("../text", text)
}

#[track_caller]
fn output(project: &Project) -> String {
    project.run().succeeds().json["context"]["tool.output"].as_str().unwrap().to_owned()
}

/// Everything that the run has stored or shown.
fn record(project: &Project, ran: &Ran) -> String {
    let files = files_under(&ran.folder()).into_iter().flat_map(std::fs::read);
    let files = String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>()).into_owned();
    let log = project.orchestra("log last --json").stdout;
    [files, log, ran.stdout.clone(), ran.stderr.clone()].concat()
}

#[test]
fn a_variable_is_a_secret_by_its_name_and_its_value() {
    // Each `@@` becomes a value of its own.
    let secrets = [
        ("STRIPE_KEY", "@@"),
        ("DB_PASS", "@@"),
        ("MYSQL_PWD", "@@"),
        ("PGPASSWORD", "@@"),
        ("APP_SECRET_OLD", "@@"),
        ("SECRET_KEY_BASE", "@@"),
        ("CLOUD_CREDENTIALS", "@@"),
        ("npm_config__authToken", "@@"),
        ("SIGNING_KEY_2", "@@"),
        ("VAULT_SECRET_ID", "@@"),
        ("GITHUB_PAT", "@@"),
        ("CHAT_WEBHOOK_URL", "https://chat.invalid/@@"),
        ("AWS_SECRET_ACCESS_KEY", "/AbCdEfGh+IjKlMnOp/QrStUvWx"),
        ("ODD_PASSWORD", "/made-up-slash-1"),
        ("PHONE_PASSWORD", "839201746"),
        ("ANYTHING", "ghp_@@"),
        ("DATABASE_URL", "postgres://shop:@@@db.invalid/shop"),
        ("QUEUE", "redis://:@@@queue.invalid"),
        ("BROKER", "amqp://shop:a/b#@@@broker.invalid"),
        ("ERRORS_DSN", "https://0@@@errors.invalid/1"),
        ("JDBC", "jdbc:postgresql://db.invalid/shop?user=shop&password=@@"),
        ("LIBPQ_DSN", "host=db.invalid password=@@ user=shop"),
        ("CONNECTION", "Server=db.invalid;Password=@@;"),
        ("GO_DSN", "shop:@@@tcp(db.invalid)/shop"),
    ];
    let plain = [
        ("OLDPWD", "@@"),
        ("KEYBOARD", "@@"),
        ("MONKEY", "@@"),
        ("BYPASS", "@@"),
        ("KEY_BINDINGS", "@@"),
        ("SORT_KEY", "@@"),
        ("SECRET_NAME", "@@"),
        ("SIGNING_PUBLIC_KEY", "@@"),
        ("STRIPE_PUBLISHABLE_KEY", "@@"),
        ("HOST_KEY", "ssh-ed25519 @@"),
        ("TOKENIZERS_PARALLELISM", "@@"),
        ("MAX_TOKENS", "100000000"),
        ("TOKEN_URL", "https://login.invalid/@@"),
        ("CLOUD_APPLICATION_CREDENTIALS", "/etc/cloud/@@"),
        ("TLS_KEY", "certs/@@.pem"),
        ("REQUIRE_PASSWORD", "disabled"),
        ("SERVICE", "http://localhost:8080/@scope/@@"),
        ("MAKEFLAGS", "--jobserver-auth=fifo:@@"),
    ];
    let mut project = Project::with(
        r#"node [shape=parallelogram]; work [shape=box, prompt=Go]
        confined [script="env > seen"]; print [script="cat ../text"]
        start -> work -> confined -> print -> exit"#,
    );
    let mut lines = Vec::new();
    for (index, (name, pattern)) in secrets.iter().chain(&plain).enumerate() {
        let own = format!("made-up-{index}-value-7c1e");
        project = project.env(name, &pattern.replacen("@@", &own, 1));
        let is_whole = !pattern.contains("@@") || name.ends_with("WEBHOOK_URL");
        lines.push(match *name {
            _ if is_whole => pattern.replacen("@@", &own, 1),
            "ANYTHING" => format!("ghp_{own}"),
            "BROKER" => format!("a/b#{own}"),
            "ERRORS_DSN" => format!("0{own}"),
            _ => own,
        });
    }
    project.write("../text", lines.join("\n"));
    let ran = project.run_scripted(json!({"work": "Done."}));
    let shown = ran.succeeds().json["context"]["tool.output"].as_str().unwrap();
    let seen = project.read("seen");
    assert_eq!(shown.lines().count(), lines.len());
    for (index, ((name, _), shown)) in secrets.iter().chain(&plain).zip(shown.lines()).enumerate() {
        let is_secret = index < secrets.len();
        assert_eq!(shown, if is_secret { "[redacted]" } else { &lines[index] }, "{name}");
        let is_passed = seen.lines().any(|line| line.starts_with(&format!("{name}=")));
        // Bash unsets an `OLDPWD` that is no folder.
        assert!(is_passed != is_secret || *name == "OLDPWD", "{name} in:\n{seen}");
    }
}

#[test]
fn a_confined_command_keeps_a_local_database_and_a_proxy_but_no_copy_of_a_secret() {
    let project = Project::with(
        r#"work [prompt=Go]; check [shape=parallelogram, script="env > seen; git config user.name"]
        start -> work -> check -> exit"#,
    )
    .env("DATABASE_URL", "postgres://postgres:postgres@localhost/test")
    .env("https_proxy", "http://ada:made-up-proxy-61@proxy.invalid")
    .env("DEPLOY_TOKEN", SECRET)
    .env("HEADERS", &format!("Authorization: Bearer {SECRET}"))
    .env("GIT_CONFIG_COUNT", "1")
    .env("GIT_CONFIG_KEY_0", "user.name")
    .env("GIT_CONFIG_VALUE_0", "Ada");
    project.run_scripted(json!({"work": "Done."})).succeeds().holds("tool.output", "Ada");
    let seen = project.read("seen");
    assert!(seen.contains("postgres:postgres@") && seen.contains("made-up-proxy-61"), "{seen}");
    assert!(!seen.contains(SECRET), "{seen}");
}

#[test]
fn every_dot_env_of_the_project_is_read_however_it_was_saved() {
    let wide = "\u{FEFF}A_TOKEN=made-up-wide-1\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    let files: [(&str, Vec<u8>, &str); 10] = [
        (".env", "\u{FEFF}export A_TOKEN = \"made-up-bom-1\" # mine\r\n".into(), "made-up-bom-1"),
        (".env.local", "PORT=1  # don't\nA_TOKEN='made up $quoted'\n".into(), "made up $quoted"),
        (".env.old", "# A_TOKEN=made-up-comment-1\n".into(), "made-up-comment-1"),
        (".env.wide", wide.collect(), "made-up-wide-1"),
        (".envrc", "use nix\nexport A_TOKEN=made-up-shell-1\n".into(), "made-up-shell-1"),
        ("api/v1/.env", b"CAFE=caf\xe9\n\x01\xff\nA_TOKEN=made-up-deep-1".into(), "made-up-deep-1"),
        ("web/.env", "A=\"open\nA_TOKEN=made-up-below-1\n".into(), "made-up-below-1"),
        ("web/.env.test", "A_TOKEN=\"made-up-unclosed-1\n".into(), "made-up-unclosed-1"),
        ("web/.env.keys", format!("TLS_KEY=\"{}\"\n", pem()).into(), PEM_LINES[1]),
        ("deploy/live.env", "A_TOKEN=made$up-dollar-1\n".into(), "made$up-dollar-1"),
    ];
    let mut project = printing(files.each_ref().map(|(.., value)| *value).join("\n"));
    for (name, content, _) in &files {
        project = project.file(name, content);
    }
    let line = |n: usize| format!("A{n}={}\n", format!("${{A{}}}", n - 1).repeat(9));
    project.write("web/.env.bomb", format!("A0=x\n{}", (1..30).map(line).collect::<String>()));
    project.sh("mkdir api/.env.d; mkfifo api/.env");
    assert_eq!(output(&project), ["[redacted]"; 10].join("\n"));
}

#[test]
fn a_worktree_run_knows_the_dot_env_of_the_checkout_and_one_that_setup_makes() {
    let project = Project::of_commands(
        r#"workspace=worktree; workspace.setup="cp ~/fetched .env"
        a [script="cat .env ~/text"]; start -> a -> exit"#,
    )
    .file(".gitignore", ".env\n")
    .file("api/.env", format!("A_TOKEN={SECRET}\n"))
    .file("../fetched", "B_TOKEN=made-up-fetched-1\n")
    .file("../text", SECRET)
    .in_git();
    assert_eq!(output(&project), "B_TOKEN=[redacted]\n[redacted]");
}

#[test]
fn a_dollar_sign_in_a_dot_env_is_a_reference_or_is_kept() {
    let cases = [
        ("tea-for$two-pounds", "tea-for$two-pounds"),
        ("\"a${MISSING}b$\"", "a${MISSING}b$"),
        ("$2b$12$abc$$", "$2b$12$abc$$"),
        ("a$_", "a$_"),
        ("$BASE_NAME/${BASE_NAME}x", "base/basex"),
        ("${MISSING:-other}", "other"),
        ("'$BASE_NAME'", "$BASE_NAME"),
        ("\\$BASE_NAME", "$BASE_NAME"),
    ];
    for (written, value) in cases {
        let project =
            Project::of_commands(r#"a [script="printenv OFFER > got"]; start -> a -> exit"#)
                .file("orchestra.yaml", "pass_env: [OFFER]")
                .file(".env", format!("BASE_NAME=base\nOFFER={written}\n"));
        project.run().succeeds();
        assert_eq!(project.read("got").trim_end(), value);
    }
}

#[test]
fn a_plain_value_in_pass_env_can_be_routed_on() {
    let project = Project::of_commands(
        r#"a [script="printenv STAGE"]; live; trial
        start -> a; a -> live [condition="tool.output=eu-production-2"]; a -> trial
        live -> exit; trial -> exit"#,
    )
    .file("orchestra.yaml", "pass_env: [STAGE]")
    .file(".env", "STAGE=eu-production-2\n");
    project.run().succeeds().walks("start a live exit");
}

#[test]
fn a_placeholder_is_masked_only_beside_its_name_or_in_a_url() {
    let text = "postgres shop-local-pw ab1 your-api-key-here made-up-sample-1\n\
        DB_PASSWORD=postgres \"APP_PASSWORD\": \"shop-local-pw\" PIN_PASS: ab1 PIN_PASS=ab12\n\
        postgres://postgres:postgres@db";
    let project = printing(text)
        .file("compose.yaml", "password: shop-local-pw\n")
        .file(".env.example", "MAIL_TOKEN=made-up-sample-1\n")
        .in_git()
        .file(
            ".env",
            "DB_PASSWORD=postgres\nAPP_PASSWORD=shop-local-pw\nMAIL_KEY=your-api-key-here",
        )
        .env("PIN_PASS", "ab1");
    let shown = "postgres shop-local-pw ab1 your-api-key-here made-up-sample-1\n\
        DB_PASSWORD=[redacted] \"APP_PASSWORD\": \"[redacted]\" PIN_PASS: [redacted] PIN_PASS=ab12\n\
        postgres://postgres:[redacted]@db";
    assert_eq!(output(&project), shown);
}

#[test]
fn a_key_that_only_names_something_changes_no_route() {
    let project = Project::of_commands(
        r#"a [script="echo completed"]; done [script="cat ../text .env"]
        start -> a; a -> done [condition="tool.output=completed"]; a -> exit; done -> exit"#,
    )
    .file(".env", "REDIS_KEY=completed\nSESSION_KEY=session_id\nSHOP_API_KEY=opensesame\n")
    .file("../text", "session_id opensesame\n");
    let shown = "session_id [redacted]\n\
        REDIS_KEY=[redacted]\nSESSION_KEY=[redacted]\nSHOP_API_KEY=[redacted]";
    project.run().succeeds().walks("start a done exit").holds("tool.output", shown);
}

#[test]
fn a_key_in_the_query_of_a_variables_url_is_a_secret() {
    let url = "https://maps.invalid/v1?style=0a1b2c3d4e5f&sort_key=created_at&api_key=";
    let project =
        printing(format!("{url}{SECRET} {SECRET}")).file(".env", format!("MAPS={url}{SECRET}\n"));
    assert_eq!(output(&project), format!("{url}[redacted] [redacted]"));
}

#[test]
fn the_secrets_in_readable_files_around_the_project_are_masked() {
    let files = [
        (".bashrc", "export MAIL_TOKEN=@@\nkey=\"$(tput bold)\"\n"),
        (".yarnrc.yml", "npmAuthToken: @@\n"),
        (".gradle/gradle.properties", "mavenPassword=@@\n"),
        (".m2/settings.xml", "<server><password>@@</password></server>"),
        (".cache/huggingface/token", "@@\n"),
        ("other/.env", "DATABASE_URL=postgres://shop:@@@db\nDB_PASSWORD=analytics\n"),
    ];
    let project = Project::with(
        r#"work [prompt=Go]; print [shape=parallelogram, script="cat ../text; echo $DATABASE_URL"]
        start -> work -> print -> exit"#,
    )
    .env("DATABASE_URL", "sqlite:shop.db");
    let mut text = String::new();
    for (index, (name, content)) in files.iter().enumerate() {
        let secret = format!("{SECRET}{index}");
        project.write(&format!("../{name}"), content.replacen("@@", &secret, 1));
        text += &format!("{secret} ");
    }
    project.write("../text", text + "analytics $(tput bold) ");
    let shown = "[redacted] ".repeat(files.len()) + "analytics $(tput bold) sqlite:shop.db";
    project.run_scripted(json!({"work": "Done."})).succeeds().holds("tool.output", shown);
}

#[test]
fn a_password_that_is_also_the_name_of_a_node_or_a_folder_garbles_neither() {
    let project = Project::of_commands("storefront [script=pwd]; start -> storefront -> exit")
        .env("A_PASSWORD", "storefront")
        .env("B_PASSWORD", "my project");
    let folder = project.path("").canonicalize().unwrap();
    project.run().succeeds().walks("start storefront exit").holds("tool.output", folder.to_str());
}

#[test]
fn a_providers_key_is_a_secret_even_if_it_is_tracked_or_common() {
    let project = printing(format!("{SECRET} changeme")).file("notes", SECRET).in_git();
    let project = project.env("OPENAI_API_KEY", SECRET).env("GITHUB_TOKEN", "changeme");
    assert_eq!(output(&project), "[redacted] [redacted]");
}

#[test]
fn a_later_commit_does_not_make_a_secret_a_placeholder_for_resume_or_a_fork() {
    let project =
        Project::of_commands(r#"a [script="cat ../text; test -e ../open"]; start -> a -> exit"#)
            .file("../text", format!("{SECRET} shop-local-pw"))
            .file("notes", "shop-local-pw")
            .env("A_TOKEN", SECRET)
            .env("B_TOKEN", "shop-local-pw")
            .in_git();
    let first = project.run();
    first.fails_at("a", "exit_code");
    project.write("notes", SECRET);
    project.commit_all("Oops");
    project.write("../open", "");
    for command in ["resume last --json".to_owned(), format!("fork {} --at a --json", first.id())] {
        let ran = project.orchestra(&command);
        ran.fails_at("exit", "secret").holds("tool.output", "[redacted] shop-local-pw");
    }
}

#[test]
fn the_password_of_any_url_is_masked_and_source_code_is_not() {
    let masked = [
        ("https://ada:s3cr3t@host/a", "https://ada:[redacted]@host/a"),
        ("'smtp://me@mail.invalid:p@ss@host'", "'smtp://me@mail.invalid:[redacted]@host'"),
        ("redis://:p%40ss@host,amqp://a:b2@c", "redis://:[redacted]@host,amqp://a:[redacted]@c"),
        ("https://0123456789abcdef01234567@host", "https://[redacted]@host"),
        ("jdbc:x://host/a?password=pw1&b=2", "jdbc:x://host/a?password=[redacted]&b=2"),
    ];
    let kept = [
        "postgres://user:${PASS}@host postgres://user:$PASS@host postgres://user:$(cat pw)@host",
        "f\"db://{user}:{password}@{host}\" \"db://%s:%s@%s\" \"db://u:\" + pw + \"@host\"",
        "db://user:<password>@host db://user:***@host ://([^:]+):([^@]+)@ ://.*:.*@",
        "http://host:8080/@scope http://host:80?to=me@mail.invalid ssh://git@host:22/a",
        "docker://image:tag@sha256:0abc",
    ];
    let text = [&masked.map(|it| it.0)[..], &kept[..]].concat().join("\n");
    let shown = [&masked.map(|it| it.1)[..], &kept[..]].concat().join("\n");
    assert_eq!(output(&printing(text)), shown);
}

#[test]
fn a_secret_is_masked_when_it_is_escaped_or_arrives_a_byte_at_a_time() {
    let text = format!(
        "{} made%22up%5C%2F1 https://ada:made-up-2@host PIN_PASS = ab1\n  {}",
        json!({"a": "made\"up\\/1", "b": pem()}),
        PEM_LINES[0]
    );
    let script =
        r#"while IFS= read -r -d '' -n1 c; do printf %s "$c"; sleep 0.002; done < ../text"#;
    let project = Project::of_commands(r#"a [script="@slow.sh"]; start -> a -> exit"#)
        .file("slow.sh", script)
        .file("../text", text)
        .env("ODD_TOKEN", "made\"up\\/1")
        .env("TLS_KEY", &pem())
        .env("PIN_PASS", "ab1");
    let ran = project.run();
    let shown = r#"{"a":"[redacted]","b":"-----BEGIN PRIVATE KEY-----\n[redacted]\n[redacted]\n-----END PRIVATE KEY-----"}"#;
    let rest = "[redacted] https://ada:[redacted]@host PIN_PASS = [redacted]\n  [redacted]";
    assert_eq!(ran.succeeds().file("a/stdout.log"), format!("{shown} {rest}"));
}

#[test]
fn no_prompt_input_tool_result_or_record_holds_a_secret() {
    let api = Api::Chat;
    let provider = Provider::answering([
        api.calls(&[
            ("read-file", json!({"path": "notes"})),
            ("shell", json!({"command": "cat notes"})),
        ]),
        api.says("It is at https://ada:made-up-reply-5@host."),
    ]);
    let project = Project::with(
        r#"dump [shape=parallelogram, script="printenv SHOP_KEY SHOP_REGION", sandbox=off]
        ask [prompt="@ask.md"]; start -> dump -> ask -> exit"#,
    )
    .file(
        "ask.md",
        format!("{SECRET} db://a:made-up-prompt-2@b {{{{ source }}}} {{{{ tool.output }}}}"),
    )
    .file("notes", format!("{SECRET} db://a:made-up-file-3@b"))
    .configured(provider.config(api))
    .env("SHOP_KEY", SECRET)
    .env("SHOP_REGION", "west-quay");
    let ran = project.orchestra("run p.dot --json source=db://a:made-up-input-4@b");
    let requests = provider.requests();
    assert!(requests[0].holds("west-quay") && !requests[1].holds("made-up"), "{requests:#?}");
    assert_eq!(requests[1].count("[redacted] db://a:[redacted]@b"), 3);
    let record = record(&project, ran.succeeds());
    assert!(record.contains("west-quay") && !record.contains("made-up"), "{record}");
}

#[test]
fn a_cli_agent_and_a_pull_request_get_no_secret() {
    let project = Project::with(r#"a [prompt="Use db://a:pw1@b."]; start -> a -> exit"#);
    let project = project.faking(Cli::Plain, &["echo Done.".into()]);
    project.run().succeeds();
    assert_eq!(project.tasks(), ["Use db://a:[redacted]@b."]);

    let project = Project::with(
        r#"workspace=worktree; edit [shape=parallelogram, script="touch new"]
        pr [type=pull_request, title="For db://a:pw1@b", body="@../body.md"]; start -> edit -> pr -> exit"#,
    );
    let project = project.file("../body.md", format!("With {SECRET}")).env("A_TOKEN", SECRET);
    let (project, forge) = Forge::hosting(project, Kind::Github, json!({}));
    project.env("GITHUB_TOKEN", TOKEN).run().succeeds();
    let pull = forge.only_pull();
    assert_eq!([pull.title, pull.body], ["For db://a:[redacted]@b", "With [redacted]"]);
}

#[test]
fn code_with_a_local_password_runs_as_it_is_written_also_after_resume() {
    let code = "echo DB_PASSWORD=postgres postgres://shop:shop-local-pw@db";
    let project = Project::with(&format!(
        r#"work [prompt=Go]; gate [shape=parallelogram, script="test -e open"]
        save [shape=parallelogram, script="{code} > by-author"]; start -> gate -> work -> save -> exit"#
    ))
    .in_git()
    .env("DB_PASSWORD", "postgres");
    let calls = json!([{"tool": "shell", "command": format!("{code} > by-agent")}]);
    project
        .run_scripted(json!({"work": {"calls": calls, "reply": "Done."}}))
        .fails_at("gate", "exit_code");
    project.write("open", "");
    project.resume().succeeds();
    for file in ["by-author", "by-agent"] {
        assert_eq!(project.read(file).trim_end(), &code["echo ".len()..]);
    }
}

#[test]
fn a_command_with_a_real_password_is_refused_wherever_it_is_written() {
    let command = format!("psql postgres://shop:{SECRET}@db");
    let projects = [
        Project::of_commands(&format!("a [script=\"{command}\"]; start -> a -> exit")),
        Project::agent(&format!("tool_hooks.pre=\"{command}\"")),
        Project::agent("").configured(json!({"tools": [{"name": "sql", "command": command}]})),
        Project::agent("").configured(json!({"workspace": {"setup": command}})),
    ];
    for project in projects {
        let ran = project.orchestra("run p.dot --simulate");
        assert!(
            !ran.exits(2).says("holds the value of a key").says("pass_env").stderr.contains(SECRET)
        );
    }
}

#[test]
fn a_password_in_the_configuration_is_not_recorded_and_resume_reads_it_again() {
    let address = format!("db://shop:{SECRET}@db");
    let args = json!(["-c", "cat > /dev/null; printf %s \"$0\" > got; echo Done.", address]);
    let project = Project::with(
        r#"gate [shape=parallelogram, script="test -e open"]; a [prompt=Go]; start -> gate -> a -> exit"#,
    )
    .on_cli_agent("mine", json!({"command": "sh", "args": args}));
    let first = project.run();
    assert!(!record(&project, first.fails_at("gate", "exit_code")).contains(SECRET));
    project.sh("touch open; mv orchestra.yaml away");
    project.resume().exits(2).says("cli_agents.mine.args.2").says("--config");
    project.sh("mv away orchestra.yaml");
    assert!(!record(&project, project.resume().succeeds()).contains(SECRET));
    assert_eq!(project.read("got"), address);
}

#[test]
fn a_diff_shows_no_secret_and_no_value_of_a_dot_env() {
    let project = Project::of_commands(
        r#"workspace=worktree; a [script="cp ~/{{ word }} .env.live; test {{ word }} = one || cp ~/text notes"]
        start -> a -> exit"#,
    )
    .file("../one", "SOMETHING=made-up-one-1\nPORT=1\n")
    .file("../two", "SOMETHING=made-up-two-2\nPORT=2\n")
    .file("../text", format!("{SECRET} db://a:made-up-3@b\n"))
    .env("A_TOKEN", SECRET)
    .in_git();
    let [a, b] =
        ["one", "two"].map(|word| project.orchestra(&format!("run p.dot --json word={word}")));
    let diff = project.orchestra(&format!("diff {} {} --json", a.id(), b.id()));
    diff.exits(0).prints("+PORT=2").prints("+[redacted] db://a:[redacted]@b");
    assert!(!diff.stdout.contains("made-up"), "{}", diff.stdout);
}
