//! Runs the calls of one reply. Each result is durable before anything else can change a file.

use futures_util::{StreamExt, stream};

use crate::backend::{Conversation, Halt};
use crate::machine::limits::Work;
use crate::model::{Event, ToolEnded, ToolResult};
use crate::tools::Toolbox;

const MOST_AT_ONCE: usize = 16;
const REPEATED: &str = "[The run was interrupted, and this call may have begun before. It has been \
    made again, so check what state things are in.]";

/// Those of the open turn that have no result yet, in order. Neighbours that only read run together.
pub(super) async fn answer(
    talk: &mut Conversation<'_>,
    toolbox: &Toolbox,
    output_limit: usize,
    is_resumed: bool,
) -> Result<(), Halt> {
    let (link, bench, step) = (talk.link, talk.bench, &talk.step.id);
    let Some(open) = &mut talk.open else { return Ok(()) };
    let turn = open.turn.clone();
    let calls = turn.requested_calls();
    let waiting: Vec<_> = (0..calls.len()).filter(|at| !open.results.contains_key(at)).collect();
    let only_reads = |at: usize| toolbox.only_reads(&calls[at]);
    let may_have_begun =
        waiting.first().copied().filter(|&at| is_resumed && !toolbox.is_repeatable(&calls[at]));

    let run = async |at: usize| -> Option<(usize, ToolResult)> {
        let (call, label) = (&calls[at], format!("call-{at}"));
        let (mut result, has_run) = toolbox.call(call, bench, &label, output_limit).await?;
        if may_have_begun == Some(at) {
            result.output = format!("{}\n{REPEATED}", result.output);
        }
        if !only_reads(at) {
            link.snapshot(bench.tree.as_ref(), step).await;
        }
        let (step, tool) = (step.clone(), call.name.clone());
        link.record(Event::ToolEnded(ToolEnded {
            step: step.clone(),
            call: at,
            tool,
            result: result.clone(),
            status_file: bench.status_file(),
        }));
        if has_run && toolbox.has_post_hook() && link.permit(Work::ToolCall).await.is_ok() {
            let complaint = toolbox.after(call, &result, bench, &label).await;
            link.snapshot(bench.tree.as_ref(), &step).await;
            complaint
                .into_iter()
                .for_each(|message| link.record(Event::Warned { step: step.clone(), message }));
        }
        Some((at, result))
    };
    let batches: Vec<_> = waiting.chunk_by(|&a, &b| only_reads(a) && only_reads(b)).collect();
    for batch in batches {
        link.permit(Work::ToolCall).await?;
        if bench.folder.cancel.is_cancelled() {
            return Err(Halt::Cancelled);
        }
        let started: Vec<_> = batch.iter().map(|&at| run(at)).collect();
        let ended: Vec<_> = stream::iter(started).buffer_unordered(MOST_AT_ONCE).collect().await;
        let is_whole = ended.iter().all(Option::is_some);
        open.results.extend(ended.into_iter().flatten());
        if !is_whole {
            return Err(Halt::Cancelled);
        }
    }
    Ok(())
}
