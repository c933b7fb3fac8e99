//! Which of a group's walks to start or cancel, and what they come to together.

use std::time::Duration;

use super::State;
use super::census::Census;
use super::route::Router;
use super::walk::{Ending, Group, Walk};
use crate::lang::label;
use crate::model::{
    ErrorPolicy, Event, Fault, FaultKind, ForkKind, GroupRules, Node, NodeKind, Outcome, Output,
    RunStatus, Status, StepResult, Stop, text, value_text,
};

const BRANCHES_AT_ONCE: u32 = 4;

pub(super) enum Progress {
    Waits,
    Needs(Event),
    /// The places of the members whose edits are to be merged first.
    Merges(Vec<usize>),
    /// With the place of the best member.
    Settled(Outcome, Option<usize>),
}

pub(super) struct Judge<'a> {
    group: &'a Group,
    node: &'a Node,
    rules: GroupRules,
    /// Its join has a model pick the best.
    has_a_picker: bool,
    state: &'a State,
}

impl<'a> Judge<'a> {
    pub fn new(state: &'a State, router: &Router<'a>, node: &'a Node, group: &'a Group) -> Self {
        let join = match &group.fork.kind {
            ForkKind::Branches { join } => router.pipeline.node(join.as_str()),
            _ => None,
        };
        let mut rules = node.group.or(join.map(|join| join.group).unwrap_or_default());

        if let Some(join) = join
            && group.census.refused == 0
            && node.continue_on_failure.or(join.continue_on_failure).unwrap_or(router.continues)
        {
            rules.error_policy.get_or_insert(ErrorPolicy::Continue);
        }
        let has_a_picker = join.is_some_and(|it| it.kind == NodeKind::FanIn && it.asks_a_model());
        Self { group, node, rules, has_a_picker, state }
    }

