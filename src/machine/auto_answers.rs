//! Answers that need no person: `--answer`, `--auto-approve`, a simulation, and a timeout.

use super::decide::Transition;
use super::scope_state::Attempt;
use crate::model::Event;

impl Transition<'_> {
    pub(super) fn automatic_answer(&self, attempt: &Attempt) -> Option<Event> {
        let question = attempt.question.as_ref()?;
        let step = &attempt.started.step;
        let settings = &self.state.settings;
        let given = settings.answers.iter().enumerate().find(|(index, (node, answer))| {
            let is_for_it = *node == question.node || node == step.node.as_str();
            // Each `--answer` is used once in the whole run, so a remote item leaves its question
            // to the parent run.
            is_for_it
                && self.state.item_of().is_none()
                && !self.state.answers_used.contains(index)
                && question.accepts(answer)
        });
        let answer = match given {
            Some((_, (_, answer))) => Some(answer.clone()),
            None if settings.auto_approve || settings.simulate => Some(question.approval()),
            None if question.deadline.is_some_and(|deadline| deadline <= self.moment.now) => None,
            None => return None,
        };
        Some(Event::Answered { step: step.clone(), answer, given: given.map(|(index, _)| index) })
    }
}
