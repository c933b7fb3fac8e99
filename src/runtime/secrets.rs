//! Finds a run's secrets in its project, and tells them apart from placeholders.

use std::path::PathBuf;

use serde_json::Value;

use crate::config::{BadInput, Config, Keys, files};
use crate::git::Git;
use crate::machine::State;
use crate::model::{NodeType, Pipeline, REDACTED, Redactor, RunId, Settings, Setup, StartCommits};
use crate::runtime::Engine;
use crate::runtime::wiring::config_of;
use crate::runtime::workspace_setup::RunLocation;

/// The user's folder for each of the run's repositories.
pub(super) fn checkouts(setup: &Setup) -> Vec<PathBuf> {
    match &setup.workspace {
        Some(layout) => layout.repos.iter().map(|repo| repo.checkout.clone()).collect(),
        None => vec![files::project(&setup.workdir).to_owned()],
    }
}

/// Adds the secrets of the project's `.env*` files.
pub(crate) fn add_project_secrets(keys: &mut Keys, config: &Config, setup: &Setup) {
    let mut folders = checkouts(setup);
    folders.push(files::project(&setup.workdir).to_owned());
    folders.extend(config.workspace.repos.values().map(|repo| repo.path.clone()));
    keys.add_project_files(&folders);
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
    engine: &Engine,
    run: &RunId,
    pipeline: &Pipeline,
    config: &Config,
    RunLocation { setup, state }: RunLocation<'_>,
    settings: &mut Settings,
) {
    // A recorded pipeline has lost its passwords already.
    if state.is_none() {
        for text in setup.files.values().chain([&setup.source.text]) {
            keys.add_urls("a password in the pipeline", text);
        }
    }
    keys.add_urls("a password in orchestra.yaml", &settings.config.to_string());
    add_project_secrets(keys, config, setup);
    // The log needs the nodes' ids and Orchestra's own paths as they are.
    keys.mark_placeholders(|value| {
        engine.home.to_string_lossy().contains(value)
            || pipeline.all_nodes().any(|(_, node)| node.id.as_str().contains(value))
    });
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

/// Makes `git` search the run's new commits for secrets.
pub(super) fn guard_commits(
    git: &Git,
    redactor: &Redactor,
    settings: &Settings,
    location: RunLocation<'_>,
) {
    let earlier = settings.start_commits.iter().flat_map(|start| start.tips.iter().cloned());
    let failure = location.state.and_then(|state| state.stop.as_ref()?.failure.as_ref());
    git.guard_secrets(redactor.clone(), earlier.collect(), failure.map(|it| &it.fault));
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

/// Refuses a command that holds a secret: once redacted, it would do what its author never wrote.
pub(super) fn refuse_secret_commands(
    pipeline: &Pipeline,
    config: &Config,
    redactor: &Redactor,
) -> Result<(), BadInput> {
    let mut commands: Vec<(&str, &str)> = Vec::new();
    for (_, node) in pipeline.all_nodes() {
        let hooks = &node.agent.hooks;
        let own = node.body().filter(|_| node.node_type() == NodeType::Tool);
        let all = [own, hooks.pre.as_deref(), hooks.post.as_deref()];
        commands.extend(all.into_iter().flatten().map(|command| (node.id.as_str(), command)));
    }
    commands.extend(config.tools.iter().map(|tool| (tool.name.as_str(), tool.command.as_str())));
    let of_repos = config.workspace.repos.values().map(|repo| &repo.setup);
    let setups = of_repos.chain([&config.workspace.setup, &pipeline.workspace.setup]);
    commands.extend(setups.flatten().map(|command| ("setup", command.as_str())));
    let redactor = redactor.for_code();
    for (owner, command) in commands {
        let mut search = redactor.search();
        search.push(command.as_bytes());
        if let Some(secret) = search.finish().into_keys().next() {
            let name = secret.name;
            return Err(BadInput::new(
                format!(
                    "the command of `{owner}` holds the value of a key ({name}), which is never stored"
                ),
                "keep it in a variable, name that in `pass_env`, and write $NAME; if the key is a \
                 placeholder, pick another word",
            ));
        }
    }
    Ok(())
}

/// Takes the passwords that a recorded configuration lacks from the configuration files.
pub(super) fn restore_config(
    engine: &Engine,
    setup: &Setup,
    settings: &mut Settings,
) -> Result<(), BadInput> {
    let mut places = Vec::new();
    find_masks(&settings.config, "", &mut places);
    // A run never reads the recorded address of its store.
    places.retain(|place| !place.starts_with("/store/"));
    if places.is_empty() {
        return Ok(());
    }
    let beside_env_file = settings.env_files.first().and_then(|file| file.parent());
    let loaded = engine.configure(None, Some(beside_env_file.unwrap_or(&setup.workdir)))?;
    let mut keys = Keys::load(&loaded.config, &loaded.env_files)?;
    add_project_secrets(&mut keys, &loaded.config, setup);
    let redactor = keys.redactor();
    let current = serde_json::to_value(&loaded.config).unwrap_or_default();
    for place in places {
        let Some(Value::String(recorded)) = settings.config.pointer_mut(&place) else { continue };
        match current.pointer(&place).and_then(Value::as_str) {
            Some(text) if redactor.text(text) == redactor.text(recorded) => {
                text.clone_into(recorded)
            }
            // A worker reaches a remote with its own credentials.
            _ if settings.remote.is_some() && place.ends_with("/remote") => {}
            _ => {
                let setting = place.trim_start_matches('/').replace('/', ".");
                return Err(BadInput::new(
                    format!("`{setting}` holds a secret, which the run did not record"),
                    "put the setting back in orchestra.yaml, or pass `--config FILE`",
                ));
            }
        }
    }
    Ok(())
}

/// Adds the JSON pointer of each string that has a mask.
fn find_masks(value: &Value, pointer: &str, places: &mut Vec<String>) {
    match value {
        Value::String(text) if text.contains(REDACTED) => places.push(pointer.to_owned()),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                find_masks(item, &format!("{pointer}/{index}"), places);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                find_masks(field, &format!("{pointer}/{name}"), places);
            }
        }
        _ => {}
    }
}
