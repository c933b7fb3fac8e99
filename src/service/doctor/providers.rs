//! Checks that each provider that a run may use has its key and can be reached.

use futures_util::future::join_all;

use super::Check;
use crate::config::{Config, Keys, Resolver};
use crate::llm::probe;
use crate::model::{BackendKind, ModelChoice};

/// Checks the default provider, the fallbacks, those whose key is set, and those the user added.
pub(super) async fn providers(config: &Config, keys: &Keys, is_offline: bool) -> Vec<Check> {
    let (resolver, named) = (Resolver { config, keys }, &config.providers.named);
    let default = config.providers.default.clone().or_else(|| resolver.keyed_provider());
    let is_in_use = |name: &String| match &named[name].settings.api_key_env {
        _ if default.as_ref() == Some(name)
            || named.values().any(|it| it.fallback.as_ref() == Some(name)) =>
        {
            true
        }
        Some(variable) => keys.get(variable).is_some(),
        None => name != "ollama",
    };
    let checks = named.keys().filter(|name| is_in_use(name)).map(async |name| {
        provider(&resolver, name, is_offline)
            .await
            .required_if(default.as_ref().is_none_or(|it| it == name))
    });
    let mut checks = join_all(checks).await;
    if default.is_none() {
        let variables: Vec<_> =
            named.values().filter_map(|it| it.settings.api_key_env.as_deref()).collect();
        let fix = format!(
            "set one of {}, in the environment or in .env;\nor name a provider that needs none, \
             such as ollama, as `providers.default`",
            variables.join(", ")
        );
        let check = Check::problem(
            "keys",
            "no provider's key is set, and `providers.default` names none",
            fix,
        );
        checks.insert(0, check.required_if(config.backend != Some(BackendKind::Cli)));
    }
    checks
}

async fn provider(resolver: &Resolver<'_>, name: &str, is_offline: bool) -> Check {
    let (title, choice) = (
        format!("provider {name}"),
        ModelChoice { provider: Some(name.to_owned()), ..ModelChoice::default() },
    );
    let endpoint = match resolver.endpoints(&choice, None, &mut Vec::new()) {
        Ok((endpoint, _)) => endpoint,
        Err(bad) => {
            let variable = resolver
                .config
                .providers
                .named
                .get(name)
                .and_then(|it| it.settings.api_key_env.as_ref());
            return match variable.filter(|it| resolver.keys.get(it).is_none()) {
                Some(it) => Check::problem(
                    &title,
                    format!("`{name}` needs {it}, which is not set"),
                    format!("set {it} in the environment, or in .env"),
                ),
                None => Check::from_bad_input(&title, bad),
            };
        }
    };
    let (base, variable) = (&endpoint.api_base, endpoint.key_variable.as_deref());
    let key = variable.map_or("it needs no key".to_owned(), |it| format!("{it} is set"));
    if is_offline {
        return Check::ok(&title, format!("{key}; {base} was not tried"));
    }
    let address = format!("check `providers.{name}.settings.api_base`");
    match probe(&endpoint).await {
        Ok(200..300) => Check::ok(&title, format!("{key}, and {base} answers")),
        Ok(status @ (400 | 401 | 403)) => {
            let fix = variable
                .map_or("name its key's variable in `api_key_env`".to_owned(), |it| {
                    format!("put a valid key in {it}")
                });
            Check::problem(&title, format!("{base} refuses the key ({status})"), fix)
        }
        Ok(status) => Check::problem(
            &title,
            format!("{base} answers {status} when asked for its models"),
            format!("if runs fail too, {address}"),
        )
        .required_if(status >= 500),
        Err(why) => Check::problem(
            &title,
            format!("{base} cannot be reached: {why}"),
            format!("{address}, and that its server is running"),
        ),
    }
}
