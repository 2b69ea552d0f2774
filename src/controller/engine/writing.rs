//! From the queue to a write, and from its outcome back to the queue.

use std::time::Instant;

use super::{Done, Engine};
use crate::{
    controller::{
        queue::Lane,
        writer::{Outcome, Write},
    },
    plan::{Name, Why, restraint::Fingerprint},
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
        let may_go = confirmed || !tracked.summary.releases && !self.confirmation.is_unproven;
        let plan = may_go.then(|| self.state.plan(&tracked.node));
        let Some(plan) = plan.filter(|plan| confirmed || !plan.releases) else {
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
        let write = Box::new(Write::new(&tracked.node, &tracked.uid, &tracked.version, plan));
        let client = self.client.clone();
        self.queue.start(name, lane);
        self.tasks.spawn(async move {
            let rival = if fighting { write.rival(client.clone()).await } else { None };
            let outcome = write.send(client).await;
            Done::Write { write, outcome, rival }
        });
    }

    pub(super) fn on_written(
        &mut self,
        write: &Write,
        outcome: Outcome,
        rival: Option<String>,
        now: Instant,
    ) {
        self.queue.finish(&write.node);
        self.link.metrics.writes.get_or_create(&[("result", outcome.label().into())]).inc();
        if let Outcome::Written = outcome {
            let repairs = write.plan.changes.iter().filter(|change| change.why == Why::Drift);
            self.link.metrics.drift_repairs.inc_by(repairs.count() as u64);
            let message = write.announce();
            if !message.is_empty() {
                self.events.publish(&write.node, &write.uid, None, message);
            }
        }
        if let Some(tracked) =
            self.state.nodes.nodes.get_mut(&write.node).filter(|tracked| tracked.uid == write.uid)
        {
            let restraint = tracked.restraint.get_or_insert_default();
            let known = restraint.reason().map(|_| restraint.message());
            let refused = matches!(outcome, Outcome::Refused(_));
            tracked.outdated =
                tracked.version == write.version && !refused && !matches!(outcome, Outcome::Failed(_));
            match outcome {
                Outcome::Written => restraint.wrote(Fingerprint::of(&write.plan), rival, now),
                Outcome::Conflict | Outcome::Gone => {}
                Outcome::Refused(message) | Outcome::Failed(message) => {
                    tracing::debug!(node = &*write.node, detail = message, "a write failed");
                    restraint.failed(message, refused, now);
                }
            }
            if !tracked.summary.needs_write {
                restraint.settled();
            }
            if let Some(reason) = restraint.reason().filter(|_| known != Some(restraint.message())) {
                tracing::warn!(
                    node = &*write.node,
                    ?reason,
                    detail = restraint.message(),
                    "cannot keep this node in sync"
                );
                self.events.publish(&write.node, &write.uid, Some(reason), restraint.message());
            }
        }
        self.reporter.touch(now);
        self.enqueue(&write.node, Lane::Urgent);
    }
}
