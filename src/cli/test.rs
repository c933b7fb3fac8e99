//! `orchestra test`.

use std::num::NonZero;
use std::path::PathBuf;

use clap::Args;
use console::style;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::run::interruption;
use super::{Terminal, errors};
use crate::config::BadInput;
use crate::engine::{Engine, Error};
use crate::model::text;
use crate::suite::{self, Coverage, ENDING, Mismatch, Order, Suite, Verdict};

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

pub(super) fn test(engine: &Engine, args: TestArgs, terminal: &Terminal) -> Result<u8, Error> {
    let files = suite::find(&if args.paths.is_empty() { vec![".".into()] } else { args.paths })?;
    if files.is_empty() {
        return Err(BadInput::new(
            format!("there is no *{ENDING} here"),
            "`orchestra init` writes a pipeline with a test",
        )
        .into());
    }
    let loaded = files.iter().map(|file| {
        Suite::load(engine, file).map_err(|bad| errors::report_bad_input(&bad, terminal))
    });
    let Ok(suites) = loaded.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>, ()>>() else {
        return Ok(errors::BAD_INPUT);
    };
    let wanted = |name: &str| args.case.as_ref().is_none_or(|it| name.contains(it));
    let jobs = args.jobs.or(std::thread::available_parallelism().ok()).map_or(1, NonZero::get);
    let heard = |verdict: &Verdict| {
        let mark = if verdict.passed { style("ok  ").green() } else { style("FAIL").red().bold() };
        let line = terminal.safe(&format!(
            "{}: {} ({})",
            verdict.file,
            verdict.name,
            text::duration(verdict.elapsed)
        ));
        terminal.say(&format!("{} {line}", mark.for_stderr()));
    };
    let stop = CancellationToken::new();
    let order = Order { wanted: &wanted, jobs, stop: &stop };
    stop_at_a_signal(stop.clone());
    let verdicts = suite::run(engine, &suites, &order, &heard);
    if stop.is_cancelled() {
        return Ok(130);
    }
    if verdicts.is_empty() {
        return Err(BadInput::bare(format!(
            "no case's name holds `{}`",
            args.case.unwrap_or_default()
        ))
        .into());
    }
    let coverage = if args.case.is_some() { Vec::new() } else { Coverage::of(&suites, &verdicts) };
    let failed = verdicts.iter().filter(|it| !it.passed).count();
    let lacks_edges = args.all_edges && coverage.iter().any(|it| !it.not_taken.is_empty());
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
            terminal.print(&format!("\n{title}\n{}\n", terminal.safe(&story(verdict))));
        }
        coverage.iter().for_each(|it| _ = terminal.print(&terminal.safe(&edges(it))));
        let but = if lacks_edges { "; --all-edges fails the run" } else { "" };
        terminal.print(&format!("{} passed, {failed} failed{but}", verdicts.len() - failed));
    }
    if let Some(file) = &args.junit {
        let xml = suite::junit(&verdicts, |verdict| terminal.safe(&story(verdict)));
        let written = file
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| std::fs::write(file, xml));
        written.map_err(|error| BadInput::unwritable(file, error))?;
    }
    Ok((failed > 0 || lacks_edges).into())
}

/// So that Ctrl-C leaves no scratch folder. It listens on a thread, as this one waits for the cases.
fn stop_at_a_signal(stop: CancellationToken) {
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
        runtime.block_on(async { Some(interruption().ok()?.await) }).inspect(|_| stop.cancel())
    });
}

/// What was expected beside what happened.
pub(super) fn story(verdict: &Verdict) -> String {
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

fn edges(Coverage { pipeline, edges, not_taken }: &Coverage) -> String {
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
