//! When to work out the policies' status, and writing it. A follower only sets the metrics from it.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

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
use crate::{backoff, k8s, plan::Name};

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
    let mut written = BTreeMap::new();
    let (mut last_pass, mut failed_passes) = (Instant::now(), 0u32);
    replica.status_timer.hurry();
    loop {
        replica.status_timer.wait(last_pass, failed_passes).await;
        last_pass = Instant::now();
        let updates = reporter.report(&mut replica.stores(), term, &replica.api.metrics);
        let Some(term) = term else { continue };
        if write(term, updates, &mut written).await {
            failed_passes = 0;
        } else {
            failed_passes = (failed_passes + 1).min(16);
            replica.status_timer.touch();
        }
    }
}

/// Returns whether every write succeeded.
///
/// `written` has the updates of the last pass. One that is still due for the same version of its policy changed
/// nothing, as when an older CRD prunes `hold`, and is not sent again.
async fn write(term: &Term, updates: Vec<StatusUpdate>, written: &mut BTreeMap<Name, StatusUpdate>) -> bool {
    let last_pass = std::mem::take(written);
    let send = async |update: StatusUpdate| {
        if last_pass.get(&update.policy) != Some(&update) {
            let StatusUpdate { policy, uid, resource_version, status, is_news } = &update;
            let is_written = k8s::policies::write_status(&term.replica.api, policy, resource_version, status)
                .await
                .ok()?;
            if is_written && *is_news {
                term.events.status_changed(policy, uid, status);
            }
        }
        Some(update)
    };
    let total = updates.len();
    let mut results = stream::iter(updates).map(send).buffer_unordered(WRITES_AT_ONCE);
    while let Some(result) = results.next().await {
        written.extend(result.map(|update| (update.policy.clone(), update)));
    }
    written.len() == total
}
