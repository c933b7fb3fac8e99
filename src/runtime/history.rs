//! Finds recorded runs, folds their logs into states, and locks them for writing.

use std::time::{Duration, Instant};

use crate::config::BadInput;
use crate::machine::State;
use crate::model::{Event, EventRecord, RunId, RunStatus};
use crate::report::Summary;
use crate::runtime::journal::Journal;
use crate::runtime::{Error, Finished};
use crate::store::{Head, RunEntry, RunLock, Store, StoreError};

/// How long to wait for a remote run's lock. A worker holds it briefly even if there is nothing to do.
const REMOTE_LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// The runs in a store, as seen from one project.
pub(crate) struct History {
    pub store: Store,
    /// The project whose newest run is called `last`.
    pub(super) project: String,
}

impl History {
    pub fn runs(&self, all_projects: bool) -> Result<Vec<RunEntry>, StoreError> {
        self.store.runs((!all_projects).then_some(&self.project), None)
    }

    /// Finds the run that `name` means: an id, a unique prefix of one, or `last`.
    pub fn find(&self, name: &str) -> Result<RunId, Error> {
        let found = match name {
            "last" => self.store.runs(Some(&self.project), Some(1))?,
            "" => Vec::new(),
            prefix => self.store.runs_starting_with(prefix)?,
        };
        let list = "`orchestra status --all` lists every project's runs";
        let bad = match found.as_slice() {
            [only] => return Ok(only.id.clone()),
            [] if name == "last" => {
                BadInput::new(format!("there are no runs of {}", self.project), list)
            }
            [] => BadInput::new(format!("there is no run `{name}`"), list),
            several => {
                let ids: Vec<_> = several.iter().map(|run| run.id.0.as_str()).collect();
                BadInput::new(
                    format!("`{name}` starts several runs' ids: {}", ids.join(", ")),
                    "give more of the id",
                )
            }
        };
        Err(bad.into())
    }

    /// Rebuilds the run's state from its log, and shows each record to `visit`.
    pub fn fold(
        &self,
        run: &RunId,
        visit: impl FnMut(&EventRecord),
    ) -> Result<(State, Head), StoreError> {
        self.fold_up_to(run, u64::MAX, visit)
    }

    /// Like [`Self::fold`], but stops after the record with the number `last`.
    pub fn fold_up_to(
        &self,
        run: &RunId,
        last: u64,
        mut visit: impl FnMut(&EventRecord),
    ) -> Result<(State, Head), StoreError> {
        let mut heads = self.store.heads(run, Head::default())?;
        heads.truncate(usize::try_from(last).unwrap_or(usize::MAX));
        let mut state = None::<State>;
        self.store.read_at(&heads, |records| {
            if let (None, Some(EventRecord { time, event: Event::RunStarted(setup), .. })) =
                (&state, records.first())
            {
                state = Some(State::new(*time, setup.clone()));
            }
            if let Some(state) = &mut state {
                state.apply_all(&records);
            }
            records.iter().for_each(&mut visit);
        })?;
        let head = heads.last().copied().unwrap_or_default();
        Ok((state.ok_or_else(|| StoreError::Damaged("it has no first turn".to_owned()))?, head))
    }

    /// The run's summary. A run that never stopped and that nobody holds is shown as interrupted.
    pub fn summary(&self, run: &RunId, state: &State) -> Summary {
        self.store.verified(run, Summary::of(state))
    }

    /// Visits every record until `visit` returns false. With `follows`, it also waits for new
    /// records while some process has the run.
    pub fn log(
        &self,
        run: &RunId,
        follows: bool,
        mut visit: impl FnMut(&EventRecord) -> bool,
    ) -> Result<(), StoreError> {
        let (mut head, mut wanted) = (Head::default(), true);
        loop {
            // Check the lock before reading, so that the owner's last events are not missed.
            let is_with_workers =
                |it: Summary| it.remote.is_some() && it.status == RunStatus::Running;
            let is_live = follows
                && (self.store.is_held(run)
                    || self.store.summary(run)?.is_some_and(is_with_workers));
            head = self.store.read(run, head, |record| wanted = wanted && visit(&record))?;
            if !(is_live && wanted) {
                return Ok(());
            }
            std::thread::sleep(self.store.poll_interval());
        }
    }

    /// A run's current state, whether or not it has stopped.
    pub fn finished(&self, name: &str) -> Result<Finished, Error> {
        let run = self.find(name)?;
        Ok(Finished::new(run.clone(), self.fold(&run, |_| {})?.0, self.store.folder_of(&run)))
    }

    /// Locks the run that `name` means, and opens its journal.
    pub fn lock(self, name: &str) -> Result<Journal, Error> {
        let run = self.find_top_level(name)?;
        let is_remote = self.store.summary(&run)?.is_some_and(|it| it.remote.is_some());
        let (mut lock, deadline) =
            (self.store.try_lock(&run)?, Instant::now() + REMOTE_LOCK_TIMEOUT);
        while is_remote && lock.is_none() && Instant::now() < deadline {
            lock = self.store.try_lock(&run)?;
        }
        self.open_locked(lock.ok_or_else(|| Error::Locked(run.clone()))?, &run)
    }

    /// Opens the journal of a run that the caller has locked.
    pub fn open_locked(self, lock: RunLock, run: &RunId) -> Result<Journal, Error> {
        // Discard signals that were meant for the last holder. A waiting sender repeats its own.
        self.store.drain_signals(run)?;
        Ok(Journal::reopen(self, lock, run.clone())?)
    }

    /// Like [`Self::find`], but refuses a child run, which only its parent may change.
    pub fn find_top_level(&self, name: &str) -> Result<RunId, Error> {
        let run = self.find(name)?;
        match self.store.summary(&run)?.filter(Summary::is_item_run).and_then(|it| it.forked_from) {
            Some(parent) => Err(BadInput::new(
                format!("run {run} is an item of run {}", parent.run),
                "name that run",
            )
            .into()),
            None => Ok(run),
        }
    }
}
