//! Copies tags and git branches between the user's repository and a run's. The run's own git branch
//! has stricter rules, which are in `publish.rs`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use super::object_links::{files_under, link_or_copy};
use super::run_repository::{COPIED_REFS_FILE, link_base, write_file};
use super::worktree::Worktree;
use super::{Error, Git, Result, Tree, Workspace};
use crate::model::Repo;

/// Refs that belong to one repository or one worktree.
const PRIVATE_REFS: [&str; 6] = [
    "refs/stash",
    "refs/orchestra/",
    "refs/worktree/",
    "refs/bisect/",
    "refs/rewritten/",
    "refs/prefetch/",
];
/// What [`Worktree::side_work`] calls the stash.
pub(super) const STASH: &str = "a stash";
/// No pointer file of Git LFS is larger.
const MAX_POINTER_BYTES: usize = 1024;

fn is_copied(name: &str) -> bool {
    name.starts_with("refs/") && !PRIVATE_REFS.iter().any(|prefix| name.starts_with(prefix))
}

/// A repository's refs at one moment.
#[derive(Default)]
pub(super) struct RefList {
    objects: BTreeMap<String, String>,
    /// Refs such as `origin/HEAD`, with the refs that they name.
    pub symbolic: BTreeMap<String, String>,
    checked_out: BTreeSet<String>,
}

impl RefList {
    pub async fn of_user(git: &Git) -> Result<Self> {
        let format =
            "--format=%(objectname) %(refname) %(symref) %(if)%(worktreepath)%(then)+%(end)";
        let mut list = Self::default();
        for line in git.call("for-each-ref").arg(format).text().await?.lines() {
            let words: Vec<_> = line.split(' ').collect();
            let [object, name, target, mark] = words[..] else { continue };
            if !is_copied(name) {
                continue;
            } else if target.is_empty() {
                list.objects.insert(name.to_owned(), object.to_owned());
            } else {
                list.symbolic.insert(name.to_owned(), target.to_owned());
            }
            if !mark.is_empty() {
                list.checked_out.insert(name.to_owned());
            }
        }
        Ok(list)
    }

    /// Reads the format of `packed-refs`. A later line overrides an earlier one.
    pub fn parse(text: &str) -> Self {
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        let pairs = pairs.filter(|(_, name)| is_copied(name));
        let objects = pairs.map(|(object, name)| (name.to_owned(), object.to_owned())).collect();
        Self { objects, ..Self::default() }
    }

    pub fn to_text(&self) -> String {
        self.objects.iter().map(|(name, object)| format!("{object} {name}\n")).collect()
    }

    /// The refs that differ in `later`, apart from the run's own git branch.
    fn changes<'a>(&'a self, later: &'a Self, repo: &Repo) -> Vec<Change<'a>> {
        let own = format!("refs/heads/{}", repo.branch);
        let names: BTreeSet<_> = self.objects.keys().chain(later.objects.keys()).collect();
        let all = names.into_iter().filter(|name| **name != own).map(|name| Change {
            name,
            old: self.objects.get(name),
            new: later.objects.get(name),
        });
        all.filter(|change| change.old != change.new).collect()
    }
}

struct Change<'a> {
    name: &'a str,
    old: Option<&'a String>,
    new: Option<&'a String>,
}

impl Change<'_> {
    /// A line for `git update-ref --stdin`, which fails if the ref is no longer at `old`.
    fn command(&self) -> String {
        match (self.old, self.new) {
            (Some(old), Some(new)) => format!("update {} {new} {old}\n", self.name),
            (None, Some(new)) => format!("create {} {new}\n", self.name),
            (Some(old), None) => format!("delete {} {old}\n", self.name),
            (None, None) => String::new(),
        }
    }
}

/// The refs of a run's repository, in the format of `packed-refs`. This runs for each command step,
/// so it reads git's files and starts no process.
pub(super) fn read_refs(repo: &Repo) -> String {
    let steps = repo.steps_git_dir();
    let mut loose = String::new();
    let mut names = files_under(&steps.join("refs"));
    names.sort();
    for name in names.iter().map(|name| Path::new("refs").join(name)) {
        let object = fs::read_to_string(steps.join(&name)).unwrap_or_default();
        let (object, name) = (object.trim_end(), name.to_string_lossy());
        let is_object = !object.is_empty() && object.bytes().all(|it| it.is_ascii_hexdigit());
        if is_object && is_copied(&name) && !name.ends_with(".lock") {
            loose += &format!("{object} {name}\n");
        }
    }
    let packed = fs::read(steps.join("packed-refs")).unwrap_or_default();
    String::from_utf8_lossy(&packed).into_owned() + &loose
}

