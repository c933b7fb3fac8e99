//! The question that a gate's edges make.

use super::label;
use crate::model::{Answer, Choice, Edge, GateMode, Node, Question, QuestionKind};

pub(crate) const YES: &str = "Yes";
pub(crate) const REJECT: &str = "/reject";

fn choice(key: &str, label: &str, of: Option<&Choice>) -> Choice {
    let (target, edge) = of.map(|it| (it.target.clone(), it.edge)).unwrap_or_default();
    let names = of.into_iter().flat_map(|it| [it.key.clone(), it.label.clone()]);
    let aliases = names.filter(|name| !["Y", "N"].contains(&name.as_str())).collect();
    Choice { key: key.to_owned(), label: label.to_owned(), target, edge, aliases }
}

/// The edges that a yes and a no take, where routing alone would not find them. `None` if a yes
/// would be a guess between edges.
fn yes_and_no<'a>(node: &Node, choices: &'a [Choice]) -> Option<[Option<&'a Choice>; 2]> {
    let plain = || {
        choices
            .iter()
            .filter_map(|it| Some((it, node.edges.get(it.edge?).filter(|edge| edge.is_plain())?)))
    };
    let by_word = |word: &str| {
        let first_word = |label: &'a str| label.trim().split(|c: char| !c.is_alphanumeric()).next();
        plain()
            .map(|it| it.0)
            .find(|it| first_word(&it.label).is_some_and(|first| first.eq_ignore_ascii_case(word)))
    };
    // Only a key that was written out: `Next` is no `No`.
    let by_key = |key: &str| {
        let is_written = |choice: &Choice, edge: &Edge| {
            edge.label.as_ref().is_some_and(|it| it.trim() != choice.label.trim())
        };
        plain().find(|(it, edge)| it.key == key && is_written(it, edge)).map(|it| it.0)
    };
    let no = by_word("no").filter(|_| node.edges.len() > 1);
    if let Some(yes) = by_word("yes").or(by_key("Y")) {
        return Some([Some(yes), no.or(by_key("N"))]);
    }
    let has_a_rule = node.edges.iter().any(|edge| !edge.is_plain() && !edge.is_for_failure());
    match plain().filter(|it| Some(it.0) != no).collect::<Vec<_>>()[..] {
        [(only, edge)] if !has_a_rule && edge.label.is_some() => Some([Some(only), no]),
        [] | [_] => Some([None, no]),
        _ => None,
    }
}

/// An answer that is given beforehand, with its node.
pub(crate) fn given_answer(written: &str) -> Result<(String, Answer), &'static str> {
    let (node, said) = written.split_once('=').ok_or("an answer reads NODE=CHOICE")?;
    Ok((node.to_owned(), Answer::new(said)))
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
            aliases: Vec::new(),
        }
    });
    let mut choices: Vec<_> = choices.collect();
    let text_edge = edges().find(|(_, edge)| edge.freeform && is_open(edge)).map(|(at, _)| at);
    let (has_several, wants_text) = (offered().count() > 1, edges().any(|(_, edge)| edge.freeform));
    let two_ways = yes_and_no(node, &choices)
        .map(|[yes, no]| vec![choice("Y", YES, yes), choice("N", "No", no)]);
    // Where any text is feedback, a plain yes would send the work back.
    if wants_text && choices.iter().all(|it| it.key != "Y") {
        let is_assent =
            |it: &&mut Choice| ["accept", "approve"].contains(&&*it.label.to_lowercase());
        let assent = choices.iter_mut().find(is_assent);
        assent.into_iter().for_each(|it| it.aliases.extend(["yes", "y", "ok"].map(String::from)));
    }
    let kind = match node.gate.mode {
        _ if node.is_chat => {
            choices = ["/approve", "/done", REJECT].map(|it| choice(it, it, None)).into();
            QuestionKind::Chat
        }
        Some(GateMode::YesNo) if two_ways.is_some() => QuestionKind::YesNo,
        Some(GateMode::YesNo) => QuestionKind::Choice,
        _ if text_edge.is_some() => QuestionKind::Text,
        // Text alone could not say which way to go.
        _ if has_several || wants_text => QuestionKind::Choice,
        Some(GateMode::Freeform) => {
            choices.clear();
            QuestionKind::Text
        }
        None => QuestionKind::YesNo,
    };
    let choices = two_ways.filter(|_| kind == QuestionKind::YesNo).unwrap_or(choices);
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
