//! An LLM step's two messages, from its layers, its templates and what has gone before.

use super::Contract;
use super::best::how_to_pick;
use super::preamble::with_preamble;
use crate::lang::template::Templates;
use crate::machine::PendingStep;
use crate::model::{Fault, FaultKind, Node, NodeKind};

/// The system prompt, which may be empty, and the prompt.
pub(crate) fn compose(
    node: &Node,
    step: &PendingStep,
    contract: &Contract,
    placeholders: bool,
) -> Result<[String; 2], Fault> {
    let templates = Templates::new(&step.position.context, placeholders);
    let render = |name, source: &Option<String>| {
        source
            .as_deref()
            .map(|it| templates.text(it).map_err(|fault| fault.within(name)))
            .transpose()
    };
    let system = joined(
        node.agent.layers.iter().cloned().chain(render("system_prompt", &node.system_prompt)?),
    );
    let task = joined(
        render("agent.task", &node.agent.task)?.into_iter().chain(render("prompt", &node.body)?),
    );
    if task.is_empty() && !placeholders {
        return Err(Fault::error(
            FaultKind::Template,
            "the prompt is empty once its values are inserted",
        ));
    }
    let how_to_answer = match &node.output_schema {
        Some(schema) => Some(contract.schema_instructions(schema)),
        None if node.kind == NodeKind::FanIn => how_to_pick(&step.position.context),
        None => contract.needs_verdict.then(|| contract.instructions()),
    };
    Ok([system, joined([with_preamble(step, &task)].into_iter().chain(how_to_answer))])
}

/// With a blank line between those that are not blank. The last stays exactly as it is.
fn joined(parts: impl Iterator<Item = String>) -> String {
    let parts = parts.filter(|part| !part.trim().is_empty());
    parts.reduce(|before, part| format!("{}\n\n{part}", before.trim_end())).unwrap_or_default()
}
