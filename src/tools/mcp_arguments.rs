//! Adapts a stdio MCP server's arguments to the tree that it runs in.

use std::path::Path;

const SCRIPT_EXTENSIONS: [&str; 10] =
    ["py", "js", "mjs", "cjs", "ts", "sh", "rb", "pl", "php", "jar"];

/// The arguments for a server in `tree`. `project` is the folder that the user started the run in.
pub(super) fn for_tree(arguments: &[String], tree: &Path, project: &Path) -> Vec<String> {
    let adapt = |argument: &String| match argument.split_once('=') {
        Some((option, value)) if option.starts_with('-') => {
            format!("{option}={}", adapted_path(value, tree, project))
        }
        _ => adapted_path(argument, tree, project),
    };
    arguments.iter().map(adapt).collect()
}

fn adapted_path(text: &str, tree: &Path, project: &Path) -> String {
    let path = Path::new(text);
    if path.is_absolute() {
        let is_project = tree != project && path.canonicalize().is_ok_and(|it| it == project);
        return if is_project { tree.display().to_string() } else { text.to_owned() };
    }
    // A tree lacks ignored files, such as a server in `node_modules`. Only a script is taken from
    // the user's folder, because a server may write to any other file.
    let is_script =
        path.extension().is_some_and(|own| SCRIPT_EXTENSIONS.iter().any(|it| own == *it));
    if is_script && !tree.join(path).exists() && project.join(path).is_file() {
        return project.join(path).display().to_string();
    }
    text.to_owned()
}
