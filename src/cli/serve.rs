//! `orchestra serve`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use clap::Args;
use serde_json::json;
use tokio::net::TcpListener;

use super::Terminal;
use super::run::shutdown_signal;
use crate::config::{BadInput, SERVER_TOKEN};
use crate::model::MIN_SECRET_BYTES;
use crate::server::{Guard, Server};
use crate::service::{Error, Service};

#[derive(Args)]
pub(super) struct ServeArgs {
    /// Listen on this port; 0 takes any that is free
    #[arg(long, value_name = "N", default_value_t = 7433)]
    port: u16,
    /// Listen on this address. There is no TLS: beyond loopback, use a tunnel or a proxy
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
    host: IpAddr,
    /// Answer to this host name too; repeat it for each
    #[arg(long, value_name = "NAME", value_parser = host_name)]
    allow_host: Vec<String>,
    /// Drive at most this many runs at once, and queue the rest
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    max_runs: u16,
    /// Hand new runs to workers, as `run --remote` does
    #[arg(long)]
    remote: bool,
}

fn host_name(text: &str) -> Result<String, &'static str> {
    let is_a_name =
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    is_a_name.then(|| text.to_owned()).ok_or("expected a name alone, with no scheme or port")
}

pub(super) async fn serve(
    mut service: Service,
    args: ServeArgs,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let env_token =
        std::env::var(SERVER_TOKEN).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
    if env_token.as_ref().is_some_and(|it| !it.chars().all(|c| c.is_ascii_graphic())) {
        return Err(BadInput::new(
            format!("{SERVER_TOKEN} cannot be sent in a header"),
            "use ASCII, with no spaces",
        )
        .into());
    }
    if env_token.as_ref().is_some_and(|it| it.len() < MIN_SECRET_BYTES) {
        let fix = format!("use at least {MIN_SECRET_BYTES} characters");
        return Err(
            BadInput::new(format!("{SERVER_TOKEN} is too short to keep secret"), fix).into()
        );
    }
    let token = env_token.clone().map_or_else(new_token, Ok)?;
    if args.remote {
        service.check_cluster().await?;
    }
    service.add_secret(token.clone());
    let requested = SocketAddr::new(args.host, args.port);
    let cannot_listen = |error| {
        BadInput::new(
            format!("cannot listen on {requested}: {error}"),
            "choose another --port or --host",
        )
    };
    let listener = TcpListener::bind(requested).await.map_err(cannot_listen)?;
    let (address, stop) = (listener.local_addr().map_err(cannot_listen)?, shutdown_signal()?);

    let (guard, log) = (Guard::new(token.clone(), address, args.allow_host), terminal.clone());
    let server = Server::start(service, guard, (args.max_runs.into(), args.remote), move |line| {
        log.say(&log.safe(line))
    })?;
    let browser_host =
        if args.host.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { args.host };
    let url = format!("http://{}", SocketAddr::new(browser_host, address.port()));
    if !args.host.is_loopback() {
        terminal.say(&format!(
            "warning: {address} is not loopback, and nothing is encrypted: whoever reads the \
             token can run commands as you"
        ));
    }
    // Do not print a token from the environment: it is the user's secret, and stdout may be logged.
    match (terminal.json, env_token) {
        (true, env_token) => {
            terminal.print_json(&json!({"url": url, "token": env_token.is_none().then_some(token)}))
        }
        (false, Some(_)) => {
            terminal.print(&format!("open   {url}/\ntoken  that of {SERVER_TOKEN}"))
        }
        (false, None) => terminal.print(&format!("open   {url}/?token={token}\ntoken  {token}")),
    };
    server.serve(listener, stop).await;
    Ok(0)
}

fn new_token() -> Result<String, BadInput> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| {
        BadInput::new(format!("cannot make a token: {error}"), format!("set {SERVER_TOKEN}"))
    })?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
