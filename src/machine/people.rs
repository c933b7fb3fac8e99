//! The answers that need no person: those given beforehand, and a timeout.

use super::decide::Draft;
use super::walk::Attempt;
use crate::model::Event;

impl Draft<'_> {
    pub(super) fn answer_unasked(&self, attempt: &Attempt) -> Option<Event> {
        let (question, step, settings) =
            (attempt.question.as_ref()?, &attempt.started.step, &self.state.settings);
        let given = settings.answers.iter().enumerate().find(|(at, (node, answer))| {
            let is_for_it = *node == question.node || node == step.node.as_str();
            // Each is used once in the whole run, so an item brings its question back for one.
            is_for_it
                && self.state.item_of().is_none()
                && !self.state.answers_used.contains(at)
                && question.accepts(answer)
        });
        let answer = match given {
            Some((_, (_, answer))) => Some(answer.clone()),
            None if settings.auto_approve || settings.simulate => Some(question.approval()),
            None => question.deadline.filter(|&it| it <= self.moment.now).map(|_| None)?,
        };
        Some(Event::Answered { step: step.clone(), answer, given: given.map(|(at, _)| at) })
    }
}
