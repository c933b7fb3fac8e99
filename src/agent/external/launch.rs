//! Starts a CLI agent's program and follows its output until it exits.

use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::mpsc;

use super::adapter::Invocation;
use super::confinement::error_output;
use super::ending::{StopReason, over_budget};
use super::env_files::Masks;
use super::output::OutputReader;
use super::report::{AgentReport, FinalEvent};
use super::{CliBackend, adapter_of};
use crate::agent::{Conversation, StepError, Suspend};
use crate::config::{CliAgent, PromptRoute};
use crate::llm::priced;
use crate::model::{
    AgentTurn, Budget, Context, Event, Fault, FaultKind, Node, PauseKind, Session, text,
};
use crate::process::{Ending, Job, Program};
use crate::store::StageFolder;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2 * 3600);
/// Linux limits one argument to 128 KiB.
const MAX_ARGUMENT_BYTES: usize = 120 * 1024;

const INPUT_FILE: &str = "input.md";
const CONTEXT_FILE: &str = "context.json";

/// One run of a CLI agent's program.
pub(super) struct Launch<'a> {
    pub cli: &'a CliBackend,
    pub node: &'a Node,
    pub context: &'a Context,
    pub system: String,
    pub message: &'a str,
    pub masks: &'a Masks,
    /// What is left of the run's budget.
    pub remaining_budget: Budget,
}

/// Deletes a file when dropped, so that it is removed however the run ends.
struct RemoveOnDrop(PathBuf);

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

