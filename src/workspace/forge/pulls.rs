//! Pull requests, over the REST APIs of GitHub, GitLab and Gitea.

use std::time::Duration;

use reqwest::header::{HeaderValue, LINK};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::{Forge, unusable};
use crate::config::ForgeKind;
use crate::llm::{http_client, retry_after, root_cause};
use crate::model::{FaultKind, text, value_text};
use crate::workspace::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const RETRIES: u32 = 3;
const MOST_PAGES: u32 = 200;
/// The shortest of the three forges' limits.
const LONGEST_TITLE: usize = 240;
const LONGEST_BODY: usize = 65_000;

pub(crate) struct Request<'a> {
    pub head: &'a str,
    pub base: &'a str,
    pub title: &'a str,
    pub body: &'a str,
    pub is_draft: bool,
    /// The commit, if it may have been proposed before. A closed request for it then counts too.
    pub pushed: Option<&'a str>,
}

pub(crate) struct Opened {
    pub url: String,
    pub number: Value,
}

/// A request that did not succeed.
struct Refusal {
    error: Error,
    /// How long to wait, if another try may do better.
    retry_in: Option<Duration>,
}

impl Forge<'_> {
    /// Each try looks first, so that neither a lost reply nor a crash can open a second one.
    pub async fn find(&self, request: &Request<'_>, or_open: bool) -> Result<Option<Opened>> {
        let client = http_client(&self.url).map_err(unusable)?;
        let mut tries = 0;
        loop {
            let refusal = match self.try_once(&client, request, or_open).await {
                Ok(None) => return Ok(None),
                Ok(Some(found)) => {
                    let url = found["html_url"].as_str().or(found["web_url"].as_str());
                    let url = url.ok_or_else(|| {
                        unusable("the forge's reply has no address for the pull request")
                    })?;
                    let number = found.get("iid").unwrap_or(&found["number"]).clone();
                    return Ok(Some(Opened { url: url.to_owned(), number }));
                }
                Err(refusal) => refusal,
            };
            match refusal.retry_in.filter(|wait| tries < RETRIES && *wait <= LONGEST_WAIT) {
                Some(wait) => {
                    tokio::time::sleep(wait.max(Duration::from_millis(250 << tries))).await
                }
                None => return Err(refusal.error),
            }
            tries += 1;
        }
    }

    async fn try_once(
        &self,
        client: &reqwest::Client,
        request: &Request<'_>,
        or_open: bool,
    ) -> std::result::Result<Option<Value>, Refusal> {
        let head = request.head;
        let state = |open| if request.pushed.is_some() { "all" } else { open };
        for page in 1..=MOST_PAGES {
            let mut url = self.url.clone();
            let own = format!("{}:{head}", self.owner);
            url.query_pairs_mut()
                .extend_pairs(match self.kind {
                    ForgeKind::Github => [("state", state("open")), ("head", &*own)],
                    ForgeKind::Gitlab => [("state", state("opened")), ("source_branch", head)],
                    ForgeKind::Gitea => [("state", state("open")), ("limit", "50")],
                })
                .extend_pairs((page > 1).then(|| ("page", page.to_string())));
            let (listed, has_more) = self.send(client.request(Method::GET, url)).await?;
            if let Some(found) =
                listed.as_array().into_iter().flatten().find(|it| is_the_same(it, request))
            {
                return Ok(Some(found.clone()));
            } else if !has_more {
                break;
            }
        }
        let open = client.request(Method::POST, self.url.clone()).json(&self.body(request));
        Ok(if or_open { Some(self.send(open).await?.0) } else { None })
    }

    fn body(&self, &Request { head, base, title, body, is_draft, .. }: &Request) -> Value {
        let (title, body) =
            (text::one_line(title, LONGEST_TITLE), text::head_and_tail(body, LONGEST_BODY));
        let marked = |mark| if is_draft { format!("{mark}: {title}") } else { title.clone() };
        match self.kind {
            ForgeKind::Github => {
                json!({"title": title, "body": body, "head": head, "base": base, "draft": is_draft})
            }
            ForgeKind::Gitea => {
                json!({"title": marked("WIP"), "body": body, "head": head, "base": base})
            }
            ForgeKind::Gitlab => {
                // GitLab obeys a line such as `/merge`. The backslash does not show in Markdown.
                let is_an_order = |line: &str| {
                    line.strip_prefix('/').is_some_and(|it| {
                        let word = it.split_whitespace().next().filter(|_| !it.starts_with(' '));
                        word.is_some_and(|word| {
                            word.chars().all(|c| c.is_ascii_alphabetic() || c == '_')
                        })
                    })
                };
                let lines = body
                    .trim_start()
                    .lines()
                    .map(|it| if is_an_order(it) { format!("\\{it}") } else { it.to_owned() });
                let description = lines.collect::<Vec<_>>().join("\n");
                json!({
                    "title": marked("Draft"),
                    "description": description,
                    "source_branch": head,
                    "target_branch": base,
                })
            }
        }
    }

    /// The reply, and whether there is another page.
    async fn send(
        &self,
        request: reqwest::RequestBuilder,
    ) -> std::result::Result<(Value, bool), Refusal> {
        let (name, value) = match self.kind {
            ForgeKind::Github => ("authorization", format!("Bearer {}", self.token)),
            ForgeKind::Gitlab => ("private-token", self.token.to_owned()),
            ForgeKind::Gitea => ("authorization", format!("token {}", self.token)),
        };
        let malformed = |_| Refusal {
            error: unusable(format!("{} is not a token", self.variable)),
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
        let broken = |error: reqwest::Error| {
            let message = format!(
                "cannot reach {}: {}",
                self.url.authority(),
                root_cause(&error.without_url())
            );
            Refusal {
                error: Error::new(message).of_kind(FaultKind::Network),
                retry_in: Some(Duration::ZERO),
            }
        };
        let response = request.header(name, value).timeout(TIMEOUT).send().await.map_err(broken)?;
        let (status, wait) = (response.status(), retry_after(response.headers()));
        let link = response.headers().get(LINK).and_then(|it| it.to_str().ok());
        let has_more = link.is_some_and(|it| it.contains("rel=\"next\""));
        let text = response.text().await.map_err(broken)?;
        match serde_json::from_str(&text) {
            Ok(reply) if status.is_success() => Ok((reply, has_more)),
            reply => Err(self.refusal(status, wait, reply.unwrap_or(text.into()))),
        }
    }

    fn refusal(&self, status: StatusCode, wait: Option<Duration>, reply: Value) -> Refusal {
        let details = reply["errors"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| it.get("message").unwrap_or(it));
        let said =
            [reply.get("message").unwrap_or(&reply)].into_iter().chain(details).map(value_text);
        let said = text::one_line(&said.collect::<Vec<_>>().join(": "), 400);
        let (error, soon) = (
            unusable(format!("the forge answered {}: {said}", status.as_u16())),
            Some(wait.unwrap_or_default()),
        );
        let rights =
            format!("check that {} is valid, and may write to {}", self.variable, self.url.path());
        let (error, retry_in) = match status.as_u16() {
            429 => (error.of_kind(FaultKind::RateLimit), soon),
            403 if wait.is_some() => (error.of_kind(FaultKind::RateLimit), soon),
            401 | 403 => (error.fix(rights).of_kind(FaultKind::Auth), None),
            404 => (error.fix(format!("{rights}, and that `base` is a branch there")), None),
            408 | 500.. => (error.of_kind(FaultKind::Network), soon),
            // Someone has just opened it, and the next look will find it.
            409 | 422 if said.contains("already exists") => (error, soon),
            _ => (error, None),
        };
        Refusal { error, retry_in }
    }
}

/// Not one from a fork's branch of the same name.
fn is_the_same(pull: &Value, &Request { head, base, pushed, .. }: &Request) -> bool {
    let is =
        |a: &Value, b: &Value, name: &str| a.as_str().or(b.as_str()).is_none_or(|it| it == name);
    let is_open = pull["state"].as_str().is_none_or(|it| it.starts_with("open"));
    let is_of_the_commit = pushed.is_some_and(|it| pull["head"]["sha"] == it || pull["sha"] == it);
    // A merged request's branch may have been deleted.
    (is_of_the_commit || (is_open && is(&pull["head"]["ref"], &pull["source_branch"], head)))
        && is(&pull["base"]["ref"], &pull["target_branch"], base)
        && pull["head"]["repo_id"] == pull["base"]["repo_id"]
        && pull["source_project_id"] == pull["target_project_id"]
}
