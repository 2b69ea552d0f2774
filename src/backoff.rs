//! Exponential back-off.

use std::time::Duration;

/// The wait after this many failed attempts: `first`, doubled for each further failure, up to `max`.
pub fn exponential(failures: u32, first: Duration, max: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(max)
}
