//! Takes the user's uncommitted edit out of a file that the run has changed too.

use std::fs;
use std::path::Path;

use super::history::{ChangeHistory, Original};
use super::lines;
use crate::git::{Error, Git, Result};
use crate::model::FileVersion;

pub(super) enum Separation {
    /// The file holds no uncommitted edit of the user's.
    Whole,
    /// This version has only the run's changes.
    Partial(FileVersion),
    /// The file is untracked, and holds only what the user wrote.
    Nothing,
    Impossible,
}

/// Compares files in the form that they have on disk, so that git's filters make no difference.
pub(super) struct EditSeparator<'a> {
    pub git: &'a Git,
    pub history: &'a ChangeHistory,
}

impl EditSeparator<'_> {
    /// `head` is the file's version in HEAD.
    pub async fn without_users_edit(
        &self,
        path: &Path,
        original: &Original,
        head: Option<&FileVersion>,
    ) -> Result<Separation> {
        let file = self.git.cwd.join(path);
        let edited = original.on_disk.as_ref().filter(|it| is_plain_file(it));
        let Some(edited) = edited.filter(|_| file.is_file() && !file.is_symlink()) else {
            return Ok(Separation::Whole);
        };
        let committed = original.committed.as_ref().filter(|it| is_plain_file(it));
        if committed.is_some_and(|it| it.object == edited.object) {
            return Ok(Separation::Whole);
        }
        let users = self.read_original(path, edited).await?;
        if let Some(committed) = committed
            && self.hash(path, &users, "hash-object").await? == committed.object
        {
            return Ok(Separation::Whole);
        }
        let current = fs::read(&file).map_err(Error::at(&file))?;
        let before = self.read(path, committed).await?;
        if head.is_some() && head != committed {
            // Someone has committed the file since, perhaps with the user's edit.
            let now_committed = self.read(path, head).await?;
            if now_committed == current || lines::has_edit(&before, &users, &now_committed) {
                return Ok(Separation::Whole);
            }
        }
        let separated = committed.zip(lines::combine(&users, &before, &current));
        Ok(match separated {
            Some((committed, text)) => {
                Separation::Partial(self.store(path, &text, &committed.mode).await?)
            }
            None if committed.is_none() && users == current => Separation::Nothing,
            None if lines::is_rewritten(&users, &current) => Separation::Whole,
            None => Separation::Impossible,
        })
    }

    /// The version for the real index: `new`, which is about to replace `committed`, together with
    /// the edit that the user has `staged`.
    pub async fn with_users_edit(
        &self,
        path: &Path,
        original: &Original,
        versions @ [committed, staged, new]: [&FileVersion; 3],
    ) -> Result<FileVersion> {
        if !versions.into_iter().all(is_plain_file) {
            return Ok(staged.clone());
        }
        let staged_text = self.read(path, Some(staged)).await?;
        let committed = self.read(path, Some(committed)).await?;
        let mut text = lines::combine(&committed, &staged_text, &self.read(path, Some(new)).await?);
        // Where both added lines at the same place, only the file itself shows their order.
        if let (None, Some(edited)) = (&text, &original.on_disk) {
            let file = self.git.cwd.join(path);
            let current = fs::read(&file).map_err(Error::at(&file))?;
            text = lines::combine(&self.read_original(path, edited).await?, &staged_text, &current);
        }
        match text {
            Some(text) => self.store(path, &text, &staged.mode).await,
            None => Ok(staged.clone()),
        }
    }

    async fn read(&self, path: &Path, version: Option<&FileVersion>) -> Result<Vec<u8>> {
        match version {
            Some(version) => read_as_checked_out(self.git, path, version).await,
            None => Ok(Vec::new()),
        }
    }

    async fn read_original(&self, path: &Path, version: &FileVersion) -> Result<Vec<u8>> {
        let objects = &self.history.objects;
        match self.history.is_exact {
            true => objects.call("cat-file blob").arg(&version.object).bytes().await,
            false => read_as_checked_out(objects, path, version).await,
        }
    }

    async fn store(&self, path: &Path, text: &[u8], mode: &str) -> Result<FileVersion> {
        let object = self.hash(path, text, "hash-object -w").await?;
        Ok(FileVersion { mode: mode.to_owned(), object })
    }

    /// The object id that `text` would get as the content of `path`.
    async fn hash(&self, path: &Path, text: &[u8], words: &str) -> Result<String> {
        let file = tempfile::NamedTempFile::new().map_err(Error::at(&std::env::temp_dir()))?;
        fs::write(file.path(), text).map_err(Error::at(file.path()))?;
        let hash = self.git.call(words).set([("core.safecrlf", "false")]);
        hash.arg(format!("--path={}", path.display())).path(file.path()).text().await
    }
}

async fn read_as_checked_out(git: &Git, path: &Path, version: &FileVersion) -> Result<Vec<u8>> {
    let read = git.call("cat-file --filters").arg(format!("--path={}", path.display()));
    read.arg(&version.object).bytes().await
}

fn is_plain_file(version: &FileVersion) -> bool {
    version.mode.starts_with("100")
}
