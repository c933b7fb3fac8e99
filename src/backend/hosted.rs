//! A provider's model. A request is retried while that may help, then moved to a fallback.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Conversation, Halt, Model, Said, Trouble};
use crate::config::{Api, Endpoint};
use crate::llm::{CallError, Client, Draft, Question, Remedy, Reply, Request};
use crate::machine::limits::Work;
use crate::model::{Backoff, Event, FailedRequest, FaultKind, Pause, PauseKind, text};

const BACKOFF: Backoff = Backoff { initial: Duration::from_millis(500), factor: 2.0 };
/// A provider that asks for a longer wait counts as down.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// Kept free for a reply, where nothing says how long one may be.
const USUAL_REPLY: u32 = 16_000;

pub(crate) struct Hosted {
    pub client: Arc<Client>,
    /// The one that was chosen, then its fallbacks.
    pub endpoints: Vec<Endpoint>,
}

#[async_trait]
impl Model for Hosted {
    async fn ask(&self, question: Question<'_>, talk: &Conversation<'_>) -> Result<Said, Trouble> {
        let asked = talk.bench.folder.cancel.run_until_cancelled(self.ask_each(question, talk));
        asked.await.ok_or(Halt::Cancelled)?
    }

    /// Nine tenths of the smallest window, less the reply.
    fn room(&self) -> Option<usize> {
        let rooms = self.endpoints.iter().map(|Endpoint { context_window, max_tokens, .. }| {
            context_window
                - context_window / 10
                - max_tokens.unwrap_or(USUAL_REPLY).min(context_window / 4)
        });
        rooms.min().map(|room| room as usize)
    }
}

impl Hosted {
    /// A step stays with the provider that last answered it, which has its cache and its signatures.
    async fn ask_each(
        &self,
        question: Question<'_>,
        talk: &Conversation<'_>,
    ) -> Result<Said, Trouble> {
        let all = &self.endpoints;
        let first =
            all.iter().position(|it| talk.answered_by.as_ref() == Some(&it.provider)).unwrap_or(0);
        let (mut endpoint, mut fallbacks) =
            (&all[first], all[first + 1..].iter().chain(&all[..first]));
        let mut empty_account = None;
        loop {
            let fallback = fallbacks.next();
            // Most chat servers can hold a reply to a schema only when it has no tools to call.
            let is_correction = talk.round > 0 && question.schema.is_some();
            let tools =
                if is_correction && endpoint.api == Api::OpenaiChat { &[] } else { question.tools };
            let error =
                match self.persist(endpoint, Question { tools, ..question }, fallback, talk).await?
                {
                    Ok(reply) => {
                        return Ok(Said {
                            provider: endpoint.provider.clone(),
                            model: endpoint.model.clone(),
                            reply,
                        });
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

    /// Sends one request until it is answered or its retries run out, recording each failure.
    async fn persist(
        &self,
        endpoint: &Endpoint,
        mut question: Question<'_>,
        fallback: Option<&Endpoint>,
        conversation: &Conversation<'_>,
    ) -> Result<Result<Reply, CallError>, Halt> {
        let (link, step) = (conversation.link, &conversation.step.id);
        let mut retries = 0;
        loop {
            link.permit(Work::ModelCall).await?;
            let request = &Request::new(endpoint, question);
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
                // It may be the schema that is refused, and the prompt holds that too.
                Remedy::None if error.fault.kind == FaultKind::BadRequest => {
                    question.schema.take().map(|_| Duration::ZERO)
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
        self.conversation.link.record(Event::RequestFailed(FailedRequest {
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
