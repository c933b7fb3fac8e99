//! The submodules of a worktree: fills them, and keeps their edits in the worktree's snapshots.

mod edits;
mod fill;
mod source;

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

pub(super) use edits::merge;

use super::entries::Entries;
use super::{Git, Result};

/// Bounds the search if a submodule contains itself.
const MAX_DEPTH: usize = 16;

/// One submodule, at any depth.
pub(super) struct Submodule {
    /// The path from the root of the outermost checkout.
    pub path: PathBuf,
    /// The commit that the submodule had in the run's base. `None` if a step has added it.
    pub base: Option<String>,
    /// Git in the submodule's folder. It finds no repository while the submodule is not filled.
    pub git: Git,
    depth: usize,
}

/// A submodule's section in `.gitmodules`.
#[derive(Clone, Default)]
pub(super) struct DeclaredSubmodule {
    name: String,
    url: Option<String>,
    /// `update = none`: it is not to be cloned.
    is_optional: bool,
}

impl Git {
    /// The sections of the checkout's `.gitmodules`, by path.
    pub(super) async fn declared_submodules(&self) -> BTreeMap<PathBuf, DeclaredSubmodule> {
        if !self.cwd.join(".gitmodules").is_file() {
            return BTreeMap::new();
        }
        self.declarations("--file=.gitmodules".to_owned()).await
    }

    /// `source` is the option of `git config` that names the file or the blob to read.
    async fn declarations(&self, source: String) -> BTreeMap<PathBuf, DeclaredSubmodule> {
        let settings = self.call("config -z --list").arg(source).names().await.unwrap_or_default();
        let settings: BTreeMap<_, _> =
            settings.iter().filter_map(|it| it.split_once('\n')).collect();
        let mut declared = BTreeMap::new();
        for (key, path) in &settings {
            let name = key.strip_prefix("submodule.").and_then(|it| it.strip_suffix(".path"));
            let Some(name) = name else { continue };
            let get = |key| settings.get(format!("submodule.{name}.{key}").as_str()).copied();
            let (url, is_optional) = (get("url").map(str::to_owned), get("update") == Some("none"));
            declared
                .insert(path.into(), DeclaredSubmodule { name: name.to_owned(), url, is_optional });
        }
        declared
    }

    /// The submodules among `entries`, each before those inside it. `base` is the commit that the
    /// checkout started from.
    pub(super) async fn submodules(&self, entries: &Entries, base: &str) -> Result<Vec<Submodule>> {
        let mut waiting = VecDeque::from(self.direct_submodules(None, entries, Some(base)).await);
        let mut all = Vec::new();
        while let Some(submodule) = waiting.pop_front() {
            waiting.extend(submodule.children().await?);
            all.push(submodule);
        }
        Ok(all)
    }

    async fn direct_submodules(
        &self,
        parent: Option<&Submodule>,
        entries: &Entries,
        base: Option<&str>,
    ) -> Vec<Submodule> {
        let gitlinks: Vec<_> = entries.iter().filter(|(_, it)| it.is_gitlink()).collect();
        if gitlinks.is_empty() {
            return Vec::new();
        }
        let declared = self.declared_submodules().await;
        let mut in_base = match base {
            Some(base) => self.gitlinks_in(base).await,
            None => Entries::new(),
        };
        let mut submodules = Vec::new();
        for (path, _) in gitlinks {
            let base = in_base.remove(path).map(|it| it.object);
            if base.is_some() || declared.contains_key(path) {
                let folder = self.cwd.join(path);
                submodules.push(Submodule {
                    path: parent.map_or(Path::new(""), |it| &it.path).join(path),
                    base,
                    git: self
                        .at(&folder)
                        .with("GIT_DIR", folder.join(".git"))
                        .with("GIT_WORK_TREE", &folder),
                    depth: parent.map_or(0, |it| it.depth + 1),
                });
            }
        }
        submodules
    }
}

impl Submodule {
    pub fn folder(&self) -> &Path {
        &self.git.cwd
    }

    pub fn is_filled(&self) -> bool {
        self.folder().join(".git").exists()
    }

    fn has_files(&self) -> bool {
        let mut entries = self.folder().read_dir().into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name() != ".git")
    }

    async fn children(&self) -> Result<Vec<Self>> {
        let may_have_any = self.is_filled() && self.folder().join(".gitmodules").exists();
        if !may_have_any || self.depth == MAX_DEPTH {
            return Ok(Vec::new());
        }
        let entries = self.git.index_entries().await?;
        Ok(self.git.direct_submodules(Some(self), &entries, self.base.as_deref()).await)
    }

    /// The submodule's HEAD, if that commit exists only here: it is not the base, no remote is known
    /// to have it, and no ref in the user's own copy of the submodule leads to it.
    pub async fn unsaved_commit(&self, users_checkout: &Path) -> Result<Option<String>> {
        let head = self.git.resolve("HEAD").await?;
        let Some(head) = head.filter(|head| self.base.as_ref() != Some(head)) else {
            return Ok(None);
        };
        let users = users_checkout.join(&self.path).join(".git");
        let users = self.git.at(users_checkout).with("GIT_DIR", users);
        for (git, refs) in [(&self.git, "refs/remotes"), (&users, "refs")] {
            let containing = git.call("for-each-ref --count=1 --contains").args([&head, refs]);
            if containing.text().await.is_ok_and(|found| !found.is_empty()) {
                return Ok(None);
            }
        }
        Ok((!users.is_ancestor(&head, "HEAD").await.unwrap_or(false)).then_some(head))
    }
}
