//! The `commit` node.

use async_trait::async_trait;
use serde_json::{Map, json};

use super::llm::PROMPT_FILE;
use crate::agent::{BackendResponse, Conversation, StepError};
use crate::config::env_file::mask_patch;
use crate::env::{RepoCommit, Step, StepHandler};
use crate::git::CommitHooks;
use crate::model::{Message, Outcome, Output, Role, StepResult};
use crate::tools::ToolRuntime;

const MESSAGE_INSTRUCTIONS: &str = include_str!("../../prompts/agent/commit.md");

pub(super) struct CommitHandler;

#[async_trait]
impl StepHandler for CommitHandler {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, StepError> {
        let tool_runtime = step.env().tool_runtime(step)?;
        step.with_timeout(&tool_runtime.folder.cancel, commit(step, &tool_runtime)).await
    }
}

async fn commit(step: &Step<'_>, tool_runtime: &ToolRuntime) -> Result<StepResult, StepError> {
    let message = match step.render_optional("message", step.node.body())? {
        Some(message) => step.driver().redactor.for_code().text(&message).into_owned(),
        None => generate_message(step, tool_runtime).await?,
    };
    let hooks = match step.node.runs_hooks() {
        true => CommitHooks::Usual(&tool_runtime.folder.cancel),
        false => CommitHooks::None,
    };
    let commits = step.env().git().commit(step, &message, hooks).await?;

    let message = message.trim();
    let first_new = commits.iter().find(|commit| commit.is_new);
    let summary = match first_new.and_then(|commit| commit.sha.as_ref()?.get(..8)) {
        Some(short_sha) => format!("{short_sha} {}", message.lines().next().unwrap_or_default()),
        None => "nothing to commit".to_owned(),
    };
    let sha = first_new.or(commits.first()).and_then(|commit| commit.sha.as_ref());
    let mut data = json!({"sha": sha, "committed": first_new.is_some(), "message": message});
    if commits.len() > 1 {
        let shas = commits.iter().map(|commit| (commit.repo.clone(), json!(commit.sha)));
        data["repos"] = shas.collect::<Map<_, _>>().into();
    }
    let outcome = Outcome { notes: Some(summary.clone()), ..Outcome::success() };
    Ok(StepResult { data: Some(data), ..StepResult::new(outcome, Some(Output::Report(summary))) })
}

/// Asks the step's backend for a commit message. With nothing to commit, the message is empty and
/// no model is called.
async fn generate_message(
    step: &Step<'_>,
    tool_runtime: &ToolRuntime,
) -> Result<String, StepError> {
    let env = step.env();
    let diffs = env.git().staged_diffs(step).await?;
    if diffs.is_empty() {
        return Ok(String::new());
    }
    let context = &step.pending.scope_data.context;
    let prompt = format!(
        "{MESSAGE_INSTRUCTIONS}\n### The goal\n\n{}\n\n{}",
        context.text("goal"),
        mask_patch(&diffs.join("\n\n"))
    );
    let prompt = step.driver().redactor.text(&prompt).into_owned();
    env.files().write_stage_file(step, PROMPT_FILE, &prompt)?;
    let backend = env.backend(step)?;
    let mut conversation = Conversation::new(step.pending, step.driver(), tool_runtime);
    let messages = vec![Message::new(Role::User, prompt)];
    match backend.run(step.node, messages, context, &mut conversation).await? {
        BackendResponse::Text(reply) => Ok(strip_code_fence(&reply).to_owned()),
        BackendResponse::Outcome(Outcome { fault: Some(fault), .. }) => Err(fault.into()),
        BackendResponse::Outcome(_) => Ok(RepoCommit::DEFAULT_MESSAGE.to_owned()),
    }
}

fn strip_code_fence(reply: &str) -> &str {
    let inside =
        reply.trim().strip_prefix("```").and_then(|it| it.strip_suffix("```")?.split_once('\n'));
    inside.map_or(reply, |(_, text)| text).trim()
}
