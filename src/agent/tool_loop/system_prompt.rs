//! Builds Orchestra's own system prompt for an agent, which comes before the node's.

use std::path::{Path, PathBuf};

use crate::agent::Conversation;
use crate::config::files;
use crate::lang::MAX_SOURCE_BYTES;
use crate::model::{Message, Node, Role, text};
use crate::prompt::ASK_FOR_A_VERDICT;
use crate::tools::{Origin, Toolbox};

const HOW_TO_WORK: &str = include_str!("../../../prompts/agent/system.md");
const UNATTENDED: &str = include_str!("../../../prompts/agent/alone.md");
const IN_A_CHAT: &str = include_str!("../../../prompts/agent/chat.md");
const SANDBOX: &str = include_str!("../../../prompts/agent/sandbox.md");
const INSTRUCTIONS_FILE: &str = "AGENTS.md";
const MAX_INSTRUCTIONS_BYTES: usize = 32 * 1024;

pub(super) fn build(node: &Node, toolbox: &Toolbox, conversation: &Conversation) -> Vec<Message> {
    let ending = match (node.is_chat(), conversation.asks_for_a_verdict) {
        (true, _) => IN_A_CHAT.to_owned(),
        (false, true) => format!("{UNATTENDED}\n{ASK_FOR_A_VERDICT}"),
        (false, false) => UNATTENDED.to_owned(),
    };
    let has_a_shell = toolbox.specs.iter().any(|spec| spec.name.ends_with("shell"));
    let sandbox_notice =
        if has_a_shell && conversation.tool_runtime.runner(Origin::Agent).is_sandboxed() {
            format!("{SANDBOX}\n")
        } else {
            String::new()
        };
    let general =
        (!toolbox.specs.is_empty()).then(|| format!("{HOW_TO_WORK}\n{sandbox_notice}{ending}"));
    let parts = general
        .into_iter()
        .chain(repositories(conversation))
        .chain(project_instructions(conversation));
    parts.map(|part| Message::new(Role::System, conversation.driver.redactor.text(&part))).collect()
}

/// The configured repositories that are inside the step's folder.
fn inner_repos<'a>(conversation: &'a Conversation) -> impl Iterator<Item = &'a (String, PathBuf)> {
    let cwd = &conversation.tool_runtime.folder.cwd;
    conversation
        .tool_runtime
        .repos
        .iter()
        .filter(move |(_, path)| path != cwd && path.starts_with(cwd))
}

fn repositories(conversation: &Conversation) -> Option<String> {
    let names: Vec<_> = inner_repos(conversation).map(|(name, _)| format!("`{name}`")).collect();
    (names.len() > 1)
        .then(|| format!("The working folder holds these git repositories: {}.", names.join(", ")))
}

/// Reads each `AGENTS.md` from the repository's root down to the step's folder, then that of each
/// repository inside the folder.
fn project_instructions(conversation: &Conversation) -> Vec<String> {
    let folder = &conversation.tool_runtime.folder;
    let mut ancestors = folder.workspace.ancestors().take_while(|path| *path != folder.home);
    let repository = ancestors.find(|path| path.join(".git").exists());
    let root = repository.unwrap_or(&folder.workspace);
    let folders = folder.cwd.ancestors().take_while(|path| path.starts_with(root));
    let folders = inner_repos(conversation).map(|(_, path)| &**path).chain(folders);
    let paths = folders.map(|path| path.join(INSTRUCTIONS_FILE)).filter(|path| path.is_file());
    let parts = paths.filter_map(|path| {
        let name = path.strip_prefix(root).unwrap_or(&path).display();
        let text = read(&path, root)
            .inspect_err(|why| conversation.warn(format!("{name} is left out: {why}")));
        let text = conversation.driver.redactor.text(&text.ok()?).into_owned();
        if text.len() > MAX_INSTRUCTIONS_BYTES {
            conversation.warn(format!(
                "{name} is over {} KiB, so its middle is left out",
                MAX_INSTRUCTIONS_BYTES >> 10
            ));
        }
        let text = text::head_and_tail(text.trim(), MAX_INSTRUCTIONS_BYTES);
        Some(format!("# The project's instructions, from {name}\n\n{text}"))
    });
    let mut parts: Vec<_> = parts.collect();
    parts.reverse();
    parts
}

/// Reads a file inside `root`. A symbolic link in an untrusted repository must not send one of the
/// user's other files to a provider.
fn read(path: &Path, root: &Path) -> Result<String, &'static str> {
    let real = path.canonicalize().ok().filter(|real| real.starts_with(root));
    let source =
        files::read(&real.ok_or("it links to a file outside the project")?, MAX_SOURCE_BYTES);
    source.map(|source| source.text).map_err(|_| "it cannot be read as text")
}
