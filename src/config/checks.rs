//! Checks that can be made only after the configuration files are merged.

use std::collections::HashSet;

use super::layers::RULE;
use super::{Config, PromptRoute};
use crate::model::{Finding, Span, ToolSpec, is_secret_variable, text};

/// An error includes the word to point at in the source file.
type Checked<'a> = Result<(), (&'a str, Box<Finding>)>;

/// The word for an error that must quote no line, because the line holds a secret.
const NO_WORD: &str = "\0";

pub(super) fn check(config: &Config) -> Checked<'_> {
    check_providers(config)?;
    check_programs(config)?;
    check_plain_variables(config)?;
    check_repos(config)
}

fn error(message: String, fix: impl Into<String>) -> Box<Finding> {
    Box::new(Finding::error(RULE, Span::default(), message).fix(fix))
}

fn check_programs(config: &Config) -> Checked<'_> {
    for (name, server) in &config.mcp {
        if !ToolSpec::is_name(name) {
            let message = format!("`{name}` cannot be the start of a tool's name");
            return Err((name, error(message, "use only letters, digits, `_` and `-`")));
        }
        if server.command.is_some() == server.url.is_some() {
            let message = format!("the MCP server `{name}` needs either `command` or `url`");
            return Err((name, error(message, "give it exactly one of them")));
        }
    }
    for (name, agent) in &config.cli_agents {
        if agent.command.is_none() {
            let message = format!("the CLI agent `{name}` has no `command`");
            return Err((
                name,
                error(message, "name its program, and put the arguments in `args`"),
            ));
        }
        if agent.adapter.is_some() && agent.prompt.is_some_and(|it| it != PromptRoute::Stdin) {
            let message = format!("the CLI agent `{name}` takes its prompt on stdin");
            return Err((
                name,
                error(message, "remove `prompt`, or give your program another name"),
            ));
        }
    }
    let mut names = config.tools.iter().map(|tool| tool.name.as_str());
    let mut seen = HashSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => Err((name, error(format!("two tools are named `{name}`"), "rename one"))),
        None => Ok(()),
    }
}

/// Rejects a secret under `env`, because a run records its configuration.
fn check_plain_variables(config: &Config) -> Checked<'_> {
    let of_servers = config.mcp.values().flat_map(|server| &server.env);
    let mut all = of_servers.chain(config.cli_agents.values().flat_map(|agent| &agent.env));
    match all.find(|(name, value)| is_secret_variable(name, value)) {
        None => Ok(()),
        Some((name, _)) => Err((
            NO_WORD,
            error(
                format!("`env` in orchestra.yaml holds the secret {name}"),
                "keep it in the environment or in .env, and name it in `pass_env`",
            ),
        )),
    }
}

fn check_repos(config: &Config) -> Checked<'_> {
    let repos = &config.workspace.repos;
    if let Some(name) = repos.keys().find(|name| !ToolSpec::is_name(name)) {
        let message = format!("`{name}` cannot be the name of a repository");
        return Err((name, error(message, "use only letters, digits, `_` and `-`")));
    }
    match config.workspace.tools.keys().find(|name| !repos.contains_key(*name)) {
        None => Ok(()),
        Some(name) => {
            let fix = text::did_you_mean(name, repos.keys().map(String::as_str));
            let fix = fix.unwrap_or_else(|| "describe it under `workspace.repos`".to_owned());
            Err((name, error(format!("there is no repository `{name}`"), fix)))
        }
    }
}

fn check_providers(config: &Config) -> Checked<'_> {
    let named = &config.providers.named;
    let names = || named.keys().map(String::as_str);
    for (name, provider) in named {
        if provider.api.is_none() || provider.settings.api_base.is_none() {
            let others = named.iter().filter(|(other, it)| *other != name && it.api.is_some());
            let fix = text::did_you_mean(
                name,
                others.map(|(other, _)| other.as_str()).chain(["default"]),
            )
            .unwrap_or_else(|| "`api` is openai-chat, openai-responses or anthropic".to_owned());
            let message = format!("the provider `{name}` needs `api` and `settings.api_base`");
            return Err((name, error(message, fix)));
        }
    }
    let fallbacks = named.values().filter_map(|provider| provider.fallback.as_ref());
    match fallbacks.chain(&config.providers.default).find(|name| !named.contains_key(*name)) {
        None => Ok(()),
        Some(name) => {
            let fix = text::did_you_mean(name, names()).unwrap_or_else(|| {
                format!("the providers are {}", names().collect::<Vec<_>>().join(", "))
            });
            Err((name, error(format!("the provider `{name}` is unknown"), fix)))
        }
    }
}
