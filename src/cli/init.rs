//! `orchestra init`.

use std::io::{ErrorKind, Write};
use std::path::Path;

use serde_json::json;

use super::Terminal;
use crate::config::BadInput;
use crate::engine::Engine;

const CONFIGURATION: (&str, &str) =
    ("orchestra.yaml", include_str!("../../starter/orchestra.yaml"));
const STARTER: [(&str, &str); 2] = [
    ("pipeline.dot", include_str!("../../starter/pipeline.dot")),
    ("pipeline.test.yaml", include_str!("../../starter/pipeline.test.yaml")),
];

pub(super) fn init(
    engine: &Engine,
    folder: &Path,
    from: Option<&str>,
    terminal: &Terminal,
) -> Result<u8, BadInput> {
    let owned = |(name, text): (&str, &str)| (name.to_owned(), text.to_owned());
    let mut files =
        from.map_or_else(|| Ok(STARTER.map(owned).into()), |name| engine.files_of_shipped(name))?;
    let (pipeline, text) = files.first().cloned().unwrap_or_default();
    // A second one would hide the project's.
    if engine.project_folder_of(folder).is_none_or(|_| folder.join(CONFIGURATION.0).exists()) {
        files.insert(0, owned(CONFIGURATION));
    }
    // The tests that come with it are for that pipeline, not for one of the user's own.
    let has_its_own = std::fs::read(folder.join(&pipeline)).is_ok_and(|own| own != text.as_bytes());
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
        match created.and_then(|mut file| file.write_all(content.as_bytes())) {
            Ok(()) => written.push(name),
            Err(error)
                if error.kind() == ErrorKind::AlreadyExists && path.symlink_metadata().is_ok() =>
            {
                kept.push(name)
            }
            Err(error) => {
                return Err(BadInput::unwritable(&path, error));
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
        let inputs = match from {
            Some(name) => engine
                .shipped(name)?
                .inputs
                .iter()
                .filter(|it| it.required)
                .map(|it| format!(" {}=\"...\"", it.name))
                .collect(),
            None => " goal=\"...\" check=\"make test\"".to_owned(),
        };
        let there = if folder == Path::new(".") {
            String::new()
        } else {
            format!(", in {}", folder.display())
        };
        terminal.say(&terminal.safe(&format!(
            "\nnext{there}:\n  \
             orchestra test    runs its tests, with no key\n  \
             orchestra explain {pipeline}\n  \
             orchestra run {pipeline}{inputs}"
        )));
    }
    Ok(0)
}
