//! The summary of a run: what happened, why, and the command that continues it.

use std::path::Path;

use super::workspace;
use crate::lang::shell;
use crate::model::{FaultKind, PauseKind, QuestionKind, RunId, RunStatus, ScopeId, Settings, text};
use crate::report::{Summary, usage_text};
use crate::service::{Recovery, State, failed_in_words, recovery};

const MAX_QUESTIONS_SHOWN: usize = 10;
const MAX_FAILED_MEMBERS_SHOWN: usize = 5;

/// Says that a run is simulated or scripted, so that nobody mistakes it for real work.
pub(super) fn mode_notice(settings: &Settings) -> Option<String> {
    if settings.simulate {
        return Some("simulated: no model is called, and no command runs".to_owned());
    }
    let script = &settings.script.as_ref()?.name;
    Some(format!("scripted: replies come from {script}, not from a model; commands really run"))
}

pub(super) fn headline(summary: &Summary) -> String {
    let (name, status) = (&summary.pipeline, summary.status);
    match (&summary.failure, &summary.pause) {
        (Some(failure), _) => format!("{name} failed at {}: {}", failure.node, failure.reason),
        (_, Some(pause)) => format!("{name} paused: {}", pause.message),
        _ if status == RunStatus::Succeeded => {
            let mode = summary.mode().map(|it| format!(" ({it})")).unwrap_or_default();
            match failed_in_words(summary.failed_items, summary.failed_branches) {
                Some(failed) => format!("{name} succeeded{mode}, but {failed}"),
                None => format!("{name} succeeded{mode}"),
            }
        }
        _ if status == RunStatus::Running => format!("{name} is running"),
        _ => format!("{name} was {status}"),
    }
}

pub(super) fn details(
    run: &RunId,
    summary: &Summary,
    state: &State,
    folder: &Path,
    diffstats: &[(String, String)],
) -> String {
    let mut used = vec![text::count(state.path().count(), "step"), text::duration(state.elapsed())];
    used.extend((summary.usage.tokens() > 0).then(|| usage_text(&summary.usage)));
    let mut rows = vec![("run", format!("{run}: {}", used.join(", ")))];
    rows.extend(match &summary.remote {
        None => Some(("files", folder.display().to_string())),
        Some(remote) if summary.status == RunStatus::Running => {
            remote.worker_status().map(|it| ("now", it))
        }
        Some(remote) => remote.worker.clone().map(|it| ("worker", it)),
    });
    rows.extend(
        summary
            .forked_from
            .as_ref()
            .map(|it| ("fork", format!("of run {}, at turn {}", it.run, it.turn))),
    );
    rows.extend(workspace::rows(state, diffstats));
    let has_changes = state.trees.get(&ScopeId::ROOT).is_some_and(|it| it.first != it.latest);
    if has_changes && state.setup.in_place.is_some() && summary.status != RunStatus::Running {
        rows.push(("undo", format!("orchestra undo {run}")));
    }
    if let Some(failure) = state.failure() {
        rows.extend(failure.advice.clone().map(|advice| ("help", advice)));
        rows.push(("see", format!("orchestra show {run} {}", shell_word(failure.node.as_str()))));
    }
    if summary.status == RunStatus::Succeeded {
        for member in state.failed_members().take(MAX_FAILED_MEMBERS_SHOWN) {
            let reason = text::one_line(&member.reason, 200);
            let id = text::one_line(&member.id, 80);
            rows.push(("failed", format!("{} [{id}]: {reason}", member.node)));
        }
    }
    let unread = state.steering.iter().filter(|it| it.scope.is_none()).count();
    if unread > 0 {
        rows.push((
            "note",
            format!("no agent has read {} from `steer`", text::count(unread, "message")),
        ));
    }
    rows.extend(resume_note(state).map(|note| ("note", note)));
    let question_limit = if summary.status.is_finished() { 0 } else { MAX_QUESTIONS_SHOWN };
    for (_, question) in state.questions().take(question_limit) {
        let prompt =
            if question.kind == QuestionKind::Chat { &question.shown } else { &question.text };
        let shown = Some(question.shown.trim())
            .filter(|it| !it.is_empty() && question.kind != QuestionKind::Chat);
        rows.extend(
            shown.map(|it| ("shows", text::head_and_tail(it, 8000).replace('\n', "\n          "))),
        );
        rows.push(("asks", text::head_and_tail(prompt.trim(), 2000).replace('\n', "\n          ")));
        rows.extend((!question.choices.is_empty()).then(|| ("", question.choices_text())));
        let placeholder = if matches!(question.kind, QuestionKind::Text | QuestionKind::Chat) {
            "TEXT"
        } else {
            "CHOICE"
        };
        let question_flag = (state.questions().count() > 1)
            .then(|| format!(" --question {}", shell_word(&question.id)));
        rows.push((
            "next",
            format!("orchestra answer {run} {placeholder}{}", question_flag.unwrap_or_default()),
        ));
    }
    match summary.status {
        RunStatus::Succeeded => {}
        RunStatus::Paused if summary.is_paused_for(PauseKind::Answer) => {}
        RunStatus::Running => {
            rows.push(("watch", format!("orchestra attach {run}")));
            if summary.remote.is_some() {
                rows.push(("stop", format!("orchestra cancel {run}")));
            }
        }
        _ => rows.push(("next", format!("orchestra resume {run}{}", resume_arguments(state)))),
    }
    rows.iter().map(|(name, value)| format!("  {name:<6}  {value}")).collect::<Vec<_>>().join("\n")
}

