//! The questions that gates and chats ask, and how an answer is matched to a choice.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{StepId, Timestamp, text};

/// What a gate or a chat asks a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Question {
    /// Unique among the run's open questions.
    pub id: String,
    /// The node that asks. A node of a child pipeline is named `parent/child`.
    pub node: String,
    pub text: String,
    /// The previous step's output, or in a chat the model's reply.
    pub shown: String,
    pub kind: QuestionKind,
    pub choices: Vec<Choice>,
    /// The index of the gate's free-text edge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) text_edge: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) deadline: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum QuestionKind {
    /// One of the choices.
    Choice,
    /// The two choices are yes and no.
    YesNo,
    /// Any text, or one of the choices if there are any.
    Text,
    /// A message to the model, or one of the choices, which end the chat.
    Chat,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Choice {
    pub key: String,
    pub label: String,
    /// The node that the choice leads to, if the choice is an edge.
    pub target: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) edge: Option<usize>,
    /// The key and label of the edge that a yes or a no stands for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) aliases: Vec<String>,
}

/// What a person says to a [`Question`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Answer {
    /// A choice's key, label or target, in any case; or the text, where the question takes any.
    pub choice: String,
    /// A remark that goes with the choice.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub text: String,
}

impl Answer {
    pub fn new(choice: impl Into<String>) -> Self {
        Self { choice: choice.into(), text: String::new() }
    }

    #[must_use]
    pub fn with_text(self, text: impl Into<String>) -> Self {
        Self { text: text.into(), ..self }
    }
}

/// An answer that has been matched to its question.
pub(crate) struct MatchedAnswer<'a> {
    pub choice: Option<&'a Choice>,
    pub text: String,
}

impl Question {
    /// Whether the answer names exactly one choice, or is text where text is taken.
    pub fn accepts(&self, answer: &Answer) -> bool {
        self.read(answer).is_ok()
    }

    /// The answer that auto-approval gives: the first choice, which is yes for a yes-or-no
    /// question.
    pub(crate) fn approval(&self) -> Answer {
        match self.choices.first() {
            // Answer by number if another choice has the same name.
            Some(first) if self.named(&first.label).len() != 1 => Answer::new("#1"),
            Some(first) => Answer::new(&first.label),
            None => Answer::new("auto-approved"),
        }
    }

    fn named(&self, said: &str) -> Vec<&Choice> {
        let said = said.trim().to_lowercase();
        let is = |name: &str| name.to_lowercase() == said;
        let index = said.strip_prefix('#').and_then(|it| it.parse::<usize>().ok()?.checked_sub(1));
        let fits = |(at, it): &(usize, &Choice)| match self.kind {
            QuestionKind::Chat => is(&it.label),
            _ => {
                index == Some(*at)
                    || is(&it.key)
                    || is(&it.label)
                    || is(&format!("[{}] {}", it.key, it.label))
                    || it.target.iter().chain(&it.aliases).any(|name| is(name))
            }
        };
        self.choices.iter().enumerate().filter(fits).map(|(_, choice)| choice).collect()
    }

    /// Matches an answer to a choice, or accepts it as free text. The error explains why neither
    /// worked.
    pub(crate) fn read(&self, answer: &Answer) -> Result<MatchedAnswer<'_>, String> {
        let Answer { choice: said, text: remark } = answer;
        let (mut named, mut text) = (self.named(said), remark.trim());
        if named.is_empty()
            && text.is_empty()
            && let Some((first, rest)) = said.split_once(':')
        {
            (named, text) = (self.named(first), rest.trim());
        }
        let words = [said.trim(), remark.trim()].into_iter().filter(|it| !it.is_empty());
        let words = words.collect::<Vec<_>>().join("\n");
        let is_command =
            self.kind == QuestionKind::Chat && words.starts_with('/') && !words.contains(' ');
        let takes_text =
            matches!(self.kind, QuestionKind::Text | QuestionKind::Chat) && !is_command;
        let said = text::one_line(said, 60);
        match named[..] {
            [choice] => Ok(MatchedAnswer { choice: Some(choice), text: text.to_owned() }),
            [] if words.is_empty() => Err("the answer is empty".to_owned()),
            [] if takes_text => Ok(MatchedAnswer { choice: None, text: words }),
            [] => Err(format!("`{said}` is none of the choices: {}", self.choices_text())),
            _ => Err(format!(
                "`{said}` fits more than one choice; give the whole label, or #1, #2..."
            )),
        }
    }

    pub(crate) fn choices_text(&self) -> String {
        self.choices.iter().map(|it| self.choice_text(it)).collect::<Vec<_>>().join(", ")
    }

    pub(crate) fn choice_text(&self, Choice { key, label, .. }: &Choice) -> String {
        if self.kind == QuestionKind::Chat { label.clone() } else { format!("[{key}] {label}") }
    }
}

/// An answer to one specific question. It does not apply to the next question of the same gate or
/// chat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AddressedAnswer {
    pub step: StepId,
    /// How many answers the step had received before this question.
    pub round: usize,
    pub answer: Answer,
}
