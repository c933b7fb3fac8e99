//! Runs the tool calls of one reply. Each result is durable before a later call can change a file.

use futures_util::{StreamExt, stream};
use tracing::Instrument;

use crate::agent::{Conversation, Suspend};
use crate::machine::limits::Work;
use crate::model::{Event, ToolEnded, ToolResult};
use crate::tools::Toolbox;

const MAX_CONCURRENT_CALLS: usize = 16;
const REVERTED_ADVICE: &str =
    "Such changes last for one call. To give git a setting, use `git -c NAME=VALUE`.";
const REPEATED_CALL_NOTICE: &str = "[The run was interrupted, and this call may have begun before. It has been \
    made again, so check what state things are in.]";

/// Runs the open turn's calls that have no result yet, in order. Adjacent read-only calls run
/// concurrently.
pub(super) async fn run_pending(
    conversation: &mut Conversation<'_>,
    toolbox: &Toolbox,
    output_limit: usize,
    is_resumed: bool,
) -> Result<(), Suspend> {
    let (driver, tool_runtime, step) =
        (conversation.driver, conversation.tool_runtime, &conversation.step.id);
    let Some(open) = &mut conversation.open else { return Ok(()) };
    let turn = open.turn.clone();
    let calls = turn.requested_calls();
    let pending: Vec<_> =
        (0..calls.len()).filter(|index| !open.results.contains_key(index)).collect();
    let only_reads = |index: usize| toolbox.only_reads(&calls[index]);
    let may_have_begun = pending
        .first()
        .copied()
        .filter(|&index| is_resumed && !toolbox.is_repeatable(&calls[index]));

    let run = async |index: usize| -> Option<(usize, ToolResult)> {
        let (call, label) = (&calls[index], format!("call-{index}"));
        let (mut result, has_run) = toolbox
            .call(call, tool_runtime, &label, output_limit)
            .instrument(tracing::debug_span!("tool_call", index))
            .await?;
        if may_have_begun == Some(index) {
            result.output = format!("{}\n{REPEATED_CALL_NOTICE}", result.output);
        }
        if !only_reads(index) {
            for message in tool_runtime.step_runner.take_reverted() {
                let told = driver.redactor.text(&message).into_owned();
                result.output = format!("{}\n[Orchestra {told}. {REVERTED_ADVICE}]", result.output);
                driver.record(Event::Warned { step: step.clone(), message });
            }
            driver.snapshot(tool_runtime.tree.as_ref(), step).await;
        }
        let (step, tool) = (step.clone(), call.name.clone());
        driver.record(Event::ToolEnded(ToolEnded {
            step: step.clone(),
            call: index,
            tool,
            result: result.clone(),
            status_file: tool_runtime.status_file(),
        }));
        if has_run && toolbox.has_post_hook() && driver.permit(Work::ToolCall).await.is_ok() {
            let warning = toolbox.after(call, &result, tool_runtime, &label).await;
            driver.snapshot(tool_runtime.tree.as_ref(), &step).await;
            if let Some(message) = warning {
                driver.record(Event::Warned { step, message });
            }
        }
        Some((index, result))
    };
    let batches: Vec<_> = pending.chunk_by(|&a, &b| only_reads(a) && only_reads(b)).collect();
    for batch in batches {
        if !batch.iter().all(|&index| only_reads(index)) {
            driver.snapshot_user_edits(tool_runtime.tree.as_ref()).await;
        }
        driver.permit(Work::ToolCall).await?;
        if tool_runtime.folder.cancel.is_cancelled() {
            return Err(Suspend::Cancelled);
        }
        let started: Vec<_> = batch.iter().map(|&index| run(index)).collect();
        let ended: Vec<_> =
            stream::iter(started).buffer_unordered(MAX_CONCURRENT_CALLS).collect().await;
        let all_finished = ended.iter().all(Option::is_some);
        open.results.extend(ended.into_iter().flatten());
        if !all_finished {
            return Err(Suspend::Cancelled);
        }
    }
    Ok(())
}
