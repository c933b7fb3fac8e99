//! The one definition of which variables hold secrets, and of which values are placeholders.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{MIN_SECRET_BYTES, Secrecy, Secret, urls};

/// A longer line is matched in parts, and only its first parts, to bound the matcher's size.
const MAX_PART_BYTES: usize = 4096;
const MAX_PARTS: usize = 256;

// Each list is of words, separated by spaces.

/// A word of a name that ends in one of these marks a password, as in `PGPASSWORD`.
const PASSWORD_ENDINGS: &str = "PASSWORD PASSWORDS PASSWD PASSPHRASE SECRET SECRETS SSHPASS";
const TOKEN_ENDINGS: &str =
    "TOKEN ACCOUNTKEY APIKEY SECRETKEY ACCESSKEY PRIVATEKEY CREDENTIAL CREDENTIALS";
/// These mark a secret only as the last word of a name.
const LAST_WORDS: &str = "AUTH AUTHORIZATION BEARER CREDS JWT KEYS PAT PEPPER SALT TOKENS WEBHOOK";
/// A name that ends in one of these says something about a secret, as `TOKEN_URL` does.
const DESCRIPTIONS: &str = "ALG ALGORITHM ALIAS ARN AUDIENCE BACKEND BRANCH BUCKET CMD COMMAND \
    COMMIT COUNT DIGEST DIR DIRECTORY DOMAIN EMAIL ENABLED ENDPOINT ENV EXPIRATION EXPIRES EXPIRY \
    FIELD FILE FINGERPRINT FOLDER FORMAT HEADER HELPER HOST ID IMAGE IN ISSUER LEN LENGTH LIFETIME \
    LIMIT LOCATION METHOD MODE MODEL NAME NAMESPACE PATH POLICY PORT PREFIX PROJECT PROMPT PROVIDER \
    REF REGION REVISION SCOPE SHA SIZE SOCK SOURCE STORE TAG TIMEOUT TTL TYPE URI URL USER USERNAME \
    VAR VERSION";
/// A key or token after one of these is no credential, as in `SORT_KEY`.
const OTHER_KINDS: &str = "BOS CACHE EOS FOREIGN HOT IDEMPOTENCY MAX MIN OBJECT PAD PARTITION \
    ROUTING SITE SORT SHORTCUT";
/// Without one of these, a `KEY` may be that of a map or a record, as in `SESSION_KEY=session_id`.
const CREDENTIAL_KINDS: &str = "ACCESS ADMIN API APP AUTH ENCRYPTION MASTER PRIVATE SIGNING";
const PUBLIC: &str = "PUB PUBLIC PUBLISHABLE";
/// Values that are secrets under any name.
const TOKEN_PREFIXES: &str =
    "sk-ant- sk-proj- sk-or- sk_live_ rk_live_ ghp_ gho_ ghs_ ghu_ github_pat_ glpat- xoxb- xoxp-";

const SWITCHES: &str = "true false yes no on off null nil undefined enabled disabled";
const FILE_ENDINGS: &str = ".pem .key .crt .json .p8 .p12 .pfx .jks .pub .txt .yaml .yml";
/// A value that is made only of these words is a placeholder.
const PLACEHOLDER_WORDS: &str = "a access admin an api app be bar change changeit changeme \
    changethis ci client database db default demo dev development django do dummy elastic empty \
    example fake fixme foo foobar goes guest here in insecure insert it jwt key keycloak local \
    localhost mariadb me minio minioadmin mongo mongodb my mypassword mysecret mysecretpassword \
    mysql needed neo4j no none not notasecret orchestra pass passw0rd passwd password placeholder \
    please postgres postgresql prod production pw pwd rabbitmq redacted redis replace replaceme \
    required root rootpassword sample secret secretkey set sk some staging supersecret test testing \
    testpass testpassword the this to todo token unset unused use user username with workspace your \
    yourpassword";

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it == word)
}

fn ends_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|ending| word.ends_with(ending))
}

