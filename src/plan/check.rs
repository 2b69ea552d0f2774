//! Whether a check holds on a node, and since when. Startup taints and conditional taints both ask here.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    Inputs, Node, Reading, Startup, Verdict, Why,
    agent::{Agent, Readiness},
    node_status::Version,
    reading::later,
    select::View,
};
use crate::policy::{Check, ConditionStatus, DaemonSetRef};

/// A kubelet that has been Ready for this long has corrected the status of the pods that it found.
const PODS_REPORTED_WITHIN: Duration = Duration::from_mins(1);

/// All that a check looks at.
#[derive(Clone, Copy)]
pub struct Observer<'a> {
    pub node: &'a Node,
    pub labels: &'a View<'a>,
    pub inputs: &'a Inputs,
}

impl Observer<'_> {
    /// Reads an `until` or an `unless` check, for which all that does not hold is alike.
    pub fn read(&self, check: &Check) -> Reading {
        self.read_as(check, Verdict::Fails)
    }

    pub fn read_when(&self, check: &Check) -> Reading {
        self.read_as(check, Verdict::Unknown)
    }

    /// `unknown` is the verdict on a condition that is `Unknown`, unless the check asks for just that.
    fn read_as(&self, check: &Check, unknown: Verdict) -> Reading {
        let status = self.status_of_condition(check);
        let (verdict, transition) = match self.look(check) {
            (Verdict::Fails, transition) if status == Some(ConditionStatus::Unknown) => (unknown, transition),
            seen => seen,
        };
        let id = BuildHasherDefault::<DefaultHasher>::default().hash_one((check, unknown));
        let last = self.inputs.first_seen.0.iter().find(|last| last.check == id);
        // A node's clock may be wrong, and a pod may be from an earlier Node of the same name.
        let own_time = transition.map(|at| at.max(self.node.created.unwrap_or(at)));
        let since = match last {
            // A new transition to the same status means that the state ended and came back unseen. But every change of an
            // agent's pods is seen, and one failing pod may follow another.
            Some(last)
                if last.verdict == verdict
                    && (last.transition == transition
                        || last.status != status
                        || check.daemon_set.is_some()) =>
            {
                last.since
            }
            // The reporter changed the status and left the time, which so belongs to the last state.
            Some(last) if last.transition == transition => self.inputs.now,
            _ => own_time.map_or(self.inputs.now, |at| at.min(self.inputs.now)),
        };
        Reading { verdict, since, has_own_time: own_time == Some(since), check: id, transition, status }
    }

    fn status_of_condition(&self, check: &Check) -> Option<ConditionStatus> {
        let (found, _) = self.node.status.condition(&check.node_condition.as_ref()?.type_)?;
        let all = [ConditionStatus::True, ConditionStatus::False, ConditionStatus::Unknown];
        all.into_iter().find(|status| status.as_str() == found)
    }

    /// Why the startup taint is over, if it is.
    pub fn end_of(&self, startup: &Startup) -> Option<Why> {
        let has_come = |at: Option<Timestamp>| at.is_some_and(|at| at <= self.inputs.now);
        if has_come(self.settles_at(startup)) {
            Some(Why::Started)
        } else {
            has_come(self.times_out_at(startup)).then_some(Why::TimedOut)
        }
    }

    /// When its check will have held for long enough, if it holds now.
    pub fn settles_at(&self, startup: &Startup) -> Option<Timestamp> {
        let reading = self.read(startup.until.as_ref()?);
        (reading.verdict == Verdict::Holds).then(|| reading.after(startup.settle))
    }

    pub fn times_out_at(&self, startup: &Startup) -> Option<Timestamp> {
        self.time_at_age(startup.timeout?)
    }

    /// When the node is this old.
    pub fn time_at_age(&self, age: Duration) -> Option<Timestamp> {
        Some(later(self.node.created?, age))
    }

    /// The verdict, and the time of the last transition if the cluster has one.
    fn look(&self, check: &Check) -> (Verdict, Option<Timestamp>) {
        let status = &self.node.status;
        if let Some(set) = &check.daemon_set {
            return self.look_at_agent(set);
        }
        if let Some(wanted) = &check.node_condition {
            let Some((found, transition)) = status.condition(&wanted.type_) else {
                return (Verdict::Absent, None);
            };
            return (verdict(Some(found == wanted.status.as_str())), transition);
        }
        let holds = if let Some(key) = &check.label {
            Some(self.labels.get(key).is_some())
        } else if let Some(resource) = &check.allocatable {
            status.has_allocatable(resource)
        } else {
            let bound = check.kubelet_older_than.as_deref().and_then(Version::parse);
            status.kubelet.zip(bound).map(|(kubelet, bound)| kubelet < bound)
        };
        (verdict(holds), None)
    }

    fn look_at_agent(&self, set: &DaemonSetRef) -> (Verdict, Option<Timestamp>) {
        let Some(found) = self.inputs.agents.get(set) else { return (Verdict::Unreadable, None) };
        match &found.agent {
            Agent::Unseen | Agent::Unreadable(_) => (Verdict::Unreadable, None),
            Agent::Missing => (Verdict::Absent, None),
            agent if agent.is_for_another_platform(self.node) => (Verdict::Holds, self.node.created),
            Agent::Known(_) if self.is_from_an_earlier_node(&found.readiness) => match self
                .old_pods_count_at()
            {
                Some(at) if at <= self.inputs.now => (Verdict::Holds, found.readiness.since.max(Some(at))),
                _ => (Verdict::Unknown, None),
            },
            Agent::Known(_) => (verdict(Some(found.readiness.is_ready)), found.readiness.since),
        }
    }

    /// A Node that comes back under its name finds its old pods, which are still marked as they were.
    pub fn is_from_an_earlier_node(&self, agent: &Readiness) -> bool {
        agent.is_ready && agent.created.zip(self.node.created).is_some_and(|(pod, node)| pod < node)
    }

    /// From when such a pod is believed. It is nothing while the node is not Ready.
    pub fn old_pods_count_at(&self) -> Option<Timestamp> {
        let (_, since) = self.node.status.condition("Ready").filter(|(status, _)| *status == "True")?;
        Some(later(since.max(self.node.created)?, PODS_REPORTED_WITHIN))
    }
}

fn verdict(holds: Option<bool>) -> Verdict {
    match holds {
        Some(true) => Verdict::Holds,
        Some(false) => Verdict::Fails,
        None => Verdict::Absent,
    }
}
