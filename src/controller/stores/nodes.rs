//! The store of Nodes, with a summary of each one's last plan.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use kube::runtime::{
    reflector::{ObjectRef, Store, store::Writer},
    watcher::Event,
};
use tokio::time::Instant;

use crate::{
    clock,
    k8s::objects::Node,
    plan::{FirstSeen, FoundRight, Name, PendingNoExecute, Plan, PolicyNodeState, record::Unreadable},
    policy::RECORD,
    rollout::NodeFacts,
};

/// Why a node needs a reconcile, most pressing first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Joining,
    /// It drifted, was relabelled, or its agent became Ready.
    NodeChanged,
    #[default]
    PolicyChanged,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeChange {
    /// Nothing that a plan reads has changed, as with a heartbeat.
    NewVersion,
    Replanned {
        policy_edited: bool,
        /// One of its checks has another verdict.
        check_changed: bool,
        /// How long it took a joining node to become right, if it just has.
        join_delay: Option<Duration>,
    },
    Gone,
}

/// Plans are not kept. They are cheap to make again, and a write must use a fresh one anyway.
#[derive(Default)]
pub struct Summary {
    /// The revision of the stores that it was made from.
    pub revision: u64,
    pub priority: Priority,
    pub needs_write: bool,
    pub needs_live_check: bool,
    pub reselects: bool,
    pub unreadable_record: Option<Unreadable>,
    pub policies: Box<[(Name, PolicyNodeState)]>,
    pub requests: Box<[PendingNoExecute]>,
    pub lost_pods: Option<Box<(Timestamp, Name)>>,
    pub found_right: FoundRight,
    pub first_seen: FirstSeen,
    replan_at: Option<Timestamp>,
}

impl Summary {
    /// With a request, only a plan that knows its phase can tell whether there is anything to write.
    pub fn needs_reconcile(&self) -> bool {
        self.needs_write || !self.requests.is_empty()
    }

    /// Whether the plan may change when more or less is known about which policies exist.
    pub fn rests_on_knowledge(&self) -> bool {
        self.needs_live_check || self.has(|state| state.cleanup_pending) || !self.requests.is_empty()
    }

    /// Whether any policy is in such a state on the node.
    pub fn has(&self, is_meant: impl Fn(&PolicyNodeState) -> bool) -> bool {
        self.policies.iter().any(|(_, state)| is_meant(state))
    }
}

pub struct TrackedNode {
    pub object: Arc<Node>,
    pub summary: Summary,
    /// It appeared after the first list, and has not been right since.
    pub is_joining: bool,
    first_seen: Instant,
    /// Whether the list under way has had it.
    is_listed: bool,
}

impl TrackedNode {
    pub fn name(&self) -> &Name {
        &self.object.node.name
    }

    pub fn age(&self) -> Option<Duration> {
        Some(clock::now().duration_since(self.object.node.created?).try_into().unwrap_or_default())
    }

    pub fn facts(&self) -> NodeFacts<'_> {
        let summary = &self.summary;
        NodeFacts {
            node: &self.object.node,
            policies: &summary.policies,
            lost_pods: summary.lost_pods.as_deref(),
        }
    }
}

/// What has happened to a node since it was last planned. With nothing set, it only has a new version.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Mark {
    pub node_changed: bool,
    /// It is not the node that had this name before.
    pub is_recreated: bool,
    pub policy_edited: bool,
    pub knowledge_changed: bool,
}

impl Mark {
    pub fn needs_plan(self) -> bool {
        self != Self::default()
    }
}

pub struct NodeStore {
    /// The objects are in kube-runtime's store, from which it hands them to the reconciler.
    objects: Writer<Node>,
    /// Boxed, because a B-tree keeps about half of its slots empty.
    tracked: BTreeMap<Name, Box<TrackedNode>>,
    marks: BTreeMap<Name, Mark>,
    /// By the wall clock, as the times in the cluster are, so that they stay right if that clock jumps.
    timers: BTreeSet<(Timestamp, Name)>,
    pub is_synced: bool,
}

impl Default for NodeStore {
    /// kube-runtime's store would hold every node twice during a list. So it is marked ready here, and gets them one by one.
    fn default() -> Self {
        let mut objects = Writer::default();
        objects.apply_watcher_event(&Event::InitDone);
        let (tracked, marks, timers) = Default::default();
        Self { objects, tracked, marks, timers, is_synced: false }
    }
}

impl NodeStore {
    pub fn get(&self, name: &str) -> Option<&TrackedNode> {
        self.tracked.get(name).map(Box::as_ref)
    }

    pub fn reader(&self) -> Store<Node> {
        self.objects.as_reader()
    }

