//! A control plane in memory, behind a client's own interface, for runs on a paused clock.
//!
//! It has as much of Kubernetes as taintkeeper and the chaos worlds use. `tests/cluster/conformance.rs` holds it to the
//! real thing. Nothing here reads the wall clock, or iterates in an order that a seed does not fix.

mod admission;
mod controllers;
mod link;
mod reads;
mod request;
mod store;
mod writes;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

pub use link::Link;
use serde_json::{Value, json};
use store::Store;
use tokio::sync::Notify;

use crate::{Api, Outcome, Scratch, command};

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Also run a scheduler, a taint manager, and the controllers of Deployments and budgets.
    pub workloads: bool,
    /// Taint joining nodes, as the chart's admission policy does.
    pub admission: bool,
}

#[derive(Clone, Default)]
pub struct Server {
    options: Options,
    store: Arc<Mutex<Store>>,
}

/// A `Status` that says no.
type Failure = Value;

impl Server {
    /// It has the CRD.
    pub async fn start(options: Options) -> Self {
        let server = Self { options, store: Arc::default() };
        if options.workloads {
            tokio::spawn(controllers::run(server.clone()));
        }
        server.api().install_crd().await;
        server
    }

    /// A client that meets no faults, and whose watches do not lag.
    pub fn api(&self) -> Api {
        Api { client: Link::steady(self, Duration::from_millis(8)).client() }
    }

    pub fn get(&self, resource: &str, namespace: &str, name: &str) -> Option<Value> {
        Some(self.store().get(resource, &store::key(namespace, name))?.value.clone())
    }

    /// Creates or patches an object at once, status and all, with no admission.
    pub fn merge(&self, resource: &str, namespace: &str, name: &str, patch: &Value) {
        let mut object = self.get(resource, namespace, name).unwrap_or_else(|| {
            let mut new = json!({"metadata": {"name": name}});
            writes::stamp(&self.store(), resource, namespace, &mut new);
            new
        });
        json_patch::merge(&mut object, patch);
        writes::complete(&self.store(), resource, &mut object);
        self.store().put(resource, object);
    }

    pub fn delete(&self, resource: &str, namespace: &str, name: &str) {
        let object = self.get(resource, namespace, name).unwrap();
        self.store().remove(resource, object);
    }

    /// A hash of every change so far, and of when it was made.
    pub fn digest(&self) -> u64 {
        self.store().digest()
    }

    /// The time since anything changed but the Lease.
    pub fn quiet_for(&self) -> Duration {
        self.store().quiet_for("leases")
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap()
    }

    /// Is notified at each change of this resource.
    fn changes_of(&self, resource: &str) -> Arc<Notify> {
        self.store().table_mut(resource).changed.clone()
    }
}

/// Builds the library for `LD_PRELOAD` with which a process does the same in every run.
pub fn no_randomness(scratch: &Scratch) -> PathBuf {
    let (source, library) = (scratch.write("it.c", include_str!("no_randomness.c")), scratch.join("it.so"));
    let mut compile = command("cc");
    compile.args(["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o"]).arg(&library).arg(source);
    Outcome::of(&mut compile, b"").result().unwrap();
    library
}

fn failure(code: u16, reason: &str, name: &str) -> Failure {
    json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason, "details": {"name": name}})
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Whether `labels` has every pair of `wanted`.
fn has_labels(labels: &Value, wanted: &Value) -> bool {
    wanted.as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
}