    fn walk(&self, at: usize) -> Option<&'a Walk> {
        self.state.walks.get(self.group.scopes.get(at)?.as_ref()?).map(|walk| &**walk)
    }

    /// It looks at every member, so it is only for a group that has settled.
    fn endings(&self) -> impl Iterator<Item = (usize, &'a Ending)> + '_ {
        (0..self.group.scopes.len()).filter_map(|at| Some((at, self.walk(at)?.ending.as_ref()?)))
    }

    fn count(&self, fits: fn(&Ending) -> bool) -> usize {
        self.endings().filter(|(_, ending)| fits(ending)).count()
    }

    /// How many must pass, unless all are waited for. A skipped one counts neither way.
    fn needed(&self) -> Option<usize> {
        let counted = self.group.scopes.len() - self.group.census.skipped;
        self.rules
            .needed_of(counted)
            .filter(|_| matches!(self.group.fork.kind, ForkKind::Branches { .. }))
    }

    fn is_late(&self, elapsed: Duration) -> bool {
        let limit = self.node.timeout;
        // An item's timeout is its own, and a fan-out's may be only a default meant for commands.
        let is_own = matches!(self.group.fork.kind, ForkKind::Child { .. });
        is_own
            && !self.state.settings.simulate
            && limit.is_some_and(|it| elapsed.saturating_sub(self.group.since) >= it)
    }

    /// `elapsed` is the run's.
    pub fn progress(&self, elapsed: Duration) -> Progress {
        let (kind, policy) = (&self.group.fork.kind, self.rules.error_policy);
        let (&Census { failed, passed, ref open, ref ready, .. }, needed) =
            (&self.group.census, self.needed());
        let is_decided = needed.is_some_and(|needed| passed >= needed)
            || (failed > 0 && policy == Some(ErrorPolicy::FailFast))
            || self.is_late(elapsed);
        if let Some(scope) =
            open.get_min().filter(|_| is_decided).and_then(|&at| self.group.scopes[at])
        {
            let stop = Stop::new(RunStatus::Cancelled);
            let name = self
                .state
                .walks
                .get(&scope)
                .and_then(|it| it.member())
                .map(|it| it.id.clone())
                .unwrap_or_default();
            return Progress::Needs(Event::ScopeEnded {
                scope,
                node: self.node.id.clone(),
                name,
                outcome: Status::Skipped,
                stop,
            });
        }
        let is_branches = matches!(kind, ForkKind::Branches { .. });
        let at_once = self.rules.max_parallel.unwrap_or(match self.node.distributes() {
            _ if is_branches => BRANCHES_AT_ONCE,
            true if self.state.hands_out_items() => 0,
            true => BRANCHES_AT_ONCE,
            false => 1,
        });
        let tolerates =
            is_branches || matches!(policy, Some(ErrorPolicy::Continue | ErrorPolicy::Ignore));
        let has_room = at_once == 0 || open.len() < at_once as usize;
        if let Some(&member) =
            ready.get_min().filter(|_| !is_decided && has_room && (failed == 0 || tolerates))
        {
            let (scope, parent) = (self.state.next_scope(), self.group.fork.scope);
            let (node, name) = (self.node.id.clone(), self.group.fork.members[member].id.clone());
            return Progress::Needs(Event::ScopeOpened { scope, parent, node, member, name });
        }
        if open.is_empty() { self.settle(self.outcome(elapsed)) } else { Progress::Waits }
    }

    fn settle(&self, outcome: Outcome) -> Progress {
        let (best, only_the_best) = (self.best(), self.rules.merges_the_best == Some(true));
        let is_picked_later = only_the_best && self.has_a_picker && !outcome.is_fail();
        if self.group.awaits_a_merge() && !is_picked_later {
            // After a fail, `resume` may yet find another winner.
            let is_kept = |at: &usize| !only_the_best || (best == Some(*at) && !outcome.is_fail());
            let passed = self.endings().filter(|(_, ending)| ending.has_passed());
            return Progress::Merges(passed.map(|(at, _)| at).filter(is_kept).collect());
        }
        let of_the_merge = self.group.merged.as_ref().and_then(|merged| merged.fault.clone());
        let outcome = match (outcome.fault.clone(), of_the_merge) {
            (_, None) => outcome,
            (None, Some(fault)) => fault.into(),
            (Some(first), Some(second)) => {
                Fault { message: format!("{}; and {}", first.message, second.message), ..first }
                    .into()
            }
        };
        Progress::Settled(outcome, best)
    }

    /// By outcome, then `score`, then file order.
    fn best(&self) -> Option<usize> {
        let ranked = self.endings().filter(|(_, it)| it.stop.status != RunStatus::Cancelled).map(
            |(at, ending)| {
                let rank = match ending.status {
                    Status::Success | Status::Custom(_) => 0,
                    Status::PartialSuccess => 1,
                    Status::Skipped => 2,
                    Status::Fail | Status::Retry => 3,
                };
                let score = self
                    .walk(at)
                    .and_then(|walk| walk.position.context.text("score").trim().parse().ok());
                (rank, score.filter(|it: &f64| it.is_finite()).unwrap_or(f64::MIN), at)
            },
        );
        ranked
            .min_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)).then(a.2.cmp(&b.2)))
            .map(|it| it.2)
    }

    fn outcome(&self, elapsed: Duration) -> Outcome {
        let Census { failed, passed, .. } = self.group.census;
        let with = |status| Outcome { status, ..Outcome::default() };
        let is_cut_short = self.endings().count() < self.group.scopes.len()
            || self.count(|it| it.stop.status == RunStatus::Cancelled) > 0;
        match (self.needed(), self.rules.error_policy) {
            _ if self.state.settings.simulate => Outcome::success(),
            (Some(needed), _) if passed >= needed => Outcome::success(),
            _ if is_cut_short && self.is_late(elapsed) => {
                let limit = text::duration(self.node.timeout.unwrap_or_default());
                Fault::failure(FaultKind::Timeout, format!("it was still running after {limit}"))
                    .into()
            }
            (Some(needed), _) => {
                self.fault(&format!("{passed} passed, of the {needed} needed; ")).into()
            }
            _ if failed == 0 => {
                let is_partial = self.count(|ending| ending.status == Status::PartialSuccess) > 0;
                match (&self.group.fork.kind, self.endings().next()) {
                    (ForkKind::Child { .. }, Some((_, ending))) => with(ending.status.clone()),
                    (ForkKind::Items { .. }, Some(_)) if passed == 0 => with(Status::Skipped),
                    _ => with(if is_partial { Status::PartialSuccess } else { Status::Success }),
                }
            }
            _ if matches!(self.group.fork.kind, ForkKind::Child { .. }) => self.fault("").into(),
            (_, Some(ErrorPolicy::Ignore)) => Outcome::success(),
            (_, Some(ErrorPolicy::Continue)) if passed > 0 => with(Status::PartialSuccess),
            _ => self.fault("").into(),
        }
    }

    /// It names the first that failed. An error in any makes it an error, and is named before them.
    fn fault(&self, before: &str) -> Fault {
        let mut failures: Vec<_> =
            self.endings().filter_map(|(at, it)| Some((at, it.stop.failure.as_ref()?))).collect();
        failures.sort_by_key(|(_, failure)| !failure.fault.is_error);
        let (kind, noun) = match self.group.fork.kind {
            ForkKind::Branches { .. } => (FaultKind::Branch, "branch"),
            ForkKind::Items { .. } => (FaultKind::Item, "item"),
            ForkKind::Child { .. } => (FaultKind::Child, "pipeline"),
        };
        let first = failures.first().map_or("none failed".to_owned(), |(at, failure)| {
            let (id, node) = (
                &self.group.fork.members[*at].id,
                self.walk(*at).map(|it| it.name_of(&failure.node)),
            );
            let place = node
                .filter(|it| it.as_str() != id && kind != FaultKind::Item)
                .map(|it| format!(" at `{it}`"));
            // An exit inside has said why in its report, which the run's own exit will not print.
            let report = (self.walk(*at).and_then(|it| it.position.report.as_ref()))
                .filter(|_| failure.fault.kind == FaultKind::Exit)
                .map(|it| format!(": {}", text::one_line(&value_text(it), 400)));
            format!(
                "the {noun} `{id}` failed{} ({}{})",
                place.unwrap_or_default(),
                failure.fault,
                report.unwrap_or_default()
            )
        });
        let others =
            (failures.len() > 1).then(|| format!(", and so did {} more", failures.len() - 1));
        let message =
            format!("{before}{}{}", text::head_and_tail(&first, 2000), others.unwrap_or_default());
        Fault {
            kind: if self.group.census.refused > 0 { FaultKind::Rejected } else { kind },
            message,
            is_error: failures.iter().any(|(_, failure)| failure.fault.is_error),
        }
    }

    /// The way on that the items chose. If they differ, the alphabet must not choose for them.
    fn with_choice(&self, whole: Outcome) -> Outcome {
        let passed =
            self.endings().filter(|(_, it)| it.has_passed()).filter_map(|(at, _)| self.walk(at));
        let mut choices = passed.map(|walk| {
            let own = walk.position.outcome.clone();
            // A custom outcome must not hide that another item has failed.
            let stands = matches!(own.status, Status::Custom(_)) && whole.status == Status::Success;
            Outcome { status: if stands { own.status } else { whole.status.clone() }, ..own }
        });
        let Some(first) = choices.next() else { return whole.clone() };
        let plainly = |it: &Outcome| Outcome {
            preferred_label: it.preferred_label.as_deref().map(label::normalize),
            ..it.clone()
        };
        if choices.all(|other| plainly(&other) == plainly(&first)) {
            first
        } else if self.node.edges.iter().filter(|edge| !edge.is_for_failure()).count() > 1 {
            let message = "its items chose different ways on; `resume --from` runs them all again";
            Fault::error(FaultKind::NoRoute, message).into()
        } else {
            whole.clone()
        }
    }

    /// What a child's or a `for_each` node's step ends with.
    pub fn result(&self, outcome: Outcome) -> StepResult {
        let has_items = matches!(self.group.fork.kind, ForkKind::Items { .. });
        let outcome =
            if has_items && outcome.status.passes() { self.with_choice(outcome) } else { outcome };
        let child = self.walk(0).filter(|_| matches!(self.group.fork.kind, ForkKind::Child { .. }));
        let report = child.and_then(|walk| walk.output());
        let data = report.filter(|it| !it.is_string()).map(|it| (**it).clone());
        let output = report.map(|it| Output::Report(value_text(it).into_owned()));
        StepResult { data, ..StepResult::new(outcome, output) }
    }
}
