//! Codex.

use serde_json::{Value, json};

use super::dialect::{Dialect, Order};
use super::report::{End, Refusal, Report, number, string};
use crate::model::{ToolCall, Usage, value_text};
use crate::store::StoreError;

pub(super) struct Codex;

impl Dialect for Codex {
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

    fn takes_system_prompt(&self) -> bool {
        true
    }

    fn arguments(&self, order: &Order) -> Result<Vec<String>, StoreError> {
        let has_own_sandbox =
            order.is_given(&["--sandbox", "--dangerously-bypass-approvals-and-sandbox"]);
        let sandbox = if order.may_write() { "workspace-write" } else { "read-only" };
        let stage = order.stage.path.display().to_string();
        let mut arguments = ["exec", "--json", "--skip-git-repo-check"].map(String::from).to_vec();
        arguments.extend(order.options([
            ("-m", order.model),
            ("-s", (!has_own_sandbox).then_some(sandbox)),
            // So that it can write the status file.
            ("--add-dir", order.may_write().then_some(&stage)),
        ]));
        for (key, value) in
            [("developer_instructions", order.system), ("model_reasoning_effort", order.effort)]
        {
            // A JSON string is a TOML string too.
            arguments.extend(
                value.into_iter().flat_map(|it| ["-c".to_owned(), format!("{key}={}", json!(it))]),
            );
        }
        arguments.extend(order.options([("resume", order.session)]));
        arguments.push("-".to_owned());
        Ok(arguments)
    }

    fn absorb(&self, event: &Value, report: &mut Report) {
        match event["type"].as_str().unwrap_or_default() {
            "thread.started" => report.session = event["thread_id"].as_str().map(str::to_owned),
            "item.started" => absorb_item(&event["item"], false, report),
            "item.completed" => absorb_item(&event["item"], true, report),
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
                report.end = Some(End::Done);
            }
            // An `error` is also sent before a retry, and then a later event takes its place.
            "turn.failed" | "error" => {
                let message = string(&event["error"]["message"]) + &string(&event["message"]);
                report.end = Some(End::Error { status: None, message });
            }
            _ => {}
        }
    }
}

fn absorb_item(item: &Value, is_complete: bool, report: &mut Report) {
    // It has got over any error before this.
    report.end = None;
    let changes = item["changes"].as_array().into_iter().flatten();
    let paths: Vec<_> = changes.clone().map(|change| string(&change["path"])).collect();
    let (name, arguments, output) = match item["type"].as_str().unwrap_or_default() {
        "agent_message" if is_complete => return report.say(&string(&item["text"])),
        "command_execution" => {
            ("shell".into(), json!({"command": item["command"]}), &item["aggregated_output"])
        }
        "file_change" => ("apply_patch".into(), json!({"path": paths.join(", ")}), &item["status"]),
        "mcp_tool_call" => (string(&item["tool"]), item["arguments"].clone(), &item["result"]),
        "web_search" => ("web_search".into(), json!({"query": item["query"]}), &item["status"]),
        _ => return,
    };
    let id = string(&item["id"]);
    let writes = changes.filter(|it| it["kind"] != "delete").map(|it| string(&it["path"]));
    report.call(ToolCall { id: id.clone(), name, arguments }, writes.collect());
    if is_complete {
        let has_failed = item["status"] == "failed" || item["status"] == "declined";
        report.result(&id, &value_text(output), has_failed);
        if has_failed && !paths.is_empty() {
            report.refusals.push(Refusal {
                what: format!("apply_patch {}", paths.join(", ")),
                is_write: true,
            });
        }
    }
}
