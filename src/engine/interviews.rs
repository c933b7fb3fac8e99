//! Puts the run's open questions to its interviewer.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio_util::task::AbortOnDropHandle;

use crate::backend::{Link, Note};
use crate::human::Interviewer;
use crate::machine::State;
use crate::model::{Event, Pause, PauseKind, Question, StepId, Timestamp, text};

/// A timeout that is this near is waited for, though there is nobody to ask.
const WORTH_WAITING: Duration = Duration::from_secs(60);

pub(super) struct Interviews {
    interviewer: Option<Arc<dyn Interviewer>>,
    /// With the task that is asking, until it gives up.
    asked: HashMap<StepId, (Arc<Question>, Option<AbortOnDropHandle<()>>)>,
}

impl Interviews {
    pub fn new(interviewer: Option<Arc<dyn Interviewer>>) -> Self {
        Self { interviewer, asked: HashMap::new() }
    }

    /// Asks those that are new, and stops asking those that have closed.
    pub fn follow(&mut self, state: &State, link: &Link) {
        let open: HashMap<_, _> = state.questions().collect();
        self.asked
            .retain(|step, (asked, _)| open.get(step).is_some_and(|it| Arc::ptr_eq(it, asked)));
        for (step, question) in state.questions() {
            let ask = |interviewer: &Arc<dyn Interviewer>| {
                let (interviewer, step, question, link) =
                    (interviewer.clone(), step.clone(), question.clone(), link.clone());
                AbortOnDropHandle::new(tokio::spawn(async move {
                    let answer = AssertUnwindSafe(interviewer.ask(&question))
                        .catch_unwind()
                        .await
                        .ok()
                        .flatten();
                    match answer.map(|answer| question.read(&answer).map(drop).map(|()| answer)) {
                        Some(Ok(answer)) => {
                            return link.record(Event::Answered {
                                step,
                                answer: Some(answer),
                                given: None,
                            });
                        }
                        Some(Err(message)) => {
                            link.record(Event::Warned { step: step.clone(), message })
                        }
                        None => {}
                    }
                    let _ = link.notes.send(Note::Unanswered(step));
                }))
            };
            self.asked
                .entry(step.clone())
                .or_insert_with(|| (question.clone(), self.interviewer.as_ref().map(ask)));
        }
    }

    pub fn give_up(&mut self, step: &StepId) {
        self.asked.entry(step.clone()).and_modify(|(_, task)| *task = None);
    }

    pub fn end(&mut self) {
        self.asked.clear();
    }

    /// For a run with nothing else to do: its pause, unless an answer may yet come.
    pub fn pause(&self, state: &State, now: Timestamp) -> Option<Pause> {
        let is_near = |question: &Question| {
            question.deadline.is_some_and(|it| it.since(now) <= WORTH_WAITING)
        };
        let may_come =
            self.asked.values().any(|(question, task)| task.is_some() || is_near(question));
        (!may_come).then(|| awaiting_answers(state))
    }
}

pub(super) fn awaiting_answers(state: &State) -> Pause {
    let nodes: Vec<_> = state.questions().map(|(_, question)| question.id.as_str()).collect();
    let message = format!("it waits for an answer at {}", text::one_line(&nodes.join(", "), 200));
    Pause { kind: PauseKind::Answer, message }
}
