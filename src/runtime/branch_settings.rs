//! Records the settings that decide what a run's git branch must hold, and what it may publish.

use crate::config::BadInput;
use crate::env::Repositories;
use crate::lang::template::Templates;
use crate::lang::values;
use crate::model::{Context, NodeType, Pipeline, Settings, Setup};

/// Collects the `workspace.scratch` patterns. They are recorded, because `cleanup` needs them too.
pub(super) fn record_scratch(
    pipeline: &Pipeline,
    setup: &Setup,
    repos: &Repositories,
    settings: &mut Settings,
) {
    settings.scratch.clone_from(&repos.settings.scratch);
    for part in pipeline.children.values().chain([pipeline]) {
        let Some(source) = &part.workspace.scratch else { continue };
        // A child's own inputs are not known yet. A list that needs one exempts nothing.
        if let Ok(list) = Templates::new(&Context::from(&setup.context), false).text(source) {
            settings.scratch.extend(values::list(&list).map(str::to_owned));
        }
    }
}

/// Refuses a new run that would pay for a model and then be unable to push, because it starts from
/// commits that the user has not pushed. The push itself checks again.
pub(super) async fn check_unpushed_start(
    pipeline: &Pipeline,
    setup: &Setup,
    repos: &Repositories,
    settings: &mut Settings,
) -> Result<(), BadInput> {
    let has_pull_request =
        pipeline.all_nodes().any(|(_, node)| node.node_type() == NodeType::PullRequest);
    let mut starts = Vec::new();
    for repo in setup.workspace.iter().flat_map(|layout| &layout.repos) {
        let section = repos.settings.repos.get(&repo.name);
        if has_pull_request || section.is_some_and(|it| it.is_pushed_at_the_end()) {
            starts.push((&repo.checkout, repo.base.clone(), section));
        }
    }
    if setup.workspace.is_none() && has_pull_request {
        if settings.start_head.is_none() {
            settings.start_head = repos.git.head_of(&setup.workdir).await;
        }
        starts.extend(settings.start_head.clone().map(|head| (&setup.workdir, head, None)));
    }
    if settings.allow_unpushed || !pipeline.all_nodes().any(|(_, node)| node.asks_a_model()) {
        return Ok(());
    }
    for (checkout, start, section) in starts {
        if repos.git.check_remote(checkout, section).await.is_ok() {
            repos.git.refuse_unpushed_start(checkout, &start).await?;
        }
    }
    Ok(())
}
