//! The `cli` backend: another program does the step's work. Each run of it is one turn.

mod claude;
mod codex;
mod dialect;
mod ending;
mod failure;
mod gemini;
mod launch;
mod listener;
mod report;
#[cfg(test)]
mod tests;

use async_trait::async_trait;

pub(crate) use dialect::caveats;
use ending::Stop;
use launch::Launch;
use report::Report;

use super::conversation::{News, system_in};
use super::{Answer, Backend, Conversation, Halt, Trouble};
use crate::config::{CliAgent, Environment, Price};
use crate::llm::priced;
use crate::machine::limits::Work;
use crate::model::{
    AgentTurn, Context, Fault, FaultKind, Finish, Message, Node, NodeKind, PauseKind, Role,
    Session, Usage, distinct, text,
};
use crate::prompt::transcript;
use crate::tools::{Snapshot, built_in_spec};

const GO_ON: &str = "You were interrupted while working on this. Check what is already done, and \
    go on from there.";
/// Of each tool result, in the transcript of a conversation that the agent cannot continue itself.
const DETAIL: usize = 2000;
const LONGEST_TRANSCRIPT: usize = 400_000;

pub(crate) struct Cli {
    pub name: String,
    pub agent: CliAgent,
    pub environment: Environment,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub price: Option<Price>,
    pub max_turns: u32,
}

#[async_trait]
impl Backend for Cli {
    /// Only an adapter can hold it to an allowlist.
    fn can_edit(&self, node: &Node) -> bool {
        let reads = |name: &String| built_in_spec(name).is_some_and(|it| it.is_read_only);
        let only_read = |tools: &Vec<String>| tools.iter().all(reads);
        let is_held =
            self.agent.adapter.is_some() && node.agent.tools.as_ref().is_some_and(only_read);
        node.kind != NodeKind::Commit && !is_held
    }

    async fn run(
        &self,
        node: &Node,
        prompt: Vec<Message>,
        context: &Context,
        talk: &mut Conversation<'_>,
    ) -> Result<Answer, Trouble> {
        let mut news = News::from(if talk.has_begun() { Vec::new() } else { prompt });
        talk.close();
        let mut session = self.session_in(talk);
        loop {
            if let Some(answer) = talk.settled() {
                return answer;
            }
            let allowance = talk.link.permit(Work::ModelCall).await?;
            talk.add_steering(&mut news, true);
            let (system, message) = self.compose(talk, &news, session.is_some());
            let mut turn = talk.draft(&self.name, self.model.as_ref().unwrap_or(&self.name), &news);
            turn.agent_state.finish = Finish::Interrupted;
            turn.agent_state.session.clone_from(&session);

            let before = Snapshot::of(&talk.bench.folder).await;
            let launch = Launch { cli: self, node, context, system, message: &message, allowance };
            let (report, stop) = launch.run(&mut turn, talk).await?;
            if matches!(stop, Some(Stop::SessionLost)) && session.take().is_some() {
                talk.warn(format!("{} has lost its session, and is told what was said", self.name));
                continue;
            }
            let found = before.written_since(&talk.bench.folder).await.unwrap_or_default();
            talk.link.snapshot(talk.bench.tree.as_ref(), &talk.step.id).await;
            self.complete(&mut turn, report, found, message.len(), talk);
            let halt = self.conclude(&mut turn, stop, talk);
            session.clone_from(&turn.agent_state.session);
            talk.end(turn);
            match halt {
                // The record now shows which budget is reached, and by how much.
                Some(Halt::Paused(pause)) if pause.kind != PauseKind::Account => {
                    talk.link.permit(Work::ModelCall).await?;
                    return Err(Halt::Paused(pause).into());
                }
                Some(halt) => return Err(halt.into()),
                None => news = News::default(),
            }
        }
    }
}

impl Cli {
    /// The agent's own session, if it holds all of this conversation.
    fn session_in(&self, talk: &Conversation) -> Option<Session> {
        let (folder, latest) = (&talk.bench.folder, talk.thread.turns.last()?);
        let mut session = latest.agent_state.session.clone()?;
        // An attempt that is not part of this conversation may have added to it.
        let known = talk.step.sessions.get(&session.id).copied().unwrap_or_default();
        if known.tokens() > session.totals.tokens() {
            session.totals = known;
        }
        let is_here =
            session.owner == talk.bench.owner && session.cwd == folder.in_workspace(&folder.cwd);
        (session.agent == self.name && is_here).then_some(session)
    }

