//! Brings a run's context in CXDB up to date with the store.
//!
//! The context has one turn for each record, so its length says where to continue. Orchestra stores
//! no cursor, so the export also recovers after CXDB has lost its data.

use std::time::Duration;

use reqwest::Url;
use serde_json::Value;

use super::types::{self, TurnEncoder};
use super::wire::{BinaryClient, ContextHead};
use crate::config::Config;
use crate::llm::{http_client, root_cause};
use crate::model::{RunId, text};
use crate::store::{Head, Store};
use crate::timer;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const BINARY_PORT: u16 = 9009;

pub(crate) struct CxdbTarget {
    url: Url,
    binary: String,
}

impl CxdbTarget {
    pub fn of(config: &Config) -> Option<Self> {
        let cxdb = config.cxdb.as_ref()?;
        let url = Url::parse(&format!("{}/", cxdb.url.as_ref()?.trim_end_matches('/'))).ok()?;
        let binary =
            cxdb.binary.clone().or_else(|| Some(format!("{}:{BINARY_PORT}", url.host_str()?)))?;
        Some(Self { url, binary })
    }
}

pub(super) struct CxdbSession<'a> {
    target: &'a CxdbTarget,
    store: &'a Store,
    run: &'a RunId,
    /// Called whenever the export makes progress, which shows that CXDB is not silent.
    on_progress: &'a dyn Fn(),
    connection: BinaryClient,
    pub tip: ContextHead,
    encoder: TurnEncoder,
    /// The last record that was read from the store.
    read: Head,
}

async fn with_timeout<T, E: std::error::Error + 'static>(
    address: &str,
    on_progress: &dyn Fn(),
    request: impl Future<Output = Result<T, E>>,
) -> Result<T, String> {
    match timer::timeout(REQUEST_TIMEOUT, request).await {
        Ok(Ok(reply)) => {
            on_progress();
            Ok(reply)
        }
        Ok(Err(error)) => Err(format!("CXDB at {address}: {}", root_cause(&error))),
        Err(_) => {
            Err(format!("CXDB at {address}: no answer in {}", text::duration(REQUEST_TIMEOUT)))
        }
    }
}

impl<'a> CxdbSession<'a> {
    pub async fn open(
        target: &'a CxdbTarget,
        store: &'a Store,
        run: &'a RunId,
        on_progress: &'a dyn Fn(),
    ) -> Result<Self, String> {
        let CxdbTarget { url, binary } = target;
        let mut connection = with_timeout(binary, on_progress, BinaryClient::open(binary)).await?;
        let mut tips = Vec::new();
        for context in register_types_and_find_contexts(url, run, on_progress).await? {
            tips.push(with_timeout(binary, on_progress, connection.head_of(context)).await?);
        }
        let tip = match tips.into_iter().max_by_key(|tip| tip.length) {
            Some(tip) => tip,
            None => with_timeout(binary, on_progress, connection.create_context()).await?,
        };
        let (encoder, read) = Default::default();
        Ok(Self { target, store, run, on_progress, connection, tip, encoder, read })
    }

    /// Appends records until the store has no more. Stopping earlier could move CXDB's head back,
    /// because the head is the latest append even if another writer was further ahead.
    pub async fn catch_up(&mut self) -> Result<(), String> {
        let heads = |read| self.store.heads(self.run, read).map_err(|error| error.to_string());
        while let new @ [_, ..] = &*heads(self.read)? {
            let (sent, unsent) =
                new.split_at(new.partition_point(|it| it.number <= self.tip.length));
            let seen = self.store.read_at(sent, |records| {
                for record in &records {
                    self.encoder.observe(record);
                }
                // Reading the store must not count as silence from CXDB.
                (self.on_progress)();
            });
            seen.map_err(|error| error.to_string())?;
            self.read = sent.last().copied().unwrap_or(self.read);
            for &head in unsent {
                let record = self.store.record_at(head).map_err(|error| error.to_string())?;
                self.encoder.observe(&record);
                if record.seq > self.tip.length {
                    let (kind, payload) = self.encoder.encode(self.run, &record);
                    let key = format!("{}:{}", self.run, record.seq);
                    let append =
                        self.connection.append(self.tip, (&kind, types::VERSION), &payload, &key);
                    self.tip = with_timeout(&self.target.binary, self.on_progress, append).await?;
                }
                self.read = head;
            }
        }
        Ok(())
    }
}

/// Registers the types, and returns the contexts that carry the run's label.
async fn register_types_and_find_contexts(
    url: &Url,
    run: &RunId,
    on_progress: &dyn Fn(),
) -> Result<Vec<u64>, String> {
    let client = http_client(url)?;
    let at = |path: &str| url.join(path).map_err(|error| error.to_string());
    let fetch = async |request: reqwest::RequestBuilder| {
        let reply = async {
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.text().await?))
        };
        match with_timeout(url.as_str(), on_progress, reply).await? {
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
