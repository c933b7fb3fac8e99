//! Fits text into a picture, with no font at hand to measure it by.

use std::fmt::{self, Write};

#[derive(Default)]
pub(super) struct Lettering {
    pub lines: Vec<String>,
    pub width: f64,
    pub height: f64,
}

/// Of a line, in font sizes.
pub(super) const LEADING: f64 = 1.25;

impl Lettering {
    /// What does not fit in `rows` lines of `columns` characters gives way to an ellipsis.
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
        Self { width, height: lines.len() as f64 * size * LEADING, lines }
    }
}

/// Words, and the parts of those that are longer than a line.
fn pieces(text: &str, columns: usize) -> impl Iterator<Item = String> {
    text.split_inclusive(char::is_whitespace).flat_map(move |word| {
        let is_long = word.trim_end().chars().count() > columns;
        let joints = if word.contains('=') { "=" } else { "_-./|" };
        word.split_inclusive(move |c| is_long && joints.contains(c)).flat_map(move |part| {
            let characters: Vec<_> = part.chars().collect();
            characters.chunks(columns + 1).map(String::from_iter).collect::<Vec<_>>()
        })
    })
}

/// On the wide side, so that it holds for any system's sans-serif.
pub(super) fn width(text: &str, size: f64) -> f64 {
    let of = |c: char| match c {
        'i' | 'j' | 'l' | 'I' | '.' | ',' | ':' | ';' | '\'' | '|' | ' ' => 0.32,
        'f' | 'r' | 't' | '(' | ')' | '[' | ']' | '-' | '/' | '!' => 0.42,
        'm' | 'w' | 'M' | 'W' | '@' | '%' | '…' | '\u{2E80}'.. => 1.0,
        '=' | '&' | '<' | '>' | '+' | '×' => 0.8,
        _ if c.is_uppercase() => 0.72,
        _ => 0.62,
    };
    text.chars().map(of).sum::<f64>() * size
}

/// Text for an element or an attribute. What XML cannot hold becomes U+FFFD.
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
    use super::Lettering;

    #[test]
    fn text_breaks_at_spaces_then_at_punctuation_then_anywhere() {
        let lines = |text| Lettering::new(text, 10.0, 10, 3).lines;
        assert_eq!(lines("Run the unit tests"), ["Run the", "unit tests"]);
        assert_eq!(lines("check_the_build"), ["check_the_", "build"]);
        assert_eq!(lines("a\\lb\n\nc\nd"), ["a", "b", "c…"]);
        assert_eq!(lines(&"ż".repeat(500)).len(), 3);
    }
}
