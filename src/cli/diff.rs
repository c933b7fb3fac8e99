//! `orchestra diff`.

use std::time::Duration;

use console::Style;
use serde_json::{Value, json};

use super::Terminal;
use super::inspect::usage_cells;
use super::terminal::table;
use crate::model::text;
use crate::report::{Report, RunComparison, StepPair, StepRecord, Summary, Timeline, unified};
use crate::service::{Error, FileChanges, Service};

/// How much of a difference is shown without `--full`.
const MAX_LINES: usize = 40;
/// How much of a long line is shown before its first difference.
const CONTEXT_BYTES: usize = 100;

/// What differs between two steps, each with its text in run A and in run B.
type Differences = Vec<(&'static str, [String; 2])>;

pub(super) async fn diff(
    service: &Service,
    names: [&str; 2],
    full: bool,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let load = |name| {
        let mut timeline = Timeline::whole();
        let run = service.load_run(name, |record| _ = timeline.add(record))?;
        Ok::<_, Error>((run, timeline))
    };
    let (a, timeline_a) = load(names[0])?;
    let (b, timeline_b) = load(names[1])?;
    let RunComparison { parting, pairs } =
        RunComparison::of([&a.state, &b.state], [&timeline_a, &timeline_b]);
    let changes = [&a, &b].map(|run| FileChanges::of(service, &run.id, &run.state));
    let mut steps = Vec::new();
    for pair in &pairs {
        steps.push((pair, differences(pair, &changes).await));
    }
    let files = changes[0].to_the_end_of(&b.state).await;

    if terminal.json {
        let [a, b] = [&a, &b].map(|run| Report::new(&run.id, &run.summary, &run.folder, None));
        let steps: Vec<_> =
            steps.iter().map(|(pair, differences)| step_json(pair, differences)).collect();
        terminal.print_json(
            &json!({"a": a, "b": b, "parting": parting, "steps": steps, "files": files}),
        );
        return Ok(0);
    }
    let mut parts = vec![table(
        &["", "RUN", "PIPELINE", "STATUS", "TIME", "TOKENS", "COST"],
        &[("A", &a), ("B", &b)].map(|(side, run)| run_row(side, &run.id.0, &run.summary)),
    )];
    parts.push(parting.map_or("The paths are the same.".to_owned(), |it| {
        let [a, b] = [it.a, it.b]
            .map(|next| next.map_or("no further".to_owned(), |it| format!("to `{it}`")));
        let after = it.after.map_or("at the start".to_owned(), |node| {
            format!("after `{node}` (step {})", it.shared)
        });
        format!("The paths diverge {after}: A goes {a}, and B goes {b}.")
    }));
    let rows: Vec<_> =
        steps.iter().map(|(pair, differences)| step_row(pair, differences)).collect();
    parts.extend((!rows.is_empty()).then(|| {
        table(&["STEP", "OUTCOME", "MODEL", "TIME", "TOKENS", "COST", "DIFFERS IN"], &rows)
    }));
    for (pair, differences) in &steps {
        parts.extend(
            differences
                .iter()
                .map(|(what, [a, b])| format!("── {}: {what}\n{}", pair.name, excerpt(a, b, full))),
        );
    }
    parts.extend(files.map(|patch| match patch.as_str() {
        "" => "The runs leave the same files.".to_owned(),
        patch => format!("── the files, from A's to B's\n{}", shortened(patch, full)),
    }));
    terminal.print(&colour_diff(&terminal.safe(&parts.join("\n\n")), false));
    Ok(0)
}

async fn differences(pair: &StepPair<'_>, changes: &[FileChanges<'_>; 2]) -> Differences {
    let mut all = pair.differences();
    if let [Some(a), Some(b)] = pair.steps
        && a.change != b.change
    {
        let patch = async |step: &StepRecord, changes: &FileChanges| match &step.change {
            Some(change) => changes.between(change.each_ref()).await,
            None => String::new(),
        };
        let patches = [patch(a, &changes[0]).await, patch(b, &changes[1]).await];
        if patches[0] != patches[1] {
            all.push(("edits", patches));
        }
    }
    all
}

