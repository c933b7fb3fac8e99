//! The JSON bodies of the routes that start or change a run, and the service requests they become.
//!
//! The doc comments of these types and their fields are the descriptions in the OpenAPI document.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ApiError;
use crate::model::{Budget, text, value_text};
use crate::service::{
    ForkRequest, PipelineSource, RequestOptions, ResumeRequest, StartRequest, WorkspaceOptions,
    parse,
};

/// Ignores the content type, so that plain `curl -d` works. An empty body is read as `{}`.
pub(super) fn read_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
    serde_json::from_slice(body)
        .map_err(|error| ApiError::bad(format!("the body cannot be read: {error}")))
}

/// As the options of `orchestra run`
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Options")]
pub(super) struct OptionsBody {
    /// A value that is not text is given as its JSON
    inputs: Option<BTreeMap<String, Value>>,
    provider: Option<String>,
    model: Option<String>,
    backend: Option<String>,
    /// The name of a file on the server
    script: Option<String>,
    #[schemars(range(min = 0))]
    max_cost: Option<f64>,
    max_tokens: Option<u64>,
    #[schemars(extend("examples" = ["2h"]))]
    max_time: Option<String>,
    max_visits: Option<u32>,
    #[serde(default)]
    auto_approve: bool,
    #[serde(default)]
    allow_unpushed: bool,
    // Unknown fields are refused, because a misspelt `max_cost` would leave a run with no limit.
    #[serde(flatten)]
    #[schemars(skip)]
    unknown: BTreeMap<String, Value>,
}

/// Give `source` or `pipeline`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct StartBody {
    /// The text of a DOT file
    source: Option<String>,
    /// The name of a built-in pipeline, or of a file on the server
    pipeline: Option<String>,
    #[serde(default)]
    simulate: bool,
    #[schemars(extend("enum" = ["worktree", "here", null]))]
    workspace: Option<String>,
    base: Option<String>,
    #[serde(flatten)]
    options: OptionsBody,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ResumeBody {
    /// Continue from this node instead
    from: Option<String>,
    /// After a crash, take a worktree as it is if half-done edits there cannot be undone
    #[serde(default)]
    keep_edits: bool,
    #[serde(flatten)]
    options: OptionsBody,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ForkBody {
    /// A turn's number, `NODE` or `NODE:N`. A step's `id` less one runs that step again.
    #[schemars(extend("type" = ["integer", "string"]))]
    at: Value,
    /// Said to the agent before its next turn
    message: Option<String>,
    #[serde(flatten)]
    options: OptionsBody,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AnswerBody {
    /// A choice's key, label or target, or `#N` for the Nth. In a chat, only its label.
    pub choice: Option<String>,
    /// A remark that goes with the choice; alone, a free answer or a message in a chat
    pub text: Option<String>,
    /// The question's `turn`. If the gate has asked anew since, the answer is refused with 409.
    pub turn: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SteerBody {
    pub text: String,
}

impl OptionsBody {
    fn into_options(self) -> Result<RequestOptions, ApiError> {
        if let Some(field) = self.unknown.keys().next() {
            return Err(ApiError::bad(format!("unknown field `{}`", text::one_line(field, 60)))
                .with_fix("/openapi.json lists the fields"));
        }
        let inputs = self.inputs.unwrap_or_default().into_iter();
        let max_time = self.max_time.as_deref().map(parse::max_time).transpose()?;
        let options = RequestOptions {
            inputs: inputs.map(|(name, value)| (name, value_text(&value).into_owned())).collect(),
            provider: self.provider,
            model: self.model,
            backend: self.backend.as_deref().map(parse::backend).transpose()?,
            budget: Budget::new(self.max_cost, self.max_tokens, max_time),
            max_visits: self.max_visits,
            script: self.script,
            auto_approve: self.auto_approve,
            allow_unpushed: self.allow_unpushed,
            // The API does not offer these options.
            config: None,
            answers: Vec::new(),
            continue_on_failure: None,
        };
        // Validate here too, so that a bad request does not wait for its turn to open a run.
        options.validate()?;
        Ok(options)
    }
}

impl StartBody {
    /// With `use_workers`, every run but a simulation goes to the cluster.
    pub fn into_request(self, use_workers: bool) -> Result<StartRequest, ApiError> {
        let Self { source, pipeline, simulate, workspace, base, options } = self;
        let worktree = workspace.as_deref().map(parse::workspace).transpose()?;
        let options = options.into_options()?;
        let pipeline = match (source, pipeline) {
            (Some(text), None) => PipelineSource::Text(text),
            (None, Some(name)) => PipelineSource::Path(name.into()),
            _ => {
                return Err(ApiError::bad(
                    "give either `source`, the text of a DOT file, or `pipeline`, the name of one",
                ));
            }
        };
        Ok(StartRequest {
            pipeline,
            simulate,
            remote: use_workers && !simulate,
            workspace: WorkspaceOptions { worktree, base },
            options,
        })
    }
}

impl ResumeBody {
    pub fn into_request(self, run: String) -> Result<ResumeRequest, ApiError> {
        let Self { from, keep_edits, options } = self;
        Ok(ResumeRequest { run, from, keep_edits, answer: None, options: options.into_options()? })
    }
}

impl ForkBody {
    pub fn into_request(self, run: String) -> Result<ForkRequest, ApiError> {
        Ok(ForkRequest {
            run,
            at: value_text(&self.at).into_owned(),
            pipeline: None,
            message: self.message.filter(|message| !message.trim().is_empty()),
            workspace: WorkspaceOptions::default(),
            options: self.options.into_options()?,
        })
    }
}
