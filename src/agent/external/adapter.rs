//! The `CliAdapter` trait, which holds every difference between CLI agents.

use serde_json::Value;

use super::login::AgentFiles;
use super::report::AgentReport;
use crate::store::{StageFolder, StoreError};
use crate::tools::built_in_spec;

/// Builds one CLI agent's command line and parses its JSON events.
///
/// The provided methods describe the most common behaviour. Override those that differ.
pub(super) trait CliAdapter: Sync {
    /// The provider whose `models` turn a tier, such as `worker`, into this agent's model.
    fn provider(&self) -> &'static str;

    /// Pairs of an Orchestra tool's name and the name of the agent's equivalent tool.
    fn tools(&self) -> &'static [(&'static str, &'static str)];

    /// Where the agent keeps its login and settings.
    fn files(&self) -> &'static AgentFiles;

    /// The arguments that follow the user's own. The prompt is sent on stdin.
    fn arguments(&self, invocation: &Invocation) -> Result<Vec<String>, StoreError>;

    /// Updates `report` from one line of the agent's stdout.
    fn read_event(&self, event: &Value, report: &mut AgentReport);

    /// True if a new session accepts a system prompt in addition to the agent's own. Otherwise the
    /// system prompt is put before the message.
    fn accepts_system_prompt(&self) -> bool {
        true
    }

    /// True if the agent can be given a `reasoning_effort`.
    fn accepts_effort(&self) -> bool {
        true
    }

    /// True if the agent has a shell even when the node's allowlist of tools leaves `shell` out.
    fn always_has_shell(&self) -> bool {
        false
    }

    /// True if the agent can be told not to read [`Invocation::secret_files`].
    fn has_deny_rules(&self) -> bool {
        false
    }

    /// Flags that override the node's allowlist of tools when they are in the user's `args`.
    fn allowlist_overrides(&self) -> &'static [&'static str] {
        &[]
    }

    /// Flags that choose the mode of the sandbox with which the agent holds its shell to reading.
    fn sandbox_flags(&self) -> &'static [&'static str] {
        &[]
    }

    /// The argument with which the user turns on the agent's own sandbox, if there is one.
    fn own_sandbox_argument<'a>(&self, _user_args: &'a [String]) -> Option<&'a str> {
        None
    }

    /// True if the agent stops itself at `max_turns`. Otherwise Orchestra counts and stops it.
    fn enforces_max_turns(&self) -> bool {
        false
    }

    /// True if the agent reports its cost, so that a cost limit needs no price for its model.
    fn reports_cost(&self) -> bool {
        false
    }

    /// True if the agent reports its usage while it works, and not only when it ends.
    fn streams_usage(&self) -> bool {
        false
    }

    /// True if the agent must be killed at once when it is stopped, with no grace period.
    fn needs_immediate_kill(&self) -> bool {
        false
    }

    /// The HTTP status of the failed model call, if the agent's exit code encodes one.
    fn http_status_from_exit_code(&self, _code: i32) -> Option<u16> {
        None
    }
}

/// The settings for one run of a CLI agent's program.
pub(super) struct Invocation<'a> {
    /// The `args` from the configuration, which come before the adapter's arguments.
    pub user_args: &'a [String],
    pub model: Option<&'a str>,
    pub effort: Option<&'a str>,
    pub system: Option<&'a str>,
    /// The id of the session to resume.
    pub session: Option<&'a str>,
    /// The node's allowlist of tools. `None` allows every tool.
    pub tools: Option<&'a [String]>,
    pub max_turns: u32,
    /// What is left of the run's cost budget, in US dollars.
    pub max_cost: Option<f64>,
    pub stage: &'a StageFolder,
    /// The program runs in Orchestra's sandbox.
    pub is_sandboxed: bool,
    /// The names of files that the agent's own tools must not read, since they mask nothing.
    pub secret_files: Vec<String>,
}

/// Whether a node's allowlist of tools lets an agent change files.
pub(super) fn allows_writing(tools: Option<&[String]>) -> bool {
    let writes = |name: &String| built_in_spec(name).is_some_and(|spec| !spec.is_read_only);
    tools.is_none_or(|tools| tools.iter().any(writes))
}

/// Whether an allowlist has a tool for which an agent such as Codex uses its shell.
pub(super) fn needs_shell(adapter: &dyn CliAdapter, tools: &[String]) -> bool {
    let uses_shell = |tool: &String| adapter.tools().contains(&(tool.as_str(), "shell"));
    tools.iter().any(|tool| tool == "git-diff" || uses_shell(tool))
}

/// The first of these flags that `arguments` contain.
pub(super) fn flag_in<'a>(arguments: &'a [String], flags: &[&str]) -> Option<&'a str> {
    let mut names = arguments.iter().map(|it| it.split('=').next().unwrap_or_default());
    names.find(|name| flags.contains(name))
}

impl Invocation<'_> {
    pub fn allows(&self, tool: &str) -> bool {
        self.tools.is_none_or(|tools| tools.iter().any(|allowed| allowed == tool))
    }

    pub fn may_write(&self) -> bool {
        allows_writing(self.tools)
    }

    /// The agent's names for the tools that are allowed.
    pub fn allowed_tool_names(&self, names: &[(&str, &'static str)]) -> Vec<&'static str> {
        names.iter().filter(|(ours, _)| self.allows(ours)).map(|(_, theirs)| *theirs).collect()
    }

    /// True if the user's `args` contain any of these flags.
    pub fn user_passed(&self, flags: &[&str]) -> bool {
        flag_in(self.user_args, flags).is_some()
    }

    /// Turns flags and their values into arguments. Skips a flag that has no value, or that the
    /// user's `args` already contain.
    pub fn options<const N: usize>(&self, options: [(&str, Option<&str>); N]) -> Vec<String> {
        let mut arguments = Vec::new();
        for (flag, value) in options {
            if let Some(value) = value
                && !self.user_passed(&[flag])
            {
                arguments.extend([flag.to_owned(), value.to_owned()]);
            }
        }
        arguments
    }
}
