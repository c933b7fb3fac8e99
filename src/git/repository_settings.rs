//! Copies the git settings that apply in the user's checkout to a run's repository, and keeps the
//! credentials among them apart.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Git, Result};

/// Settings that describe one git folder, and so are wrong for another.
const NOT_COPIED: [&str; 9] = [
    "include.",
    "includeif.",
    "extensions.",
    "core.repositoryformatversion",
    "core.bare",
    "core.worktree",
    "core.sharedrepository",
    "core.logallrefupdates",
    "lfs.storage",
];
/// Copied even from the global file, which a container does not have.
const ALWAYS_COPIED: [&str; 2] = ["user.name", "user.email"];
/// Words that mark a credential, in the last part of a setting's name.
const CREDENTIAL_WORDS: [&str; 7] =
    ["extraheader", "token", "secret", "password", "smtppass", "apikey", "cookiefile"];

/// The values of each setting, in the order in which git reads them.
type Values = BTreeMap<String, Vec<String>>;

/// The text of two git configuration files.
#[derive(Default)]
pub(super) struct CopiedSettings {
    pub plain: String,
    pub credentials: String,
}

impl CopiedSettings {
    /// The settings that `user` has and that `own` would not get from the system's and the global
    /// files. Those files can give two repositories different settings, through `includeIf`.
    pub async fn read(user: Option<&Git>, own: &Git, checkout: &Path) -> Result<Self> {
        let shared_scopes = ["system", "global", "unknown"];
        let inherited = list(own, |scope| shared_scopes.contains(&scope)).await?;
        let wanted = match user {
            Some(user) => list(user, |scope| scope != "command").await?,
            None => inherited.clone(),
        };
        let mut copied = Self::default();
        for (key, values) in &wanted {
            let known = inherited.get(key).filter(|_| !ALWAYS_COPIED.contains(&key.as_str()));
            let missing = known.and_then(|known| values.strip_prefix(known.as_slice()));
            for value in missing.unwrap_or(values) {
                copied.add(key, value, checkout);
            }
        }
        Ok(copied)
    }

    fn add(&mut self, key: &str, value: &str, checkout: &Path) {
        let name = key.rsplit('.').next().unwrap_or_default();
        let is_address = ["remote.", "submodule."].iter().any(|it| key.starts_with(it))
            && ["url", "pushurl"].contains(&name);
        if key == "extensions.partialclone" {
            self.plain += &entry(&format!("remote.{value}.promisor"), "true");
        } else if NOT_COPIED.iter().any(|prefix| key.starts_with(prefix)) {
            // The run's repository has its own.
        } else if is_address && let Some(plain) = without_login(value) {
            // A second `url` would be one more place to push to, so git adds the login by rewriting.
            self.plain += &entry(key, &plain);
            self.credentials += &entry(&format!("url.{value}.insteadof"), &plain);
        } else if is_credential(key, name, value) {
            self.credentials += &entry(key, value);
        } else if is_address && !value.contains(':') && checkout.join(value).exists() {
            self.plain += &entry(key, &checkout.join(value).to_string_lossy());
        } else {
            self.plain += &entry(key, value);
        }
    }
}

async fn list(git: &Git, has_scope: impl Fn(&str) -> bool) -> Result<Values> {
    let words = git.call("config --list -z --show-scope").names().await?;
    let mut values = Values::new();
    for pair in words.chunks_exact(2).filter(|pair| has_scope(&pair[0])) {
        // A setting with no value means true.
        let (key, value) = pair[1].split_once('\n').unwrap_or((&pair[1], "true"));
        values.entry(key.to_owned()).or_default().push(value.to_owned());
    }
    Ok(values)
}

fn is_credential(key: &str, name: &str, value: &str) -> bool {
    key.starts_with("credential.")
        || CREDENTIAL_WORDS.iter().any(|word| name.contains(word))
        || (name == "proxy" && value.contains('@'))
        || [key, value].iter().any(|text| without_login(text).is_some())
}

/// The text without the login of its URL, or `None` if it has none. Over HTTP, the user name alone
/// can be a token.
fn without_login(text: &str) -> Option<String> {
    let (scheme, rest) = text.split_once("://")?;
    let (login, _) = rest.split('/').next()?.rsplit_once('@')?;
    let is_secret = login.contains(':') || scheme.ends_with("http") || scheme.ends_with("https");
    is_secret.then(|| format!("{scheme}://{}", &rest[login.len() + 1..]))
}

/// One setting, as the lines of a configuration file.
pub(super) fn entry(key: &str, value: &str) -> String {
    let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let Some((section, name)) = key.rsplit_once('.') else { return String::new() };
    let header = match section.split_once('.') {
        Some((section, subsection)) => format!("{section} \"{}\"", escape(subsection)),
        None => section.to_owned(),
    };
    format!("[{header}]\n\t{name} = \"{}\"\n", escape(value))
}
