//! An upper bound on work, which may be infinite.

use std::collections::BTreeSet;

/// Multiplies, with zero times infinity defined as zero.
pub(crate) fn times(a: f64, b: f64) -> f64 {
    if a == 0.0 || b == 0.0 { 0.0 } else { a * b }
}

/// The most steps, model calls and cost that part of a pipeline can use. An unbounded amount is
/// infinite.
#[derive(Clone, Debug, Default)]
pub(crate) struct Weight {
    pub steps: f64,
    pub calls: f64,
    pub cost: f64,
    /// Why an amount is infinite.
    pub reasons: BTreeSet<String>,
    /// The loop that accounts for most of the work, then the largest loop inside it, and so on.
    pub loops: Vec<String>,
    /// The cost, calls and steps of the largest loop. Loops are compared in that order.
    in_the_loop: [f64; 3],
}

impl Weight {
    pub(super) fn steps(steps: f64) -> Self {
        Self { steps, ..Self::default() }
    }

    pub fn calls(calls: f64, cost_of_each: f64) -> Self {
        Self { calls, cost: times(calls, cost_of_each), ..Self::default() }
    }

    pub(super) fn unbounded(why: String) -> Self {
        Self { steps: f64::INFINITY, ..Self::calls(f64::INFINITY, 1.0) }.because(why)
    }

    pub fn because(mut self, why: String) -> Self {
        self.reasons.insert(why);
        self
    }

    pub(super) fn in_the_loop(mut self, what: String) -> Self {
        self.loops.insert(0, what);
        let cost = if self.cost.is_finite() { self.cost } else { 0.0 };
        Self { in_the_loop: [cost, self.calls, self.steps], ..self }
    }

    fn merge_explanations(&mut self, other: &Self) {
        self.reasons.extend(other.reasons.iter().cloned());
        if other.in_the_loop > self.in_the_loop {
            (self.loops, self.in_the_loop) = (other.loops.clone(), other.in_the_loop);
        }
    }

    fn combine(&mut self, other: &Self, how: impl Fn(f64, f64) -> f64) {
        (self.steps, self.calls, self.cost) = (
            how(self.steps, other.steps),
            how(self.calls, other.calls),
            how(self.cost, other.cost),
        );
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.combine(other, |a, b| a + b);
        self.merge_explanations(other);
    }

    /// The bound when only one of the two can happen.
    pub(super) fn or(mut self, other: &Self) -> Self {
        self.combine(other, f64::max);
        self.merge_explanations(other);
        self
    }

    /// The tighter of two bounds on the same work.
    pub(super) fn capped(mut self, other: &Self) -> Self {
        self.combine(other, f64::min);
        self
    }

    pub(super) fn times(mut self, count: f64) -> Self {
        self.combine(&Self { steps: count, calls: count, cost: count, ..Self::default() }, times);
        Self { in_the_loop: self.in_the_loop.map(|it| times(it, count)), ..self }
    }
}
