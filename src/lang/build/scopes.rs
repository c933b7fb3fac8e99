//! The attributes of nodes that start other walks, or ask a person.

use std::time::Duration;

use super::{Builder, name_in};
use crate::lang::graph::Attributes;
use crate::lang::{aliases, values};
use crate::model::{Child, ForEach, Gate, GroupRules};

const DEFAULT_MAX_ITEMS: u32 = 1000;
/// These two are the specification's.
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(45);
const DEFAULT_MAX_CYCLES: u32 = 1000;

impl Builder<'_> {
    pub(super) fn group(&mut self, own: &Attributes) -> GroupRules {
        GroupRules {
            max_parallel: self.read(own, "max_parallel", values::count),
            join_policy: self.read(own, "join_policy", values::join_policy),
            k: self.read(own, "k", values::positive),
            quorum_percent: self.read(own, "quorum_percent", values::percent),
            error_policy: self.read(own, "error_policy", values::error_policy),
            merges_the_best: self.read(own, "merge", values::merge),
        }
    }

    pub(super) fn for_each(&mut self, own: &Attributes) -> Option<ForEach> {
        let max_items = self.read(own, "max_items", values::positive).unwrap_or(DEFAULT_MAX_ITEMS);
        let is_distributed = self.read(own, "distribute", values::boolean) == Some(true);
        let key =
            own.text("for_each")?.trim_matches(|c: char| c.is_whitespace() || "{}$".contains(c));
        Some(ForEach { key: aliases::context_key(key), max_items, is_distributed })
    }

    pub(super) fn child(&mut self, own: &Attributes) -> Option<Child> {
        let inputs = own.iter().filter_map(|(name, it)| {
            Some((name.strip_prefix("input.")?.into(), it.value.to_string()))
        });
        Some(Child {
            inputs: inputs.collect(),
            folder: name_in(own, "stack.child_workdir")
                .or_else(|| name_in(&self.graph.attributes, "stack.child_workdir")),
            stop_condition: self.condition(own, "manager.stop_condition"),
            steers: values::list(own.text("manager.actions").unwrap_or_default())
                .any(|it| it == "steer"),
            poll_interval: self
                .read(own, "manager.poll_interval", values::interval)
                .unwrap_or(DEFAULT_POLL_INTERVAL),
            max_cycles: self
                .read(own, "manager.max_cycles", values::count)
                .unwrap_or(DEFAULT_MAX_CYCLES),
            pipeline: name_in(own, "pipeline")
                .or_else(|| name_in(&self.graph.attributes, "pipeline"))?,
        })
    }

    pub(super) fn gate(&mut self, own: &Attributes) -> Gate {
        Gate {
            mode: self.read(own, "mode", values::gate_mode).flatten(),
            default: name_in(own, "human.default_choice"),
            show: own.text("show").map(str::to_owned),
        }
    }
}