impl Git {
    /// Fetches these commits or tags, and whatever they need, from another repository on this
    /// machine. It changes no ref.
    pub(super) async fn fetch_objects(&self, from: &Path, objects: &[&str]) -> Result<()> {
        if objects.is_empty() {
            return Ok(());
        }
        let fetch = self.call(
            "fetch -q --stdin --no-tags --no-prune --no-write-fetch-head --no-recurse-submodules \
             --no-write-commit-graph --update-shallow --",
        );
        let settings = [("protocol.version", "2"), ("protocol.file.allow", "always")];
        fetch.set(settings).path(from).input(&(objects.join("\n") + "\n")).run().await
    }

    /// Gives the user's repository the Git LFS objects that the new commits behind `tips` point to.
    pub(super) async fn publish_lfs_objects(&self, repo: &Repo, tips: &[&str]) -> Result<()> {
        let from = repo.git_dir.join("lfs/objects");
        let Ok(to) = repo.git_dir.join("base/lfs").read_link().map(|it| it.join("objects")) else {
            return Ok(());
        };
        let mut missing = files_under(&from);
        missing.retain(|name| !to.join(name).exists());
        if missing.is_empty() || tips.is_empty() {
            return Ok(());
        }
        let own = self.of_repository(&repo.git_dir);
        let revisions = format!("{}\n^{}\n", tips.join("\n"), repo.base);
        let small =
            own.call("rev-list --objects --no-object-names --missing=allow-any --stdin").args([
                "--filter=object:type=blob",
                &format!("--filter=blob:limit={MAX_POINTER_BYTES}"),
            ]);
        let small = small.input(&revisions).text().await? + "\n";
        let contents = own.call("cat-file --batch").input(&small).text().await?;
        let wanted: BTreeSet<_> =
            contents.lines().filter_map(|line| line.strip_prefix("oid sha256:")).collect();
        for name in missing {
            if name.file_name().and_then(|it| it.to_str()).is_some_and(|it| wanted.contains(it)) {
                let target = to.join(&name);
                fs::create_dir_all(target.parent().unwrap_or(&to))
                    .and_then(|()| link_or_copy(&from.join(name), &target))
                    .map_err(Error::at(&target))?;
            }
        }
        Ok(())
    }

