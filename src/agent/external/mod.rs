//! The `cli` backend: an external program, such as Claude Code, does the step's work. Each run of
//! the program is one turn.

mod adapter;
mod capabilities;
mod claude;
mod codex;
mod confinement;
mod ending;
mod env_files;
mod failure;
mod gemini;
mod launch;
mod login;
mod output;
mod report;
mod settings_guard;
#[cfg(test)]
mod tests;

use std::path::Path;

use async_trait::async_trait;
use tracing::Instrument;

use adapter::CliAdapter;
pub(crate) use capabilities::{
    budget_caveat, caveats, check_sandbox_settings, model_provider, reports_cost,
    unenforced_allowlist,
};
use ending::StopReason;
pub(crate) use env_files::{EnvFilePolicy, SecretFiles};
use launch::Launch;
pub(crate) use login::AgentLogin;
use report::AgentReport;

use super::conversation::{PendingMessages, system_prompt_in};
use super::{Backend, BackendResponse, Conversation, StepError, Suspend};
use crate::config::{Adapter, CliAgent, Price};
use crate::llm::priced;
use crate::machine::limits::Work;
use crate::model::{
    AgentTurn, Context, Fault, FaultKind, Finish, Message, Node, NodeType, PauseKind, Role,
    Session, Usage, distinct, text,
};
use crate::prompt::{ASK_FOR_A_VERDICT, transcript};
use crate::tools::{WriteTracker, built_in_spec};

const CONTINUE_PROMPT: &str = "You were interrupted while working on this. Check what is already done, and \
    go on from there.";
/// The limit on each tool result in a transcript. An agent is sent a transcript when it has no
/// session for the conversation.
const MAX_TRANSCRIPT_RESULT_BYTES: usize = 2000;
const MAX_TRANSCRIPT_BYTES: usize = 400_000;

const ADAPTERS: [&dyn CliAdapter; 3] = [&claude::Claude, &codex::Codex, &gemini::Gemini];

/// Picks the implementation for an agent's `adapter`. No other code may tell the agents apart.
fn adapter_of(agent: &CliAgent) -> Option<&'static dyn CliAdapter> {
    Some(match agent.adapter? {
        Adapter::Claude => &claude::Claude,
        Adapter::Codex => &codex::Codex,
        Adapter::Gemini => &gemini::Gemini,
    })
}

pub(crate) struct CliBackend {
    pub name: String,
    pub agent: CliAgent,
    pub login: AgentLogin,
    pub env_files: EnvFilePolicy,
    /// Neither the step nor the configuration turns the sandbox off.
    pub is_sandboxed: bool,
    /// The sandbox is that of `sandbox.image`.
    pub is_in_container: bool,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub price: Option<Price>,
    pub max_turns: u32,
}

#[async_trait]
impl Backend for CliBackend {
    /// An allowlist of read-only tools counts only if the agent enforces it.
    fn can_edit(&self, node: &Node) -> bool {
        let reads = |name: &String| built_in_spec(name).is_some_and(|spec| spec.is_read_only);
        let only_read = |tools: &Vec<String>| tools.iter().all(reads);
        let is_enforced = |tools: &Vec<String>| {
            unenforced_allowlist(&self.agent, tools, self.is_sandboxed).is_none()
        };
        let is_read_only_node =
            node.agent.tools.as_ref().is_some_and(|it| only_read(it) && is_enforced(it));
        node.node_type() != NodeType::Commit && !is_read_only_node
    }

    /// A command with no adapter may be any program, which cannot be expected to give a verdict.
    fn has_tools(&self, node: &Node) -> bool {
        self.agent.adapter.is_some() && node.agent.allows_any_tool()
    }

