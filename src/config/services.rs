//! The servers that `orchestra.yaml` may name.

use serde::{Deserialize, Deserializer, Serialize};

use super::scalars::{address, checked};

/// With no `url`, nothing is mirrored, whatever a lower layer says.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Cxdb {
    /// Its HTTP API.
    #[serde(deserialize_with = "address")]
    pub url: Option<String>,
    /// Its binary protocol; by default port 9009 of the same host.
    #[serde(deserialize_with = "host_and_port")]
    pub binary: Option<String>,
}

fn host_and_port<'de, D: Deserializer<'de>>(d: D) -> Result<Option<String>, D::Error> {
    checked(d, |text| {
        let is_host = |host: &str| !host.is_empty() && !host.contains(['/', '@', ' ']);
        let parts = text.trim().rsplit_once(':');
        let is_right =
            parts.is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok());
        is_right.then(|| text.trim().to_owned()).ok_or("HOST:PORT, with no scheme")
    })
}
