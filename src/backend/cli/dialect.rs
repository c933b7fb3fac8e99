//! What differs between the CLI agents whose events Orchestra can read.

use serde_json::Value;

use super::report::Report;
use super::{claude, codex, gemini};
use crate::config::{Adapter, CliAgent};
use crate::model::{AgentParts, ModelChoice};
use crate::store::{StageFolder, StoreError};
use crate::tools::built_in_spec;

/// One run of an agent.
pub(super) struct Order<'a> {
    /// The user's own arguments, which come first.
    pub given: &'a [String],
    pub model: Option<&'a str>,
    pub effort: Option<&'a str>,
    pub system: Option<&'a str>,
    pub session: Option<&'a str>,
    pub tools: Option<&'a [String]>,
    pub max_turns: u32,
    pub max_cost: Option<f64>,
    pub stage: &'a StageFolder,
}

impl Order<'_> {
    pub fn allows(&self, tool: &str) -> bool {
        self.tools.is_none_or(|tools| tools.iter().any(|allowed| allowed == tool))
    }

    pub fn may_write(&self) -> bool {
        let writes = |name: &String| built_in_spec(name).is_some_and(|it| !it.is_read_only);
        self.tools.is_none_or(|tools| tools.iter().any(writes))
    }

    /// The agent's names for the tools that are allowed.
    pub fn translated(&self, names: &[(&str, &'static str)]) -> Vec<&'static str> {
        names.iter().filter(|(ours, _)| self.allows(ours)).map(|(_, theirs)| *theirs).collect()
    }

    pub fn is_given(&self, flags: &[&str]) -> bool {
        self.given
            .iter()
            .any(|argument| flags.contains(&argument.split('=').next().unwrap_or_default()))
    }

    /// Each flag that has a value, followed by it, unless the user has given that flag.
    pub fn options<const N: usize>(&self, options: [(&str, Option<&str>); N]) -> Vec<String> {
        let ours = options.into_iter().filter(|(flag, _)| !self.is_given(&[flag]));
        ours.filter_map(|(flag, value)| Some([flag.to_owned(), value?.to_owned()]))
            .flatten()
            .collect()
    }
}

pub(super) trait Dialect: Sync {
    /// Orchestra's name for each tool that the agent has an equal of, and the agent's.
    fn tools(&self) -> &'static [(&'static str, &'static str)];
    /// Whether a new session takes a system prompt beside the agent's own.
    fn takes_system_prompt(&self) -> bool;
    fn arguments(&self, order: &Order) -> Result<Vec<String>, StoreError>;
    fn absorb(&self, event: &Value, report: &mut Report);
}

pub(super) fn dialect(adapter: Adapter) -> &'static dyn Dialect {
    match adapter {
        Adapter::Claude => &claude::Claude,
        Adapter::Codex => &codex::Codex,
        Adapter::Gemini => &gemini::Gemini,
    }
}

/// What a node asks for that cannot be passed on to this agent. Each follows the agent's name.
pub(crate) fn caveats(agent: &CliAgent, choice: &ModelChoice, parts: &AgentParts) -> Vec<String> {
    let (adapter, mut caveats) = (agent.adapter, Vec::new());
    let allows =
        |name: &str| parts.tools.as_ref().is_none_or(|all| all.iter().any(|it| it == name));
    let unheeded = [
        (
            choice.model.is_some() && !agent.takes_model(),
            "the model, because its `args` have no {model}",
        ),
        (
            choice.effort.is_some() && matches!(adapter, None | Some(Adapter::Gemini)),
            "reasoning_effort",
        ),
        (choice.max_turns.is_some() && adapter.is_none(), "max_turns"),
        (choice.max_tokens.is_some(), "max_tokens"),
        (parts.hooks.pre.is_some() || parts.hooks.post.is_some(), "tool_hooks, so they do not run"),
        (parts.tools.is_some() && adapter.is_none(), "the allowlist of tools, so it may use any"),
        (
            adapter == Some(Adapter::Codex) && !allows("shell"),
            "the allowlist of tools: it keeps its shell, which is read-only if no tool may write",
        ),
    ];
    caveats.extend(unheeded.iter().filter(|it| it.0).map(|it| format!("cannot be given {}", it.1)));
    if let Some(dialect) = adapter.map(dialect) {
        let has_shell = allows("shell") || adapter == Some(Adapter::Codex);
        let lacks = |name: &&String| {
            dialect.tools().iter().all(|(ours, _)| ours != name)
                && !(*name == "git-diff" && has_shell)
        };
        let lacking = parts.tools.iter().flatten().filter(lacks);
        caveats.extend(lacking.map(|name| format!("cannot be given the tool `{name}`")));
    }
    caveats
}
