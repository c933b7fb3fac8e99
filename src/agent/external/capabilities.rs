//! The limits of each CLI agent, for the checks and warnings before a run starts.

use super::adapter_of;
use crate::config::CliAgent;
use crate::model::{AgentParts, Budget, ModelChoice};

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
    if parts.tools.is_some() && adapter.is_none() {
        warn("the allowlist of tools, so it may use any");
    }
    if always_has_shell && !allows_shell {
        warn("the allowlist of tools: it keeps its shell, which is read-only if no tool may write");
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
