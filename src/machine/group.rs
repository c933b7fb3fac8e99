//! Decides which members of a group to start or cancel, and computes their combined outcome.

use std::time::Duration;

use super::State;
use super::group_counts::GroupCounts;
use super::route::Router;
use super::scope_state::{Group, ScopeEnd, ScopeState};
use crate::lang::label;
use crate::model::{
    ErrorPolicy, Event, FanOutKind, Fault, FaultKind, GroupRules, Node, NodeType, Outcome, Output,
    RunStatus, Status, StepResult, Stop, text, value_text,
};

const DEFAULT_MAX_PARALLEL: u32 = 4;

/// What a group needs next.
pub(super) enum GroupProgress {
    Waiting,
    /// A member must be opened or cancelled.
    Emit(Event),
    /// The edits of the members with these indices must be merged first.
    NeedsMerge(Vec<usize>),
    /// The group's outcome, and the index of its best member.
    Settled(Outcome, Option<usize>),
}

/// Applies the join policy and the error policy to one group.
pub(super) struct GroupEvaluator<'a> {
    group: &'a Group,
    node: &'a Node,
    rules: GroupRules,
    /// The group's join asks a model to pick the best branch.
    model_picks_best: bool,
    state: &'a State,
}

impl<'a> GroupEvaluator<'a> {
    pub fn new(state: &'a State, router: &Router<'a>, node: &'a Node, group: &'a Group) -> Self {
        let join = match &group.fan_out.kind {
            FanOutKind::Branches { join } => router.pipeline.node(join.as_str()),
            _ => None,
        };
        let mut rules = node.group.or(join.map(|join| join.group).unwrap_or_default());

        if let Some(join) = join
            && group.counts.refused == 0
            && node
                .continue_on_failure
                .or(join.continue_on_failure)
                .unwrap_or(router.continue_on_failure)
        {
            rules.error_policy.get_or_insert(ErrorPolicy::Continue);
        }
        let model_picks_best =
            join.is_some_and(|it| it.node_type() == NodeType::FanIn && it.asks_a_model());
        Self { group, node, rules, model_picks_best, state }
    }

