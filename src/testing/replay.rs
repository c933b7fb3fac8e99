//! `orchestra replay`: runs a recorded run again from its log, in a scratch store.

use std::path::Path;
use std::sync::Arc;

use super::RunMode;
use super::clock::VirtualClock;
use super::replay_log::{Divergence, DivergenceKind, ReplayLog};
use crate::config::BadInput;
use crate::env::Clock;
use crate::machine::{Input, Resumption, State};
use crate::model::{
    Budget, Event, EventRecord, ForkOrigin, PauseKind, RunId, Settings, Setup, SourceFile, Stop,
};
use crate::report::{Recording, transition_of};
use crate::runtime::builder::{RunSource, RunSpec, build_run};
use crate::runtime::journal::Journal;
use crate::runtime::load::{compile_file, runnable};
use crate::runtime::open::{lock_run, new_id, recompile, would_end_again};
use crate::runtime::wiring::config_of;
use crate::runtime::{Engine, Error, Finished, Observer, fork};
use crate::store::StoreError;
use crate::testing::test_run::isolated_engine;

pub(crate) struct Replayed {
    pub recorded: Finished,
    /// The final state of the replay.
    pub state: State,
    pub log: Arc<ReplayLog>,
}

impl Observer for ReplayLog {
    fn recorded(&self, records: &[EventRecord], _: &State) {
        for record in records {
            if let Event::FannedOut(fan_out) = &record.event {
                self.compare_branches(fan_out);
            }
        }
    }
}

/// The settings without anything that could stop a replay, or answer in place of the log.
fn replay_settings(settings: &Settings) -> Settings {
    let mut config = settings.config.clone();
    if let Some(fields) = config.as_object_mut() {
        fields.remove("budget");
    }
    let script = Some(SourceFile { name: "the record".to_owned(), text: String::new() });
    Settings {
        budget: Budget::default(),
        answers: Vec::new(),
        auto_approve: false,
        remote: None,
        script,
        config,
        ..settings.clone()
    }
}

/// Whether the replay has stopped where the run did before it was resumed.
fn awaits_resumption(stop: &Stop, recorded: Option<&Stop>) -> bool {
    let place = |stop: &Stop| (stop.status, stop.failure.as_ref().map(|it| it.node.clone()));
    stop.pause_kind() == Some(PauseKind::Record) || recorded.map(place) == Some(place(stop))
}

pub(crate) async fn replay(
    engine: &Engine,
    name: &str,
    edited: Option<&Path>,
) -> Result<Replayed, Error> {
    let history = engine.history()?;
    let (run, mut recording) = (history.find(name)?, Recording::new());
    let (state, _) = history.fold(&run, |record| recording.add(record))?;
    let recorded = Finished::new(run.clone(), state, history.store.folder_of(&run));
    let (began, first) = recording
        .beginning
        .clone()
        .ok_or_else(|| StoreError::Damaged("it has no first turn".to_owned()))?;
    let mut setup = Setup::clone(&first);
    if let Some(file) = edited {
        let before = recompile(&first, engine.catalog(&config_of(&first.settings)?)?)?;
        let found = compile_file(engine, file, None, Some(config_of(&first.settings)?))?;
        let pipeline = runnable(found.compiled)?.0;
        setup.context = fork::context_after_edit(
            [&before, &pipeline],
            &first.context,
            &Default::default(),
            first.settings.simulate,
        )?;
        (setup.source, setup.files, setup.start) =
            (found.source, found.discovery.recorded.files, pipeline.start);
    }
    setup.settings = Arc::new(replay_settings(&first.settings));

    let scratch = tempfile::tempdir()
        .map_err(|error| BadInput::bare(format!("cannot make a temporary folder: {error}")))?;
    let log = Arc::new(ReplayLog::new(recording));
    let clock = Arc::new(VirtualClock::frozen_at(began));
    let mode = RunMode::Replay { clock: clock.clone(), log: log.clone() };
    let engine = isolated_engine(engine, scratch.path().to_owned(), engine.cwd.clone(), mode);
    let state =
        replay_from_start(&engine, &recorded.run, setup, &log, &clock, edited.is_some()).await?;
    compare_paths(&log, &recorded.state, &state);
    Ok(Replayed { recorded, state, log })
}

/// The run's inputs that its pipeline does not read, which a new run would refuse.
pub(crate) fn unread_inputs(engine: &Engine, state: &State) -> Result<Vec<String>, BadInput> {
    let pipeline = recompile(&state.setup, engine.catalog(&config_of(&state.setup.settings)?)?)?;
    let keys = state.scope_data().context.under("inputs.");
    let names = keys.filter_map(|(key, _)| key.strip_prefix("inputs."));
    Ok(crate::lang::arguments::unread(&pipeline, names))
}

