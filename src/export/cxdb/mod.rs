//! Mirrors a run to CXDB. The mirror reads the store on its own thread, so a run never waits for
//! it.
//!
//! CXDB stores each record as a "turn" of a "context".

mod session;
mod types;
mod wire;

use std::time::Duration;

use serde::Serialize;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use session::CxdbSession;
pub(crate) use session::CxdbTarget;

use crate::model::RunId;
use crate::store::{Store, StoreError};
use crate::timer::timeout;

/// How long a stopped run waits for CXDB to take its last records.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
/// A stopped run gives up sooner if CXDB does not answer for this long.
const IDLE_TIMEOUT: Duration = Duration::from_millis(300);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

#[derive(Serialize)]
pub(crate) struct Exported {
    pub run: RunId,
    pub context: u64,
    pub turns: u64,
    pub appended: u64,
}

/// Appends the records that CXDB lacks.
pub(crate) async fn export(
    target: &CxdbTarget,
    store: &Store,
    run: &RunId,
) -> Result<Exported, String> {
    let mut session = CxdbSession::open(target, store, run, &|| {}).await?;
    let before = session.tip.length;
    session.catch_up().await?;
    let (context, turns) = (session.tip.context, session.tip.length);
    Ok(Exported { run: run.clone(), context, turns, appended: turns - before })
}

/// A handle to the thread that mirrors one run. Dropping the handle stops the thread.
pub(crate) struct Mirror {
    stored_seq: watch::Sender<u64>,
    progress: watch::Receiver<MirrorProgress>,
    finishing: CancellationToken,
    _thread: DropGuard,
}

#[derive(Default)]
struct MirrorProgress {
    turns: u64,
    error: Option<String>,
}

impl Mirror {
    pub fn start(
        target: CxdbTarget,
        open: impl Fn() -> Result<Store, StoreError> + Send + 'static,
        run: RunId,
    ) -> Self {
        let (stored_seq, stored_seq_updates) = watch::channel(0);
        let (reports, progress) = watch::channel(MirrorProgress::default());
        let (finishing, dropped) = (CancellationToken::new(), CancellationToken::new());
        let follower =
            Follower { target, run, stored_seq_updates, reports, finishing: finishing.clone() };
        let thread = dropped.clone().drop_guard();
        // If the thread cannot start, `finish` reports that CXDB is behind.
        let _ = std::thread::Builder::new().name("cxdb".to_owned()).spawn(move || {
            if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build()
            {
                runtime.block_on(dropped.run_until_cancelled(follower.follow(open)));
                runtime.shutdown_background();
            }
        });
        Self { stored_seq, progress, finishing, _thread: thread }
    }

    /// Tells the mirror that the store holds the run up to this sequence number.
    pub fn advance_to(&self, seq: u64) {
        self.stored_seq.send_replace(seq);
    }

    /// Waits briefly for the mirror to catch up. Returns the reason if CXDB is still behind.
    pub async fn finish(mut self) -> Option<String> {
        self.finishing.cancel();
        let stored_seq = *self.stored_seq.borrow();
        let caught_up = async {
            while self.progress.borrow_and_update().turns < stored_seq {
                timeout(IDLE_TIMEOUT, self.progress.changed()).await.ok()?.ok()?;
            }
            Some(())
        };
        let is_behind = timeout(FLUSH_TIMEOUT, caught_up).await.ok().flatten().is_none();
        let error = self.progress.borrow().error.clone();
        is_behind.then(|| error.unwrap_or_else(|| "CXDB is slow".to_owned()))
    }
}

struct Follower {
    target: CxdbTarget,
    run: RunId,
    stored_seq_updates: watch::Receiver<u64>,
    reports: watch::Sender<MirrorProgress>,
    finishing: CancellationToken,
}

impl Follower {
    async fn follow(mut self, open: impl Fn() -> Result<Store, StoreError>) {
        // Wait for the first record: until then, the run is not in the store.
        let _ = self.stored_seq_updates.changed().await;
        let mut delay = MIN_RETRY_DELAY;
        loop {
            let is_last_try = self.finishing.is_cancelled();
            let before = self.reports.borrow().turns;
            let error = self.sync_until_error(&open).await.err();
            if self.reports.borrow().turns > before {
                delay = MIN_RETRY_DELAY;
            }
            self.reports.send_modify(|progress| progress.error = error);
            if is_last_try {
                return;
            }
            self.finishing.run_until_cancelled(sleep(delay)).await;
            delay = (delay * 2).min(MAX_RETRY_DELAY);
        }
    }

    async fn sync_until_error(
        &mut self,
        open: impl Fn() -> Result<Store, StoreError>,
    ) -> Result<(), String> {
        let store = open().map_err(|error| error.to_string())?;
        let on_progress = || self.reports.send_modify(|_| {});
        let mut session = CxdbSession::open(&self.target, &store, &self.run, &on_progress).await?;
        loop {
            session.catch_up().await?;
            self.reports.send_replace(MirrorProgress { turns: session.tip.length, error: None });
            self.stored_seq_updates.changed().await.map_err(|error| error.to_string())?;
        }
    }
}