    fn scope_state(&self, index: usize) -> Option<&'a ScopeState> {
        self.state
            .scopes
            .get(self.group.scopes.get(index)?.as_ref()?)
            .map(|scope_state| &**scope_state)
    }

    /// The members that have ended. Reads every member, so use it only once the group has settled.
    fn endings(&self) -> impl Iterator<Item = (usize, &'a ScopeEnd)> + '_ {
        (0..self.group.scopes.len())
            .filter_map(|index| Some((index, self.scope_state(index)?.ending.as_ref()?)))
    }

    fn count(&self, fits: fn(&ScopeEnd) -> bool) -> usize {
        self.endings().filter(|(_, ending)| fits(ending)).count()
    }

    /// How many branches must pass; `None` if the join waits for all. Skipped branches are not
    /// counted.
    fn needed(&self) -> Option<usize> {
        if !matches!(self.group.fan_out.kind, FanOutKind::Branches { .. }) {
            return None;
        }
        self.rules.required_passes(self.group.scopes.len() - self.group.counts.skipped)
    }

    /// Whether enough branches have passed for a join policy that does not need them all.
    pub fn has_quorum(&self) -> bool {
        self.needed().is_some_and(|needed| self.group.counts.passed >= needed)
    }

    fn has_timed_out(&self, elapsed: Duration) -> bool {
        let limit = self.node.timeout;
        // Only a child pipeline times out as a whole. Each item has its own timeout, and a
        // fan-out's may be only a default meant for commands.
        let is_own = matches!(self.group.fan_out.kind, FanOutKind::Child { .. });
        is_own
            && !self.state.settings.simulate
            && limit.is_some_and(|it| elapsed.saturating_sub(self.group.since) >= it)
    }

    /// `elapsed` is the run's elapsed time.
    pub fn progress(&self, elapsed: Duration) -> GroupProgress {
        let kind = &self.group.fan_out.kind;
        let policy = self.rules.error_policy;
        let GroupCounts { failed, passed, ref open, ref ready, .. } = self.group.counts;
        let needed = self.needed();
        let is_decided = needed.is_some_and(|needed| passed >= needed)
            || (failed > 0 && policy == Some(ErrorPolicy::FailFast))
            || self.has_timed_out(elapsed);
        if is_decided
            && let Some(scope) = open.get_min().and_then(|&index| self.group.scopes[index])
        {
            let stop = Stop::new(RunStatus::Cancelled);
            let name = self.state.name_of_scope(scope).to_owned();
            return GroupProgress::Emit(Event::ScopeEnded {
                scope,
                node: self.node.id.clone(),
                name,
                outcome: Status::Skipped,
                stop,
            });
        }
        let is_branches = matches!(kind, FanOutKind::Branches { .. });
        let max_parallel = self.rules.max_parallel.unwrap_or(match self.node.distributes() {
            _ if is_branches => DEFAULT_MAX_PARALLEL,
            true if self.state.distributes_items() => 0,
            true => DEFAULT_MAX_PARALLEL,
            false => 1,
        });
        let tolerates =
            is_branches || matches!(policy, Some(ErrorPolicy::Continue | ErrorPolicy::Ignore));
        let has_room = max_parallel == 0 || open.len() < max_parallel as usize;
        let may_open = !is_decided && has_room && (failed == 0 || tolerates);
        if may_open && let Some(&member) = ready.get_min() {
            return GroupProgress::Emit(Event::ScopeOpened {
                scope: self.state.next_scope(),
                parent: self.group.fan_out.scope,
                node: self.node.id.clone(),
                member,
                name: self.group.fan_out.members[member].id.clone(),
            });
        }
        if open.is_empty() { self.settle(self.outcome(elapsed)) } else { GroupProgress::Waiting }
    }

    fn settle(&self, outcome: Outcome) -> GroupProgress {
        let best = self.best();
        let only_the_best = self.rules.merges_only_best == Some(true);
        let is_picked_later = only_the_best && self.model_picks_best && !outcome.is_fail();
        if self.group.awaits_a_merge() && !is_picked_later {
            // After a fail, `resume` may yet find another winner.
            let is_kept =
                |index: &usize| !only_the_best || (best == Some(*index) && !outcome.is_fail());
            let passed = self.endings().filter(|(_, ending)| ending.has_passed());
            return GroupProgress::NeedsMerge(
                passed.map(|(index, _)| index).filter(is_kept).collect(),
            );
        }
        let merge_fault = self.group.merged.as_ref().and_then(|merged| merged.fault.clone());
        let outcome = match (outcome.fault.clone(), merge_fault) {
            (_, None) => outcome,
            (None, Some(fault)) => fault.into(),
            (Some(first), Some(second)) => {
                Fault { message: format!("{}; and {}", first.message, second.message), ..first }
                    .into()
            }
        };
        GroupProgress::Settled(outcome, best)
    }

    /// The index of the best member: by outcome, then `score`, then file order.
    fn best(&self) -> Option<usize> {
        let ranked = self.endings().filter(|(_, it)| it.stop.status != RunStatus::Cancelled).map(
            |(index, ending)| {
                let rank = match ending.status {
                    Status::Success | Status::Custom(_) => 0,
                    Status::PartialSuccess => 1,
                    Status::Skipped => 2,
                    Status::Fail | Status::Retry => 3,
                };
                let score = self.scope_state(index).and_then(|scope_state| {
                    scope_state.data.context.text("score").trim().parse().ok()
                });
                (rank, score.filter(|it: &f64| it.is_finite()).unwrap_or(f64::MIN), index)
            },
        );
        ranked
            .min_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)).then(a.2.cmp(&b.2)))
            .map(|it| it.2)
    }

    fn outcome(&self, elapsed: Duration) -> Outcome {
        let GroupCounts { failed, passed, .. } = self.group.counts;
        let with = |status| Outcome { status, ..Outcome::default() };
        let is_cut_short = self.endings().count() < self.group.scopes.len()
            || self.count(|it| it.stop.status == RunStatus::Cancelled) > 0;
        match (self.needed(), self.rules.error_policy) {
            _ if self.state.settings.simulate => Outcome::success(),
            (Some(needed), _) if passed >= needed => Outcome::success(),
            _ if is_cut_short && self.has_timed_out(elapsed) => {
                let limit = text::duration(self.node.timeout.unwrap_or_default());
                Fault::failure(FaultKind::Timeout, format!("it was still running after {limit}"))
                    .into()
            }
            (Some(needed), _) => {
                self.fault(&format!("{passed} passed, of the {needed} needed; ")).into()
            }
            _ if failed == 0 => {
                let is_partial = self.count(|ending| ending.status == Status::PartialSuccess) > 0;
                match (&self.group.fan_out.kind, self.endings().next()) {
                    (FanOutKind::Child { .. }, Some((_, ending))) => with(ending.status.clone()),
                    (FanOutKind::Items { .. }, Some(_)) if passed == 0 => with(Status::Skipped),
                    _ => with(if is_partial { Status::PartialSuccess } else { Status::Success }),
                }
            }
            _ if matches!(self.group.fan_out.kind, FanOutKind::Child { .. }) => {
                self.fault("").into()
            }
            (_, Some(ErrorPolicy::Ignore)) => Outcome::success(),
            (_, Some(ErrorPolicy::Continue)) if passed > 0 => with(Status::PartialSuccess),
            _ => self.fault("").into(),
        }
    }

    /// The group's fault, which names the first member that failed. If any member ended in an
    /// error, the fault is an error and names that member.
    fn fault(&self, before: &str) -> Fault {
        let mut failures: Vec<_> = self
            .endings()
            .filter_map(|(index, it)| Some((index, it.stop.failure.as_ref()?)))
            .collect();
        failures.sort_by_key(|(_, failure)| !failure.fault.is_error);
        let (kind, noun) = match self.group.fan_out.kind {
            FanOutKind::Branches { .. } => (FaultKind::Branch, "branch"),
            FanOutKind::Items { .. } => (FaultKind::Item, "item"),
            FanOutKind::Child { .. } => (FaultKind::Child, "pipeline"),
        };
        let first = failures.first().map_or("none failed".to_owned(), |(index, failure)| {
            let id = &self.group.fan_out.members[*index].id;
            let node = self.scope_state(*index).map(|it| it.name_of(&failure.node));
            let location = node
                .filter(|it| it.as_str() != id && kind != FaultKind::Item)
                .map(|it| format!(" at `{it}`"));
            // Quote the report of an exit inside the member, because the run's own exit will not
            // print it.
            let report =
                match self.scope_state(*index).and_then(|member| member.data.report.as_ref()) {
                    Some(report) if failure.fault.kind == FaultKind::Exit => {
                        Some(format!(": {}", text::one_line(&value_text(report), 400)))
                    }
                    _ => None,
                };
            format!(
                "the {noun} `{id}` failed{} ({}{})",
                location.unwrap_or_default(),
                failure.fault,
                report.unwrap_or_default()
            )
        });
        let others =
            (failures.len() > 1).then(|| format!(", and so did {} more", failures.len() - 1));
        let message =
            format!("{before}{}{}", text::head_and_tail(&first, 2000), others.unwrap_or_default());
        Fault {
            kind: if self.group.counts.refused > 0 { FaultKind::Rejected } else { kind },
            message,
            is_error: failures.iter().any(|(_, failure)| failure.fault.is_error),
            permanent_cause: failures.iter().find_map(|(_, it)| it.fault.permanent_kind()),
            missing_paths: Vec::new(),
        }
    }

    /// Adds the route that the items chose to the group's outcome. If they chose differently, that
    /// is an error rather than a tie for alphabetical order to break.
    fn with_choice(&self, whole: Outcome) -> Outcome {
        let passed = self
            .endings()
            .filter(|(_, it)| it.has_passed())
            .filter_map(|(index, _)| self.scope_state(index));
        let mut choices = passed.map(|scope_state| {
            let own = scope_state.data.outcome.clone();
            // A custom outcome must not hide that another item has failed.
            let is_kept =
                matches!(own.status, Status::Custom(_)) && whole.status == Status::Success;
            Outcome { status: if is_kept { own.status } else { whole.status.clone() }, ..own }
        });
        let Some(first) = choices.next() else { return whole.clone() };
        let normalized = |it: &Outcome| Outcome {
            preferred_label: it.preferred_label.as_deref().map(label::normalize),
            ..it.clone()
        };
        if choices.all(|other| normalized(&other) == normalized(&first)) {
            first
        } else if self.node.edges.iter().filter(|edge| !edge.is_for_failure()).count() > 1 {
            let message = "its items chose different ways on; `resume --from` runs them all again";
            Fault::error(FaultKind::NoRoute, message).into()
        } else {
            whole.clone()
        }
    }

    /// The result of a child pipeline's step, or of a `for_each` step.
    pub fn result(&self, outcome: Outcome) -> StepResult {
        let has_items = matches!(self.group.fan_out.kind, FanOutKind::Items { .. });
        let outcome =
            if has_items && outcome.status.passes() { self.with_choice(outcome) } else { outcome };
        let is_a_child = matches!(self.group.fan_out.kind, FanOutKind::Child { .. });
        let child = if is_a_child { self.scope_state(0) } else { None };
        let report = child.and_then(|scope_state| scope_state.output());
        let data = report.filter(|it| !it.is_string()).map(|it| (**it).clone());
        let output = report.map(|it| Output::Report(value_text(it).into_owned()));
        StepResult { data, ..StepResult::new(outcome, output) }
    }
}
