//! `orchestra init`.

use std::io::{ErrorKind, Write};
use std::path::Path;

use serde_json::json;

use super::Terminal;
use crate::config::{BadInput, files_to_start_with};

pub(super) fn init(folder: &Path, from: Option<&str>, terminal: &Terminal) -> Result<u8, BadInput> {
    let (files, pipeline) = files_to_start_with(from)?;
    // The tests that come with it are for that pipeline, not for one of the user's own.
    let has_its_own =
        std::fs::read(folder.join(&pipeline)).is_ok_and(|own| files.iter().all(|it| it.1 != own));
    let (mut written, mut kept) = (Vec::new(), Vec::new());
    for (name, content) in files
        .iter()
        .filter(|(name, _)| !has_its_own || *name == pipeline || name == "orchestra.yaml")
    {
        let path = folder.join(name);
        let created = path
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| std::fs::File::create_new(&path));
        match created.and_then(|mut file| file.write_all(content)) {
            Ok(()) => written.push(name),
            Err(error)
                if error.kind() == ErrorKind::AlreadyExists && path.symlink_metadata().is_ok() =>
            {
                kept.push(name)
            }
            Err(error) => {
                return Err(BadInput::bare(format!("cannot write {}: {error}", path.display())));
            }
        }
    }
    if terminal.json {
        terminal.print_json(&json!({"written": written, "kept": kept}));
        return Ok(0);
    }
    written.iter().for_each(|name| _ = terminal.print(&format!("wrote {name}")));
    kept.iter()
        .for_each(|name| _ = terminal.print(&format!("kept {name}, which was there already")));
    if !has_its_own {
        let inputs = if from.is_none() { " goal=\"...\" check=\"make test\"" } else { "" };
        let there = if folder == Path::new(".") {
            String::new()
        } else {
            format!(", in {}", folder.display())
        };
        terminal.say(&terminal.safe(&format!(
            "\nnext{there}:\n  orchestra test    runs its tests, with no key\n  orchestra explain {pipeline}\n  orchestra run {pipeline}{inputs}"
        )));
    }
    Ok(0)
}
