//! Finds a run's secrets in its project, and tells them apart from placeholders.

use std::path::PathBuf;

use crate::config::{Config, Keys, files};
use crate::git::Git;
use crate::machine::State;
use crate::model::{Redactor, RunId, Settings, Setup, StartCommits};
use crate::runtime::wiring::config_of;

/// The user's folder for each of the run's repositories.
fn checkouts(setup: &Setup) -> Vec<PathBuf> {
    match &setup.workspace {
        Some(layout) => layout.repos.iter().map(|repo| repo.checkout.clone()).collect(),
        None => vec![files::project(&setup.workdir).to_owned()],
    }
}

/// Adds the secrets of the project's `.env*` files, and the passwords in the pipeline's own URLs.
pub(crate) fn add_project_secrets(keys: &mut Keys, config: &Config, setup: &Setup) {
    let mut folders = checkouts(setup);
    folders.push(files::project(&setup.workdir).to_owned());
    folders.extend(config.workspace.repos.values().map(|repo| repo.path.clone()));
    keys.add_project_files(&folders);
    for text in setup.files.values().chain([&setup.source.text]) {
        keys.add_urls("a password in the pipeline", text);
    }
    // The log needs these names as they are.
    let worktrees = setup.workspace.iter().map(|layout| &layout.folder);
    let names = folders.iter().chain(worktrees).chain([&setup.workdir]);
    let names: Vec<_> = names.map(|path| path.to_string_lossy()).collect();
    keys.mark_placeholders(|value| {
        setup.pipeline.contains(value) || names.iter().any(|name| name.contains(value))
    });
}

/// The commits that the run starts from. They are recorded, so that `resume` and forks agree on
/// what is a placeholder and on which commits are new.
async fn start_commits(git: &Git, setup: &Setup) -> StartCommits {
    let mut start = StartCommits::default();
    for (index, checkout) in checkouts(setup).iter().enumerate() {
        let repo = setup.workspace.as_ref().and_then(|layout| layout.repos.get(index));
        let (head, tips) = match checkout.ancestors().any(|it| it.join(".git").exists()) {
            true => git.current_commits(checkout).await,
            false => Default::default(),
        };
        start.bases.push(repo.map_or(head, |repo| repo.base.clone()));
        start.tips.extend(tips);
    }
    start.tips.sort();
    start.tips.dedup();
    start
}

/// Marks the values that occur in the tracked files of the run's base commits as placeholders.
async fn mark_tracked(keys: &mut Keys, git: &Git, setup: &Setup, start: &StartCommits) {
    for (checkout, base) in checkouts(setup).iter().zip(&start.bases) {
        let candidates = keys.possible_placeholders();
        let tracked = git.tracked_values(checkout, base, candidates).await;
        let tracked: Vec<_> = tracked.into_iter().map(str::to_owned).collect();
        keys.mark_placeholders(|value| tracked.iter().any(|it| it == value));
    }
}

/// Completes `keys` for a run that is about to start or continue. With no secret, it runs no git.
pub(super) async fn complete(
    keys: &mut Keys,
    run: &RunId,
    config: &Config,
    setup: &Setup,
    settings: &mut Settings,
) {
    add_project_secrets(keys, config, setup);
    if !keys.has_secrets() {
        return;
    }
    let git = Git::new(run, keys.child_environment());
    let start = match settings.start_commits.take() {
        Some(recorded) => recorded,
        None => start_commits(&git, setup).await,
    };
    mark_tracked(keys, &git, setup, &start).await;
    settings.start_commits = Some(start);
}

/// The redactor for the files of a stored run.
pub(crate) async fn redactor_for(git: &Git, state: &State) -> Redactor {
    let config = config_of(&state.settings).unwrap_or_default();
    let mut keys =
        Keys::load(&config, &state.settings.env_files).unwrap_or_else(|_| Keys::well_known());
    add_project_secrets(&mut keys, &config, &state.setup);
    if let Some(start) = &state.settings.start_commits {
        mark_tracked(&mut keys, git, &state.setup, start).await;
    }
    keys.redactor()
}
