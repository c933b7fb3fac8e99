//! Prints errors and diagnostics, adds a hint to each, and chooses the exit code.

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use console::style;

use super::Terminal;
use crate::config::{BadInput, built_in_pipelines};
use crate::model::{Diagnostic, Severity};
use crate::service::{ENDING, Error, RuntimeError, StoreError, UNRESPONSIVE_HINT};

/// The exit code when the input was refused and nothing ran.
pub(super) const BAD_INPUT: u8 = 2;
/// The exit code of a paused run, also used when a run cannot continue without an answer.
const NEEDS_A_PERSON: u8 = 3;

/// Prints the error, and returns the exit code.
pub(super) fn report(error: &Error, terminal: &Terminal) -> u8 {
    let hint = match error {
        Error::Runtime(error) => return report_runtime_error(error, terminal),
        Error::InvalidTests(all) => {
            for bad in all {
                report_bad_input(bad, terminal);
            }
            return BAD_INPUT;
        }
        Error::Unresponsive { .. } => Some(UNRESPONSIVE_HINT.to_owned()),
        Error::NoExportTarget => {
            Some("add to orchestra.yaml: cxdb: {url: \"http://127.0.0.1:9010\"}".to_owned())
        }
        Error::ExportFailed { .. } => Some(
            "check `cxdb` in orchestra.yaml; this command continues where it stopped".to_owned(),
        ),
        Error::UnknownBuiltin { .. } => {
            let names: Vec<_> = built_in_pipelines().collect();
            Some(format!("the built-in ones are {}", names.join(", ")))
        }
        Error::NoTests => Some("`orchestra init` writes a pipeline with a test".to_owned()),
        Error::TestFileExists { .. } | Error::InvalidTestFileName { .. } => {
            Some(format!("choose a new name that ends with {ENDING}"))
        }
        Error::InvalidOption { .. }
        | Error::InvalidInputName { .. }
        | Error::EmptyMessage
        | Error::NoSuchRun { .. }
        | Error::AlreadyEnded { .. }
        | Error::NoMatchingCase { .. } => None,
    };
    say(terminal, &error.to_string(), hint.as_deref());
    if matches!(error, Error::ExportFailed { .. }) { 1 } else { BAD_INPUT }
}

fn report_runtime_error(error: &RuntimeError, terminal: &Terminal) -> u8 {
    let (message, hint) = match error {
        RuntimeError::BadInput(bad) => {
            report_bad_input(bad, terminal);
            return BAD_INPUT;
        }
        RuntimeError::HalfDone(run, message) => {
            let hint = format!(
                "your files are kept; remove any half-done edits, then: orchestra resume {run} \
                 --keep-edits"
            );
            say(terminal, message, Some(&hint));
            return NEEDS_A_PERSON;
        }
        RuntimeError::Locked(run) => (
            format!("another process owns run {run}"),
            format!(
                "watch it with `orchestra attach {run}`, or stop it with `orchestra cancel {run}`"
            ),
        ),
        RuntimeError::Store(error) => {
            let hint = match error {
                StoreError::Newer(_) => {
                    "upgrade Orchestra, or point ORCHESTRA_HOME at another folder"
                }
                StoreError::Damaged(_) => {
                    "other runs are not affected, and this one's folder holds copies of its work"
                }
                StoreError::Fenced => "`orchestra status` says how it stands; then try again",
                #[cfg(feature = "cluster")]
                StoreError::Server(_) => {
                    "check that PostgreSQL is up, and `store.url` in orchestra.yaml"
                }
                #[cfg(not(feature = "cluster"))]
                StoreError::NotBuiltIn => crate::service::INSTALL_CLUSTER_HINT,
                _ => {
                    "check that ORCHESTRA_HOME (by default ~/.orchestra) can be written and has \
                     room"
                }
            };
            (error.to_string(), hint.to_owned())
        }
        RuntimeError::SubmitFailed(run, _) | RuntimeError::FollowFailed(run, _) => {
            let hint = match error {
                RuntimeError::SubmitFailed(..) => {
                    format!("once Temporal is back: orchestra resume {run}")
                }
                _ => format!("once PostgreSQL is back: orchestra attach {run}"),
            };
            say(terminal, &error.to_string(), Some(&hint));
            return 1;
        }
        RuntimeError::CommitFailed(run, error) => {
            let hint = format!(
                "no recorded step is lost; once the store can be written, continue with: orchestra \
                 resume {run}"
            );
            say(terminal, &format!("the run stopped: {error}"), Some(&hint));
            return 1;
        }
    };
    say(terminal, &message, Some(&hint));
    BAD_INPUT
}

fn report_bad_input(bad: &BadInput, terminal: &Terminal) {
    match bad {
        BadInput::Plain { message, fix } => say(terminal, message, fix.as_deref()),
        BadInput::Untrusted(request) => say(terminal, &request.message(), Some(&request.fix())),
        BadInput::Diagnostics(all) => {
            for diagnostic in all {
                terminal.say(&render(diagnostic, terminal));
            }
        }
    }
}

fn say(terminal: &Terminal, message: &str, hint: Option<&str>) {
    terminal.say(&format!(
        "{} {}",
        style("error:").for_stderr().red().bold(),
        terminal.safe(message)
    ));
    if let Some(hint) = hint {
        terminal.say(&format!("{} {}", style("help:").for_stderr().bold(), terminal.safe(hint)));
    }
}

/// Formats a diagnostic with its source line, and marks the position in that line.
pub(super) fn render(diagnostic: &Diagnostic, terminal: &Terminal) -> String {
    let Diagnostic { rule, severity, file, line, excerpt, marked, .. } = diagnostic;
    let excerpt = &terminal.redactor.masked(excerpt);
    let level = if *severity == Severity::Error { Level::ERROR } else { Level::WARNING };
    let (message, fix) =
        (terminal.safe(&diagnostic.message), diagnostic.fix.as_deref().map(|it| terminal.safe(it)));
    let snippet = Snippet::source(excerpt).line_start(*line).path(file);
    let snippet = snippet.annotation(AnnotationKind::Primary.span(marked.clone()));
    let group = level.primary_title(&message).id(*rule);
    let group = match excerpt.as_str() {
        "" => group.element(Origin::path(file).line(*line).char_column(diagnostic.column)),
        _ => group.element(snippet),
    };
    let group = group.elements(fix.as_deref().map(|fix| Level::HELP.message(fix)));
    let renderer =
        if console::colors_enabled_stderr() { Renderer::styled() } else { Renderer::plain() };
    renderer.render(&[group]) + "\n"
}
