//! Runs a run again from its record, in a scratch store.

use std::path::Path;
use std::sync::Arc;

use super::journal::Journal;
use super::load::runnable;
use super::open::{has_an_end, hold, new_id, recompile};
use super::wiring::config_of;
use super::worksite::Whereabouts;
use super::{Engine, Error, Finished, Observer, Run, fork};
use crate::backend::{Departure, DepartureKind, Tape};
use crate::config::BadInput;
use crate::handler::{Clock, Pace, Staging};
use crate::machine::{Input, Resumption, State};
use crate::model::{
    Budget, Event, Origin, PauseKind, RunId, Settings, Setup, SourceFile, Stop, Turn,
};
use crate::store::StoreError;
use crate::view::{Recording, move_of};

pub(crate) struct Replayed {
    pub recorded: Finished,
    /// Of the replay.
    pub state: State,
    pub tape: Arc<Tape>,
}

impl Observer for Tape {
    fn recorded(&self, turns: &[Turn], _: &State) {
        for turn in turns {
            if let Event::Forked(fork) = &turn.event {
                self.compare_branches(fork);
            }
        }
    }
}

/// With nothing that could stop a replay, or answer in the record's place.
fn for_a_replay(settings: &Settings) -> Settings {
    let mut config = settings.config.clone();
    config.as_object_mut().map(|it| it.remove("budget"));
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
fn awaits_a_resumption(stop: &Stop, recorded: Option<&Stop>) -> bool {
    let place = |stop: &Stop| (stop.status, stop.failure.as_ref().map(|it| it.node.clone()));
    stop.pause_kind() == Some(PauseKind::Record) || recorded.map(place) == Some(place(stop))
}

impl Engine {
    pub async fn replay(&self, name: &str, edited: Option<&Path>) -> Result<Replayed, Error> {
        let history = self.history()?;
        let (run, mut recording) = (history.find(name)?, Recording::new());
        let (state, _) = history.fold(&run, |turn| recording.add(turn))?;
        let recorded = Finished::new(run.clone(), state, history.store.folder_of(&run));
        let (began, first) = recording
            .beginning
            .clone()
            .ok_or_else(|| StoreError::Damaged("it has no first turn".to_owned()))?;
        let mut setup = Setup::clone(&first);
        if let Some(file) = edited {
            let before = recompile(&first, self.catalog(&config_of(&first.settings)?)?)?;
            let found = self.compile_under(file, None, Some(config_of(&first.settings)?))?;
            let pipeline = runnable(found.compiled)?.0;
            setup.context = fork::context_after_an_edit(
                [&before, &pipeline],
                &first.context,
                &Default::default(),
                first.settings.simulate,
            )?;
            (setup.source, setup.files, setup.start) =
                (found.source, found.discovery.recorded.files, pipeline.start);
        }
        setup.settings = Arc::new(for_a_replay(&first.settings));

        let scratch = tempfile::tempdir()
            .map_err(|error| BadInput::bare(format!("cannot make a temporary folder: {error}")))?;
        let (tape, clock) =
            (Arc::new(Tape::new(recording)), Arc::new(Clock::new(Pace::Frozen(began))));
        let staging = Staging {
            clock,
            script: Some(Arc::default()),
            tape: Some(tape.clone()),
            ignores_files: true,
            ..Staging::default()
        };
        let engine = self.staged(scratch.path().to_owned(), self.cwd.clone(), staging);
        let state = engine.play(&recorded.run, setup, &tape, edited.is_some()).await?;
        compare_the_ends(&tape, &recorded.state, &state);
        Ok(Replayed { recorded, state, tape })
    }

    /// From the start, and through each resumption that the run had.
    async fn play(
        &self,
        id: &RunId,
        setup: Setup,
        tape: &Arc<Tape>,
        is_edited: bool,
    ) -> Result<State, Error> {
        let (store, clock) = (self.open_store()?, &self.staging.clock);
        let lock = hold(&store, id)?;
        let journal = Journal::begin(
            store,
            lock,
            id.clone(),
            String::new(),
            Default::default(),
            (clock.now(), setup),
        )?;
        let settings = Settings::clone(&journal.state.settings);
        let mut state = self.play_on(journal, settings, tape, Input::Advance).await?;
        let mut id = id.clone();
        for resumed in &tape.recording.resumptions {
            // An edit may have taken the replay to an end that the run never came to.
            let from = resumed
                .from
                .clone()
                .filter(|_| tape.departure().is_none_or(|it| it.kind != DepartureKind::Path));
            let is_changed = !resumed.context.is_empty() || resumed.origin.is_some();
            if !state
                .stop
                .as_ref()
                .is_some_and(|stop| awaits_a_resumption(stop, resumed.after.as_ref()))
                || (from.is_none() && has_an_end(&state, is_changed))
            {
                break;
            }
            tape.pass_a_resumption();
            clock.jump_to(resumed.time);
            let journal = if let Some(origin) = &resumed.origin {
                // The machine has gone on from the fork's turn by the first pipeline's edges.
                let (history, mut cut) = (self.history()?, u64::MAX);
                history.fold(&id, |turn| {
                    if resumed.cut_at.is_some() && move_of(&turn.event) == resumed.cut_at {
                        cut = turn.number
                    }
                })?;
                let (at_the_fork, head) = history.fold_up_to(&id, cut, |_| {})?;
                id = new_id();
                let lock = hold(&history.store, &id)?;
                let mut journal = Journal::after(
                    history.store,
                    lock,
                    id.clone(),
                    String::new(),
                    (at_the_fork, head.shared()),
                );
                let mut origin = Origin::clone(origin);
                if is_edited {
                    origin.setup = Arc::new(Setup {
                        workspace: origin.setup.workspace.clone(),
                        ..Setup::clone(&state.setup)
                    });
                }
                journal.add(clock.now(), Event::RunForked(Arc::new(origin)))?;
                journal
            } else {
                self.history()?.take(&id.0)?
            };
            let settings = for_a_replay(resumed.settings.as_ref().unwrap_or(&state.settings));
            let resumption = Resumption {
                settings: Some(settings.clone()),
                context: resumed.context.clone(),
                from,
                ..Resumption::default()
            };
            state =
                self.play_on(journal, settings, tape, Input::Resume(Box::new(resumption))).await?;
        }
        Ok(state)
    }

    async fn play_on(
        &self,
        journal: Journal,
        mut settings: Settings,
        tape: &Arc<Tape>,
        first: Input,
    ) -> Result<State, Error> {
        let setup = &journal.state.setup;
        let pipeline = recompile(setup, self.catalog(&config_of(&setup.settings)?)?)?;
        let wiring = self
            .wire(&journal.run, pipeline, &mut settings, Whereabouts { setup, state: None }, false)
            .await?;
        Ok(Run::new(journal, wiring, first)
            .drive(tape.clone(), std::future::pending())
            .await?
            .state)
    }
}

/// A walk that ends early starts no step that could show it.
fn compare_the_ends(tape: &Tape, recorded: &State, replayed: &State) {
    let [before, now] = [recorded, replayed].map(|state| state.path().collect::<Vec<_>>());
    let shared = before.iter().zip(&now).take_while(|(a, b)| a == b).count();
    // A step that needs nothing of the world may have been about to end when the run stood still.
    let is_unfinished =
        recorded.stop.as_ref().is_none_or(|it| it.failure.is_none() && it.exit_code != 0);
    if before == now || (is_unfinished && shared == before.len()) {
        return;
    }
    let node = shared.checked_sub(1).map_or(&recorded.setup.start, |at| before[at]).clone();
    let visits = before[..shared].iter().filter(|it| ***it == node).count();
    let steps = tape
        .recording
        .timeline
        .steps
        .iter()
        .filter(|it| it.step.name() == node && it.step.visit as usize <= visits);
    let turn = steps.filter_map(|it| Some(it.end.as_ref()?.turn)).next_back().unwrap_or(1);
    let [recorded, replayed] =
        [before, now].map(|path| path.get(shared).map(ToString::to_string).unwrap_or_default());
    tape.depart(Departure {
        kind: DepartureKind::Path,
        step: node.to_string(),
        node,
        recorded,
        replayed,
        turn,
    });
}
