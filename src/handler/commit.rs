//! The `commit` node, and the commit of what is left when a run succeeds.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Map, json};
use tokio::sync::{MutexGuard, OwnedMutexGuard};

use super::codergen::PROMPT;
use super::{Codergen, Step, StepHandler};
use crate::backend::{Answer, Conversation, Halt, Trouble};
use crate::model::{
    Edits, Fault, FaultKind, Message, Outcome, Output, Role, ScopeId, StepResult, text,
};
use crate::tools::Workbench;
use crate::workspace::{Ceremony, Checkout, Tree};

const HOW_TO_WRITE: &str = include_str!("../../prompts/agent/commit.md");
const LEFT_OVER: &str = "Commit what the run left";

/// One step's turn at git.
pub(super) enum Hold<'a> {
    Tree(OwnedMutexGuard<Tree>, PathBuf),
    Here { checkout: Checkout<'a>, _turn: MutexGuard<'a, ()> },
}

impl Hold<'_> {
    pub fn checkouts(&self) -> Vec<Checkout<'_>> {
        match self {
            Self::Tree(tree, cwd) => tree.checkouts(cwd),
            Self::Here { checkout, .. } => vec![checkout.clone()],
        }
    }
}

impl Step<'_> {
    /// The repositories of the step's folder, ready for a commit.
    pub(super) async fn hold(&self) -> Result<Hold<'_>, Trouble> {
        let (site, cwd) = (self.site, self.cwd()?);
        if site.repos.workspace.is_some() {
            return self.hold_tree(self.pending.place.tree(), cwd).await;
        }
        let _turn = site.repos.turn.lock().await;
        Ok(Hold::Here {
            checkout: Checkout::here(&site.repos.git, &site.link.run, &cwd, &site.home).await?,
            _turn,
        })
    }

    async fn hold_tree(&self, id: ScopeId, cwd: PathBuf) -> Result<Hold<'_>, Trouble> {
        let workspace = self.site.repos.workspace.as_ref().ok_or(Halt::Cancelled)?;
        let tree = workspace.tree(id).lock_owned().await;
        let marked = if self.pending.has_had_conflicts { tree.marked().await? } else { Vec::new() };
        let hold = Hold::Tree(tree, cwd);
        if !marked.is_empty() {
            let message = format!(
                "a join's conflict markers are still in {}",
                text::one_line(&marked.join(", "), 400)
            );
            return Err(Fault::failure(FaultKind::MergeConflict, message).into());
        }
        for checkout in hold.checkouts() {
            checkout.return_to_the_branch().await?.into_iter().for_each(|it| self.warn(it));
        }
        Ok(hold)
    }

    /// Whether there is anything to commit.
    pub(super) async fn stage(&self, checkout: &Checkout<'_>) -> Result<bool, Trouble> {
        let (has_changes, with_keys) = checkout.stage(&self.site.link.redactor).await?;
        for file in with_keys {
            self.warn(format!(
                "{file} holds a key, and is left out of the commit; take the key out, or have git \
                 ignore the file"
            ));
        }
        Ok(has_changes)
    }

    /// Before a run succeeds: commits what is left, and pushes where the configuration says to.
    pub(super) async fn conclude(&self) -> Result<(), Trouble> {
        let (repos, trees) = (&self.site.repos, &self.pending.place.trees);
        let Some(workspace) = &repos.workspace else { return Ok(()) };
        // An exit that halts the run from inside a branch has had no join.
        for (tree, into) in trees.iter().zip(trees.iter().skip(1).chain([&ScopeId::ROOT])) {
            let edits = [Edits { name: self.node.id.to_string(), tree: *tree }];
            self.site
                .bring_in(&edits, *into, self.pending.has_had_conflicts)
                .await?
                .fault
                .map_or(Ok(()), Err)?;
        }
        if !trees.is_empty() {
            self.warn(
                "only this branch's edits are kept; the others' are in their snapshots".to_owned(),
            );
        }
        let cancel = self.cancel.child_token();
        let concluded = async {
            let hold = self.hold_tree(ScopeId::ROOT, workspace.layout.folder.clone()).await?;
            let pushed = |checkout: &Checkout| {
                checkout.is_relayed()
                    || repos.section(checkout).is_some_and(|it| it.is_pushed_at_the_end())
            };
            for checkout in hold.checkouts() {
                if self.stage(&checkout).await? {
                    // What leaves the machine goes through the user's hooks.
                    let ceremony =
                        if pushed(&checkout) { Ceremony::Usual(&cancel) } else { Ceremony::None };
                    checkout.commit(LEFT_OVER, ceremony).await?;
                }
            }
            for checkout in hold.checkouts() {
                let section = repos.section(&checkout);
                if pushed(&checkout) && checkout.new_tip().await?.is_some() {
                    checkout.remote(section, &repos.forges, &cancel).await?.push().await?;
                }
            }
            Ok(())
        };
        let concluded = self.within_its_time(&cancel, concluded).await;
        self.site.link.snapshot(Some(&workspace.tree(ScopeId::ROOT)), &self.pending.id).await;
        concluded
    }
}

