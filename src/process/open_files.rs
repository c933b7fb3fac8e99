//! Rations file descriptors, so that a wide fan-out waits for them instead of failing.

use std::sync::{LazyLock, Once};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

/// A command uses two pipes, two logs, and a descriptor for awaiting its exit.
pub(super) const FILES_PER_COMMAND: u32 = 5;
/// The highest limit to ask for. Older macOS refuses more than 10,240, whatever its hard limit
/// says.
const MAX_OPEN_FILES: u64 = if cfg!(target_os = "macos") { 10_240 } else { 65_536 };

static AVAILABLE: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(reservable(limit())));

pub(crate) fn limit() -> usize {
    getrlimit(Resource::Nofile).current.unwrap_or(MAX_OPEN_FILES).min(MAX_OPEN_FILES) as usize
}

/// How many descriptors can be reserved. The rest are for the store, the server's connections, and
/// files that are open only briefly.
fn reservable(limit: usize) -> usize {
    (limit * 3 / 4).saturating_sub(48).max(FILES_PER_COMMAND as usize)
}

/// Waits until `count` more files may be opened.
pub(crate) async fn reserve(count: u32) -> Option<SemaphorePermit<'static>> {
    if AVAILABLE.available_permits() < count as usize {
        raise_limit();
    }
    AVAILABLE.acquire_many(count).await.ok()
}

/// Raises the soft limit. This waits until the limit is reached, because children inherit it, and
/// some old programs fail under a high one.
fn raise_limit() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let (before, maximum) = (limit(), getrlimit(Resource::Nofile).maximum);
        let wanted = maximum.unwrap_or(MAX_OPEN_FILES).min(MAX_OPEN_FILES);
        if wanted > before as u64
            && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok()
        {
            AVAILABLE.add_permits(reservable(limit()) - reservable(before));
        }
    });
}
