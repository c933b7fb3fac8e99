//! Chooses a run's repositories, base commits and git branches. The only write is cloning a missing
//! repository.

use std::path::{Path, PathBuf};

use super::{Error, Git, Result, TokenSource, include, refs_of, slug};
use crate::config::{RepoSection, WorkspaceSection};
use crate::model::{Redactor, Repo, RunId, WorkspaceLayout, text};

const DEFAULT_PREFIX: &str = "orchestra/";
const MAX_FILES_LISTED: usize = 3;

pub(crate) struct LayoutPlanner<'a> {
    pub git: &'a Git,
    pub run: &'a RunId,
    pub pipeline: &'a str,
    pub settings: &'a WorkspaceSection,
    pub forges: &'a dyn TokenSource,
    /// The canonical path of `ORCHESTRA_HOME`.
    pub home: &'a Path,
    /// The run is for workers, which keep its snapshots in their own clones.
    pub is_remote: bool,
    pub notices: &'a mut Vec<String>,
}

impl LayoutPlanner<'_> {
    /// Plans a new run. `base` comes from `--base`, and the `include` patterns are relative to the
    /// steps' working folder.
    pub async fn for_new_run(
        mut self,
        cwd: &Path,
        base: Option<&str>,
        include: &[String],
        redactor: &Redactor,
    ) -> Result<WorkspaceLayout> {
        self.git.check_version().await?;
        let mut repos = Vec::new();
        if self.settings.repos.is_empty() {
            repos.push(self.repo(None, cwd, base).await?);
        }
        for (name, section) in &self.settings.repos {
            self.clone_if_absent(name, section).await?;
            let repo = self.repo(Some(name), &section.path, base).await?;
            if let Some(duplicate) = repos.iter().find(|it: &&Repo| it.git_dir == repo.git_dir) {
                let message = format!("`{}` and `{name}` are the same repository", duplicate.name);
                return Err(Error::new(message).fix("keep one of them in `workspace.repos`"));
            }
            repos.push(repo);
        }
        include::choose(self.git, &mut repos, include, redactor, self.notices).await?;
        for repo in &repos {
            self.warn_about_omitted_files(repo).await?;
        }
        self.layout(repos)
    }

    async fn warn_about_omitted_files(&mut self, repo: &Repo) -> Result<()> {
        if let Some(files) =
            uncommitted_in(self.git, &repo.checkout, self.home, &repo.included).await?
        {
            self.notices.push(format!(
                "{} has uncommitted work that the run will not see ({files}); commit it, or list \
                 it in `workspace.include`",
                repo.checkout.display()
            ));
        }
        Ok(())
    }

    /// Plans a fork: the same repositories and base commits as `earlier`, on new git branches.
    pub async fn for_fork(self, earlier: &WorkspaceLayout) -> Result<WorkspaceLayout> {
        self.git.check_version().await?;
        let mut repos = earlier.repos.clone();
        for repo in &mut repos {
            // An agent may have deleted the `.git` of the folder that it worked in.
            repo.user_git_dir.take_if(|it| repo.has_exact_snapshots && !it.join("HEAD").exists());
            repo.branch = match (&mut repo.snapshot_remote, repo.branch.rsplit_once('/')) {
                (Some(snapshot_remote), Some((stem, _))) => {
                    snapshot_remote.refs = refs_of(self.run);
                    format!("{stem}/{}", self.run)
                }
                _ => {
                    let git_dir = repo.user_repository().filter(|it| it.is_dir());
                    let git = self.git.of_repository(git_dir.unwrap_or(&repo.git_dir));
                    self.branch(&repo.name, &git).await?
                }
            };
        }
        self.layout(repos)
    }

    pub(super) fn layout(&self, mut repos: Vec<Repo>) -> Result<WorkspaceLayout> {
        let folder = self.home.join("worktrees").join(&self.run.0);
        if folder.to_str().is_none() {
            return Err(Error::new("ORCHESTRA_HOME is not UTF-8").fix("name another folder"));
        }
        for repo in
            repos.iter_mut().filter(|repo| !self.is_remote && repo.snapshot_remote.is_none())
        {
            repo.use_private_repository(self.home, self.run);
        }
        Ok(WorkspaceLayout { folder, repos, is_in_place: false })
    }

    async fn repo(&self, name: Option<&str>, folder: &Path, base: Option<&str>) -> Result<Repo> {
        let git = self.git.at(folder);
        let found = git
            .call("rev-parse --path-format=absolute --show-toplevel --git-common-dir --show-prefix")
            .output()
            .await?;
        let lines: Vec<_> = found.stdout.lines().map(PathBuf::from).collect();
        let (0, [checkout, git_dir, prefix]) = (found.code, lines.as_slice()) else {
            return Err(match found.stderr.contains("not a git repository") {
                true => Error::new(format!(
                    "{} is not in a git repository, so there can be no worktree",
                    folder.display()
                ))
                .fix("run `git init` and make a commit, or add `--workspace here`"),
                false => found.to_error(),
            });
        };
        let git_dir = git_dir.canonicalize().map_err(Error::at(git_dir))?;
        let name = name.map_or_else(
            || slug(&checkout.file_name().unwrap_or_default().to_string_lossy()),
            str::to_owned,
        );
        let commit = git.resolve(base.unwrap_or("HEAD")).await?.ok_or_else(|| match base {
            Some(base) => {
                Error::new(format!("--base: {} has no commit `{base}`", checkout.display()))
                    .fix("name a branch, a tag or a commit, and fetch it first if it is a remote's")
            }
            None => Error::new(format!(
                "{} has no commits yet, and a worktree starts from one",
                checkout.display()
            ))
            .fix(
                "make the first, even with `git commit --allow-empty -m Start`, or add \
                 `--workspace here`",
            ),
        })?;
        let full = git
            .call("rev-parse -q --verify --symbolic-full-name --end-of-options")
            .arg(base.unwrap_or("HEAD"))
            .optional_text()
            .await?;
        let base_branch = full.as_deref().and_then(|full| {
            full.strip_prefix("refs/heads/")
                .or_else(|| Some(full.strip_prefix("refs/remotes/")?.split_once('/')?.1))
        });
        Ok(Repo {
            branch: self.branch(&name, &git).await?,
            name,
            checkout: checkout.clone(),
            git_dir,
            is_private: false,
            user_git_dir: None,
            parent_git_dir: None,
            prefix: prefix.clone(),
            base: commit,
            base_branch: base_branch.map(str::to_owned),
            included: Vec::new(),
            borrowed: Vec::new(),
            snapshot_remote: None,
            has_exact_snapshots: false,
            large_ignored: Vec::new(),
        })
    }

    async fn branch(&self, repo: &str, git: &Git) -> Result<String> {
        let prefix = self.settings.repos.get(repo).and_then(|it| it.branch_prefix.as_deref());
        let branch =
            format!("{}{}/{}", prefix.unwrap_or(DEFAULT_PREFIX), slug(self.pipeline), self.run);
        let fix = "give the repository another `branch_prefix` under `workspace.repos`";
        let is_valid = git
            .call("check-ref-format")
            .arg(format!("refs/heads/{branch}"))
            .optional_text()
            .await?
            .is_some();
        if !is_valid || branch.starts_with('-') {
            return Err(Error::new(format!("`{branch}` cannot be the name of a branch")).fix(fix));
        }
        for parent_name in branch.match_indices('/').map(|(at, _)| &branch[..at]) {
            if git.resolve(&format!("refs/heads/{parent_name}")).await?.is_some() {
                let message = format!(
                    "git cannot have a branch `{branch}` beside your branch `{parent_name}`"
                );
                return Err(Error::new(message).fix(format!("rename yours, or {fix}")));
            }
        }
        Ok(branch)
    }

    /// Clones into a temporary folder first, so that an interrupted clone is never mistaken for a
    /// complete one.
    async fn clone_if_absent(&mut self, name: &str, section: &RepoSection) -> Result<()> {
        let path = &section.path;
        if path.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            return Ok(());
        }
        let Some((remote, parent)) = section.remote.as_ref().zip(path.parent()) else {
            let message = format!("there is no repository `{name}` at {}", path.display());
            return Err(
                Error::new(message).fix("correct its `path`, or give it a `remote` to clone")
            );
        };
        std::fs::create_dir_all(parent).map_err(Error::at(parent))?;
        let temporary = tempfile::Builder::new()
            .prefix(".cloning-")
            .tempdir_in(parent)
            .map_err(Error::at(parent))?;
        let (git, clone) = (self.git.at(parent), temporary.path().join("clone"));
        let (token, arguments) = (
            self.forges.token_for(remote),
            [remote.as_str(), &clone.to_string_lossy()].map(str::to_owned),
        );
        let output =
            git.run_with_credentials("clone -q", &arguments, token, &Default::default()).await?;
        let cloned = if output.code == 0 { Ok(()) } else { Err(output.to_error()) };
        cloned.map_err(|error| {
            error.fix(format!("check the `remote` of `{name}`, and your access to it"))
        })?;
        std::fs::rename(&clone, path).map_err(Error::at(path))?;
        self.notices
            .push(format!("`{name}` was absent, and has been cloned into {}", path.display()));
        Ok(())
    }
}

/// Names a few of the files that differ from HEAD, apart from `included` files and those in
/// Orchestra's `home`.
pub(crate) async fn uncommitted_in(
    git: &Git,
    checkout: &Path,
    home: &Path,
    included: &[String],
) -> Result<Option<String>> {
    let git = git.at(checkout);
    let entries =
        git.call("status --porcelain -z --no-renames --untracked-files=all -- .").names().await?;
    let files = entries.iter().filter_map(|entry| entry.get(3..));
    let files: Vec<_> = files
        .filter(|file| {
            !checkout.join(file).starts_with(home)
                && included.binary_search_by(|it| it.as_str().cmp(file)).is_err()
        })
        .collect();
    let mut named: Vec<_> =
        files.iter().take(MAX_FILES_LISTED).map(|file| text::one_line(file, 80)).collect();
    if files.len() > MAX_FILES_LISTED {
        named.push(format!("and {} more", files.len() - MAX_FILES_LISTED));
    }
    Ok((!named.is_empty()).then(|| named.join(", ")))
}
