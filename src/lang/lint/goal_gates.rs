//! Reports goal gates whose command cannot fail.

use std::collections::HashMap;

use super::LintTarget;
use crate::lang::template;
use crate::model::{Finding, NodeType};

pub(super) fn can_fail(target: &LintTarget, found: &mut Vec<Finding>) {
    // Cache the answers, because a default or a file can give many nodes the same long command.
    let mut answers = HashMap::new();
    for (written, node) in target.nodes() {
        let Some(command) = written.attributes.get("tool_command") else { continue };
        if !node.goal_gate || node.node_type() != NodeType::Tool {
            continue;
        }
        let has_another_verdict = node.output_schema.is_some() || node.must_write.is_some();
        if !has_another_verdict
            && *answers.entry(&command.value).or_insert_with(|| always_passes(&command.value))
        {
            let message = format!(
                "the last statement of the goal gate `{}` cannot fail, so the gate is always met",
                node.id
            );
            let fix = "end the command with the check, or join its statements with `&&`";
            let finding = Finding::warning("goal_gate_cannot_fail", command.value_span, message);
            found.push(finding.fix(fix));
        }
    }
}

fn always_passes(command: &str) -> bool {
    let status_file = ["STATUS_FILE", "STATUS_PATH", "status.json"];
    !status_file.iter().any(|name| command.contains(name)) && template::command_cannot_fail(command)
}
