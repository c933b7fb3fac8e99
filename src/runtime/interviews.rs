//! Puts the run's open questions to its interviewer.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio_util::task::AbortOnDropHandle;

use crate::agent::{DriverHandle, StepMessage};
use crate::human::Interviewer;
use crate::machine::State;
use crate::model::{Event, Pause, PauseKind, Question, StepId, Timestamp, text};

/// With nobody to ask, the run still waits for a question that times out within this time.
const MAX_WAIT_FOR_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Interviews {
    interviewer: Option<Arc<dyn Interviewer>>,
    asked: HashMap<StepId, Interview>,
}

struct Interview {
    question: Arc<Question>,
    /// The task that waits for an answer. `None` if there is no interviewer, or it has given up.
    task: Option<AbortOnDropHandle<()>>,
}

impl Interviews {
    pub fn new(interviewer: Option<Arc<dyn Interviewer>>) -> Self {
        Self { interviewer, asked: HashMap::new() }
    }

    /// Asks the questions that are new, and stops asking those that have closed.
    pub fn follow(&mut self, state: &State, driver: &DriverHandle) {
        let open: HashMap<_, _> = state.questions().collect();
        self.asked.retain(|step, interview| {
            open.get(step).is_some_and(|question| Arc::ptr_eq(question, &interview.question))
        });
        for (step, question) in state.questions() {
            if self.asked.contains_key(step) {
                continue;
            }
            let task = self.interviewer.clone().map(|interviewer| {
                let asking = ask(interviewer, step.clone(), question.clone(), driver.clone());
                AbortOnDropHandle::new(tokio::spawn(asking))
            });
            self.asked.insert(step.clone(), Interview { question: question.clone(), task });
        }
    }

    pub fn give_up(&mut self, step: &StepId) {
        if let Some(interview) = self.asked.get_mut(step) {
            interview.task = None;
        }
    }

    pub fn end(&mut self) {
        self.asked.clear();
    }

    /// The pause for a run with no running step, or `None` if an answer or a timeout may come soon.
    pub fn pause(&self, state: &State, now: Timestamp) -> Option<Pause> {
        let is_worth_waiting = self.asked.values().any(|Interview { question, task }| {
            task.is_some()
                || question.deadline.is_some_and(|time| time.since(now) <= MAX_WAIT_FOR_TIMEOUT)
        });
        (!is_worth_waiting).then(|| awaiting_answers(state))
    }
}

/// Asks one question, and tells the driver the result. An interviewer that panics has no answer.
async fn ask(
    interviewer: Arc<dyn Interviewer>,
    step: StepId,
    question: Arc<Question>,
    driver: DriverHandle,
) {
    if let Ok(Some(answer)) = AssertUnwindSafe(interviewer.ask(&question)).catch_unwind().await {
        match question.read(&answer).map(drop) {
            Ok(()) => {
                return driver.record(Event::Answered { step, answer: Some(answer), given: None });
            }
            Err(message) => driver.record(Event::Warned { step: step.clone(), message }),
        }
    }
    let _ = driver.messages.send(StepMessage::Unanswered(step));
}

pub(crate) fn awaiting_answers(state: &State) -> Pause {
    let nodes: Vec<_> = state.questions().map(|(_, question)| question.id.as_str()).collect();
    let message = format!("it waits for an answer at {}", text::one_line(&nodes.join(", "), 200));
    Pause { kind: PauseKind::Answer, message }
}
