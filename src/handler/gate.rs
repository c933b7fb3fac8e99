//! A gate: a question to a person.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Step, StepHandler};
use crate::backend::{Act, Halt, Trouble};
use crate::lang::gate::{self, YES};
use crate::model::{
    Answer, Event, Fault, FaultKind, Outcome, Question, QuestionKind, ScopeId, StepResult, Values,
    text, value_text,
};

const LONGEST_SHOWN: usize = 64 * 1024;

pub(super) struct Gate;

impl Step<'_> {
    pub(super) fn question(&self, text: String, shown: &str) -> Question {
        let (pending, node) = (self.pending, self.pending.id.name().to_string());
        let id = match pending.id.scope {
            ScopeId::ROOT => node.clone(),
            scope => format!("{node}@{scope}"),
        };
        let shown = text::head_and_tail(shown, LONGEST_SHOWN).into_owned();
        Question {
            id,
            node,
            text,
            shown,
            ..gate::question(self.node, |edge| pending.position.may_take(edge))
        }
    }

    /// The step is run again once the question has its answer.
    pub(super) fn ask(&self, question: Question) -> Trouble {
        self.site
            .link
            .record(Event::Asked { step: self.pending.id.clone(), question: Arc::new(question) });
        Halt::Waiting.into()
    }
}

#[async_trait]
impl StepHandler for Gate {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble> {
        let (node, pending) = (step.node, step.pending);
        let text = step.render("question", node.body.as_deref().unwrap_or_default())?;
        let shown = match &node.gate.show {
            Some(source) => step.render("show", source)?,
            None => {
                pending.position.result.as_deref().map(value_text).unwrap_or_default().into_owned()
            }
        };
        let mut question = step.question(text, &shown);
        if question.kind == QuestionKind::Choice && question.choices.is_empty() {
            return Err(Fault::error(FaultKind::NoRoute, "every choice has been used up").into());
        }
        let is_late = step
            .entry()
            .and_then(|it| it.takes)
            .zip(node.timeout)
            .is_some_and(|(takes, limit)| takes > limit);
        let answer =
            match (if is_late { Some(&None) } else { pending.answers.front() }, step.scripted()?) {
                (Some(Some(answer)), _) | (None, Some(Act::Answer(answer))) => answer.clone(),
                (Some(None), _) | (None, Some(Act::Fault(_))) => {
                    node.gate.default.as_deref().map(Answer::new).ok_or_else(|| {
                        let limit = text::duration(node.timeout.unwrap_or_default());
                        Fault::error(
                            FaultKind::Timeout,
                            format!("nobody had answered after {limit}"),
                        )
                    })?
                }
                (None, _) => {
                    // From now, since the run may have stood in a queue after the step began.
                    let now = step.site.staging.clock.now();
                    question.deadline = node.timeout.map(|timeout| now.plus(timeout));
                    return Err(step.ask(question));
                }
            };
        Ok(outcome(&question, &answer)?.into())
    }
}

fn outcome(question: &Question, answer: &Answer) -> Result<Outcome, Fault> {
    let picked = question.read(answer).map_err(|why| Fault::error(FaultKind::NoVerdict, why))?;
    let (key, label) = picked.choice.map_or(("", ""), |choice| (&choice.key, &choice.label));
    let said = [label, &picked.text]
        .into_iter()
        .filter(|it| !it.is_empty())
        .collect::<Vec<_>>()
        .join(": ");
    let keys = [("selected", key), ("label", label), ("text", &picked.text)];
    let outcome = Outcome {
        preferred_label: picked.choice.map(|choice| choice.label.clone()),
        chosen_edge: picked.choice.map_or(question.text_edge, |choice| choice.edge),
        context_updates: Values::from(
            keys.map(|(name, value)| (format!("human.gate.{name}"), value.into())),
        ),
        notes: Some(said.clone()),
        ..Outcome::success()
    };
    Ok(match question.kind {
        QuestionKind::YesNo if label != YES => {
            outcome.failing(Fault::failure(FaultKind::Rejected, format!("the answer was {said}")))
        }
        _ => outcome,
    })
}
