//! The `tracing` spans that `RUST_LOG` shows.

use serde_json::json;

use crate::support::Project;

#[test]
fn spans_nest_from_the_run_to_each_call_and_hold_no_content() {
    let project = Project::with(r#"a [prompt="PRIVATE prompt"]; start -> a -> exit"#)
        .file("PRIVATE.txt", "PRIVATE output")
        .env("RUST_LOG", "orchestra=trace");
    let calls = json!([{"tool": "read-file", "path": "PRIVATE.txt"}]);
    let ran = project.run_scripted(json!({"a": {"calls": calls, "reply": "PRIVATE reply"}}));
    ran.succeeds();

    let run_span = format!("run{{id={}}}", ran.id());
    let lines: Vec<_> = ran.stderr.lines().filter(|line| line.contains(&run_span)).collect();
    let step_span = format!("{run_span}:step{{node=a scope=0 visit=1 attempt=1}}");
    for call_span in ["model_call{", "tool_call{index=0}"] {
        let path = format!("{step_span}:{call_span}");
        assert!(lines.iter().any(|line| line.contains(&path)), "no {path} in {lines:#?}");
    }
    assert!(lines.iter().all(|line| !line.contains("PRIVATE")), "{lines:#?}");
}