    async fn run(
        &self,
        node: &Node,
        prompt: Vec<Message>,
        context: &Context,
        conversation: &mut Conversation<'_>,
    ) -> Result<BackendResponse, StepError> {
        let mut pending =
            PendingMessages::from(if conversation.has_begun() { Vec::new() } else { prompt });
        conversation.close();
        let mut session = self.resumable_session(conversation);
        loop {
            if let Some(answer) = conversation.final_answer() {
                return answer;
            }
            conversation.driver.snapshot_user_edits(conversation.tool_runtime.tree.as_ref()).await;
            let remaining_budget = conversation.driver.permit(Work::ModelCall).await?;
            conversation.add_steering(&mut pending, true);
            let (mut system, message) =
                self.compose_input(conversation, &pending, session.is_some());
            let mut turn =
                conversation.draft(&self.name, self.model.as_ref().unwrap_or(&self.name), &pending);
            turn.agent_state.finish = Finish::Interrupted;
            turn.agent_state.session.clone_from(&session);

            let before = WriteTracker::start(&conversation.tool_runtime.folder).await;
            let masks = self.env_files.mask((&self.name, &self.agent), node, conversation).await?;
            if let Some(note) = masks.note().filter(|_| session.is_none()) {
                system = format!("{system}\n\n{note}").trim_start().to_owned();
            }
            conversation.tool_runtime.folder.remember_masked_files(&message.as_str().into()).await;
            let launch = Launch {
                cli: self,
                node,
                context,
                system,
                message: &message,
                masks: &masks,
                remaining_budget,
            };
            let launched = launch
                .run(&mut turn, conversation)
                .instrument(tracing::debug_span!("model_call", kind = "cli"))
                .await;
            masks.sync(conversation)?;
            let (report, stop) = launched?;
            for note in conversation.tool_runtime.folder.restore_masked_files().await {
                conversation.warn(note);
            }
            if matches!(stop, Some(StopReason::SessionLost)) && session.take().is_some() {
                conversation
                    .warn(format!("{} has lost its session, and is told what was said", self.name));
                continue;
            }
            let detected_writes =
                before.written_since(&conversation.tool_runtime.folder).await.unwrap_or_default();
            for file in report.calls.iter().flat_map(|call| &call.result.files_written) {
                conversation.tool_runtime.keep(Path::new(file)).await;
            }
            conversation
                .driver
                .snapshot(conversation.tool_runtime.tree.as_ref(), &conversation.step.id)
                .await;
            self.fill_in_turn(&mut turn, report, detected_writes, message.len(), conversation);
            let suspend = self.finish_turn(&mut turn, stop, conversation);
            session.clone_from(&turn.agent_state.session);
            conversation.end(turn);
            match suspend {
                // The turn is recorded, so `permit` can say which budget is exceeded and by how
                // much.
                Some(Suspend::Paused(pause)) if pause.kind != PauseKind::Account => {
                    conversation.driver.permit(Work::ModelCall).await?;
                    return Err(Suspend::Paused(pause).into());
                }
                Some(suspend) => return Err(suspend.into()),
                None => pending = PendingMessages::default(),
            }
        }
    }
}

impl CliBackend {
    /// The agent's session, if it holds the whole conversation and can be resumed here.
    fn resumable_session(&self, conversation: &Conversation) -> Option<Session> {
        let (folder, latest) =
            (&conversation.tool_runtime.folder, conversation.thread.turns.last()?);
        let mut session = latest.agent_state.session.clone()?;
        // An attempt outside this conversation may have added to the session's totals.
        let known = conversation.step.sessions.get(&session.id).copied().unwrap_or_default();
        if known.tokens() > session.totals.tokens() {
            session.totals = known;
        }
        let is_here = session.owner == conversation.tool_runtime.owner
            && session.cwd == folder.relative_to_workspace(&folder.cwd);
        (session.agent == self.name && is_here).then_some(session)
    }

    /// Returns the system prompt (empty if the session already has it) and the message to send.
    fn compose_input(
        &self,
        conversation: &Conversation,
        pending: &PendingMessages,
        has_session: bool,
    ) -> (String, String) {
        let earlier = conversation
            .thread
            .turns
            .iter()
            .rev()
            .find_map(|turn| system_prompt_in(&turn.messages));
        let mut system = conversation.system(pending);
        if has_session && earlier.as_ref() == Some(&system) {
            system.clear();
        }

        let dialogue: Vec<_> = conversation.dialogue().collect();
        // Only this step's unanswered messages are sent as the task, and not an earlier step's.
        let own: Vec<_> = conversation.turns.iter().flat_map(|turn| turn.dialogue()).collect();
        let unanswered_count =
            own.iter().rev().take_while(|message| message.role == Role::User).count();
        let (answered, unanswered) =
            dialogue.split_at(dialogue.len().saturating_sub(unanswered_count));
        let mut parts = Vec::new();
        if !has_session && !answered.is_empty() {
            let history = transcript(answered, MAX_TRANSCRIPT_RESULT_BYTES);
            let history = text::head_and_tail(&history, MAX_TRANSCRIPT_BYTES);
            parts.push(format!("## The conversation so far\n\n{history}\n\n## What is asked now"));
        }
        parts.extend(
            unanswered
                .iter()
                .copied()
                .chain(pending.dialogue())
                .map(|message| message.content.clone()),
        );
        let has_worked = |turn: &AgentTurn| {
            has_session || !turn.files_written.is_empty() || !turn.tool_calls.is_empty()
        };
        let was_interrupted = conversation.has_begun() && conversation.answer().is_none();
        if was_interrupted && conversation.turns.last().is_some_and(|turn| has_worked(turn)) {
            parts.push(CONTINUE_PROMPT.to_owned());
        }
        if conversation.asks_for_a_verdict && conversation.round == 0 {
            parts.push(ASK_FOR_A_VERDICT.to_owned());
        }
        (system, parts.join("\n\n"))
    }

