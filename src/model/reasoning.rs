//! Separates a model's answer from the reasoning that some models write before it.

const TAGS: [(&str, &str); 4] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<THINK>", "</THINK>"),
    ("[THINK]", "[/THINK]"),
];

/// The reply without its leading reasoning. Reasoning that is never closed leaves no answer.
pub(crate) fn without_reasoning(reply: &str) -> &str {
    let mut answer = after_a_lone_closing_tag(reply).unwrap_or(reply);
    while let Some((_, close)) = TAGS.iter().find(|(open, _)| answer.trim_start().starts_with(open))
    {
        answer = answer.split_once(close).map_or("", |(_, rest)| rest.trim_start());
    }
    answer
}

/// Some chat templates put the opening tag in the prompt, so the reply has only the closing one.
fn after_a_lone_closing_tag(reply: &str) -> Option<&str> {
    let (open, close) = TAGS[0];
    let (before, after) = reply.split_once(close)?;
    let is_in_a_code_block = before.matches("```").count() % 2 == 1 && after.contains("```");
    let is_in_quotes =
        ['`', '"', '\''].iter().any(|&q| before.ends_with(q) && after.starts_with(q));
    let is_in_a_sentence = before.ends_with(' ')
        && after.strip_prefix(' ').is_some_and(|rest| rest.starts_with(char::is_lowercase));
    if before.contains(open) || is_in_a_code_block || is_in_quotes || is_in_a_sentence {
        return None;
    }
    Some(after.trim_start())
}

#[cfg(test)]
mod tests {
    use super::without_reasoning;

    #[test]
    fn leading_reasoning_is_removed() {
        for reply in [
            "<think>No.</think>Yes",
            " \n<think>\nNo.\n</think>\n\nYes",
            "<think>No.</think>\n<thinking>No.</thinking> Yes",
            "No, \"never\"\n</think>\nYes",
            "[THINK]No.[/THINK]Yes",
            "No ```at all\n</think>\nYes",
        ] {
            assert_eq!(without_reasoning(reply), "Yes", "{reply}");
        }
        assert_eq!(without_reasoning("<think>outcome: success"), "");
    }

    #[test]
    fn an_answer_may_mention_the_tags() {
        for reply in [
            "Models write <think>notes</think> first.",
            "Split at `</think>`.",
            "The parser now strips </think> from replies.",
            r#"{"tag": "</think>"}"#,
            "It prints:\n```\n</think>\n```",
        ] {
            assert_eq!(without_reasoning(reply), reply);
        }
    }
}
