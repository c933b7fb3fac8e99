//! Past and present runs, from outside the process that drives them.

use std::path::Path;
use std::time::{Duration, Instant};

use super::journal::Journal;
use super::{Engine, Error, Finished, answers, copies, now, open, wiring};
use crate::config::{BadInput, Keys};
use crate::machine::State;
use crate::mirror::{Exported, Mirror, Target, export};
use crate::model::{Addressed, Answer, Event, Redactor, RunId, RunStatus, Steering, Stop, Turn};
use crate::store::{Head, Letter, RunEntry, RunFolder, RunLock, Store, StoreError};
use crate::view::Summary;

/// How often another process's run is looked at.
const POLL: Duration = Duration::from_millis(50);
/// Longer than a command is given to end.
const PATIENCE: Duration = Duration::from_secs(30);
/// Longer than a worker has a run that it only looks in on.
const A_LOOK: Duration = Duration::from_secs(5);

/// What has come of a letter.
enum Reached {
    /// The run's holder has recorded it.
    Holder(Box<Event>),
    /// No process holds the run, so this one does now.
    Nobody(RunLock),
    Silence,
}

pub(crate) struct History {
    pub store: Store,
    project: String,
    pub(super) home: std::path::PathBuf,
    /// Beside the keys that a run's configuration names.
    secrets: Vec<String>,
}

impl Engine {
    pub fn history(&self) -> Result<History, Error> {
        let none = || {
            BadInput::new(
                format!("there are no runs in {}", self.home.display()),
                "`orchestra run` starts one",
            )
        };
        Ok(self.history_if_any()?.ok_or_else(none)?)
    }

    /// To the CXDB that is configured here, or else to the one that the run was.
    pub async fn export(
        &self,
        name: &str,
        config: Option<&Path>,
    ) -> Result<Result<Exported, String>, Error> {
        let history = self.served_as_in(config)?.history()?;
        let run = history.find(name)?;
        let recorded = wiring::config_of(&history.fold(&run, |_| {})?.0.settings)?;
        let target = Target::of(&self.configure(config, None)?.config).or(Target::of(&recorded));
        let target = target.ok_or_else(|| {
            BadInput::new(
                "no CXDB is configured",
                "add to orchestra.yaml: cxdb: {url: \"http://127.0.0.1:9010\"}",
            )
        })?;
        Ok(export(&target, &history.store, &run).await)
    }

    /// Stops a run, wherever it is, and waits until it has stopped. Returns why CXDB is behind, if it is.
    pub async fn cancel(&self, run: &RunId) -> Result<Option<String>, Error> {
        let (state, unmirrored) = self.history()?.cancel(run).await?;
        self.tell_workers(run, &state).await;
        Ok(unmirrored)
    }

    pub fn history_if_any(&self) -> Result<Option<History>, Error> {
        Ok(Store::open_existing(&self.home, self.services()?.store_url())?.map(|store| History {
            store,
            project: self.project(),
            home: self.home.clone(),
            secrets: self.extensions.secrets.clone(),
        }))
    }
}

fn unanswered(run: &RunId, asked: &str) -> Error {
    Error::from(BadInput::new(
        format!("run {run} {asked}, but its process has not answered"),
        "if that process is suspended, continue it; killing it loses no finished step",
    ))
}

impl History {
    pub fn runs(&self, of_every_project: bool) -> Result<Vec<RunEntry>, StoreError> {
        self.store.runs((!of_every_project).then_some(&self.project), None)
    }

    /// An id, a unique prefix of one, or `last`.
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

    pub fn fold(&self, run: &RunId, visit: impl FnMut(&Turn)) -> Result<(State, Head), StoreError> {
        self.fold_up_to(run, u64::MAX, visit)
    }

    pub fn fold_up_to(
        &self,
        run: &RunId,
        last: u64,
        mut visit: impl FnMut(&Turn),
    ) -> Result<(State, Head), StoreError> {
        let mut heads = self.store.heads(run, Head::default())?;
        heads.truncate(usize::try_from(last).unwrap_or(usize::MAX));
        let mut state = None::<State>;
        self.store.read_at(&heads, |turns| {
            if let (None, Some(Turn { time, event: Event::RunStarted(setup), .. })) =
                (&state, turns.first())
            {
                state = Some(State::new(*time, setup.clone()));
            }
            state.iter_mut().for_each(|state| state.apply_all(&turns));
            turns.iter().for_each(&mut visit);
        })?;
        let head = heads.last().copied().unwrap_or_default();
        Ok((state.ok_or_else(|| StoreError::Damaged("it has no first turn".to_owned()))?, head))
    }

    pub fn summary(&self, run: &RunId, state: &State) -> Summary {
        self.store.verified(run, Summary::of(state))
    }

