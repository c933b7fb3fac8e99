//! A conversation as plain text, for a reader that cannot be sent its messages.

use crate::model::{Message, Role};

/// Each tool's result, and each call's arguments, are cut to `detail` bytes.
pub(crate) fn transcript(messages: &[&Message], detail: usize) -> String {
    let parts = messages.iter().map(|message| match message.role {
        Role::Tool => message.to_plain_text(detail),
        Role::Assistant => format!("### Assistant\n\n{}", message.to_plain_text(detail)),
        Role::User | Role::System => format!("### User\n\n{}", message.content),
    });
    parts.collect::<Vec<_>>().join("\n\n")
}
