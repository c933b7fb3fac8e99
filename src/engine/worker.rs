//! A worker: takes runs up from the shared store, as Temporal gives them out.
//!
//! A shift needs nothing that an earlier one left here, so any worker does the same with a run.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::fork::news_of_a_move;
use super::journal::Journal;
use super::open::{MOST_FRUITLESS_DEATHS, end_leftovers, is_due};
use super::shift::Shift;
use super::wiring::config_of;
use super::worksite::git_with;
use super::{Engine, Error, Observer, Options, now};
use crate::config::BadInput;
use crate::handler::{Clock, Pace};
use crate::machine::State;
use crate::machine::limits::{self, Work};
use crate::model::{Event, Layout, Pause, PauseKind, Placement, RunId, RunStatus, Stop, Turn};
use crate::store::{StoreError, create_private};
use crate::temporal::{Next, Shifts};
use crate::view::Summary;
use crate::workspace::Workspace;

/// A worker that holds a run which Temporal has given to another has lost it, and may be frozen.
const COURTESY_TO_A_WORKER: Duration = Duration::from_secs(2);
/// `answer`, `resume` and `cancel` hold a run while they reach Temporal, or call its items back.
const COURTESY_TO_A_COMMAND: Duration = Duration::from_secs(30);
/// Other workers may have the key or the access that this one lacks.
const TRIES_BEFORE_A_PAUSE: u32 = 4;

pub(crate) struct Staffing {
    pub name: String,
    pub config: Option<PathBuf>,
    pub most_runs: usize,
    /// From then on it takes no run, and hands on each of its own when the work under way is done.
    pub draining: CancellationToken,
    /// From then on it waits for nothing.
    pub stopping: CancellationToken,
    /// Takes a line for whoever started the worker.
    pub say: Box<dyn Fn(&str) + Send + Sync>,
}

pub(super) struct Post {
    pub name: String,
    pub env_files: Vec<PathBuf>,
    /// It holds the worktrees, and is emptied at each start.
    folder: PathBuf,
    /// A worker that wakes from a freeze may be given a run that it still has.
    turns: Mutex<HashMap<RunId, Weak<tokio::sync::Mutex<()>>>>,
}

struct Worker {
    engine: Engine,
    post: Arc<Post>,
    staffing: Staffing,
}

struct Unobserved;

impl Observer for Unobserved {
    fn recorded(&self, _: &[Turn], _: &State) {}
}

impl Engine {
    /// Returns once it has drained. `on_ready` is given the task queue.
    pub async fn work(&self, staffing: Staffing, on_ready: impl FnOnce(&str)) -> Result<(), Error> {
        let loaded = self.configure(staffing.config.as_deref(), None)?;
        let mut engine = self.served_by(&loaded.config)?;
        let (name, env_files, turns) = (staffing.name.clone(), loaded.env_files, Mutex::default());
        engine.line().await?;
        let post = Arc::new(Post {
            name,
            env_files,
            folder: engine.real_home()?.join("worker/worktrees"),
            turns,
        });
        let _alone = claim(&post.folder)?;
        (engine.post, engine.extensions.interviewer) = (Some(post.clone()), None);
        let line = engine.line().await?;
        on_ready(&engine.temporal()?.task_queue);
        let (most_runs, draining) = (staffing.most_runs, staffing.draining.clone());
        let worked = line
            .work(
                Arc::new(Arc::new(Worker { engine, post, staffing })),
                most_runs,
                draining.cancelled(),
            )
            .await;
        Ok(worked.map_err(|why| {
            BadInput::new(
                format!("Temporal has refused the worker: {why}"),
                "check `temporal` in orchestra.yaml",
            )
        })?)
    }
}

/// Takes the folder for this worker alone, and clears what an earlier one left.
fn claim(folder: &Path) -> Result<File, Error> {
    create_private(folder)?;
    let path = folder.with_file_name("lock");
    let lock = File::create(&path).map_err(|source| StoreError::File { path, source })?;
    lock.try_lock().map_err(|_| {
        BadInput::new(
            "another worker is using this ORCHESTRA_HOME",
            "give each a home of its own, or raise --max-runs",
        )
    })?;
    let _ = std::fs::remove_dir_all(folder);
    Ok(create_private(folder).map(|()| lock)?)
}

