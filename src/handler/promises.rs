//! `creates` and `must_write`: the paths that a step promises.

use super::{Step, StepHandler};
use crate::backend::Trouble;
use crate::lang::values;
use crate::machine::limits::Work;
use crate::model::{Event, Fault, FaultKind, NodeKind, Outcome, StepResult, THERE_ALREADY};

fn missing(step: &Step, attribute: &str, source: Option<&str>) -> Result<Vec<String>, Fault> {
    let Some(source) = source else { return Ok(Vec::new()) };
    let (list, cwd) = (step.render(attribute, source)?, step.cwd()?);
    // A promise of nothing would always be kept, and would always skip the step.
    if values::list(&list).next().is_none() {
        return Err(Fault::error(FaultKind::Template, format!("`{attribute}` names no path")));
    }
    Ok(values::list(&list).filter(|path| !cwd.join(path).exists()).map(str::to_owned).collect())
}

/// Runs the step, unless its work is there already, and holds it to its promise.
pub(super) async fn keep(
    step: &Step<'_>,
    handler: &dyn StepHandler,
) -> Result<StepResult, Trouble> {
    let (node, pending) = (step.node, step.pending);
    if step.site.simulate
        || step.site.staging.ignores_files
        || pending.handler == NodeKind::Items
        || !pending.handler.works()
    {
        return handler.run(step).await;
    }
    if node.creates.is_some() && pending.is_untouched {
        if missing(step, "creates", node.creates.as_deref())?.is_empty() {
            return Ok(Outcome { notes: Some(THERE_ALREADY.into()), ..Outcome::success() }.into());
        }
        // Durable first, so that after a crash a half-made file is not taken for finished work.
        step.site.link.record(Event::Checked { step: pending.id.clone() });
        step.site.link.permit(Work::ToolCall).await?;
    }
    let mut result = handler.run(step).await?;
    if result.outcome.status.passes() {
        let promised = [("creates", &node.creates), ("must_write", &node.must_write)];
        let fault = match promised.map(|(name, list)| missing(step, name, list.as_deref())) {
            [Err(fault), _] | [_, Err(fault)] => fault,
            [Ok(first), Ok(second)] if first.is_empty() && second.is_empty() => return Ok(result),
            [Ok(first), Ok(second)] => Fault::failure(
                FaultKind::MissingOutput,
                format!("it did not make {}", [first, second].concat().join(", ")),
            ),
        };
        result.outcome =
            Outcome { chosen_edge: None, preferred_label: None, ..result.outcome }.failing(fault);
    }
    Ok(result)
}
