//! What happens in a run's worktrees before and after a step: `setup`, snapshots and pushes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::LocalEnvironment;
use crate::agent::{StepError, Suspend};
use crate::config::{Push, RepoSection, Switch, WorkspaceSection};
use crate::env::{CommandRequest, Step};
use crate::git::{self, SharedTree, Tree, Workspace};
use crate::lang::shell::ShellScript;
use crate::model::{Event, Fault, FaultKind, NodeType, ScopeId, StepResult, text};
use crate::process::{Ending, NODE_OPT_OUT};

const SETUP_TIMEOUT: Duration = Duration::from_secs(3600);

struct SetupCommand {
    code: ShellScript,
    cwd: PathBuf,
    is_unconfined: bool,
    /// How to write the setting that takes this command out of the sandbox.
    opt_out: &'static str,
}

impl SetupCommand {
    /// A command from the configuration, which is not a template.
    fn literal(code: &str, cwd: PathBuf, settings: &WorkspaceSection) -> Self {
        let code = ShellScript { definitions: String::new(), body: code.to_owned() };
        let is_unconfined = settings.setup_sandbox == Some(Switch::Off);
        Self {
            code,
            cwd,
            is_unconfined,
            opt_out: "`workspace.setup_sandbox: off` in orchestra.yaml",
        }
    }
}

impl LocalEnvironment {
    /// The step's worktrees. `None` for a run that takes no snapshots.
    pub(super) fn tree(&self, step: &Step<'_>) -> Option<SharedTree> {
        Some(self.repos.workspace.as_ref()?.tree(step.pending.location.tree()))
    }

    /// Creates the step's tree and sets it up, unless that has been done.
    pub(super) async fn prepare_tree(&self, step: &Step<'_>) -> Result<(), StepError> {
        let Some(workspace) = &self.repos.workspace else { return Ok(()) };
        let location = &step.pending.location;
        let shared = workspace.tree(location.tree());
        let mut parent_snapshot = None;
        let mut dependencies = Vec::new();
        if !location.trees.is_empty() && !shared.lock().await.is_recorded() {
            workspace.sweep().await;
            let parent = workspace.tree(location.trees.get(1).copied().unwrap_or(ScopeId::ROOT));
            parent_snapshot = parent.lock().await.current().await?.map(|record| record.latest);
            dependencies = workspace.sources(&step.pending.needed_edits).await?;
        }
        let mut tree = shared.lock().await;
        if !tree.is_in_place() {
            for warning in tree.make(parent_snapshot.as_ref(), &dependencies).await? {
                step.warn(warning);
            }
            if tree.is_recorded() {
                save_new_tree(step, workspace, &mut tree).await?;
            }
        }
        self.set_up(step, &mut tree, &workspace.layout.workdir(location.tree())).await?;
        if !tree.is_recorded() {
            save_new_tree(step, workspace, &mut tree).await?;
        }
        Ok(())
    }

    /// Runs each repository's `setup` in its worktree, then the configuration's, then the graph's.
    async fn set_up(
        &self,
        step: &Step<'_>,
        tree: &mut Tree,
        workdir: &Path,
    ) -> Result<(), StepError> {
        let new_worktrees = tree.not_set_up();
        if new_worktrees.is_empty() || self.ignores_files {
            return Ok(());
        }
        let settings = &self.repos.settings;
        let mut commands = Vec::new();
        for (repo, path) in &new_worktrees {
            if let Some(code) = settings.repos.get(&repo.name).and_then(|it| it.setup.as_ref()) {
                commands.push(SetupCommand::literal(code, path.join(&repo.prefix), settings));
            }
        }
        if let Some(code) = &settings.setup {
            commands.push(SetupCommand::literal(code, workdir.to_owned(), settings));
        }
        if let Some(source) = &step.run_context.pipeline.workspace.setup {
            let rendered = step.templates().command(source);
            let code = rendered.map_err(|fault| fault.within("workspace.setup"))?.script;
            let is_unconfined = step.run_context.pipeline.workspace.is_setup_unconfined;
            let opt_out = "`workspace.setup_sandbox=off` on the graph";
            commands.push(SetupCommand { code, cwd: workdir.to_owned(), is_unconfined, opt_out });
        }
        for command in &commands {
            self.run_setup_command(step, tree, command).await?;
        }
        if !commands.is_empty() {
            tree.undo_setup().await?;
        }
        Ok(tree.mark_set_up()?)
    }