#[async_trait]
impl Shifts for Arc<Worker> {
    async fn work(
        &self,
        run: RunId,
        attempt: u32,
        lost: CancellationToken,
    ) -> Result<Next, String> {
        // It becomes a path.
        if run.0.is_empty() || !run.0.chars().all(|c| c.is_ascii_alphanumeric()) {
            return Ok(Next { is_over: true, ..Next::default() });
        }
        let turn = self.post.turn_at(&run).lock_owned().await;
        let ((sender, result), worker) = (tokio::sync::oneshot::channel(), self.clone());
        let started = super::on_its_own_thread(async move || {
            let next = worker.shift(&run, attempt, lost).await.map_err(|error| error.to_string());
            if let Err(why) = &next {
                (worker.staffing.say)(&format!("run {run} is let go: {why}"));
            }
            drop(turn);
            let _ = sender.send(next);
        });
        started.map_err(|why| why.to_string())?;
        result.await.map_err(|_| "the run's thread has died".to_owned())?
    }
}

impl Post {
    fn turn_at(&self, run: &RunId) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        turns.retain(|_, it| it.strong_count() > 0);
        let turn = turns.get(run).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(run.clone(), Arc::downgrade(&turn));
        turn
    }
}

impl Worker {
    async fn shift(
        &self,
        run: &RunId,
        attempt: u32,
        lost: CancellationToken,
    ) -> Result<Next, Error> {
        let taken = match self.take(run, &lost) {
            // No other worker would fare better.
            Err(Error::Store(error @ StoreError::Damaged(_))) => {
                (self.staffing.say)(&format!("run {run} is given up: {error}"));
                None
            }
            taken => taken?,
        };
        let Some(mut journal) = taken else {
            return Ok(Next { is_over: true, ..Next::default() });
        };
        // After a crash, Temporal may not have heard of those that are out.
        let known = if attempt == 1 { journal.state.away.clone() } else { Default::default() };
        settle(&mut journal)?;
        let wakes_at = Arc::new(OnceLock::new());
        let state = match is_due(&journal.state) {
            false => journal.release().1,
            true => match self
                .drive(journal, Shift::new(self.staffing.draining.clone(), wakes_at.clone()), lost)
                .await
            {
                Err(error @ (Error::BadInput(_) | Error::Store(StoreError::File { .. })))
                    if attempt >= TRIES_BEFORE_A_PAUSE =>
                {
                    let mut journal = self.engine.history()?.take_any(run)?;
                    pause(
                        &mut journal,
                        PauseKind::Worker,
                        format!("{} cannot go on with it: {error}", self.post.name),
                    )?;
                    journal.release().1
                }
                driven => driven?,
            },
        };
        (self.staffing.say)(&news_of(run, &state));

        let kind = state.stop.as_ref().and_then(Stop::pause_kind);
        let wakes_at = match kind {
            Some(PauseKind::Timer | PauseKind::Items) => wakes_at.get().copied(),
            Some(PauseKind::Answer) => state.answer_deadline(),
            _ => is_due(&state).then(now),
        };
        let parent = state
            .item_of()
            .filter(|_| !state.is_left_to_workers())
            .cloned()
            .zip(state.settings.remote.clone());
        Ok(Next {
            is_over: state.has_ended() || parent.is_some(),
            wake_in_ms: wakes_at.map(|it| it.since(now()).as_millis() as u64),
            items: state
                .away
                .iter()
                .filter(|(scope, id)| known.get(*scope) != Some(id))
                .map(|it| it.1.clone())
                .collect(),
            parent,
        })
    }

