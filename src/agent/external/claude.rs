//! The adapter for Claude Code.

use serde_json::Value;

use super::adapter::{CliAdapter, Invocation};
use super::login::{AWS, AgentFiles, Cloud, GOOGLE_CLOUD};
use super::report::{AgentReport, FinalEvent, PermissionDenial, number, string};
use crate::model::{ToolCall, Usage};
use crate::report::call_text;
use crate::store::StoreError;

const WRITE_TOOLS: [&str; 4] = ["Write", "Edit", "MultiEdit", "NotebookEdit"];

const FILES: AgentFiles = AgentFiles {
    program: "claude",
    folder: ".claude",
    moved_by: ("CLAUDE_CONFIG_DIR", ""),
    login: &[".credentials.json"],
    settings: &["settings.json", "settings.local.json", ".claude.json"],
    script_folders: &["hooks"],
    in_home: &[".claude.json"],
    clouds: &[
        Cloud {
            switches: &[
                "CLAUDE_CODE_USE_BEDROCK",
                "CLAUDE_CODE_USE_MANTLE",
                "CLAUDE_CODE_USE_ANTHROPIC_AWS",
            ],
            ..AWS
        },
        Cloud {
            switches: &["CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD"],
            ..GOOGLE_CLOUD
        },
        Cloud {
            switches: &["CLAUDE_CODE_USE_FOUNDRY"],
            variables: &["ANTHROPIC_FOUNDRY_", "AZURE_CLIENT_", "AZURE_FEDERATED_"],
            readable: &[".azure"],
            writable: &[".azure/msal_token_cache.json", ".azure/commands", ".azure/logs"],
        },
        // A gateway.
        Cloud {
            switches: &["ANTHROPIC_BASE_URL"],
            variables: &["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS"],
            readable: &[],
            writable: &[],
        },
    ],
};

pub(super) struct Claude;

