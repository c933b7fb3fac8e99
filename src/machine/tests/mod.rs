//! Unit tests of the state machine: each gives it an input and matches the events that come out.

mod children;
mod gates;
mod items;
mod limits;
mod parallel;
mod resume;
mod retries;
mod routing;

use std::sync::Arc;
use std::time::Duration;

use super::{Input, Machine, Moment, PendingStep, State};
use crate::lang::{self, Catalog, SourceLoader, Unreadable};
use crate::model::{
    Event, EventRecord, FanOut, FanOutKind, Fault, FaultKind, Member, Outcome, Settings, Setup,
    SourceFile, StepId, StepResult, Timestamp,
};

const CHILD_FILE: &str = "child.dot";
const CHILD: &str = "digraph {
    start [shape=Mdiamond]; exit [shape=Msquare]; work [prompt=Go]; start -> work -> exit
}";

/// A project whose only file is [`CHILD_FILE`].
#[derive(Default)]
struct TestFiles(Catalog);

impl SourceLoader for TestFiles {
    fn read(&mut self, name: &str) -> Result<String, Unreadable> {
        if name == CHILD_FILE {
            Ok(CHILD.to_owned())
        } else {
            Err(Unreadable::Broken(format!("there is no file {name}")))
        }
    }

    fn layer(&mut self, name: &str) -> Result<String, Unreadable> {
        self.read(name)
    }

    fn catalog(&self) -> &Catalog {
        &self.0
    }
}

/// A run with no driver and no handlers: the test says how each step ends.
struct TestRun {
    machine: Machine,
    state: State,
    log: Vec<EventRecord>,
    now: Timestamp,
}

impl TestRun {
    /// Compiles the statements, with the nodes `start` and `exit` added. Nothing has run yet.
    fn new(statements: &str, settings: Settings) -> Self {
        let text =
            format!("digraph {{ start [shape=Mdiamond]; exit [shape=Msquare]; {statements} }}");
        let source = SourceFile { name: "test.dot".into(), text };
        let compiled = lang::compile(&source, &mut TestFiles::default());
        let pipeline = compiled.pipeline.expect("the test's pipeline has an error");
        let setup = Setup {
            pipeline: "test".to_owned(),
            source,
            files: Default::default(),
            custom_types: Vec::new(),
            workdir: Default::default(),
            workspace: None,
            in_place: None,
            start: pipeline.start.clone(),
            context: Default::default(),
            settings: Arc::new(settings),
        };
        let now = Timestamp(0);
        Self {
            machine: Machine::new(Arc::new(pipeline), Default::default()),
            state: State::new(now, Arc::new(setup)),
            log: Vec::new(),
            now,
        }
    }

    /// A run in which `start` has ended and the step after it is pending.
    fn started(statements: &str) -> Self {
        Self::started_with(statements, Settings::default())
    }

    fn started_with(statements: &str, settings: Settings) -> Self {
        let mut run = Self::new(statements, settings);
        run.send(Input::Advance);
        run.succeed("start");
        run
    }

    /// Returns the events, described. Also checks that applying them gives the state that `decide`
    /// returned, so every test covers that rule.
    fn send(&mut self, input: Input) -> Vec<String> {
        let moment = Moment { now: self.now, random: 0.5 };
        let (events, decided) = self.machine.decide(&self.state, input, moment);
        let described = events.iter().map(describe).collect();
        for event in events {
            self.state.apply(self.now, &event);
            self.log.push(EventRecord { seq: self.log.len() as u64 + 1, time: self.now, event });
        }
        assert_eq!(format!("{:?}", self.state), format!("{decided:?}"));
        described
    }

    fn record(&mut self, event: Event) -> Vec<String> {
        self.send(Input::Event(Box::new(event)))
    }

    fn wait(&mut self, duration: Duration) -> Vec<String> {
        self.now = self.now.plus(duration);
        self.send(Input::Advance)
    }

    fn pending(&self) -> Vec<PendingStep> {
        let scopes = self.state.active.iter().copied().collect();
        self.machine.pending(&self.state, &scopes, |_| true)
    }

    fn pending_names(&self) -> Vec<String> {
        self.pending().iter().map(|step| name_of(&step.id)).collect()
    }

