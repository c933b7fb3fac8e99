//! Reports typos of the context keys that Orchestra sets. A misspelt key is always empty, so a
//! condition on it silently takes the wrong edge.

use std::cell::Cell;
use std::collections::HashSet;

use super::{LintTarget, MAX_SUGGESTIONS};
use crate::lang::graph::Attribute;
use crate::lang::spelling::typo_of;
use crate::lang::usage::{KeyUsage, prefixes};
use crate::lang::{aliases, condition, template};
use crate::model::{Finding, Span, is_engine_key};

const KEYS: &str = "goal outcome preferred_label failure_reason failure_kind failure_class \
    current_node last_stage last_response tool.output tool.stderr tool.exit_code tool.last_line \
    human.gate.selected human.gate.label human.gate.text parallel.results parallel.fail_count \
    parallel.merge_conflicts parallel.fan_in.best_id parallel.fan_in.best_outcome \
    parallel.fan_in.selected_results workspace.path workspace.branch workspace.base pr.url \
    pr.number pr.urls item item_index stack.child.status stack.child.outcome \
    internal.node_visit_count internal.loop_restart_count internal.retry_count \
    missing_paths preferred_next_label tool_stdout command.output";

/// The prefixes and fields of the keys `PREFIX.ID.FIELD`, where `ID` is a node's id.
const NODE_KEYS: [(&str, &str); 3] = [
    (
        "nodes",
        "outcome visits failure_reason failure_kind cost_usd skipped response output results \
         context exit_code",
    ),
    ("tools", "output stderr exit_code last_line"),
    ("parallel.branch", "status"),
];

pub(super) fn are_spelt_right(target: &LintTarget, found: &mut Vec<Finding>) {
    let keys = KeyChecker { usage: target.usage, id_searches: Cell::new(0) };
    let mut check = |key: &str, span: Span| {
        let Some(wanted) = keys.misspelt(key) else { return };
        let mut fix = format!("did you mean `{wanted}`?");
        if !is_engine_key(key) {
            fix += " If it is an input, declare it in `inputs`; if a step sets it, name it in \
                that step's prompt or command";
        }
        found.push(Finding::error("unknown_key", span, format!("nothing sets `{key}`")).fix(fix));
    };

    let mut seen = HashSet::new();
    let mut is_new = |attribute: &&Attribute| seen.insert(attribute.value_span);
    let graph = target.graph;
    let of_edges = graph.edges.iter().filter_map(|edge| edge.attributes.get("condition"));
    let of_nodes = graph.nodes.iter().filter_map(|it| it.attributes.get("manager.stop_condition"));
    for attribute in of_edges.chain(of_nodes).filter(&mut is_new) {
        let Ok(condition) = condition::parse(&attribute.value) else { continue };
        for key in condition.keys() {
            check(key, attribute.value_span);
        }
    }
    for (written, node) in target.nodes() {
        if let Some((list, attribute)) =
            node.for_each.as_ref().zip(written.attributes.get("for_each"))
        {
            check(&list.key, attribute.value_span);
        }
    }
    for template in target.templates() {
        let attribute = template.attribute;
        for name in template::context_keys(&attribute.value) {
            check(&aliases::context_key(&name), attribute.value_span);
        }
    }
}

/// Whether `name` is a built-in key that a run of this pipeline can have, or a field of one.
pub(super) fn is_built_in(name: &str, usage: &KeyUsage) -> bool {
    let has_items = || usage.nodes().any(|node| node.for_each.is_some());
    let is_of_a_node = |(prefix, _): &(&str, &str)| {
        after(prefix, name).is_some_and(|rest| node_id_in(rest, usage).is_some())
    };
    match prefixes(name).find(|prefix| KEYS.split(' ').any(|key| key == *prefix)) {
        Some("item") => has_items(),
        Some(_) => true,
        None => NODE_KEYS.iter().any(is_of_a_node),
    }
}

struct KeyChecker<'a> {
    usage: &'a KeyUsage<'a>,
    /// The number of searches so far. They are limited, because each compares a name with every
    /// node or input.
    id_searches: Cell<usize>,
}

