//! A run that is ready to drive: sets its driver up, and clears away after it.

use std::path::PathBuf;
use std::sync::Arc;

use imbl::Vector;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::Error;
use super::dispatch::Workers;
use super::driver::{Driver, Observer, UnderWay};
use super::interviews::Interviews;
use super::journal::Journal;
use super::remote::Submission;
use super::shift::Shift;
use super::wiring::{Crew, Outfit, Servers, Wiring};
use crate::backend::Link;
use crate::handler::Site;
use crate::machine::{Input, Machine, State};
use crate::mirror::Mirror;
use crate::model::{Pause, Redactor, RunId, RunStatus, ScopeId, Stop};
use crate::store::{RunFolder, StoreError};

/// This process holds it.
pub(crate) struct Run {
    journal: Journal,
    wiring: Wiring,
    first: Input,
    deferral: Option<Pause>,
    shift: Option<Shift>,
    is_detached: bool,
}

pub(crate) struct Finished {
    pub run: RunId,
    pub state: State,
    pub folder: PathBuf,
    /// By repository, how its files differ from the base.
    pub diffstats: Vec<(String, String)>,
    /// Why CXDB lacks some of its turns.
    pub unmirrored: Option<String>,
}

impl Finished {
    pub(super) fn new(run: RunId, state: State, folder: PathBuf) -> Self {
        Self { run, state, folder, diffstats: Vec::new(), unmirrored: None }
    }
}

impl Run {
    pub(super) fn new(journal: Journal, wiring: Wiring, first: Input) -> Self {
        Self { journal, wiring, first, deferral: None, shift: None, is_detached: false }
    }

    /// Driven, it records what it was told and then pauses, before any step has acted.
    pub fn deferred(self, pause: Pause) -> Self {
        Self { deferral: Some(pause), ..self }
    }

    /// If it is for workers, driving it returns once they have been told.
    pub fn detached(self) -> Self {
        Self { is_detached: true, ..self }
    }

    pub(super) fn in_shift(self, shift: Shift) -> Self {
        Self { shift: Some(shift), ..self }
    }

    pub fn is_for_workers(&self) -> bool {
        matches!(self.wiring.crew, Crew::Workers(_))
    }

    pub fn id(&self) -> &RunId {
        &self.journal.run
    }

    pub fn notices(&self) -> &[String] {
        &self.wiring.notices
    }

    pub fn redactor(&self) -> &Redactor {
        &self.wiring.redactor
    }

    /// Goes on until the run stops. `interrupt` stops it early, with the status that it gives; of a
    /// run on workers, it stops only the watching.
    pub async fn drive(
        self,
        observer: Arc<dyn Observer>,
        interrupt: impl Future<Output = RunStatus>,
    ) -> Result<Finished, Error> {
        let Self { journal, wiring, first, deferral, shift, is_detached } = self;
        let Wiring { pipeline, redactor, mut observers, crew, .. } = wiring;
        observers.insert(0, observer.clone());
        let Outfit {
            editors,
            staging,
            registry,
            repos,
            launcher,
            servers,
            home,
            interviewer,
            cxdb,
        } = match crew {
            Crew::Here(outfit) => *outfit,
            Crew::Workers(line) => {
                let submission = Submission {
                    journal,
                    machine: Machine::new(pipeline, Default::default()),
                    line: *line,
                    observers,
                };
                return submission.send(first, (!is_detached).then_some(interrupt)).await;
            }
        };
        let ((sender, notes), (steering, steered)) =
            (mpsc::unbounded_channel(), watch::channel(Vector::new()));
        let site = Site {
            pipeline: pipeline.clone(),
            workdir: journal.state.setup.workdir.clone(),
            home: home.canonicalize().unwrap_or(home),
            launcher,
            repos,
            staging,
            folder: RunFolder::new(journal.folder(), redactor.clone()),
            simulate: journal.state.settings.simulate,
            link: Link {
                run: journal.run.clone(),
                redactor,
                live: Arc::new(move |step, bytes| observer.streamed(step, bytes)),
                steering: steered,
                notes: sender,
            },
            winding_down: CancellationToken::new(),
            dying: CancellationToken::new(),
        };
        // An item's turns are mirrored with its parent's.
        let cxdb = cxdb.filter(|_| journal.state.item_of().is_none());
        let mut now = UnderWay::default();
        now.stopping = deferral.map(Stop::paused);
        let mut driver = Driver {
            mirror: cxdb.map(|target| {
                Mirror::start(target, journal.store().reopener(), journal.run.clone())
            }),
            journal,
            machine: Machine::new(pipeline, editors),
            workers: Arc::new(Workers { site, registry }),
            observers,
            interviews: Interviews::new(interviewer),
            notes,
            steering,
            shift,
            now,
        };
        let result = driver.run(first, interrupt).await;
        clear_away(driver, servers, result).await
    }
}

async fn clear_away(
    mut driver: Driver,
    servers: Servers,
    result: Result<(), StoreError>,
) -> Result<Finished, Error> {
    driver.interviews.end();
    // Lets a question that was being asked give the terminal back.
    tokio::task::yield_now().await;
    let Driver { journal, workers, observers, mirror, shift, now, .. } = driver;
    observers.iter().for_each(|observer| observer.stopped());
    servers.close().await;
    let Site { launcher, repos, .. } = &workers.site;
    // Without a release, the watchdog kills whatever this cannot.
    if launcher.of_agents.end_all().await.is_ok() {
        launcher.of_agents.release();
    }
    let status = journal.state.stop.as_ref().map(|stop| stop.status).filter(|_| result.is_ok());
    if matches!(status, None | Some(RunStatus::Cancelled | RunStatus::Interrupted))
        || shift.is_some()
    {
        now.cancel.cancel();
        if launcher.supervisor.end_all().await.is_ok() {
            launcher.supervisor.release();
        }
    } else {
        launcher.supervisor.release();
    }
    let mut diffstats = Vec::new();
    if let Some(workspace) = repos.workspace.as_ref().filter(|_| shift.is_none()) {
        if status == Some(RunStatus::Succeeded) {
            journal.state.trees.keys().for_each(|&tree| workspace.retire(tree));
            workspace.sweep().await;
        }
        diffstats = workspace.tree(ScopeId::ROOT).lock().await.diffstat().await.unwrap_or_default();
    }
    let is_recorded = journal.is_recorded();
    // The lock goes first, so that nobody waits for the mirror.
    let (folder, (run, state)) = (journal.folder(), journal.release());
    let unmirrored = match mirror {
        Some(mirror) => mirror.finish().await,
        None => None,
    };
    match result {
        Ok(()) => Ok(Finished { folder, run, state, diffstats, unmirrored }),
        Err(error) if is_recorded => Err(Error::Unrecorded(run, error)),
        Err(error) => Err(error.into()),
    }
}
