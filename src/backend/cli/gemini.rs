//! Gemini CLI.

use serde_json::{Value, json};

use super::dialect::{Dialect, Order};
use super::report::{End, Refusal, Report, number, string};
use crate::model::{ToolCall, Usage};
use crate::store::StoreError;
use crate::view::call_text;

const WRITERS: [&str; 2] = ["write_file", "replace"];
const REFUSED: [&str; 5] =
    ["not_registered", "policy", "denied", "not in workspace", "not_in_workspace"];

pub(super) struct Gemini;

impl Dialect for Gemini {
    fn tools(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("read-file", "read_file"),
            ("write-file", "write_file"),
            ("edit-file", "replace"),
            ("search-code", "grep_search"),
            ("list-files", "glob"),
            ("list-files", "list_directory"),
            ("shell", "run_shell_command"),
        ]
    }

    /// Its one way to take a system prompt replaces its own.
    fn takes_system_prompt(&self) -> bool {
        false
    }

    fn arguments(&self, order: &Order) -> Result<Vec<String>, StoreError> {
        // Low, so that the user's own policies outrank these where they differ.
        let (allowed, mut policy) = (order.translated(self.tools()), String::new());
        if !allowed.is_empty() {
            let rule = "decision = \"allow\"\npriority = 2\nallowRedirection = true";
            policy += &format!("[[rule]]\ntoolName = {}\n{rule}\n", json!(allowed));
        }
        if order.tools.is_some() {
            policy += "[[rule]]\ntoolName = \"*\"\ndecision = \"deny\"\npriority = 1\n";
        }
        let policy = order.stage.write("policy.toml", &policy)?.display().to_string();
        let mut arguments =
            ["-o", "stream-json", "--skip-trust", "--policy", &policy].map(String::from).to_vec();
        arguments.extend(order.options([
            ("-m", order.model),
            ("--approval-mode", (!order.is_given(&["-y", "--yolo"])).then_some("auto_edit")),
            ("--resume", order.session),
        ]));
        Ok(arguments)
    }

    fn absorb(&self, event: &Value, report: &mut Report) {
        let error = &event["error"];
        match event["type"].as_str().unwrap_or_default() {
            "init" => report.session = event["session_id"].as_str().map(str::to_owned),
            "message" if event["role"] == "assistant" => {
                let piece = string(&event["content"]);
                report.text += &piece;
                report.shown += &piece;
            }
            "tool_use" => {
                // What it said on the way is not its answer.
                report.text.clear();
                let (name, arguments) = (string(&event["tool_name"]), event["parameters"].clone());
                let writes = WRITERS.contains(&&*name).then(|| string(&arguments["file_path"]));
                let call = ToolCall { id: string(&event["tool_id"]), name, arguments };
                report.call(call, writes.into_iter().collect());
            }
            "tool_result" => {
                let output =
                    string(if error.is_null() { &event["output"] } else { &error["message"] });
                let call = report.result(
                    &string(&event["tool_id"]),
                    &output,
                    event["status"] != "success",
                );
                let why = error.to_string().to_lowercase();
                let refusal = call.filter(|_| REFUSED.iter().any(|words| why.contains(words)));
                let refusal = refusal.map(|it| Refusal {
                    what: call_text(it),
                    is_write: WRITERS.contains(&&*it.name),
                });
                report.refusals.extend(refusal);
            }
            // It stops itself when it sees a loop, and then reports a success.
            "error"
                if event["severity"] == "error"
                    || string(&event["message"]).starts_with("Loop detected") =>
            {
                report.end = Some(End::Error { status: None, message: string(&event["message"]) });
            }
            "result" => {
                let stats = &event["stats"];
                let input_tokens = number(&stats["input_tokens"]);
                // Thinking is charged as output, and counted only in the total.
                let rest = number(&stats["total_tokens"]).saturating_sub(input_tokens);
                report.usage = Usage {
                    input_tokens,
                    output_tokens: number(&stats["output_tokens"]).max(rest),
                    cache_read_tokens: number(&stats["cached"]),
                    cost_usd: None,
                    ..Usage::default()
                };
                if event["status"] == "success" {
                    report.end.get_or_insert(End::Done);
                } else if !error.is_null() || report.end.is_none() {
                    report.end =
                        Some(End::Error { status: None, message: string(&error["message"]) });
                }
            }
            _ => {}
        }
    }
}
