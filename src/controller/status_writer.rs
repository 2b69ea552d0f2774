//! Works out the policies' status, and writes it. A follower only sets the metrics from it.

use std::convert::Infallible;

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{
    replica::Replica,
    report::{Reporter, StatusUpdate},
    term::Term,
};
use crate::k8s;

const WRITES_AT_ONCE: usize = 4;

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
