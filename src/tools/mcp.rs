//! Tools from MCP servers, over stdio or streamable HTTP.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rmcp::model::{CallToolRequestParams, CallToolResult, ProtocolVersion};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, RunningService, serve_client_with_lifecycle,
};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::commands::DEFAULT_TIMEOUT;
use super::{Entry, Failure, Runner, Workbench};
use crate::config::{BadInput, Environment, Keys, McpServer};
use crate::llm::{http_client, root_cause};
use crate::model::{ToolSpec, text};
use crate::process::{Job, Program, Server, Supervisor};

/// Long enough for `npx` to fetch a server.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const MOST_PAGES: usize = 100;

pub(crate) struct McpClient {
    pub name: String,
    settings: McpServer,
    token: Option<String>,
    environment: Environment,
    cwd: PathBuf,
    supervisor: Arc<Supervisor>,
    connection: Mutex<Option<Connection>>,
}

struct Connection {
    service: RunningService<RoleClient, ()>,
    process: Option<Server>,
}

impl Connection {
    /// Returns its last words, if it is a process and had any.
    async fn close(mut self) -> Option<String> {
        let _ = self.service.close_with_timeout(CLOSE_TIMEOUT).await;
        last_words(self.process).await
    }
}

async fn last_words(process: Option<Server>) -> Option<String> {
    let stderr = process?.end().await;
    Some(text::last_line(&stderr))
        .filter(|line| !line.is_empty())
        .map(|line| format!("it said: {line}"))
}

/// Without the names of `rmcp`'s own types, which its messages hold.
fn in_plain_words(error: &DynamicTransportError) -> String {
    match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => root_cause(error),
        Some(StreamableHttpError::AuthRequired(_)) => {
            "it wants a token; set `token_env`".to_owned()
        }
        _ => match text::one_line(&root_cause(&*error.error), 200) {
            why if why.contains("HTTP 401") => "it answered 401; check `token_env`".to_owned(),
            why => why,
        },
    }
}

impl McpClient {
    pub fn new(
        (name, settings): (&String, &McpServer),
        keys: &Keys,
        cwd: PathBuf,
        supervisor: Arc<Supervisor>,
    ) -> Result<Self, BadInput> {
        let token = settings.token_env.as_ref().map(|variable| {
            let message = format!("the MCP server `{name}` needs {variable}, which is not set");
            keys.get(variable)
                .ok_or_else(|| BadInput::new(message, "set it, in the environment or in .env"))
        });
        Ok(Self {
            name: name.clone(),
            settings: settings.clone(),
            token: token.transpose()?.map(str::to_owned),
            environment: keys.guarded_environment(&settings.pass_env, &settings.env),
            cwd,
            supervisor,
            connection: Mutex::new(None),
        })
    }

    pub async fn close(&self) -> Option<String> {
        self.connection.lock().await.take()?.close().await
    }

    /// A server that has gone away is started again.
    async fn peer(&self) -> Result<Peer<RoleClient>, String> {
        let mut slot = self.connection.lock().await;
        if let Some(broken) = slot.take_if(|it| it.service.is_transport_closed()) {
            broken.close().await;
        }
        let connection = match slot.take() {
            Some(connection) => connection,
            // Nearly every server takes the handshake, and only the newest demand its successor.
            None => match self.connect(ClientLifecycleMode::Initialize).await {
                Ok(connection) => connection,
                Err((why, false)) => return Err(why),
                Err((why, true)) => {
                    let preferred_versions = vec![ProtocolVersion::LATEST];
                    self.connect(ClientLifecycleMode::Discover { preferred_versions })
                        .await
                        .or(Err(why))?
                }
            },
        };
        Ok(slot.insert(connection).service.peer().clone())
    }

    /// The error says whether the server answered, with a refusal.
    async fn connect(&self, mode: ClientLifecycleMode) -> Result<Connection, (String, bool)> {
        let patience = self.timeout().min(START_TIMEOUT);
        let (greeting, process) = match (&self.settings.url, &self.settings.command) {
            (Some(url), _) => {
                let parsed =
                    reqwest::Url::parse(url).map_err(|error| (error.to_string(), false))?;
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                config.auth_header.clone_from(&self.token);
                let client = http_client(&parsed).map_err(|why| (why, false))?;
                let transport = StreamableHttpClientTransport::with_client(client, config);
                (
                    tokio::time::timeout(
                        patience,
                        serve_client_with_lifecycle((), transport, mode),
                    )
                    .await,
                    None,
                )
            }
            (None, command) => {
                let command = command.as_deref().unwrap_or_default();
                let job = Job::new(
                    Program::Command(command, &self.settings.args),
                    &self.cwd,
                    &self.environment,
                );
                let started = Server::start(&self.supervisor, &job);
                let (process, pipes) =
                    started.map_err(|it| (format!("cannot run `{command}`: {it}"), false))?;
                (
                    tokio::time::timeout(patience, serve_client_with_lifecycle((), pipes, mode))
                        .await,
                    Some(process),
                )
            }
        };
        let (why, has_refused) = match greeting {
            Ok(Ok(service)) => return Ok(Connection { service, process }),
            Ok(Err(ClientInitializeError::TransportError { error, .. })) => {
                (in_plain_words(&error), process.is_none())
            }
            Ok(Err(error)) => {
                let is_refusal = matches!(error, ClientInitializeError::JsonRpcError(_));
                (root_cause(&error), is_refusal || process.is_none())
            }
            Err(_) => (format!("it had not answered after {}", text::duration(patience)), false),
        };
        Err((last_words(process).await.unwrap_or(why), has_refused))
    }