    /// Fills in the turn's reply, tool calls, usage and written files. `detected_writes` are the
    /// files that changed on disk while the agent ran.
    fn fill_in_turn(
        &self,
        turn: &mut AgentTurn,
        report: AgentReport,
        detected_writes: Vec<String>,
        input_bytes: usize,
        conversation: &Conversation,
    ) {
        let folder = &conversation.tool_runtime.folder;
        turn.token_usage = self.usage_of(&report, input_bytes);
        // A stopped agent still saves its totals, so the next totals that it reports include this
        // turn.
        if let Some(session) = &mut turn.agent_state.session {
            session.totals.add(&turn.token_usage);
            session.totals = report.totals.unwrap_or(session.totals);
        }
        turn.messages.push(Message::new(Role::Assistant, report.text.trim()));
        turn.tool_calls = report.calls;
        for written in turn.tool_calls.iter_mut().map(|record| &mut record.result.files_written) {
            let paths = written.iter().map(|path| folder.cwd.join(path));
            let paths = paths.map(|path| path.canonicalize().unwrap_or(path));
            let inside = paths.filter(|path| path.starts_with(&folder.workspace));
            *written = inside.map(|path| folder.relative_to_workspace(&path)).collect();
        }
        let reported_writes =
            turn.tool_calls.iter().flat_map(|record| &record.result.files_written);
        turn.files_written = distinct(reported_writes.chain(&detected_writes));
    }

    /// The usage of one run. Usage that the agent did not report is estimated, so that budgets
    /// still hold.
    fn usage_of(&self, report: &AgentReport, input_bytes: usize) -> Usage {
        // If the totals grew by less than this run's own count, the earlier totals were never
        // saved.
        let growth = report.totals.map(|totals| totals.since(&report.totals_before));
        let usage = match growth.filter(|growth| growth.tokens() >= report.usage.tokens()) {
            Some(growth) => growth,
            None if report.usage.tokens() > 0 => {
                Usage { estimated: report.end.is_none(), ..report.usage }
            }
            None if report.text.is_empty() && report.calls.is_empty() => Usage::default(),
            None => report.estimate(input_bytes),
        };
        if usage.cost_usd.is_some() { usage } else { priced(usage, self.price) }
    }

    /// Records in `turn` how it ended. Returns the reason to suspend the step, if there is one.
    fn finish_turn(
        &self,
        turn: &mut AgentTurn,
        stop: Option<StopReason>,
        conversation: &Conversation,
    ) -> Option<Suspend> {
        let wrote = |turn: &AgentTurn| !turn.files_written.is_empty();
        let fault = match stop {
            Some(StopReason::Suspended(suspend)) => return Some(suspend),
            Some(StopReason::Failed(fault)) => Some(fault),
            Some(StopReason::SessionLost) => {
                Some(Fault::error(FaultKind::AgentError, "it has lost its session"))
            }
            Some(StopReason::WriteDenied(what))
                if !wrote(turn) && !conversation.turns.iter().any(|earlier| wrote(earlier)) =>
            {
                let message = format!("{} was refused {what}, and changed no file", self.name);
                Some(Fault::error(FaultKind::PermissionDenied, message))
            }
            Some(StopReason::WriteDenied(_)) | None => None,
        };
        turn.agent_state.finish = Finish::Complete;
        turn.agent_state.fault = fault;
        None
    }
}
