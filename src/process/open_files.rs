//! Shares out the files that this process may have open, so that a wide fan-out waits and never fails.

use std::sync::{LazyLock, Once};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

/// A command's two pipes, its two logs, and the handle that its end is awaited on.
pub(super) const OF_A_COMMAND: u32 = 5;
/// Older macOS refuses more, whatever its hard limit says.
const MOST: u64 = if cfg!(target_os = "macos") { 10_240 } else { 65_536 };

static SHARED: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(share_of(limit())));

pub(crate) fn limit() -> usize {
    getrlimit(Resource::Nofile).current.unwrap_or(MOST).min(MOST) as usize
}

/// The rest is for the store, the server's connections, and files that are open for a moment.
fn share_of(limit: usize) -> usize {
    (limit * 3 / 4).saturating_sub(48).max(OF_A_COMMAND as usize)
}

/// Waits until so many may be opened.
pub(crate) async fn reserve(count: u32) -> Option<SemaphorePermit<'static>> {
    if SHARED.available_permits() < count as usize {
        raise_the_limit();
    }
    SHARED.acquire_many(count).await.ok()
}

/// Only when it is needed, because children inherit it, and some old programs fail under a high one.
fn raise_the_limit() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let (before, maximum) = (limit(), getrlimit(Resource::Nofile).maximum);
        let wanted = maximum.unwrap_or(MOST).min(MOST);
        if wanted > before as u64
            && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok()
        {
            SHARED.add_permits(share_of(limit()) - share_of(before));
        }
    });
}
