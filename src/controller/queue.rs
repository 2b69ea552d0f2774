//! Whose turn it is to be written, and how many writes run at once.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    time::Instant,
};

use crate::plan::Name;

/// Most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// The node itself changed: it joined, drifted or was relabelled.
    Urgent,
    /// A policy changed.
    Bulk,
    /// The last write failed.
    Retry,
}

impl Lane {
    const ALL: [Self; 3] = [Self::Urgent, Self::Bulk, Self::Retry];

    /// Each lane has its own places, so neither a rollout nor nodes that fail slowly hold up a joining node. The
    /// API server is the bottleneck: more than 16 at a time make a rollout no faster.
    pub fn places(self) -> usize {
        match self {
            Self::Urgent | Self::Bulk => 16,
            Self::Retry => 4,
        }
    }
}

#[derive(Default)]
pub struct Queue {
    /// A name counts only while `queued` gives it that lane.
    lanes: [VecDeque<Name>; 3],
    queued: HashMap<Name, Lane>,
    running: HashMap<Name, Lane>,
    later: BTreeSet<(Instant, Name)>,
}

impl Queue {
    /// Queues a node, or moves it up.
    pub fn push(&mut self, name: &Name, lane: Lane) {
        if self.queued.get(name).is_none_or(|current| lane < *current) {
            self.queued.insert(name.clone(), lane);
            self.lanes[lane as usize].push_back(name.clone());
        }
    }

    pub fn push_at(&mut self, name: &Name, at: Instant) {
        self.later.insert((at, name.clone()));
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.later.first().map(|(at, _)| *at)
    }

    /// The next node that has a place and no write under way.
    pub fn pop(&mut self, now: Instant) -> Option<(Name, Lane)> {
        while self.next_due().is_some_and(|at| at <= now) {
            let (_, name) = self.later.pop_first()?;
            self.push(&name, Lane::Retry);
        }
        for lane in Lane::ALL {
            if self.running.values().filter(|running| **running == lane).count() >= lane.places() {
                continue;
            }
            while let Some(name) = self.lanes[lane as usize].pop_front() {
                if self.queued.get(&name) == Some(&lane) {
                    self.queued.remove(&name);
                    if !self.running.contains_key(&name) {
                        return Some((name, lane));
                    }
                }
            }
        }
        None
    }

    pub fn start(&mut self, name: &Name, lane: Lane) {
        self.running.insert(name.clone(), lane);
    }

    /// The caller must queue the node again if it still needs a write, since `pop` passed over it meanwhile.
    pub fn finish(&mut self, name: &Name) {
        self.running.remove(name);
    }

    pub fn len(&self) -> usize {
        self.queued.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_joining_node_has_a_place_while_a_rollout_fills_its_own() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        (0..100).for_each(|i| queue.push(&format!("n{i}").into(), Lane::Bulk));
        let mut started = 0;
        while let Some((name, lane)) = queue.pop(now) {
            queue.start(&name, lane);
            started += 1;
        }
        assert_eq!(started, 16);

        queue.push(&"n99".into(), Lane::Urgent);
        queue.push(&"n99".into(), Lane::Bulk);
        assert_eq!(queue.pop(now), Some(("n99".into(), Lane::Urgent)));
        assert_eq!(queue.pop(now), None);
        assert_eq!(queue.len(), 83);
    }
}
