//! An LLM step: compose the prompt, ask the node's backend, and read the verdict.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::{Handler, Step};
use crate::backend::{Answer, CodergenBackend, Conversation, Halt, Trouble};
use crate::model::{
    Fault, FaultKind, Message, NodeId, Outcome, Output, Role, StepResult, Values, text,
};
use crate::prompt::{Contract, Reading, keys_in_lines, read_verdict, with_preamble};
use crate::store::StageFolder;

const PROMPT: &str = "prompt.md";
const SYSTEM: &str = "system.md";
const RESPONSE: &str = "response.md";

pub(crate) struct Codergen {
    pub backends: HashMap<NodeId, Arc<dyn CodergenBackend>>,
}

#[async_trait]
impl Handler for Codergen {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble> {
        step.stage.prepare(&[StageFolder::STATUS, PROMPT, SYSTEM, RESPONSE])?;
        let contract = Contract::of(&step.site.pipeline, step.node);
        let prompt = compose(step, &contract)?;
        let mut conversation = Conversation::new(step.pending, &step.site.link);
        let deadline = async {
            match step.node.timeout {
                Some(timeout) => tokio::time::sleep(timeout).await,
                None => std::future::pending().await,
            }
        };
        let verdict = tokio::select! {
            biased;
            verdict = self.ask(step, &contract, prompt, &mut conversation) => verdict,
            () = step.site.cancel.cancelled() => Err(Halt::Cancelled.into()),
            () = deadline => {
                let limit = text::duration(step.node.timeout.unwrap_or_default());
                Err(Fault::error(FaultKind::Timeout, format!("the model had not answered after {limit}")).into())
            }
        };
        let outcome = match verdict {
            Ok(outcome) => outcome,
            Err(Trouble::Fault(fault)) => fault.into(),
            Err(halt) => return Err(halt),
        };
        if let Some(reply) = conversation.first_reply() {
            step.stage.write(RESPONSE, reply)?;
        }
        Ok(StepResult {
            outcome,
            output: conversation.first_reply().map(|reply| Output::Reply(reply.to_owned())),
        })
    }
}

impl Codergen {
    /// Asks once, and once more if the verdict is missing.
    async fn ask(
        &self,
        step: &Step<'_>,
        contract: &Contract,
        prompt: Vec<Message>,
        conversation: &mut Conversation<'_>,
    ) -> Result<Outcome, Trouble> {
        let (node, pipeline) = (step.node, &step.site.pipeline);
        let no_backend = || Fault::error(FaultKind::System, "the step has no backend");
        let backend = self.backends.get(&node.id).ok_or_else(no_backend)?;
        let (mut prompt, mut keys) = (prompt, Values::new());
        for is_last_try in [false, true] {
            let answer = match conversation.recall() {
                Some(paid_for) => paid_for?,
                None => {
                    backend.run(node, prompt, &step.pending.position.context, conversation).await?
                }
            };
            let reply = match (step.reported()?, answer) {
                (Some(outcome), _) | (None, Answer::Outcome(outcome)) => return Ok(outcome),
                (None, Answer::Text(reply)) => reply,
            };
            // A key that the first reply set still counts with the second's verdict.
            keys.extend(keys_in_lines(&reply, pipeline));
            let is_excused = node.auto_status && !node.goal_gate && !is_last_try;
            let verdict = match read_verdict(&reply, contract, pipeline) {
                Reading::Given(outcome) => Some(outcome),
                Reading::Undecided(outcome) => is_last_try.then_some(outcome),
                Reading::Absent => is_excused.then(Outcome::success),
                Reading::Unclear => None,
            };
            if let Some(mut outcome) = verdict {
                keys.append(&mut outcome.context_updates);
                return Ok(Outcome { context_updates: keys, ..outcome });
            }
            prompt = vec![Message::new(Role::User, contract.reminder())];
        }
        Err(Fault::error(
            FaultKind::NoVerdict,
            "the model gave no verdict, though it was asked twice",
        )
        .into())
    }
}

/// Renders the messages, and writes their copies.
fn compose(step: &Step, contract: &Contract) -> Result<Vec<Message>, Trouble> {
    let (node, mut messages) = (step.node, Vec::new());
    let system =
        node.system_prompt.as_deref().map(|it| step.render("system_prompt", it)).transpose()?;
    if let Some(system) = system.filter(|system| !system.trim().is_empty()) {
        step.stage.write(SYSTEM, &system)?;
        messages.push(Message::new(Role::System, system));
    }
    let task = step.render("prompt", node.body.as_deref().unwrap_or_default())?;
    if task.trim().is_empty() && !step.site.simulate {
        return Err(Fault::error(
            FaultKind::Template,
            "the prompt is empty once its values are inserted",
        )
        .into());
    }
    let mut prompt = with_preamble(&step.pending.position, step.pending.fidelity, &task);
    if contract.needs_verdict {
        prompt = format!("{}\n\n{}", prompt.trim_end(), contract.instructions());
    }
    step.stage.write(PROMPT, &prompt)?;
    messages.push(Message::new(Role::User, prompt));
    Ok(messages)
}
