//! Logging to standard error.

use std::{
    collections::BTreeMap,
    io::IsTerminal,
    sync::{Arc, Mutex, PoisonError},
};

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
pub struct Complaints(Arc<Mutex<BTreeMap<String, String>>>);

impl Complaints {
    /// `advice` identifies the fault, so it must not vary between retries. `detail` may.
    pub fn raise(&self, task: &str, advice: &str, detail: &str) {
        let mut open = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !open.values().any(|known| known == advice) {
            tracing::error!(detail, "{advice}");
        }
        open.insert(task.into(), advice.into());
    }

    pub fn clear(&self, task: &str) {
        let mut open = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if open.remove(task).is_some_and(|advice| !open.values().any(|known| *known == advice)) {
            tracing::info!("recovered: can {task} again");
        }
    }
}
