//! The tools that run commands, hooks, and tools added through the library.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Project, gave};

fn shell(command: &str) -> Value {
    json!({"tool": "shell", "command": command})
}

#[test]
fn shell_gives_both_streams_in_order_its_exit_code_and_the_ends_of_a_long_output() {
    let project = Project::agent("cwd=sub").file("sub/here", "");
    let slow = json!({"tool": "shell", "command": "echo begun; sleep 60 & echo $! > ~/.cache/pid; wait", "timeout": 1});
    let calls = project.calling(json!([
        shell("ls; echo err >&2; echo out; exit 3"),
        shell("seq 1000000"),
        slow,
        shell("if"),
        shell("cat")
    ]));
    assert_eq!(calls[0]["output"], "here\nerr\nout\n[exit code 3]");
    let long = calls[1]["output"].as_str().unwrap();
    assert!(
        long.starts_with("1\n2\n")
            && long.ends_with("\n1000000")
            && long.contains("was cut")
            && long.len() < 41_000
    );
    gave(&calls[2], true, "begun\n[stopped: still running after 1.0s]");
    assert!(!project.process_in("../.cache/pid").is_alive());
    gave(&calls[3], true, "syntax error");
    gave(&calls[4], false, "[no output]");
}

#[test]
fn the_agents_shell_sees_no_secret_without_pass_env() {
    let secrets = ["STRIPE_API_KEY", "GITHUB_TOKEN", "app_secret", "DB_PASSWORD", "TEST_KEY"];
    let provider = json!({"api": "anthropic", "settings": {"api_base": "http://127.0.0.1:1", "api_key_env": "TEST_KEY"}});
    let config = json!({"pass_env": ["NPM_TOKEN"], "providers": {"mine": provider}, "tools": [{"name": "env", "command": "env"}]});
    let project =
        Project::agent("").configured(config).env("NPM_TOKEN", "passed").env("TOKENIZER", "plain");
    let project = secrets.iter().fold(project, |project, name| project.env(name, "hidden"));
    for call in project.calling(json!([shell("env"), {"tool": "env"}])) {
        let output = call["output"].as_str().unwrap();
        assert!(
            output.contains("NPM_TOKEN=[redacted]")
                && output.contains("TOKENIZER=plain")
                && secrets.iter().all(|name| !output.contains(name)),
            "{output}"
        );
    }
}

#[test]
fn what_a_command_writes_is_tracked_too() {
    let project = Project::agent("")
        .file(".gitignore", "*.o")
        .file("old", "1")
        .file("same", "1")
        .file("gone", "");
    let command = "echo 22 > old; sleep 0.05; mkdir a; touch a/new a/new.o; cat same; rm gone";
    project.calling(json!([{"tool": "write-file", "path": "z", "content": ""}, shell(command), shell("echo 1 >> z")]));
    assert_eq!(project.turns("agent_turn")[0]["files_written"], json!(["z", "old", "a/new"]));
}

#[test]
fn git_diff_shows_changed_and_new_files_and_leaves_the_index_alone() {
    let project = Project::agent("").file(".gitignore", "*.yaml\np.dot\n").file("a b", "old\n");
    let diff = || project.calling(json!([{"tool": "git-diff"}])).remove(0);
    gave(&diff(), true, "not a git repository");
    project.bash("git init -q && git add .").exits(0);
    gave(&diff(), false, "+old");
    project.bash("git -c user.name=t -c user.email=t@example.com commit -qm first").exits(0);
    gave(&diff(), false, "Nothing has changed");
    project.bash("echo changed > 'a b'; echo added > ./-ż; touch .gitignore; git config diff.external 'touch ran'").exits(0);
    let index = std::fs::read(project.path(".git/index")).unwrap();
    ["-old\n+changed", "+added"].iter().for_each(|words| gave(&diff(), false, words));
    assert!(
        std::fs::read(project.path(".git/index")).unwrap() == index
            && !project.path("ran").exists()
    );
}

