//! The CXDB mirror. It reads the store from a thread of its own, so a run never waits for it.

mod session;
mod types;
mod wire;

use std::time::Duration;

use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use session::Session;
pub(crate) use session::Target;

use crate::model::RunId;
use crate::store::{Store, StoreError};

/// A run that has stopped gives CXDB this long for its last turns, and less if CXDB falls silent.
const LAST_CALL: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_millis(300);
const RETRIES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(30)];

#[derive(Serialize)]
pub(crate) struct Exported {
    pub run: RunId,
    pub context: u64,
    pub turns: u64,
    pub appended: u64,
}

/// Appends the turns that CXDB lacks.
pub(crate) async fn export(
    target: &Target,
    store: &Store,
    run: &RunId,
) -> Result<Exported, String> {
    let mut session = Session::open(target, store, run, &|| {}).await?;
    let before = session.tip.length;
    session.catch_up().await?;
    let (context, turns) = (session.tip.context, session.tip.length);
    Ok(Exported { run: run.clone(), context, turns, appended: turns - before })
}

pub(crate) struct Mirror {
    wanted: watch::Sender<u64>,
    progress: watch::Receiver<Progress>,
    last_call: CancellationToken,
    _thread: DropGuard,
}

#[derive(Default)]
struct Progress {
    turns: u64,
    trouble: Option<String>,
}

impl Mirror {
    pub fn start(
        target: Target,
        open: impl Fn() -> Result<Store, StoreError> + Send + 'static,
        run: RunId,
    ) -> Self {
        let ((wanted, wishes), (reports, progress)) =
            (watch::channel(0), watch::channel(Progress::default()));
        let (last_call, dropped) = (CancellationToken::new(), CancellationToken::new());
        let follower = Follower { target, run, wishes, reports, last_call: last_call.clone() };
        let thread = dropped.clone().drop_guard();
        // If it cannot start, `finish` finds that nothing was mirrored.
        let _ = std::thread::Builder::new().name("cxdb".to_owned()).spawn(move || {
            if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build()
            {
                runtime.block_on(dropped.run_until_cancelled(follower.follow(open)));
                runtime.shutdown_background();
            }
        });
        Self { wanted, progress, last_call, _thread: thread }
    }

    /// The store now holds the run up to this turn.
    pub fn wants(&self, turn: u64) {
        self.wanted.send_replace(turn);
    }

    /// Returns why CXDB is behind, if it is.
    pub async fn finish(mut self) -> Option<String> {
        self.last_call.cancel();
        let wanted = *self.wanted.borrow();
        let caught_up = async {
            while self.progress.borrow_and_update().turns < wanted {
                timeout(SILENCE, self.progress.changed()).await.ok()?.ok()?;
            }
            Some(())
        };
        let is_behind = timeout(LAST_CALL, caught_up).await.ok().flatten().is_none();
        let trouble = self.progress.borrow().trouble.clone();
        is_behind.then(|| trouble.unwrap_or_else(|| "CXDB is slow".to_owned()))
    }
}

struct Follower {
    target: Target,
    run: RunId,
    wishes: watch::Receiver<u64>,
    reports: watch::Sender<Progress>,
    last_call: CancellationToken,
}

impl Follower {
    async fn follow(mut self, open: impl Fn() -> Result<Store, StoreError>) {
        // The run is not in the store before its first turn is.
        let _ = self.wishes.changed().await;
        let mut pause = RETRIES[0];
        loop {
            let is_the_last_try = self.last_call.is_cancelled();
            let before = self.reports.borrow().turns;
            let trouble = self.keep_up(&open).await.err();
            if self.reports.borrow().turns > before {
                pause = RETRIES[0];
            }
            self.reports.send_modify(|progress| progress.trouble = trouble);
            if is_the_last_try {
                return;
            }
            self.last_call.run_until_cancelled(sleep(pause)).await;
            pause = (pause * 2).min(RETRIES[1]);
        }
    }

    async fn keep_up(
        &mut self,
        open: impl Fn() -> Result<Store, StoreError>,
    ) -> Result<(), String> {
        let store = open().map_err(|error| error.to_string())?;
        let heard = || self.reports.send_modify(|_| {});
        let mut session = Session::open(&self.target, &store, &self.run, &heard).await?;
        loop {
            session.catch_up().await?;
            self.reports.send_replace(Progress { turns: session.tip.length, trouble: None });
            self.wishes.changed().await.map_err(|error| error.to_string())?;
        }
    }
}