    /// Visits every turn; if `follows`, until no process holds the run or `visit` returns false.
    pub fn log(
        &self,
        run: &RunId,
        follows: bool,
        mut visit: impl FnMut(&Turn) -> bool,
    ) -> Result<(), StoreError> {
        let (mut head, mut wanted) = (Head::default(), true);
        loop {
            // Asked before reading, so that the owner's last turns are not missed.
            let is_with_workers =
                |it: Summary| it.remote.is_some() && it.status == RunStatus::Running;
            let is_live = follows
                && (self.store.is_held(run)
                    || self.store.summary(run)?.is_some_and(is_with_workers));
            head = self.store.read(run, head, |turn| wanted = wanted && visit(&turn))?;
            if !(is_live && wanted) {
                return Ok(());
            }
            std::thread::sleep(self.store.poll_interval());
        }
    }

    /// Becomes the run's one writer.
    pub(super) fn take(self, name: &str) -> Result<Journal, Error> {
        let run = self.find_whole(name)?;
        let is_remote = self.store.summary(&run)?.is_some_and(|it| it.remote.is_some());
        let (mut lock, deadline) = (self.store.hold(&run)?, Instant::now() + A_LOOK);
        while is_remote && lock.is_none() && Instant::now() < deadline {
            lock = self.store.hold(&run)?;
        }
        self.take_with(lock.ok_or_else(|| Error::Held(run.clone()))?, &run)
    }

    fn take_with(self, lock: RunLock, run: &RunId) -> Result<Journal, Error> {
        // They were meant for the last owner. Any that come during the fold are for this one.
        self.store.collect(run)?;
        Ok(Journal::reopen(self, lock, run.clone())?)
    }

    pub(super) fn take_any(self, run: &RunId) -> Result<Journal, Error> {
        let lock = open::hold(&self.store, run)?;
        Ok(Journal::reopen(self, lock, run.clone())?)
    }

    /// As [`Self::find`], but refuses the run of a distributed item, which only its parent may change.
    pub(super) fn find_whole(&self, name: &str) -> Result<RunId, Error> {
        let run = self.find(name)?;
        match self.store.summary(&run)?.filter(Summary::is_of_an_item).and_then(|it| it.forked_from)
        {
            Some(whole) => Err(BadInput::new(
                format!("run {run} is an item of run {}", whole.run),
                "name that run",
            )
            .into()),
            None => Ok(run),
        }
    }

    fn redactor_of(&self, state: &State) -> Result<Redactor, BadInput> {
        let mut keys = Keys::load(&wiring::config_of(&state.settings)?, &state.settings.env_files)?;
        keys.guard(&self.secrets);
        Ok(keys.redactor())
    }

    /// Puts a message in the run's log, for its agent's next turn, and returns the run's status.
    pub async fn steer(self, run: &RunId, text: &str) -> Result<RunStatus, Error> {
        let (state, head) = self.fold(run, |_| {})?;
        let text = self.redactor_of(&state)?.text(text).into_owned();
        let steering =
            Steering { id: fastrand::u32(..), text, scope: None, is_for_any_model: false };
        let is_it = |event: &Event| matches!(event, Event::Steered(it) if it.id == steering.id);
        let letter = Letter::Steer(steering.clone());
        // While its items are out, the agents at work are theirs.
        if let Some(item) = state.away.values().find(|it| self.store.is_held(it)) {
            let heard = async {
                let head = self.store.heads(item, Head::default())?.pop().unwrap_or_default();
                self.deliver(item, head, letter.clone(), is_it).await
            };
            match heard.await {
                Ok(Some(_)) => return Ok(RunStatus::Running),
                Err(error) if self.store.summary(item)?.is_some() => return Err(error),
                // It has stopped, or is back already.
                _ => {}
            }
        }
        let mut journal = match self.reach(run, head, letter, is_it).await? {
            Reached::Holder(_) => return Ok(RunStatus::Running),
            Reached::Nobody(lock) => {
                self.find_whole(&run.0)?;
                self.take_with(lock, run)?
            }
            Reached::Silence => return Err(unanswered(run, "has been sent the message")),
        };
        let status = journal.state.stop.as_ref().map_or(RunStatus::Interrupted, |stop| stop.status);
        if status == RunStatus::Succeeded {
            return Err(BadInput::bare(format!("run {run} has already succeeded")).into());
        } else if journal.state.stop.is_none() {
            journal.add(now(), Event::RunStopped(Stop::new(status)))?;
        }
        journal.add(now(), Event::Steered(steering))?;
        journal.commit()?;
        Ok(if journal.state.is_left_to_workers() { RunStatus::Running } else { status })
    }

