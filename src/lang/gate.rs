//! Builds the question that a human gate asks from the gate's edges.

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

/// The choices that a yes and a no stand for, where normal routing would not find them. `None` if
/// it is ambiguous which edge a yes means.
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
    // Match only an explicit accelerator, so that the `N` of `Next` is not read as no.
    let by_key = |key: &str| {
        let is_written = |choice: &Choice, edge: &Edge| {
            edge.label.as_ref().is_some_and(|it| it.trim() != choice.label.trim())
        };
        plain().find(|(it, edge)| it.key == key && is_written(it, edge)).map(|it| it.0)
    };
    let no = if node.edges.len() > 1 { by_word("no") } else { None };
    if let Some(yes) = by_word("yes").or(by_key("Y")) {
        return Some([Some(yes), no.or(by_key("N"))]);
    }
    let has_a_condition = node.edges.iter().any(|edge| !edge.is_plain() && !edge.is_for_failure());
    match plain().filter(|it| Some(it.0) != no).collect::<Vec<_>>()[..] {
        [(only, edge)] if !has_a_condition && edge.label.is_some() => Some([Some(only), no]),
        [] | [_] => Some([None, no]),
        _ => None,
    }
}

/// Parses an `--answer NODE=CHOICE` option.
pub(crate) fn given_answer(written: &str) -> Result<(String, Answer), &'static str> {
    let (node, choice) = written.split_once('=').ok_or("an answer reads NODE=CHOICE")?;
    Ok((node.to_owned(), Answer::new(choice)))
}

/// Builds the question, without its id, text or deadline. `is_open` rejects edges that have reached
/// their visit limit.
pub(crate) fn question(node: &Node, is_open: impl Fn(&Edge) -> bool) -> Question {
    let edges = || node.edges.iter().enumerate();
    let offered =
        || edges().filter(|(_, it)| !it.freeform && (it.is_plain() || it.label.is_some()));
    let choices = offered().filter(|(_, edge)| is_open(edge)).map(|(at, edge)| {
        let written = edge.label.as_deref().unwrap_or(edge.to.as_str());
        let key = written.chars().find(|c| c.is_alphanumeric());
        let key = key.map_or_else(|| (at + 1).to_string(), |key| key.to_uppercase().collect());
        Choice {
            key,
            label: label::without_accelerator(written).to_owned(),
            target: Some(edge.to.to_string()),
            edge: Some(at),
            aliases: Vec::new(),
        }
    });
    let mut choices: Vec<_> = choices.collect();
    let text_edge = edges().find(|(_, edge)| edge.freeform && is_open(edge)).map(|(at, _)| at);
    let has_several = offered().count() > 1;
    let wants_text = edges().any(|(_, edge)| edge.freeform);
    let yes_no_choices = yes_and_no(node, &choices)
        .map(|[yes, no]| vec![choice("Y", YES, yes), choice("N", "No", no)]);
    // Free text counts as feedback here, so a bare "yes" would send the work back. Make it mean
    // approval.
    if wants_text && choices.iter().all(|it| it.key != "Y") {
        let is_approval =
            |it: &&mut Choice| ["accept", "approve"].contains(&&*it.label.to_lowercase());
        if let Some(approval) = choices.iter_mut().find(is_approval) {
            approval.aliases.extend(["yes", "y", "ok"].map(String::from));
        }
    }
    let kind = match node.gate().and_then(|gate| gate.mode) {
        _ if node.is_chat() => {
            choices = ["/approve", "/done", REJECT].map(|it| choice(it, it, None)).into();
            QuestionKind::Chat
        }
        Some(GateMode::YesNo) if yes_no_choices.is_some() => QuestionKind::YesNo,
        Some(GateMode::YesNo) => QuestionKind::Choice,
        _ if text_edge.is_some() => QuestionKind::Text,
        // Free text could not select among several edges.
        _ if has_several || wants_text => QuestionKind::Choice,
        Some(GateMode::Freeform) => {
            choices.clear();
            QuestionKind::Text
        }
        None => QuestionKind::YesNo,
    };
    if kind == QuestionKind::YesNo
        && let Some(yes_or_no) = yes_no_choices
    {
        choices = yes_or_no;
    }
    Question {
        id: String::new(),
        node: node.id.to_string(),
        text: String::new(),
        shown: String::new(),
        kind,
        choices,
        text_edge,
        deadline: None,
    }
}