    /// Whether it has some version of this very node, and not of an earlier one of that name.
    pub fn has(&self, node: &Node) -> bool {
        self.get(&node.node.name).is_some_and(|known| known.object.metadata.uid == node.metadata.uid)
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &TrackedNode> {
        self.tracked.values().map(Box::as_ref)
    }

    /// The names that sort at or after this text, in order.
    pub fn names_from(&self, start: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.tracked.range::<str, _>((Bound::Included(start), Bound::Unbounded)).map(|(name, _)| &**name)
    }

    pub fn len(&self) -> usize {
        self.tracked.len()
    }

    pub fn apply(&mut self, event: Event<Node>) {
        match event {
            Event::Apply(node) | Event::InitApply(node) => self.put(node),
            Event::Delete(node) => self.remove(&node.node.name),
            Event::Init => self.tracked.values_mut().for_each(|node| node.is_listed = false),
            Event::InitDone => {
                let unlisted = self.iter().filter(|node| !node.is_listed);
                for name in unlisted.map(|node| node.name().clone()).collect::<Vec<_>>() {
                    self.remove(&name);
                }
                self.is_synced = true;
            }
        }
    }

    pub fn mark_changed(&mut self, name: &Name) {
        if self.tracked.contains_key(name) {
            self.marks.entry(name.clone()).or_default().node_changed = true;
        }
    }

    pub fn mark_each(&mut self, mark: impl Fn(&TrackedNode, &mut Mark)) {
        for (name, node) in &self.tracked {
            let mut marked = self.marks.get(name).copied().unwrap_or_default();
            mark(node, &mut marked);
            if marked.needs_plan() {
                self.marks.insert(name.clone(), marked);
            }
        }
    }

    /// The nodes that were marked or deleted, and those whose plan asked to be made again by now.
    pub fn take_marks(&mut self) -> BTreeMap<Name, Mark> {
        let now = clock::now();
        while self.timers.first().is_some_and(|(at, _)| *at <= now)
            && let Some((_, name)) = self.timers.pop_first()
        {
            self.mark_changed(&name);
        }
        std::mem::take(&mut self.marks)
    }

    pub fn next_timer(&self) -> Option<Instant> {
        let wait = self.timers.first()?.0.duration_since(clock::now());
        Instant::now().checked_add(wait.try_into().unwrap_or_default())
    }

    /// Keeps the summary of a node's new plan, which was made for the time `now`.
    pub fn summarize(
        &mut self,
        name: &Name,
        plan: Plan,
        mark: Mark,
        revision: u64,
        now: Timestamp,
    ) -> Option<NodeChange> {
        let node = self.tracked.get_mut(name)?;
        if plan.unreadable_record != node.summary.unreadable_record {
            warn_of_record(node, &plan);
        }
        if let Some(at) = node.summary.replan_at {
            self.timers.remove(&(at, name.clone()));
        }
        let replan_at = plan.replan_after.and_then(|wait| now.checked_add(wait).ok());
        self.timers.extend(replan_at.map(|at| (at, name.clone())));

        // The first list is a fan-out like any other, and a node that still waits for its repair keeps its priority.
        let has_changed = mark.node_changed && revision > 1;
        let priority = if node.is_joining {
            Priority::Joining
        } else if has_changed || node.summary.needs_write && node.summary.priority == Priority::NodeChanged {
            Priority::NodeChanged
        } else {
            Priority::PolicyChanged
        };
        let check_changed = plan.first_seen != node.summary.first_seen;
        node.summary = Summary {
            revision,
            priority,
            needs_write: plan.needs_write(),
            needs_live_check: plan.needs_live_check,
            reselects: plan.reselects,
            unreadable_record: plan.unreadable_record,
            policies: plan.policies.into_iter().collect(),
            requests: plan.requests.into(),
            lost_pods: plan.lost_pods.map(Box::new),
            found_right: plan.found_right,
            first_seen: plan.first_seen,
            replan_at,
        };
        let mut join_delay = None;
        if node.is_joining && !node.summary.needs_reconcile() {
            node.is_joining = false;
            let is_selected = node.summary.has(|state| state.selected);
            join_delay = is_selected.then(|| node.first_seen.elapsed());
        }
        Some(NodeChange::Replanned { policy_edited: mark.policy_edited, check_changed, join_delay })
    }

    fn put(&mut self, mut node: Node) {
        if !self.has(&node) {
            self.remove(&node.node.name);
        }
        // Every version of a node shares one copy of its name with all that refers to it.
        let name = self.get(&node.node.name).map_or(&node.node.name, TrackedNode::name).clone();
        node.node.name = name.clone();
        self.objects.apply_watcher_event(&Event::Apply(node));
        let Some(object) = self.reader().get(&ObjectRef::new(&name)) else { return };
        let mark = self.marks.entry(name.clone()).or_default();
        if let Some(known) = self.tracked.get_mut(&name) {
            mark.node_changed |= known.object.node != object.node
                || known.object.spared_annotations != object.spared_annotations;
            known.object = object;
            known.is_listed = true;
            return;
        }
        mark.node_changed = true;
        let tracked = TrackedNode {
            object,
            summary: Summary::default(),
            is_joining: self.is_synced,
            first_seen: Instant::now(),
            is_listed: true,
        };
        self.tracked.insert(name, Box::new(tracked));
    }

    fn remove(&mut self, name: &Name) {
        let Some(node) = self.tracked.remove(name) else { return };
        self.objects.apply_watcher_event(&Event::Delete(Node::clone(&node.object)));
        if let Some(at) = node.summary.replan_at {
            self.timers.remove(&(at, name.clone()));
        }
        // If it is back by the time the marks are taken, it is another node.
        self.marks.insert(name.clone(), Mark { is_recreated: true, ..Mark::default() });
    }
}

fn warn_of_record(node: &TrackedNode, plan: &Plan) {
    let (record, node) = (node.object.node.annotations.get(RECORD), &**node.name());
    match plan.unreadable_record {
        Some(Unreadable::Newer { version }) => tracing::warn!(
            node,
            version,
            "a newer taintkeeper wrote this node's record, so it is left alone; upgrade taintkeeper"
        ),
        // The next write may replace the record, so this is the copy that remains.
        Some(Unreadable::Damaged { line }) => tracing::warn!(
            node,
            line,
            record,
            "this node's record is damaged, so nothing in it is taken back; correct or delete {RECORD}"
        ),
        None => {}
    }
}
