//! Whether a check holds on a node, and since when. Startup taints and conditional taints both ask here.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    Inputs, Node, Reading, Startup, Verdict, Why, agent::Agent, node_status::Version, reading::later,
    select::View,
};
use crate::policy::{Check, DaemonSetRef};

/// All that a check looks at.
#[derive(Clone, Copy)]
pub struct Observer<'a> {
    pub node: &'a Node,
    pub labels: &'a View<'a>,
    pub inputs: &'a Inputs,
}

impl Observer<'_> {
    pub fn read(&self, check: &Check) -> Reading {
        let (verdict, transition) = self.look(check);
        let id = BuildHasherDefault::<DefaultHasher>::default().hash_one(check);
        let last = self.inputs.first_seen.0.iter().find(|last| last.check == id);
        // A node's clock may be wrong, and a pod may be from an earlier Node of the same name.
        let own_time = transition.map(|at| at.max(self.node.created.unwrap_or(at)));
        let since = match last {
            // A new transition means that the state ended and came back unseen. But every change of an agent's pods is
            // seen, and one failing pod may follow another.
            Some(last)
                if last.verdict == verdict
                    && (last.transition == transition || check.daemon_set.is_some()) =>
            {
                last.since
            }
            // The reporter changed the status and left the time, which so belongs to the last state.
            Some(last) if last.transition == transition => self.inputs.now,
            _ => own_time.map_or(self.inputs.now, |at| at.min(self.inputs.now)),
        };
        Reading { verdict, since, has_own_time: own_time == Some(since), check: id, transition }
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
            Agent::Known(_) => (verdict(Some(found.readiness.is_ready)), found.readiness.since),
        }
    }
}

fn verdict(holds: Option<bool>) -> Verdict {
    match holds {
        Some(true) => Verdict::Holds,
        Some(false) => Verdict::Fails,
        None => Verdict::Absent,
    }
}
