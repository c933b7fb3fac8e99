//! The adapter for Codex.

use serde_json::{Value, json};

use super::adapter::{CliAdapter, Invocation, flag_in, needs_shell};
use super::login::{AWS, AgentFiles, Cloud};
use super::report::{AgentReport, FinalEvent, PermissionDenial, number, string};
use crate::model::{ToolCall, Usage, value_text};
use crate::store::StoreError;

const FILES: AgentFiles = AgentFiles {
    program: "codex",
    folder: ".codex",
    moved_by: ("CODEX_HOME", ""),
    login: &["auth.json"],
    settings: &["config.toml", "hooks.json", ".env"],
    script_folders: &["hooks", "rules"],
    in_home: &[],
    clouds: &[Cloud { switches: &["amazon-bedrock"], ..AWS }],
};

const NO_SANDBOX: &str = "danger-full-access";
/// The flags that choose Codex's own sandbox. The first three turn it on, unless they say
/// [`NO_SANDBOX`].
const SANDBOX_FLAGS: [&str; 5] =
    ["-s", "--sandbox", "--full-auto", "--yolo", "--dangerously-bypass-approvals-and-sandbox"];

pub(super) struct Codex;

impl CliAdapter for Codex {
    fn provider(&self) -> &'static str {
        "openai"
    }

    fn tools(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("read-file", "shell"),
            ("write-file", "apply_patch"),
            ("edit-file", "apply_patch"),
            ("search-code", "shell"),
            ("list-files", "shell"),
            ("shell", "shell"),
        ]
    }

    fn files(&self) -> &'static AgentFiles {
        &FILES
    }

    fn sandbox_flags(&self) -> &'static [&'static str] {
        &SANDBOX_FLAGS
    }

    fn own_sandbox_argument<'a>(&self, user_args: &'a [String]) -> Option<&'a str> {
        let is_off = user_args.iter().any(|argument| argument.ends_with(NO_SANDBOX));
        flag_in(user_args, &SANDBOX_FLAGS[..3]).filter(|_| !is_off)
    }

    fn always_has_shell(&self) -> bool {
        true
    }

    fn arguments(&self, invocation: &Invocation) -> Result<Vec<String>, StoreError> {
        // Codex's own sandbox cannot start inside Orchestra's, which also hides credentials and
        // allows a commit. It must mount, and Landlock and containers forbid that.
        let sandbox = match (invocation.is_sandboxed, invocation.may_write()) {
            (true, _) => NO_SANDBOX,
            (false, true) => "workspace-write",
            (false, false) => "read-only",
        };
        let stage = invocation.stage.path.display().to_string();
        let mut arguments = ["exec", "--json", "--skip-git-repo-check"].map(String::from).to_vec();
        arguments.extend(invocation.options([
            ("-m", invocation.model),
            ("-s", (!invocation.user_passed(&SANDBOX_FLAGS)).then_some(sandbox)),
            // The stage folder holds the status file that the agent writes.
            ("--add-dir", invocation.may_write().then_some(&stage)),
        ]));
        if invocation.tools.is_some_and(|tools| !needs_shell(self, tools)) {
            arguments.extend(["-c", "features.shell_tool=false"].map(String::from));
        }
        for (key, value) in [
            ("developer_instructions", invocation.system),
            ("model_reasoning_effort", invocation.effort),
        ] {
            // Codex parses the value as TOML, and a JSON string is also a valid TOML string.
            if let Some(value) = value {
                arguments.extend(["-c".to_owned(), format!("{key}={}", json!(value))]);
            }
        }
        arguments.extend(invocation.options([("resume", invocation.session)]));
        arguments.push("-".to_owned());
        Ok(arguments)
    }

    fn read_event(&self, event: &Value, report: &mut AgentReport) {
        match event["type"].as_str().unwrap_or_default() {
            "thread.started" => report.session = event["thread_id"].as_str().map(str::to_owned),
            "item.started" => read_item(&event["item"], false, report),
            "item.completed" => read_item(&event["item"], true, report),
            "turn.completed" => {
                let counts = &event["usage"];
                report.totals = counts.is_object().then(|| Usage {
                    input_tokens: number(&counts["input_tokens"]),
                    output_tokens: number(&counts["output_tokens"]),
                    cache_read_tokens: number(&counts["cached_input_tokens"]),
                    cache_write_tokens: number(&counts["cache_write_input_tokens"]),
                    cost_usd: None,
                    estimated: false,
                });
                report.end = Some(FinalEvent::Done);
            }
            // Codex also sends `error` before a retry. A later event then replaces the error.
            "turn.failed" | "error" => {
                let message = string(&event["error"]["message"]) + &string(&event["message"]);
                report.end = Some(FinalEvent::Error { status: None, message });
            }
            _ => {}
        }
    }
}

fn read_item(item: &Value, is_complete: bool, report: &mut AgentReport) {
    // A new item shows that Codex has recovered from any earlier error.
    report.end = None;
    let changes = item["changes"].as_array().into_iter().flatten();
    let paths: Vec<_> = changes.clone().map(|change| string(&change["path"])).collect();
    let (name, arguments, output) = match item["type"].as_str().unwrap_or_default() {
        "agent_message" if is_complete => return report.record_text(&string(&item["text"])),
        "command_execution" => {
            ("shell".into(), json!({"command": item["command"]}), &item["aggregated_output"])
        }
        "file_change" => ("apply_patch".into(), json!({"path": paths.join(", ")}), &item["status"]),
        "mcp_tool_call" => (string(&item["tool"]), item["arguments"].clone(), &item["result"]),
        "web_search" => ("web_search".into(), json!({"query": item["query"]}), &item["status"]),
        _ => return,
    };
    let id = string(&item["id"]);
    let writes =
        changes.filter(|change| change["kind"] != "delete").map(|change| string(&change["path"]));
    report.record_call(ToolCall { id: id.clone(), name, arguments }, writes.collect());
    if is_complete {
        let has_failed = item["status"] == "failed" || item["status"] == "declined";
        report.record_result(&id, &value_text(output), has_failed);
        if has_failed && !paths.is_empty() {
            report.denials.push(PermissionDenial {
                what: format!("apply_patch {}", paths.join(", ")),
                is_write: true,
            });
        }
    }
}
