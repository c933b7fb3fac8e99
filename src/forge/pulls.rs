//! Pull requests, over the REST APIs of GitHub, GitLab and Gitea.

use std::time::Duration;

use reqwest::header::{HeaderValue, LINK};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::{Forge, forge_error};
use crate::config::ForgeKind;
use crate::git::{Error, Result};
use crate::llm::{http_client, retry_after, root_cause};
use crate::model::{FaultKind, text, value_text};
use crate::timer;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RETRY_WAIT: Duration = Duration::from_secs(60);
const MAX_RETRIES: u32 = 3;
const MAX_PAGES: u32 = 200;
/// The lowest of the three forges' limits.
const MAX_TITLE_CHARS: usize = 240;
const MAX_BODY_BYTES: usize = 65_000;

/// The pull request to find or open.
pub(crate) struct PullRequestContent<'a> {
    pub head: &'a str,
    pub base: &'a str,
    pub title: &'a str,
    pub body: &'a str,
    pub is_draft: bool,
    /// The head commit, if an earlier attempt may have proposed it. A closed pull request for that
    /// commit then counts as a match.
    pub pushed: Option<&'a str>,
}

pub(crate) struct FoundPullRequest {
    pub url: String,
    pub number: Value,
}

/// An HTTP request that failed.
struct HttpFailure {
    error: Error,
    /// How long to wait before a retry. `None` if a retry would not help.
    retry_in: Option<Duration>,
}

