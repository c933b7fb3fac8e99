//! A step of a replay. Its handler works on the recorded replies, output and answers; what only the
//! world could tell, such as a status file or a timeout, is taken from the record as it stands.

use super::clock::NEVER;
use super::{Step, StepHandler, tool};
use crate::backend::{Conversation, DepartureKind, Halt, Played, Tape, Trouble};
use crate::model::{
    Answer, CommandOutput, Event, FaultKind, NodeKind, Outcome, Status, StepResult, value_text,
};
use crate::prompt::{self, Contract};
use crate::store::StageFolder;
use crate::view::StepRecord;

pub(super) async fn play(
    step: &Step<'_>,
    tape: &Tape,
    handler: &dyn StepHandler,
) -> Result<StepResult, Trouble> {
    use NodeKind::{Codergen, Human, Tool, Wait};
    let (id, kind) = (&step.pending.id, step.pending.handler);
    if tape.is_after_a_fork(id, kind) {
        step.queue_for(NEVER, 0).await?;
        return Err(Tape::runs_out_at(id).into());
    }
    let take = tape.take(id, kind).filter(|it| step.node.creates.is_some() || !it.was_skipped());
    if !(kind.needs_the_world() || (kind == Wait && take.is_some())) {
        return steer(step, take, handler).await;
    }
    let command = match take.filter(|it| !it.was_skipped() && tape.is_current(it)) {
        Some(take) => compare(step, tape, take)?,
        None => None,
    };
    // Steps end in their recorded order, so that the same branch wins. One that never ended waits
    // to be cancelled, or for nothing else to be left.
    let Some((take, end)) =
        take.filter(|it| tape.has_ended(it)).and_then(|it| Some((it, it.end.as_ref()?)))
    else {
        step.queue_for(NEVER, 0).await?;
        return Err(Tape::runs_out_at(id).into());
    };
    step.queue_for(end.time, end.turn).await?;
    if !matches!(kind, Codergen | Tool | Human) || was_given(take, step) {
        Played::turns(
            take,
            None,
            &mut Conversation::new(step.pending, &step.site.link, &step.workbench()?),
        );
        let (output, data) = (take.output.clone(), take.data.clone());
        return Ok(StepResult {
            outcome: before_retries(take),
            output,
            data,
            carries_over: end.carries_over,
        });
    } else if let Some(command) = command {
        let recorded = take.command().ok_or_else(|| Tape::runs_out_at(id))?;
        step.stage.prepare(&[StageFolder::STATUS])?;
        return Ok(tool::judged(step, CommandOutput { command, ..recorded.clone() }));
    }
    let result = handler.run(step).await;
    if let Err(Trouble::Halt(Halt::Waiting)) = result {
        let answer = answers_of(take)
            .into_iter()
            .nth(step.pending.answers.len())
            .ok_or_else(|| Tape::runs_out_at(id))?;
        step.site.link.record(Event::Answered { step: id.clone(), answer, given: None });
    }
    result
}

/// A step that needs nothing of the world, unless its worktree or its promise failed it.
async fn steer(
    step: &Step<'_>,
    take: Option<&StepRecord>,
    handler: &dyn StepHandler,
) -> Result<StepResult, Trouble> {
    let Some(take) = take.filter(|it| it.end.as_ref().is_some_and(|end| !end.is_passed_on)) else {
        return handler.run(step).await;
    };
    let kind = take.fault().map(|fault| fault.kind);
    let is_stubbed = take.outcome.as_ref().is_some_and(|it| it.is_given);
    if take.was_skipped()
        || is_stubbed
        || matches!(kind, Some(FaultKind::Setup | FaultKind::Workspace))
    {
        return Ok(StepResult {
            data: take.data.clone(),
            ..StepResult::new(before_retries(take), take.output.clone())
        });
    }
    let result = handler.run(step).await?;
    let is_the_worlds = match take.handler {
        NodeKind::Exit => !matches!(kind, Some(FaultKind::Exit | FaultKind::Template)),
        _ => kind == Some(FaultKind::MissingOutput) && has_promises(step),
    };
    Ok(match take.fault().filter(|_| is_the_worlds && result.outcome.status.passes()) {
        Some(fault) => StepResult { outcome: result.outcome.failing(fault.clone()), ..result },
        None => result,
    })
}

/// Notes where the step's prompts or its command differ from the record. Returns the command.
fn compare(step: &Step, tape: &Tape, take: &StepRecord) -> Result<Option<String>, Trouble> {
    let clean = |text: &str| step.site.link.redactor.text(text).into_owned();
    if take.handler == NodeKind::Tool && !step.site.simulate {
        let command = tool::render(step)?.1;
        take.command().into_iter().for_each(|it| {
            tape.compare(DepartureKind::Command, take, &it.command, &clean(&command))
        });
        return Ok(Some(command));
    }
    if take.handler == NodeKind::Codergen && step.pending.turns.is_empty() {
        let contract = Contract::asked_of(step.pipeline, step.node);
        let now = prompt::compose(step.node, step.pending, &contract, step.site.simulate)?;
        let kinds = [DepartureKind::SystemPrompt, DepartureKind::Prompt];
        for ((kind, recorded), now) in
            kinds.into_iter().zip(take.prompts().into_iter().flatten()).zip(now)
        {
            tape.compare(kind, take, recorded, &clean(&now));
        }
    }
    Ok(None)
}

fn has_promises(step: &Step) -> bool {
    step.node.creates.is_some() || step.node.must_write.is_some()
}

/// Whether a fault of this kind is one that a handler works out from what was recorded.
pub(crate) fn is_derived(kind: FaultKind, handler: NodeKind) -> bool {
    use FaultKind::{
        ExitCode, NoRoute, NoVerdict, OutputSchema, Rejected, Reported, RetriesExhausted, Template,
        Timeout,
    };
    [ExitCode, NoRoute, NoVerdict, OutputSchema, Rejected, Reported, RetriesExhausted, Template]
        .contains(&kind)
        || (kind == Timeout && handler == NodeKind::Human)
}

fn was_given(take: &StepRecord, step: &Step) -> bool {
    let by_its_fault = match take.fault().map(|fault| fault.kind) {
        Some(FaultKind::MissingOutput) => has_promises(step),
        kind => kind.is_some_and(|kind| !is_derived(kind, take.handler)),
    };
    let is_simulated = step.site.simulate && take.handler == NodeKind::Tool;
    by_its_fault
        || is_simulated
        || take.was_skipped()
        || take.outcome.as_ref().is_some_and(|it| it.is_given)
}

/// The machine makes a `fail` of a `retry` that has no attempts left, and will do so again.
pub(crate) fn before_retries(take: &StepRecord) -> Outcome {
    let outcome = take.outcome.clone().unwrap_or_default();
    match take.fault().map(|fault| fault.kind) {
        Some(FaultKind::RetriesExhausted) => {
            Outcome { status: Status::Retry, fault: None, ..outcome }
        }
        _ => outcome,
    }
}

/// A gate that a script answered has only its outcome to show for it.
pub(crate) fn answers_of(take: &StepRecord) -> Vec<Option<Answer>> {
    let Some(outcome) = take
        .outcome
        .as_ref()
        .filter(|_| take.answers.is_empty() && take.handler == NodeKind::Human)
    else {
        return take.answers.clone();
    };
    let said =
        |key: &str| outcome.context_updates.get(&format!("human.gate.{key}")).map(value_text);
    vec![said("label").map(|label| Answer::new(label).with_text(said("text").unwrap_or_default()))]
}
