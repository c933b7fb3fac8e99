//! The attributes of fan-outs, joins and `for_each`.

use super::PipelineBuilder;
use crate::lang::graph::Attributes;
use crate::lang::{aliases, values};
use crate::model::{ForEach, GroupRules};

const DEFAULT_MAX_ITEMS: u32 = 1000;

impl PipelineBuilder<'_> {
    pub(super) fn group(&mut self, own: &Attributes) -> GroupRules {
        GroupRules {
            max_parallel: self.read(own, "max_parallel", values::count),
            join_policy: self.read(own, "join_policy", values::join_policy),
            k: self.read(own, "k", values::positive),
            quorum_percent: self.read(own, "quorum_percent", values::percent),
            error_policy: self.read(own, "error_policy", values::error_policy),
            merges_only_best: self.read(own, "merge", values::merge),
        }
    }

    pub(super) fn for_each(&mut self, own: &Attributes) -> Option<ForEach> {
        let max_items = self.read(own, "max_items", values::positive).unwrap_or(DEFAULT_MAX_ITEMS);
        let is_distributed = self.read(own, "distribute", values::boolean) == Some(true);
        let key =
            own.text("for_each")?.trim_matches(|c: char| c.is_whitespace() || "{}$".contains(c));
        Some(ForEach { key: aliases::context_key(key), max_items, is_distributed })
    }
}
