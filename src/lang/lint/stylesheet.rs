//! Reports stylesheet rules that select nothing or set nothing.

use std::collections::{BTreeSet, HashSet};

use super::{LintTarget, MAX_SUGGESTIONS, attributes};
use crate::lang::aliases::{self, Namespace};
use crate::lang::graph::GraphNode;
use crate::lang::stylesheet::{self, PROPERTIES, Selector};
use crate::lang::{node_type, spelling};
use crate::model::{Finding, Span, text};

pub(super) fn applies(target: &LintTarget, found: &mut Vec<Finding>) {
    let Some(sheet) = target.graph.attributes.get("model_stylesheet") else { return };
    let Ok(declarations) = stylesheet::parse(&sheet.value) else { return };
    let span = sheet.value_span;
    let properties: BTreeSet<_> = declarations.iter().map(|it| it.property.as_str()).collect();
    found.extend(properties.into_iter().filter_map(|name| check_property(name, span)));

    let nodes = &target.graph.nodes;
    let names = Names {
        classes: nodes.iter().flat_map(GraphNode::classes).filter(|it| !it.is_empty()).collect(),
        ids: nodes.iter().map(|node| node.id.as_str()).collect(),
        shapes: nodes.iter().map(|node| node.shape().to_ascii_lowercase()).collect(),
        selectors: declarations.iter().map(|it| it.selector.to_string()).collect(),
    };
    let mut seen = HashSet::new();
    let unmatched = (declarations.iter().map(|it| &it.selector))
        .filter(|selector| !names.has(selector) && seen.insert(selector.to_string()));
    for (count, selector) in unmatched.enumerate() {
        let message = format!("the stylesheet's `{selector}` matches no node");
        let wanted = if count < MAX_SUGGESTIONS { names.misspelt(selector) } else { None };
        let fix = wanted.as_ref().map(|wanted| format!("did you mean `{wanted}`?"));
        // If `.coder` has a rule too, `.codex` is a spare rule rather than a typo.
        let is_typo = wanted.is_some_and(|wanted| {
            !names.selectors.contains(&wanted)
                || spelling::have_same_letters(&selector.to_string(), &wanted)
        });
        let finding = if is_typo {
            Finding::error("stylesheet_selector", span, message)
        } else {
            Finding::warning("stylesheet_selector", span, message)
        };
        found.push(Finding { fix, ..finding });
    }
}

fn check_property(name: &str, span: Span) -> Option<Finding> {
    if PROPERTIES.contains(&name) {
        return None;
    }
    let message = format!("the stylesheet's `{name}` has no effect");
    let can_set = format!("it can set {}", PROPERTIES.join(", "));
    let spellings = aliases::others(Namespace::NodeAttribute)
        .filter(|alias| PROPERTIES.contains(&aliases::resolve(Namespace::NodeAttribute, alias)));
    let error = Finding::error("stylesheet_property", span, &message);
    Some(if attributes::owner_of(name).is_some() {
        error.fix(format!("write it as an attribute; {can_set}"))
    } else if let Some(wanted) = spelling::typo_of(name, spellings.chain(PROPERTIES)) {
        error.fix(format!("did you mean `{wanted}`?"))
    } else {
        let fix = text::did_you_mean(name, PROPERTIES).unwrap_or(can_set);
        Finding::warning("stylesheet_property", span, message).fix(fix)
    })
}

struct Names<'a> {
    classes: HashSet<&'a str>,
    ids: HashSet<&'a str>,
    shapes: HashSet<String>,
    selectors: HashSet<String>,
}

impl Names<'_> {
    /// Whether the selector names something that exists. A Graphviz shape counts even if no node
    /// has it.
    fn has(&self, selector: &Selector) -> bool {
        match selector {
            Selector::Everything => true,
            Selector::Class(class) => self.classes.contains(class.as_str()),
            Selector::Id(id) => self.ids.contains(id.as_str()),
            Selector::Shape(shape) => {
                node_type::is_real_shape(shape) || self.shapes.contains(&shape.to_ascii_lowercase())
            }
        }
    }

    /// The selector that this one is a typo of, if any.
    fn misspelt(&self, selector: &Selector) -> Option<String> {
        match selector {
            Selector::Everything => None,
            Selector::Class(class) => {
                spelling::typo_of(class, self.classes.iter().copied()).map(|it| format!(".{it}"))
            }
            Selector::Id(id) => {
                spelling::typo_of(id, self.ids.iter().copied()).map(|it| format!("#{it}"))
            }
            Selector::Shape(name) if self.classes.contains(&**name) => Some(format!(".{name}")),
            Selector::Shape(name) if self.ids.contains(&**name) => Some(format!("#{name}")),
            Selector::Shape(shape) => node_type::misspelt_shape(shape).map(str::to_owned),
        }
    }
}