    /// Gives an answer to the process that holds the run. False if none does, or it stops first.
    pub async fn answer(&self, run: &RunId, said: &Addressed) -> Result<bool, Error> {
        let (state, head) = self.fold(run, |_| {})?;
        if state.round_of(&said.step) != Some(said.round) {
            return Err(answers::too_late().into());
        }
        let redactor = self.redactor_of(&state)?;
        let answer = Answer::new(redactor.text(&said.answer.choice))
            .with_text(redactor.text(&said.answer.text));
        let letter = Letter::Answer(Addressed { answer: answer.clone(), ..said.clone() });
        let is_for_it =
            |event: &Event| matches!(event, Event::Answered { step, .. } if *step == said.step);
        let Reached::Holder(event) = self.reach(run, head, letter, is_for_it).await? else {
            return Ok(false);
        };
        match *event {
            Event::Answered { answer: taken, .. } if taken != Some(answer) => {
                Err(answers::too_late().into())
            }
            _ => Ok(true),
        }
    }

    /// Sends the letter once, and waits for a turn after `head` that `is_it`, or else for the run itself.
    /// Workers may take the run up, or pass it on, at any moment in between.
    async fn reach(
        &self,
        run: &RunId,
        mut head: Head,
        letter: Letter,
        is_it: impl Fn(&Event) -> bool,
    ) -> Result<Reached, Error> {
        let (mut letter, deadline) = (Some(letter), Instant::now() + PATIENCE);
        loop {
            // Taken before reading, so that the owner's last turns are not missed.
            let lock = if self.store.is_held(run) { None } else { self.store.hold(run)? };
            let mut arrived = None;
            head = self.store.read(run, head, |turn| {
                arrived = arrived.take().or(Some(turn.event).filter(&is_it))
            })?;
            match (arrived, lock) {
                (Some(event), _) => return Ok(Reached::Holder(Box::new(event))),
                (None, Some(lock)) => return Ok(Reached::Nobody(lock)),
                _ if Instant::now() >= deadline => return Ok(Reached::Silence),
                _ => letter.take().into_iter().try_for_each(|it| self.store.send(run, it))?,
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// The first turn after `head` that `is_it`, unless the run's holder stops before it records one.
    async fn deliver(
        &self,
        run: &RunId,
        mut head: Head,
        letter: Letter,
        is_it: impl Fn(&Event) -> bool,
    ) -> Result<Option<Event>, Error> {
        let (mut is_held, deadline) = (self.store.is_held(run), Instant::now() + PATIENCE);
        if is_held {
            self.store.send(run, letter)?;
        }
        let mut arrived = None;
        while is_held && arrived.is_none() && Instant::now() < deadline {
            tokio::time::sleep(POLL).await;
            // Asked before reading, so that the owner's last turns are not missed.
            is_held = self.store.is_held(run);
            head = self.store.read(run, head, |turn| {
                arrived = arrived.take().or(Some(turn.event).filter(&is_it))
            })?;
        }
        Ok(arrived)
    }

    /// A run as it stands.
    pub fn finished(&self, name: &str) -> Result<Finished, Error> {
        let run = self.find(name)?;
        Ok(Finished::new(run.clone(), self.fold(&run, |_| {})?.0, self.store.folder_of(&run)))
    }

    async fn cancel(self, run: &RunId) -> Result<(State, Option<String>), Error> {
        self.find_whole(&run.0)?;
        let head = self.store.heads(run, Head::default())?.pop().unwrap_or_default();
        let Reached::Nobody(lock) = self.reach(run, head, Letter::Cancel, |_| false).await? else {
            return Err(unanswered(run, "has been asked to stop"));
        };
        let mut journal = self.take_with(lock, run)?;
        match journal.state.stop.as_ref().map(|stop| stop.status) {
            Some(RunStatus::Cancelled) => return Ok((journal.state, None)),
            Some(status @ (RunStatus::Succeeded | RunStatus::Failed)) => {
                return Err(BadInput::bare(format!("run {run} has already {status}")).into());
            }
            Some(_) => {}
            None => journal.add(now(), Event::RunStopped(Stop::new(RunStatus::Interrupted)))?,
        }
        open::end_leftovers(run).await?;
        journal.recall(&journal.state.away.keys().copied().collect::<Vec<_>>())?;
        journal.add(now(), Event::RunStopped(Stop::new(RunStatus::Cancelled)))?;
        let folder = RunFolder::new(journal.folder(), Redactor::default());
        let turns = journal.commit()?;
        copies::write(&folder, run, &turns, &journal.state)?;
        let target = Target::of(&wiring::config_of(&journal.state.settings)?);
        if let Some((target, last)) =
            target.filter(|_| !journal.state.settings.simulate).zip(turns.last())
        {
            let (open, (run, state)) = (journal.store().reopener(), journal.release());
            let mirror = Mirror::start(target, open, run);
            mirror.wants(last.number);
            return Ok((state, mirror.finish().await));
        }
        Ok((journal.state, None))
    }
}
