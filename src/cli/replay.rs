//! `orchestra replay`.

use std::path::Path;

use serde_json::json;

use super::summary::{headline, word};
use super::{Terminal, diff, test};
use crate::backend::{Departure, DepartureKind};
use crate::config::BadInput;
use crate::engine::{Engine, Error, Replayed};
use crate::model::{RunStatus, Usage, text, value_text};
use crate::suite::{self, ENDING, Order, Suite};
use crate::view::{Report, Summary};

pub(super) async fn replay(
    engine: &Engine,
    name: &str,
    edited: Option<&Path>,
    save: Option<&Path>,
    check: bool,
    terminal: &Terminal,
) -> Result<u8, Error> {
    if let Some(file) = save.filter(|it| it.exists() || !it.to_string_lossy().ends_with(ENDING)) {
        let why = if file.exists() {
            "exists already"
        } else {
            "is not a name that `orchestra test` finds"
        };
        return Err(BadInput::new(
            format!("--save: {} {why}", file.display()),
            format!("choose a new name that ends with {ENDING}"),
        )
        .into());
    }
    let replayed = engine.replay(name, edited).await?;
    let Replayed { recorded, state, tape } = &replayed;
    let (run, departure, original) =
        (&recorded.run, tape.departure(), Summary::of(&recorded.state));
    let summary =
        Summary { usage: Usage::default(), scripted: original.scripted, ..Summary::of(state) };
    let is_the_same = state.position().context == recorded.state.position().context;

    let mut lines =
        vec![format!("replay of run {run}: nothing was called or run"), headline(&summary)];
    lines.push(format!(
        "  path    {}",
        text::head_and_tail(
            &state.path().map(|it| it.as_str()).collect::<Vec<_>>().join(" "),
            2000
        )
    ));
    lines.push(match &departure {
        None if is_the_same => {
            "  the path, the prompts and the context are those of the record".to_owned()
        }
        None => {
            "  the path and the prompts are those of the record; the context differs".to_owned()
        }
        Some(departure) => describe(departure),
    });
    if let Some((departure, file)) = departure.as_ref().zip(edited) {
        lines.push(format!(
            "  to run it for real from there: orchestra fork {run} --at {} --pipeline {}",
            departure.turn,
            word(&file.to_string_lossy())
        ));
    }
    terminal.say(&diff::coloured(&terminal.safe(&lines.join("\n")), true));
    if terminal.json {
        let mut report = json!(Report::new(run, &summary, &recorded.folder, Some(state)));
        report["replay"] = json!({
            "departure": departure,
            "same_context": is_the_same,
            "recorded_usage": original.usage,
        });
        terminal.print_json(&report);
    } else if let Some(result) =
        state.result().filter(|it| summary.status != RunStatus::Paused && *it != "")
    {
        terminal.print_result(&value_text(result));
    }
    match save {
        Some(file) => save_as_a_test(engine, &replayed, file, edited, terminal),
        None if check => Ok(departure.is_some().into()),
        None => Ok(summary.exit_code.unwrap_or(1)),
    }
}

fn describe(Departure { kind, step, recorded, replayed, .. }: &Departure) -> String {
    let what = match kind {
        DepartureKind::Path => {
            let [before, now] = [recorded, replayed].map(|it| {
                if it.is_empty() { "no further".to_owned() } else { format!("to `{it}`") }
            });
            return format!(
                "  the path departs from the record after `{step}`: the run went {before}, and \
                 the replay goes {now}"
            );
        }
        DepartureKind::SystemPrompt => "system prompt",
        DepartureKind::Prompt => "prompt",
        DepartureKind::Command => "command",
    };
    format!(
        "  the {what} of `{step}` departs from the record, whose results stand in from there \
         on:\n{}",
        diff::excerpt(recorded, replayed, false)
    )
}

/// The test is run once, so that one that cannot pass is never handed over in silence.
fn save_as_a_test(
    engine: &Engine,
    replayed: &Replayed,
    file: &Path,
    edited: Option<&Path>,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let cannot = |error| BadInput::unwritable(file, error);
    file.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(cannot)?;
    let write_and_run = |unchecked: &[String]| {
        let text = suite::regression_test(
            &replayed.recorded.run,
            &replayed.state,
            &replayed.tape.recording,
            [Some(file), edited],
            unchecked,
        )?;
        std::fs::write(file, text).map_err(cannot)?;
        let order = Order { wanted: &|_| true, jobs: 1, stop: &Default::default() };
        Ok::<_, BadInput>(
            suite::run(engine, &[Suite::load(engine, file)?], &order, &|_| {})
                .pop()
                .filter(|it| !it.passed),
        )
    };
    let mut failed = write_and_run(&[])?;
    // A prompt that holds a path or a cost is another in every run.
    let prompts = failed
        .iter()
        .flat_map(|it| &it.mismatches)
        .filter_map(|it| Some(it.what.strip_prefix("prompts: ")?.to_owned()));
    let prompts: Vec<_> = prompts.collect();
    if !prompts.is_empty() {
        failed = write_and_run(&prompts)?;
    }
    let how = failed.as_ref().map_or("and it passes".to_owned(), |it| {
        format!("but it does not pass as it stands:\n{}", test::story(it))
    });
    terminal.say(&terminal.safe(&format!("wrote {}, {how}", file.display())));
    Ok(failed.is_some().into())
}
