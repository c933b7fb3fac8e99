//! Timeouts that do not count the time for which this process was suspended.
//!
//! After SIGCONT an overdue timer fires before the runtime has seen the I/O that arrived meanwhile,
//! and a peer may have been blocked on a full pipe. Use these for every limit on waiting for a result.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// A timer wakes this often, to notice a suspension.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A longer gap between two wake-ups is treated as a suspension.
pub(crate) const MAX_GAP: Duration = Duration::from_millis(500);
/// Time to poll for I/O once more before a timer expires.
const SETTLE_TIME: Duration = Duration::from_millis(10);
/// Time to poll for I/O after a suspension, when much may be waiting to be read.
const CATCH_UP_TIME: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct TimedOut;

/// Completes once this process has been running for `limit`. Poll the awaited result first.
pub(crate) async fn expiry(limit: Duration) {
    if limit == Duration::MAX {
        return std::future::pending().await;
    }
    let (mut left, mut extra) = (limit, SETTLE_TIME);
    while !left.is_zero() {
        let (began, interval) = (Instant::now(), left.min(CHECK_INTERVAL));
        sleep(interval).await;
        let mut passed = began.elapsed();
        if passed > MAX_GAP {
            // The interval still counts, so that the timer expires on an overloaded machine too.
            (passed, extra) = (interval, CATCH_UP_TIME);
        }
        left = left.saturating_sub(passed);
    }
    sleep(extra).await;
}

pub(crate) async fn timeout<F: Future>(limit: Duration, work: F) -> Result<F::Output, TimedOut> {
    tokio::select! {
        biased;
        result = work => Ok(result),
        () = expiry(limit) => Err(TimedOut),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_secs(10);

    #[tokio::test(start_paused = true)]
    async fn a_timer_expires_at_its_limit() {
        let began = Instant::now();
        expiry(LIMIT).await;
        assert!((LIMIT..LIMIT + CHECK_INTERVAL).contains(&began.elapsed()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_suspension_does_not_count() {
        let timer = tokio::spawn(expiry(LIMIT));
        sleep(LIMIT / 2).await;
        tokio::time::advance(LIMIT * 100).await;
        let continued = Instant::now();
        timer.await.unwrap();
        let rest = continued.elapsed();
        assert!(rest >= LIMIT / 2 && rest <= LIMIT / 2 + CATCH_UP_TIME * 2, "{rest:?}");
    }
}
