//! Wraps, measures and escapes text for an SVG. Widths are estimates, because no font is loaded.

use std::fmt::{self, Write};

/// Wrapped text and its size.
#[derive(Default)]
pub(super) struct TextBlock {
    pub lines: Vec<String>,
    pub width: f64,
    pub height: f64,
}

/// The height of a line, as a multiple of the font size.
pub(super) const LINE_HEIGHT: f64 = 1.25;

impl TextBlock {
    /// Wraps `text` to at most `rows` lines of `columns` characters. An ellipsis replaces the rest.
    pub fn new(text: &str, size: f64, columns: usize, rows: usize) -> Self {
        let mut lines = Vec::new();
        for paragraph in text.replace("\\l", "\n").replace("\\r", "\n").lines() {
            let mut line = String::new();
            for piece in pieces(paragraph.trim(), columns) {
                if line.chars().count() + piece.trim_end().chars().count() > columns {
                    lines.push(std::mem::take(&mut line));
                }
                line += &piece;
                if lines.len() > rows {
                    break;
                }
            }
            lines.push(line);
        }
        let mut lines: Vec<_> =
            lines.iter().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect();
        if lines.len() > rows {
            lines.truncate(rows);
            lines[rows - 1].push('…');
        }
        let width = lines.iter().map(|line| width(line, size)).fold(0.0, f64::max);
        Self { width, height: lines.len() as f64 * size * LINE_HEIGHT, lines }
    }
}

/// Splits text into words. A word longer than a line is split at punctuation, or else anywhere.
fn pieces(text: &str, columns: usize) -> impl Iterator<Item = String> {
    text.split_inclusive(char::is_whitespace).flat_map(move |word| {
        let is_long = word.trim_end().chars().count() > columns;
        let separators = if word.contains('=') { "=" } else { "_-./|" };
        word.split_inclusive(move |c| is_long && separators.contains(c)).flat_map(move |part| {
            let characters: Vec<_> = part.chars().collect();
            characters.chunks(columns + 1).map(String::from_iter).collect::<Vec<_>>()
        })
    })
}

/// Overestimates the width slightly, so that the text fits in any system's sans-serif font.
pub(super) fn width(text: &str, size: f64) -> f64 {
    let char_width = |c: char| match c {
        'i' | 'j' | 'l' | 'I' | '.' | ',' | ':' | ';' | '\'' | '|' | ' ' => 0.32,
        'f' | 'r' | 't' | '(' | ')' | '[' | ']' | '-' | '/' | '!' => 0.42,
        'm' | 'w' | 'M' | 'W' | '@' | '%' | '…' | '\u{2E80}'.. => 1.0,
        '=' | '&' | '<' | '>' | '+' | '×' => 0.8,
        _ if c.is_uppercase() => 0.72,
        _ => 0.62,
    };
    text.chars().map(char_width).sum::<f64>() * size
}

/// Escapes text for an XML element or attribute. A character that XML cannot hold becomes U+FFFD.
pub(super) struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' | '\n' | '\t' | '\r' => write!(f, "&#{};", u32::from(c)),
            '\u{FFFE}' | '\u{FFFF}' => f.write_char(char::REPLACEMENT_CHARACTER),
            _ if c.is_control() => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(c),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::TextBlock;

    #[test]
    fn text_breaks_at_spaces_then_at_punctuation_then_anywhere() {
        let lines = |text| TextBlock::new(text, 10.0, 10, 3).lines;
        assert_eq!(lines("Run the unit tests"), ["Run the", "unit tests"]);
        assert_eq!(lines("check_the_build"), ["check_the_", "build"]);
        assert_eq!(lines("a\\lb\n\nc\nd"), ["a", "b", "c…"]);
        assert_eq!(lines(&"ż".repeat(500)).len(), 3);
    }
}
