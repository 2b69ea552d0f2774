//! The state of one term of leadership. It is the context of every reconcile, and none of it outlives the term.

use std::sync::Arc;

use super::{
    backoff::WriteBackoffs,
    replica::Replica,
    rollouts::RolloutRunner,
    stores::{Changes, NodeChange, Stores, TrackedNode},
    triggers::{Lane, Triggers},
};
use crate::{
    k8s::{events::EventRecorder, rate_limit::RateLimit},
    plan::Name,
    rollout::{Event, PolicyState},
};

pub struct Term {
    pub replica: Arc<Replica>,
    pub triggers: Triggers,
    pub rollouts: RolloutRunner,
    pub backoffs: WriteBackoffs,
    pub events: EventRecorder,
    pub writer_lookups: RateLimit,
}

impl Term {
    pub fn new(
        replica: Arc<Replica>,
        triggers: Triggers,
        rollouts: RolloutRunner,
        events: EventRecorder,
    ) -> Self {
        let (backoffs, writer_lookups) = Default::default();
        Self { replica, triggers, rollouts, backoffs, events, writer_lookups }
    }

    /// Has the node reconciled, unless its summary shows that there is nothing to do.
    pub fn trigger(&self, stores: &Stores, name: &Name) {
        if let Some(node) = stores.nodes.get(name).filter(|node| node.summary.needs_reconcile()) {
            let is_retry = self.backoffs.is_failing(name);
            self.triggers.push(name, Lane { priority: node.summary.priority, is_retry });
        }
    }

    /// Passes changes of the stores on to the rollouts, the back-offs and the triggers.
    pub fn on_changes(&self, stores: &Stores, changes: &Changes) {
        for name in &changes.policies {
            let state = stores.policies().stored().get(name).map(|stored| {
                PolicyState::new(&stored.revision, stored.policy.as_deref().ok(), stored.status.as_ref())
            });
            self.rollouts.send(Event::Policy(name.clone(), state));
        }
        for (name, change) in &changes.nodes {
            match (*change, stores.nodes.get(name)) {
                (NodeChange::Gone, _) | (_, None) => {
                    self.rollouts.send(Event::NodeGone(name.clone()));
                    self.backoffs.forget(name);
                }
                // A heartbeat matters only to a node whose last patch used up the version before it.
                (NodeChange::NewVersion, Some(node)) => {
                    if self.backoffs.saw_newer_version(&node.object) {
                        self.trigger(stores, name);
                    }
                }
                (NodeChange::Replanned { policy_edited, check_changed, join_delay }, Some(node)) => {
                    if let Some(delay) = join_delay {
                        self.replica.api.metrics.join_delay.observe(delay.as_secs_f64());
                    }
                    // A taint that comes and goes with a flapping check has no rival.
                    if policy_edited || check_changed {
                        self.backoffs.start_over(name);
                    }
                    self.on_replanned(stores, node);
                }
            }
        }
    }

    fn on_replanned(&self, stores: &Stores, node: &TrackedNode) {
        let (name, requests) = (node.name(), node.summary.requests.to_vec());
        let is_joining = node.is_joining || requests.iter().any(|request| request.replaces_gate);
        let joining_age = node.age().filter(|_| is_joining);
        self.rollouts.send(Event::Requests { node: name.clone(), requests, joining_age });
        self.rollouts.send(Event::Sidelined(name.clone(), node.summary.sidelined.to_vec()));
        self.backoffs.saw_newer_version(&node.object);
        if node.summary.needs_reconcile() {
            self.trigger(stores, name);
        } else {
            self.backoffs.settled(name);
        }
    }
}
