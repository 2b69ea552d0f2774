//! Which nodes to plan again, and what to note of each plan.

use std::{sync::Arc, time::Instant};

use super::Engine;
use crate::{
    controller::{nodes::Summary, policies::Difference, queue::Lane, rollouts, state::State},
    plan::{self, Name, record::Unreadable},
    policy::{RECORD, Reason},
    rollout::{self, Gate},
};

impl Engine {
    /// Plans again the nodes that a change of policies can affect, and no others.
    pub(super) fn on_policies(&mut self, difference: Option<Difference>, now: Instant) {
        let policies = self.state.policies.current.clone();
        self.state.agents.follow(&policies);
        self.published.send_replace(Some(Arc::clone(&policies)));
        self.reporter.hurry(now);

        let all = !std::mem::replace(&mut self.started, true);
        if all {
            tracing::info!(
                nodes = self.state.nodes.nodes.len(),
                policies = policies.live.len(),
                "caches synced"
            );
        }
        let Difference { names, edited, knowledge } = difference.unwrap_or_default();
        for name in names.iter().filter(|name| edited.contains(*name) || policies.get(name).is_err()) {
            self.state.hold.forget(name);
        }
        let changed: Vec<_> = names.iter().filter_map(|name| policies.get(name).ok()).collect();
        let mut affected = Vec::new();
        for (name, tracked) in &mut self.state.nodes.nodes {
            let summary = &tracked.summary;
            let edited = summary.policies.iter().any(|(policy, _)| names.contains(policy))
                || !changed.is_empty() && plan::concerns(&changed, &tracked.node);
            let unsure = || {
                summary.needs_live_check
                    || summary.policies.iter().any(|(_, standing)| standing.cleanup_pending)
            };
            if all || edited || summary.reselects || knowledge && unsure() {
                affected.push(name.clone());
            }
            if let Some(restraint) = tracked.restraint.as_mut().filter(|_| edited) {
                restraint.start_over();
            }
        }
        affected.iter().for_each(|name| self.replan(name, Lane::Bulk));
    }

    pub(super) fn replan(&mut self, name: &Name, lane: Lane) {
        let Some(tracked) = self.state.nodes.nodes.get(name).filter(|_| self.started) else { return };
        let (mut plan, now) = (self.state.plan(&tracked.node), Instant::now());
        if tracked.summary.has_gates || !plan.requests.is_empty() {
            self.track(name, &rollout::gates(&plan), now);
            // Tracking may have decided a gate at once, or reopened one.
            plan = self.state.plan_uncounted(&self.state.nodes.nodes[name].node);
        }
        let Some(tracked) = self.state.nodes.nodes.get_mut(name) else { return };
        if plan.unreadable_record != tracked.summary.unreadable_record {
            let record = tracked.node.annotations.get(RECORD);
            match plan.unreadable_record {
                Some(Unreadable::Newer { version }) => {
                    tracing::warn!(
                        node = &**name,
                        version,
                        "a newer taintkeeper wrote this node's record, so it is left alone; upgrade taintkeeper"
                    );
                }
                // The next write may replace it, so this is the copy that remains.
                Some(Unreadable::Damaged { line }) => {
                    tracing::warn!(
                        node = &**name,
                        line,
                        record,
                        "this node's record is damaged, so nothing in it is taken back; correct or delete {RECORD}"
                    );
                }
                None => {}
            }
        }
        if !plan.needs_write() && !plan.deferred {
            tracked.restraint.iter_mut().for_each(|restraint| restraint.settled());
            if let Some(joined) = tracked.joined.take()
                && self.leading
                && plan.policies.values().any(|standing| standing.selected)
            {
                self.link.metrics.join_delay.observe((now - joined).as_secs_f64());
            }
        }
        tracked.found_right = plan.found_right.clone();
        tracked.summary = Summary::new(plan, now);
        self.reporter.touch(now);
        self.enqueue(name, lane);
    }

    /// A few nodes are news, and many are a rollout.
    pub(super) fn replan_all<'a>(&mut self, names: impl ExactSizeIterator<Item = &'a Name>) {
        let lane = if names.len() <= Lane::Urgent.places() { Lane::Urgent } else { Lane::Bulk };
        names.for_each(|name| self.replan(name, lane));
    }

    pub(super) fn track(&mut self, name: &Name, gates: &[Gate], now: Instant) {
        if self.leading {
            let is_new =
                !gates.is_empty() && self.state.nodes.nodes.get(name).is_some_and(|node| node.is_new());
            self.state.hold.track(name, gates, is_new, now);
            self.state.drain.track(name, gates, is_new, now);
            self.rollouts.call_off(&self.state);
            self.rollouts.touch(now);
        }
    }

    pub(super) fn on_rollout(&mut self, done: rollouts::Done) {
        let now = Instant::now();
        match done {
            rollouts::Done::Census { census, fault, took } => {
                let nodes = self.rollouts.counted(&mut self.state, census, fault.as_deref(), took);
                self.replan_all(nodes.iter());
            }
            rollouts::Done::DrainAttempt(visit, sight) => {
                let (node, policy) = (&visit.node, &visit.policy);
                let step =
                    |state: &State| visit.taints.first().map(|taint| state.drain.step(node, policy, taint));
                let before = step(&self.state);
                let obstacle = self.state.drain.saw(&visit, sight, now).map(String::from);
                self.rollouts.call_off(&self.state);
                let has_moved = step(&self.state) != before;
                let Some(tracked) = self.state.nodes.nodes.get_mut(node) else { return };
                if let Some(detail) = obstacle {
                    tracing::warn!(
                        node = &**node,
                        policy = &**policy,
                        detail,
                        "cannot drain this node for now"
                    );
                    let message = format!("policy {policy}: {detail}");
                    self.events.warn(&tracked.object(), Reason::EvictionRefused, message);
                }
                if has_moved {
                    // Closing and opening a node again and again is no sign of a rival.
                    tracked.restraint.iter_mut().for_each(|restraint| restraint.start_over());
                    self.replan(node, Lane::Urgent);
                }
            }
        }
        self.rollouts.touch(now);
        self.reporter.touch(now);
    }
}
