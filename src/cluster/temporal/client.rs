//! A connection to Temporal.

use std::time::Duration;

use async_trait::async_trait;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, Request};
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, TlsOptions, WorkflowStartOptions,
};
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeNamespaceRequest;

use super::workflow::{RunWorkflow, WorkflowInput};
use crate::config::{BadInput, TemporalSection};
use crate::llm::root_cause;
use crate::model::{RunId, text};
use crate::runtime::remote::Scheduler;
use crate::timer;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct TemporalClient {
    pub(super) client: Client,
    pub(super) settings: TemporalSection,
}

impl TemporalClient {
    /// Connects to Temporal, whose own pages will call this process `name`.
    pub async fn open(settings: &TemporalSection, name: &str) -> Result<Self, BadInput> {
        let address = settings.address();
        let unreachable = |why: String| {
            let fix = "start it, or correct `temporal` in orchestra.yaml";
            BadInput::new(
                format!("cannot reach Temporal at {address}: {}", text::one_line(&why, 300)),
                fix,
            )
        };
        let key = settings.api_key_env.as_ref().map(|name| {
            std::env::var(name).map_err(|_| {
                BadInput::new(format!("{name} is not set"), "set it to Temporal's API key")
            })
        });
        let roots = settings.ca_file.as_ref().map(|file| {
            std::fs::read(file)
                .map_err(|why| BadInput::bare(format!("cannot read {}: {why}", file.display())))
        });
        let (key, roots) = (key.transpose()?, roots.transpose()?);
        let tls = (settings.tls || key.is_some() || roots.is_some())
            .then(|| TlsOptions::builder().maybe_server_root_ca_cert(roots).build());
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let url = reqwest::Url::parse(&url).map_err(|why| unreachable(why.to_string()))?;
        let options = ConnectionOptions::new(url)
            .identity(name.to_owned())
            .maybe_tls_options(tls)
            .maybe_api_key(key)
            .build();
        let connection = with_timeout(Connection::connect(options)).await.map_err(unreachable)?;
        let client = Client::new(connection, ClientOptions::new(&settings.namespace).build());
        let client = client.map_err(|why| unreachable(why.to_string()))?;
        let namespace = settings.namespace.clone();
        let request = Request::new(DescribeNamespaceRequest { namespace, ..Default::default() });
        // Check the namespace here, or a run would be recorded that no worker can be told about.
        match timer::timeout(REQUEST_TIMEOUT, client.clone().describe_namespace(request)).await {
            Ok(Err(refusal)) if refusal.code() == Code::NotFound => Err(BadInput::new(
                format!("Temporal at {address} has no namespace `{}`", settings.namespace),
                "create it, or correct `temporal.namespace` in orchestra.yaml",
            )),
            _ => Ok(Self { client, settings: settings.clone() }),
        }
    }
}

#[async_trait]
impl Scheduler for TemporalClient {
    /// Signals the run's workflow, and starts the workflow if there is none.
    async fn wake(&self, run: &RunId, task_queue: &str) -> Result<(), String> {
        let input = WorkflowInput {
            run: run.clone(),
            heartbeat_timeout: self.settings.heartbeat_timeout(),
        };
        let options = WorkflowStartOptions::new(task_queue, &run.0).build();
        let woken = self.client.signal_with_start_workflow(
            RunWorkflow::run,
            input,
            RunWorkflow::wake,
            (),
            options,
        );
        with_timeout(woken)
            .await
            .map(drop)
            .map_err(|why| format!("Temporal at {}: {why}", self.settings.address()))
    }
}

async fn with_timeout<T, E: std::error::Error + 'static>(
    request: impl Future<Output = Result<T, E>>,
) -> Result<T, String> {
    let answer = timer::timeout(REQUEST_TIMEOUT, request).await;
    answer
        .map_err(|_| format!("no answer in {}", text::duration(REQUEST_TIMEOUT)))?
        .map_err(|why| root_cause(&why))
}
