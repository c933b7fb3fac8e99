//! Fuzzes the readers of the CLI agents' events.

use super::adapter_of;
use super::output::OutputReader;
use super::report::{AgentReport, FinalEvent};
use crate::config::{Adapter, CliAgent};
use crate::fuzz::{JSON, Target};

const TOKENS: &str = r#""type"¦"error"¦"result"¦"success"¦"failed"¦"assistant"¦"user"¦"tool_use"¦"tool_result"¦"item.started"¦"item.completed"¦"turn.failed"¦"error_max_turns"¦"c""#;

const CLAUDE: &str = r#"{"type":"system","subtype":"init","session_id":"s"}
{"type":"assistant","message":{"id":"m","usage":{"input_tokens":5,"output_tokens":1},"content":[{"type":"text","text":"Hm"},{"type":"tool_use","id":"c","name":"Write","input":{"file_path":"f"}}]}}
{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"c","content":[{"text":"ok"}],"is_error":false}]}}
{"type":"result","subtype":"success","is_error":false,"result":"Zoë","total_cost_usd":0.1,"usage":{"input_tokens":5},"modelUsage":{"m":{"inputTokens":5,"cacheReadInputTokens":2}},"permission_denials":[{"tool_name":"Bash","tool_input":{"command":"ls"}}]}"#;

const CODEX: &str = r#"{"type":"thread.started","thread_id":"s"}
{"type":"error","message":"Reconnecting"}
{"type":"item.started","item":{"id":"c","type":"command_execution","command":"ls"}}
{"type":"item.completed","item":{"id":"c","type":"command_execution","command":"ls","aggregated_output":"f","status":"completed"}}
{"type":"item.completed","item":{"id":"d","type":"file_change","changes":[{"path":"f","kind":"add"}],"status":"failed"}}
{"type":"item.completed","item":{"id":"e","type":"agent_message","text":"Zoë"}}
{"type":"turn.completed","usage":{"input_tokens":5,"cached_input_tokens":2,"output_tokens":1}}"#;

const GEMINI: &str = r#"Loaded cached credentials.
{"type":"init","session_id":"s"}
{"type":"tool_use","tool_id":"c","tool_name":"write_file","parameters":{"file_path":"f"}}
{"type":"tool_result","tool_id":"c","status":"error","error":{"type":"policy","message":"denied"}}
{"type":"message","role":"assistant","content":"Zo"}
{"type":"message","role":"assistant","content":"ë"}
{"type":"result","status":"success","stats":{"input_tokens":5,"output_tokens":1,"total_tokens":9,"cached":2}}"#;

fn is_done(report: &AgentReport) -> bool {
    matches!(report.end, Some(FinalEvent::Done))
}

fn fuzz(adapter: Adapter, whole: &str, last_event: &str) {
    let agent = CliAgent { adapter: Some(adapter), ..CliAgent::default() };
    let read = |bytes: &[u8], size: usize| {
        let mut reader = OutputReader {
            adapter: adapter_of(&agent),
            report: AgentReport::default(),
            buffer: Vec::new(),
            stop: None,
            cancel: Default::default(),
        };
        for chunk in bytes.chunks(size).chain([&b"\n"[..]]) {
            reader.read(chunk);
        }
        reader.report
    };

    let report = read(whole.as_bytes(), 1);
    assert!(is_done(&report) && report.text == "Zoë");
    for cut in 0..whole.len() {
        assert!(!is_done(&read(&whole.as_bytes()[..cut], usize::MAX)), "cut at byte {cut}");
    }

    Target { seeds: &[whole], tokens: &[TOKENS, JSON], rounds: 1000 }.run(|bytes| {
        let (report, in_pieces) = (read(bytes, usize::MAX), read(bytes, 1 + bytes.len() % 61));
        let summary =
            |it: &AgentReport| (is_done(it), it.text.clone(), it.live_text.clone(), it.usage);
        assert_eq!(summary(&report), summary(&in_pieces));
        assert!(!is_done(&report) || String::from_utf8_lossy(bytes).contains(last_event));
        assert!(report.finished_calls() <= report.calls.len());
        let usage = report.totals.unwrap_or(report.estimate(0));
        assert!(usage.cost_usd.is_none_or(|cost| cost.is_finite() && cost >= 0.0));
        is_done(&report)
    });
}

#[test]
fn fuzz_claude_events() {
    fuzz(Adapter::Claude, CLAUDE, "\"result\"");
}

#[test]
fn fuzz_codex_events() {
    fuzz(Adapter::Codex, CODEX, "\"turn.completed\"");
}

#[test]
fn fuzz_gemini_events() {
    fuzz(Adapter::Gemini, GEMINI, "\"result\"");
}
