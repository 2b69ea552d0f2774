//! When to work out the policies' status.

use std::time::Duration;

use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use crate::backoff;

/// Long enough for a small change to be finished, so that it costs one status write.
const SETTLE: Duration = Duration::from_millis(150);
const INTERVAL: Duration = Duration::from_secs(1);
/// Some problems end by time alone.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);
const MAX_INTERVAL: Duration = Duration::from_secs(30);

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

    pub async fn wait(&self, last_pass: Instant, failed_passes: u32) {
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