    /// The pending step with this name: `node`, `parent/node` or `node[item]`.
    fn step(&self, name: &str) -> PendingStep {
        let found = self.pending().into_iter().find(|step| name_of(&step.id) == name);
        found.unwrap_or_else(|| panic!("`{name}` is not among {:?}", self.pending_names()))
    }

    fn end(&mut self, name: &str, outcome: Outcome) -> Vec<String> {
        let step = self.step(name).id;
        self.send(Input::Ended(step, Box::new(outcome.into())))
    }

    fn succeed(&mut self, name: &str) -> Vec<String> {
        self.end(name, Outcome::success())
    }

    /// Ends the step with a failure: a verdict on the work.
    fn fail(&mut self, name: &str) -> Vec<String> {
        self.end(name, Fault::failure(FaultKind::Reported, "not done").into())
    }

    /// Ends the step with an error: no verdict on the work.
    fn error(&mut self, name: &str, kind: FaultKind) -> Vec<String> {
        self.end(name, Fault::error(kind, "broken").into())
    }

    /// Ends a join, a `for_each` or a child node as its handler does: with its members' outcome.
    fn end_with_members_outcome(&mut self, name: &str) -> Vec<String> {
        let step = self.step(name);
        let result = step.joined.unwrap_or(StepResult::from(step.scope_data.outcome));
        self.send(Input::Ended(step.id, Box::new(result)))
    }

    /// Records the fan-out that the handler of a `for_each` or a child node would.
    fn fan_out(&mut self, name: &str, kind: FanOutKind, members: Vec<Member>) -> Vec<String> {
        let StepId { scope, node, .. } = self.step(name).id;
        let fan_out = FanOut { scope, node, kind, members, isolated: Vec::new() };
        self.record(Event::FannedOut(Arc::new(fan_out)))
    }

    /// The value of a key in the root scope's context; empty if it is not set.
    fn context(&self, key: &str) -> String {
        self.state.scope_data().context.text(key).into_owned()
    }

    fn path(&self) -> String {
        self.state.path().map(|node| node.as_str()).collect::<Vec<_>>().join(" ")
    }
}

fn member(id: &str, entry: &str) -> Member {
    Member {
        id: id.to_owned(),
        entry: entry.into(),
        edge: None,
        context: Default::default(),
        after: Vec::new(),
    }
}

fn name_of(step: &StepId) -> String {
    step.name_with_item().unwrap_or(step.name()).to_string()
}

/// An event as one short line, so that a test can list the events that it expects.
fn describe(event: &Event) -> String {
    match event {
        Event::StepStarted(started) => format!("start {}", started.step),
        Event::StepEnded(ended) => {
            let retry = if ended.retry_at.is_some() { ", will retry" } else { "" };
            format!("end {}: {}{retry}", ended.step, ended.outcome.status)
        }
        Event::Routed { node, to, reason, .. } => format!("route {node} -> {to} ({reason})"),
        Event::GoalGateUnmet { gate, to, .. } => format!("goal gate {gate} unmet, back to {to}"),
        Event::FannedOut(fan_out) => {
            let ids: Vec<_> = fan_out.members.iter().map(|member| member.id.as_str()).collect();
            format!("fan out {}: {}", fan_out.node, ids.join(" "))
        }
        Event::ScopeOpened { name, .. } => format!("open {name}"),
        Event::ScopeEnded { name, stop, .. } => format!("close {name}: {}", stop.status),
        Event::ScopeResumed { repeat: Some(node), .. } => format!("reopen, repeating {node}"),
        Event::Joined { node, outcome, .. } => format!("joined at {node}: {}", outcome.status),
        Event::Asked { step, .. } => format!("question from {step}"),
        Event::Answered { answer: Some(answer), .. } => format!("answer {}", answer.choice),
        Event::Answered { answer: None, .. } => "question timed out".to_owned(),
        Event::Warned { step, .. } => format!("warn {step}"),
        Event::RunStopped(stop) => match &stop.failure {
            Some(failure) => format!("run failed at {}: {}", failure.node, failure.fault.kind),
            None => format!("run {}", stop.status),
        },
        Event::RunResumed { repeat: Some(node), .. } => format!("resume, repeating {node}"),
        Event::RunResumed { from: Some(node), .. } => format!("resume from {node}"),
        Event::RunResumed { .. } => "resume".to_owned(),
        other => format!("{other:?}"),
    }
}
