//! Checks that a provider can be used, by requesting its list of models, which is free.

use std::time::Duration;

use reqwest::Url;

use super::{http_client, protocol, root_cause};
use crate::config::Endpoint;
use crate::timer;

const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn default_path(endpoint: &Endpoint) -> &'static str {
    // OpenRouter lists its models without a key, so that route would not test the key.
    if endpoint.is_openrouter() { "/key" } else { "/models" }
}

/// Returns the HTTP status, or the reason why there was no response.
pub(crate) async fn probe(endpoint: &Endpoint) -> Result<u16, String> {
    let mut url = Url::parse(&endpoint.api_base).map_err(|error| error.to_string())?;
    let base = url.path().trim_end_matches('/').to_owned();
    let protocol = protocol(endpoint.api);
    url.set_path(&format!("{base}{}", protocol.probe_path(endpoint, &base)));
    let mut request = http_client(&url)?.get(url);
    for (name, value) in protocol.headers(endpoint.key.as_deref()) {
        request = request.header(name, value);
    }
    timer::timeout(TIMEOUT, request.send())
        .await
        .map_err(|_| "operation timed out".to_owned())?
        .map(|response| response.status().as_u16())
        .map_err(|error| root_cause(&error.without_url()))
}
