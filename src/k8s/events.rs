//! Events on Nodes, within a rate limit. The log has every write; Events have as many as the API server can spare.
//!
//! kube's `Recorder` is not used, because it merges Events by reason and keeps only the first one's text.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::Instant};

use super::{ApiClient, objects::Node};
use crate::policy::{Reason, shorten};

/// This many go out at once, and after that one each `INTERVAL`.
const BURST: u32 = 50;
const INTERVAL: Duration = Duration::from_millis(500);

/// A token bucket.
struct RateLimit {
    /// When the whole burst is available again.
    full_at: Mutex<Instant>,
}

impl RateLimit {
    fn new() -> Self {
        Self { full_at: Mutex::new(Instant::now()) }
    }

    fn try_take(&self) -> bool {
        let (mut full_at, now) = (self.full_at.lock(), Instant::now());
        let after_this = (*full_at).max(now) + INTERVAL;
        let is_allowed = after_this <= now + INTERVAL * BURST;
        if is_allowed {
            *full_at = after_this;
        }
        is_allowed
    }
}

pub struct EventRecorder {
    api: ApiClient,
    queue: mpsc::Sender<Box<Event>>,
    normal: RateLimit,
    /// Warnings have a limit of their own, so that a rollout cannot crowd them out.
    warnings: RateLimit,
}

impl EventRecorder {
    /// The future sends the Events, for as long as it is polled.
    pub fn new(api: ApiClient) -> (Self, impl Future<Output = ()>) {
        let (queue, mut queued) = mpsc::channel(2 * BURST as usize);
        let recorder = Self { api: api.clone(), queue, normal: RateLimit::new(), warnings: RateLimit::new() };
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
        self.record(&self.normal, || event(node, "Normal", "PolicyApplied", message));
    }

    pub fn warn(&self, node: &Node, reason: Reason, message: String) {
        self.record(&self.warnings, || event(node, "Warning", reason.as_str(), message));
    }

    fn record(&self, limit: &RateLimit, event: impl FnOnce() -> Event) {
        if !limit.try_take() || self.queue.try_send(Box::new(event())).is_err() {
            self.api.metrics.events_dropped.inc();
        }
    }
}

fn event(node: &Node, type_: &str, reason: &str, message: String) -> Event {
    let now = Some(Time(jiff::Timestamp::now()));
    Event {
        metadata: ObjectMeta { generate_name: Some("taintkeeper-".into()), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Node".into()),
            name: node.metadata.name.clone(),
            // `kubectl describe` finds Events by uid.
            uid: node.metadata.uid.clone(),
            ..ObjectReference::default()
        },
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
