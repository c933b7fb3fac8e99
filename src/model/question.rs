//! What a person is asked, and what an answer means.

use serde::{Deserialize, Serialize};

use super::{StepId, Timestamp, text};

/// What a gate or a chat asks a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Question {
    /// No other open question of the run has it.
    pub id: String,
    /// The node that asks, after the nodes of any pipelines around it, as in `parent/child`.
    pub node: String,
    pub text: String,
    /// The previous step's output, or in a chat the model's reply.
    pub shown: String,
    pub kind: QuestionKind,
    pub choices: Vec<Choice>,
    /// The gate's free-text edge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) text_edge: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) deadline: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Choice {
    pub key: String,
    pub label: String,
    /// The node that it leads to, if it is an edge.
    pub target: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) edge: Option<usize>,
    /// The key and label of the edge that a yes or a no stands for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) aliases: Vec<String>,
}

/// What a person says to a [`Question`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

/// An answer that fits its question.
pub(crate) struct Picked<'a> {
    pub choice: Option<&'a Choice>,
    pub text: String,
}

impl Question {
    /// Whether the answer names exactly one choice, or is text where text is taken.
    pub fn accepts(&self, answer: &Answer) -> bool {
        self.read(answer).is_ok()
    }

    /// The first choice, which for yes or no is yes.
    pub(crate) fn approval(&self) -> Answer {
        match self.choices.first() {
            // Its place, if another choice has that name too.
            Some(first) if self.named(&first.label).len() != 1 => Answer::new("#1"),
            Some(first) => Answer::new(&first.label),
            None => Answer::new("auto-approved"),
        }
    }

    fn named(&self, said: &str) -> Vec<&Choice> {
        let said = said.trim().to_lowercase();
        let is = |name: &str| name.to_lowercase() == said;
        let place = said.strip_prefix('#').and_then(|it| it.parse::<usize>().ok()?.checked_sub(1));
        let fits = |(at, it): &(usize, &Choice)| match self.kind {
            QuestionKind::Chat => is(&it.label),
            _ => {
                place == Some(*at)
                    || is(&it.key)
                    || is(&it.label)
                    || is(&format!("[{}] {}", it.key, it.label))
                    || it.target.iter().chain(&it.aliases).any(|name| is(name))
            }
        };
        self.choices.iter().enumerate().filter(fits).map(|(_, choice)| choice).collect()
    }

    /// The error says why nothing is chosen.
    pub(crate) fn read(&self, answer: &Answer) -> Result<Picked<'_>, String> {
        let Answer { choice: said, text: remark } = answer;
        let (mut named, mut text) = (self.named(said), remark.trim());
        if let Some((first, rest)) =
            said.split_once(':').filter(|_| named.is_empty() && text.is_empty())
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
            [choice] => Ok(Picked { choice: Some(choice), text: text.to_owned() }),
            [] if words.is_empty() => Err("the answer is empty".to_owned()),
            [] if takes_text => Ok(Picked { choice: None, text: words }),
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

/// An answer for one question alone, and not for the next that the same gate or chat asks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Addressed {
    pub step: StepId,
    /// How many answers the step had had.
    pub round: usize,
    pub answer: Answer,
}
