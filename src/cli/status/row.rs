//! What the controller last said of a policy.

use serde::Serialize;

use crate::{
    cli::liveness::State,
    k8s::{
        objects::{self, StoredPolicy},
        writers::{Writer, Writers},
    },
    plan::Name,
    policy::{self, ConditionalCounts, Progress, ReadyReason},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: Name,
    pub paused: bool,
    /// It is not just `pause --all` that pauses it.
    pub paused_by_name: bool,
    pub selected_nodes: i64,
    pub synced_nodes: i64,
    pub ready: bool,
    pub stalled: bool,
    pub reason: String,
    pub message: String,
    pub rollout: Option<Progress>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditional_taints: Vec<ConditionalCounts>,
    /// Who last changed its spec.
    pub changed: Option<Writer>,
    /// When `ready` last changed.
    pub ready_since: Option<jiff::Timestamp>,
    /// The taints that a hold keeps off, even while the policy is paused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held_taints: Vec<String>,
    /// Says which items of `nodeNames` match no node.
    #[serde(skip)]
    pub unmatched_names: Option<String>,
}

impl Row {
    pub fn of(stored: &StoredPolicy, is_all_paused: bool, controller: State) -> Self {
        let (status, paused) = (stored.status(), is_all_paused || policy::is_paused(&stored.metadata));
        // Pausing and resuming start no new generation.
        let ready = status.condition("Ready").filter(|ready| {
            ready.observed_generation == stored.metadata.generation
                && (ready.reason == ReadyReason::Invalid.as_str()
                    || paused == (ready.reason == ReadyReason::Paused.as_str()))
        });
        let unseen = match controller {
            State::Running => "the controller has yet to report on this version of it",
            State::Stopped => "no controller has seen this version of it",
            State::Unknown => {
                "no controller has seen this version of it yet; if that lasts, check that taintkeeper is running"
            }
        };
        let hold = status.hold_at(stored.metadata.generation.unwrap_or_default());
        Self {
            name: objects::name(&stored.metadata),
            paused,
            paused_by_name: policy::is_paused(&stored.metadata),
            selected_nodes: status.selected_nodes.unwrap_or_default(),
            synced_nodes: status.synced_nodes.unwrap_or_default(),
            ready: ready.is_some_and(|ready| ready.status == "True"),
            stalled: ready.is_some() && status.condition("Stalled").is_some(),
            reason: ready.map_or("Unobserved", |ready| &ready.reason).into(),
            message: ready.map_or(unseen, |ready| &ready.message).into(),
            rollout: status.rollout.clone(),
            conditional_taints: status.conditional_taints.clone(),
            changed: Writers::of(&stored.metadata).of_spec(),
            ready_since: ready.map(|ready| ready.last_transition_time.0),
            held_taints: hold.map(|hold| hold.taints.clone()).unwrap_or_default(),
            unmatched_names: None,
        }
    }
}
