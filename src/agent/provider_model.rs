//! Calls a provider's model, with retries and then fallback providers.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Completion, Conversation, Model, StepError, Suspend};
use crate::config::Endpoint;
use crate::llm::{
    CallError, Client, CompletionRequest, ModelReply, PartialReply, PreparedRequest, RetryHint,
    allows_tools_with_schema,
};
use crate::machine::limits::Work;
use crate::model::{Backoff, Event, FailedRequest, FaultKind, Pause, PauseKind, text};

const BACKOFF: Backoff = Backoff { initial: Duration::from_millis(500), factor: 2.0 };
/// A provider whose `Retry-After` is longer than this is treated as down.
const MAX_RETRY_WAIT: Duration = Duration::from_secs(600);

/// The part of the context window that is reserved for the reply when `max_tokens` is not set.
const DEFAULT_REPLY_TOKENS: u32 = 16_000;

pub(crate) struct ProviderModel {
    pub client: Arc<Client>,
    /// The chosen endpoint, then its fallbacks in order.
    pub endpoints: Vec<Endpoint>,
}

#[async_trait]
impl Model for ProviderModel {
    async fn ask(
        &self,
        request: CompletionRequest<'_>,
        conversation: &Conversation<'_>,
    ) -> Result<Completion, StepError> {
        let answer = conversation
            .tool_runtime
            .folder
            .cancel
            .run_until_cancelled(self.ask_with_fallbacks(request, conversation));
        answer.await.ok_or(Suspend::Cancelled)?
    }

    /// Nine tenths of the smallest context window, minus the tokens reserved for the reply.
    fn room(&self) -> Option<usize> {
        let limits =
            self.endpoints.iter().map(|Endpoint { context_window, max_tokens, .. }| {
                context_window
                    - context_window / 10
                    - max_tokens.unwrap_or(DEFAULT_REPLY_TOKENS).min(context_window / 4)
            });
        limits.min().map(|limit| limit as usize)
    }
}

impl ProviderModel {
    /// Tries each endpoint until one answers. Starts with the provider that last answered the step,
    /// because it holds the prompt cache and accepts its own signed reasoning.
    async fn ask_with_fallbacks(
        &self,
        request: CompletionRequest<'_>,
        conversation: &Conversation<'_>,
    ) -> Result<Completion, StepError> {
        let all = &self.endpoints;
        let first = all
            .iter()
            .position(|endpoint| conversation.answered_by.as_ref() == Some(&endpoint.provider))
            .unwrap_or(0);
        let (mut endpoint, mut fallbacks) =
            (&all[first], all[first + 1..].iter().chain(&all[..first]));
        let mut out_of_credit = None;
        loop {
            let fallback = fallbacks.next();
            // A correction needs the schema more than the tools, if the protocol cannot have both.
            let is_correction = conversation.round > 0 && request.schema.is_some();
            let tools = if is_correction && !allows_tools_with_schema(endpoint) {
                &[]
            } else {
                request.tools
            };
            let request = CompletionRequest { tools, ..request };
            let error =
                match self.ask_with_retries(endpoint, request, fallback, conversation).await? {
                    Ok(reply) => {
                        return Ok(Completion {
                            provider: endpoint.provider.clone(),
                            model: endpoint.model.clone(),
                            reply,
                        });
                    }
                    Err(error) => error,
                };
            if error.retry_hint == RetryHint::AddCredit {
                out_of_credit =
                    Some(format!("the account is out of credit: {}", error.fault.message));
            }
            match (fallback, out_of_credit.clone()) {
                (Some(next), _) if error.retry_hint != RetryHint::None => endpoint = next,
                // Pause even if a fallback failed differently: adding credit lets the run continue.
                (_, Some(message)) => {
                    return Err(Suspend::Paused(Pause { kind: PauseKind::Account, message }).into());
                }
                (_, None) => return Err(error.fault.into()),
            }
        }
    }

    /// Sends one request until it is answered or its retries run out, recording each failure.
    async fn ask_with_retries(
        &self,
        endpoint: &Endpoint,
        mut request: CompletionRequest<'_>,
        fallback: Option<&Endpoint>,
        conversation: &Conversation<'_>,
    ) -> Result<Result<ModelReply, CallError>, Suspend> {
        let (driver, step) = (conversation.driver, &conversation.step.id);
        let mut retries = 0;
        loop {
            driver.permit(Work::ModelCall).await?;
            let prepared = &PreparedRequest::new(endpoint, request);
            let mut stream = driver.redactor.stream();
            let mut show = |text: &str| (driver.live)(step, &stream.push(text.as_bytes()));
            let mut in_flight =
                InFlightRequest { prepared, conversation, partial: PartialReply::default() };
            let called = self.client.call(prepared, &mut in_flight.partial, &mut show).await;
            (driver.live)(step, &stream.finish());
            let mut error = match called {
                Ok(reply) => return Ok(Ok(reply)),
                Err(error) => error,
            };
            let wait = match error.retry_hint {
                RetryHint::Retry(Some(retry_after)) if retry_after > MAX_RETRY_WAIT => {
                    error.fault.message +=
                        &format!(" (it asks for a wait of {})", text::duration(retry_after));
                    None
                }
                RetryHint::Retry(retry_after) if retries < endpoint.retries => {
                    Some(retry_after.unwrap_or_else(|| BACKOFF.delay(retries, fastrand::f64())))
                }
                // The provider may be rejecting the schema. Retry without it, since the prompt
                // contains the schema too.
                RetryHint::None if error.fault.kind == FaultKind::BadRequest => {
                    request.schema.take().is_some().then_some(Duration::ZERO)
                }
                _ => None,
            };
            let falls_back = wait.is_none() && error.retry_hint != RetryHint::None;
            let reason = match error.retry_hint {
                RetryHint::AddCredit => format!("out_of_credit: {}", error.fault.message),
                _ => error.fault.to_string(),
            };
            in_flight.record_failure(reason, wait, if falls_back { fallback } else { None });
            match wait {
                Some(wait) => tokio::time::sleep(wait).await,
                None => return Ok(Err(error)),
            }
            retries += 1;
        }
    }
}

/// A request in progress. If a timeout or a cancellation drops it, its cost so far is still
/// recorded.
struct InFlightRequest<'a> {
    prepared: &'a PreparedRequest<'a>,
    conversation: &'a Conversation<'a>,
    partial: PartialReply,
}

impl InFlightRequest<'_> {
    fn record_failure(
        &mut self,
        reason: String,
        wait: Option<Duration>,
        fallback: Option<&Endpoint>,
    ) {
        let endpoint = self.prepared.endpoint;
        self.conversation.driver.record(Event::RequestFailed(FailedRequest {
            step: self.conversation.step.id.clone(),
            model: endpoint.model.clone(),
            provider: endpoint.provider.clone(),
            reason,
            token_usage: std::mem::take(&mut self.partial).spent(self.prepared).unwrap_or_default(),
            retry_in_ms: wait.and_then(|wait| u64::try_from(wait.as_millis()).ok()),
            fallback: fallback.map(|next| next.provider.clone()),
        }));
    }
}

impl Drop for InFlightRequest<'_> {
    fn drop(&mut self) {
        if self.partial.spent(self.prepared).is_some() {
            self.record_failure(
                "abandoned: the step ended before its reply did".to_owned(),
                None,
                None,
            );
        }
    }
}
