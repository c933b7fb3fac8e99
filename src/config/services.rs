//! The sections of `orchestra.yaml` that describe servers: CXDB, PostgreSQL and Temporal.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

use super::scalars::{Seconds, address, checked, duration, variable};

/// The `cxdb` section. With no `url`, mirroring is off, even if an overridden file turns it on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Cxdb {
    /// The address of CXDB's HTTP API.
    #[serde(deserialize_with = "address")]
    pub url: Option<String>,
    /// The address of CXDB's binary protocol. The default is port 9009 of the same host.
    #[serde(deserialize_with = "host_and_port")]
    pub binary: Option<String>,
}

/// The store and the Temporal server. These settings belong to a machine, so runs do not record
/// them.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Services {
    pub store: Option<StoreSection>,
    pub temporal: Option<TemporalSection>,
}

impl Services {
    pub fn or(self, base: Self) -> Self {
        Self { store: self.store.or(base.store), temporal: self.temporal.or(base.temporal) }
    }

    pub fn store_url(&self) -> Option<&str> {
        self.store.as_ref()?.url.as_deref()
    }

    /// The password in the store's address, for redaction. Its delimiters are included, because the
    /// password alone may be a common word.
    pub fn secrets(&self) -> Vec<String> {
        let Some(url) = self.store_url().and_then(|it| reqwest::Url::parse(it).ok()) else {
            return Vec::new();
        };
        let pairs =
            url.query().unwrap_or_default().split('&').filter(|it| it.starts_with("password="));
        pairs.map(str::to_owned).chain(url.password().map(|it| format!(":{it}@"))).collect()
    }
}

/// With no `url`, the store is the file in `ORCHESTRA_HOME`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StoreSection {
    #[serde(deserialize_with = "postgres_address")]
    pub url: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TemporalSection {
    #[serde(deserialize_with = "host_and_port")]
    address: Option<String>,
    pub namespace: String,
    pub task_queue: String,
    #[serde(deserialize_with = "duration")]
    heartbeat_timeout: Option<Seconds>,
    pub tls: bool,
    /// A PEM file of certificates to trust in place of the system's.
    pub ca_file: Option<PathBuf>,
    #[serde(deserialize_with = "variable")]
    pub api_key_env: Option<String>,
}

impl Default for TemporalSection {
    fn default() -> Self {
        let (address, heartbeat_timeout, tls, ca_file, api_key_env) = Default::default();
        let (namespace, task_queue) = ("default".to_owned(), "orchestra".to_owned());
        Self { address, namespace, task_queue, heartbeat_timeout, tls, ca_file, api_key_env }
    }
}

#[cfg_attr(not(feature = "cluster"), expect(dead_code))]
impl TemporalSection {
    pub fn address(&self) -> &str {
        self.address.as_deref().unwrap_or("127.0.0.1:7233")
    }

    /// How long a worker may be silent before its runs go to others.
    pub fn heartbeat_timeout(&self) -> Duration {
        self.heartbeat_timeout
            .map_or(Duration::from_secs(30), Duration::from)
            .clamp(Duration::from_secs(1), Duration::from_secs(86_400))
    }
}

fn postgres_address<'de, D: Deserializer<'de>>(d: D) -> Result<Option<String>, D::Error> {
    checked(d, |text| {
        let url = reqwest::Url::parse(text)
            .ok()
            .filter(|it| ["postgres", "postgresql"].contains(&it.scheme()));
        url.map(String::from).ok_or("postgres://USER@HOST/DATABASE")
    })
}

fn host_and_port<'de, D: Deserializer<'de>>(d: D) -> Result<Option<String>, D::Error> {
    checked(d, |text| {
        let is_host = |host: &str| !host.is_empty() && !host.contains(['/', '@', ' ']);
        let parts = text.trim().rsplit_once(':');
        let is_valid =
            parts.is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok());
        is_valid.then(|| text.trim().to_owned()).ok_or("HOST:PORT, with no scheme")
    })
}

#[test]
fn a_password_is_a_secret_in_either_place() {
    let store = StoreSection { url: Some("postgres://u:one@host/db?password=two".to_owned()) };
    assert_eq!(
        Services { store: Some(store), temporal: None }.secrets(),
        ["password=two", ":one@"]
    );
}
