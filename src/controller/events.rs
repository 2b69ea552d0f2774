//! Events on Nodes, within a budget. The log has every write; Events have as many as the API server can spare.
//!
//! kube's `Recorder` is not used: it merges Events by reason and keeps the first one's text.

use std::time::{Duration, Instant};

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tokio::sync::mpsc;

use super::link::Link;
use crate::{plan::status::shorten, policy::Reason};

/// This many go out at once, and after that one each `INTERVAL`.
const BURST: u32 = 50;
const INTERVAL: Duration = Duration::from_millis(500);

/// The time at which the whole burst is available again.
struct Budget(Instant);

impl Budget {
    fn spend(&mut self, now: Instant) -> bool {
        let full_at = self.0.max(now) + INTERVAL;
        let affordable = full_at <= now + INTERVAL * BURST;
        if affordable {
            self.0 = full_at;
        }
        affordable
    }
}

pub struct Events {
    link: Link,
    sender: mpsc::Sender<Box<Event>>,
    normal: Budget,
    /// Warnings have their own, so that a rollout cannot crowd them out.
    warning: Budget,
}

impl Events {
    pub fn start(link: Link, client: Client) -> Self {
        let (sender, mut receiver) = mpsc::channel::<Box<Event>>(2 * BURST as usize);
        // Events about a cluster-scoped object belong in `default`.
        let (api, task_link) = (Api::<Event>::namespaced(client, "default"), link.clone());
        tokio::spawn(async move {
            while let Some(event) = receiver.recv().await {
                task_link.check(
                    "create events in namespace default",
                    api.create(&PostParams::default(), &event).await,
                );
            }
        });
        Self { link, sender, normal: Budget(Instant::now()), warning: Budget(Instant::now()) }
    }

    /// `trouble` makes it a warning.
    pub fn publish(&mut self, node: &str, uid: &str, trouble: Option<Reason>, message: String) {
        let (type_, reason, budget) = match trouble {
            None => ("Normal", "PolicyApplied".into(), &mut self.normal),
            Some(reason) => ("Warning", format!("{reason:?}"), &mut self.warning),
        };
        let event = || {
            let now = Some(Time(jiff::Timestamp::now()));
            Box::new(Event {
                metadata: ObjectMeta { generate_name: Some("taintkeeper-".into()), ..ObjectMeta::default() },
                involved_object: ObjectReference {
                    api_version: Some("v1".into()),
                    kind: Some("Node".into()),
                    name: Some(node.into()),
                    // `kubectl describe` finds Events by uid.
                    uid: Some(uid.into()),
                    ..ObjectReference::default()
                },
                type_: Some(type_.into()),
                reason: Some(reason),
                message: Some(shorten(message)),
                source: Some(EventSource { component: Some("taintkeeper".into()), host: None }),
                first_timestamp: now.clone(),
                last_timestamp: now,
                count: Some(1),
                ..Event::default()
            })
        };
        if !budget.spend(Instant::now()) || self.sender.try_send(event()).is_err() {
            self.link.metrics.events_dropped.inc();
        }
    }
}