impl Forge<'_> {
    /// Finds the pull request, and opens it if it is missing and `open_if_missing`. Every retry
    /// searches first, so that neither a lost reply nor a crash can open a second one.
    pub async fn find(
        &self,
        request: &PullRequestContent<'_>,
        open_if_missing: bool,
    ) -> Result<Option<FoundPullRequest>> {
        let client = http_client(&self.url).map_err(forge_error)?;
        let mut tries = 0;
        loop {
            let failure = match self.try_once(&client, request, open_if_missing).await {
                Ok(None) => return Ok(None),
                Ok(Some(found)) => {
                    let url = found["html_url"].as_str().or(found["web_url"].as_str());
                    let url = url.ok_or_else(|| {
                        forge_error("the forge's reply has no address for the pull request")
                    })?;
                    let number = found.get("iid").unwrap_or(&found["number"]).clone();
                    return Ok(Some(FoundPullRequest { url: url.to_owned(), number }));
                }
                Err(failure) => failure,
            };
            match failure.retry_in {
                Some(wait) if tries < MAX_RETRIES && wait <= MAX_RETRY_WAIT => {
                    tokio::time::sleep(wait.max(Duration::from_millis(250 << tries))).await;
                }
                _ => return Err(failure.error),
            }
            tries += 1;
        }
    }

    async fn try_once(
        &self,
        client: &reqwest::Client,
        request: &PullRequestContent<'_>,
        open_if_missing: bool,
    ) -> std::result::Result<Option<Value>, HttpFailure> {
        let head = request.head;
        let state = |open| if request.pushed.is_some() { "all" } else { open };
        for page in 1..=MAX_PAGES {
            let mut url = self.url.clone();
            let qualified_head = format!("{}:{head}", self.owner);
            url.query_pairs_mut()
                .extend_pairs(match self.kind {
                    ForgeKind::Github => [("state", state("open")), ("head", &*qualified_head)],
                    ForgeKind::Gitlab => [("state", state("opened")), ("source_branch", head)],
                    ForgeKind::Gitea => [("state", state("open")), ("limit", "50")],
                })
                .extend_pairs((page > 1).then(|| ("page", page.to_string())));
            let (listed, has_more) = self.send(client.request(Method::GET, url)).await?;
            if let Some(found) =
                listed.as_array().into_iter().flatten().find(|it| is_match(it, request))
            {
                return Ok(Some(found.clone()));
            } else if !has_more {
                break;
            }
        }
        let open = client.request(Method::POST, self.url.clone()).json(&self.body(request));
        Ok(if open_if_missing { Some(self.send(open).await?.0) } else { None })
    }

    fn body(
        &self,
        &PullRequestContent { head, base, title, body, is_draft, .. }: &PullRequestContent,
    ) -> Value {
        let (title, body) =
            (text::one_line(title, MAX_TITLE_CHARS), text::head_and_tail(body, MAX_BODY_BYTES));
        let title_with_draft_prefix =
            |mark| if is_draft { format!("{mark}: {title}") } else { title.clone() };
        match self.kind {
            ForgeKind::Github => {
                json!({"title": title, "body": body, "head": head, "base": base, "draft": is_draft})
            }
            ForgeKind::Gitea => {
                json!({"title": title_with_draft_prefix("WIP"), "body": body, "head": head, "base": base})
            }
            ForgeKind::Gitlab => {
                // GitLab runs a line such as `/merge` as a quick action. A backslash prevents that,
                // and does not show in Markdown.
                let lines = body.trim_start().lines().map(|line| {
                    if is_quick_action(line) { format!("\\{line}") } else { line.to_owned() }
                });
                let description = lines.collect::<Vec<_>>().join("\n");
                json!({
                    "title": title_with_draft_prefix("Draft"),
                    "description": description,
                    "source_branch": head,
                    "target_branch": base,
                })
            }
        }
    }

    /// Returns the reply, and whether there is another page.
    async fn send(
        &self,
        request: reqwest::RequestBuilder,
    ) -> std::result::Result<(Value, bool), HttpFailure> {
        let (name, value) = match self.kind {
            ForgeKind::Github => ("authorization", format!("Bearer {}", self.token)),
            ForgeKind::Gitlab => ("private-token", self.token.to_owned()),
            ForgeKind::Gitea => ("authorization", format!("token {}", self.token)),
        };
        let malformed = |_| HttpFailure {
            error: forge_error(format!("{} is not a token", self.variable)),
            retry_in: None,
        };
        let mut value = HeaderValue::try_from(value).map_err(malformed)?;
        value.set_sensitive(true);
        let request = match self.kind {
            ForgeKind::Github => request
                .header("accept", "application/vnd.github+json")
                .header("x-github-api-version", "2022-11-28"),
            _ => request.header("accept", "application/json"),
        };
        let network_failure = |why: String| {
            let message = format!("cannot reach {}: {why}", self.url.authority());
            HttpFailure {
                error: Error::new(message).of_kind(FaultKind::Network),
                retry_in: Some(Duration::ZERO),
            }
        };
        let exchange = async {
            let response = request.header(name, value).send().await?;
            let (status, wait) = (response.status(), retry_after(response.headers()));
            let link = response.headers().get(LINK).and_then(|it| it.to_str().ok());
            let has_more = link.is_some_and(|it| it.contains("rel=\"next\""));
            Ok::<_, reqwest::Error>((status, wait, has_more, response.text().await?))
        };
        let (status, wait, has_more, text) = timer::timeout(REQUEST_TIMEOUT, exchange)
            .await
            .map_err(|_| network_failure("operation timed out".to_owned()))?
            .map_err(|error| network_failure(root_cause(&error.without_url())))?;
        match serde_json::from_str(&text) {
            Ok(reply) if status.is_success() => Ok((reply, has_more)),
            reply => Err(self.classify_failure(status, wait, reply.unwrap_or(text.into()))),
        }
    }

    fn classify_failure(
        &self,
        status: StatusCode,
        wait: Option<Duration>,
        reply: Value,
    ) -> HttpFailure {
        let details = reply["errors"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| it.get("message").unwrap_or(it));
        let details_text =
            [reply.get("message").unwrap_or(&reply)].into_iter().chain(details).map(value_text);
        let details_text = text::one_line(&details_text.collect::<Vec<_>>().join(": "), 400);
        let (error, retry_after_wait) = (
            forge_error(format!("the forge answered {}: {details_text}", status.as_u16())),
            Some(wait.unwrap_or_default()),
        );
        let permissions_hint =
            format!("check that {} is valid, and may write to {}", self.variable, self.url.path());
        let (error, retry_in) = match status.as_u16() {
            429 => (error.of_kind(FaultKind::RateLimit), retry_after_wait),
            403 if wait.is_some() => (error.of_kind(FaultKind::RateLimit), retry_after_wait),
            401 | 403 => (error.fix(permissions_hint).of_kind(FaultKind::Auth), None),
            404 => {
                (error.fix(format!("{permissions_hint}, and that `base` is a branch there")), None)
            }
            408 | 500.. => (error.of_kind(FaultKind::Network), retry_after_wait),
            // Someone has just opened the pull request, so the retry will find it.
            409 | 422 if details_text.contains("already exists") => (error, retry_after_wait),
            _ => (error, None),
        };
        HttpFailure { error, retry_in }
    }
}

/// Whether a listed pull request is the wanted one. A pull request from a forked repository never
/// matches, even if its branch has the same name.
fn is_match(
    pull: &Value,
    &PullRequestContent { head, base, pushed, .. }: &PullRequestContent,
) -> bool {
    let is =
        |a: &Value, b: &Value, name: &str| a.as_str().or(b.as_str()).is_none_or(|it| it == name);
    let is_open = pull["state"].as_str().is_none_or(|it| it.starts_with("open"));
    let has_same_commit = pushed.is_some_and(|it| pull["head"]["sha"] == it || pull["sha"] == it);
    // Match by commit too, because a merged pull request's branch may have been deleted.
    (has_same_commit || (is_open && is(&pull["head"]["ref"], &pull["source_branch"], head)))
        && is(&pull["base"]["ref"], &pull["target_branch"], base)
        && pull["head"]["repo_id"] == pull["base"]["repo_id"]
        && pull["source_project_id"] == pull["target_project_id"]
}

/// Whether a line starts with a slash and a word, as GitLab's `/merge` does.
fn is_quick_action(line: &str) -> bool {
    let Some(rest) = line.strip_prefix('/') else { return false };
    let is_command = |word: &str| word.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    !rest.starts_with(' ') && rest.split_whitespace().next().is_some_and(is_command)
}
