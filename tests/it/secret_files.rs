//! A model sees files with their secrets masked, and no mask replaces a real value.

use serde_json::{Value, json};

use crate::secrets::{SECRET, pem};
use crate::support::fake_cli::Cli;
use crate::support::{Project, gave};

fn dot_env() -> String {
    format!(
        "# Mail\r\nexport MAIL_TOKEN='{SECRET}'\r\nPORT=3000\r\nSTAGE=production\r\n\
         TENANT=made-up-tenant\r\nDATABASE_URL=postgres://shop:made-up-pw-2@db/shop\r\n"
    )
}

const MASKED: &str = "# Mail\nexport MAIL_TOKEN='[redacted]'\nPORT=3000\nSTAGE=production\n\
    TENANT=[redacted]\nDATABASE_URL=[redacted]\n";

fn with_dot_env() -> Project {
    Project::agent("").file(".env", dot_env())
}

fn write(path: &str, content: &str) -> Value {
    json!({"tool": "write-file", "path": path, "content": content})
}

fn edit(path: &str, old: &str, new: &str) -> Value {
    json!({"tool": "edit-file", "path": path, "old_text": old, "new_text": new})
}

fn shell(command: &str) -> Value {
    json!({"tool": "shell", "command": command})
}

fn overwrite(path: &str, content: &str) -> Value {
    shell(&format!("cat > {path} <<'END'\n{content}END"))
}

#[test]
fn the_file_tools_show_a_dot_env_with_its_values_masked() {
    let project = with_dot_env()
        .file("api/.env.local", format!("TLS_KEY=\"{}\"\nmade-up-stray-line\nA=1\n", pem()))
        .file(".env.example", "HOST=db.example.invalid\n");
    project.sh("ln -s .env link");
    let read = |path| json!({"tool": "read-file", "path": path});
    let calls = project.calling(json!([
        read(".env"),
        read("link"),
        read("api/.env.local"),
        read(".env.example"),
        {"tool": "search-code", "pattern": "^TENANT|made-up-[t]", "path": ".env"},
    ]));
    let numbered: Vec<_> =
        MASKED.lines().zip(1..).map(|(line, n)| format!("{n}\t{line}")).collect();
    assert_eq!([&calls[0]["output"], &calls[1]["output"]], [&json!(numbered.join("\n")); 2]);
    assert_eq!(calls[2]["output"], "1\tTLS_KEY=\"[redacted]\"\n2\t[redacted]\n3\tA=1");
    gave(&calls[3], false, "HOST=db.example.invalid");
    assert_eq!(calls[4]["output"], ".env:5:TENANT=[redacted]");
}

#[test]
fn a_rewritten_dot_env_keeps_its_values() {
    let rewritten = format!("DEBUG=1\n{MASKED}");
    let through_a_script = format!("printf %s \"{rewritten}\" > .env\n");
    let ways = [
        json!([write(".env", &rewritten)]),
        json!([overwrite(".env", &rewritten)]),
        json!([write("fix.sh", &through_a_script), shell("sh fix.sh; exit 3")]),
        json!([shell("rm .env"), write(".env", &rewritten)]),
        json!([shell(": > .env"), overwrite(".env", &rewritten)]),
    ];
    for calls in ways {
        let project = with_dot_env();
        project.calling(calls.clone());
        assert_eq!(
            project.read(".env"),
            format!("DEBUG=1\n{}", dot_env().replace('\r', "")),
            "{calls}"
        );
    }
}

#[test]
fn a_value_follows_its_variable_when_lines_move_change_or_go() {
    let project = with_dot_env();
    let rewritten =
        "DATABASE_URL=postgres://shop:[redacted]@other/shop\nMAIL_TOKEN=\"[redacted]\"\n";
    project.calling(json!([
        write(".env", rewritten),
        edit(".env", "MAIL_TOKEN=\"[redacted]\"", "POST_TOKEN=\"[redacted]\"")
    ]));
    let wanted =
        format!("DATABASE_URL=postgres://shop:made-up-pw-2@other/shop\nPOST_TOKEN=\"{SECRET}\"\n");
    assert_eq!(project.read(".env"), wanted);
}