fn step_json(pair: &StepPair, differences: &Differences) -> Value {
    let [a, b] = pair.steps.map(|step| {
        step.map(|it| {
            json!({
                "outcome": it.outcome.as_ref().map(|it| &it.status),
                "model": it.model,
                "elapsed_ms": it.elapsed_ms,
                "usage": it.usage,
            })
        })
    });
    let differences =
        differences.iter().map(|(what, [a, b])| (what.replace(' ', "_"), json!({"a": a, "b": b})));
    let node = pair.steps.iter().flatten().next().map(|it| it.step.name());
    json!({
        "node": node,
        "step": pair.name,
        "a": a,
        "b": b,
        "differences": Value::from_iter(differences),
    })
}

fn run_row(side: &str, run: &str, summary: &Summary) -> Vec<String> {
    let (pipeline, time) = (
        text::one_line(&summary.pipeline, 30),
        text::duration(Duration::from_millis(summary.elapsed_ms)),
    );
    [side.to_owned(), run.to_owned(), pipeline, summary.status.to_string(), time]
        .into_iter()
        .chain(usage_cells(&summary.usage))
        .collect()
}

fn step_row(pair: &StepPair, differences: &Differences) -> Vec<String> {
    let cells = |step: &StepRecord| {
        let outcome =
            step.outcome.as_ref().map_or("unfinished".to_owned(), |it| it.status.to_string());
        let [tokens, cost] = usage_cells(&step.usage);
        [
            outcome,
            step.model.clone().unwrap_or_default(),
            step.elapsed().map(text::duration).unwrap_or_default(),
            tokens,
            cost,
        ]
    };
    let (both, remark): (Vec<_>, _) = match pair.steps.map(|step| step.map(cells)) {
        [Some(a), Some(b)] => {
            let both =
                a.into_iter().zip(b).map(|(a, b)| if a == b { a } else { format!("{a} → {b}") });
            (both.collect(), differences.iter().map(|it| it.0).collect::<Vec<_>>().join(", "))
        }
        [Some(a), None] => (a.into(), "only A has it".to_owned()),
        [None, b] => (b.unwrap_or_default().into(), "only B has it".to_owned()),
    };
    [text::one_line(&pair.name, 50)].into_iter().chain(both).chain([remark]).collect()
}

/// Shortens a patch. Keeps the first lines of each block of `-`, `+` or other lines, so that both
/// sides stay visible.
fn shortened(patch: &str, full: bool) -> String {
    let all: Vec<_> = patch.lines().collect();
    let (max_block_lines, max_lines) =
        if full { (usize::MAX, usize::MAX) } else { (MAX_LINES / 4, MAX_LINES) };
    let more = |count: usize| format!("  ... and {} more", text::count(count, "line"));
    let mut lines = Vec::new();
    for block in all.chunk_by(|a, b| a.get(..1) == b.get(..1)) {
        let shown = block.iter().take(max_block_lines).map(|line| {
            if full {
                (*line).into()
            } else {
                text::head_and_tail(line, 2 * CONTEXT_BYTES + 200).into_owned()
            }
        });
        lines.extend(
            shown.chain(
                (block.len() > max_block_lines).then(|| more(block.len() - max_block_lines)),
            ),
        );
    }
    let excess = lines.len().saturating_sub(max_lines);
    lines.truncate(max_lines);
    lines.into_iter().chain((excess > 0).then(|| more(excess))).collect::<Vec<_>>().join("\n")
}

/// A unified diff of two texts, shortened unless `full` is set.
pub(super) fn excerpt(before: &str, after: &str, full: bool) -> String {
    // If the first difference is far into a long line, leave out the start of that line.
    let first = before
        .char_indices()
        .zip(after.chars())
        .find(|((_, a), b)| a != b)
        .map_or(before.len().min(after.len()), |((at, _), _)| at);
    let start = before[..first].rfind('\n').map_or(0, |at| at + 1);
    if full || first - start <= 2 * CONTEXT_BYTES {
        return shortened(&unified(before, after), full);
    }
    let from = before.floor_char_boundary(first - CONTEXT_BYTES);
    let [before, after] = [before, after].map(|it| format!("{}...{}", &it[..start], &it[from..]));
    shortened(&unified(&before, &after), full)
}

pub(super) fn colour_diff(lines: &str, is_for_stderr: bool) -> String {
    let lines = lines.lines().map(|line| {
        let style = match line.chars().next() {
            Some('+') => Style::new().green(),
            Some('-') => Style::new().red(),
            Some('─') => Style::new().bold(),
            _ => Style::new(),
        };
        (if is_for_stderr { style.for_stderr() } else { style }).apply_to(line).to_string()
    });
    lines.collect::<Vec<_>>().join("\n")
}
