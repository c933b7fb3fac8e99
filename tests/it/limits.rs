//! Input past a stated limit is refused with its reason, within a small machine's memory.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::json;

use crate::support::{Project, Ran};

const MIB: usize = 1024 * 1024;

fn capped(project: &Project, arguments: &str) -> Ran {
    within(512, project, arguments)
}

/// The limit on CPU time only turns a hang into a failure.
fn within(mib: usize, project: &Project, arguments: &str) -> Ran {
    project.bash(&format!("ulimit -c 0 -d {} -t 120 && orchestra {arguments}", mib * 1024))
}

#[track_caller]
fn is_invalid(statements: &str, why: &str) {
    capped(&Project::with(statements), "validate p.dot").exits(2).says(why);
}

fn names(count: usize, between: &str) -> String {
    (0..count).map(|n| format!("n{n}")).collect::<Vec<_>>().join(between)
}

#[test]
fn a_huge_file_of_any_kind_is_not_read_to_its_end() {
    let cases = [
        ("p.dot", "", "run p.dot", 16),
        ("orchestra.yaml", "", "run p.dot", 16),
        ("big.md", r#"system_prompt="@big.md""#, "run p.dot", 16),
        ("big.yaml", "agent.role=big.yaml", "run p.dot", 16),
        ("big.dot", "pipeline=big.dot", "run p.dot", 16),
        ("s.yaml", "", "run p.dot --script s.yaml", 64),
        ("p.test.yaml", "", "test p.test.yaml", 64),
    ];
    for (name, attributes, command, limit) in cases {
        let project = Project::agent(attributes);
        // Sparse, so it takes no room.
        File::create(project.path(name)).unwrap().set_len(8 << 30).unwrap();
        capped(&project, command).exits(2).says(name).says(&format!("larger than {limit} MiB"));
    }
    let project = Project::of_commands(
        r#"a [script="head -c 17000000 /dev/zero > \"$ORCHESTRA_STATUS_FILE\""]; start -> a -> exit"#,
    );
    capped(&project, "run p.dot --json").fails_at("a", "status_file").says("at most 16 MiB");
}

#[test]
fn nor_is_an_endless_one() {
    let project = Project::agent("");
    for endless in ["/dev/zero", "<(yes '# more')"] {
        for (command, limit) in
            [("run", 16), ("run p.dot --config", 16), ("run p.dot --script", 64)]
        {
            let ran = capped(&project, &format!("{command} {endless}"));
            ran.exits(2).says(&format!("larger than {limit} MiB"));
        }
    }
    // Files that are sought must be plain ones, so nothing waits for a pipe's writer.
    let project = Project::agent(r#"system_prompt="@pipe.md""#);
    project.bash("mkfifo pipe.md .env orchestra.yaml p.test.yaml").exits(0);
    capped(&project, "run p.dot").exits(2).says("cannot find `pipe.md`");
    capped(&project, "test p.test.yaml").exits(2).says("no test at");
}

#[test]
fn a_graph_has_limits() {
    is_invalid(&"{".repeat(MIB), "at most 100 levels of nesting");
    is_invalid(&names(100_001, " "), "100,000 nodes");
    is_invalid(&format!("{{{0}}} -> {{{0}}}", names(1001, " ")), "1,000,000 edges");
    let defaults = format!("node [{}=1]", names(3000, "=1 "));
    is_invalid(&format!("{defaults} {}", names(5000, " ")), "128 MiB of attributes");
    let project = Project::with(&format!("node [prompt=\"@big.md\"] {}", names(1000, " ")));
    capped(&project.file("big.md", "x".repeat(4 * MIB)), "validate p.dot")
        .exits(2)
        .says("128 MiB of attributes");
    let children = (0..1100).map(|n| format!("n{n} [pipeline=n{n}]\n")).collect::<String>();
    let project = Project::with(&format!("{children} start -> {} -> exit", names(1100, "->")));
    (0..1100).for_each(|n| project.write(&format!("n{n}.dot"), "digraph { start -> exit }"));
    capped(&project, "validate p.dot").exits(2).says("too many child pipelines");
}

#[test]
fn a_long_statement_is_refused_before_it_is_read_whole() {
    is_invalid(&"a,".repeat(7 * MIB), "100,000 nodes in a list");
    is_invalid(&"a->".repeat(5 * MIB), "100,000 nodes in a chain");
    is_invalid(&format!("a [{}]", "b=1 ".repeat(3 * MIB)), "10,000 attributes in a list");
    let statements: String = (0..50_002).map(|n| format!("a [k{n}=1]")).collect();
    is_invalid(&statements, "50,000 different attribute names");
    is_invalid(&format!("{}=1", names(10_001, "=1 ")), "10,000 attributes");
    is_invalid(&format!("a [b={}\"\"]", "\"\"+".repeat(5 * MIB)), "1,000,000 of `+` and `<`");
}

#[test]
fn what_a_short_pipeline_multiplies_is_counted() {
    let all_pairs = format!("{{{0}}} -> {{{0}}}\n", names(990, " "));
    let label = "x".repeat(20_000);
    is_invalid(&format!("edge [label={label}] {all_pairs}"), "128 MiB of attributes");

    let project =
        Project::empty().file("p.dot", format!("strict digraph {{ {} }}", all_pairs.repeat(500)));
    capped(&project, "validate p.dot").exits(2).says("1,000,000 edges");

    let patterns = "x matches '\\w{100}'";
    is_invalid(
        &format!("edge [condition=\"{patterns}\"] {}", names(1000, "->")),
        "128 MiB of attributes",
    );
}

#[test]
fn a_pipeline_shares_its_limits_with_its_children() {
    let with_children = |child: String| {
        let children: String = (0..40).map(|n| format!("n{n} [pipeline=n{n}]\n")).collect();
        let project = Project::with(&format!("{children} start -> {} -> exit", names(40, "->")));
        for n in 0..40 {
            project.write(&format!("n{n}.dot"), &child);
        }
        capped(&project, "validate p.dot")
    };
    let chain = format!("start -> {} -> exit", names(50, "->"));
    with_children(format!("digraph {{ node [description=\"{}\"] {chain} }}", "x".repeat(MIB)))
        .exits(2)
        .says("128 MiB of attributes");
    with_children("x".repeat(2 * MIB)).exits(2).says("64 MiB of children");
}

#[test]
fn so_have_the_languages_inside_it() {
    let conditions = [
        ("(".repeat(50_000), "more than 100 parentheses"),
        ("!".repeat(MIB) + "a", "more than 1,000,000 of"),
        ("a matches '((a{1000}){1000}){1000}'".into(), "exceeds size limit"),
    ];
    for (condition, why) in conditions {
        is_invalid(&format!("start -> exit [condition=\"{condition}\"]"), why);
    }
    let product = format!("{} {{ {} }}", names(5000, ","), "model: x;".repeat(5000));
    for (sheet, why) in [(product, "more than 256 MiB"), ("*{".repeat(MIB), "1,000,000 selectors")]
    {
        is_invalid(&format!("model_stylesheet=\"{sheet}\"; start -> exit"), why);
    }
    let schema = "[".repeat(100_000);
    is_invalid(&format!("a [output_schema=\"{schema}\"]; start -> a -> exit"), "recursion limit");
}

#[test]
fn yaml_cannot_nest_or_multiply_without_end() {
    let level = |n: usize| format!("a{n}: &a{n} [{}],", format!("*a{},", n - 1).repeat(9));
    let cases = [
        (format!("{{a0: &a0 x, {}}}", (1..30).map(level).collect::<String>()), "250,000"),
        (format!("{{a: [{}]}}", "x,".repeat(260_000)), "250,000"),
        (format!("{{a: [&a {}{}]}}", "x".repeat(MIB), ", *a".repeat(5000)), "aliases are written"),
        ("{a: ".repeat(100) + &"}".repeat(100), "more than 64 levels"),
        ("{a: ".repeat(100_000), "more than 64 levels"),
    ];
    for (value, why) in cases {
        let script = format!("nodes:\n a:\n  calls:\n  - tool: shell\n    args: {value}");
        let project = Project::agent("").file("s.yaml", script);
        capped(&project, "run p.dot --script s.yaml").exits(2).says("s.yaml:5").says(why);
    }
    let many = format!("nodes:\n a:\n  - &same Fine\n{}", "  - *same\n".repeat(500));
    capped(&Project::agent("").file("s.yaml", many), "run p.dot --script s.yaml").exits(0);
}

#[test]
fn nor_can_a_dot_env() {
    let line = |n: usize| format!("A{n}={}\n", format!("${{A{}}}", n - 1).repeat(9));
    let bomb = format!("A0=x\n{}", (1..30).map(line).collect::<String>());
    let project = Project::agent("").file(".env", bomb);
    capped(&project, "run p.dot --simulate").exits(2).says(".env stand for more than 128 MiB");
    let long = format!("CERTIFICATE={}\n{}", "x".repeat(100_000), "A=$HOME\n".repeat(2000));
    capped(&project.file(".env", long), "run p.dot --simulate").exits(0);
}

#[test]
fn a_template_that_blows_up_fails_its_step() {
    let repeating = |count: u32, value: &str| {
        let each =
            format!("{{% for _ in range({count}) %}}{{% set n.v = {value} %}}{{% endfor %}}");
        format!("{{% set n = namespace(v='x') %}}{each}{{{{ n.v }}}}")
    };
    let (too_much, too_deep) = ("does too much work", "nested too deeply");
    let cases = [
        ("{{ 'x' * 9000000000 }}".into(), too_much),
        (format!("{{% for _ in range(99999) %}}{}{{% endfor %}}", "x".repeat(100_000)), too_much),
        ("{{ [[1]] | tojson(indent=2000000000) }}".into(), too_much),
        ("{{ ('a,' * 45000000) | split(',') | length }}".into(), too_much),
        ("$goal ".repeat(100_000), too_much),
        (repeating(99, "n.v ~ n.v"), too_much),
        (repeating(99, "[n.v, n.v]"), too_much),
        (repeating(600, "[n.v]"), too_deep),
        (repeating(100_000, "[n.v]"), too_deep),
        (repeating(100_000, "{'a': n.v}"), too_deep),
        (repeating(100_000, "(n.v,)"), too_deep),
        (repeating(100_000, "[n.v][:1]"), too_deep),
        (repeating(100_000, "[n.v] | chain([])"), too_deep),
        (repeating(100_000, "namespace(v=n.v)"), too_deep),
        (repeating(100_000, "cycler([n.v])"), too_deep),
        (repeating(1, "n"), too_deep),
        (
            format!("{{% set v = 1 %}}{}", "{% set v = [[[[[[[[[[v]]]]]]]]]] %}".repeat(3000)),
            too_deep,
        ),
        (
            format!(
                "{{% macro f(v) %}}{{{{ f({}v{}) }}}}{{% endmacro %}}{{{{ f(1) }}}}",
                "[".repeat(30),
                "]".repeat(30)
            ),
            too_deep,
        ),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}".into(), "recursion limit"),
    ];
    for (template, why) in cases {
        let goal = "x".repeat(100_000);
        let project = Project::with(&format!(
            "goal={goal}; a [shape=diamond, set.x=\"{template}\"]; start -> a -> exit"
        ));
        // The buffer for 320 MB of output doubles to 512 MiB.
        within(768, &project, "run p.dot --json").fails_at("a", "template").says(why);
    }
    let deepest = repeating(500, "[n.v]");
    let project =
        Project::with(&format!("a [shape=diamond, set.x=\"{deepest}\"]; start -> a -> exit"));
    capped(&project, "run p.dot").exits(0);
}

#[test]
fn a_template_too_deep_to_parse_is_plain_text() {
    let blocks = "{% if 1 %}".repeat(10_000) + &"{% endif %}".repeat(10_000);
    let tag = |inside: String| format!("{{{{ {inside}1 }}}}");
    let sum = "1 + ".repeat(200_000);
    let templates = [
        blocks,
        tag("(".repeat(200)),
        tag("(".repeat(20_000)),
        tag(sum.clone()),
        tag(format!("'}}}}' + {sum}")),
        format!("{{{{ {sum}1"),
        format!("{{% if 1 %}}{}", "{%elif 1%}".repeat(20_000)),
    ];
    for template in templates {
        let project = Project::agent(&format!("system_prompt=\"{template}\""));
        capped(&project, "run p.dot --simulate").exits(0).says("not valid Jinja");
    }
}

#[test]
fn json_too_deep_to_read_is_no_verdict() {
    let reply = format!("{{\"outcome\": \"success\", \"a\": {}", "[".repeat(100_000));
    let project = Project::agent("goal_gate=true");
    project.write("s.yaml", json!({"nodes": {"a": reply}}).to_string());
    capped(&project, "run p.dot --script s.yaml --json").fails_at("a", "no_verdict");
}

/// A provider that sends `first`, and then `again` for as long as anyone listens.
fn asking_without_end(api: &str, status: u16, first: &'static str, again: String) -> Ran {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let _ = write!(stream, "HTTP/1.1 {status} Status\r\nconnection: close\r\n\r\n{first}");
            while stream.write_all(again.as_bytes()).is_ok() {}
        }
    });
    let provider = json!({
        "api": api,
        "settings": {"api_base": address, "retries": 0},
        "models": {"smart": "m", "worker": "m", "cheap": "m"},
    });
    let config = json!({"providers": {"default": "test", "test": provider}});
    capped(&Project::asking(config), "run p.dot --json")
}

