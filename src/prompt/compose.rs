//! Builds an LLM step's system prompt and prompt from its layers, its templates and earlier steps.

use super::Contract;
use super::best::how_to_pick;
use super::preamble::with_preamble;
use crate::lang::template::Templates;
use crate::machine::PendingStep;
use crate::model::{Fault, FaultKind, Node, NodeType};

/// Returns the system prompt, which may be empty, and the prompt.
pub(crate) fn compose(
    node: &Node,
    step: &PendingStep,
    contract: &Contract,
    placeholders: bool,
) -> Result<[String; 2], Fault> {
    let templates = Templates::new(&step.scope_data.context, placeholders);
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
        render("agent.task", &node.agent.task)?
            .into_iter()
            .chain(render("prompt", &node.body().map(str::to_owned))?),
    );
    if task.is_empty() && !placeholders {
        return Err(Fault::error(
            FaultKind::Template,
            "the prompt is empty once its values are inserted",
        ));
    }
    let how_to_answer = match &node.output_schema {
        Some(schema) => Some(contract.schema_instructions(schema)),
        None if node.node_type() == NodeType::FanIn => how_to_pick(&step.scope_data.context),
        None => contract.is_routed.then(|| contract.instructions()),
    };
    Ok([system, joined([with_preamble(step, &task)].into_iter().chain(how_to_answer))])
}

/// Joins the parts that are not blank with a blank line. The last part is not trimmed.
fn joined(parts: impl Iterator<Item = String>) -> String {
    let parts = parts.filter(|part| !part.trim().is_empty());
    parts.reduce(|before, part| format!("{}\n\n{part}", before.trim_end())).unwrap_or_default()
}
