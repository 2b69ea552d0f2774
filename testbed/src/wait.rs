//! Waiting for a condition, never for a fixed time.

use std::{fmt::Debug, time::Duration};

use tokio::time::Instant;

/// Generous, because two control planes may share two cores. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Observes until `holds`, and returns that observation. Panics with the last one otherwise.
pub async fn eventually<T: Debug>(
    what: &str,
    observe: impl AsyncFnMut() -> T,
    holds: impl Fn(&T) -> bool,
) -> T {
    eventually_within(PATIENCE, what, observe, holds).await
}

pub async fn eventually_within<T: Debug>(
    patience: Duration,
    what: &str,
    mut observe: impl AsyncFnMut() -> T,
    holds: impl Fn(&T) -> bool,
) -> T {
    let began = Instant::now();
    loop {
        let seen = observe().await;
        if holds(&seen) {
            return seen;
        }
        assert!(began.elapsed() < patience, "waited {patience:?} for {what}; last saw {seen:#?}");
        tokio::time::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(200)),
        )
        .await;
    }
}

/// Shows that what is observed does not change for this many seconds.
pub async fn stays<T: Debug + PartialEq>(seconds: u64, what: &str, mut observe: impl AsyncFnMut() -> T) {
    let (first, began) = (observe().await, Instant::now());
    while began.elapsed().as_secs() < seconds {
        tokio::time::sleep(Duration::from_millis(200)).await;
        assert_eq!(observe().await, first, "{what} should not have changed");
    }
}
