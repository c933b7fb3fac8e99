//! The question that a gate's edges make.

use super::label;
use crate::model::{Choice, Edge, GateMode, Node, Question, QuestionKind};

pub(crate) const YES: &str = "Yes";
pub(crate) const REJECT: &str = "/reject";

fn choice(key: &str, label: &str, of: Option<&Choice>) -> Choice {
    let (target, edge) = of.map(|it| (it.target.clone(), it.edge)).unwrap_or_default();
    Choice { key: key.to_owned(), label: label.to_owned(), target, edge }
}

/// With no id, text or deadline yet. `is_open` leaves out the edges that are used up.
pub(crate) fn question(node: &Node, is_open: impl Fn(&Edge) -> bool) -> Question {
    let edges = || node.edges.iter().enumerate();
    let offered =
        || edges().filter(|(_, it)| !it.freeform && (it.is_plain() || it.label.is_some()));
    let choices = offered().filter(|(_, edge)| is_open(edge)).map(|(at, edge)| {
        let written = edge.label.as_deref().unwrap_or(edge.to.as_str());
        let (key, target) =
            (written.chars().find(|c| c.is_alphanumeric()), Some(edge.to.to_string()));
        let key = key.map_or_else(|| (at + 1).to_string(), |key| key.to_uppercase().collect());
        Choice {
            key,
            label: label::without_accelerator(written).to_owned(),
            target,
            edge: Some(at),
        }
    });
    let mut choices: Vec<_> = choices.collect();
    let text_edge = edges().find(|(_, edge)| edge.freeform && is_open(edge)).map(|(at, _)| at);
    let (has_several, wants_text) = (offered().count() > 1, edges().any(|(_, edge)| edge.freeform));
    let kind = match node.gate.mode {
        _ if node.is_chat => {
            choices = ["/approve", "/done", REJECT].map(|it| choice(it, it, None)).into();
            QuestionKind::Chat
        }
        Some(GateMode::YesNo) => QuestionKind::YesNo,
        _ if text_edge.is_some() => QuestionKind::Text,
        // Text alone could not say which way to go.
        _ if has_several || wants_text => QuestionKind::Choice,
        Some(GateMode::Freeform) => {
            choices.clear();
            QuestionKind::Text
        }
        None => QuestionKind::YesNo,
    };
    if kind == QuestionKind::YesNo {
        let plain =
            || choices.iter().filter(|it| it.edge.is_some_and(|at| node.edges[at].is_plain()));
        let is_labelled = |it: &Choice| it.edge.is_some_and(|at| node.edges[at].label.is_some());
        let no = plain().find(|it| has_several && is_labelled(it) && it.key == "N");
        let yes = plain()
            .find(|it| it.key == "Y")
            .or(plain().find(|it| Some(*it) != no && is_labelled(it)));
        choices = vec![choice("Y", YES, yes), choice("N", "No", no)];
    }
    let (id, text, shown) = Default::default();
    Question {
        id,
        node: node.id.to_string(),
        text,
        shown,
        kind,
        choices,
        text_edge,
        deadline: None,
    }
}
