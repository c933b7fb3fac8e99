//! The table of other engines' spellings. The rest of the code sees only Orchestra's names.

use crate::model::Status;

/// The kind of thing that a name refers to. The same name can mean different things in two
/// namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Namespace {
    GraphAttribute,
    NodeAttribute,
    EdgeAttribute,
    NodeType,
    Outcome,
    ContextKey,
    Backend,
    Provider,
}

use Namespace::*;

/// Each row has a namespace, Orchestra's name, and the other names for it.
const TABLE: &[(Namespace, &str, &[&str])] = &[
    (GraphAttribute, "default_max_retries", &["default_max_retry"]),
    (GraphAttribute, "default_thread_id", &["default_thread"]),
    (GraphAttribute, "inputs", &["vars", "params"]),
    (GraphAttribute, "llm_model", &["model"]),
    (GraphAttribute, "llm_provider", &["provider"]),
    (GraphAttribute, "max_turns", &["max_agent_turns"]),
    (GraphAttribute, "pipeline", &["stack.child_dotfile"]),
    (NodeAttribute, "type", &["handler"]),
    (NodeAttribute, "prompt", &["llm_prompt"]),
    (NodeAttribute, "tool_command", &["script", "command"]),
    (NodeAttribute, "llm_model", &["model"]),
    (NodeAttribute, "llm_provider", &["provider"]),
    (NodeAttribute, "max_turns", &["max_agent_turns"]),
    (NodeAttribute, "mode", &["question_type"]),
    (NodeAttribute, "agent.tools", &["tools"]),
    (NodeAttribute, "human.default_choice", &["default_choice"]),
    (
        NodeAttribute,
        "pipeline",
        &["stack.child_dotfile", "stack.child_workflow", "dot_file", "graph_ref"],
    ),
    (NodeType, "tool", &["exec", "command"]),
    (NodeType, "stack.manager_loop", &["subgraph"]),
    (Outcome, "success", &["succeeded"]),
    (Outcome, "partial_success", &["partially_succeeded"]),
    (Outcome, "fail", &["failed", "failure", "error"]),
    (ContextKey, "preferred_label", &["preferred_next_label"]),
    (ContextKey, "tool.output", &["tool_stdout", "command.output"]),
    (ContextKey, "inputs", &["input"]),
    (Backend, "agent", &["langgraph", "api"]),
    (Backend, "cli", &["cli_agent", "claude-code"]),
    (Provider, "gemini", &["google"]),
];

/// Other engines' names for the variables that a command is given.
pub(crate) const VARIABLES: [(&str, &str); 3] = [
    ("ORCHESTRA_STATUS_FILE", "KILROY_STAGE_STATUS_PATH"),
    ("ORCHESTRA_STAGE_DIR", "ATTRACTOR_STAGE_DIR"),
    ("ORCHESTRA_RUN_DIR", "ATTRACTOR_LOGS_ROOT"),
];

pub(crate) fn resolve(namespace: Namespace, name: &str) -> &str {
    let found = TABLE.iter().find(|(of, _, others)| *of == namespace && others.contains(&name));
    found.map_or(name, |(_, ours, _)| ours)
}

/// Every alias in a namespace.
pub(super) fn others(namespace: Namespace) -> impl Iterator<Item = &'static str> {
    let rows = TABLE.iter().filter(move |(of, ..)| *of == namespace);
    rows.flat_map(|(_, _, others)| others.iter().copied())
}

/// The key that `name` stands for, with or without `context.` before it.
pub(crate) fn context_key(name: &str) -> String {
    let name = name.strip_prefix("context.").unwrap_or(name);
    match name.split_once('.') {
        Some((head, rest)) if resolve(ContextKey, head) == "inputs" => format!("inputs.{rest}"),
        // `input` alone is a likely name for a value of the author's own.
        None if resolve(ContextKey, name) == "inputs" => name.to_owned(),
        _ => resolve(ContextKey, name).to_owned(),
    }
}

/// Parses an outcome, in any case and in any engine's spelling.
pub(crate) fn status(word: &str) -> Status {
    resolve(Outcome, &word.trim().to_lowercase()).to_owned().into()
}
