//! Errors stay typed until here, where they get their words, a hint and an exit code.

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use console::style;

use super::Terminal;
use crate::config::BadInput;
use crate::engine::Error;
use crate::model::{Diagnostic, Severity};
use crate::store::StoreError;

/// Nothing ran.
pub(super) const BAD_INPUT: u8 = 2;

pub(super) fn report(error: &Error, terminal: &Terminal) -> u8 {
    let (message, hint) = match error {
        Error::BadInput(bad) => {
            report_bad_input(bad, terminal);
            return BAD_INPUT;
        }
        Error::Held(run) => (
            format!("another process holds run {run}"),
            format!(
                "watch it with `orchestra attach {run}`, or stop it with `orchestra cancel {run}`"
            ),
        ),
        Error::Store(error) => {
            let hint = match error {
                StoreError::Newer(_) => {
                    "upgrade Orchestra, or point ORCHESTRA_HOME at another folder"
                }
                StoreError::Damaged(_) => {
                    "other runs are not affected, and this one's folder holds copies of its work"
                }
                StoreError::Overtaken => "`orchestra status` says how it stands; then try again",
                #[cfg(feature = "cluster")]
                StoreError::Server(_) => {
                    "check that PostgreSQL is up, and `store.url` in orchestra.yaml"
                }
                #[cfg(not(feature = "cluster"))]
                StoreError::NotBuiltIn => crate::temporal::HOW_TO_GET_IT,
                _ => {
                    "check that ORCHESTRA_HOME (by default ~/.orchestra) can be written and has \
                     room"
                }
            };
            (error.to_string(), hint.to_owned())
        }
        Error::Unsent(run, _) | Error::Unwatched(run, _) => {
            let hint = match error {
                Error::Unsent(..) => format!("once Temporal is back: orchestra resume {run}"),
                _ => format!("once PostgreSQL is back: orchestra attach {run}"),
            };
            say(terminal, &error.to_string(), Some(&hint));
            return 1;
        }
        Error::Unrecorded(run, error) => {
            let hint = format!(
                "no recorded step is lost; once the store can be written, go on with: orchestra \
                 resume {run}"
            );
            say(terminal, &format!("the run stopped: {error}"), Some(&hint));
            return 1;
        }
    };
    say(terminal, &message, Some(&hint));
    BAD_INPUT
}

pub(super) fn report_bad_input(bad: &BadInput, terminal: &Terminal) {
    match bad {
        BadInput::Plain { message, fix } => say(terminal, message, fix.as_deref()),
        BadInput::Diagnostics(all) => all.iter().for_each(|it| terminal.say(&render(it, terminal))),
    }
}

pub(super) fn say(terminal: &Terminal, message: &str, hint: Option<&str>) {
    terminal.say(&format!(
        "{} {}",
        style("error:").for_stderr().red().bold(),
        terminal.safe(message)
    ));
    if let Some(hint) = hint {
        terminal.say(&format!("{} {}", style("help:").for_stderr().bold(), terminal.safe(hint)));
    }
}

/// With the source line, and the place marked in it.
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
