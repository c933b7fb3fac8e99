//! `orchestra explain`.

use std::time::Duration;

use serde_json::{Value, json};

use super::Terminal;
use super::terminal::table;
use crate::model::{NodeId, text};
use crate::service::{Error, ExplainRequest, Explanation, FirstPrompt, Service, Setting};

pub(super) fn prompt(
    service: &Service,
    request: ExplainRequest,
    node: &str,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let FirstPrompt { system, prompt } = service.first_prompt(request, node)?;
    if terminal.json {
        let mut report = json!({"node": node, "system": system, "prompt": prompt});
        terminal.redactor.json(&mut report);
        terminal.print_json(&report);
    } else {
        let system = if system.is_empty() {
            system
        } else {
            format!("── system prompt\n{}\n", system.trim_end())
        };
        terminal.print(&terminal.safe(&format!("{system}── prompt\n{}", prompt.trim_end())));
        terminal.say(
            "(as at a first visit: in a run, earlier steps' outputs come before the task, and \
             values replace <names>)",
        );
    }
    Ok(0)
}

pub(super) fn explain(
    service: &Service,
    request: ExplainRequest,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let explanation = service.explain(request)?;
    if terminal.json {
        terminal.print_json(&as_json(&explanation));
        return Ok(0);
    }
    let rows = explanation.nodes.iter().flat_map(|it| {
        let name =
            it.file.as_ref().map_or(it.node.to_string(), |file| format!("{} ({file})", it.node));
        it.settings.iter().enumerate().map(
            move |(index, Setting { name: setting, value, rule })| {
                vec![
                    if index == 0 { text::one_line(&name, 50) } else { String::new() },
                    (*setting).to_owned(),
                    text::one_line(value, 70),
                    rule.clone(),
                ]
            },
        )
    });
    let rows: Vec<Vec<_>> =
        rows.map(|row| row.iter().map(|cell| terminal.safe(cell)).collect()).collect();
    let nodes = if rows.is_empty() {
        "No step calls a model.".to_owned()
    } else {
        table(&["STEP", "SETTING", "VALUE", "CHOSEN BY"], &rows)
    };
    terminal.print(&format!("{nodes}\n\n{}", terminal.safe(&worst_case(&explanation))));
    Ok(0)
}

/// `costs` must be sorted.
fn median(costs: &[f64]) -> Option<f64> {
    Some((costs.get(costs.len() / 2)? + costs.get((costs.len() - 1) / 2)?) / 2.0)
}

fn as_json(explanation: &Explanation) -> Value {
    let Explanation { pipeline, nodes, worst_case: worst, budget, costs, avoidable_gates } =
        explanation;
    // An unbounded count is infinite, which is written to JSON as null.
    let count_json =
        |count: f64| if count < u64::MAX as f64 { json!(count as u64) } else { json!(count) };
    let gates: Vec<_> =
        avoidable_gates.iter().map(|(gate, path)| json!({"gate": gate, "path": path})).collect();
    json!({
        "pipeline": pipeline,
        "nodes": nodes,
        "worst_case": {
            "steps": count_json(worst.steps),
            "model_calls": count_json(worst.calls),
            "cost_usd": worst.cost,
            "dominated_by": worst.loops,
            "unbounded_because": worst.reasons,
        },
        "budget": budget,
        "typical": median(costs).map(|median| json!({
            "runs": costs.len(),
            "cost_usd": median,
            "most_cost_usd": costs.last(),
        })),
        "avoidable_gates": gates,
    })
}

fn worst_case(
    Explanation { worst_case: worst, budget, costs, avoidable_gates, .. }: &Explanation,
) -> String {
    let amount = |count: f64, text: String| match count {
        f64::INFINITY => "unbounded".to_owned(),
        1e15.. => format!("at most {count:.1e}"),
        _ => format!("at most {text}"),
    };
    let mut rows = vec![
        ("steps", amount(worst.steps, worst.steps.to_string())),
        ("model calls", amount(worst.calls, worst.calls.to_string())),
        (
            "cost",
            amount(
                worst.cost,
                text::dollars(worst.cost)
                    + if worst.cost > 0.0 {
                        ", if each call fills its provider's `context_window` and no more"
                    } else {
                        ""
                    },
            ),
        ),
    ];
    rows.extend(
        worst
            .reasons
            .iter()
            .take(5)
            .enumerate()
            .map(|(index, why)| (if index == 0 { "because" } else { "" }, why.clone())),
    );
    rows.extend(
        worst
            .loops
            .iter()
            .enumerate()
            .map(|(index, it)| (if index == 0 { "mostly in" } else { "and within" }, it.clone())),
    );
    let limits = [
        budget.cost_usd.map(text::dollars),
        budget.tokens.map(|it| format!("{it} tokens")),
        budget.time_ms.map(|it| text::duration(Duration::from_millis(it))),
    ];
    rows.push((
        "budget",
        match limits.into_iter().flatten().collect::<Vec<_>>().join(" or ").as_str() {
            "" => "none; --max-cost, or `budget` in orchestra.yaml, pauses a run sooner".to_owned(),
            limits => format!("a run pauses at {limits}"),
        },
    ));
    rows.push((
        "typical",
        median(costs).zip(costs.last()).map_or(
            "no run of it has called a model here yet".to_owned(),
            |(median, highest)| {
                format!(
                    "{}, the median of {}; the dearest cost {}",
                    text::dollars(median),
                    text::count(costs.len(), "run"),
                    text::dollars(*highest)
                )
            },
        ),
    ));
    let gates = avoidable_gates.iter().map(|(gate, path)| {
        format!(
            "\n\nA run can succeed without the goal gate `{gate}`: {}",
            path.iter().map(NodeId::as_str).collect::<Vec<_>>().join(" -> ")
        )
    });
    let rows = rows.iter().map(|(name, value)| format!("\n  {name:<11}  {value}"));
    format!("Worst case{}", rows.chain(gates).collect::<String>())
}
