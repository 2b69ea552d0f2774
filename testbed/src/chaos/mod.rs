//! Two replicas under seeded faults, while the cluster keeps changing and a checker reads every version of it.
//!
//! The chaos test and the simulation both run these worlds. Each supplies the API server and the [`Replicas`].
//!
//! [`entries`] has no controller manager, so that every write to a Node is either the world's or taintkeeper's.
//! [`evictions`] has one, with pods and budgets. [`restarts`] runs one story twice, and so needs the simulation.

pub mod entries;
pub mod evictions;
pub mod restarts;
mod storm;

use std::time::Duration;

pub use storm::{DECK, Replicas, Storm};

/// A node that was fought over may back off for 5 minutes.
pub const RECOVERY: Duration = Duration::from_secs(400);

const PAUSED: &str = "taintkeeper.dev/paused";
const RECORD: &str = "taintkeeper.dev/applied";
const PODS: &str = "/api/v1/namespaces/default/pods";
const CRD_PATH: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodetaintpolicies.taintkeeper.dev";
