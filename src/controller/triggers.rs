//! Lets triggered nodes into kube-runtime a few at a time.
//!
//! kube-runtime's scheduler is first in, first out, with one limit for all. A node that joins during a rollout would
//! wait for the whole rollout there. So kube-runtime runs with no limit, and each lane here has slots of its own. A
//! trigger goes straight in while its lane has a free slot.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

use super::stores::Priority;
use crate::plan::Name;

/// Retries have lanes of their own, so that nodes which fail slowly hold up no others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub priority: Priority,
    pub is_retry: bool,
}

impl Lane {
    /// The API server is the bottleneck: more than 16 at a time make a rollout no faster.
    fn concurrency(self) -> usize {
        if self.is_retry { 8 } else { 16 }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum TriggerStage {
    Waiting(Lane),
    /// It has a slot, and kube-runtime has been told.
    Sent(Lane),
    /// `again` is the lane of a trigger that came during the reconcile.
    Running {
        again: Option<Lane>,
    },
}

#[derive(Default)]
struct LaneState {
    /// A name counts only while its stage is to wait in this lane.
    queue: VecDeque<Name>,
    slots_in_use: usize,
}

struct Lanes {
    lanes: BTreeMap<Lane, LaneState>,
    stages: BTreeMap<Name, TriggerStage>,
    to_runtime: UnboundedSender<Name>,
    queue_depth: Gauge,
}

pub struct Triggers(Arc<Mutex<Lanes>>);

/// A running reconcile's slot. Dropping it lets the next node in.
pub struct Slot {
    lanes: Arc<Mutex<Lanes>>,
    node: Name,
    lane: Lane,
}

impl Triggers {
    /// The receiver gives the nodes for kube-runtime to reconcile.
    pub fn new(queue_depth: Gauge) -> (Self, UnboundedReceiver<Name>) {
        let (to_runtime, triggered) = mpsc::unbounded();
        let lanes = Lanes { lanes: BTreeMap::new(), stages: BTreeMap::new(), to_runtime, queue_depth };
        (Self(Arc::new(Mutex::new(lanes))), triggered)
    }

    /// Queues a node, or moves it to a more pressing lane.
    pub fn push(&self, node: &Name, lane: Lane) {
        self.0.lock().push(node, lane);
    }

    /// Gives the slot that the node was sent with, if it was sent from here.
    pub fn start(&self, node: &Name) -> Option<Slot> {
        let mut lanes = self.0.lock();
        let stage = lanes.stages.get_mut(node)?;
        let TriggerStage::Sent(lane) = *stage else { return None };
        *stage = TriggerStage::Running { again: None };
        Some(Slot { lanes: self.0.clone(), node: node.clone(), lane })
    }
}

impl Lanes {
    fn push(&mut self, node: &Name, lane: Lane) {
        match self.stages.get_mut(node) {
            // Its reconcile has yet to read the stores, so it will see whatever this trigger is about.
            Some(TriggerStage::Sent(_)) => return,
            Some(TriggerStage::Waiting(current)) if *current <= lane => return,
            Some(TriggerStage::Running { again }) => {
                *again = Some(again.map_or(lane, |other| other.min(lane)));
                return;
            }
            Some(TriggerStage::Waiting(current)) => *current = lane,
            None => {
                self.stages.insert(node.clone(), TriggerStage::Waiting(lane));
                self.queue_depth.inc();
            }
        }
        self.lanes.entry(lane).or_default().queue.push_back(node.clone());
        self.fill_slots(lane);
    }

    fn fill_slots(&mut self, lane: Lane) {
        let state = self.lanes.entry(lane).or_default();
        while state.slots_in_use < lane.concurrency()
            && let Some(node) = state.queue.pop_front()
        {
            if let Some(stage) =
                self.stages.get_mut(&node).filter(|stage| **stage == TriggerStage::Waiting(lane))
            {
                *stage = TriggerStage::Sent(lane);
                state.slots_in_use += 1;
                self.queue_depth.dec();
                // This fails only while the term is ending.
                let _ = self.to_runtime.unbounded_send(node);
            }
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut lanes = self.lanes.lock();
        lanes.lanes.entry(self.lane).or_default().slots_in_use -= 1;
        if let Some(TriggerStage::Running { again: Some(lane) }) = lanes.stages.remove(&self.node) {
            lanes.push(&self.node, lane);
        }
        lanes.fill_slots(self.lane);
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        self.queue_depth.set(0);
    }
}
