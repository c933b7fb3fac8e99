//! Lists and edits the entries of git's index and trees.
//!
//! Paths pass to and from git in its quoted form, so that a name that is not UTF-8 survives.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::command::GitCommand;
use super::{Git, Result};
use crate::model::FileVersion;

/// The version of each file, by its path from the root of the checkout.
pub(super) type Entries = BTreeMap<PathBuf, FileVersion>;

impl FileVersion {
    /// Whether the entry names a commit of another repository.
    pub(super) fn is_gitlink(&self) -> bool {
        self.mode == "160000"
    }
}

impl GitCommand<'_> {
    /// Runs the command, and returns its stdout unchanged. Any exit code but 0 is an error.
    pub async fn bytes(self) -> Result<Vec<u8>> {
        let (sender, chunks) = std::sync::mpsc::channel();
        let output = self.stream(move |bytes| _ = sender.send(bytes.to_vec())).await?;
        if output.code == 0 {
            Ok(chunks.try_iter().flatten().collect())
        } else {
            Err(output.to_error())
        }
    }

    /// Runs a command that prints one path on each line, perhaps after other fields.
    pub async fn quoted_lines(self) -> Result<Vec<String>> {
        let text = self.set([("core.quotePath", "true")]).text().await?;
        Ok(text.lines().map(str::to_owned).collect())
    }

    /// Runs a command that prints one path on each line.
    pub async fn paths(self) -> Result<Vec<PathBuf>> {
        Ok(self.quoted_lines().await?.iter().map(|line| unquote(line)).collect())
    }

    /// Runs `ls-files --stage` or `ls-tree`.
    pub async fn entries(self) -> Result<Entries> {
        let mut entries = Entries::new();
        for line in self.quoted_lines().await? {
            let Some((fields, path)) = line.split_once('\t') else { continue };
            if let [mode, "blob" | "commit", object] | [mode, object, "0"] =
                fields.split(' ').collect::<Vec<_>>()[..]
            {
                let version = FileVersion { mode: mode.to_owned(), object: object.to_owned() };
                entries.insert(unquote(path), version);
            }
        }
        Ok(entries)
    }
}

impl Git {
    pub(super) async fn index_entries(&self) -> Result<Entries> {
        self.call("ls-files --stage").entries().await
    }

    /// The files of a commit or a git tree. Empty if there is no such object, as for the HEAD of a
    /// repository with no commit.
    pub(super) async fn tree_entries(&self, tree: &str) -> Entries {
        self.call("ls-tree -r --full-tree").arg(tree).entries().await.unwrap_or_default()
    }

    /// Like [`Self::tree_entries`], but only the gitlinks.
    pub(super) async fn gitlinks_in(&self, tree: &str) -> Entries {
        self.call("ls-tree -r -d --full-tree").arg(tree).entries().await.unwrap_or_default()
    }

    /// Puts these versions in the index, in place of any file or folder that is in their way.
    pub(super) async fn set_entries(&self, entries: &Entries) -> Result<()> {
        let mut lines = String::new();
        for (path, FileVersion { mode, object }) in entries {
            lines += &format!("{mode} {object}\t{}\n", quote(path));
        }
        if lines.is_empty() {
            return Ok(());
        }
        self.call("update-index --index-info").input(&lines).run().await
    }

    /// Stages these files as they are on disk.
    pub(super) async fn add_entries(&self, paths: &[PathBuf]) -> Result<()> {
        self.update_entries("update-index --add --replace --stdin", paths).await
    }

    pub(super) async fn remove_entries(&self, paths: &[PathBuf]) -> Result<()> {
        self.update_entries("update-index --force-remove --stdin", paths).await
    }

    async fn update_entries(&self, words: &str, paths: &[PathBuf]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let lines: String = paths.iter().map(|path| quote(path) + "\n").collect();
        self.call(words).set([("core.safecrlf", "false")]).input(&lines).run().await
    }

    /// Those of the paths that an ignore rule matches, whether or not they are tracked or exist.
    pub(super) async fn ignored_among(&self, paths: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
        // Git refuses a path behind a link, and reads a leading colon as pathspec magic.
        let usable = paths.iter().filter(|path| !is_behind_a_link(&self.cwd, path));
        let lines: String = usable.map(|path| quote(&Path::new(".").join(path)) + "\n").collect();
        if lines.is_empty() {
            return Ok(BTreeSet::new());
        }
        let check = self.call("check-ignore --no-index --stdin").set([("core.quotePath", "true")]);
        let found = check.input(&lines).optional_text().await?.unwrap_or_default();
        Ok(found.lines().map(|line| unquote(line).iter().skip(1).collect()).collect())
    }

    /// The paths that differ from HEAD or are untracked. A submodule counts only if its HEAD has
    /// moved.
    pub(super) async fn uncommitted_paths(&self) -> Result<BTreeSet<PathBuf>> {
        let status = self.call(
            "status --porcelain --no-renames --untracked-files=all --ignore-submodules=dirty",
        );
        let lines = status.quoted_lines().await?;
        Ok(lines.iter().filter_map(|line| Some(unquote(line.get(3..)?))).collect())
    }
}

/// Whether one of the folders that lead from `root` to `path` is a symbolic link.
pub(super) fn is_behind_a_link(root: &Path, path: &Path) -> bool {
    let folders = path.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty());
    folders.map(|folder| root.join(folder)).any(|folder| folder.is_symlink())
}

pub(super) fn quote(path: &Path) -> String {
    let mut text = String::from('"');
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            b' '..=b'~' if byte != b'"' && byte != b'\\' => text.push(char::from(byte)),
            _ => text += &format!("\\{byte:03o}"),
        }
    }
    text + "\""
}

pub(super) fn unquote(text: &str) -> PathBuf {
    let Some(inside) = text.strip_prefix('"').and_then(|it| it.strip_suffix('"')) else {
        return text.into();
    };
    let (mut bytes, mut rest) = (Vec::new(), inside.bytes());
    while let Some(byte) = rest.next() {
        if byte != b'\\' {
            bytes.push(byte);
            continue;
        }
        bytes.push(match rest.next().unwrap_or(byte) {
            first @ b'0'..=b'3' => {
                let digits = rest.by_ref().take(2);
                digits.fold(first & 7, |value, digit| value * 8 + (digit & 7))
            }
            b'a' => 0x07,
            b'b' => 0x08,
            b't' => b'\t',
            b'n' => b'\n',
            b'v' => 0x0b,
            b'f' => 0x0c,
            b'r' => b'\r',
            other => other,
        });
    }
    OsString::from_vec(bytes).into()
}
