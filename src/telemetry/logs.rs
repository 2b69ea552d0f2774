//! Logging to standard error.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::IsTerminal,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn init(format: Format) {
    // kube logs every retry. Those faults come back as errors, and are logged once with advice.
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info,kube=off,tower=off".into());
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    let logs = logs.log_internal_errors(false);
    match format {
        Format::Text => {
            logs.with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).init()
        }
        Format::Json => logs.json().flatten_event(true).init(),
    }
}

/// Logs a lasting fault when it begins and when it ends, however often it is retried and however many tasks meet it.
#[derive(Clone, Default)]
pub struct ErrorDedup(Arc<Mutex<BTreeMap<String, OpenFault>>>);

struct OpenFault {
    tasks: BTreeSet<String>,
    last_seen: Instant,
}

impl ErrorDedup {
    /// Every task that is retried at all is retried sooner than this. A fault that has not come up for longer was
    /// left behind by a task that has stopped, and must not hide the next one.
    const FORGET_AFTER: Duration = Duration::from_secs(90);

    /// `advice` identifies the fault, so it must not vary between retries. `detail` may.
    pub fn failed(&self, task: &str, advice: &str, detail: &str) {
        if self.open(task, advice) {
            tracing::error!(detail, "{advice}");
        }
    }

    /// Ends the task's faults, also for the other tasks that met them, since those may never run again.
    pub fn succeeded(&self, task: &str) {
        if self.0.lock().extract_if(.., |_, fault| fault.tasks.contains(task)).count() > 0 {
            tracing::info!("recovered: can {task} again");
        }
    }

    /// Returns whether the fault is new.
    fn open(&self, task: &str, advice: &str) -> bool {
        let (mut faults, now) = (self.0.lock(), Instant::now());
        faults.retain(|_, fault| now < fault.last_seen + Self::FORGET_AFTER);
        let is_new = !faults.contains_key(advice);
        let fault =
            faults.entry(advice.into()).or_insert(OpenFault { tasks: BTreeSet::new(), last_seen: now });
        fault.tasks.insert(task.into());
        fault.last_seen = now;
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_task_that_is_never_tried_again_does_not_hide_the_next_outage() {
        let errors = ErrorDedup::default();
        assert!(errors.open("patch status", "unreachable"));
        assert!(!errors.open("renew the lease", "unreachable"));
        errors.succeeded("renew the lease");
        assert!(errors.open("patch status", "unreachable"));

        errors.succeeded("watch nodes");
        assert!(!errors.open("patch status", "unreachable"), "another task's success ends nothing");
        tokio::time::advance(ErrorDedup::FORGET_AFTER).await;
        assert!(errors.open("watch nodes", "unreachable"));
    }
}