pub(crate) struct Commit(pub Arc<Codergen>);

#[async_trait]
impl StepHandler for Commit {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble> {
        if step.site.simulate {
            let data = Some(json!({"sha": "<sha>", "committed": true, "message": "<message>"}));
            return Ok(StepResult { data, ..Outcome::success().into() });
        }
        let bench = step.workbench()?;
        step.within_its_time(&bench.folder.cancel, self.commit(step, &bench)).await
    }
}

impl Commit {
    async fn commit(&self, step: &Step<'_>, bench: &Workbench) -> Result<StepResult, Trouble> {
        let given = step.node.body.as_deref().map(|it| step.render("message", it)).transpose()?;
        let message = match given {
            Some(message) => message,
            None => self.write_message(step, bench).await?,
        };
        let (hold, mut shas, mut made) = (step.hold().await?, Map::new(), None);
        for checkout in hold.checkouts() {
            let has_changes = step.stage(&checkout).await?;
            if has_changes && message.trim().is_empty() {
                return Err(
                    Fault::error(FaultKind::Template, "the commit's message is empty").into()
                );
            } else if has_changes {
                let usual = Ceremony::Usual(&bench.folder.cancel);
                checkout
                    .commit(&message, if step.node.runs_hooks { usual } else { Ceremony::None })
                    .await?;
            }
            let sha = json!(checkout.head().await?);
            made = made.or(has_changes.then(|| sha.clone()));
            shas.insert(checkout.name().unwrap_or_default().to_owned(), sha);
        }
        let sha = made.as_ref().or(shas.values().next()).cloned().unwrap_or_default();
        let said = match made.as_ref().and_then(|sha| sha.as_str()?.get(..8)) {
            Some(short) => format!("{short} {}", message.trim().lines().next().unwrap_or_default()),
            None => "nothing to commit".to_owned(),
        };
        let mut data = json!({"sha": sha, "committed": made.is_some(), "message": message.trim()});
        if shas.len() > 1 {
            data["repos"] = shas.into();
        }
        let outcome = Outcome { notes: Some(said.clone()), ..Outcome::success() };
        Ok(StepResult { data: Some(data), ..StepResult::new(outcome, Some(Output::Report(said))) })
    }

    /// Empty, and free, if there is nothing to commit.
    async fn write_message(&self, step: &Step<'_>, bench: &Workbench) -> Result<String, Trouble> {
        let mut changes = Vec::new();
        for checkout in step.hold().await?.checkouts() {
            if step.stage(&checkout).await? {
                changes.push(checkout.staged_text().await?);
            }
        }
        if changes.is_empty() {
            return Ok(String::new());
        }
        let context = &step.pending.position.context;
        let prompt = format!(
            "{HOW_TO_WRITE}\n### The goal\n\n{}\n\n{}",
            context.text("goal"),
            changes.join("\n\n")
        );
        let prompt = step.site.link.redactor.text(&prompt).into_owned();
        step.stage.replace(PROMPT, &prompt)?;
        let (backend, mut talk) =
            (self.0.backend_of(step)?, Conversation::new(step.pending, &step.site.link, bench));
        let answer = backend
            .run(step.node, vec![Message::new(Role::User, prompt)], context, &mut talk)
            .await?;
        Ok(match answer {
            Answer::Text(reply) => without_a_fence(&reply).to_owned(),
            Answer::Outcome(outcome) => outcome.fault.map_or(Ok(LEFT_OVER.to_owned()), Err)?,
        })
    }
}

fn without_a_fence(reply: &str) -> &str {
    let inside =
        reply.trim().strip_prefix("```").and_then(|it| it.strip_suffix("```")?.split_once('\n'));
    inside.map_or(reply, |(_, text)| text).trim()
}
