//! Tools from MCP servers, over stdio or streamable HTTP. A stdio server has one process for each
//! tree that calls it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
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
use super::{CallFailure, ToolEntry, ToolRunner, ToolRuntime, mcp_arguments};
use crate::config::{BadInput, ChildVariables, Keys, McpServer};
use crate::llm::{http_client, root_cause};
use crate::model::{Setup, ToolSpec, text};
use crate::process::{Job, Program, ServerProcess, Supervisor};
use crate::timer;

/// Long enough for `npx` to fetch a server.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_TOOL_LIST_PAGES: usize = 100;

pub(crate) struct McpClient {
    pub name: String,
    settings: McpServer,
    token: Option<String>,
    environment: ChildVariables,
    /// The folder that the user started the run in.
    project: PathBuf,
    supervisor: Arc<Supervisor>,
    /// Serves the run's own tree, and every tree if the server is reached over HTTP.
    root: Arc<Session>,
    /// The sessions of isolated parallel branches and items, by working folder.
    others: std::sync::Mutex<HashMap<PathBuf, Arc<Session>>>,
}

/// The use of a server from one tree.
struct Session {
    cwd: PathBuf,
    connection: Mutex<Option<Connection>>,
}

impl Session {
    fn new(cwd: PathBuf) -> Arc<Self> {
        Arc::new(Self { cwd, connection: Mutex::new(None) })
    }

    /// Holds the lock throughout, so that a second caller waits until the process has ended.
    async fn close(&self) -> Option<String> {
        let mut slot = self.connection.lock().await;
        slot.take()?.close().await
    }
}

struct Connection {
    service: RunningService<RoleClient, ()>,
    process: Option<ServerProcess>,
}

impl Connection {
    /// Returns the last line that the server wrote to stderr, if it is a process.
    async fn close(mut self) -> Option<String> {
        let _ = self.service.close_with_timeout(CLOSE_TIMEOUT).await;
        last_stderr_line(self.process).await
    }
}

async fn last_stderr_line(process: Option<ServerProcess>) -> Option<String> {
    let stderr = process?.end().await;
    Some(text::last_line(&stderr))
        .filter(|line| !line.is_empty())
        .map(|line| format!("it said: {line}"))
}

/// Describes the error without the type names that `rmcp` puts in its own messages.
fn describe_transport_error(error: &DynamicTransportError) -> String {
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
        setup: &Setup,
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
            environment: keys.agent_environment(&settings.pass_env, &settings.env),
            project: setup.workdir.clone(),
            supervisor,
            root: Session::new(setup.step_workdir()),
            others: Default::default(),
        })
    }

    pub async fn close(&self) {
        let mut sessions = vec![self.root.clone()];
        sessions.extend(self.others().values().cloned());
        join_all(sessions.iter().map(|session| session.close())).await;
    }

    fn others(&self) -> MutexGuard<'_, HashMap<PathBuf, Arc<Session>>> {
        self.others.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The session of the step's tree. A new one is closed when that tree is retired.
    fn session_for(self: &Arc<Self>, runtime: &ToolRuntime) -> Arc<Session> {
        let cwd = &runtime.folder.workspace;
        if self.settings.url.is_some() || *cwd == self.root.cwd {
            return self.root.clone();
        }
        let mut others = self.others();
        if let Some(session) = others.get(cwd) {
            return session.clone();
        }
        let session = Session::new(cwd.clone());
        others.insert(cwd.clone(), session.clone());
        let (client, own, retired) = (self.clone(), session.clone(), runtime.tree_retired.clone());
        tokio::spawn(async move {
            retired.cancelled().await;
            own.close().await;
            client.others().remove(&own.cwd);
        });
        session
    }

    /// Connects if need be. A server that has exited is started again.
    async fn peer(&self, session: &Session) -> Result<Peer<RoleClient>, String> {
        let mut slot = session.connection.lock().await;
        if let Some(broken) = slot.take_if(|it| it.service.is_transport_closed()) {
            broken.close().await;
        }
        let connection = match slot.take() {
            Some(connection) => connection,
            // Nearly every server accepts `initialize`. Only the newest require `discover` instead.
            None => match self.connect(&session.cwd, ClientLifecycleMode::Initialize).await {
                Ok(connection) => connection,
                Err((why, false)) => return Err(why),
                Err((why, true)) => {
                    let preferred_versions = vec![ProtocolVersion::LATEST];
                    self.connect(&session.cwd, ClientLifecycleMode::Discover { preferred_versions })
                        .await
                        .or(Err(why))?
                }
            },
        };
        Ok(slot.insert(connection).service.peer().clone())
    }

    /// An error holds its reason, and whether the server answered by refusing the handshake.
    async fn connect(
        &self,
        cwd: &Path,
        mode: ClientLifecycleMode,
    ) -> Result<Connection, (String, bool)> {
        let start_timeout = self.timeout().min(START_TIMEOUT);
        let (handshake, process) = match (&self.settings.url, &self.settings.command) {
            (Some(url), _) => {
                let parsed =
                    reqwest::Url::parse(url).map_err(|error| (error.to_string(), false))?;
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                config.auth_header.clone_from(&self.token);
                let client = http_client(&parsed).map_err(|why| (why, false))?;
                let transport = StreamableHttpClientTransport::with_client(client, config);
                (
                    timer::timeout(start_timeout, serve_client_with_lifecycle((), transport, mode))
                        .await,
                    None,
                )
            }
            (None, command) => {
                let command = command.as_deref().unwrap_or_default();
                let arguments = mcp_arguments::for_tree(&self.settings.args, cwd, &self.project);
                let job = Job::new(Program::Command(command, &arguments), cwd, &self.environment);
                let started = ServerProcess::start(&self.supervisor, &job);
                let (process, pipes) =
                    started.map_err(|it| (format!("cannot run `{command}`: {it}"), false))?;
                (
                    timer::timeout(start_timeout, serve_client_with_lifecycle((), pipes, mode))
                        .await,
                    Some(process),
                )
            }
        };
        let (why, has_refused) = match handshake {
            Ok(Ok(service)) => return Ok(Connection { service, process }),
            Ok(Err(ClientInitializeError::TransportError { error, .. })) => {
                (describe_transport_error(&error), process.is_none())
            }
            Ok(Err(error)) => {
                let is_refusal = matches!(error, ClientInitializeError::JsonRpcError(_));
                (root_cause(&error), is_refusal || process.is_none())
            }
            Err(_) => {
                (format!("it had not answered after {}", text::duration(start_timeout)), false)
            }
        };
        Err((last_stderr_line(process).await.unwrap_or(why), has_refused))
    }

    fn timeout(&self) -> Duration {
        self.settings.timeout.map_or(DEFAULT_TIMEOUT, Duration::from)
    }
}

