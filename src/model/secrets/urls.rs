//! Finds the passwords in URLs, and leaves alone source code that only builds a URL.

use std::ops::Range;

use memchr::memmem;

const AFTER_SCHEME: &[u8] = b"://";
/// Bounds what a stream holds back.
const MAX_URL_BYTES: usize = 8192;
/// A user name this long, with no password, is taken for a token.
const MIN_TOKEN_BYTES: usize = 20;
const PASSWORD_PARAMETERS: [&[u8]; 3] = [b"password=", b"passwd=", b"pwd="];

pub(super) struct Url {
    /// The position of `://`.
    pub start: usize,
    pub passwords: Vec<Range<usize>>,
    /// The URL reaches the end of the bytes, so a stream may continue it.
    pub is_unfinished: bool,
}

pub(super) fn find(bytes: &[u8]) -> impl Iterator<Item = Url> {
    let mut starts = memmem::find_iter(bytes, AFTER_SCHEME).peekable();
    std::iter::from_fn(move || {
        let start = starts.next()?;
        let from = start + AFTER_SCHEME.len();
        let limit = starts.peek().map_or(bytes.len(), |next| *next).min(from + MAX_URL_BYTES);
        let ends_url = |byte: &u8| *byte <= b' ' || b"\"'`<>\\".contains(byte);
        let end = bytes[from..limit].iter().position(ends_url).map_or(limit, |at| from + at);
        let url = &bytes[from..end];
        let mut passwords = in_parameters(url);
        passwords.extend(in_user_info(url));
        passwords.retain(|range| is_literal(&url[range.clone()]));
        let passwords = passwords.into_iter().map(|it| from + it.start..from + it.end).collect();
        Some(Url { start, passwords, is_unfinished: end == bytes.len() })
    })
}

/// Where a part of `://` begins at the end of `bytes`, or else their length.
pub(super) fn unfinished_start(bytes: &[u8]) -> usize {
    let length = (1..AFTER_SCHEME.len()).find(|&length| bytes.ends_with(&AFTER_SCHEME[..length]));
    bytes.len() - length.unwrap_or(0)
}

/// The password in `user:password@host`, or the token in `token@host`.
fn in_user_info(url: &[u8]) -> Option<Range<usize>> {
    let authority = &url[..memchr::memchr(b'/', url).unwrap_or(url.len())];
    let at = memchr::memrchr(b'@', authority)?;
    let Some(colon) = memchr::memchr(b':', &authority[..at]) else {
        return is_token(&authority[..at]).then_some(0..at);
    };
    let (user, password) = (&authority[..colon], &authority[colon + 1..at]);
    // `host:8080?to=me@example.com` has a port, and `image:tag@sha256:...` a digest.
    let after_digits = password.iter().position(|byte| !byte.is_ascii_digit());
    let is_port = after_digits.is_some_and(|it| it > 0 && b"?,;)|".contains(&password[it]));
    let is_digest = authority[at..].starts_with(b"@sha256:");
    if is_port || is_digest || user.iter().any(|byte| b"?[".contains(byte)) {
        return None;
    }
    // GitHub also takes a token as the user, with this for a password.
    let holds_token = is_token(user) && matches!(password, b"" | b"x-oauth-basic");
    Some(if holds_token { 0..colon } else { colon + 1..at })
}

fn is_token(user: &[u8]) -> bool {
    user.len() >= MIN_TOKEN_BYTES
        && user.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte))
        && user.iter().any(u8::is_ascii_digit)
}

/// The passwords in `?password=...`, as JDBC and libpq take them.
fn in_parameters(url: &[u8]) -> Vec<Range<usize>> {
    let mut passwords = Vec::new();
    for start in memchr::memchr3_iter(b'?', b'&', b';', url).map(|at| at + 1) {
        let rest = &url[start..];
        let is_here =
            |name: &&[u8]| rest.get(..name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name));
        if let Some(name) = PASSWORD_PARAMETERS.into_iter().find(is_here) {
            let length = memchr::memchr2(b'&', b';', rest).unwrap_or(rest.len());
            passwords.push(start + name.len()..start + length);
        }
    }
    passwords
}

/// False for `${PASSWORD}`, `$PASSWORD`, `{password}`, `%s`, `***`, a regular expression and a mask.
pub(super) fn is_literal(password: &[u8]) -> bool {
    let is_template = match password {
        [b'%', first, second, ..] => !(first.is_ascii_hexdigit() && second.is_ascii_hexdigit()),
        [b'$', name @ ..] => {
            name.starts_with(b"(")
                || name.iter().all(|it| it.is_ascii_alphanumeric() || *it == b'_')
        }
        [b'%' | b'[' | b'(', ..] => true,
        _ => false,
    };
    let has_braces = password.contains(&b'{') && password.contains(&b'}');
    !is_template && !has_braces && password.iter().any(u8::is_ascii_alphanumeric)
}
