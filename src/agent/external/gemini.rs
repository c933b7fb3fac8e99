//! The adapter for Gemini CLI.

use serde_json::{Value, json};

use super::adapter::{CliAdapter, Invocation};
use super::login::{AgentFiles, Cloud, GOOGLE_CLOUD};
use super::report::{AgentReport, FinalEvent, PermissionDenial, number, string};
use crate::model::{ToolCall, Usage};
use crate::report::call_text;
use crate::store::StoreError;

const WRITE_TOOLS: [&str; 2] = ["write_file", "replace"];
/// Phrases in a tool's error that mean that the call was not permitted.
const DENIAL_PHRASES: [&str; 5] =
    ["not_registered", "policy", "denied", "not in workspace", "not_in_workspace"];

const FILES: AgentFiles = AgentFiles {
    program: "gemini",
    folder: ".gemini",
    moved_by: ("GEMINI_CLI_HOME", ".gemini"),
    login: &["oauth_creds.json", "google_accounts.json"],
    settings: &["settings.json", ".env", "trustedFolders.json"],
    script_folders: &["hooks", "policies", "commands"],
    in_home: &[],
    clouds: &[
        Cloud {
            switches: &["GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_GCA", "vertex-ai"],
            ..GOOGLE_CLOUD
        },
        // Vertex AI also takes a key.
        Cloud {
            switches: &["GOOGLE_GENAI_USE_VERTEXAI", "vertex-ai"],
            variables: &["GOOGLE_API_KEY"],
            readable: &[],
            writable: &[],
        },
    ],
};

pub(super) struct Gemini;

impl CliAdapter for Gemini {
    fn provider(&self) -> &'static str {
        "gemini"
    }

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

    fn files(&self) -> &'static AgentFiles {
        &FILES
    }

    fn has_deny_rules(&self) -> bool {
        true
    }

    fn allowlist_overrides(&self) -> &'static [&'static str] {
        &["--allowed-tools", "--policy", "--admin-policy"]
    }

    /// Gemini CLI's sandbox is a container, whose engine Orchestra's sandbox cannot reach.
    fn own_sandbox_argument<'a>(&self, user_args: &'a [String]) -> Option<&'a str> {
        user_args.iter().map(String::as_str).find(|it| ["-s", "--sandbox"].contains(it))
    }

    /// Gemini CLI's only way to set a system prompt replaces its built-in one.
    fn accepts_system_prompt(&self) -> bool {
        false
    }

    fn accepts_effort(&self) -> bool {
        false
    }

    /// Given time to stop, Gemini CLI erases the whole unfinished turn from its session.
    fn needs_immediate_kill(&self) -> bool {
        true
    }

    /// Gemini CLI exits with the HTTP status, of which an exit code keeps only the low byte.
    fn http_status_from_exit_code(&self, code: i32) -> Option<u16> {
        u16::try_from(code + 256).ok().filter(|status| (400..600).contains(status))
    }

    fn arguments(&self, invocation: &Invocation) -> Result<Vec<String>, StoreError> {
        // The priorities are low, so that the user's own policies override these rules.
        let (allowed, mut policy) = (invocation.allowed_tool_names(self.tools()), String::new());
        if !allowed.is_empty() {
            let rule = "decision = \"allow\"\npriority = 2\nallowRedirection = true";
            policy += &format!("[[rule]]\ntoolName = {}\n{rule}\n", json!(allowed));
        }
        if invocation.tools.is_some() {
            policy += "[[rule]]\ntoolName = \"*\"\ndecision = \"deny\"\npriority = 1\n";
        }
        policy.extend(invocation.secret_files.iter().map(|name| rules_against_reading(name)));
        let policy = invocation.stage.write("policy.toml", &policy)?.display().to_string();
        let mut arguments =
            ["-o", "stream-json", "--skip-trust", "--policy", &policy].map(String::from).to_vec();
        arguments.extend(invocation.options([
            ("-m", invocation.model),
            (
                "--approval-mode",
                (!invocation.user_passed(&["-y", "--yolo"])).then_some("auto_edit"),
            ),
            ("--resume", invocation.session),
        ]));
        Ok(arguments)
    }

    fn read_event(&self, event: &Value, report: &mut AgentReport) {
        let error = &event["error"];
        match event["type"].as_str().unwrap_or_default() {
            "init" => report.session = event["session_id"].as_str().map(str::to_owned),
            "message" if event["role"] == "assistant" => {
                let piece = string(&event["content"]);
                report.text += &piece;
                report.live_text += &piece;
            }
            "tool_use" => {
                // Text that comes before a tool call is not the final answer.
                report.text.clear();
                let (name, arguments) = (string(&event["tool_name"]), event["parameters"].clone());
                let writes = WRITE_TOOLS.contains(&&*name).then(|| string(&arguments["file_path"]));
                let call = ToolCall { id: string(&event["tool_id"]), name, arguments };
                report.record_call(call, writes.into_iter().collect());
            }
            "tool_result" => {
                let output =
                    string(if error.is_null() { &event["output"] } else { &error["message"] });
                let call = report.record_result(
                    &string(&event["tool_id"]),
                    &output,
                    event["status"] != "success",
                );
                let error_text = error.to_string().to_lowercase();
                if let Some(call) = call
                    && DENIAL_PHRASES.iter().any(|phrase| error_text.contains(phrase))
                {
                    let denial = PermissionDenial {
                        what: call_text(call),
                        is_write: WRITE_TOOLS.contains(&&*call.name),
                    };
                    report.denials.push(denial);
                }
            }
            // When Gemini CLI detects a loop, it stops and then reports a success.
            "error"
                if event["severity"] == "error"
                    || string(&event["message"]).starts_with("Loop detected") =>
            {
                report.end =
                    Some(FinalEvent::Error { status: None, message: string(&event["message"]) });
            }
            "result" => {
                let stats = &event["stats"];
                let input_tokens = number(&stats["input_tokens"]);
                // Thinking tokens are charged as output, but appear only in the total.
                let non_input_tokens = number(&stats["total_tokens"]).saturating_sub(input_tokens);
                report.usage = Usage {
                    input_tokens,
                    output_tokens: number(&stats["output_tokens"]).max(non_input_tokens),
                    cache_read_tokens: number(&stats["cached"]),
                    cost_usd: None,
                    ..Usage::default()
                };
                if event["status"] == "success" {
                    report.end.get_or_insert(FinalEvent::Done);
                } else if !error.is_null() || report.end.is_none() {
                    report.end = Some(FinalEvent::Error {
                        status: None,
                        message: string(&error["message"]),
                    });
                }
            }
            _ => {}
        }
    }
}

/// Policy rules that deny reading a file of this name, and printing it with a shell command. A
/// command may still load the file. Each pattern is matched against a call's arguments, as JSON.
fn rules_against_reading(name: &str) -> String {
    let name = regex::escape(name);
    let printing = format!(
        r#""command":"[^"]*\b(cat|head|tail|less|more|grep|rg|bat)\b[^|;&>"]*[ /]{name}[^\w.-]"#
    );
    let rules = [
        (json!(["read_file", "read_many_files"]), json!(format!(r#"[/"]{name}""#))),
        (json!("run_shell_command"), json!(printing)),
    ];
    let rules = rules.map(|(tools, pattern)| {
        format!("[[rule]]\ntoolName = {tools}\nargsPattern = {pattern}\ndecision = \"deny\"\npriority = 3\n")
    });
    rules.concat()
}