impl Launch<'_> {
    /// Runs the program. The turn's start is recorded as soon as the agent names its session, so
    /// that the session can be resumed after a crash.
    pub async fn run(
        &self,
        turn: &mut AgentTurn,
        conversation: &mut Conversation<'_>,
    ) -> Result<(AgentReport, Option<StopReason>), StepError> {
        let (cli, tool_runtime) = (self.cli, conversation.tool_runtime);
        let (stage, folder) = (&tool_runtime.stage, &tool_runtime.folder);
        let adapter = adapter_of(&cli.agent);
        let resumed = turn.agent_state.session.clone();
        let (runner, settings_guard) = self.runner(tool_runtime);
        let environment = self.environment(&runner);
        let mut invocation = self.invocation(resumed.as_ref(), stage, runner.is_sandboxed());
        if runner.is_confined() {
            invocation.secret_files = folder.secret_file_names();
            invocation.secret_files.retain(|name| !self.masks.allows_reading(name));
        }
        let (arguments, input) = self.arguments(&invocation)?;
        let context =
            RemoveOnDrop(stage.write(CONTEXT_FILE, &serde_json::json!(self.context).to_string())?);
        let mut variables = tool_runtime.variables.clone();
        variables.push(("ORCHESTRA_CONTEXT_FILE", context.0.clone().into()));
        let agent_timeout =
            if self.node.timeout.is_some() { Duration::MAX } else { DEFAULT_TIMEOUT };
        let time_left =
            self.remaining_budget.time_ms.map_or(Duration::MAX, |ms| Duration::from_millis(ms + 1));
        let program =
            Program::Command(cli.agent.command.as_deref().unwrap_or_default(), &arguments);
        let mut job = Job {
            variables,
            stdin: input.as_deref(),
            spool: cli.agent.adapter.map(|_| &*stage.path),
            timeout: agent_timeout.min(time_left),
            ..Job::new(program, &folder.cwd, &environment)
        };
        if adapter.is_some_and(|adapter| adapter.needs_immediate_kill()) {
            job.grace = Duration::ZERO;
        }
        let (sender, mut output) = mpsc::unbounded_channel::<Vec<u8>>();
        let mut stdout =
            tool_runtime.capture("stdout.log", move |bytes| _ = sender.send(bytes.to_vec()));
        let mut stderr = tool_runtime.capture("stderr.log", |_| {});
        let cancel = folder.cancel.child_token();
        let mut reader = OutputReader {
            adapter,
            report: AgentReport::resuming(
                resumed.as_ref().map(|session| session.totals).unwrap_or_default(),
            ),
            buffer: Vec::new(),
            stop: None,
            cancel: cancel.clone(),
        };
        let ending = {
            let running = runner.run(job, [&mut stdout, &mut stderr], &cancel);
            let (mut running, mut snapshotted_calls) = (std::pin::pin!(running), 0);
            loop {
                tokio::select! {
                    biased;
                    Some(bytes) = output.recv() => reader.read(&bytes),
                    ending = &mut running => break ending,
                }
                self.track_progress(&mut reader, turn, conversation);
                // Snapshot after each tool call: a session that is resumed after a crash must find
                // the files that it wrote.
                let finished = reader.report.finished_calls();
                if finished > snapshotted_calls {
                    snapshotted_calls = finished;
                    conversation
                        .driver
                        .snapshot(tool_runtime.tree.as_ref(), &conversation.step.id)
                        .await;
                }
            }
        };
        for warning in settings_guard.into_iter().flat_map(|guard| guard.revert()) {
            conversation.warn(warning);
        }
        while let Ok(bytes) = output.try_recv() {
            reader.read(&bytes);
        }
        match reader.adapter {
            Some(_) => reader.read(b"\n"),
            None => reader.report.text = String::from_utf8_lossy(&reader.buffer).into_owned(),
        }
        self.track_progress(&mut reader, turn, conversation);

        let OutputReader { report, stop, .. } = reader;
        let stderr = stderr.into_text(None);
        let mut stop = match ending.map_err(|error| self.start_error(&error))? {
            // Ignore a request to stop if the agent had already finished.
            _ if stop.is_some() && !matches!(report.end, Some(FinalEvent::Done)) => stop,
            Ending::Exited(code) => self.classify_exit(code, &report, &stderr, &invocation),
            _ if matches!(report.end, Some(FinalEvent::Done)) => {
                self.classify_exit(0, &report, "", &invocation)
            }
            Ending::Cancelled => Some(StopReason::Suspended(Suspend::Cancelled)),
            Ending::TimedOut if time_left < agent_timeout => Some(over_budget(PauseKind::Time)),
            Ending::TimedOut => {
                let message = format!(
                    "{} was still running after {}; set `timeout`",
                    cli.name,
                    text::duration(agent_timeout)
                );
                Some(StopReason::Failed(Fault::error(FaultKind::Timeout, message)))
            }
        };
        match (runner.explain(&error_output(&report, &stderr), &folder.cwd), &mut stop) {
            (Some(refusal), Some(StopReason::Failed(fault))) => {
                fault.message += &format!("; {refusal}")
            }
            (Some(refusal), _) => conversation.warn(format!("{}: {refusal}", cli.name)),
            (None, _) => {}
        }
        for denial in &report.denials {
            conversation.warn(format!("{} was refused: {}", cli.name, denial.what));
        }
        Ok((report, stop))
    }

    /// Shows new output, records the session and the usage, and stops the agent at a limit.
    fn track_progress(
        &self,
        reader: &mut OutputReader,
        turn: &mut AgentTurn,
        conversation: &mut Conversation,
    ) {
        let (cli, report) = (self.cli, &mut reader.report);
        (conversation.tool_runtime.live)(std::mem::take(&mut report.live_text).as_bytes());
        // The session id is later passed as an argument, so it must not look like an option.
        let session = report.session.take().filter(|id| id.starts_with(char::is_alphanumeric));
        if let Some(id) = session {
            let (folder, totals) = (&conversation.tool_runtime.folder, report.totals_before);
            let cwd = folder.relative_to_workspace(&folder.cwd);
            turn.agent_state.session = Some(Session {
                agent: cli.name.clone(),
                id,
                cwd,
                owner: conversation.tool_runtime.owner.clone(),
                totals,
            });
            // Recording the turn's start again would discard the usage counted so far.
            if turn.agent_state.counted.is_none() {
                conversation.begin(turn.clone());
            }
        }
        if report.end.is_some() {
            return;
        }
        // Record usage as it grows, so that it still counts against the budget after a crash.
        let counted = turn.agent_state.counted.unwrap_or_default();
        if !report.calls.is_empty() && report.usage.tokens() > counted.tokens() {
            let mut so_far = priced(report.usage, cli.price);
            so_far.cost_usd.get_or_insert(0.0);
            turn.agent_state.counted = Some(so_far);
            conversation.driver.record(Event::Spent {
                step: turn.step.clone(),
                token_usage: so_far.less(&counted),
            });
        }
        let limits_itself = reader.adapter.is_some_and(|adapter| adapter.enforces_max_turns());
        if self
            .remaining_budget
            .tokens
            .is_some_and(|left| report.usage.tokens() >= left && !report.calls.is_empty())
        {
            reader.stop_agent(over_budget(PauseKind::Tokens));
        } else if report.turns > cli.max_turns && !limits_itself {
            reader.stop_agent(self.turn_limit());
        }
    }

    fn invocation<'a>(
        &'a self,
        session: Option<&'a Session>,
        stage: &'a StageFolder,
        is_sandboxed: bool,
    ) -> Invocation<'a> {
        let (cli, system) = (self.cli, self.system.as_str());
        // A session keeps the system prompt that it began with.
        let can_pass_system = adapter_of(&cli.agent)
            .is_some_and(|adapter| adapter.accepts_system_prompt())
            && session.is_none();
        let fits =
            (1..MAX_ARGUMENT_BYTES / 2).contains(&system.len()) && !system.contains(['\0', '\x7f']);
        Invocation {
            user_args: cli.agent.args.as_deref().unwrap_or_default(),
            model: cli.model.as_deref(),
            effort: cli.effort.as_deref(),
            system: (can_pass_system && fits).then_some(system),
            session: session.map(|session| session.id.as_str()),
            tools: self.node.agent.tools.as_deref(),
            max_turns: cli.max_turns,
            max_cost: self.remaining_budget.cost_usd,
            stage,
            is_sandboxed,
            secret_files: Vec::new(),
        }
    }

    /// Returns the arguments, and the file to send on stdin, if any.
    fn arguments(
        &self,
        invocation: &Invocation,
    ) -> Result<(Vec<String>, Option<PathBuf>), StepError> {
        let agent = &self.cli.agent;
        let mut input = match invocation.system {
            None if !self.system.is_empty() => format!("{}\n\n{}", self.system, self.message),
            _ => self.message.to_owned(),
        };
        let route = agent.prompt.unwrap_or_default();
        // An agent treats a leading `/` as a slash command: it calls no model and reports a
        // success. A leading `-` in an argument would be read as an option.
        if (agent.adapter.is_some() && input.trim_start().starts_with('/'))
            || (route == PromptRoute::Argument && input.starts_with('-'))
        {
            input.insert_str(0, "Your task:\n\n");
        }
        let model = invocation.model.unwrap_or_default();
        let mut arguments: Vec<_> =
            invocation.user_args.iter().map(|arg| arg.replace(CliAgent::MODEL, model)).collect();
        if let Some(adapter) = adapter_of(agent) {
            arguments.extend(adapter.arguments(invocation)?);
        }
        let file = invocation.stage.write(INPUT_FILE, &input)?;
        match route {
            PromptRoute::Stdin => return Ok((arguments, Some(file))),
            PromptRoute::File => arguments.push(file.display().to_string()),
            PromptRoute::Argument if input.len() > MAX_ARGUMENT_BYTES || input.contains('\0') => {
                let name = &self.cli.name;
                let message = format!(
                    "the prompt does not fit in an argument; give `{name}` `prompt: stdin` or \
                     `file`"
                );
                return Err(Fault::error(FaultKind::AgentError, message).into());
            }
            PromptRoute::Argument => arguments.push(input),
        }
        Ok((arguments, None))
    }
}
