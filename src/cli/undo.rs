//! `orchestra undo`.

use super::summary::shell_word;
use super::{Terminal, errors};
use crate::config::BadInput;
use crate::model::text;
use crate::service::{Error, RefChange, Service, UndoRequest, UndoResponse, Undone};

const MAX_FILES_SHOWN: usize = 20;

pub(super) async fn undo(
    service: &Service,
    request: &UndoRequest,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let response = service.undo(request).await?;
    for warning in &response.changes.warnings {
        terminal.say(&terminal.safe(&format!("warning: {warning}")));
    }
    if terminal.json {
        terminal.print_json(&response);
    } else if response.undone {
        terminal.print(&terminal.safe(&describe(&response, request.at.is_some())));
    }
    if response.undone {
        return Ok(0);
    } else if let Some(error) = &response.changes.error {
        let saved = response.changes.saved.as_ref();
        let saved =
            saved.map(|it| format!("; what it has replaced is in {it}")).unwrap_or_default();
        let fix = format!("fix that, and repeat this command to finish{saved}");
        errors::report(
            &BadInput::new(format!("undo stopped halfway: {error}"), fix).into(),
            terminal,
        );
        return Ok(1);
    }
    let message = format!(
        "nothing was undone, because you have changed files that run {} changed too: {}",
        response.run,
        first_files(&response.changes.conflicts).join(", ")
    );
    let fix = "--force replaces them, and saves your versions";
    Ok(errors::report(&BadInput::new(message, fix).into(), terminal))
}

fn describe(response: &UndoResponse, has_turn: bool) -> String {
    let UndoResponse { run, folder, turn, last_turn, changes, .. } = response;
    let mut rows = changed_rows(changes);
    let when = match has_turn {
        true => format!("at turn {turn} of run {run}"),
        false => format!("before run {run}"),
    };
    let place =
        if response.is_in_place { folder.clone() } else { format!("the worktree {folder}") };
    let has_changed = !rows.is_empty();
    let headline = match has_changed {
        true => format!("put {place} back as it was {when}"),
        false => format!("nothing to put back in {place} to how it was {when}"),
    };
    for kept in &changes.kept_refs {
        let earlier = kept.to.as_deref().map(|it| format!("; it was at {}", short(it)));
        let text = format!("{}, where you have worked since", ref_name(kept));
        rows.push(("kept", text + &earlier.unwrap_or_default()));
    }
    let lost = first_files(&changes.lost).into_iter();
    rows.extend(lost.map(|path| ("lost", format!("{path}, which no snapshot holds"))));
    if let Some(saved) = &changes.saved {
        let [from, to] = [format!("{saved}/."), folder.clone()].map(|it| shell_word(&it));
        rows.push(("saved", format!("what was replaced; to get it back: cp -RPf {from} {to}")));
    }
    for commit in &changes.saved_commits {
        let command = format!("git restore --source {commit} :/");
        rows.push((
            "saved",
            format!("what was replaced; to get it back, in the worktree: {command}"),
        ));
    }
    if has_changed && turn < last_turn {
        rows.push(("redo", format!("orchestra undo {run} --at {last_turn}")));
    }
    if !response.is_in_place {
        rows.push((
            "note",
            "the run did not change your own folder, and a merge of it stays".to_owned(),
        ));
    }
    let rows = rows.iter().map(|(name, value)| format!("\n  {name:<8}  {value}"));
    headline + &rows.collect::<String>()
}

fn changed_rows(changes: &Undone) -> Vec<(&'static str, String)> {
    let mut rows = Vec::new();
    for (label, paths) in [
        ("restored", &changes.repositories),
        ("restored", &changes.restored),
        ("removed", &changes.removed),
    ] {
        rows.extend(first_files(paths).into_iter().map(|path| (label, path)));
    }
    for change in &changes.refs {
        let name = ref_name(change);
        rows.extend(match (change.from.as_deref().map(short), change.to.as_deref().map(short)) {
            (Some(from), Some(to)) => Some(("moved", format!("{name}, from {from} to {to}"))),
            (None, Some(to)) => Some(("restored", format!("{name}, at {to}"))),
            (Some(from), None) => Some(("removed", format!("{name}, which was at {from}"))),
            (None, None) => None,
        });
    }
    rows.extend(changes.indexes.iter().map(|it| ("restored", format!("the index of {it}"))));
    rows
}

fn first_files(paths: &[String]) -> Vec<String> {
    let mut shown: Vec<_> = paths.iter().take(MAX_FILES_SHOWN).cloned().collect();
    if paths.len() > MAX_FILES_SHOWN {
        shown.push(format!("and {}", text::count(paths.len() - MAX_FILES_SHOWN, "other file")));
    }
    shown
}

fn ref_name(RefChange { repository, name, .. }: &RefChange) -> String {
    let name = match (name.strip_prefix("refs/heads/"), name.strip_prefix("refs/tags/")) {
        (Some(branch), _) => format!("the git branch {branch}"),
        (_, Some(tag)) => format!("the tag {tag}"),
        _ if name == "refs/stash" => "a stash entry".to_owned(),
        _ => name.clone(),
    };
    if repository == ".git" { name } else { format!("{name} in {repository}") }
}

/// An abbreviated object id, or the git branch that a symbolic ref names.
fn short(value: &str) -> &str {
    match value.strip_prefix("ref: ") {
        Some(name) => name.strip_prefix("refs/heads/").unwrap_or(name),
        None => value.get(..12).unwrap_or(value),
    }
}
