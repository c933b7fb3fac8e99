//! Keeps the secrets in `.env*` files from a CLI agent, which sends what it reads to its provider.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::adapter_of;
use crate::agent::Conversation;
use crate::config::{BadInput, CliAgent, env_file, files};
use crate::git::Git;
use crate::lang::MAX_SOURCE_BYTES;
use crate::model::{Fault, FaultKind, Node, Redactor};
use crate::process::{FileMount, Namespace};
use crate::tools::{MaskedCopy, Origin};

/// Decides which `.env*` files the CLI agents of a run see masked.
#[derive(Clone)]
pub(crate) struct EnvFilePolicy {
    pub git: Git,
    /// The user's own folders, which an agent in a worktree can read too.
    pub checkouts: Vec<PathBuf>,
    /// `sandbox.readable`.
    pub readable: Vec<PathBuf>,
    pub is_in_container: bool,
}

/// The `.env*` files in a folder that hold a secret.
#[derive(Default)]
pub(crate) struct SecretFiles {
    maskable: Vec<PathBuf>,
    /// Those whose secrets are all in files that `sandbox.readable` lists.
    allowed: Vec<PathBuf>,
    /// Those that cannot be masked, each with the reason.
    exposed: Vec<(PathBuf, &'static str)>,
}

/// The masked copies for one run of an agent's program.
#[derive(Default)]
pub(super) struct Masks {
    files: SecretFiles,
    copies: Vec<MaskedCopy>,
}

impl EnvFilePolicy {
    pub async fn search(&self, root: &Path, redactor: &Redactor) -> SecretFiles {
        let mut found = SecretFiles::default();
        if !redactor.has_strict_secrets() {
            return found;
        }
        // A worktree's copy of a listed file has another path, so the secrets are compared.
        let listed = self.readable.iter().filter(|path| path.is_file());
        let allowed: BTreeSet<_> = listed.flat_map(|path| secrets_in(path, redactor)).collect();
        let mut can_mount = None;
        for path in env_file::find(root) {
            let secrets = secrets_in(&path, redactor);
            if secrets.is_empty() {
                continue;
            }
            if secrets.is_subset(&allowed) {
                found.allowed.push(path);
            } else if !self.is_in_container
                && !*can_mount.get_or_insert_with(Namespace::is_supported)
            {
                found.exposed.push((path, "this system forbids user namespaces"));
            } else if self.git.is_tracked_and_unchanged(&files::resolve_links(&path)).await {
                found.exposed.push((path, "git tracks it, and would take the masks for a change"));
            } else {
                found.maskable.push(path);
            }
        }
        found
    }

    /// Prepares the copies for the step's tree. Fails if the agent could read a secret there.
    pub(super) async fn mask(
        &self,
        (name, agent): (&str, &CliAgent),
        node: &Node,
        conversation: &mut Conversation<'_>,
    ) -> Result<Masks, Fault> {
        let tool_runtime = conversation.tool_runtime;
        let (runner, redactor) =
            (tool_runtime.runner(Origin::Agent), &tool_runtime.folder.redactor);
        if !runner.is_sandboxed() {
            return Ok(Masks::default());
        }
        let files = self.search(&runner.access.tree, redactor).await;
        if let Some((problem, fix)) = files.leak(name, agent, node) {
            return Err(Fault::error(FaultKind::PermissionDenied, format!("{problem}; {fix}")));
        }
        let mut paths = files.maskable.clone();
        for checkout in &self.checkouts {
            if !self.is_in_container && *checkout != runner.access.tree {
                paths.extend(self.search(checkout, redactor).await.maskable);
            }
        }
        let mut seen = BTreeSet::new();
        paths.retain(|path| seen.insert(files::resolve_links(path)));
        let copies = paths.into_iter().map(|it| MaskedCopy::new(it, &runner.access.run_folder));
        let masks = Masks { files, copies: copies.collect() };
        masks.sync(conversation).map(|()| masks)
    }
}

impl SecretFiles {
    /// Refuses an agent that could read one of the secrets.
    pub fn check(&self, name: &str, agent: &CliAgent, node: &Node) -> Result<(), BadInput> {
        self.leak(name, agent, node)
            .map_or(Ok(()), |(problem, fix)| Err(BadInput::new(problem, fix)))
    }

    fn leak(&self, name: &str, agent: &CliAgent, node: &Node) -> Option<(String, &'static str)> {
        let (path, reason) = self.exposed.first()?;
        if adapter_of(agent).is_some_and(|it| it.has_deny_rules() || !node.agent.allows_any_tool())
        {
            return None;
        }
        let problem = format!(
            "the CLI agent `{name}` could read the secrets in {}, which cannot be masked: {reason}",
            path.display()
        );
        let fix = "list the file in `sandbox.readable` to allow that, or run without the file: \
                   `--workspace worktree` leaves out one that git ignores, unless you include it";
        Some((problem, fix))
    }
}

impl Masks {
    pub fn mounts(&self) -> Vec<FileMount> {
        self.copies.iter().map(MaskedCopy::mount).collect()
    }

    /// Whether the agent's own tools may read files of this name.
    pub fn allows_reading(&self, name: &str) -> bool {
        let SecretFiles { maskable, allowed, exposed } = &self.files;
        maskable.iter().chain(allowed).any(|path| path.ends_with(name))
            && !exposed.iter().any(|(path, _)| path.ends_with(name))
    }

    /// What the agent must know about the masked files in its tree, if there are any.
    pub fn note(&self) -> Option<String> {
        let paths: Vec<_> = self.files.maskable.iter().map(|it| it.to_string_lossy()).collect();
        (!paths.is_empty()).then(|| {
            format!(
                "You and your commands see [redacted] in place of the values in {}. The real \
                 values are intact. You can edit such a file in place, keeping each [redacted], \
                 but cannot rename, replace or delete it, so `sed -i` fails. If a command needs \
                 the real values, do not work around it: say that the user can list the file in \
                 `sandbox.readable`.",
                paths.join(", ")
            )
        })
    }

    /// Applies the agent's edits to the real files, and brings the copies up to date.
    pub fn sync(&self, conversation: &Conversation) -> Result<(), Fault> {
        let (mut warnings, mut result) = (Vec::new(), Ok(()));
        for copy in &self.copies {
            if let Err(error) = copy.sync(&conversation.tool_runtime.folder, &mut warnings) {
                let message =
                    format!("cannot write a masked copy of {}: {error}", copy.path.display());
                result = Err(Fault::error(FaultKind::System, message));
            }
        }
        for warning in warnings {
            conversation.warn(warning);
        }
        result
    }
}

/// The secrets in a file, without placeholders and values that the run has generated.
fn secrets_in(path: &Path, redactor: &Redactor) -> BTreeSet<Vec<u8>> {
    let content = files::read_bytes(path, MAX_SOURCE_BYTES).unwrap_or_default();
    let ranges = redactor.for_code().ranges(&content);
    ranges.into_iter().map(|range| content[range].to_vec()).collect()
}
