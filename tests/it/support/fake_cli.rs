//! A fake CLI agent, which runs a prepared script each time and saves its input and arguments. Its
//! events have the same format as the real agents', which `live/agents.rs` tests in the same way.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::Project;
use super::provider::{VERDICT_REQUEST, with_verdict};

const PROGRAM: &str = r#"#!/usr/bin/env bash
here=$(dirname "$0")
n=$(find "$here" -name 'input.*' | wc -l)
cat > "$here/input.$((n))"
printf '%s\n' "$@" > "$here/arguments.$((n))"
[ -e "$here/run.$((n))" ] && . "$here/run.$((n))" && exit
[ -e "$here/run.$((n))" ] || . "$here/run.last"
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cli {
    Claude,
    Codex,
    Gemini,
    /// A program with no adapter.
    Plain,
}

pub const ADAPTED: [Cli; 3] = [Cli::Claude, Cli::Codex, Cli::Gemini];

/// A command that prints these events.
pub fn printing(events: &[Value]) -> String {
    let lines: Vec<_> = events.iter().map(Value::to_string).collect();
    format!("cat <<'END'\n{}\nEND\n", lines.join("\n"))
}

impl Cli {
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Plain => "mine",
        }
    }

    pub fn begins(self) -> String {
        printing(&[match self {
            Self::Claude => json!({"type": "system", "subtype": "init", "session_id": "s1"}),
            Self::Codex => json!({"type": "thread.started", "thread_id": "s1"}),
            Self::Gemini => json!({"type": "init", "session_id": "s1"}),
            Self::Plain => return String::new(),
        }])
    }

    /// A script that prints the session's `nth` answer, from 1. Each costs 1,000 input and 50
    /// output tokens. Like a real model, it adds a verdict if its input asks for one.
    pub fn answers(self, text: &str, nth: u32) -> String {
        let [if_asked, otherwise] =
            [&with_verdict(text), text].map(|it| self.answers_only(it, nth));
        format!(
            "if grep -q '{VERDICT_REQUEST}' \"$here\"/input.*; then\n{if_asked}else\n{otherwise}fi\n"
        )
    }

    pub fn answers_only(self, text: &str, nth: u32) -> String {
        let (input, output) = (1000 * nth, 50 * nth);
        let events = match self {
            Self::Claude => vec![json!({
                "type": "result", "subtype": "success", "is_error": false, "result": text,
                "total_cost_usd": 0.25 * f64::from(nth), "usage": {"input_tokens": 1000, "output_tokens": 50},
                "modelUsage": {"m": {"inputTokens": input, "outputTokens": output}},
            })],
            Self::Codex => vec![
                json!({"type": "item.completed", "item": {"id": "i", "type": "agent_message", "text": text}}),
                json!({"type": "turn.completed", "usage": {"input_tokens": input, "output_tokens": output}}),
            ],
            Self::Gemini => vec![
                json!({"type": "message", "role": "assistant", "content": text, "delta": true}),
                json!({"type": "result", "status": "success", "stats": {"input_tokens": 1000, "output_tokens": 50}}),
            ],
            Self::Plain => return format!("cat <<'END'\n{text}\nEND\n"),
        };
        self.begins() + &printing(&events)
    }

    pub fn fails(self, status: u16, message: &str) -> String {
        let (event, code) = match self {
            Self::Claude => (
                json!({"type": "result", "subtype": "success", "is_error": true, "api_error_status": status, "result": message}),
                1,
            ),
            Self::Codex => (
                json!({"type": "turn.failed", "error": {"message": format!("unexpected status {status}: {message}")}}),
                1,
            ),
            Self::Gemini => (
                json!({"type": "result", "status": "error", "error": {"message": message}}),
                status % 256,
            ),
            Self::Plain => return format!("cat >&2 <<'END'\n{message}\nEND\nexit 1"),
        };
        format!("{}{}exit {code}", self.begins(), printing(&[event]))
    }

    /// A script that prints a call of the agent's shell tool, and its result.
    pub fn uses_a_tool(self, id: &str) -> String {
        let input = json!({"command": "make"});
        printing(&match self {
            Self::Claude => vec![
                json!({"type": "assistant", "message": {"id": id, "usage": {"input_tokens": 700}, "content": [{"type": "tool_use", "id": id, "name": "Bash", "input": input}]}}),
                json!({"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": id, "content": "made"}]}}),
            ],
            Self::Codex => vec![
                json!({"type": "item.completed", "item": {"id": id, "type": "command_execution", "command": "make", "aggregated_output": "made", "status": "completed"}}),
            ],
            _ => vec![
                json!({"type": "tool_use", "tool_name": "run_shell_command", "tool_id": id, "parameters": input}),
                json!({"type": "tool_result", "tool_id": id, "status": "success", "output": "made"}),
            ],
        })
    }
}

impl Project {
    /// Makes the fake agent every step's backend. `runs` has one script for each run of the agent,
    /// and the last repeats.
    pub fn faking(self, cli: Cli, runs: &[String]) -> Self {
        self.faking_with(cli, runs, json!({}))
    }

    /// Like [`Self::faking`], with more keys for the agent's entry in `cli_agents`.
    pub fn faking_with(self, cli: Cli, runs: &[String], mut entry: Value) -> Self {
        self.write("../fake/agent", PROGRAM);
        std::fs::set_permissions(self.path("../fake/agent"), PermissionsExt::from_mode(0o755))
            .unwrap();
        for (at, script) in runs.iter().enumerate() {
            let name = if at + 1 == runs.len() { "last".to_owned() } else { at.to_string() };
            self.write(&format!("../fake/run.{name}"), script);
        }
        entry["command"] = "../fake/agent".into();
        // The fake saves its input in its own folder, which only the user's file can let it write.
        let writable = entry["writable"].as_array().cloned().unwrap_or_default();
        entry["writable"] = [writable, vec!["../fake".into()]].concat().into();
        let user_file = "../home/orchestra.yaml";
        let mut settings: Value = match self.read(user_file).as_str() {
            "" => json!({}),
            text => serde_json::from_str(text).unwrap(),
        };
        settings["cli_agents"][cli.name()] = entry;
        self.write(user_file, settings.to_string());
        self.on_cli_agent(cli.name(), json!({}))
    }

    pub fn on_cli_agent(self, name: &str, entry: Value) -> Self {
        let dot =
            self.read("p.dot").replacen('{', &format!("{{ backend=cli; cli_agent={name};"), 1);
        self.file("p.dot", dot).configured(json!({"cli_agents": {name: entry}}))
    }

    /// What the fake agent read on stdin, for each of its runs.
    pub fn inputs(&self) -> Vec<String> {
        let paths = (0..).map(|at| self.path(&format!("../fake/input.{at}")));
        paths.map_while(|path| std::fs::read_to_string(path).ok()).collect()
    }

    /// Like [`Self::inputs`], without the request for a verdict that ends each input.
    pub fn tasks(&self) -> Vec<String> {
        let request = format!("\n\n{VERDICT_REQUEST}");
        self.inputs().iter().map(|it| it.split(&request).next().unwrap().to_owned()).collect()
    }

    /// The arguments of one run of the fake agent, joined with spaces.
    pub fn arguments(&self, run: usize) -> String {
        self.read(&format!("../fake/arguments.{run}")).trim_end().replace('\n', " ")
    }
}