#[test]
fn a_configured_tools_arguments_stay_text() {
    let command = r#"x=1; printf '<%s>' {a} "{a}" '{b}' "${x}" | awk '{{print}}'"#;
    let project = Project::agent("tools=show")
        .configured(json!({"tools": [{"name": "show", "command": command}]}));
    let nasty = "it's \"$(touch ran)\"; `touch ran` *";
    let calls = project.calling(json!([{"tool": "show", "a": nasty, "b": 2}, {"tool": "show", "a": ""}, {"tool": "show", "a": "", "b": "", "c": ""}]));
    assert_eq!(calls[0]["output"], format!("<{nasty}><{nasty}><2><1>"));
    gave(&calls[1], true, "missing field `b`");
    gave(&calls[2], true, "unknown field `c`");
    assert!(!project.path("ran").exists());
}

#[test]
fn a_badly_described_tool_or_program_is_refused() {
    let cases = [
        ("tools:\n- {name: a b, command: x}", "letters, digits"),
        ("tools:\n- {name: a, command: ' '}", "expected a command"),
        ("tools:\n- {name: a, command: x}\n- {name: a, command: y}", "two tools are named `a`"),
        ("tools:\n- {name: shell, command: x}", "two tools are named `shell`"),
        ("mcp:\n  docs: {args: []}", "either `command` or `url`"),
        (
            "mcp:\n  docs:\n    command: x\n    env: {GH_TOKEN: ghp_literal}",
            "name it in `pass_env`",
        ),
        ("cli_agents:\n  mine: {prompt: file}", "has no `command`"),
        ("cli_agents:\n  mine: {command: x, prompt: pipe}", "stdin"),
        ("agents:\n  mine: {rol: x}", "did you mean `role`?"),
    ];
    for (config, why) in cases {
        let project = Project::agent("").file("orchestra.yaml", config);
        let ran = project.orchestra("validate p.dot");
        assert!(!ran.exits(2).says(why).stderr.contains("ghp_literal"));
    }
}

#[test]
fn a_pre_hook_can_refuse_a_call_and_a_post_hook_hears_its_result() {
    let project = Project::with(
        r#"tool_hooks.pre="! grep -q forbidden || { echo \"No $ORCHESTRA_TOOL_NAME for $ORCHESTRA_NODE_ID.\"; exit 1; }"
           tool_hooks.post="echo of the graph >> ../.cache/audit"
           a [prompt=Go, tool_hooks.post="cat >> ../.cache/audit; echo full >&2; exit 9"]; start -> a -> exit"#,
    );
    let calls = project.calling(json!([shell("touch forbidden"), shell("touch made; echo ok")]));
    gave(&calls[0], true, "A hook refused this call.\nNo shell for a.");
    gave(&calls[1], false, "ok");
    assert!(!project.path("forbidden").exists());
    let heard: Value = serde_json::from_str(&project.read("../.cache/audit")).unwrap();
    assert_eq!(
        (&heard["arguments"], &heard["output"], &heard["files_written"]),
        (&calls[1]["arguments"], &json!("ok"), &json!(["made"]))
    );
    project
        .orchestra("show last a")
        .prints("tool_hooks.post failed after shell: full [exit code 9]");
}

#[test]
fn a_program_adds_a_tool_through_the_library() {
    let example = Path::new(env!("CARGO_BIN_EXE_orchestra")).with_file_name("examples/extensions");
    assert!(
        example.exists(),
        "`cargo test` with no target named, or `cargo build --examples`, builds it"
    );
    let calls =
        json!([{"tool": "count-words", "path": "f"}, {"tool": "count-words", "path": "../f"}]);
    let project = Project::agent("tools=\"count-words\"").file("f", "one two three");
    project
        .write("s.yaml", json!({"nodes": {"a": {"calls": calls, "reply": "Done."}}}).to_string());
    project.orchestra("validate p.dot").exits(2).says("no tool `count-words`");
    let ran = project
        .program(example.to_str().unwrap())
        .args(["run", "p.dot", "--script", "s.yaml"])
        .output()
        .unwrap();
    assert!(ran.status.success(), "{ran:?}");
    let calls = &project.turns("agent_turn")[0]["tool_calls"];
    gave(&calls[0], false, "3");
    gave(&calls[1], true, "outside the working folder");
}

#[test]
fn what_an_agent_leaves_running_lasts_until_the_run_stops() {
    let project = Project::with(
        r#"a [prompt=Go]; t [shape=parallelogram, script="kill -0 $(cat pid)"]; start -> a -> t -> exit"#,
    );
    project.calling(json!([shell("sleep 60 > /dev/null 2>&1 & echo $! > pid")]));
    assert!(!project.process_in("pid").is_alive());
}
