//! From the queue to a write, and from its outcome back to the queue.

use std::time::Instant;

use super::{Done, Engine};
use crate::{
    controller::restraint::Fingerprint,
    controller::{queue::Lane, write_log},
    k8s::{
        nodes::{self, PatchError},
        objects,
    },
    plan::{Name, Plan},
};

impl Engine {
    pub(super) fn enqueue(&mut self, name: &Name, lane: Lane) {
        if let Some(tracked) =
            self.state.nodes.nodes.get(name).filter(|node| self.leading && node.summary.needs_write)
        {
            let failing = tracked.restraint.as_ref().is_some_and(|restraint| restraint.is_failing());
            self.queue.push(name, if failing { Lane::Retry } else { lane });
        }
    }

    pub(super) fn write(&mut self, name: &Name, lane: Lane, now: Instant) {
        let Some(tracked) = self.state.nodes.nodes.get(name).filter(|t| t.summary.needs_write && !t.outdated)
        else {
            return;
        };
        // A node that is known to wait for a live read is not worth planning yet.
        let confirmed = self.confirmation.covers(tracked.summary.planned_at, now);
        let may_go = confirmed || !tracked.summary.needs_live_check && !self.confirmation.is_unproven;
        let plan = may_go.then(|| self.state.plan(&tracked.node));
        let Some(plan) = plan.filter(|plan| confirmed || !plan.needs_live_check) else {
            self.confirmation.waiting.insert(name.clone(), lane);
            return;
        };
        if !plan.needs_write() {
            return;
        }
        let (fingerprint, restraint) = (Fingerprint::of(&plan), tracked.restraint.as_deref());
        if let Some(at) =
            restraint.and_then(|restraint| restraint.not_before(&fingerprint)).filter(|at| *at > now)
        {
            return self.queue.push_at(name, at);
        }
        let fighting = restraint.is_some_and(|restraint| restraint.would_fight(&fingerprint));
        let write = Box::new((tracked.object(), plan));
        let api = self.link.clone();
        self.queue.start(name, lane);
        self.tasks.spawn(async move {
            let rival =
                if fighting { nodes::find_rival(&api, &write.0.node.name, &write.1).await } else { None };
            let outcome = if api.is_paused() {
                api.wait_out_pause().await;
                Err(PatchError::Failed("the API server asked for a pause (HTTP 429)".into()))
            } else {
                nodes::patch(&api, &write.0, &write.1).await
            };
            Done::Write { write, outcome, rival }
        });
    }

    pub(super) fn on_written(
        &mut self,
        (object, plan): &(objects::Node, Plan),
        outcome: Result<(), PatchError>,
        rival: Option<String>,
        now: Instant,
    ) {
        self.queue.finish(&object.node.name);
        if outcome.is_ok() {
            write_log::record(object, plan, &self.events, &self.link.metrics);
        }
        if let Some(tracked) = self
            .state
            .nodes
            .nodes
            .get_mut(&object.node.name)
            .filter(|tracked| Some(&*tracked.uid) == object.metadata.uid.as_deref())
        {
            let restraint = tracked.restraint.get_or_insert_default();
            let known = restraint.reason().map(|_| restraint.message());
            let refused = matches!(outcome, Err(PatchError::Refused(_)));
            tracked.outdated = *tracked.version == *object.version()
                && !refused
                && !matches!(outcome, Err(PatchError::Failed(_)));
            match outcome {
                Ok(()) => restraint.wrote(Fingerprint::of(plan), rival, now),
                Err(PatchError::Conflict | PatchError::Gone) => {}
                Err(PatchError::Refused(message) | PatchError::Failed(message)) => {
                    tracing::debug!(node = &*object.node.name, detail = message, "a write failed");
                    restraint.failed(message, refused, now);
                }
            }
            if !tracked.summary.needs_write {
                restraint.settled();
            }
            if let Some(reason) = restraint.reason().filter(|_| known != Some(restraint.message())) {
                tracing::warn!(
                    node = &*object.node.name,
                    ?reason,
                    detail = restraint.message(),
                    "cannot keep this node in sync"
                );
                self.events.warn(object, reason, restraint.message());
            }
        }
        self.reporter.touch(now);
        self.enqueue(&object.node.name, Lane::Urgent);
    }
}
