//! Finds the end of malformed JSON that is surrounded by prose and code.

/// The length of the malformed object or list that starts `text`: up to its closing bracket if it
/// began like JSON, and at least up to the syntax error.
pub(super) fn broken_length(text: &str, error: &serde_json::Error) -> usize {
    /// Keeps the search linear in a reply that is full of unclosed braces.
    const MAX_SCAN_BYTES: usize = 16 * 1024;
    // At the end of the input, the error points at the last character, which is not at fault.
    if error.is_eof() {
        return text.len();
    }
    let lines = text.split_inclusive('\n').take(error.line().saturating_sub(1));
    let mistake = lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
    // A `\u` takes any four bytes before it is checked, and they may start the next object.
    let mistake = text.floor_char_boundary(mistake);
    let near = text.floor_char_boundary(mistake.saturating_sub(5));
    let mistake = text[near..mistake].find("\\u").map_or(mistake, |at| near + at);
    let inside = text[1..].trim_start();
    let (open, close) = if text.starts_with('[') { (b'[', b']') } else { (b'{', b'}') };
    let mut depth = 0;
    let closes = |byte| {
        depth += i32::from(byte == open) - i32::from(byte == close);
        depth == 0
    };
    let began_like_json = inside.starts_with(['"', '\''])
        || inside.starts_with("outcome")
        || (open == b'[' && inside.starts_with(['{', '[']));
    let closer =
        if began_like_json { text.bytes().take(MAX_SCAN_BYTES).position(closes) } else { None };
    mistake.max(closer.unwrap_or(0) + 1)
}