#[derive(PartialEq)]
enum NameKind {
    Password,
    Token,
    Description,
    Other,
}

fn kind_of(name: &str) -> NameKind {
    let name = name.to_ascii_uppercase();
    let words = name.split(|c: char| !c.is_ascii_alphabetic());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    match words[..] {
        [] | ["PWD"] | ["OLD", "PWD"] | ["PRIMARY", "KEY"] | ["GIT", "CONFIG", "KEY"] => {
            return NameKind::Other;
        }
        [.., "SECRET", "ID"] | [.., "ACCESS", "KEY", "ID"] | [.., "WEBHOOK", "URL"] => {
            return NameKind::Token;
        }
        [.., last] if is_in(DESCRIPTIONS, last) => return NameKind::Description,
        _ => {}
    }
    let is_public = words.iter().any(|word| is_in(PUBLIC, word));
    let mut kind = NameKind::Other;
    for (index, word) in words.iter().enumerate() {
        let is_last = index + 1 == words.len();
        // `KEY_BINDINGS` and `PASS_RATE` start with the word, and are about something else.
        let is_subject = index > 0 || is_last;
        if ends_in(PASSWORD_ENDINGS, word) || (is_subject && is_in("PASS PWD PW", word)) {
            return NameKind::Password;
        }
        let is_token = ends_in(TOKEN_ENDINGS, word)
            || (is_subject && *word == "KEY")
            || (is_last && is_in(LAST_WORDS, word));
        if is_token && !is_public && !(index > 0 && is_in(OTHER_KINDS, words[index - 1])) {
            kind = NameKind::Token;
        }
    }
    kind
}

/// Whether the whole value is a secret. A URL that only has a password in it is not.
pub(crate) fn is_secret_variable(name: &str, value: &str) -> bool {
    let (value, kind) = (value.trim(), kind_of(name));
    let has_prefix = TOKEN_PREFIXES.split(' ').any(|prefix| value.starts_with(prefix));
    if (has_prefix && value.len() >= 20) || value.contains("PRIVATE KEY-----") {
        return true;
    }
    let is_public_key = ["ssh-rsa ", "ssh-ed25519 ", "-----BEGIN PUBLIC", "-----BEGIN CERT"]
        .iter()
        .any(|start| value.starts_with(start));
    let is_reference = [("${", '}'), ("$(", ')')]
        .iter()
        .any(|(open, close)| value.starts_with(open) && value.ends_with(*close));
    if value.is_empty() || is_switch(value) || is_path(value) || is_public_key || is_reference {
        return false;
    }
    match kind {
        NameKind::Password => !is_number(value) || value.len() >= 6,
        NameKind::Token => !is_number(value) || value.len() >= 16,
        NameKind::Description | NameKind::Other => false,
    }
}

fn is_switch(value: &str) -> bool {
    is_in(SWITCHES, &value.to_ascii_lowercase())
}

fn is_number(value: &str) -> bool {
    value.trim_start_matches('-').chars().all(|c| c.is_ascii_digit() || c == '.')
}

/// Whether the value is a number, a switch or one short word, such as `production`.
pub(crate) fn is_simple_setting(value: &str) -> bool {
    value.len() <= 12 && (is_number(value) || value.chars().all(|c| c.is_ascii_alphabetic()))
}

pub(crate) fn is_path(value: &str) -> bool {
    if value.contains("://") || value.contains(['\n', '{']) {
        return false;
    }
    // One key in 64 that is written in Base64 starts with a slash.
    let is_base64 = value.len() >= 20
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "/+=".contains(c))
        && value.chars().filter(char::is_ascii_uppercase).count() * 5 >= value.len();
    let is_absolute = value.strip_prefix('/').is_some_and(|rest| rest.contains('/')) && !is_base64;
    let is_relative = ["./", "../", "~/"].iter().any(|start| value.starts_with(start));
    is_absolute || is_relative || ends_in(FILE_ENDINGS, value)
}