/// A note for the cases where `resume` does something that a user might not expect.
fn resume_note(state: &State) -> Option<String> {
    use FaultKind::{BadRequest, ContextLimit, ModelError, Network, TokenLimit};
    let reason = state.failure().map(|it| it.fault.kind);
    if reason == Some(FaultKind::MergeConflict) {
        return Some("resolve those files in the tree, and then resume".to_owned());
    }
    if let Recovery::Revisit(node) = recovery(state, false) {
        return Some(format!("resuming visits `{node}` again, and so the steps after it too"));
    }
    if matches!(recovery(state, false), Recovery::Repeat(_)) && state.carries_a_conversation() {
        return Some(
            "resuming continues the agent's conversation, from its last turn; --from starts it \
             afresh"
                .to_owned(),
        );
    }

    [BadRequest, ContextLimit, ModelError, Network, TokenLimit].contains(&reason?).then(|| {
        "a run keeps its configuration; resume with --config FILE, --provider or --model to \
         change it"
            .to_owned()
    })
}

/// The options to suggest for `resume`. A limit that was reached is raised to twice the amount used.
fn resume_arguments(state: &State) -> String {
    let Some(stop) = &state.stop else { return String::new() };
    let (usage, budget) = (state.usage, state.settings.budget);
    match (stop.pause_kind(), &stop.failure) {
        (Some(PauseKind::Cost), _)
            if budget.cost_usd.is_some_and(|limit| state.known_cost >= limit) =>
        {
            format!(" --max-cost {:.2}", (state.known_cost * 200.0).ceil().max(1.0) / 100.0)
        }
        (Some(PauseKind::Tokens), _) => {
            format!(" --max-tokens {}", usage.tokens().max(1).saturating_mul(2))
        }
        (Some(PauseKind::Time), _) => {
            format!(" --max-time {}s", (state.elapsed().as_secs() + 1) * 2)
        }
        (_, Some(failure)) if failure.fault.kind == FaultKind::LoopLimit => {
            format!(
                " --max-visits {}",
                state.visits_to_failed_node(&failure.node).saturating_mul(2)
            )
        }
        _ if recovery(state, false) == Recovery::Nothing => " --from NODE".to_owned(),
        _ => String::new(),
    }
}

/// Quotes `id` if needed, so that a suggested command can be pasted into a shell.
pub(super) fn shell_word(id: &str) -> String {
    let is_plain = !id.is_empty() && id.chars().all(|c| c.is_alphanumeric() || "_-./@".contains(c));
    if is_plain { id.to_owned() } else { shell::quote(id) }
}
