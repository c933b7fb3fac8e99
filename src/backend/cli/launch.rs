//! One run of a CLI agent's program.

use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::mpsc;

use super::Cli;
use super::dialect::{Order, dialect};
use super::ending::{Stop, over_budget};
use super::listener::Listener;
use super::report::{End, Report};
use crate::backend::{Conversation, Halt, Trouble};
use crate::config::{Adapter, CliAgent, PromptRoute};
use crate::llm::priced;
use crate::model::{
    AgentTurn, Budget, Context, Event, Fault, FaultKind, Node, PauseKind, Session, text,
};
use crate::process::{Ending, Job, Program};
use crate::store::StageFolder;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2 * 3600);
/// Linux takes 128 KiB in one argument.
const LONGEST_ARGUMENT: usize = 120 * 1024;

const INPUT: &str = "input.md";
const CONTEXT: &str = "context.json";

pub(super) struct Launch<'a> {
    pub cli: &'a Cli,
    pub node: &'a Node,
    pub context: &'a Context,
    pub system: String,
    pub message: &'a str,
    /// What is left of the run's budget.
    pub allowance: Budget,
}

/// Removes the file however the run ends.
struct Temporary(PathBuf);

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

impl Launch<'_> {
    /// The turn begins in the log once the agent has named its session, so a crash can go on from it.
    pub async fn run(
        &self,
        turn: &mut AgentTurn,
        talk: &mut Conversation<'_>,
    ) -> Result<(Report, Option<Stop>), Trouble> {
        let (cli, bench) = (self.cli, talk.bench);
        let (stage, folder) = (&bench.stage, &bench.folder);
        let resumed = turn.agent_state.session.clone();
        let order = self.order(resumed.as_ref(), stage);
        let (arguments, input) = self.arguments(&order)?;
        let context =
            Temporary(stage.write(CONTEXT, &serde_json::json!(self.context).to_string())?);
        let mut variables = bench.variables.clone();
        variables.push(("ORCHESTRA_CONTEXT_FILE", context.0.clone().into()));
        let usual = if self.node.timeout.is_some() { Duration::MAX } else { DEFAULT_TIMEOUT };
        let time_left =
            self.allowance.time_ms.map_or(Duration::MAX, |ms| Duration::from_millis(ms + 1));
        let program =
            Program::Command(cli.agent.command.as_deref().unwrap_or_default(), &arguments);
        let mut job = Job {
            variables,
            stdin: input.as_deref(),
            spool: cli.agent.adapter.map(|_| &*stage.path),
            timeout: usual.min(time_left),
            ..Job::new(program, &folder.cwd, &cli.environment)
        };
        // Given time to stop, it erases all of the unfinished turn from its session.
        if cli.agent.adapter == Some(Adapter::Gemini) {
            job.grace = Duration::ZERO;
        }
        let (sender, mut output) = mpsc::unbounded_channel::<Vec<u8>>();
        let mut stdout = bench.capture("stdout.log", move |bytes| _ = sender.send(bytes.to_vec()));
        let mut stderr = bench.capture("stderr.log", |_| {});
        let cancel = folder.cancel.child_token();
        let mut listener = Listener {
            dialect: cli.agent.adapter.map(dialect),
            report: Report::resuming(resumed.as_ref().map(|it| it.totals).unwrap_or_default()),
            unread: Vec::new(),
            stop: None,
            cancel: cancel.clone(),
        };
        let ending = {
            let running = bench.launcher.of_agents.run(job, [&mut stdout, &mut stderr], &cancel);
            let (mut running, mut saved) = (std::pin::pin!(running), 0);
            loop {
                tokio::select! {
                    biased;
                    Some(bytes) = output.recv() => listener.hear(&bytes),
                    ending = &mut running => break ending,
                }
                self.follow(&mut listener, turn, talk);
                // After a crash its session goes on, and must find the files that it has written.
                let finished = listener.report.finished_calls();
                if std::mem::replace(&mut saved, finished) < finished {
                    talk.link.snapshot(bench.tree.as_ref(), &talk.step.id).await;
                }
            }
        };
        std::iter::from_fn(|| output.try_recv().ok()).for_each(|bytes| listener.hear(&bytes));
        match listener.dialect {
            Some(_) => listener.hear(b"\n"),
            None => listener.report.text = String::from_utf8_lossy(&listener.unread).into_owned(),
        }
        self.follow(&mut listener, turn, talk);

        let Listener { report, stop, .. } = listener;
        let stop = match ending.map_err(|error| self.cannot_start(&error))? {
            // An agent that has given its last event has nothing left to be stopped in.
            _ if stop.is_some() && !matches!(report.end, Some(End::Done)) => stop,
            Ending::Exited(code) => self.judge(code, &report, &stderr.into_text(None), &order),
            _ if matches!(report.end, Some(End::Done)) => self.judge(0, &report, "", &order),
            Ending::Cancelled => Some(Stop::Halted(Halt::Cancelled)),
            Ending::TimedOut if time_left < usual => Some(over_budget(PauseKind::Time)),
            Ending::TimedOut => {
                let message = format!(
                    "{} was still running after {}; set `timeout`",
                    cli.name,
                    text::duration(usual)
                );
                Some(Stop::Failed(Fault::error(FaultKind::Timeout, message)))
            }
        };
        report
            .refusals
            .iter()
            .for_each(|it| talk.warn(format!("{} was refused: {}", cli.name, it.what)));
        Ok((report, stop))
    }

    fn follow(&self, listener: &mut Listener, turn: &mut AgentTurn, talk: &mut Conversation) {
        let (cli, report) = (self.cli, &mut listener.report);
        (talk.bench.live)(std::mem::take(&mut report.shown).as_bytes());
        // It becomes an argument, so it must not look like an option.
        let session = report.session.take().filter(|id| id.starts_with(char::is_alphanumeric));
        if let Some(id) = session {
            let (folder, totals) = (&talk.bench.folder, report.totals_before);
            let cwd = folder.in_workspace(&folder.cwd);
            turn.agent_state.session = Some(Session {
                agent: cli.name.clone(),
                id,
                cwd,
                owner: talk.bench.owner.clone(),
                totals,
            });
            // Beginning again would drop what has been counted.
            if turn.agent_state.counted.is_none() {
                talk.begin(turn.clone());
            }
        }
        if report.end.is_some() {
            return;
        }
        // Durable as it grows, so that a crash does not take it out of the budget.
        let counted = turn.agent_state.counted.unwrap_or_default();
        if !report.calls.is_empty() && report.usage.tokens() > counted.tokens() {
            let mut so_far = priced(report.usage, cli.price);
            so_far.cost_usd.get_or_insert(0.0);
            turn.agent_state.counted = Some(so_far);
            talk.link.record(Event::Spent {
                step: turn.step.clone(),
                token_usage: so_far.less(&counted),
            });
        }
        if self
            .allowance
            .tokens
            .is_some_and(|left| report.usage.tokens() >= left && !report.calls.is_empty())
        {
            listener.end(over_budget(PauseKind::Tokens));
        } else if report.turns > cli.max_turns && cli.agent.adapter != Some(Adapter::Claude) {
            listener.end(self.turn_limit());
        }
    }

    fn order<'a>(&'a self, session: Option<&'a Session>, stage: &'a StageFolder) -> Order<'a> {
        let (cli, system) = (self.cli, self.system.as_str());
        // A session keeps the system prompt that it began with.
        let has_a_flag = cli.agent.adapter.is_some_and(|it| dialect(it).takes_system_prompt())
            && session.is_none();
        let fits =
            (1..LONGEST_ARGUMENT / 2).contains(&system.len()) && !system.contains(['\0', '\x7f']);
        Order {
            given: cli.agent.args.as_deref().unwrap_or_default(),
            model: cli.model.as_deref(),
            effort: cli.effort.as_deref(),
            system: (has_a_flag && fits).then_some(system),
            session: session.map(|session| session.id.as_str()),
            tools: self.node.agent.tools.as_deref(),
            max_turns: cli.max_turns,
            max_cost: self.allowance.cost_usd,
            stage,
        }
    }

    /// The arguments, and the file for stdin.
    fn arguments(&self, order: &Order) -> Result<(Vec<String>, Option<PathBuf>), Trouble> {
        let agent = &self.cli.agent;
        let mut input = match order.system {
            None if !self.system.is_empty() => format!("{}\n\n{}", self.system, self.message),
            _ => self.message.to_owned(),
        };
        // The agent would run it as a command of its own, call no model, and report a success.
        let route = agent.prompt.unwrap_or_default();
        if (agent.adapter.is_some() && input.trim_start().starts_with('/'))
            || (route == PromptRoute::Argument && input.starts_with('-'))
        {
            input.insert_str(0, "Your task:\n\n");
        }
        let model = order.model.unwrap_or_default();
        let mut arguments: Vec<_> =
            order.given.iter().map(|it| it.replace(CliAgent::MODEL, model)).collect();
        if let Some(adapter) = agent.adapter {
            arguments.extend(dialect(adapter).arguments(order)?);
        }
        let file = order.stage.write(INPUT, &input)?;
        match route {
            PromptRoute::Stdin => return Ok((arguments, Some(file))),
            PromptRoute::File => arguments.push(file.display().to_string()),
            PromptRoute::Argument if input.len() > LONGEST_ARGUMENT || input.contains('\0') => {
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