    /// The system prompt, unless the session has it already, and the message.
    fn compose(&self, talk: &Conversation, news: &News, has_session: bool) -> (String, String) {
        let earlier = talk.thread.turns.iter().rev().find_map(|turn| system_in(&turn.messages));
        let system =
            Some(talk.system(news)).filter(|it| !has_session || earlier.as_ref() != Some(it));

        let dialogue: Vec<_> = talk.dialogue().collect();
        // What an earlier step was asked and never answered is not this step's to do.
        let own: Vec<_> = talk.turns.iter().flat_map(|turn| turn.dialogue()).collect();
        let waiting = own.iter().rev().take_while(|it| it.role == Role::User).count();
        let (answered, unanswered) = dialogue.split_at(dialogue.len().saturating_sub(waiting));
        let mut parts = Vec::new();
        if !has_session && !answered.is_empty() {
            let story = transcript(answered, DETAIL);
            let story = text::head_and_tail(&story, LONGEST_TRANSCRIPT);
            parts.push(format!("## The conversation so far\n\n{story}\n\n## What is asked now"));
        }
        parts
            .extend(unanswered.iter().copied().chain(news.dialogue()).map(|it| it.content.clone()));
        let has_worked = |turn: &AgentTurn| {
            has_session || !turn.files_written.is_empty() || !turn.tool_calls.is_empty()
        };
        let was_cut_short = talk.has_begun() && talk.answer().is_none();
        if was_cut_short && talk.turns.last().is_some_and(|turn| has_worked(turn)) {
            parts.push(GO_ON.to_owned());
        }
        (system.unwrap_or_default(), parts.join("\n\n"))
    }

    /// Fills in what the agent said, did and spent. `found` is what the write tracker saw.
    fn complete(
        &self,
        turn: &mut AgentTurn,
        report: Report,
        found: Vec<String>,
        sent: usize,
        talk: &Conversation,
    ) {
        let folder = &talk.bench.folder;
        turn.token_usage = self.spent(&report, sent);
        // An agent that is stopped still saves its totals, and the next that it reports include this.
        if let Some(session) = &mut turn.agent_state.session {
            session.totals.add(&turn.token_usage);
            session.totals = report.totals.unwrap_or(session.totals);
        }
        turn.messages.push(Message::new(Role::Assistant, report.text.trim()));
        turn.tool_calls = report.calls;
        for written in turn.tool_calls.iter_mut().map(|it| &mut it.result.files_written) {
            let paths = written.iter().map(|path| folder.cwd.join(path));
            let paths = paths.map(|path| path.canonicalize().unwrap_or(path));
            let inside = paths.filter(|path| path.starts_with(&folder.workspace));
            *written = inside.map(|path| folder.in_workspace(&path)).collect();
        }
        let told = turn.tool_calls.iter().flat_map(|it| &it.result.files_written);
        turn.files_written = distinct(told.chain(&found));
    }

    /// What no count covers is estimated, so that a budget still holds.
    fn spent(&self, report: &Report, sent: usize) -> Usage {
        // Less than its own count would show that the earlier totals were never saved.
        let grown = report.totals.map(|totals| totals.since(&report.totals_before));
        let usage = match grown.filter(|grown| grown.tokens() >= report.usage.tokens()) {
            Some(grown) => grown,
            None if report.usage.tokens() > 0 => {
                Usage { estimated: report.end.is_none(), ..report.usage }
            }
            None if report.text.is_empty() && report.calls.is_empty() => Usage::default(),
            None => report.estimate(sent),
        };
        if usage.cost_usd.is_some() { usage } else { priced(usage, self.price) }
    }

    /// Says how the turn ended, and returns why the step must stop with no outcome, if it must.
    fn conclude(
        &self,
        turn: &mut AgentTurn,
        stop: Option<Stop>,
        talk: &Conversation,
    ) -> Option<Halt> {
        let wrote = |turn: &AgentTurn| !turn.files_written.is_empty();
        let fault = match stop {
            Some(Stop::Halted(halt)) => return Some(halt),
            Some(Stop::Failed(fault)) => Some(fault),
            Some(Stop::SessionLost) => {
                Some(Fault::error(FaultKind::AgentError, "it has lost its session"))
            }
            Some(Stop::WriteRefused(what))
                if !wrote(turn) && !talk.turns.iter().any(|it| wrote(it)) =>
            {
                let message = format!("{} was refused {what}, and changed no file", self.name);
                Some(Fault::error(FaultKind::PermissionDenied, message))
            }
            Some(Stop::WriteRefused(_)) | None => None,
        };
        turn.agent_state.finish = Finish::Complete;
        turn.agent_state.fault = fault;
        None
    }
}
