//! The time of day. On the thread of a simulation it follows tokio's paused clock.

use std::cell::Cell;

use jiff::Timestamp;
use tokio::time::Instant;

thread_local! {
    static BEGAN: Cell<Option<(Instant, Timestamp)>> = const { Cell::new(None) };
}

/// From now on, this thread's time of day is the same in every run.
pub fn simulate() {
    BEGAN.set(Some((Instant::now(), "2030-01-01T00:00:00Z".parse().unwrap())));
}

/// Moves the simulated time of day on and leaves the monotonic clock, as when a machine is suspended.
pub fn jump(by: std::time::Duration) {
    BEGAN.set(BEGAN.get().map(|(instant, timestamp)| (instant, timestamp + by)));
}

pub fn now() -> Timestamp {
    BEGAN.get().map_or_else(Timestamp::now, |(instant, timestamp)| timestamp + instant.elapsed())
}