    async fn run_setup_command(
        &self,
        step: &Step<'_>,
        tree: &Tree,
        SetupCommand { code, cwd, is_unconfined, opt_out }: &SetupCommand,
    ) -> Result<(), StepError> {
        let folder = step.run_context.folder.setup_folder(step.pending.location.tree());
        folder.prepare(&[])?;
        let command = CommandRequest { code, timeout: SETUP_TIMEOUT, fail_on_sigpipe: false };
        // Any step may be the first in a tree, so its own `sandbox` must not apply to the setup.
        let (id, run) = (step.pending.location.tree(), step.run_context);
        let runner = self.runner_in(id, &run.workdir, &run.folder.path).with_locked_tree(tree);
        let runner = if *is_unconfined { runner.without_sandbox() } else { runner };
        let finished = self.execute(step, &runner, &command, cwd, &folder).await?;
        let problem = match finished.ending {
            Ending::Exited(0) => return Ok(()),
            Ending::Cancelled => return Err(Suspend::Cancelled.into()),
            Ending::Exited(code) => format!("exited with {code}"),
            Ending::TimedOut => {
                format!("was still running after {}", text::duration(SETUP_TIMEOUT))
            }
        };
        let last_lines = [&finished.stderr, &finished.stdout]
            .map(|output| text::one_line(text::last_line(output), 200));
        let detail = match last_lines.iter().find(|line| !line.is_empty()) {
            Some(line) => format!(": {line}"),
            None => String::new(),
        };
        let refusal = finished.refusal.map(|it| it.replace(NODE_OPT_OUT, opt_out) + "; ");
        let refusal = refusal.unwrap_or_default();
        let message = format!(
            "the workspace's setup {problem}{detail} ({refusal}its output is in {})",
            folder.path.display()
        );
        Err(Fault::error(FaultKind::Setup, message).into())
    }

    /// Marks the step's tree as in use until the result is dropped.
    pub(super) async fn begin_step(&self, step: &Step<'_>) -> Option<Arc<()>> {
        let tree = self.tree(step).filter(|_| step.pending.handler.does_work())?;
        let in_use = tree.lock().await.begin_step();
        // An agent does this before each call that can write.
        if step.pending.handler != NodeType::Codergen {
            step.driver().snapshot_user_edits(Some(&tree)).await;
        }
        Some(in_use)
    }

    /// An agent saves its edits after each call, so in the user's folder its step usually needs no
    /// other snapshot, which could only mistake the user's edits for its own.
    pub(super) async fn may_have_unsaved_edits(
        &self,
        step: &Step<'_>,
        result: &Result<StepResult, StepError>,
    ) -> bool {
        let (Some(tree), None) = (self.tree(step), self.repos.worktrees()) else { return true };
        let node = step.node;
        let has_saved_all = step.pending.handler == NodeType::Codergen
            && result.as_ref().is_ok_and(|it| {
                it.outcome.fault.as_ref().is_none_or(|fault| fault.kind == FaultKind::Reported)
            })
            && [&node.history, &node.creates, &node.must_write].iter().all(|it| it.is_none())
            && node.agent.hooks.pre.is_none();
        !has_saved_all && tree.lock().await.is_recorded()
    }

    /// Saves the step's edits. The snapshot comes last, so that the store commits it together with
    /// the step's end.
    pub(super) async fn save_tree(&self, step: &Step<'_>) {
        for warning in self.publish_branch(step).await.unwrap_or_else(|it| vec![it.to_string()]) {
            step.warn(warning);
        }
        if step.pending.location.trees.is_empty()
            && !step.cancel.is_cancelled()
            && let Err(error) = self.push_checkpoint(step).await
        {
            step.warn(error.to_string());
        }
        let tree = self.tree(step);
        // What changes in the user's folder while a step only waits is the user's work.
        if matches!(step.pending.handler, NodeType::Human | NodeType::Wait)
            && let Some(shared) = &tree
            && shared.lock().await.is_user_folder()
        {
            return step.driver().snapshot_user_edits(tree.as_ref()).await;
        }
        step.driver().snapshot(tree.as_ref(), &step.pending.id).await;
    }

    /// Pushes the new commits of each repository that has `push: on_checkpoint`.
    async fn push_checkpoint(&self, step: &Step<'_>) -> Result<(), git::Error> {
        let repos = &self.repos;
        let is_wanted = |section: &RepoSection| section.push == Some(Push::OnCheckpoint);
        let Some(workspace) = repos.worktrees() else { return Ok(()) };
        if !repos.settings.repos.values().any(is_wanted) {
            return Ok(());
        }
        let tree = workspace.tree(ScopeId::ROOT);
        let tree = tree.lock().await;
        let mut last_pushed = repos.last_pushed.lock().await;
        for checkout in tree.checkouts(&workspace.layout.folder) {
            let section = repos.section(&checkout);
            if let Some(tip) = checkout.new_tip().await?
                && let Some(name) = checkout.name()
                && section.is_some_and(is_wanted)
                && last_pushed.insert(name.to_owned(), tip.clone()) != Some(tip)
            {
                let target = checkout.remote(section, &repos.forges, step.cancel).await?;
                let hooks = self.hooks(step, ScopeId::ROOT, Some(&tree), step.cancel);
                super::git::push(step, &target, &hooks).await?;
            }
        }
        Ok(())
    }
}

/// Records a new tree's snapshot, and waits until that is durable. Otherwise a crash could lose it
/// after a step has begun to edit, and `resume` would take those edits for the tree's first state.
/// The caller keeps the tree locked, so that other steps in it wait too.
///
/// An unreachable remote is not the step's failure, so on a worker the run pauses instead.
async fn save_new_tree(
    step: &Step<'_>,
    workspace: &Workspace,
    tree: &mut Tree,
) -> Result<(), StepError> {
    let event = match workspace.layout.syncs_snapshots() {
        true => tree.snapshot().await,
        false => tree.try_snapshot().await?,
    };
    if let Some(event) = event {
        let has_failed = matches!(event, Event::SnapshotFailed { .. });
        step.driver().record(event);
        if has_failed {
            return Err(Suspend::Cancelled.into());
        }
    }
    step.driver().wait_until_durable().await?;
    Ok(())
}
