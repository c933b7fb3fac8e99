//! Adds a worktree's files to an index, even if git refuses or would overlook some of them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::command::GitOutput;
use super::{Git, Result};

/// Git stops at the first file whose conversion fails, so each one costs another attempt.
const MAX_ATTEMPTS: usize = 20;
/// Git's messages about one file that it cannot add: the text before the path, and after it.
const REFUSALS: [(&str, &str); 8] = [
    ("error: invalid path '", "'"),
    ("error: open(\"", "\"): Permission denied"),
    ("error: ", ": can only add regular files"),
    ("fatal: ", ": clean filter '"),
    ("fatal: BOM is required in '", "' if encoded"),
    ("fatal: BOM is prohibited in '", "' if encoded"),
    ("fatal: failed to encode '", "' from"),
    ("fatal: encoding '", "' from"),
];

impl Git {
    /// Runs `git add -A` on all but the files that git refuses. Returns its output without the
    /// messages about them, and their paths.
    pub(super) async fn add_what_it_can(
        &self,
        settings: &[(&str, &str)],
    ) -> Result<(GitOutput, BTreeSet<String>)> {
        let (mut refused, mut attempts) = (BTreeSet::<String>::new(), 0);
        loop {
            let add = self.call("add -A --sparse --ignore-errors --").set(settings.iter().copied());
            let excluded = refused.iter().map(|path| format!(":(exclude,literal){path}"));
            let mut added = add.args(excluded).output().await?;
            let known = refused.len();
            refused.extend(added.stderr.lines().filter_map(refused_path).map(str::to_owned));
            attempts += 1;
            if added.code <= 1 {
                let others =
                    added.stderr.lines().filter(|it| !refused.iter().any(|path| names(it, path)));
                added.stderr = others.collect::<Vec<_>>().join("\n");
                return Ok((added, refused));
            } else if refused.len() == known || attempts == MAX_ATTEMPTS {
                return Err(added.to_error());
            }
        }
    }

    /// Clears the flags with which git takes a file for unchanged without looking. A file that a
    /// sparse checkout has left out keeps its flag.
    pub(super) async fn clear_index_flags(&self) -> Result<()> {
        let (mut assumed, mut skipped) = (Vec::new(), Vec::new());
        for entry in self.call("ls-files -z -v").bytes().await?.split_inclusive(|&byte| byte == 0) {
            let [tag, b' ', path @ .., 0] = entry else { continue };
            if tag.is_ascii_lowercase() {
                assumed.extend(&entry[2..]);
            }
            if tag.eq_ignore_ascii_case(&b'S')
                && self.cwd.join(OsStr::from_bytes(path)).symlink_metadata().is_ok()
            {
                skipped.extend(&entry[2..]);
            }
        }
        for (flag, paths) in [("--no-assume-unchanged", assumed), ("--no-skip-worktree", skipped)] {
            if !paths.is_empty() {
                let update = self.call("update-index -z").args([flag, "--stdin"]);
                update.input_bytes(&paths).run().await?;
            }
        }
        Ok(())
    }
}

fn refused_path(line: &str) -> Option<&str> {
    let path = |(before, after): &(&str, &str)| line.strip_prefix(before)?.rsplit_once(after);
    REFUSALS.iter().find_map(path).map(|(path, _)| path)
}

fn names(line: &str, path: &str) -> bool {
    refused_path(line) == Some(path) || line.contains(&format!("'{path}'"))
}