/// Connects to the server, and lists its tools.
pub(super) async fn entries(client: &Arc<McpClient>) -> Result<Vec<ToolEntry>, BadInput> {
    let server = &client.name;
    let unusable = |why: String| {
        let message =
            format!("cannot use the MCP server `{server}`: {}", text::one_line(&why, 400));
        BadInput::new(
            message,
            format!("check `mcp.{server}` in orchestra.yaml, or list `tools` without it"),
        )
    };
    let peer = client.peer(&client.root).await.map_err(unusable)?;
    let listing = peer.list_all_tools_with_max_pages(MAX_TOOL_LIST_PAGES);
    let listing = timer::timeout(client.timeout().min(START_TIMEOUT), listing).await;
    let listing = listing.map_err(|_| unusable("it does not list its tools".to_owned()))?;
    let tools =
        listing.map_err(|error| unusable(root_cause(&error)))?.items.into_iter().map(|tool| {
            let mut parameters = Value::from((*tool.input_schema).clone());
            // Some providers refuse an object schema without `properties`.
            if parameters["properties"].is_null() {
                parameters["properties"] = json!({});
            }
            let description = tool.description.unwrap_or_else(|| tool.name.clone());
            let spec = ToolSpec::new(qualified_name(server, &tool.name), description, parameters);
            let is_read_only = tool.annotations.is_some_and(|it| it.read_only_hint == Some(true));
            ToolEntry::new(
                ToolSpec { is_read_only, ..spec },
                McpTool { client: client.clone(), name: tool.name.into() },
            )
        });
    Ok(tools.collect())
}

/// `SERVER__TOOL`, in the characters and the length that every provider takes.
fn qualified_name(server: &str, tool: &str) -> String {
    let mut name = format!("{server}__{}", tool.replace(|c| !ToolSpec::is_name_character(c), "_"));
    if name.len() > ToolSpec::MAX_NAME_BYTES {
        name.truncate(ToolSpec::MAX_NAME_BYTES - 8);
        name.push_str(&blake3::hash(tool.as_bytes()).to_hex()[..8]);
    }
    name
}

struct McpTool {
    client: Arc<McpClient>,
    name: String,
}

#[async_trait]
impl ToolRunner for McpTool {
    async fn run(
        &self,
        arguments: Value,
        runtime: &ToolRuntime,
        _: &str,
    ) -> Result<String, CallFailure> {
        let mut request = CallToolRequestParams::new(self.name.clone());
        request.arguments = arguments.as_object().cloned();
        let session = self.client.session_for(runtime);
        let call = async {
            let (peer, limit) = (self.client.peer(&session).await?, self.client.timeout());
            let why = match timer::timeout(limit, peer.call_tool(request)).await {
                Ok(Ok(result)) => return Ok(result),
                Ok(Err(ServiceError::TransportClosed)) => "it has gone away".to_owned(),
                Ok(Err(ServiceError::TransportSend(error))) => describe_transport_error(&error),
                Ok(Err(error)) => return Err(root_cause(&error)),
                Err(_) => format!("no answer after {}", text::duration(limit)),
            };
            // Close the connection, because a stuck server would block every later call too.
            Err([why].into_iter().chain(session.close().await).collect::<Vec<_>>().join("; "))
        };
        let ended =
            runtime.folder.cancel.run_until_cancelled(call).await.ok_or(CallFailure::Cancelled)?;
        let result =
            ended.map_err(|why| format!("The MCP server `{}` failed: {why}", self.client.name))?;
        if result.is_error == Some(true) {
            Err(result_text(&result).into())
        } else {
            Ok(result_text(&result))
        }
    }
}

/// The text of a result. Other content is left out, because only text can go to a model.
fn result_text(result: &CallToolResult) -> String {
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
