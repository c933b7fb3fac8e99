//! No run does more than `explain` said that it could.

use std::cell::Cell;

use super::{engine_for, for_generated_cases, run};
use crate::engine::Options;
use crate::model::Event;

#[test]
fn no_run_exceeds_its_worst_case() {
    let (reached, in_loops) = (Cell::new(0), Cell::new(0));
    for_generated_cases(600, b"no run may pass its worst case..", async |case, folder| {
        let engine = engine_for(case, folder);
        let worst = engine.explain(&folder.join("p.dot"), &Options::default()).unwrap().worst_case;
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
        reached.set(reached.get() + u32::from(steps == worst.steps));
        in_loops
            .set(in_loops.get() + u32::from(!worst.loops.is_empty() && steps * 2.0 >= worst.steps));
    });
    // A bound that no run comes near would pass too.
    assert!(reached.get() > 0 && in_loops.get() > 10, "{reached:?}, {in_loops:?}");
}
