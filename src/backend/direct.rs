//! One model call with no tools: retried while that may help, then moved to a fallback.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Answer, CodergenBackend, Conversation, Halt, Trouble};
use crate::config::Endpoint;
use crate::llm::{CallError, Client, Draft, Remedy, Reply, Request};
use crate::machine::Input;
use crate::machine::limits::Work;
use crate::model::{Backoff, Context, FailedRequest, Message, Node, Pause, PauseKind, text};

const BACKOFF: Backoff = Backoff { initial: Duration::from_millis(500), factor: 2.0 };
/// A provider that asks for a longer wait counts as down.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub(crate) struct Direct {
    pub client: Arc<Client>,
    pub endpoint: Endpoint,
    pub fallbacks: Vec<Endpoint>,
}

#[async_trait]
impl CodergenBackend for Direct {
    async fn run(
        &self,
        _: &Node,
        prompt: Vec<Message>,
        _: &Context,
        on_turn: &mut Conversation<'_>,
    ) -> Result<Answer, Trouble> {
        let messages: Vec<_> = on_turn.history().chain(&prompt).cloned().collect();
        let (mut endpoint, mut fallbacks) = (&self.endpoint, self.fallbacks.iter());
        let mut empty_account = None;
        loop {
            let fallback = fallbacks.next();
            let request = Request { endpoint, messages: &messages, cache_key: &on_turn.link.run.0 };
            let error = match self.persist(&request, fallback, on_turn).await? {
                Ok(reply) => {
                    return on_turn.record(&endpoint.provider, &endpoint.model, prompt, reply);
                }
                Err(error) => error,
            };
            if error.remedy == Remedy::AddCredit {
                empty_account =
                    Some(format!("the account is out of credit: {}", error.fault.message));
            }
            match (fallback.filter(|_| error.remedy != Remedy::None), empty_account.clone()) {
                (Some(next), _) => endpoint = next,
                // Credit would let the run go on, whatever became of the fallbacks.
                (None, Some(message)) => {
                    return Err(Halt::Paused(Pause { kind: PauseKind::Account, message }).into());
                }
                (None, None) => return Err(error.fault.into()),
            }
        }
    }
}

impl Direct {
    /// Sends one request until it is answered or its retries run out, recording each failure.
    async fn persist(
        &self,
        request: &Request<'_>,
        fallback: Option<&Endpoint>,
        conversation: &Conversation<'_>,
    ) -> Result<Result<Reply, CallError>, Halt> {
        let (endpoint, link, step) = (request.endpoint, conversation.link, &conversation.step.id);
        let mut retries = 0;
        loop {
            link.permit(Work::ModelCall).await?;
            let mut stream = link.redactor.stream();
            let mut show = |text: &str| (link.live)(step, &stream.push(text.as_bytes()));
            let mut flight = Flight { request, conversation, draft: Draft::default() };
            let mut error = match self.client.call(request, &mut flight.draft, &mut show).await {
                Ok(reply) => return Ok(Ok(reply)),
                Err(error) => error,
            };
            let wait = match error.remedy {
                Remedy::Retry(Some(asked)) if asked > LONGEST_WAIT => {
                    error.fault.message +=
                        &format!(" (it asks for a wait of {})", text::duration(asked));
                    None
                }
                Remedy::Retry(asked) if retries < endpoint.retries => {
                    Some(asked.unwrap_or_else(|| BACKOFF.delay(retries, fastrand::f64())))
                }
                _ => None,
            };
            let moves_on = wait.is_none() && error.remedy != Remedy::None;
            let reason = match error.remedy {
                Remedy::AddCredit => format!("out_of_credit: {}", error.fault.message),
                _ => error.fault.to_string(),
            };
            flight.fail(reason, wait, fallback.filter(|_| moves_on));
            match wait {
                Some(wait) => tokio::time::sleep(wait).await,
                None => return Ok(Err(error)),
            }
            retries += 1;
        }
    }
}

/// One request. If a timeout or a cancellation drops it, what it has cost is still recorded.
struct Flight<'a> {
    request: &'a Request<'a>,
    conversation: &'a Conversation<'a>,
    draft: Draft,
}

impl Flight<'_> {
    fn fail(&mut self, reason: String, wait: Option<Duration>, fallback: Option<&Endpoint>) {
        let endpoint = self.request.endpoint;
        self.conversation.link.record(Input::RequestFailed(FailedRequest {
            step: self.conversation.step.id.clone(),
            model: endpoint.model.clone(),
            provider: endpoint.provider.clone(),
            reason,
            token_usage: std::mem::take(&mut self.draft).spent(self.request).unwrap_or_default(),
            retry_in_ms: wait.and_then(|wait| u64::try_from(wait.as_millis()).ok()),
            fallback: fallback.map(|next| next.provider.clone()),
        }));
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        if self.draft.spent(self.request).is_some() {
            self.fail("abandoned: the step ended before its reply did".to_owned(), None, None);
        }
    }
}
