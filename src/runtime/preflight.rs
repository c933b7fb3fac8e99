//! Checks a new run's git settings and steps before the first step spends anything.

use crate::config::BadInput;
use crate::config::files::resolve_links;
use crate::env::Repositories;
use crate::git::uncommitted_in;
use crate::model::{NodeType, Pipeline, Setup};
use crate::runtime::Engine;

/// Refuses a final push that is certain to fail, and returns warnings about git settings and steps
/// that will not work as written.
pub(super) async fn preflight(
    engine: &Engine,
    pipeline: &Pipeline,
    setup: &Setup,
    repos: &Repositories,
) -> Result<Vec<String>, BadInput> {
    let (git, mut notices) = (&repos.git, Vec::new());
    let first_node = |node_type| {
        pipeline.all_nodes().map(|(_, node)| node).find(|node| node.node_type() == node_type)
    };
    for (file, child) in &pipeline.children {
        if child.workspace.setup.is_some() || child.workspace.include.is_some() {
            notices.push(format!(
                "{file} is a child, so its `workspace.setup` and `workspace.include` have no effect"
            ));
        }
    }
    let mut checkouts = Vec::new();
    for repo in setup.workspace.iter().flat_map(|layout| &layout.repos) {
        let section = repos.settings.repos.get(&repo.name);
        if section.is_some_and(|section| section.is_pushed_at_the_end()) {
            git.check_remote(&repo.checkout, section).await?;
        }
        checkouts.push((&repo.checkout, section));
    }
    if setup.workspace.is_none() {
        checkouts.push((&setup.workdir, None));
        if pipeline.workspace.setup.is_some() {
            notices.push(needs_a_worktree("workspace.setup"));
        }
        if let Some(node) = first_node(NodeType::Commit) {
            match uncommitted_in(git, &setup.workdir, &resolve_links(&engine.home), &[]).await {
                Ok(None) => {}
                Ok(Some(files)) => notices.push(format!(
                    "`{}` commits in your own checkout, and leaves out your uncommitted work ({files})",
                    node.id
                )),
                Err(error) => notices.push(format!("`{}` will fail: {error}", node.id)),
            }
        }
    }
    if let Some(node) = first_node(NodeType::PullRequest) {
        // A pipeline that routes on the node's outcome is assumed to handle a missing remote.
        let has_conditional_edge = node.edges.iter().any(|edge| !edge.is_plain());
        for (checkout, section) in checkouts {
            if let Err(error) = repos.forges.check(git, checkout, section).await
                && !(error.is_no_remote() && has_conditional_edge)
            {
                notices.push(format!("`{}` will fail: {error}", node.id));
            }
        }
    }
    Ok(notices)
}

/// The warning for a run that takes no snapshots, if its pipeline asks for isolation.
pub(super) fn isolation_warning(pipeline: &Pipeline) -> Option<String> {
    let isolates = pipeline.all_nodes().any(|(_, node)| node.isolate == Some(true));
    isolates.then(|| needs_a_worktree("isolate"))
}

fn needs_a_worktree(attribute: &str) -> String {
    format!("`{attribute}` has no effect without a worktree; `--workspace worktree` makes one")
}
