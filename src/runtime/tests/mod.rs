//! Seeded properties of generated runs.

mod generate;
mod replay;
mod resume;

use std::path::Path;
use std::sync::{Arc, Mutex};

use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use self::generate::{GeneratedRun, cases};
use crate::machine::State;
use crate::model::EventRecord;
use crate::runtime::{Engine, Observer, Options, Run};

#[derive(Default)]
struct Commits(Mutex<Vec<EventRecord>>);

impl Observer for Commits {
    fn recorded(&self, turns: &[EventRecord], _: &State) {
        self.0.lock().unwrap().extend_from_slice(turns);
    }
}

async fn drive(run: Run) -> (State, Vec<EventRecord>) {
    let commits = Arc::new(Commits::default());
    let finished = run.drive(commits.clone(), std::future::pending()).await.unwrap();
    (finished.state, std::mem::take(&mut commits.0.lock().unwrap()))
}

pub(crate) fn engine_for(case: &GeneratedRun, folder: &Path) -> Engine {
    case.files.iter().for_each(|(name, text)| std::fs::write(folder.join(name), text).unwrap());
    // These properties are of the log alone: a test cuts or replays it, and leaves the files as they are.
    std::fs::create_dir_all(folder.join("home")).unwrap();
    let settings = "workspace: {snapshots: false}\nsandbox: {mode: 'off'}\n";
    std::fs::write(folder.join("home/orchestra.yaml"), settings).unwrap();
    Engine {
        home: folder.join("home"),
        cwd: folder.to_owned(),
        tools: crate::tools::ToolRegistry::new(&[]).unwrap(),
        extensions: Default::default(),
        environments: Arc::new(crate::testing::RunMode::Normal),
        services: Default::default(),
        cluster: None,
        worker_context: None,
    }
}

pub(crate) async fn run(engine: &Engine) -> (State, Vec<EventRecord>) {
    let script = Some(engine.cwd.join("script.yaml").display().to_string());
    let options = Options { script, auto_approve: true, ..Options::default() };
    drive(engine.start(&engine.cwd.join("p.dot"), &options).await.unwrap()).await
}

pub(crate) fn for_generated_cases(
    count: u32,
    seed: &[u8; 32],
    check: impl AsyncFn(&GeneratedRun, &Path),
) {
    let config = Config {
        cases: count,
        failure_persistence: None,
        max_shrink_iters: 64,
        ..Config::default()
    };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::ChaCha, seed));
    let outcome = runner.run(&cases(), |case| {
        // Paused, so that a backoff takes no time.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .start_paused(true)
            .build()
            .unwrap();
        runtime.block_on(check(&case, tempfile::tempdir().unwrap().path()));
        Ok(())
    });
    outcome.unwrap();
}