/// Replays the run from its start, and through each of its resumptions.
async fn replay_from_start(
    engine: &Engine,
    id: &RunId,
    setup: Setup,
    log: &Arc<ReplayLog>,
    clock: &VirtualClock,
    is_edited: bool,
) -> Result<State, Error> {
    let store = engine.open_store()?;
    let lock = lock_run(&store, id)?;
    let journal = Journal::begin(
        store,
        lock,
        id.clone(),
        String::new(),
        Default::default(),
        (clock.now(), setup),
    )?;
    let settings = Settings::clone(&journal.state.settings);
    let mut state = replay_until_stop(engine, journal, settings, log, Input::Advance).await?;
    let mut id = id.clone();
    for resumed in &log.recording.resumptions {
        // An edit may have taken the replay to an end that the run never came to.
        let has_left_path = log.divergence().is_some_and(|it| it.kind == DivergenceKind::Path);
        let from = if has_left_path { None } else { resumed.from.clone() };
        let is_changed = !resumed.context.is_empty() || resumed.origin.is_some();
        if !state.stop.as_ref().is_some_and(|stop| awaits_resumption(stop, resumed.after.as_ref()))
            || (from.is_none() && would_end_again(&state, is_changed))
        {
            break;
        }
        log.next_resumption();
        clock.jump_to(resumed.time);
        let journal = if let Some(origin) = &resumed.origin {
            // The replay has continued past the fork point along the first pipeline's edges, so
            // go back to that point.
            let (history, mut cut) = (engine.history()?, u64::MAX);
            history.fold(&id, |record| {
                if resumed.fork_transition.is_some()
                    && transition_of(&record.event) == resumed.fork_transition
                {
                    cut = record.seq
                }
            })?;
            let (at_the_fork, head) = history.fold_up_to(&id, cut, |_| {})?;
            id = new_id();
            let lock = lock_run(&history.store, &id)?;
            let mut journal = Journal::after(
                history.store,
                lock,
                id.clone(),
                String::new(),
                (at_the_fork, head.shared()),
            );
            let mut origin = ForkOrigin::clone(origin);
            if is_edited {
                origin.setup = Arc::new(Setup {
                    workspace: origin.setup.workspace.clone(),
                    in_place: origin.setup.in_place.clone(),
                    ..Setup::clone(&state.setup)
                });
            }
            journal.add(clock.now(), Event::RunForked(Arc::new(origin)))?;
            journal
        } else {
            engine.history()?.lock(&id.0)?
        };
        let settings = replay_settings(resumed.settings.as_ref().unwrap_or(&state.settings));
        let resumption = Resumption {
            settings: Some(settings.clone()),
            context: resumed.context.clone(),
            from,
            ..Resumption::default()
        };
        state =
            replay_until_stop(engine, journal, settings, log, Input::Resume(Box::new(resumption)))
                .await?;
    }
    Ok(state)
}

async fn replay_until_stop(
    engine: &Engine,
    journal: Journal,
    settings: Settings,
    log: &Arc<ReplayLog>,
    first: Input,
) -> Result<State, Error> {
    let setup = &journal.state.setup;
    let pipeline = recompile(setup, engine.catalog(&config_of(&setup.settings)?)?)?;
    let source = RunSource::Replay { journal: Box::new(journal), first_input: first };
    let inputs = &Default::default();
    let spec = RunSpec { pipeline, settings, inputs, notices: Vec::new(), source };
    let run = build_run(engine, spec).await?;
    Ok(run.drive(log.clone(), std::future::pending()).await?.state)
}

/// Notes a divergence if the paths differ. A replay that ends early starts no step that would.
fn compare_paths(log: &ReplayLog, recorded: &State, replayed: &State) {
    let [before, now] = [recorded, replayed].map(|state| state.path().collect::<Vec<_>>());
    let shared = before.iter().zip(&now).take_while(|(a, b)| a == b).count();
    // A step that needs no recorded result may have been about to end when the run stopped.
    let is_unfinished =
        recorded.stop.as_ref().is_none_or(|it| it.failure.is_none() && it.exit_code != 0);
    if before == now || (is_unfinished && shared == before.len()) {
        return;
    }
    let node = shared.checked_sub(1).map_or(&recorded.setup.start, |at| before[at]).clone();
    let visits = before[..shared].iter().filter(|it| ***it == node).count();
    let steps = log
        .recording
        .timeline
        .steps
        .iter()
        .filter(|it| it.step.name() == node && it.step.visit as usize <= visits);
    let turn = steps.filter_map(|it| Some(it.end.as_ref()?.seq)).next_back().unwrap_or(1);
    let [recorded, replayed] =
        [before, now].map(|path| path.get(shared).map(ToString::to_string).unwrap_or_default());
    log.diverge(Divergence {
        kind: DivergenceKind::Path,
        step: node.to_string(),
        node,
        recorded,
        replayed,
        turn,
    });
}
