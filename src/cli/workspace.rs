//! The rows of a run's summary that say where its work is, and how to merge it.

use super::summary::shell_word;
use crate::model::ScopeId;
use crate::service::State;

const MAX_TREES_SHOWN: usize = 10;
/// With more included files than this, the suggested command stashes everything.
const MAX_FILES_NAMED: usize = 5;

/// Returns each row's label and text. `diffstats` pairs a repository's name with its diffstat.
pub(super) fn rows(state: &State, diffstats: &[(String, String)]) -> Vec<(&'static str, String)> {
    let Some(layout) = state.setup.layout() else { return Vec::new() };
    let (path, record) = (layout.path(ScopeId::ROOT), state.trees.get(&ScopeId::ROOT));
    let mut rows = Vec::from_iter(
        (path.exists() && !layout.syncs_snapshots() && !layout.is_in_place)
            .then(|| ("tree", path.display().to_string())),
    );
    let has_succeeded = state.has_succeeded();
    let others = state
        .trees
        .keys()
        .filter(|&&it| it != ScopeId::ROOT && state.is_tree_in_use(it) && !has_succeeded);
    let others =
        others.map(|&it| (layout.path(it), state.name_of_scope(it))).filter(|it| it.0.exists());
    rows.extend(
        others
            .take(MAX_TREES_SHOWN)
            .map(|(path, name)| ("tree", format!("{} (of {name})", path.display()))),
    );
    for repo in
        layout.repos.iter().filter(|it| it.user_repository().is_some() && !layout.is_in_place)
    {
        let Some(saved) = record.and_then(|it| it.latest.get(&repo.name)) else { continue };
        let has_several_repos = layout.repos.len() > 1;
        let in_repo = if has_several_repos { format!(" in {}", repo.name) } else { String::new() };
        let has_commits = saved.head != repo.base;
        let remark = if has_succeeded && !has_commits { ", with no changes" } else { "" };
        rows.push(("branch", format!("{}{in_repo}{remark}", repo.branch)));
        let stat = diffstats.iter().filter(|it| it.0 == repo.name).flat_map(|it| it.1.lines());
        rows.extend(stat.map(|line| ("", line.trim_start().to_owned())));
        if !(has_succeeded && has_commits) {
            continue;
        }
        if let Some(snapshot_remote) = &repo.snapshot_remote {
            rows.push((
                "merge",
                format!(
                    "git pull --no-rebase {} {}",
                    shell_word(&snapshot_remote.address),
                    shell_word(&repo.branch)
                ),
            ));
        } else {
            let is_elsewhere =
                has_several_repos || !state.setup.workdir.starts_with(&repo.checkout);
            let folder_flag = is_elsewhere
                .then(|| format!(" -C {}", shell_word(&repo.checkout.to_string_lossy())));
            let git = format!("git{}", folder_flag.unwrap_or_default());
            // Git refuses to merge over the user's uncommitted copies of included files, so stash them.
            let files =
                repo.borrowed.iter().map(|file| format!(" {}", shell_word(&format!(":/{file}"))));
            let stash = match repo.borrowed.len() {
                0 => String::new(),
                1..=MAX_FILES_NAMED => {
                    format!("{git} stash push -u --{} && ", files.collect::<String>())
                }
                _ => format!("{git} stash push -u && "),
            };
            rows.push(("merge", format!("{stash}{git} merge {}", shell_word(&repo.branch))));
        }
    }
    rows
}
