//! A run that workers drive, from the side of whoever starts, resumes or forks it.

use std::sync::Arc;
use std::time::Duration;

use super::journal::Journal;
use super::{Engine, Error, Finished, Observer, now};
use crate::config::{BadInput, TemporalSection};
use crate::machine::{Input, Machine, Moment, State};
use crate::model::{RunId, RunStatus, Turn};
use crate::temporal::Line;

const POLL: Duration = Duration::from_millis(200);

pub(super) struct Submission {
    pub journal: Journal,
    pub machine: Machine,
    pub line: Line,
    pub observers: Vec<Arc<dyn Observer>>,
}

impl Engine {
    pub(super) fn temporal(&self) -> Result<TemporalSection, BadInput> {
        Ok(self.services()?.temporal.clone().unwrap_or_default())
    }

    pub(super) async fn line(&self) -> Result<Line, BadInput> {
        if cfg!(feature = "cluster") && self.services()?.store_url().is_none() {
            return Err(BadInput::new(
                "workers need a store that they can share",
                "add to orchestra.yaml: store: {url: \"postgres://USER@HOST/DATABASE\"}",
            ));
        }
        let name = self.post.as_ref().map_or("orchestra", |post| &post.name);
        Line::open(&self.temporal()?, name).await
    }

    pub async fn check_workers(&self) -> Result<(), Error> {
        self.line().await?;
        self.open_store().map(drop)
    }

    /// Lets the workflow of a run that has been cancelled end. Without that it only waits.
    pub(super) async fn tell_workers(&self, run: &RunId, state: &State) {
        if let Some(task_queue) = &state.settings.remote
            && let Ok(line) = self.line().await
        {
            let _ = line.wake(run, task_queue).await;
        }
    }
}

impl Submission {
    /// Records what the run was told, and has a worker take it up. With an `interrupt`, it then
    /// follows the log until the run stops or that comes.
    pub async fn send(
        self,
        first: Input,
        interrupt: Option<impl Future<Output = RunStatus>>,
    ) -> Result<Finished, Error> {
        let Self { mut journal, machine, line, observers } = self;
        let tell = |turns: &[Turn], state: &State| {
            observers.iter().for_each(|it| it.recorded(turns, state))
        };
        let resumption =
            if let Input::Resume(resumption) = first { Some(resumption) } else { None };
        journal.decide(&machine, Input::HandOver(resumption), Moment { now: now(), draw: 0.0 })?;
        let turns = journal.commit()?;
        let (folder, (run, mut state, store, mut head)) = (journal.folder(), journal.into_reader());
        let task_queue = state.settings.remote.clone().unwrap_or_default();
        line.wake(&run, &task_queue).await.map_err(|why| Error::Unsent(run.clone(), why))?;
        tell(&turns, &state);
        let follow = async {
            while state.is_left_to_workers() {
                tokio::time::sleep(POLL).await;
                let mut turns = Vec::new();
                head = store.read(&run, head, |turn| turns.push(turn))?;
                state.apply_all(&turns);
                tell(&turns, &state);
                observers.iter().for_each(|it| it.tick(&state));
            }
            Ok(())
        };
        let followed = match interrupt {
            None => {
                drop(follow);
                Ok(())
            }
            Some(interrupt) => tokio::select! {
                followed = follow => followed,
                _ = interrupt => Ok(()),
            },
        };
        observers.iter().for_each(|it| it.stopped());
        followed.map_err(|error| Error::Unwatched(run.clone(), error))?;
        Ok(Finished::new(run, state, folder))
    }
}