/// Whether the value has a stretch of letters and digits that no person would choose.
pub(crate) fn looks_random(value: &str) -> bool {
    value.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| {
        let pairs = word.as_bytes().windows(2);
        let changes = pairs.filter(|it| it[0].is_ascii_digit() != it[1].is_ascii_digit()).count();
        (word.len() >= 10 && changes >= 3) || (word.len() >= 16 && changes >= 1)
    })
}

/// Whether the variable is a `KEY` that only names something, in one or two plain words.
fn is_identifier(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let Some(rest) = name.strip_suffix("_KEY") else { return false };
    let is_word = |word: &str| {
        let (lower, upper) = (u8::is_ascii_lowercase, u8::is_ascii_uppercase);
        let all = |test: fn(&u8) -> bool| word.as_bytes().iter().all(test);
        word.len() <= 12 && (all(lower) || all(upper))
    };
    let words: Vec<_> = value.split(['_', '-', '.', '/', ':']).collect();
    kind_of(rest) == NameKind::Other
        && !rest.split('_').any(|word| is_in(CREDENTIAL_KINDS, word))
        && words.len() <= 2
        && words.into_iter().all(is_word)
}

/// Whether the value is one that examples and local set-ups use, such as `your-api-key-here`.
pub(crate) fn is_placeholder(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let is_filler = |word: &str| {
        let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_repeated = stem.bytes().all(|byte| byte == b'x');
        is_in(PLACEHOLDER_WORDS, word)
            || ("1234567890".starts_with(&word[stem.len()..])
                && (is_repeated || is_in(PLACEHOLDER_WORDS, stem)))
    };
    (value.starts_with('<') && value.ends_with('>'))
        || value.split(|c: char| c.is_ascii_punctuation() || c == ' ').all(is_filler)
}

impl Secret {
    /// The secrets in a value that is a key whatever it looks like.
    pub fn key(name: &str, value: &str) -> Vec<Self> {
        let label = Some(name.to_owned());
        let key =
            |value| Self { secrecy: Secrecy::Key, name: name.into(), value, label: label.clone() };
        parts(value.trim()).into_iter().map(key).collect()
    }

    fn new(name: &str, value: String, label: Option<&str>) -> Self {
        let is_plain =
            is_placeholder(&value) || (label == Some(name) && is_identifier(name, &value));
        let secrecy = if is_plain { Secrecy::Placeholder } else { Secrecy::Secret };
        Self { secrecy, name: name.to_owned(), value, label: label.map(str::to_owned) }
    }

    /// The secrets in a variable. One that a `pass_env` names may be a token under any name.
    pub fn in_variable(name: &str, value: &str, is_passed: bool) -> Vec<Self> {
        let value = value.trim();
        let mut secrets = Self::in_urls(name, value);
        secrets.extend(Self::in_connection_string(name, value));
        // A local database often has its user's name for a password.
        secrets.retain(|it| !value.contains(&format!("//{0}:{0}@", it.value)));
        let is_passed_token = is_passed
            && kind_of(name) != NameKind::Description
            && looks_random(value)
            && !is_path(value)
            && !value.contains("://");
        if is_passed_token || is_secret_variable(name, value) {
            secrets.extend(parts(value).into_iter().map(|part| Self::new(name, part, Some(name))));
        }
        secrets
    }

    /// The passwords of the URLs in any text, both as written and decoded.
    pub fn in_urls(name: &str, text: &str) -> Vec<Self> {
        let mut secrets = Vec::new();
        for range in urls::find(text.as_bytes()).flat_map(|url| url.passwords) {
            let written = String::from_utf8_lossy(&text.as_bytes()[range]);
            let decoded = percent_decode_str(&written).decode_utf8_lossy().into_owned();
            secrets.extend([written.into_owned(), decoded].map(|it| Self::new(name, it, None)));
        }
        secrets
    }

