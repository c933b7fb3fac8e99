//! What happens in a run's worktrees around its steps: `setup`, snapshots and pushes.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::Step;
use crate::backend::{Halt, Trouble};
use crate::config::{Push, RepoSection, WorkspaceSection};
use crate::lang::shell::Script;
use crate::model::{CommandOutput, Event, Fault, FaultKind, ScopeId, text};
use crate::process::Ending;
use crate::workspace::{self, Checkout, Forges, Git, Tree, Workspace};

const SETUP_TIMEOUT: Duration = Duration::from_secs(3600);

/// All that steps need of git.
pub(crate) struct Repositories {
    /// None for a run in the user's own folder.
    pub workspace: Option<Arc<Workspace>>,
    pub git: Git,
    pub forges: Forges,
    pub settings: WorkspaceSection,
    /// By repository, the commit that `on_checkpoint` last tried to push.
    pub pushed: tokio::sync::Mutex<HashMap<String, String>>,
    /// Held by the step that is using git in the user's own checkout.
    pub turn: tokio::sync::Mutex<()>,
}

impl Repositories {
    pub(super) fn section(&self, checkout: &Checkout) -> Option<&RepoSection> {
        self.settings.repos.get(checkout.name()?)
    }
}

impl Step<'_> {
    pub(super) fn warn(&self, message: String) {
        self.site.link.record(Event::Warned { step: self.pending.id.clone(), message });
    }

    /// Makes the step's tree and sets it up, unless that has been done.
    pub(super) async fn enter(&self) -> Result<(), Trouble> {
        let Some(workspace) = &self.site.repos.workspace else { return Ok(()) };
        let place = &self.pending.place;
        let shared = workspace.tree(place.tree());
        let (mut parent, mut needs) = (None, Vec::new());
        if !place.trees.is_empty() && !shared.lock().await.is_recorded() {
            workspace.sweep().await;
            let from = workspace.tree(place.trees.get(1).copied().unwrap_or(ScopeId::ROOT));
            parent = from.lock().await.current().await?.map(|record| record.latest);
            needs = workspace.sources(&self.pending.needed_edits).await?;
        }
        let mut tree = shared.lock().await;
        if !tree.is_in_place() {
            tree.make(parent.as_ref(), &needs).await?.into_iter().for_each(|it| self.warn(it));
            if tree.is_recorded() {
                self.save_new(&mut tree).await?;
            }
        }
        self.set_up(&mut tree, &workspace.layout.workdir(place.tree())).await?;
        if !tree.is_recorded() {
            self.save_new(&mut tree).await?;
        }
        Ok(())
    }

    /// A remote that is away is no failure of the step, so on a worker the run pauses for it.
    async fn save_new(&self, tree: &mut Tree) -> Result<(), Trouble> {
        let is_relayed = self.site.repos.workspace.iter().any(|it| it.layout.is_relayed());
        let event = if is_relayed { tree.snapshot().await } else { tree.try_snapshot().await? };
        let has_failed = matches!(event, Some(Event::SnapshotFailed { .. }));
        event.into_iter().for_each(|event| self.site.link.record(event));
        if has_failed { Err(Halt::Cancelled.into()) } else { Ok(()) }
    }

    /// Each repository's own command in its worktree, then the configuration's, and then the graph's.
    async fn set_up(&self, tree: &mut Tree, workdir: &Path) -> Result<(), Trouble> {
        let (new, settings) = (tree.not_set_up(), &self.site.repos.settings);
        if new.is_empty() || self.site.staging.ignores_files {
            return Ok(());
        }
        let as_written = |code: &String| Script { definitions: String::new(), body: code.clone() };
        let own = new.iter().filter_map(|(repo, path)| {
            Some((
                as_written(settings.repos.get(&repo.name)?.setup.as_ref()?),
                path.join(&repo.prefix),
            ))
        });
        let of_the_graph = self
            .site
            .pipeline
            .workspace
            .setup
            .as_deref()
            .map(|source| self.templates().command(source));
        let of_the_graph = of_the_graph
            .transpose()
            .map_err(|it| it.within("workspace.setup"))?
            .map(|it| it.script);
        let common = settings.setup.iter().map(as_written).chain(of_the_graph);
        let commands: Vec<_> =
            own.chain(common.map(|script| (script, workdir.to_owned()))).collect();
        for (script, cwd) in &commands {
            let folder = self.site.folder.of_setup(self.pending.place.tree());
            folder.prepare(&[])?;
            let mut output = CommandOutput::default();
            let how = match self.execute(script, cwd, &folder, SETUP_TIMEOUT, &mut output).await? {
                Ending::Exited(0) => continue,
                Ending::Cancelled => return Err(Halt::Cancelled.into()),
                Ending::Exited(code) => format!("exited with {code}"),
                Ending::TimedOut => {
                    format!("was still running after {}", text::duration(SETUP_TIMEOUT))
                }
            };
            let said =
                [&output.stderr, &output.stdout].map(|it| text::one_line(text::last_line(it), 200));
            let said = said
                .iter()
                .find(|it| !it.is_empty())
                .map(|it| format!(": {it}"))
                .unwrap_or_default();
            let message = format!(
                "the workspace's setup {how}{said} (its output is in {})",
                folder.path.display()
            );
            return Err(Fault::error(FaultKind::Setup, message).into());
        }
        if !commands.is_empty() {
            tree.undo_setup().await?;
        }
        Ok(tree.mark_set_up()?)
    }

    pub(super) async fn stashed(&self) -> BTreeSet<String> {
        match self.tree() {
            Some(tree) => tree.lock().await.stashed(),
            None => BTreeSet::new(),
        }
    }

    /// `stashed` is from before the step. The snapshot comes last, so that it shares a commit with the step's end.
    pub(super) async fn leave(&self, stashed: BTreeSet<String>) {
        for commit in stashed.difference(&self.stashed().await) {
            self.warn(format!(
                "an entry left the repository's stash during this step; `git stash store \
                 {commit}` puts it back"
            ));
        }
        if self.pending.place.trees.is_empty() && !self.cancel.is_cancelled() {
            self.push_checkpoint().await.unwrap_or_else(|error| self.warn(error.to_string()));
        }
        self.site.link.snapshot(self.tree().as_ref(), &self.pending.id).await;
    }

    async fn push_checkpoint(&self) -> Result<(), workspace::Error> {
        let repos = &self.site.repos;
        let is_wanted = |section: &RepoSection| section.push == Some(Push::OnCheckpoint);
        let Some(workspace) =
            repos.workspace.as_ref().filter(|_| repos.settings.repos.values().any(is_wanted))
        else {
            return Ok(());
        };
        let tree = workspace.tree(ScopeId::ROOT);
        let (tree, mut pushed) = (tree.lock().await, repos.pushed.lock().await);
        for checkout in tree.checkouts(&workspace.layout.folder) {
            let section = repos.section(&checkout).filter(|it| is_wanted(it));
            if let Some((name, tip)) =
                checkout.name().filter(|_| section.is_some()).zip(checkout.new_tip().await?)
                && pushed.insert(name.to_owned(), tip.clone()) != Some(tip)
            {
                checkout.remote(section, &repos.forges, self.cancel).await?.push().await?;
            }
        }
        Ok(())
    }
}

impl From<workspace::Error> for Trouble {
    fn from(error: workspace::Error) -> Self {
        Self::Fault(error.into())
    }
}
