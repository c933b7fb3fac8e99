//! Gives a CLI agent its rights and its variables for one run of its program.

use std::ffi::OsStr;
use std::sync::Arc;

use super::adapter::allows_writing;
use super::adapter_of;
use super::launch::Launch;
use super::report::AgentReport;
use super::settings_guard::SettingsGuard;
use crate::config::ChildVariables;
use crate::tools::{Origin, Runner, ToolRuntime};

impl Launch<'_> {
    /// Returns the runner for the program, and the guard of the settings that it can write.
    pub(super) fn runner(
        &self,
        tool_runtime: &ToolRuntime,
    ) -> (Runner, Option<Arc<SettingsGuard>>) {
        let (agent, login) = (&self.cli.agent, &self.cli.login);
        let mut runner = tool_runtime.runner(Origin::Agent);
        if !runner.is_sandboxed() {
            return (runner, None);
        }
        let always_has_shell = adapter_of(agent).is_some_and(|it| it.always_has_shell());
        runner.access.is_read_only =
            always_has_shell && !allows_writing(self.node.agent.tools.as_deref());
        runner.access.has_network = agent.network == Some(true);
        runner.access.file_mounts = self.masks.mounts();
        // A container has had the agent's paths since it started.
        if self.cli.is_in_container {
            return (runner, None);
        }
        login.create_folders(agent);
        let state_folder = login.state.iter().map(|(folder, _)| folder);
        let writable = state_folder.chain(&login.writable);
        runner.access.writable.extend(writable.filter(|path| path.exists()).cloned());
        runner.access.readable.extend(login.readable.iter().filter(|path| path.exists()).cloned());
        (runner, login.state.as_ref().map(|(folder, files)| SettingsGuard::start(folder, files)))
    }

    pub(super) fn environment(&self, runner: &Runner) -> ChildVariables {
        let mut environment = self.cli.login.environment.clone();
        if !runner.is_confined() {
            environment.extend(runner.environment().clone());
            environment
                .extend(self.cli.agent.env.iter().map(|(name, it)| (name.into(), it.into())));
        }
        // With this variable set, Claude Code assumes that it is nested in another of its sessions.
        environment.remove(OsStr::new("CLAUDECODE"));
        environment
    }
}

/// The output in which the sandbox's refusals show: the program's errors, and its failed tool calls.
pub(super) fn error_output(report: &AgentReport, stderr: &str) -> String {
    let failed = report.calls.iter().filter(|call| call.result.is_error);
    failed.map(|call| call.result.output.as_str()).chain([stderr]).collect::<Vec<_>>().join("\n")
}
