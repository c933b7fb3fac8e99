//! No run does more than `explain` said that it could.

use std::cell::Cell;

use super::ExplainRequest;
use crate::model::Event;
use crate::runtime::tests::{engine_for, for_generated_cases, run};
use crate::service::Service;

/// A call that fills the window and its limit on output costs $2 on `worker`, and $16 on `smart`.
const CONFIG: &str = "
providers:
  default: openai
  openai:
    models: {worker: small, smart: large}
    settings: {context_window: 1000000, max_tokens: 100000}
prices:
  small: {input: 1, output: 10, cache_read: 1, cache_write: 1}
  large: {input: 8, output: 80, cache_read: 8, cache_write: 8}
";
const WORKER_CALL: f64 = 2.0;
const SMART_CALL: f64 = 16.0;

#[test]
fn no_run_exceeds_its_worst_case() {
    let (reached, in_loops, paid) = (Cell::new(0), Cell::new(0), Cell::new(0));
    for_generated_cases(600, b"no run may pass its worst case..", async |case, folder| {
        let engine = engine_for(case, folder);
        std::fs::write(folder.join("orchestra.yaml"), CONFIG).unwrap();
        let child = std::fs::read_to_string(folder.join("child.dot")).unwrap();
        let child = child.replace("prompt=Think", "prompt=Think, llm_model=smart");
        std::fs::write(folder.join("child.dot"), child).unwrap();
        let service = Service { engine: engine.clone(), server: None };
        let request =
            ExplainRequest { pipeline: folder.join("p.dot"), options: Default::default() };
        let worst = service.explain(request).unwrap().worst_case;
        let (_, turns) = run(&engine).await;
        let count =
            |is: fn(&Event) -> bool| turns.iter().filter(|turn| is(&turn.event)).count() as f64;
        let (steps, calls) = (
            count(|it| matches!(it, Event::StepStarted(_))),
            count(|it| matches!(it, Event::AgentTurn(_))),
        );
        assert!(worst.steps.is_finite() && worst.cost.is_finite(), "{worst:?}");
        assert!(
            steps <= worst.steps && calls <= worst.calls,
            "{steps} steps, {calls} calls: {worst:?}"
        );
        // A script's replies are free, so each is charged the most that it could have cost.
        let charges = turns.iter().map(|turn| match &turn.event {
            Event::AgentTurn(it) if it.step.node.as_str() == "think" => SMART_CALL,
            Event::AgentTurn(_) => WORKER_CALL,
            _ => 0.0,
        });
        let cost: f64 = charges.sum();
        assert!(cost <= worst.cost, "${cost}: {worst:?}");
        // Runs stay far below the bound on calls, so the cost must also agree with that bound.
        let price = if case.files[0].1.contains("child.dot") { SMART_CALL } else { WORKER_CALL };
        let allowed = worst.calls * WORKER_CALL * 0.999..=worst.calls * price * 1.001;
        assert!(allowed.contains(&worst.cost), "{worst:?}");
        paid.set(paid.get() + u32::from(cost > 0.0));
        reached.set(reached.get() + u32::from(steps == worst.steps));
        in_loops
            .set(in_loops.get() + u32::from(!worst.loops.is_empty() && steps * 2.0 >= worst.steps));
    });
    // A bound that no run comes near would pass too.
    assert!(reached.get() > 0 && in_loops.get() > 10, "{reached:?}, {in_loops:?}");
    assert!(paid.get() > 100, "{paid:?}");
}
