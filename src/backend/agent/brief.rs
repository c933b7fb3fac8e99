//! What an agent is told before its node's own system prompt.

use std::path::{Path, PathBuf};

use crate::backend::Conversation;
use crate::config::files;
use crate::lang::MAX_SOURCE_BYTES;
use crate::model::{Message, Node, Role, text};
use crate::tools::Toolbox;

const HOW_TO_WORK: &str = include_str!("../../../prompts/agent/system.md");
const ALONE: &str = include_str!("../../../prompts/agent/alone.md");
const IN_A_CHAT: &str = include_str!("../../../prompts/agent/chat.md");
const SANDBOX: &str = include_str!("../../../prompts/agent/sandbox.md");
const FILE_NAME: &str = "AGENTS.md";
const LONGEST_FILE: usize = 32 * 1024;

pub(super) fn of(node: &Node, toolbox: &Toolbox, talk: &Conversation) -> Vec<Message> {
    let ending = if node.is_chat { IN_A_CHAT } else { ALONE };
    let has_a_shell = toolbox.specs.iter().any(|it| it.name.ends_with("shell"));
    let confined = if has_a_shell && talk.bench.launcher.sandbox.is_some() {
        format!("{SANDBOX}\n")
    } else {
        String::new()
    };
    let general = (!toolbox.specs.is_empty()).then(|| format!("{HOW_TO_WORK}\n{confined}{ending}"));
    let parts = general.into_iter().chain(repositories(talk)).chain(project_instructions(talk));
    parts.map(|part| Message::new(Role::System, talk.link.redactor.text(&part))).collect()
}

/// The configured repositories that are inside the step's folder.
fn inner_repos<'a>(talk: &'a Conversation) -> impl Iterator<Item = &'a (String, PathBuf)> {
    let cwd = &talk.bench.folder.cwd;
    talk.bench.repos.iter().filter(move |(_, path)| path != cwd && path.starts_with(cwd))
}

fn repositories(talk: &Conversation) -> Option<String> {
    let names: Vec<_> = inner_repos(talk).map(|(name, _)| format!("`{name}`")).collect();
    (names.len() > 1)
        .then(|| format!("The working folder holds these git repositories: {}.", names.join(", ")))
}

/// Each `AGENTS.md` from the repository's root down to the step's folder, and each inner repository's.
fn project_instructions(talk: &Conversation) -> Vec<String> {
    let folder = &talk.bench.folder;
    let around = folder.workspace.ancestors().take_while(|it| *it != folder.home);
    let repository = around.into_iter().find(|it| it.join(".git").exists());
    let root = repository.unwrap_or(&folder.workspace);
    let folders = folder.cwd.ancestors().take_while(|it| it.starts_with(root));
    let folders = inner_repos(talk).map(|(_, path)| &**path).chain(folders);
    let paths = folders.map(|it| it.join(FILE_NAME)).filter(|path| path.is_file());
    let parts = paths.filter_map(|path| {
        let name = path.strip_prefix(root).unwrap_or(&path).display();
        let text =
            read(&path, root).inspect_err(|why| talk.warn(format!("{name} is left out: {why}")));
        let text = talk.link.redactor.text(&text.ok()?).into_owned();
        if text.len() > LONGEST_FILE {
            talk.warn(format!(
                "{name} is over {} KiB, so its middle is left out",
                LONGEST_FILE >> 10
            ));
        }
        let text = text::head_and_tail(text.trim(), LONGEST_FILE);
        Some(format!("# The project's instructions, from {name}\n\n{text}"))
    });
    let mut parts: Vec<_> = parts.collect();
    parts.reverse();
    parts
}

/// A link in someone else's repository must not send one of the user's files to a provider.
fn read(path: &Path, root: &Path) -> Result<String, &'static str> {
    let real = path.canonicalize().ok().filter(|real| real.starts_with(root));
    let source =
        files::read(&real.ok_or("it links to a file outside the project")?, MAX_SOURCE_BYTES);
    source.map(|source| source.text).map_err(|_| "it cannot be read as text")
}