    /// The passwords in `Host=db;Password=...`, `host=db password=...`, `user:...@tcp(db)`,
    /// `?api_key=...`, and a URL whose password has a character that should be escaped.
    fn in_connection_string(name: &str, value: &str) -> Vec<Self> {
        let mut found = Vec::new();
        let separator = if value.contains(';') { ';' } else { ' ' };
        for (key, password) in value.split(separator).filter_map(|pair| pair.split_once('=')) {
            let (key, password) = (key.trim(), password.trim().trim_matches(['\'', '"']));
            let upper = key.to_ascii_uppercase();
            let is_login = ends_in(PASSWORD_ENDINGS, &upper) || ends_in(TOKEN_ENDINGS, &upper);
            let is_login = is_login || upper == "PWD";
            if is_login && !key.contains([' ', '/']) && is_secret_variable("PASSWORD", password) {
                found.push((password, Some(key)));
            }
        }
        let query = value.split_once("://").and_then(|(_, rest)| rest.split_once('?'));
        let parameters = query.into_iter().flat_map(|(_, query)| query.split(['&', '#', ' ']));
        for (key, token) in parameters.filter_map(|pair| pair.split_once('=')) {
            if (key == "sig" || is_secret_variable(key, token)) && looks_random(token) {
                found.push((token, Some(key)));
            }
        }
        let user_info = match value.split_once("://") {
            Some((_, rest)) => rest.rsplit_once('@'),
            None => value.rsplit_once("@tcp(").or_else(|| value.rsplit_once("@unix(")),
        };
        if let Some((user, password)) = user_info.and_then(|(it, _)| it.split_once(':')) {
            let port = password.split(['/', '?', ',']).next().unwrap_or_default();
            let is_port = port.len() < password.len() && is_number(port);
            let is_one_url = !password.contains("://") && !password.contains(' ');
            if !user.contains(['/', ' ']) && !is_port && is_one_url && !user.starts_with("git@") {
                found.push((password, None));
            }
        }
        found.retain(|(password, _)| urls::is_literal(password.as_bytes()));
        found.into_iter().map(|(password, label)| Self::new(name, password.into(), label)).collect()
    }
}

/// The parts of a value to search for. Each line is one, so that a key is also found when it is
/// indented, numbered, escaped or cut.
fn parts(value: &str) -> Vec<String> {
    let mut lines = Vec::new();
    if let Ok(Value::Object(fields)) = serde_json::from_str(value) {
        for (name, field) in &fields {
            if let Some(field) = field.as_str().filter(|it| is_secret_variable(name, it)) {
                lines.extend(parts(field));
            }
        }
    }
    if lines.is_empty() && (value.contains('\n') || value.contains("-----\\n")) {
        let text = value.replace("\\n", "\n");
        let distinctive = text.lines().filter_map(distinctive_part);
        lines.extend(distinctive.map(str::to_owned));
    }
    if lines.is_empty() {
        lines.push(value.to_owned());
    }
    let mut parts = Vec::new();
    for line in &lines {
        let mut rest = line.as_str();
        while !rest.is_empty() && parts.len() < MAX_PARTS {
            let (part, after) = rest.split_at(rest.floor_char_boundary(MAX_PART_BYTES));
            parts.push(part.to_owned());
            rest = after;
        }
    }
    parts
}

/// The part of one line of a secret that other files would not have too.
fn distinctive_part(line: &str) -> Option<&str> {
    /// The first line of every OpenSSH key starts with this.
    const OPENSSH_HEADER: &str = "b3BlbnNzaC1rZXktdjE";
    let mut line = line.trim();
    if let Some((name, value)) = line.split_once(": ") {
        line = value.trim_matches(['"', '\'', ',', ' ']);
        if !is_secret_variable(name, line) && !looks_random(line) {
            return None;
        }
    }
    let is_common = line.starts_with("-----") || line.starts_with(OPENSSH_HEADER);
    (line.len() >= MIN_SECRET_BYTES && !is_common).then_some(line)
}
