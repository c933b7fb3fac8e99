//! The limits of each CLI agent, for the checks and warnings before a run starts.

use super::adapter::{allows_writing, flag_in, needs_shell};
use super::adapter_of;
use crate::config::{BadInput, CliAgent, SandboxSection};
use crate::model::{AgentParts, Budget, ModelChoice};
use crate::process::NODE_OPT_OUT;

/// The provider whose `models` name this agent's tiers. `None` for a program with no adapter.
pub(crate) fn model_provider(agent: &CliAgent) -> Option<&'static str> {
    adapter_of(agent).map(|adapter| adapter.provider())
}

/// True if a cost limit holds for this agent even when its model has no price.
pub(crate) fn reports_cost(agent: &CliAgent) -> bool {
    adapter_of(agent).is_some_and(|adapter| adapter.reports_cost())
}

/// A warning, to follow the agent's name, if `budget` cannot be enforced exactly for this agent.
pub(crate) fn budget_caveat(agent: &CliAgent, budget: Budget) -> Option<&'static str> {
    if budget.cost_usd.is_none() && budget.tokens.is_none() {
        return None;
    }
    match adapter_of(agent) {
        Some(adapter) if adapter.streams_usage() => None,
        Some(_) => {
            Some("reports its usage only when it ends, so one run of it can pass the budget")
        }
        None => Some("reports no usage, so the budget counts only its prompt and its reply"),
    }
}

/// Why the agent could do more than the allowlist `tools` lets it, if it could.
pub(crate) fn unenforced_allowlist(
    agent: &CliAgent,
    tools: &[String],
    is_sandboxed: bool,
) -> Option<String> {
    let Some(adapter) = adapter_of(agent) else {
        return Some("it has no adapter, so it may use any tool".to_owned());
    };
    let user_args = agent.args.as_deref().unwrap_or_default();
    if let Some(flag) = flag_in(user_args, adapter.allowlist_overrides()) {
        return Some(format!("`{flag}` in its `args` overrides the list"));
    }
    if !adapter.always_has_shell() || tools.iter().any(|tool| tool == "shell") {
        return None;
    }
    if allows_writing(Some(tools)) {
        let reason = "it reads files with its shell, which could then do anything";
        return needs_shell(adapter, tools).then(|| reason.to_owned());
    }
    // Outside Orchestra's sandbox, only the agent's own keeps it from writing.
    let flag = flag_in(user_args, adapter.sandbox_flags()).filter(|_| !is_sandboxed)?;
    let is_read_only = user_args.iter().any(|argument| argument.ends_with("read-only"));
    (!is_read_only).then(|| format!("`{flag}` in its `args` lets it write"))
}

/// Refuses settings under which the agent cannot work in Orchestra's sandbox.
pub(crate) fn check_sandbox_settings(
    name: &str,
    agent: &CliAgent,
    sandbox: &SandboxSection,
) -> Result<(), BadInput> {
    let Some(adapter) = adapter_of(agent) else { return Ok(()) };
    if let Some(flag) = adapter.own_sandbox_argument(agent.args.as_deref().unwrap_or_default()) {
        return Err(BadInput::new(
            format!(
                "`{flag}` gives the CLI agent `{name}` a sandbox of its own, which cannot start inside Orchestra's"
            ),
            format!("remove it from `cli_agents.{name}.args`, or set {NODE_OPT_OUT}"),
        ));
    }
    if sandbox.network == Some(false) && agent.network != Some(true) {
        return Err(BadInput::new(
            format!(
                "the CLI agent `{name}` needs the network to reach its model, and `sandbox.network` is false"
            ),
            format!(
                "set `cli_agents.{name}.network: true`, which gives its commands the network too"
            ),
        ));
    }
    Ok(())
}

/// A warning, to follow the agent's name, for each setting of a node that the agent would ignore.
pub(crate) fn caveats(agent: &CliAgent, choice: &ModelChoice, parts: &AgentParts) -> Vec<String> {
    let adapter = adapter_of(agent);
    let allows_shell =
        parts.tools.as_ref().is_none_or(|tools| tools.iter().any(|tool| tool == "shell"));
    let always_has_shell = adapter.is_some_and(|adapter| adapter.always_has_shell());

    let mut caveats = Vec::new();
    let mut warn = |setting: &str| caveats.push(format!("cannot be given {setting}"));
    if choice.model.is_some() && !agent.takes_model() {
        warn("the model, because its `args` have no {model}");
    }
    if choice.effort.is_some() && !adapter.is_some_and(|adapter| adapter.accepts_effort()) {
        warn("reasoning_effort");
    }
    if choice.max_turns.is_some() && adapter.is_none() {
        warn("max_turns");
    }
    if choice.max_tokens.is_some() {
        warn("max_tokens");
    }
    if parts.hooks.pre.is_some() || parts.hooks.post.is_some() {
        warn("tool_hooks, so they do not run");
    }
    if let Some(adapter) = adapter {
        for tool in parts.tools.iter().flatten() {
            let has_equivalent = adapter.tools().iter().any(|(ours, _)| ours == tool);
            let can_use_shell = tool == "git-diff" && (allows_shell || always_has_shell);
            if !has_equivalent && !can_use_shell {
                warn(&format!("the tool `{tool}`"));
            }
        }
    }
    caveats
}