fn event(event: serde_json::Value) -> String {
    format!("data: {event}\n\n")
}

#[track_caller]
fn is_left(api: &str, first: &'static str, again: String) {
    let ran = asking_without_end(api, 200, first, again);
    ran.fails_at("ask", "token_limit").says("a reply that does not end");
}

#[test]
fn a_provider_that_never_stops_is_left() {
    let block = json!({"type": "content_block_start", "content_block": {"a": 1}});
    is_left("anthropic", "", event(block).repeat(100));
    asking_without_end("openai-chat", 400, "", "x".repeat(MIB)).fails_at("ask", "bad_request");
    let deep = format!("data: {}\n\n", "[".repeat(100_000));
    asking_without_end("openai-chat", 200, "", deep).fails_at("ask", "network");
}

#[test]
#[ignore = "reads 512 MiB, which is slow in a debug build"]
fn so_is_one_that_sends_text_without_end() {
    let text = "x".repeat(MIB);
    let delta = json!({"type": "response.output_text.delta", "delta": text});
    is_left("openai-responses", "", event(delta));
    is_left("openai-chat", "data: ", text);
}

#[test]
#[ignore = "reads 192 MiB, which is slow in a debug build"]
fn so_is_a_cli_agent() {
    // More than the limit and no more, so that a fault here cannot fill the disk.
    let line = "head -c 80000000 /dev/zero | tr '\\0' x";
    let pieces = r#"yes "{\"type\":\"message\",\"role\":\"assistant\",\"content\":\"$(printf %0100000d)\"}" | head -800"#;
    for (adapter, script) in [(None, line), (Some("codex"), line), (Some("gemini"), pieces)] {
        let agent = json!({"adapter": adapter, "command": "bash", "args": ["-c", script, "--"]});
        let project = Project::agent("cli_agent=mine")
            .file("orchestra.yaml", json!({"cli_agents": {"mine": agent}}).to_string());
        capped(&project, "run p.dot --json").fails_at("a", "token_limit").says("more than 64 MiB");
    }
}
