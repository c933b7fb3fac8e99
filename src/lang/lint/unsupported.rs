//! Parts of the language that this version cannot run. Ignoring one could report work as done that
//! never was, so `run` refuses them.

use super::{Subject, UNSUPPORTED};
use crate::lang::{node_type, values};
use crate::model::{Finding, NodeKind, Span};

fn refuse(span: Span, what: &str) -> Finding {
    Finding::warning(UNSUPPORTED, span, format!("this version cannot run {what}"))
}

pub(super) fn steps(subject: &Subject, found: &mut Vec<Finding>) {
    for (written, node) in subject.nodes().filter(|(_, node)| node.kind == NodeKind::Unsupported) {
        found.push(refuse(
            written.span,
            &format!("`{}`, a `{}` step", node.id, node_type::stated(written)),
        ));
    }
}

pub(super) fn attributes(subject: &Subject, found: &mut Vec<Finding>) {
    let of_nodes = subject.graph.nodes.iter().map(|node| &node.attributes);
    for own in of_nodes.chain([&subject.graph.attributes]) {
        for (name, attribute) in own.iter().filter(|(name, _)| own.has(name)) {
            if name.starts_with("workspace.")
                || name == "stack.child_workdir"
                || (name == "isolate" && values::boolean(&attribute.value) == Ok(true))
                || (name == "workspace" && values::workspace(&attribute.value) == Ok(true))
            {
                found.push(refuse(
                    attribute.name_span,
                    &format!("a pipeline that sets `{}`", attribute.written_name),
                ));
            }
        }
    }
}
