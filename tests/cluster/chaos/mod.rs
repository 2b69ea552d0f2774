//! Two replicas under seeded faults, while the cluster keeps changing and a checker reads every version of it.
//!
//! ```text
//! replica ─▶ proxy ─┐
//! replica ─▶ proxy ─┴▶ API server that is restarted ─┐
//! world, checker ────▶ API server that is not ───────┴▶ etcd
//! ```
//!
//! There are two worlds. [`entries`] has no controller manager, so that every write to a Node is either the world's or
//! taintkeeper's. [`evictions`] has one, with pods and budgets.
//!
//! `CHAOS_FAULTS` sets the length, `CHAOS_SEED` the choices, and `CHAOS_BINARY` another build to test. A seed does not
//! fix the timing, so a failure may take several runs to repeat.

mod entries;
mod evictions;
mod storm;

use std::time::Duration;

use crate::BINARY;

/// A node that was fought over may back off for 5 minutes.
const RECOVERY: Duration = Duration::from_secs(400);

struct Run {
    faults: usize,
    seed: usize,
    binary: String,
}

impl Run {
    fn from_environment() -> Self {
        let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
        Self {
            faults: number("CHAOS_FAULTS", storm::DECK.len()),
            seed: number("CHAOS_SEED", 1),
            binary: std::env::var("CHAOS_BINARY").unwrap_or_else(|_| BINARY.into()),
        }
    }
}
