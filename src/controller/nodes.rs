//! The node cache: what the planner reads, and a summary of what it last said.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use crate::{
    controller::restraint::Restraint,
    k8s::objects,
    plan::{self, Name, Plan, PolicyNodeState, record::Unreadable},
};

const NEW_FOR: Duration = Duration::from_secs(30);

pub struct Tracked {
    pub node: plan::Node,
    /// What the node was before it drifted. The record cannot tell of entries that were right without a claim.
    pub found_right: plan::FoundRight,
    pub uid: Box<str>,
    pub version: Box<str>,
    pub created: Option<Timestamp>,
    /// A write has used up `version`. The next one waits for the watch to bring the newer node.
    pub outdated: bool,
    /// When the node appeared, until it is first right.
    pub joined: Option<Instant>,
    pub restraint: Option<Box<Restraint>>,
    pub summary: Summary,
    listed: bool,
}

impl Tracked {
    pub fn object(&self) -> objects::Node {
        let metadata = kube::api::ObjectMeta {
            name: Some(self.node.name.to_string()),
            uid: Some(self.uid.to_string()),
            resource_version: Some(self.version.to_string()),
            ..Default::default()
        };
        objects::Node { metadata, node: self.node.clone() }
    }

    pub fn age(&self, clock: Timestamp) -> Option<Duration> {
        Some(clock.duration_since(self.created?).try_into().unwrap_or_default())
    }

    /// Whether it has only just joined. A relist after an outage also brings nodes that have long been running.
    pub fn is_new(&self) -> bool {
        self.joined.is_some() && self.age(Timestamp::now()).is_some_and(|age| age < NEW_FOR)
    }
}

/// Plans are not kept: they are cheap to make again, and a write must use a fresh one anyway.
pub struct Summary {
    pub planned_at: Instant,
    pub replan_at: Option<Instant>,
    pub needs_write: bool,
    pub needs_live_check: bool,
    pub reselects: bool,
    pub has_gates: bool,
    pub unreadable_record: Option<Unreadable>,
    pub policies: Box<[(Name, PolicyNodeState)]>,
}

impl Summary {
    pub fn new(plan: Plan, now: Instant) -> Self {
        Self {
            planned_at: now,
            replan_at: plan.replan_after.map(|wait| now + wait),
            needs_write: plan.needs_write(),
            needs_live_check: plan.needs_live_check,
            reselects: plan.reselects,
            has_gates: !plan.requests.is_empty(),
            unreadable_record: plan.unreadable_record,
            policies: plan.policies.into_iter().collect(),
        }
    }
}

/// What a new version of a node means.
#[derive(PartialEq)]
pub enum Update {
    /// Nothing that the planner reads has changed, as with a heartbeat.
    None,
    /// Likewise, but a write was waiting for this version.
    Unblocked,
    Changed,
    /// It is not the node that had this name before, if any did.
    New,
}

#[derive(Default)]
pub struct NodeCache {
    /// Boxed, because a B-tree keeps about half of its slots empty.
    pub nodes: BTreeMap<Name, Box<Tracked>>,
    pub synced: bool,
}

impl NodeCache {
    pub fn put(&mut self, objects::Node { metadata, node }: objects::Node, now: Instant) -> Update {
        let uid = metadata.uid.unwrap_or_default();
        let version = metadata.resource_version.unwrap_or_default().into();
        let Some(known) = self.nodes.get_mut(&node.name).filter(|known| *known.uid == *uid) else {
            let tracked = Tracked {
                uid: uid.into(),
                version,
                created: metadata.creation_timestamp.map(|time| time.0),
                found_right: Default::default(),
                outdated: false,
                joined: self.synced.then_some(now),
                restraint: None,
                summary: Summary::new(Plan::default(), now),
                listed: true,
                node,
            };
            self.nodes.insert(tracked.node.name.clone(), Box::new(tracked));
            return Update::New;
        };
        known.listed = true;
        known.version = version;
        let was_outdated = std::mem::take(&mut known.outdated);
        if known.node != node {
            let node = plan::Node { name: known.node.name.clone(), ..node };
            known.node = node;
            Update::Changed
        } else if was_outdated {
            Update::Unblocked
        } else {
            Update::None
        }
    }

    /// A relist updates nodes in place, so that memory does not double.
    pub fn begin_list(&mut self) {
        self.nodes.values_mut().for_each(|tracked| tracked.listed = false);
    }

    /// Returns the nodes that are gone.
    pub fn end_list(&mut self) -> Vec<Name> {
        self.synced = true;
        self.nodes.extract_if(.., |_, tracked| !tracked.listed).map(|(name, _)| name).collect()
    }
}
