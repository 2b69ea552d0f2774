//! Events on Nodes and policies, within a rate limit. The log has every write; Events have as many as the API server can spare.
//!
//! kube's `Recorder` is not used, because it merges Events by reason and keeps only the first one's text.

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Resource,
    api::{ObjectMeta, PostParams},
};
use tokio::sync::mpsc;

use super::{
    ApiClient,
    objects::Node,
    rate_limit::{BURST, RateLimit},
};
use crate::policy::{NodeTaintPolicy, ReadyReason, Reason, Status, shorten};

pub struct EventRecorder {
    api: ApiClient,
    queue: mpsc::Sender<Box<Event>>,
    normal: RateLimit,
    /// Warnings have a limit of their own, so that a rollout cannot crowd them out.
    warnings: RateLimit,
    /// So has each kind of Event on a policy.
    statuses: RateLimit,
    repairs: RateLimit,
}

impl EventRecorder {
    /// The future sends the Events, for as long as it is polled.
    pub fn new(api: ApiClient) -> (Self, impl Future<Output = ()>) {
        let (queue, mut queued) = mpsc::channel(4 * BURST as usize);
        let (normal, warnings, statuses, repairs) = Default::default();
        let recorder = Self { api: api.clone(), queue, normal, warnings, statuses, repairs };
        let send = async move {
            // Events about a cluster-scoped object belong in `default`.
            let (events, params) =
                (Api::<Event>::namespaced(api.client.clone(), "default"), PostParams::default());
            while let Some(event) = queued.recv().await {
                // The failure is logged, and an Event is not worth a retry.
                let _ = api
                    .call_and_log("create events in namespace default", events.create(&params, &event))
                    .await;
            }
        };
        (recorder, send)
    }

    pub fn applied(&self, node: &Node, message: String) {
        self.record(&self.normal, || event(of_node(node), "Normal", "PolicyApplied", message));
    }

    pub fn warn(&self, node: &Node, reason: Reason, message: String) {
        self.record(&self.warnings, || event(of_node(node), "Warning", reason.as_str(), message));
    }

    pub fn repaired(&self, policy: &str, uid: &str, message: String) {
        self.record(&self.repairs, || event(of_policy(policy, uid), "Normal", "DriftRepaired", message));
    }

    /// `status` has just been written, with a new reason or for a new generation.
    pub fn status_changed(&self, policy: &str, uid: &str, status: &Status) {
        let Some(ready) = status.condition("Ready") else { return };
        let type_ = if ReadyReason::is_routine(&ready.reason) { "Normal" } else { "Warning" };
        let message = format!("generation {}: {}", status.observed_generation, ready.message);
        self.record(&self.statuses, || event(of_policy(policy, uid), type_, &ready.reason, message));
    }

    fn record(&self, limit: &RateLimit, event: impl FnOnce() -> Event) {
        if !limit.try_take() || self.queue.try_send(Box::new(event())).is_err() {
            self.api.metrics.events_dropped.inc();
        }
    }
}

/// `kubectl describe` finds Events by uid.
fn of_node(node: &Node) -> ObjectReference {
    ObjectReference { resource_version: None, ..node.object_ref(&()) }
}

fn of_policy(name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some(NodeTaintPolicy::api_version(&()).into()),
        kind: Some(NodeTaintPolicy::kind(&()).into()),
        name: Some(name.into()),
        uid: Some(uid.into()),
        ..ObjectReference::default()
    }
}

fn event(involved_object: ObjectReference, type_: &str, reason: &str, message: String) -> Event {
    let now = Some(Time(crate::clock::now()));
    Event {
        metadata: ObjectMeta { generate_name: Some("taintkeeper-".into()), ..ObjectMeta::default() },
        involved_object,
        type_: Some(type_.into()),
        reason: Some(reason.into()),
        message: Some(shorten(message)),
        source: Some(EventSource { component: Some("taintkeeper".into()), host: None }),
        first_timestamp: now.clone(),
        last_timestamp: now,
        count: Some(1),
        ..Event::default()
    }
}
