//! A replay comes to the same end as its run.

use super::{engine_for, for_generated_cases, run};
use crate::testing::replay::replay;

#[test]
fn a_run_replays_to_the_same_path_and_context() {
    for_generated_cases(300, b"play it again, to the same end..", async |case, folder| {
        let engine = engine_for(case, folder);
        let (recorded, _) = run(&engine).await;
        let replayed = replay(&engine, "last", None).await.unwrap();
        assert!(replayed.log.divergence().is_none(), "{:?}", replayed.log.divergence());
        assert!(replayed.state.path().eq(recorded.path()));
        assert_eq!(replayed.state.scope_data().context, recorded.scope_data().context);
        assert_eq!(replayed.state.stop, recorded.stop);
    });
}
