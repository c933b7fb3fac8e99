//! Files as editors save them: with a BOM, with CRLF, or as UTF-16.

use crate::model::{Finding, Span};

/// On failure: the text as far as it can be read, and the place where it cannot.
pub(crate) fn decode(bytes: Vec<u8>) -> Result<String, (String, Box<Finding>)> {
    let decoded = match bytes.as_slice() {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            String::from_utf8_lossy(valid).into_owned()
        }),
    };
    let (text, message) = match decoded {
        Ok(text) => match text.split_once('\0') {
            None => return Ok(normalize(text)),
            Some((before, _)) => (
                before.to_owned(),
                "the file holds a NUL byte: it is binary, or UTF-16 with no BOM",
            ),
        },
        Err(before) => (before, "the file is neither UTF-8 nor UTF-16"),
    };
    let text = normalize(text);
    let span = Span { start: text.len(), end: text.len() };
    Err((text, Box::new(Finding::error("encoding", span, message).fix("save it as UTF-8"))))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, odd) = bytes.as_chunks::<2>();
    let mut text = String::with_capacity(pairs.len());
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        match decoded {
            Ok(c) => text.push(c),
            Err(_) => return Err(text),
        }
    }
    if odd.is_empty() { Ok(text) } else { Err(text) }
}

fn normalize(text: String) -> String {
    if !text.starts_with('\u{FEFF}') && !text.contains('\r') {
        return text;
    }
    // A file whose only line ending is CR would otherwise be one long comment.
    let ending = if text.contains('\n') { "\r\n" } else { "\r" };
    text.trim_start_matches('\u{FEFF}').replace(ending, "\n")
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
