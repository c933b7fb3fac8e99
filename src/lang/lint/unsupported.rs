//! Parts of the language that this version cannot run. Ignoring one could report work as done that
//! never was, so `run` refuses them.

use super::{Subject, UNSUPPORTED};
use crate::lang::{join, node_type, values};
use crate::model::{Finding, NodeKind, Span};

fn refuse(span: Span, what: &str) -> Finding {
    Finding::warning(UNSUPPORTED, span, format!("this version cannot run {what}"))
}

pub(super) fn steps(subject: &Subject, found: &mut Vec<Finding>) {
    for (written, node) in subject.nodes() {
        if node.kind == NodeKind::Unsupported {
            let what = format!("`{}`, a `{}` step", node.id, node_type::stated(written));
            found.push(refuse(written.span, &what));
        } else if join::fans_out(subject.pipeline, node) {
            let what = format!("the parallel branches that `{}` starts", node.id);
            found.push(refuse(written.span, &what).fix("chain the steps one after another"));
        }
    }
}

pub(super) fn attributes(subject: &Subject, found: &mut Vec<Finding>) {
    const NAMES: [&str; 4] = ["pipeline", "creates", "must_write", "for_each"];
    let of_nodes = subject.graph.nodes.iter().map(|node| &node.attributes);
    for own in of_nodes.chain([&subject.graph.attributes]) {
        for (name, attribute) in own.iter().filter(|(name, _)| own.has(name)) {
            if NAMES.contains(&name)
                || name.starts_with("workspace.")
                || (name == "agent.mode"
                    && attribute.value.trim().eq_ignore_ascii_case("interactive"))
                || (name == "workspace" && values::workspace(&attribute.value) == Ok(true))
            {
                let what = format!("a pipeline that sets `{}`", attribute.written_name);
                found.push(refuse(attribute.name_span, &what));
            }
        }
    }
}
