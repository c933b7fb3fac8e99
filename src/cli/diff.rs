//! `orchestra diff`.

use std::time::Duration;

use console::Style;
use serde_json::{Value, json};

use super::Terminal;
use super::inspect::usage_cells;
use super::terminal::table;
use crate::engine::{Engine, Error, FileChanges};
use crate::model::text;
use crate::view::{Comparison, Pair, Report, StepRecord, Summary, Timeline, unified};

const LINES_SHOWN: usize = 40;
/// In bytes.
const AROUND: usize = 100;

type Differences = Vec<(&'static str, [String; 2])>;

pub(super) async fn diff(
    engine: &Engine,
    names: [&str; 2],
    full: bool,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let history = engine.history()?;
    let load = |name| {
        let (run, mut timeline) = (history.find(name)?, Timeline::whole());
        let (state, _) = history.fold(&run, |turn| _ = timeline.add(turn))?;
        Ok::<_, Error>((history.summary(&run, &state), run, state, timeline))
    };
    let runs = [load(names[0])?, load(names[1])?];
    let [a, b] = &runs;
    let Comparison { parting, pairs } = Comparison::of([&a.2, &b.2], [&a.3, &b.3]);
    let changes = runs.each_ref().map(|(_, run, state, _)| FileChanges::of(engine, run, state));
    let mut steps = Vec::new();
    for pair in &pairs {
        steps.push((pair, differences(pair, &changes).await));
    }
    let files = changes[0].to_the_end_of(&b.2).await;

    if terminal.json {
        let [a, b] = runs.each_ref().map(|(summary, run, ..)| {
            Report::new(run, summary, &history.store.folder_of(run), None)
        });
        let steps: Vec<_> =
            steps.iter().map(|(pair, differences)| step_json(pair, differences)).collect();
        terminal.print_json(
            &json!({"a": a, "b": b, "parting": parting, "steps": steps, "files": files}),
        );
        return Ok(0);
    }
    let mut parts = vec![table(
        &["", "RUN", "PIPELINE", "STATUS", "TIME", "TOKENS", "COST"],
        &[("A", a), ("B", b)].map(|(side, it)| run_row(side, &it.1.0, &it.0)),
    )];
    parts.push(parting.map_or("The paths are the same.".to_owned(), |it| {
        let [a, b] = [it.a, it.b]
            .map(|next| next.map_or("no further".to_owned(), |it| format!("to `{it}`")));
        let after = it.after.map_or("at the start".to_owned(), |node| {
            format!("after `{node}` (step {})", it.shared)
        });
        format!("The paths part {after}: A goes {a}, and B goes {b}.")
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
    terminal.print(&coloured(&terminal.safe(&parts.join("\n\n")), false));
    Ok(0)
}

async fn differences(pair: &Pair<'_>, changes: &[FileChanges<'_>; 2]) -> Differences {
    let mut all = pair.differences();
    if let [Some(a), Some(b)] = pair.steps
        && a.change != b.change
    {
        let patch = async |step: &StepRecord, changes: &FileChanges| match &step.change {
            Some(change) => changes.between(change.each_ref()).await,
            None => String::new(),
        };
        let patches = [patch(a, &changes[0]).await, patch(b, &changes[1]).await];
        all.extend((patches[0] != patches[1]).then_some(("edits", patches)));
    }
    all
}

fn step_json(pair: &Pair, differences: &Differences) -> Value {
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

fn step_row(pair: &Pair, differences: &Differences) -> Vec<String> {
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

/// Keeps the first lines of each long run of `-`, `+` or other lines, so that both sides show.
fn shortened(patch: &str, full: bool) -> String {
    let all: Vec<_> = patch.lines().collect();
    let (each, most) = if full { (usize::MAX, usize::MAX) } else { (LINES_SHOWN / 4, LINES_SHOWN) };
    let more = |count: usize| format!("  ... and {} more", text::count(count, "line"));
    let mut lines = Vec::new();
    for run in all.chunk_by(|a, b| a.get(..1) == b.get(..1)) {
        let shown = run.iter().take(each).map(|line| {
            if full {
                (*line).into()
            } else {
                text::head_and_tail(line, 2 * AROUND + 200).into_owned()
            }
        });
        lines.extend(shown.chain((run.len() > each).then(|| more(run.len() - each))));
    }
    let excess = lines.len().saturating_sub(most);
    lines.truncate(most);
    lines.into_iter().chain((excess > 0).then(|| more(excess))).collect::<Vec<_>>().join("\n")
}

pub(super) fn excerpt(before: &str, after: &str, full: bool) -> String {
    // Of a long line, the part around the first difference.
    let first = before
        .char_indices()
        .zip(after.chars())
        .find(|((_, a), b)| a != b)
        .map_or(before.len().min(after.len()), |((at, _), _)| at);
    let start = before[..first].rfind('\n').map_or(0, |at| at + 1);
    if full || first - start <= 2 * AROUND {
        return shortened(&unified(before, after), full);
    }
    let from = before.floor_char_boundary(first - AROUND);
    let [before, after] = [before, after].map(|it| format!("{}...{}", &it[..start], &it[from..]));
    shortened(&unified(&before, &after), full)
}

pub(super) fn coloured(lines: &str, is_for_stderr: bool) -> String {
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
