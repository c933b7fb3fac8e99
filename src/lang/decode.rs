//! Turns a file's bytes into text. A file is UTF-8, or UTF-16 with a byte order mark (BOM).

use crate::model::{Finding, Span};

/// On failure, returns the text before the first bad character and a finding that points there.
pub(crate) fn decode(bytes: Vec<u8>) -> Result<String, (String, Box<Finding>)> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let (bad_character, message) = if is_malformed {
        (char::REPLACEMENT_CHARACTER, "the file is neither UTF-8 nor UTF-16")
    } else {
        ('\0', "the file holds a NUL byte: it is binary, or UTF-16 with no BOM")
    };
    let Some((before, _)) = text.split_once(bad_character) else { return Ok(normalize(&text)) };
    let before = normalize(before);
    let span = Span { start: before.len(), end: before.len() };
    Err((before, Box::new(Finding::error("encoding", span, message).fix("save it as UTF-8"))))
}

/// Removes a leading BOM, and turns every CRLF and CR line ending into LF.
pub(crate) fn normalize(text: &str) -> String {
    text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_common_way_of_saving_reads_the_same() {
        let units = || "\u{FEFF}é\r\n𝄞".encode_utf16();
        let files: [Vec<u8>; 4] = [
            "\u{FEFF}é\r\n𝄞".into(),
            "é\r𝄞".into(),
            units().flat_map(u16::to_le_bytes).collect(),
            units().flat_map(u16::to_be_bytes).collect(),
        ];
        for bytes in files {
            assert_eq!(decode(bytes).unwrap(), "é\n𝄞");
        }
    }

    #[test]
    fn latin_1_is_refused_where_it_stops_being_utf_8() {
        let (text, finding) = decode(b"ok\ncaf\xe9".to_vec()).unwrap_err();
        assert_eq!((text.as_str(), finding.span.start), ("ok\ncaf", 6));
    }
}
