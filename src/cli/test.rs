//! `orchestra test`.

use std::num::NonZero;
use std::path::PathBuf;

use clap::Args;
use console::style;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Terminal;
use super::run::shutdown_signal;
use crate::config::BadInput;
use crate::model::text;
use crate::service::{
    Coverage, Error, Mismatch, Service, TestRequest, TestResponse, Verdict, junit,
};

#[derive(Args)]
pub(super) struct TestArgs {
    /// Test files, or folders to search; the current one by default
    paths: Vec<PathBuf>,
    /// Run only the cases whose names hold this text
    #[arg(long, value_name = "TEXT")]
    case: Option<String>,
    /// Write the results to this file as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Fail if some edge is taken by no case
    #[arg(long, conflicts_with = "case")]
    all_edges: bool,
    /// How many cases to run at once; one for each processor by default
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZero<usize>>,
}

pub(super) fn test(service: &Service, args: TestArgs, terminal: &Terminal) -> Result<u8, Error> {
    let print_result = |verdict: &Verdict| {
        let mark = if verdict.passed { style("ok  ").green() } else { style("FAIL").red().bold() };
        let line = terminal.safe(&format!(
            "{}: {} ({})",
            verdict.file,
            verdict.name,
            text::duration(verdict.elapsed)
        ));
        terminal.say(&format!("{} {line}", mark.for_stderr()));
    };
    let cancel = CancellationToken::new();
    cancel_on_signal(cancel.clone());
    let request = TestRequest { paths: args.paths, filter: args.case, jobs: args.jobs, cancel };
    let Some(TestResponse { results: verdicts, coverage }) =
        service.test(request, &print_result)?
    else {
        return Ok(130);
    };
    let failed = verdicts.iter().filter(|it| !it.passed).count();
    let has_untaken_edges = args.all_edges && coverage.iter().any(|it| !it.not_taken.is_empty());
    if terminal.json {
        let mut report = json!({
            "passed": verdicts.len() - failed,
            "failed": failed,
            "cases": verdicts,
            "coverage": coverage,
        });
        terminal.redactor.json(&mut report);
        terminal.print_json(&report);
    } else {
        for verdict in verdicts.iter().filter(|it| !it.passed) {
            let title =
                style(terminal.safe(&format!("{}: {}", verdict.file, verdict.name))).red().bold();
            terminal.print(&format!("\n{title}\n{}\n", terminal.safe(&failure_details(verdict))));
        }
        for pipeline in &coverage {
            terminal.print(&terminal.safe(&coverage_text(pipeline)));
        }
        let edges_note = if has_untaken_edges { "; --all-edges fails the run" } else { "" };
        terminal.print(&format!("{} passed, {failed} failed{edges_note}", verdicts.len() - failed));
    }
    if let Some(file) = &args.junit {
        let xml = junit(&verdicts, |verdict| terminal.safe(&failure_details(verdict)));
        let written = file
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| std::fs::write(file, xml));
        written.map_err(|error| BadInput::unwritable(file, error))?;
    }
    Ok((failed > 0 || has_untaken_edges).into())
}

/// Cancels the tests at Ctrl-C, so that their scratch folders are removed. Listens on a new thread,
/// because the main one blocks until the cases end.
fn cancel_on_signal(cancel: CancellationToken) {
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
        runtime.block_on(async { Some(shutdown_signal().ok()?.await) }).inspect(|_| cancel.cancel())
    });
}

/// Describes a failed case: what was expected, and what happened.
pub(super) fn failure_details(verdict: &Verdict) -> String {
    let indented = |text: &str| {
        if text.is_empty() {
            "(nothing)".to_owned()
        } else {
            text.trim_end().replace('\n', "\n              ")
        }
    };
    let mut lines = Vec::from_iter(verdict.error.as_ref().map(|why| format!("  {why}")));
    for Mismatch { what, expected, actual } in &verdict.mismatches {
        lines.push(format!(
            "  {what}\n    expected  {}\n    actual    {}",
            indented(expected),
            indented(actual)
        ));
    }
    lines.extend(
        (!verdict.path.is_empty()).then(|| {
            format!("  the run went {}", text::head_and_tail(&verdict.path.join(" "), 1000))
        }),
    );
    lines.extend(
        verdict.failed_calls.iter().take(5).map(|call| format!("  a call failed in {call}")),
    );
    lines.extend(verdict.failure.as_ref().map(|how| format!("  and {how}")));
    lines.join("\n")
}

fn coverage_text(Coverage { pipeline, edges, not_taken }: &Coverage) -> String {
    if not_taken.is_empty() {
        return format!("{pipeline}: every edge was taken");
    }
    let lines = not_taken.iter().map(|it| {
        format!(
            "\n  {} -> {}{}",
            it.from,
            it.to,
            it.when.as_ref().map(|it| format!(" [{}]", text::one_line(it, 80))).unwrap_or_default()
        )
    });
    format!(
        "{pipeline}: no case took {} of its {}{}",
        not_taken.len(),
        text::count(*edges, "edge"),
        lines.collect::<String>()
    )
}
