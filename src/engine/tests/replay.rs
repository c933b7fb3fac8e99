//! A replay comes to the same end as its run.

use super::{engine_for, for_generated_cases, run};

#[test]
fn a_run_replays_to_the_same_path_and_context() {
    for_generated_cases(300, b"play it again, to the same end..", async |case, folder| {
        let engine = engine_for(case, folder);
        let (recorded, _) = run(&engine).await;
        let replayed = engine.replay("last", None).await.unwrap();
        assert!(replayed.tape.departure().is_none(), "{:?}", replayed.tape.departure());
        assert!(replayed.state.path().eq(recorded.path()));
        assert_eq!(replayed.state.position().context, recorded.position().context);
        assert_eq!(replayed.state.stop, recorded.stop);
    });
}
