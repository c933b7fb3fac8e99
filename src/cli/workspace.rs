//! Where a run's work is, and how to take it.

use super::summary::word;
use crate::machine::State;
use crate::model::ScopeId;

const TREES_SHOWN: usize = 10;
const FILES_NAMED: usize = 5;

/// Rows of the summary. `diffstats` are by repository.
pub(super) fn rows(state: &State, diffstats: &[(String, String)]) -> Vec<(&'static str, String)> {
    let Some(layout) = &state.setup.workspace else { return Vec::new() };
    let (path, record) = (layout.path(ScopeId::ROOT), state.trees.get(&ScopeId::ROOT));
    let mut rows = Vec::from_iter(
        (path.exists() && !layout.is_relayed()).then(|| ("tree", path.display().to_string())),
    );
    let has_succeeded = state.has_succeeded();
    let others = state
        .trees
        .keys()
        .filter(|&&it| it != ScopeId::ROOT && state.has_use_for(it) && !has_succeeded);
    let others =
        others.map(|&it| (layout.path(it), state.name_of_scope(it))).filter(|it| it.0.exists());
    rows.extend(
        others
            .take(TREES_SHOWN)
            .map(|(path, name)| ("tree", format!("{} (of {name})", path.display()))),
    );
    for repo in &layout.repos {
        let Some(saved) = record.and_then(|it| it.latest.get(&repo.name)) else { continue };
        let is_named = layout.repos.len() > 1;
        let of = if is_named { format!(" in {}", repo.name) } else { String::new() };
        let has_commits = saved.head != repo.base;
        let remark = if has_succeeded && !has_commits { ", with no changes" } else { "" };
        rows.push(("branch", format!("{}{of}{remark}", repo.branch)));
        let stat = diffstats.iter().filter(|it| it.0 == repo.name).flat_map(|it| it.1.lines());
        rows.extend(stat.map(|line| ("", line.trim_start().to_owned())));
        if let Some(relay) = repo.relay.as_ref().filter(|_| has_succeeded && has_commits) {
            rows.push((
                "merge",
                format!("git pull --no-rebase {} {}", word(&relay.address), word(&repo.branch)),
            ));
        } else if has_succeeded && has_commits {
            let is_elsewhere = is_named || !state.setup.workdir.starts_with(&repo.checkout);
            let place =
                is_elsewhere.then(|| format!(" -C {}", word(&repo.checkout.to_string_lossy())));
            let git = format!("git{}", place.unwrap_or_default());
            // Git will not merge over the user's copies of the files that were included.
            let files = repo.borrowed.iter().map(|file| format!(" {}", word(&format!(":/{file}"))));
            let stash = match repo.borrowed.len() {
                0 => String::new(),
                1..=FILES_NAMED => {
                    format!("{git} stash push -u --{} && ", files.collect::<String>())
                }
                _ => format!("{git} stash push -u && "),
            };
            rows.push(("merge", format!("{stash}{git} merge {}", word(&repo.branch))));
        }
    }
    rows
}
