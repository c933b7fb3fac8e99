//! `orchestra replay`.

use serde_json::json;

use super::summary::{headline, shell_word};
use super::{Terminal, diff, test};
use crate::model::{RunStatus, text, value_text};
use crate::service::{
    Divergence, DivergenceKind, Error, LoadedRun, ReplayRequest, ReplayResponse, Service,
};

pub(super) async fn replay(
    service: &Service,
    request: &ReplayRequest,
    check: bool,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let replay = service.replay(request).await?;
    let ReplayResponse { divergence, same_context, recorded_usage, .. } = &replay;
    let LoadedRun { id: run, state, summary, .. } = &replay.run;
    let edited = request.pipeline.as_deref();

    let mut lines =
        vec![format!("replay of run {run}: nothing was called or run"), headline(summary)];
    lines.push(format!(
        "  path    {}",
        text::head_and_tail(
            &state.path().map(|it| it.as_str()).collect::<Vec<_>>().join(" "),
            2000
        )
    ));
    lines.push(match divergence {
        None if *same_context => {
            "  the path, the prompts and the context are those of the record".to_owned()
        }
        None => {
            "  the path and the prompts are those of the record; the context differs".to_owned()
        }
        Some(divergence) => describe(divergence),
    });
    if let Some((divergence, file)) = divergence.as_ref().zip(edited) {
        lines.push(format!(
            "  to run it for real from there: orchestra fork {run} --at {} --pipeline {}",
            divergence.turn,
            shell_word(&file.to_string_lossy())
        ));
    }
    terminal.say(&diff::colour_diff(&terminal.safe(&lines.join("\n")), true));
    if terminal.json {
        let mut report = json!(replay.run.report());
        report["replay"] = json!({
            "departure": divergence,
            "same_context": same_context,
            "recorded_usage": recorded_usage,
        });
        terminal.print_json(&report);
    } else if let Some(result) =
        state.result().filter(|it| summary.status != RunStatus::Paused && *it != "")
    {
        terminal.print_result(&value_text(result));
    }
    match &request.save {
        Some(file) => {
            let failed = service.save_as_test(&replay, file, edited)?;
            let result = failed.as_ref().map_or("and it passes".to_owned(), |case| {
                format!("but it does not pass as it stands:\n{}", test::failure_details(case))
            });
            terminal.say(&terminal.safe(&format!("wrote {}, {result}", file.display())));
            Ok(failed.is_some().into())
        }
        None if check => Ok(divergence.is_some().into()),
        None => Ok(summary.exit_code.unwrap_or(1)),
    }
}

fn describe(Divergence { kind, step, recorded, replayed, .. }: &Divergence) -> String {
    let what = match kind {
        DivergenceKind::Path => {
            let [before, now] = [recorded, replayed].map(|it| {
                if it.is_empty() { "no further".to_owned() } else { format!("to `{it}`") }
            });
            return format!(
                "  the path diverges from the record after `{step}`: the run went {before}, and \
                 the replay goes {now}"
            );
        }
        DivergenceKind::SystemPrompt => "system prompt",
        DivergenceKind::Prompt => "prompt",
        DivergenceKind::Command => "command",
    };
    format!(
        "  the {what} of `{step}` diverges from the record, whose results stand in from there \
         on:\n{}",
        diff::excerpt(recorded, replayed, false)
    )
}
