//! Asks a provider for its list of models, which costs nothing, to learn whether it can be used.

use std::time::Duration;

use reqwest::Url;

use super::{http_client, protocol, root_cause};
use crate::config::{Api, Endpoint};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The HTTP status, or else why there was none.
pub(crate) async fn probe(endpoint: &Endpoint) -> Result<u16, String> {
    let mut url = Url::parse(&endpoint.api_base).map_err(|error| error.to_string())?;
    let base = url.path().trim_end_matches('/').to_owned();
    let path = match endpoint.api {
        Api::Anthropic if !base.ends_with("/v1") => "/v1/models",
        // Its list of models needs no key, and so would not test one.
        _ if endpoint.is_openrouter() => "/key",
        _ => "/models",
    };
    url.set_path(&format!("{base}{path}"));
    let headers = protocol(endpoint.api).headers(endpoint.key.as_deref());
    let request = http_client(&url)?.get(url).timeout(TIMEOUT);
    let request =
        headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
    request
        .send()
        .await
        .map(|it| it.status().as_u16())
        .map_err(|error| root_cause(&error.without_url()))
}