impl KeyChecker<'_> {
    /// The key that `key` is a typo of, if any.
    fn misspelt(&self, key: &str) -> Option<String> {
        if prefixes(key).any(|prefix| KEYS.split(' ').any(|known| known == prefix)) {
            return None;
        }
        let wanted =
            self.misspelt_node_key(key).or_else(|| self.misspelt_input(key)).or_else(|| {
                // `tools.t.output` is close to `tool.output`, and is a key itself.
                if is_built_in(key, self.usage) { None } else { misspelt_fixed_key(key) }
            })?;
        let is_own = self.usage.defines(key) || (!is_engine_key(key) && self.usage.mentions(key));
        (!is_own).then_some(wanted)
    }

    fn misspelt_node_key(&self, key: &str) -> Option<String> {
        for (prefix, fields) in NODE_KEYS {
            let is_field = |name: &str| fields.split(' ').any(|field| field == name);
            let Some(written) = prefixes(key).nth(prefix.matches('.').count()) else { continue };
            let Some(rest) = after(written, key) else { continue };
            if written != prefix && typo_of(written, [prefix]).is_none() {
                continue;
            }
            let Some(id) = node_id_in(rest, self.usage) else {
                if written != prefix {
                    return None;
                }
                let (id, field) = rest.split_once('.')?;
                let ids = self.usage.nodes().map(|node| node.id.as_str());
                return self.search(id, ids).map(|id| format!("{prefix}.{id}.{field}"));
            };
            let field = after(id, rest)?.split('.').next()?;
            if written != prefix {
                return is_field(field).then(|| format!("{prefix}.{rest}"));
            }
            return typo_of(field, fields.split(' ')).map(|field| format!("{prefix}.{id}.{field}"));
        }
        None
    }

    /// Finds typos in `inputs.NAME` and `graph.NAME`.
    fn misspelt_input(&self, key: &str) -> Option<String> {
        let (prefix, name) = key.split_once('.')?;
        let pipelines = &self.usage.pipelines;
        let wanted = match prefix {
            "inputs" if !self.usage.defines(name) => {
                self.search(name, self.usage.declared_inputs())
            }
            "graph"
                if name != "goal"
                    && pipelines.iter().all(|it| !it.attributes.contains_key(name)) =>
            {
                let attributes = pipelines.iter().flat_map(|it| it.attributes.keys());
                self.search(name, attributes.map(String::as_str).chain(["goal"]))
            }
            _ => {
                let wanted = typo_of(prefix, ["inputs", "graph", "context"])?;
                let exists = self.usage.defines(name) || is_built_in(name, self.usage);
                return exists.then(|| format!("{wanted}.{name}"));
            }
        };
        wanted.map(|name| format!("{prefix}.{name}"))
    }

    fn search<'a>(&self, name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        let done = self.id_searches.replace(self.id_searches.get() + 1);
        if done < MAX_SUGGESTIONS { typo_of(name, known) } else { None }
    }
}

fn misspelt_fixed_key(key: &str) -> Option<String> {
    // A template may name a whole map, such as `tool` or `parallel.fan_in`.
    if KEYS.split(' ').any(|known| after(key, known).is_some()) {
        return None;
    }
    prefixes(key).find_map(|prefix| {
        let wanted = typo_of(prefix, KEYS.split(' ')).filter(|it| !is_likely_own(prefix, it))?;
        Some(format!("{}{}", aliases::context_key(wanted), &key[prefix.len()..]))
    })
}

/// Whether a near miss is probably the author's own key, such as `pr_number` near `pr.number`, or
/// `last_tag` near `last_stage`.
fn is_likely_own(name: &str, built_in: &str) -> bool {
    if built_in.starts_with("pr.") || built_in.starts_with("workspace.") {
        return !name.contains('.');
    }
    match (name.rsplit_once('_'), built_in.rsplit_once('_')) {
        (Some((head, last)), Some((known_head, known_last))) if head == known_head => {
            !name.contains('.') && typo_of(last, [known_last]).is_none()
        }
        _ => false,
    }
}

/// The rest of `key` after `prefix` and a dot.
fn after<'a>(prefix: &str, key: &'a str) -> Option<&'a str> {
    key.strip_prefix(prefix)?.strip_prefix('.')
}

/// The longest prefix of `key` that is a node's id. An id may itself contain dots.
fn node_id_in<'a>(key: &'a str, usage: &KeyUsage) -> Option<&'a str> {
    prefixes(key).filter(|id| usage.pipelines.iter().any(|it| it.node(id).is_some())).last()
}
