//! The data that a scope carries from step to step. Every part is a persistent structure, so a copy
//! is cheap.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};
use serde_json::Value;

use super::failures::Failures;
use super::scope_state::Group;
use super::thread::Threads;
use crate::model::{
    Context, Edge, EdgeRef, NodeId, NodeType, Outcome, Output, Status, StepEnded, StepStarted,
};

/// How many steps a prompt's preamble can look back over.
const MAX_RECENT_STEPS: usize = 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct ScopeData {
    pub context: Context,
    /// The outcome to route on. It passes through diamonds unchanged.
    pub outcome: Outcome,
    /// The step that the outcome came from.
    pub origin: Option<NodeId>,
    /// The latest LLM and tool steps, oldest first.
    pub recent: Vector<Arc<RecentStep>>,
    /// How many LLM and tool steps there have been in all.
    pub steps_worked: usize,
    /// The exit's report, or else the latest step's output.
    pub result: Option<Arc<Value>>,
    /// The exit's report, if it has one.
    pub(super) report: Option<Arc<Value>>,
    pub(super) threads: Threads,
    pub(super) visits: OrdMap<NodeId, u32>,
    /// Goal gates whose latest visit did not pass, and how it ended.
    pub(super) unmet_gates: OrdMap<NodeId, String>,
    pub(super) failures: Failures,
    /// The edges that have been taken. Recorded only in a simulation.
    pub(super) taken: OrdSet<EdgeRef>,
    /// How many `loop_restart` edges have been taken.
    pub(super) restarts: u32,
    /// The context keys that this scope's steps have set.
    pub(super) written: OrdSet<String>,
    /// Branches whose edits wait for a model to pick the best.
    pub(super) unmerged: Option<Group>,
}

/// An earlier step, as a prompt's preamble shows it.
#[derive(Clone, Debug)]
pub(crate) struct RecentStep {
    pub node: NodeId,
    pub status: Status,
    /// The failure's reason, or else the step's notes.
    pub remark: Option<String>,
    pub output: Option<Arc<Value>>,
    pub stderr: Option<Arc<Value>>,
    /// How many branches or items were joined together, including this one.
    pub peers: usize,
}

impl ScopeData {
    pub(super) fn new(mut context: Context) -> Self {
        context.set("internal.loop_restart_count", 0);
        Self { context, ..Self::default() }
    }

    pub fn visits_to(&self, node: &NodeId) -> u32 {
        self.visits.get(node).copied().unwrap_or(0)
    }

    pub fn may_take(&self, edge: &Edge) -> bool {
        edge.max_visits == 0 || self.visits_to(&edge.to) < edge.max_visits
    }

    /// Records the combined outcome of parallel branches as the outcome of `node`. `inside` lists
    /// the nodes that ran in the branches.
    pub(super) fn join(&mut self, node: &NodeId, outcome: &Outcome, inside: &[&NodeId]) {
        self.failures.after_join(node, outcome, inside);
        self.record_outcome(node, outcome);
        self.origin = Some(node.clone());
        self.outcome = outcome.clone();
    }

    pub(super) fn start(&mut self, started: &StepStarted, retries: u32) {
        let (node, visit) = (&started.step.node, started.step.visit);
        self.visits.insert(node.clone(), visit);
        self.context.set("current_node", node.as_str());
        self.context.set("internal.node_visit_count", visit);
        self.context.set(&format!("nodes.{node}.visits"), visit);
        if started.handler.does_work() {
            self.context.set(&format!("internal.retry_count.{node}"), retries);
        }
        // Clear the previous visit's results, or a visit that fails before its items or child start
        // would be routed on them.
        let member_result_keys: &[&str] = match started.handler {
            NodeType::Items => &["results"],
            NodeType::Child => &["context", "exit_code"],
            _ => &[],
        };
        for key in member_result_keys {
            self.context.share(&format!("nodes.{node}.{key}"), None);
        }
    }