    /// `None` if the run is gone, or is not for workers.
    fn take(&self, run: &RunId, lost: &CancellationToken) -> Result<Option<Journal>, Error> {
        let (history, began) = (self.engine.history()?, Instant::now());
        let lock = loop {
            let Some(Summary { status, remote: Some(remote), .. }) = history.store.summary(run)?
            else {
                return Ok(None);
            };
            let is_in_a_shift = status == RunStatus::Running && remote.waits.is_none();
            let courtesy = if is_in_a_shift { COURTESY_TO_A_WORKER } else { COURTESY_TO_A_COMMAND };
            // After a freeze, it is this worker that has lost the run, and not the holder.
            if lost.is_cancelled() {
                break None;
            } else if let Some(lock) = history.store.hold(run)? {
                break Some(lock);
            } else if began.elapsed() >= courtesy {
                break history.store.seize(run)?;
            }
        };
        Ok(Some(Journal::reopen(
            history,
            lock.ok_or_else(|| Error::Held(run.clone()))?,
            run.clone(),
        )?))
    }

    async fn drive(
        &self,
        mut journal: Journal,
        shift: Shift,
        lost: CancellationToken,
    ) -> Result<State, Error> {
        let mut engine = self.engine.clone();
        engine.staging.clock = Arc::new(Clock::new(Pace::Watched));
        let (run, folder) = (journal.run.clone(), self.post.folder.join(&journal.run.0));
        let is_an_item = journal.state.item_of().is_some();
        let workspace = self.move_in(&mut journal, &folder).await?;
        let interrupt = async {
            lost.run_until_cancelled(self.staffing.stopping.cancelled()).await;
            RunStatus::Interrupted
        };
        let driven = async {
            let run = engine
                .go_on(journal, None, &Options::default())
                .await?
                .ok_or_else(|| Error::Held(run.clone()))?;
            run.notices().iter().for_each(|it| {
                (self.staffing.say)(&format!("run {}: {}", run.id(), run.redactor().text(it)))
            });
            Ok(run.in_shift(shift).drive(Arc::new(Unobserved), interrupt).await?.state)
        };
        let state = driven.await;
        if let Some(workspace) = workspace {
            workspace.vacate(is_an_item).await.unwrap_or_else(|error| {
                (self.staffing.say)(&format!("run {run} has left files: {error}"))
            });
        }
        let _ = std::fs::remove_dir_all(folder);
        state
    }

    /// Fetches the run's files, and records that they are here now.
    async fn move_in(
        &self,
        journal: &mut Journal,
        folder: &Path,
    ) -> Result<Option<Workspace>, Error> {
        let (run, state) = (&journal.run, &journal.state);
        if state.has_crashed() {
            end_leftovers(run).await?;
        }
        let (worker, mut workdir) = (self.post.name.clone(), state.setup.workdir.clone());
        let (mut workspace, mut news) = (None, Vec::new());
        match state.setup.workspace.as_deref() {
            None => {
                let _ = std::fs::remove_dir_all(folder);
                create_private(folder)?;
                workdir = folder.to_owned();
            }
            Some(earlier) => {
                let config = config_of(&state.settings)?;
                let keys = self.engine.keys(&config, &state.settings)?;
                let fetched =
                    self.fetch(git_with(run, &config, &keys), journal, earlier, folder).await;
                let fetched =
                    fetched.map_err(|error| BadInput::from(error).masked(&keys.redactor()))?;
                if earlier.folder != folder
                    && has_told_an_agent(state, &earlier.folder.to_string_lossy())
                {
                    news = news_of_a_move(state, earlier, &fetched.layout);
                }
                workspace = Some(fetched);
            }
        }
        let placement = Placement {
            worker,
            workdir,
            workspace: workspace.as_ref().map(|it| it.layout.clone()),
        };
        [Event::TakenUp(Arc::new(placement))]
            .into_iter()
            .chain(news)
            .try_for_each(|it| journal.add(now(), it))?;
        Ok(workspace)
    }