#[test]
fn an_edit_may_quote_a_mask() {
    let project = with_dot_env();
    let calls = project.calling(json!([
        edit(".env", "TENANT=[redacted]\n", "TENANT=[redacted]\nDEBUG=1\n"),
        edit(".env", "shop:[redacted]@db/", "shop:[redacted]@other/"),
    ]));
    gave(&calls[1], false, "Changed 1 place");
    let wanted =
        dot_env().replace("tenant\r\n", "tenant\r\nDEBUG=1\r\n").replace("@db/", "@other/");
    assert_eq!(project.read(".env"), wanted);
}

#[test]
fn a_key_of_several_lines_comes_back_from_either_way_of_showing_it() {
    let lines = "-----BEGIN PRIVATE KEY-----\n[redacted]\n[redacted]\n-----END PRIVATE KEY-----";
    for shown in ["[redacted]", lines] {
        let project = Project::agent("").file(".env", format!("TLS_KEY=\"{}\"\n", pem()));
        project.calling(json!([write(".env", &format!("A=1\nTLS_KEY=\"{shown}\"\n"))]));
        assert_eq!(project.read(".env"), format!("A=1\nTLS_KEY=\"{}\"\n", pem()));
    }
}

#[test]
fn a_mask_that_stands_for_nothing_known_never_replaces_a_value() {
    let project = with_dot_env();
    let unclear = "ONE=[redacted]\nTWO=[redacted]\n";
    let calls = project.calling(json!([
        write(".env", unclear),
        overwrite(".env", unclear),
        write("new", unclear)
    ]));
    gave(&calls[0], true, "would lose a secret");
    gave(&calls[1], false, "the change to .env was undone");
    gave(&calls[2], false, "Line 1 has the text [redacted]");
    assert_eq!([project.read(".env"), project.read("new")], [dot_env(), unclear.to_owned()]);
}

#[test]
fn any_other_file_keeps_its_secrets_when_it_is_rewritten() {
    let section = |name: &str, password: &str| format!("{name}:\n  url: db://shop:{password}@db\n");
    let rest = |key: &str| format!("key: {key}\nmask: [redacted]\n");
    let old = section("test", "pw1") + &section("live", "pw2") + &rest(SECRET);
    let swapped =
        section("live", "[redacted]") + &section("test", "[redacted]") + &rest("[redacted]");
    let by_shell = shell(&format!("cd config && cat > app.yaml <<'END'\n{swapped}END"));
    for call in [write("config/app.yaml", &swapped), by_shell] {
        let project = Project::agent("").file("config/app.yaml", &old).env("A_TOKEN", SECRET);
        project.calling(json!([call]));
        let wanted = section("live", "pw2") + &section("test", "pw1") + &rest(SECRET);
        assert_eq!(project.read("config/app.yaml"), wanted);
    }
}

#[test]
fn a_dot_env_that_a_cli_agent_rewrites_gets_its_values_back() {
    let script = format!("cat > /dev/null; printf %s \"{MASKED}\" > api/.env; echo Done.");
    let project = Project::agent("sandbox=off").file("api/.env", dot_env());
    let project =
        project.on_cli_agent(Cli::Plain.name(), json!({"command": "sh", "args": ["../agent.sh"]}));
    project.write("../agent.sh", script);
    project.run().succeeds().says("the real values are back in api/.env");
    assert_eq!(project.read("api/.env"), dot_env().replace('\r', ""));
}

#[test]
fn values_are_not_restored_through_a_link_that_leaves_the_folder() {
    let project = with_dot_env().file("../outside", MASKED);
    project.calling(json!([shell("ln -sf ../outside .env")]));
    assert_eq!(project.read("../outside"), MASKED);
}