    async fn update_refs(&self, changes: &[Change<'_>]) -> Result<()> {
        // Deletions come first, since git cannot delete `a` and create `a/b` in one transaction.
        for deletes in [true, false] {
            let batch = changes.iter().filter(|change| change.new.is_none() == deletes);
            let commands: String = batch.map(Change::command).collect();
            if !commands.is_empty() {
                self.call("update-ref --no-deref --stdin").input(&commands).run().await?;
            }
        }
        Ok(())
    }

    /// Repeats in the run's repository what has happened to the user's refs since they were copied.
    /// A ref that a step has changed stays as it is.
    pub(super) async fn copy_new_refs(&self, repo: &Repo) -> Result<()> {
        let Some(user) = self.of_user(repo) else { return Ok(()) };
        let path = repo.git_dir.join(COPIED_REFS_FILE);
        let copied = RefList::parse(&fs::read_to_string(&path).unwrap_or_default());
        let (current, own) = (RefList::of_user(&user).await?, RefList::parse(&read_refs(repo)));
        let mut changes = copied.changes(&current, repo);
        changes.retain(|change| own.objects.get(change.name) == change.old);
        if !changes.is_empty() {
            link_base(repo)?;
            // A step may have taken a name that one of these needs. The run then keeps its own refs.
            if let Err(error) = self.of_repository(&repo.git_dir).update_refs(&changes).await {
                tracing::warn!(%error, "the run does not see the newest refs");
                return Ok(());
            }
        }
        write_file(&path, &current.to_text())
    }

    /// Repeats in the user's repository what has happened to the run's refs since `earlier`.
    pub(super) async fn publish_refs(
        &self,
        repo: &Repo,
        earlier: &str,
        only_new: bool,
    ) -> Result<()> {
        let later = read_refs(repo);
        let Some(user) = self.of_user(repo).filter(|_| later != earlier) else { return Ok(()) };
        let (earlier, later) = (RefList::parse(earlier), RefList::parse(&later));
        let mut changes = earlier.changes(&later, repo);
        changes.retain(|change| !only_new || change.old.is_none());
        if changes.is_empty() {
            return Ok(());
        }
        let (theirs, mut accepted, mut refused) = (RefList::of_user(&user).await?, vec![], vec![]);
        for change in changes {
            let found = theirs.objects.get(change.name);
            let is_free = !theirs.checked_out.contains(change.name);
            if found == change.new {
                continue;
            } else if is_free && (found == change.old || found.is_none()) {
                accepted.push(Change { old: found, ..change });
            } else if !change.name.starts_with("refs/remotes/") {
                refused.push(change.name);
            }
        }
        let tips: Vec<_> = accepted.iter().filter_map(|it| it.new.map(String::as_str)).collect();
        user.fetch_objects(&repo.git_dir, &tips).await?;
        self.publish_lfs_objects(repo, &tips).await?;
        user.update_refs(&accepted).await?;
        if refused.is_empty() {
            return Ok(());
        }
        let message = format!(
            "{} changed in the run, but not in {}, where it is checked out or has changed too",
            refused.join(", "),
            repo.checkout.display()
        );
        Err(Error::new(message).fix(format!("fetch it from {}", repo.git_dir.display())))
    }
}

impl Worktree {
    /// The stash and the git branches that exist only in the run's repository, and that have commits
    /// which the run's own git branch lacks. Each is a name with its commit.
    pub(super) async fn side_work(&self) -> Result<Vec<(String, String)>> {
        let Some((user, branch)) = self.publishes_to() else { return Ok(Vec::new()) };
        let copied = fs::read_to_string(self.repo.git_dir.join(COPIED_REFS_FILE));
        let copied = RefList::parse(&copied.unwrap_or_default());
        let own = RefList::parse(&read_refs(&self.repo));
        let stash = self.shared.resolve("refs/stash").await?;
        let mut found = Vec::from_iter(stash.map(|commit| (STASH.to_owned(), commit)));
        for change in copied.changes(&own, &self.repo) {
            if let Some((name, commit)) = change.name.strip_prefix("refs/heads/").zip(change.new)
                && !self.shared.is_ancestor(commit, &branch).await.unwrap_or(false)
                && user.resolve(change.name).await?.as_ref() != Some(commit)
            {
                found.push((format!("the git branch {name}"), commit.clone()));
            }
        }
        Ok(found)
    }
}

impl Tree {
    /// Warns about the work that steps have put aside, where the user would not look for it.
    pub async fn side_work_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for worktree in &self.worktrees {
            for (name, _) in worktree.side_work().await.unwrap_or_default() {
                warnings.push(format!(
                    "{name} has work that is not on {}; only git in {} has it",
                    worktree.repo.branch,
                    worktree.path.display()
                ));
            }
        }
        warnings
    }
}

/// The refs of a run's repositories before a command that has the user's rights.
pub(crate) struct EarlierRefs(Vec<String>);

impl Workspace {
    fn repos_with_copied_refs(&self) -> impl Iterator<Item = &Repo> {
        self.layout.repos.iter().filter(|repo| repo.user_git_dir.is_some())
    }

    pub fn current_refs(&self) -> EarlierRefs {
        EarlierRefs(self.repos_with_copied_refs().map(read_refs).collect())
    }

    /// Gives the user's repositories the tags and git branches that have been created, moved or
    /// deleted since `earlier`, or with `only_new`, just those that have been created.
    pub async fn publish_refs(&self, earlier: &EarlierRefs, only_new: bool) -> Result<()> {
        for (repo, earlier) in self.repos_with_copied_refs().zip(&earlier.0) {
            self.git.publish_refs(repo, earlier, only_new).await?;
        }
        Ok(())
    }
}