    fn timeout(&self) -> Duration {
        self.settings.timeout.map_or(DEFAULT_TIMEOUT, Duration::from)
    }
}

pub(super) async fn entries(client: &Arc<McpClient>) -> Result<Vec<Entry>, BadInput> {
    let server = &client.name;
    let unusable = |why: String| {
        let message =
            format!("cannot use the MCP server `{server}`: {}", text::one_line(&why, 400));
        BadInput::new(
            message,
            format!("check `mcp.{server}` in orchestra.yaml, or list `tools` without it"),
        )
    };
    let peer = client.peer().await.map_err(unusable)?;
    let listing = peer.list_all_tools_with_max_pages(MOST_PAGES);
    let listing = tokio::time::timeout(client.timeout().min(START_TIMEOUT), listing).await;
    let listing = listing.map_err(|_| unusable("it does not list its tools".to_owned()))?;
    let tools =
        listing.map_err(|error| unusable(root_cause(&error)))?.items.into_iter().map(|tool| {
            let mut parameters = Value::from((*tool.input_schema).clone());
            // Some providers refuse an object without them.
            if parameters["properties"].is_null() {
                parameters["properties"] = json!({});
            }
            let description = tool.description.unwrap_or_else(|| tool.name.clone());
            let spec = ToolSpec::new(qualified(server, &tool.name), description, parameters);
            let is_read_only = tool.annotations.is_some_and(|it| it.read_only_hint == Some(true));
            Entry::new(
                ToolSpec { is_read_only, ..spec },
                Remote { client: client.clone(), name: tool.name.into() },
            )
        });
    Ok(tools.collect())
}

/// `SERVER__TOOL`, in the characters and the length that every provider takes.
fn qualified(server: &str, tool: &str) -> String {
    let mut name = format!("{server}__{}", tool.replace(|c| !ToolSpec::is_name_character(c), "_"));
    if name.len() > ToolSpec::LONGEST_NAME {
        name.truncate(ToolSpec::LONGEST_NAME - 8);
        name.push_str(&blake3::hash(tool.as_bytes()).to_hex()[..8]);
    }
    name
}

struct Remote {
    client: Arc<McpClient>,
    name: String,
}

#[async_trait]
impl Runner for Remote {
    async fn run(&self, arguments: Value, bench: &Workbench, _: &str) -> Result<String, Failure> {
        let mut request = CallToolRequestParams::new(self.name.clone());
        request.arguments = arguments.as_object().cloned();
        let call = async {
            let (peer, limit) = (self.client.peer().await?, self.client.timeout());
            let why = match tokio::time::timeout(limit, peer.call_tool(request)).await {
                Ok(Ok(result)) => return Ok(result),
                Ok(Err(ServiceError::TransportClosed)) => "it has gone away".to_owned(),
                Ok(Err(ServiceError::TransportSend(error))) => in_plain_words(&error),
                Ok(Err(error)) => return Err(root_cause(&error)),
                Err(_) => format!("no answer after {}", text::duration(limit)),
            };
            // One that is stuck would keep every later call waiting too.
            Err([why].into_iter().chain(self.client.close().await).collect::<Vec<_>>().join("; "))
        };
        let ended = bench.folder.cancel.run_until_cancelled(call).await.ok_or(Failure::Stopped)?;
        let result =
            ended.map_err(|why| format!("The MCP server `{}` failed: {why}", self.client.name))?;
        if result.is_error == Some(true) { Err(words(&result).into()) } else { Ok(words(&result)) }
    }
}

/// Only text can go to a model.
fn words(result: &CallToolResult) -> String {
    let parts = result.content.iter().map(|block| {
        let block = serde_json::to_value(block).unwrap_or_default();
        let text = [&block["text"], &block["resource"]["text"], &block["uri"]]
            .into_iter()
            .find_map(Value::as_str);
        text.map_or_else(
            || format!("[{} left out]", block["type"].as_str().unwrap_or("data")),
            str::to_owned,
        )
    });
    match &result.structured_content {
        Some(data) if result.content.is_empty() => data.to_string(),
        _ => parts.collect::<Vec<_>>().join("\n"),
    }
}
