//! When to work out the policies' status, and writing it. A follower only sets the metrics from it.

use std::{convert::Infallible, time::Duration};

use futures::{StreamExt, stream};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use super::{
    replica::Replica,
    report::{Reporter, StatusUpdate},
    term::Term,
};
use crate::{backoff, k8s};

/// Long enough for a small change to be finished, so that it costs one status write.
const SETTLE: Duration = Duration::from_millis(150);
const INTERVAL: Duration = Duration::from_secs(1);
/// Some problems end by time alone.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);
const MAX_INTERVAL: Duration = Duration::from_secs(30);
const WRITES_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct StatusTimer {
    touched: Notify,
    hurried: Notify,
}

impl StatusTimer {
    /// Something that a status shows may have changed.
    pub fn touch(&self) {
        self.touched.notify_one();
    }

    /// A policy changed, and someone is probably watching it.
    pub fn hurry(&self) {
        self.hurried.notify_one();
    }

    async fn wait(&self, last_pass: Instant, failed_passes: u32) {
        let after =
            |interval| last_pass + backoff::exponential(failed_passes + 1, interval, MAX_INTERVAL) - SETTLE;
        let touched = async {
            self.touched.notified().await;
            sleep_until(after(INTERVAL)).await;
        };
        tokio::select! {
            () = self.hurried.notified() => {}
            () = touched => {}
            () = sleep_until(after(IDLE_INTERVAL)) => {}
        }
        sleep(SETTLE).await;
    }
}

/// With a term, it also writes each status that is out of date.
pub async fn run(replica: &Replica, term: Option<&Term>) -> Infallible {
    let mut reporter = Reporter::default();
    let (mut last_pass, mut failed_passes) = (Instant::now(), 0u32);
    replica.status_timer.hurry();
    loop {
        replica.status_timer.wait(last_pass, failed_passes).await;
        last_pass = Instant::now();
        let updates = reporter.report(&mut replica.stores(), term, &replica.api.metrics);
        let Some(term) = term else { continue };
        if write(term, updates).await {
            failed_passes = 0;
        } else {
            failed_passes = (failed_passes + 1).min(16);
            replica.status_timer.touch();
        }
    }
}

/// Returns whether every write succeeded.
async fn write(term: &Term, updates: Vec<StatusUpdate>) -> bool {
    let send = async |StatusUpdate { policy, uid, resource_version, status, is_news }| {
        let is_written =
            k8s::policies::write_status(&term.replica.api, &policy, &resource_version, &status).await;
        if matches!(is_written, Ok(true)) && is_news {
            term.events.status_changed(&policy, &uid, &status);
        }
        is_written.is_ok()
    };
    let results: Vec<bool> = stream::iter(updates).map(send).buffer_unordered(WRITES_AT_ONCE).collect().await;
    !results.contains(&false)
}