    /// Records the end of a visit's last attempt.
    pub(super) fn end(&mut self, started: &StepStarted, ended: &StepEnded, cost: Option<f64>) {
        let (node, outcome) = (&ended.step.node, &ended.outcome);
        self.context.extend(&outcome.context_updates);
        self.record_outcome(node, outcome);
        let output = ended.output.as_ref().map(|output| Arc::new(Value::from(output.text())));
        if started.handler.does_work() && started.handler != NodeType::Wait {
            self.record_work(started.handler, ended, output.as_ref(), cost);
        }
        self.report = if started.handler == NodeType::Exit { output.clone() } else { None };
        // After a failed child, an earlier step's output must not be mistaken for the result.
        let has_failed_inside = started.handler == NodeType::Child && outcome.is_fail();
        if matches!(started.handler, NodeType::Tool | NodeType::Codergen)
            || output.is_some()
            || has_failed_inside
        {
            self.result = output;
        }
        if let Some(data) = &ended.data {
            self.result = Some(Arc::new(data.clone()));
            self.context.share(&format!("nodes.{node}.output"), self.result.as_ref());
        }
        self.context.extend(&ended.set);
        self.written.extend(outcome.context_updates.keys().chain(ended.set.keys()).cloned());

        if started.goal_gate {
            let why_unmet = match &outcome.fault {
                Some(fault) => Some(fault.to_string()),
                None if !outcome.status.passes() => Some(outcome.status.to_string()),
                None => self.failures.member_failures_of(node).map(str::to_owned),
            };
            match why_unmet {
                Some(why) => self.unmet_gates.insert(node.clone(), why),
                None => self.unmet_gates.remove(node),
            };
        }
        self.failures.clear_member_failures();
        self.failures.after_step(started.handler, ended);
        self.origin = Some(ended.passed_from.as_ref().unwrap_or(node).clone());
        self.outcome = Outcome {
            context_updates: Default::default(),
            notes: None,
            is_given: false,
            is_already_created: false,
            ..outcome.clone()
        };
    }

    fn record_outcome(&mut self, node: &NodeId, outcome: &Outcome) {
        let context = &mut self.context;
        let fault = outcome.fault.as_ref();
        let reason = fault.map(ToString::to_string);
        let kind = fault.map(|fault| fault.kind.to_string());
        context.set("outcome", outcome.status.as_str());
        context.replace("preferred_label", outcome.preferred_label.as_deref());
        context.replace("failure_reason", reason.as_deref());
        context.replace("failure_kind", kind.as_deref());
        context.replace("failure_class", fault.map(|fault| fault.class().to_string()));
        let missing_paths = fault.map(|fault| fault.missing_paths.clone());
        context.replace("missing_paths", missing_paths.filter(|paths| !paths.is_empty()));
        context.set(&format!("nodes.{node}.outcome"), outcome.status.as_str());
        context.replace(&format!("nodes.{node}.failure_reason"), reason);
        context.replace(&format!("nodes.{node}.failure_kind"), kind);
    }

    fn record_work(
        &mut self,
        kind: NodeType,
        ended: &StepEnded,
        output: Option<&Arc<Value>>,
        cost: Option<f64>,
    ) {
        let (node, outcome, context) = (&ended.step.node, &ended.outcome, &mut self.context);
        if kind != NodeType::Human {
            context.set("last_stage", node.as_str());
        }
        context.set(&format!("nodes.{node}.cost_usd"), cost);
        let is_skipped = outcome.was_skipped(ended.output.as_ref());
        context.replace(&format!("nodes.{node}.skipped"), is_skipped.then_some(true));
        if matches!(outcome.status, Status::Success | Status::PartialSuccess) {
            context.set(&format!("internal.retry_count.{node}"), 0);
        }
        context.share(&format!("nodes.{node}.output"), output);

        let command = match &ended.output {
            Some(Output::Command(command)) => Some(command),
            _ => None,
        };
        let stderr = command.map(|command| Arc::new(Value::from(command.stderr.as_str())));
        if kind == NodeType::Tool {
            // A command that never ran clears these keys, so that no condition reads an older
            // command's.
            for family in ["tool", &format!("tools.{node}")] {
                context.share(&format!("{family}.output"), output);
                context.share(&format!("{family}.stderr"), stderr.as_ref());
                context.replace(&format!("{family}.exit_code"), command.map(|c| c.exit_code));
                context.replace(&format!("{family}.last_line"), command.map(|c| c.last_line()));
            }
        } else if kind == NodeType::Codergen {
            context.share(&format!("nodes.{node}.response"), output);
            if output.is_some() {
                context.share("last_response", output);
            }
        }

        self.steps_worked += 1;
        self.recent.push_back(Arc::new(RecentStep {
            node: node.clone(),
            status: outcome.status.clone(),
            remark: outcome.fault.as_ref().map(ToString::to_string).or(outcome.notes.clone()),
            output: output.cloned(),
            stderr,
            peers: 1,
        }));
        // Keep all the branches of the latest join, even if there are more than the limit.
        while self.recent.len()
            > MAX_RECENT_STEPS + self.recent.front().map_or(0, |step| step.peers - 1)
        {
            self.recent.pop_front();
        }
    }

    /// Applies a `loop_restart`: forgets what steps have set. Visit counts and goal gates stay, so
    /// that the loop still ends.
    pub(super) fn restart(&mut self, mut fresh: Context, keeping: &[String]) {
        for key in keeping {
            if let Some(value) = self.context.get(key) {
                fresh.set(key, value.clone());
            }
        }
        self.restarts += 1;
        fresh.set("internal.loop_restart_count", self.restarts);
        self.context = fresh;
        self.recent.clear();
        self.threads = Threads::default();
    }
}