impl CliAdapter for Claude {
    fn provider(&self) -> &'static str {
        "anthropic"
    }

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

    fn files(&self) -> &'static AgentFiles {
        &FILES
    }

    fn has_deny_rules(&self) -> bool {
        true
    }

    fn allowlist_overrides(&self) -> &'static [&'static str] {
        &["--tools", "--mcp-config"]
    }

    fn enforces_max_turns(&self) -> bool {
        true
    }

    fn reports_cost(&self) -> bool {
        true
    }

    fn streams_usage(&self) -> bool {
        true
    }

    fn arguments(&self, invocation: &Invocation) -> Result<Vec<String>, StoreError> {
        let effort = invocation
            .effort
            .map(|effort| if matches!(effort, "none" | "minimal") { "low" } else { effort });
        let tools = invocation.tools.map(|_| invocation.allowed_tool_names(self.tools()).join(","));
        let max_cost = invocation.max_cost.map(|dollars| format!("{:.6}", dollars.max(1e-6)));
        let mut arguments =
            ["-p", "--output-format", "stream-json", "--verbose"].map(String::from).to_vec();
        arguments.extend(invocation.options([
            ("--model", invocation.model),
            ("--effort", effort),
            ("--permission-mode", Some("acceptEdits")),
            ("--tools", tools.as_deref()),
            ("--max-turns", Some(&invocation.max_turns.to_string())),
            ("--max-budget-usd", max_cost.as_deref()),
            ("--append-system-prompt", invocation.system),
            ("--resume", invocation.session),
            // The permission mode allows the file tools only inside the working folder. Listing
            // them here would allow them everywhere.
            ("--allowedTools", invocation.allows("shell").then_some("Bash")),
        ]));
        for name in &invocation.secret_files {
            arguments.push(format!("--disallowedTools=Read(**/{name})"));
        }
        // The stage folder holds the status file that the agent writes and the context that it
        // reads.
        arguments.extend(["--add-dir".to_owned(), invocation.stage.path.display().to_string()]);
        arguments.extend(invocation.tools.map(|_| "--strict-mcp-config".to_owned()));
        Ok(arguments)
    }

    fn read_event(&self, event: &Value, report: &mut AgentReport) {
        let (message, kind) = (&event["message"], event["type"].as_str().unwrap_or_default());
        if kind == "system" && event["subtype"] == "init" {
            report.session = event["session_id"].as_str().map(str::to_owned);
        } else if kind == "assistant" {
            // Background work can wake the agent after it has sent a result.
            report.end = None;
            count_usage(message, report);
        } else if kind == "result" {
            read_result(event, report);
        }
        for block in message["content"].as_array().into_iter().flatten() {
            match (kind, block["type"].as_str().unwrap_or_default()) {
                ("assistant", "text") => report.record_text(&string(&block["text"])),
                ("assistant", "tool_use") => {
                    let (name, input) = (string(&block["name"]), &block["input"]);
                    let path = input["file_path"].as_str().or(input["notebook_path"].as_str());
                    let writes = match path {
                        Some(path) if WRITE_TOOLS.contains(&&*name) => vec![path.to_owned()],
                        _ => Vec::new(),
                    };
                    let call =
                        ToolCall { id: string(&block["id"]), name, arguments: input.clone() };
                    report.record_call(call, writes);
                }
                ("user", "tool_result") => {
                    let parts =
                        block["content"].as_array().into_iter().flatten().map(|part| &part["text"]);
                    let output: String = parts.chain([&block["content"]]).map(string).collect();
                    report.record_result(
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

fn api_usage(counts: &Value) -> Usage {
    let names =
        ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"];
    usage(names.map(|name| &counts[name]))
}

/// Adds a message's usage, which gives a lower bound until the result arrives. Each block of a
/// message repeats the counts from the start of the message, so a message is counted once.
fn count_usage(message: &Value, report: &mut AgentReport) {
    let usage = api_usage(&message["usage"]);
    if usage.tokens() > 0 && report.counted.insert(string(&message["id"])) {
        report.usage.add(&usage);
    }
}

fn read_result(result: &Value, report: &mut AgentReport) {
    // `modelUsage` and the cost cover the whole session, including subagents. `usage` covers only
    // this run of the main agent.
    let names = ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens"];
    let mut totals = Usage::default();
    for counts in result["modelUsage"].as_object().into_iter().flat_map(|models| models.values()) {
        totals.add(&usage(names.map(|name| &counts[name])));
    }
    let run_usage = api_usage(&result["usage"]);
    if run_usage.tokens() > report.usage.tokens() {
        report.usage = run_usage;
    }
    if totals.tokens() == 0 {
        totals = report.totals_before;
        totals.add(&run_usage);
    }
    let cost_usd = result["total_cost_usd"].as_f64().filter(|cost| *cost >= 0.0);
    let is_unchanged = cost_usd == Some(0.0) && totals.tokens() == report.totals_before.tokens();
    report.totals =
        Some(if is_unchanged { report.totals_before } else { Usage { cost_usd, ..totals } });

    for denial in result["permission_denials"].as_array().into_iter().flatten() {
        let (name, arguments) = (string(&denial["tool_name"]), denial["tool_input"].clone());
        let is_write = WRITE_TOOLS.contains(&&*name);
        let what = call_text(&ToolCall { id: String::new(), name, arguments });
        report.denials.push(PermissionDenial { what, is_write });
    }
    report.text = string(&result["result"]);
    let subtype = result["subtype"].as_str().unwrap_or("success");
    report.end = Some(match subtype {
        "error_max_turns" => FinalEvent::TurnLimit,
        "error_max_budget_usd" => FinalEvent::CostLimit,
        // The subtype is still `success` after an API error, so `is_error` is checked too.
        "success" if result["is_error"] != true => FinalEvent::Done,
        _ => {
            let errors = result["errors"].as_array().into_iter().flatten().map(string);
            let details =
                errors.chain([std::mem::take(&mut report.text)]).collect::<Vec<_>>().join(" ");
            let status =
                result["api_error_status"].as_u64().and_then(|status| status.try_into().ok());
            FinalEvent::Error {
                status,
                message: if details.trim().is_empty() { subtype.into() } else { details },
            }
        }
    });
}
