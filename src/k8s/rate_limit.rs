//! A limit on the requests that only serve messages, so that a rollout does not double the API server's load.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// This many go out at once, and after that one each `INTERVAL`.
pub const BURST: u32 = 50;
const INTERVAL: Duration = Duration::from_millis(500);

/// A token bucket.
pub struct RateLimit {
    /// When the whole burst is available again.
    full_at: Mutex<Instant>,
}

impl Default for RateLimit {
    fn default() -> Self {
        Self { full_at: Mutex::new(Instant::now()) }
    }
}

impl RateLimit {
    pub fn try_take(&self) -> bool {
        let (mut full_at, now) = (self.full_at.lock(), Instant::now());
        let after_this = (*full_at).max(now) + INTERVAL;
        let is_allowed = after_this <= now + INTERVAL * BURST;
        if is_allowed {
            *full_at = after_this;
        }
        is_allowed
    }
}