    async fn fetch(
        &self,
        git: crate::workspace::Git,
        Journal { run, state, .. }: &Journal,
        earlier: &Layout,
        folder: &Path,
    ) -> Result<Workspace, crate::workspace::Error> {
        let (mut repos, unmerged) =
            (Vec::new(), state.trees.iter().filter(|(tree, _)| !state.is_merged(**tree)));
        let trees: Vec<_> = unmerged.map(|(id, record)| (*id, record.clone())).collect();
        for repo in &earlier.repos {
            let commits =
                trees.iter().filter_map(|(_, it)| Some(it.latest.get(&repo.name)?.commit.as_str()));
            let seed = repo.relay.iter().map(|it| it.seed.as_str()).filter(|_| trees.is_empty());
            repos.push(
                git.bring_near(repo, &self.engine.home, &commits.chain(seed).collect::<Vec<_>>())
                    .await?,
            );
        }
        let workspace = Workspace::open(
            run,
            Arc::new(Layout { folder: folder.to_owned(), repos }),
            git,
            trees.clone(),
        );
        workspace.vacate(state.item_of().is_some()).await?;
        if state.item_of().is_none() && state.worker.is_some() {
            workspace.fetch_notes_of_pushes().await;
        }
        // A fork's files must outlive the run that it came from.
        for (id, _) in trees.iter().filter(|_| state.worker.is_none() && state.item_of().is_none())
        {
            workspace.tree(*id).lock().await.pin().await?;
        }
        Ok(workspace)
    }
}

fn news_of(run: &RunId, state: &State) -> String {
    let Summary { pipeline, status, pause, remote, .. } = Summary::of(state);
    let why = pause.map(|it| it.message).or(remote.and_then(|it| it.waits));
    let why = why.map(|it| format!(": {it}")).unwrap_or_default();
    match state.item_of() {
        // That is how an item's run ends, whatever the item's own outcome.
        Some(whole) if status == RunStatus::Succeeded => {
            format!("run {run}, an item of run {whole}, ended")
        }
        Some(whole) => format!("run {run}, an item of run {whole}, {status}{why}"),
        None => format!("run {run} of {pipeline} {status}{why}"),
    }
}

fn has_told_an_agent(state: &State, path: &str) -> bool {
    state.conversing().any(|(step, open)| {
        let turns =
            state.work_so_far(step).into_iter().flat_map(|it| it.0).chain(open.map(|it| &it.turn));
        let results = open.into_iter().flat_map(|it| it.results.values()).map(|it| &it.output);
        turns
            .flat_map(|it| &it.messages)
            .map(|it| &it.content)
            .chain(results)
            .any(|it| it.contains(path))
    })
}

/// Records what has happened while no worker had the run, and pauses it if it must not go on.
fn settle(journal: &mut Journal) -> Result<(), StoreError> {
    if journal.state.stop.is_none() {
        journal.add(now(), Event::RunStopped(Stop::new(RunStatus::Interrupted)))?;
    }
    let pauses = journal.take_back_the_stopped()?;
    journal.commit()?;
    if !is_due(&journal.state) {
        return Ok(());
    }
    let is_a_budget =
        |it: &Pause| matches!(it.kind, PauseKind::Cost | PauseKind::Tokens | PauseKind::Time);
    let reached = match pauses.iter().any(is_a_budget) {
        // It may have been raised since that item set out.
        true => limits::check(
            journal.with_all_usage()?.as_ref().unwrap_or(&journal.state),
            Work::ModelCall,
            now(),
        )
        .err(),
        false => None,
    };
    let deaths = journal.state.fruitless_deaths;
    match reached
        .or(pauses.into_iter().find(|it| matches!(it.kind, PauseKind::Account | PauseKind::Worker)))
    {
        Some(Pause { kind, message }) => pause(journal, kind, message),
        None if deaths >= MOST_FRUITLESS_DEATHS => pause(
            journal,
            PauseKind::Worker,
            format!("{deaths} workers in a row have stopped on the same work"),
        ),
        None => Ok(()),
    }
}

fn pause(journal: &mut Journal, kind: PauseKind, message: String) -> Result<(), StoreError> {
    journal.add(now(), Event::RunStopped(Stop::paused(Pause { kind, message })))?;
    journal.commit().map(drop)
}
