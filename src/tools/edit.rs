//! The `edit-file` tool, which works on bytes so that everything outside the match is unchanged.

use memchr::memmem;
use serde::Deserialize;
use serde_json::Value;

use super::files::{BlockingTool, PATH, lock_writes, read_whole, replace};
use super::{CallFailure, Folder, ToolEntry, arguments, parameters};
use crate::model::{REDACTED, ToolSpec, text};

pub(super) fn edit_file() -> ToolEntry {
    let description = "Replace text in a file. `old_text` must match exactly, indentation \
        included, and in one place only: take in the lines around it if need be. Line endings are \
        kept.";
    let properties = [
        PATH,
        ("old_text", "string", "The text to find, without line numbers"),
        ("new_text", "string", "What takes its place"),
        ("replace_all", "boolean", "Replace every match, in place of exactly one"),
    ];
    let spec = ToolSpec::new("edit-file", description, parameters(&properties, 3));
    ToolEntry { writes_its_path: true, ..ToolEntry::new(spec, BlockingTool(edit)) }
}

fn edit(folder: &Folder, input: Value) -> Result<String, CallFailure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Arguments {
        path: String,
        old_text: String,
        new_text: String,
        replace_all: Option<bool>,
    }
    let Arguments { path, old_text, new_text, replace_all } = arguments(input)?;
    let (real, _guard) = (folder.resolve_for_writing(&path)?, lock_writes());
    let content = read_whole(&real, &path)?;
    let edit = |content: &[u8]| edited(content, &old_text, &new_text, replace_all == Some(true));
    let mut result = edit(&content);
    // The model has copied `old_text` from a masked version of the file.
    if old_text.contains(REDACTED) {
        for masked in folder.masked_versions(&real, &path, &content) {
            result = result.or_else(|_| edit(&masked));
        }
    }
    let (content, places) = result.map_err(|why| format!("`{path}` was not changed: {why}."))?;
    let note = match old_text.contains(REDACTED) || new_text.contains(REDACTED) {
        true => folder.write_unmasked(&real, &path, &content)?,
        false => replace(&real, &path, &content).map(|()| String::new())?,
    };
    Ok(format!("Changed {} in {path}.{note}", text::count(places, "place")))
}

/// Returns the new content and the number of replacements. Matching ignores the kind of line
/// ending, and new lines get the ending of the line that they join.
fn edited(file: &[u8], old: &str, new: &str, all: bool) -> Result<(Vec<u8>, usize), String> {
    let (old, new) = (old.replace("\r\n", "\n"), new.replace("\r\n", "\n"));
    if old.is_empty() {
        return Err("`old_text` is empty; `write-file` makes a new file".to_owned());
    } else if old == new {
        return Err("`old_text` and `new_text` are the same".to_owned());
    }
    // The file without the CR of each CRLF, and where in that text one was taken out.
    let (mut plain, mut returns) = (Vec::with_capacity(file.len()), Vec::new());
    for (at, &byte) in file.iter().enumerate() {
        match (byte, file.get(at + 1)) {
            (b'\r', Some(b'\n')) => returns.push(plain.len()),
            _ => plain.push(byte),
        }
    }
    let finder = memmem::Finder::new(&old);
    let starts: Vec<_> = finder.find_iter(&plain).collect();
    let Some(&first) = starts.first() else {
        return Err(
            "`old_text` is not in it; read the file again, and copy the text exactly".to_owned()
        );
    };
    // Search from the next byte, so that a match which overlaps the first counts too.
    if !all && let Some(second) = finder.find(&plain[first + 1..]) {
        let line = |at: usize| memchr::memchr_iter(b'\n', &plain[..at]).count() + 1;
        return Err(format!(
            "`old_text` is in it more than once, first at lines {} and {}; take in more of the \
             text around it, or set `replace_all`",
            line(first),
            line(first + 1 + second),
        ));
    }
    let in_file = |at: usize| at + returns.partition_point(|&removed| removed < at);
    // Leave the common prefix and suffix of both texts alone, so that their lines keep their endings.
    let length = |same: &mut dyn Iterator<Item = (char, char)>| -> usize {
        same.take_while(|(a, b)| a == b).map(|(c, _)| c.len_utf8()).sum()
    };
    let head = length(&mut old.chars().zip(new.chars()));
    let tail = length(&mut old[head..].chars().rev().zip(new[head..].chars().rev()));
    let (removed, new) = (old.len() - head - tail, &new[head..new.len() - tail]);
    let (mut result, mut copied, with_returns) = (Vec::new(), 0, new.replace('\n', "\r\n"));
    for start in starts.iter().map(|start| start + head) {
        let next_break = || memchr::memchr(b'\n', &plain[start..]).map(|at| start + at);
        let near_break = || next_break().or_else(|| memchr::memrchr(b'\n', &plain));
        let is_crlf = !returns.is_empty()
            && near_break().is_some_and(|at| returns.binary_search(&at).is_ok());
        result.extend(&file[copied..in_file(start)]);
        result.extend(if is_crlf { &with_returns } else { new }.as_bytes());
        copied = in_file(start + removed);
    }
    result.extend(&file[copied..]);
    Ok((result, starts.len()))
}

#[cfg(test)]
mod tests {
    use super::edited;

    #[test]
    fn line_endings_and_other_bytes_are_kept() {
        let cases: [(&[u8], &str, &str, &[u8]); 7] = [
            (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
            (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
            (b"a\r\nb\nc\r\n", "b", "x\ny", b"a\r\nx\ny\nc\r\n"),
            (b"a\r\nb\r\n", "\nb\n", "\n", b"a\r\n"),
            (b"a\r\nb\nc\r\n", "a\nb\nc", "a\nB\nc", b"a\r\nB\nc\r\n"),
            (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
            (b"\xef\xbb\xbfcaf\xe9 a\r", " a", " b", b"\xef\xbb\xbfcaf\xe9 b\r"),
        ];
        for (file, old, new, expected) in cases {
            assert_eq!(edited(file, old, new, false).unwrap().0, expected, "{old:?}");
        }
    }

    #[test]
    fn matches_that_overlap_are_ambiguous() {
        assert!(edited(b"x\nx\nx\n", "x\nx", "y", false).unwrap_err().contains("lines 1 and 2"));
        assert_eq!(edited(b"aaaaa", "aa", "b", true).unwrap(), (b"bba".to_vec(), 2));
    }
}
