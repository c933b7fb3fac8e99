//! The human gate, which asks a person a question.

use std::sync::Arc;

use async_trait::async_trait;

use crate::agent::{StepError, Suspend};
use crate::env::{GateState, Step, StepHandler};
use crate::lang::gate::{self, YES};
use crate::model::{
    Answer, Event, Fault, FaultKind, Outcome, Question, QuestionKind, ScopeId, StepResult, Values,
    text, value_text,
};

const MAX_SHOWN_BYTES: usize = 64 * 1024;

pub(super) struct GateHandler;

#[async_trait]
impl StepHandler for GateHandler {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, StepError> {
        let node = step.node;
        let text = step.render("question", node.body().unwrap_or_default())?;
        let shown = match node.gate().and_then(|gate| gate.show.as_ref()) {
            Some(source) => step.render("show", source)?,
            None => {
                let previous_output = step.pending.scope_data.result.as_deref();
                previous_output.map(value_text).unwrap_or_default().into_owned()
            }
        };
        let mut question = build_question(step, text, &shown);
        if question.kind == QuestionKind::Choice && question.choices.is_empty() {
            return Err(Fault::error(FaultKind::NoRoute, "every choice has been used up").into());
        }
        let answer = match step.env().gate_state(step) {
            GateState::Answered(answer) => answer,
            GateState::TimedOut => default_answer(step)?,
            GateState::Unanswered => {
                // Count from now, because the run may have waited in a queue after the step began.
                let now = step.env().clock().now();
                question.deadline = node.timeout.map(|timeout| now.plus(timeout));
                return Err(ask(step, question));
            }
        };
        Ok(outcome_of_answer(&question, &answer)?.into())
    }
}

/// `shown` is the material that the person reads before answering.
pub(super) fn build_question(step: &Step<'_>, text: String, shown: &str) -> Question {
    let pending = step.pending;
    let node = pending.id.name().to_string();
    let id = match pending.id.scope {
        ScopeId::ROOT => node.clone(),
        scope => format!("{node}@{scope}"),
    };
    let shown = text::head_and_tail(shown, MAX_SHOWN_BYTES).into_owned();
    let choices = gate::question(step.node, |edge| pending.scope_data.may_take(edge));
    Question { id, node, text, shown, ..choices }
}

/// Records the question, and suspends the step until it is answered.
pub(super) fn ask(step: &Step<'_>, question: Question) -> StepError {
    let question = Arc::new(question);
    step.driver().record(Event::Asked { step: step.pending.id.clone(), question });
    Suspend::Waiting.into()
}

/// The answer to use after a timeout. Fails if the gate has no default.
fn default_answer(step: &Step<'_>) -> Result<Answer, Fault> {
    if let Some(choice) = step.node.gate().and_then(|gate| gate.default.as_deref()) {
        return Ok(Answer::new(choice));
    }
    let limit = text::duration(step.node.timeout.unwrap_or_default());
    Err(Fault::error(FaultKind::Timeout, format!("nobody had answered after {limit}")))
}

fn outcome_of_answer(question: &Question, answer: &Answer) -> Result<Outcome, Fault> {
    let picked = question.read(answer).map_err(|why| Fault::error(FaultKind::NoVerdict, why))?;
    let (key, label) = picked.choice.map_or(("", ""), |choice| (&choice.key, &choice.label));
    let parts = [label, &picked.text].into_iter().filter(|part| !part.is_empty());
    let summary = parts.collect::<Vec<_>>().join(": ");
    let keys = [("selected", key), ("label", label), ("text", &picked.text)];
    let outcome = Outcome {
        preferred_label: picked.choice.map(|choice| choice.label.clone()),
        chosen_edge: picked.choice.map_or(question.text_edge, |choice| choice.edge),
        context_updates: Values::from(
            keys.map(|(name, value)| (format!("human.gate.{name}"), value.into())),
        ),
        notes: Some(summary.clone()),
        ..Outcome::success()
    };
    if question.kind == QuestionKind::YesNo && label != YES {
        let message = format!("the answer was {summary}");
        return Ok(outcome.failing(Fault::failure(FaultKind::Rejected, message)));
    }
    Ok(outcome)
}
