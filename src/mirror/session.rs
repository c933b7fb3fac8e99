//! Brings one run's context in CXDB up to the store.
//!
//! The context has one turn for each of the run's, so its length says where to go on. Nothing is
//! remembered on this side, and so nothing is wrong after CXDB has lost its data.

use std::time::Duration;

use reqwest::Url;
use serde_json::Value;

use super::types::{self, Encoder};
use super::wire::{Connection, Tip};
use crate::config::Config;
use crate::llm::{http_client, root_cause};
use crate::model::{RunId, text};
use crate::store::{Head, Store};

const PATIENCE: Duration = Duration::from_secs(15);
const BINARY_PORT: u16 = 9009;

pub(crate) struct Target {
    url: Url,
    binary: String,
}

impl Target {
    pub fn of(config: &Config) -> Option<Self> {
        let cxdb = config.cxdb.as_ref()?;
        let url = Url::parse(&format!("{}/", cxdb.url.as_ref()?.trim_end_matches('/'))).ok()?;
        let binary =
            cxdb.binary.clone().or_else(|| Some(format!("{}:{BINARY_PORT}", url.host_str()?)))?;
        Some(Self { url, binary })
    }
}

pub(super) struct Session<'a> {
    target: &'a Target,
    store: &'a Store,
    run: &'a RunId,
    /// Called whenever CXDB has answered.
    heard: &'a dyn Fn(),
    connection: Connection,
    pub tip: Tip,
    encoder: Encoder,
    read: Head,
}

async fn patiently<T, E: std::error::Error + 'static>(
    place: &str,
    heard: &dyn Fn(),
    request: impl Future<Output = Result<T, E>>,
) -> Result<T, String> {
    match tokio::time::timeout(PATIENCE, request).await {
        Ok(Ok(reply)) => {
            heard();
            Ok(reply)
        }
        Ok(Err(error)) => Err(format!("CXDB at {place}: {}", root_cause(&error))),
        Err(_) => Err(format!("CXDB at {place}: no answer in {}", text::duration(PATIENCE))),
    }
}

impl<'a> Session<'a> {
    pub async fn open(
        target: &'a Target,
        store: &'a Store,
        run: &'a RunId,
        heard: &'a dyn Fn(),
    ) -> Result<Self, String> {
        let Target { url, binary } = target;
        let mut connection = patiently(binary, heard, Connection::open(binary)).await?;
        let mut tips = Vec::new();
        for context in register_and_seek(url, run, heard).await? {
            tips.push(patiently(binary, heard, connection.tip_of(context)).await?);
        }
        let tip = match tips.into_iter().max_by_key(|tip| tip.length) {
            Some(tip) => tip,
            None => patiently(binary, heard, connection.create_context()).await?,
        };
        let (encoder, read) = Default::default();
        Ok(Self { target, store, run, heard, connection, tip, encoder, read })
    }

    /// Until the store has no more, because CXDB's head is the last append, even if another writer was ahead.
    pub async fn catch_up(&mut self) -> Result<(), String> {
        let heads = |read| self.store.heads(self.run, read).map_err(|error| error.to_string());
        while let new @ [_, ..] = &*heads(self.read)? {
            let (sent, unsent) =
                new.split_at(new.partition_point(|it| it.number <= self.tip.length));
            let seen = self.store.read_at(sent, |turns| {
                turns.iter().for_each(|turn| self.encoder.see(turn));
                // The time that this takes is not CXDB's.
                (self.heard)();
            });
            seen.map_err(|error| error.to_string())?;
            self.read = sent.last().copied().unwrap_or(self.read);
            for &head in unsent {
                let turn = self.store.turn_at(head).map_err(|error| error.to_string())?;
                self.encoder.see(&turn);
                if turn.number > self.tip.length {
                    let (kind, payload) = self.encoder.encode(self.run, &turn);
                    let key = format!("{}:{}", self.run, turn.number);
                    let append =
                        self.connection.append(self.tip, (&kind, types::VERSION), &payload, &key);
                    self.tip = patiently(&self.target.binary, self.heard, append).await?;
                }
                self.read = head;
            }
        }
        Ok(())
    }
}

/// Registers the types, and returns the contexts that carry the run's label.
async fn register_and_seek(url: &Url, run: &RunId, heard: &dyn Fn()) -> Result<Vec<u64>, String> {
    let client = http_client(url)?;
    let at = |path: &str| url.join(path).map_err(|error| error.to_string());
    let fetch = async |request: reqwest::RequestBuilder| {
        let reply = async {
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.text().await?))
        };
        match patiently(url.as_str(), heard, reply).await? {
            (status, body) if status.is_success() => Ok(body),
            (status, body) => {
                Err(format!("CXDB at {url}: {status}: {}", text::one_line(&body, 200)))
            }
        }
    };
    let register = client.put(at(&format!("v1/registry/bundles/{}", types::BUNDLE))?);
    fetch(register.header("content-type", "application/json").body(types::bundle())).await?;
    let mut search = at("v1/contexts/search")?;
    search.query_pairs_mut().append_pair("q", &format!("label = \"{}\"", types::label(run)));
    let found: Value = serde_json::from_str(&fetch(client.get(search)).await?).unwrap_or_default();
    let contexts = found["contexts"]
        .as_array()
        .ok_or_else(|| format!("{url} does not answer as CXDB does"))?;
    Ok(contexts.iter().filter_map(|it| it["context_id"].as_str()?.parse().ok()).collect())
}
