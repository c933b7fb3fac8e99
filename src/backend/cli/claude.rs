//! Claude Code.

use serde_json::Value;

use super::dialect::{Dialect, Order};
use super::report::{End, Refusal, Report, number, string};
use crate::model::{ToolCall, Usage};
use crate::store::StoreError;
use crate::view::call_text;

const WRITERS: [&str; 4] = ["Write", "Edit", "MultiEdit", "NotebookEdit"];

pub(super) struct Claude;

impl Dialect for Claude {
    fn tools(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("read-file", "Read"),
            ("write-file", "Write"),
            ("edit-file", "Edit"),
            ("search-code", "Grep"),
            ("list-files", "Glob"),
            ("shell", "Bash"),
        ]
    }

    fn takes_system_prompt(&self) -> bool {
        true
    }

    fn arguments(&self, order: &Order) -> Result<Vec<String>, StoreError> {
        let effort =
            order.effort.map(|it| if matches!(it, "none" | "minimal") { "low" } else { it });
        let tools = order.tools.map(|_| order.translated(self.tools()).join(","));
        let max_cost = order.max_cost.map(|dollars| format!("{:.6}", dollars.max(1e-6)));
        let mut arguments =
            ["-p", "--output-format", "stream-json", "--verbose"].map(String::from).to_vec();
        arguments.extend(order.options([
            ("--model", order.model),
            ("--effort", effort),
            ("--permission-mode", Some("acceptEdits")),
            ("--tools", tools.as_deref()),
            ("--max-turns", Some(&order.max_turns.to_string())),
            ("--max-budget-usd", max_cost.as_deref()),
            ("--append-system-prompt", order.system),
            ("--resume", order.session),
            // The file tools are left to the mode, which holds them to the folder. Named here, they
            // would be allowed anywhere.
            ("--allowedTools", order.allows("shell").then_some("Bash")),
        ]));
        // So that it can write the status file, and read the context.
        arguments.extend(["--add-dir".to_owned(), order.stage.path.display().to_string()]);
        arguments.extend(order.tools.map(|_| "--strict-mcp-config".to_owned()));
        Ok(arguments)
    }

    fn absorb(&self, event: &Value, report: &mut Report) {
        let (message, kind) = (&event["message"], event["type"].as_str().unwrap_or_default());
        if kind == "system" && event["subtype"] == "init" {
            report.session = event["session_id"].as_str().map(str::to_owned);
        } else if kind == "assistant" {
            // Work in the background can wake it after a result.
            report.end = None;
            count(message, report);
        } else if kind == "result" {
            conclude(event, report);
        }
        for block in message["content"].as_array().into_iter().flatten() {
            match (kind, block["type"].as_str().unwrap_or_default()) {
                ("assistant", "text") => report.say(&string(&block["text"])),
                ("assistant", "tool_use") => {
                    let (name, input) = (string(&block["name"]), &block["input"]);
                    let path = input["file_path"].as_str().or(input["notebook_path"].as_str());
                    let writes = path.filter(|_| WRITERS.contains(&&*name)).map(str::to_owned);
                    let call =
                        ToolCall { id: string(&block["id"]), name, arguments: input.clone() };
                    report.call(call, writes.into_iter().collect());
                }
                ("user", "tool_result") => {
                    let parts =
                        block["content"].as_array().into_iter().flatten().map(|it| &it["text"]);
                    let output: String = parts.chain([&block["content"]]).map(string).collect();
                    report.result(
                        &string(&block["tool_use_id"]),
                        &output,
                        block["is_error"] == true,
                    );
                }
                _ => {}
            }
        }
    }
}

fn usage([fresh, read, written, output]: [&Value; 4]) -> Usage {
    let (cache_read_tokens, cache_write_tokens) = (number(read), number(written));
    Usage {
        input_tokens: number(fresh)
            .saturating_add(cache_read_tokens)
            .saturating_add(cache_write_tokens),
        output_tokens: number(output),
        cache_read_tokens,
        cache_write_tokens,
        cost_usd: None,
        estimated: false,
    }
}

fn usage_of_the_api(counts: &Value) -> Usage {
    let names =
        ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"];
    usage(names.map(|name| &counts[name]))
}

/// The least that has been used, until the result comes. Each block of a message repeats the counts
/// that the message began with.
fn count(message: &Value, report: &mut Report) {
    let usage = usage_of_the_api(&message["usage"]);
    if usage.tokens() > 0 && report.counted.insert(string(&message["id"])) {
        report.usage.add(&usage);
    }
}

fn conclude(result: &Value, report: &mut Report) {
    // `modelUsage` takes in subagents, and like the cost is of the whole session. `usage` is neither.
    let names = ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens"];
    let mut totals = Usage::default();
    for counts in result["modelUsage"].as_object().into_iter().flat_map(|models| models.values()) {
        totals.add(&usage(names.map(|name| &counts[name])));
    }
    let own = usage_of_the_api(&result["usage"]);
    if own.tokens() > report.usage.tokens() {
        report.usage = own;
    }
    if totals.tokens() == 0 {
        totals = report.totals_before;
        totals.add(&own);
    }
    let cost_usd = result["total_cost_usd"].as_f64().filter(|cost| *cost >= 0.0);
    let is_unchanged = cost_usd == Some(0.0) && totals.tokens() == report.totals_before.tokens();
    report.totals =
        Some(if is_unchanged { report.totals_before } else { Usage { cost_usd, ..totals } });

    for denial in result["permission_denials"].as_array().into_iter().flatten() {
        let (name, arguments) = (string(&denial["tool_name"]), denial["tool_input"].clone());
        let is_write = WRITERS.contains(&&*name);
        let what = call_text(&ToolCall { id: String::new(), name, arguments });
        report.refusals.push(Refusal { what, is_write });
    }
    report.text = string(&result["result"]);
    let subtype = result["subtype"].as_str().unwrap_or("success");
    report.end = Some(match subtype {
        "error_max_turns" => End::TurnLimit,
        "error_max_budget_usd" => End::CostLimit,
        // After an error of the API, the subtype is still `success`.
        "success" if result["is_error"] != true => End::Done,
        _ => {
            let errors = result["errors"].as_array().into_iter().flatten().map(string);
            let said =
                errors.chain([std::mem::take(&mut report.text)]).collect::<Vec<_>>().join(" ");
            let status = result["api_error_status"].as_u64().and_then(|it| it.try_into().ok());
            End::Error {
                status,
                message: if said.trim().is_empty() { subtype.into() } else { said },
            }
        }
    });
}
