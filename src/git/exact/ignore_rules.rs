//! Applies `.gitignore` files without running git, and also in a folder that is no repository.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

/// Reads a folder's rules only when asked about a path in it, which most scans never do.
pub(in crate::git) struct IgnoreRules {
    root: PathBuf,
    /// The root repository's other files of patterns. A later one overrides an earlier one.
    exclude_files: Vec<PathBuf>,
    folders: HashMap<PathBuf, FolderRules>,
}

struct FolderRules {
    patterns: Gitignore,
    /// The rules of the folders above do not reach into a nested repository.
    is_repository: bool,
}

impl IgnoreRules {
    pub fn new(root: &Path, exclude_files: Vec<PathBuf>) -> Self {
        Self { root: root.to_owned(), exclude_files, folders: HashMap::new() }
    }

    /// Whether a pattern ignores this path, which is relative to the root.
    pub(super) fn ignores(&mut self, path: &Path, is_folder: bool) -> bool {
        let absolute = self.root.join(path);
        for folder in path.ancestors().skip(1) {
            if !self.folders.contains_key(folder) {
                self.folders.insert(folder.to_owned(), self.read(folder));
            }
            let Some(rules) = self.folders.get(folder) else { continue };
            let found = rules.patterns.matched(&absolute, is_folder);
            if !found.is_none() || rules.is_repository {
                return found.is_ignore();
            }
        }
        false
    }

    fn read(&self, folder: &Path) -> FolderRules {
        let (is_root, folder) = (folder.as_os_str().is_empty(), self.root.join(folder));
        let mut files = match is_root {
            true => self.exclude_files.clone(),
            false => vec![folder.join(".git/info/exclude")],
        };
        files.push(folder.join(".gitignore"));
        let mut builder = GitignoreBuilder::new(&folder);
        // Reading a pipe could block forever. Like git, go on after a bad pattern.
        for file in files.iter().filter(|it| it.is_file()) {
            let _ = builder.add(file);
        }
        let patterns = builder.build().unwrap_or_else(|_| Gitignore::empty());
        FolderRules { patterns, is_repository: folder.join(".git").exists() }
    }
}
