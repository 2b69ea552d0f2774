//! `maxNodes`: which nodes have a place for a conditional taint.
//!
//! One node's plan cannot tell, so each says whether its node has the taint or is due it, and the next is told the
//! node's places. They follow from those plans alone, but for one thing: a write that the watch has yet to show may have
//! put the taint on, so it keeps its place until the node has a newer version.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Conditional, ConditionalState, Count, Entry, Name, Stage, Verdict};
use crate::policy::ConditionalCounts;

/// How often to [allocate](Ceilings::allocate) and plan again. One round is enough unless policies disagree on a taint's
/// value, where a place under one changes what the node asks of the other. Every round keeps every ceiling.
pub const PLACE_ROUNDS: usize = 4;

/// A conditional taint's entry and policy.
pub type CeilingId = (Entry, Name);

/// The lowest is next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    /// False for a node that is being drained or repaired, which so keeps its place unless the limit has shrunk.
    is_newcomer: bool,
    /// Since when its check has called for the taint.
    since: Timestamp,
}

type Written = BTreeMap<Name, Box<str>>;

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Free,
    Pending,
    Starting,
    Unknown,
    Due(Turn),
    /// It has a twin or a line, but asks for no place.
    Reserved,
    Tainted,
}

impl Standing {
    fn of(state: &ConditionalState) -> Self {
        match (state.count, state.stage) {
            (Count::Tainted, _) => Self::Tainted,
            (count, Stage::Waiting | Stage::Placed) => {
                Self::Due(Turn { is_newcomer: count == Count::No, since: state.reading.since })
            }
            (Count::Reserved, _) => Self::Reserved,
            (Count::No, Stage::Pending(_)) => Self::Pending,
            (Count::No, Stage::Starting) => Self::Starting,
            (Count::No, Stage::Unknown) => Self::Unknown,
            (Count::No, _) if state.reading.verdict == Verdict::Absent => Self::Unknown,
            (Count::No, _) => Self::Free,
        }
    }

    fn is_counted(self) -> bool {
        matches!(self, Self::Reserved | Self::Tainted)
    }
}

struct Ceiling {
    taint: Arc<Conditional>,
    is_frozen: bool,
    /// Every node that its policy selects.
    nodes: BTreeMap<Name, Standing>,
    /// How many of them are `Tainted` or `Reserved`.
    counted: usize,
    /// The pool of each of them that has one.
    pools: BTreeMap<Name, Name>,
    /// The nodes that are due, in the order of their turns.
    queue: BTreeSet<(Turn, Name)>,
    placed: BTreeSet<Name>,
}

impl Ceiling {
    fn new(state: &ConditionalState) -> Self {
        Self {
            taint: state.taint.clone(),
            is_frozen: state.is_frozen,
            nodes: BTreeMap::new(),
            counted: 0,
            pools: BTreeMap::new(),
            queue: BTreeSet::new(),
            placed: BTreeSet::new(),
        }
    }

    /// Returns whether that is a change.
    fn set(&mut self, node: &Name, state: Option<&ConditionalState>) -> bool {
        let (new, pool) = (state.map(Standing::of), state.and_then(|state| state.pool.clone()));
        let old_pool = match pool.clone() {
            Some(pool) => self.pools.insert(node.clone(), pool),
            None => self.pools.remove(node),
        };
        let old = match new {
            Some(new) => self.nodes.insert(node.clone(), new),
            None => self.nodes.remove(node),
        };
        if let Some(Standing::Due(turn)) = old {
            self.queue.remove(&(turn, node.clone()));
        }
        if let Some(Standing::Due(turn)) = new {
            self.queue.insert((turn, node.clone()));
        }
        self.counted += usize::from(new.is_some_and(Standing::is_counted));
        self.counted -= usize::from(old.is_some_and(Standing::is_counted));
        old != new || old_pool != pool
    }

    /// `written` nodes may have got the taint unseen, and `earlier` policies have given places for the same entry.
    fn choose(&self, written: &Written, earlier: &[&Self]) -> BTreeSet<Name> {
        let promised = earlier.iter().flat_map(|other| &other.placed);
        let is_uncounted = |node: &&Name| self.nodes.get(*node).is_some_and(|it| !it.is_counted());
        let unseen: BTreeSet<&Name> = written.keys().chain(promised).filter(is_uncounted).collect();
        let Some(free) = self.taint.limit(self.nodes.len()).checked_sub(self.counted + unseen.len()) else {
            return BTreeSet::new();
        };
        let shared =
            earlier.iter().filter(|other| other.taint.value == self.taint.value).flat_map(|it| &it.placed);
        let is_due = |node: &&Name| matches!(self.nodes.get(*node), Some(Standing::Due(_)));
        let next = self.queue.iter().map(|(_, node)| node).filter(|node| !unseen.contains(node));
        let mut in_pools = self.free_in_pools(&unseen);
        let next = next.filter(|node| {
            let Some(free) = self.pools.get(*node).and_then(|pool| in_pools.get_mut(pool)) else {
                return true;
            };
            std::mem::replace(free, free.saturating_sub(1)) > 0
        });
        written.keys().chain(shared).filter(is_due).chain(next.take(free)).cloned().collect()
    }

    /// How many more nodes of each pool may get the taint, so that a fault in a small pool cannot close all of it.
    fn free_in_pools(&self, unseen: &BTreeSet<&Name>) -> BTreeMap<&Name, usize> {
        let mut pools = BTreeMap::<&Name, (usize, usize)>::new();
        for (node, pool) in self.pools.iter().filter(|_| !self.queue.is_empty()) {
            let (selected, taken) = pools.entry(pool).or_default();
            *selected += 1;
            *taken += usize::from(self.nodes[node].is_counted() || unseen.contains(node));
        }
        let free = |(selected, taken)| self.taint.limit_in_pool(selected).saturating_sub(taken);
        pools.into_iter().map(|(pool, counts)| (pool, free(counts))).collect()
    }

    fn waiting(&self) -> impl Iterator<Item = &Name> {
        self.queue.iter().map(|(_, node)| node).filter(|node| !self.placed.contains(*node))
    }
}

#[derive(Default)]
pub struct Ceilings {
    all: BTreeMap<CeilingId, Ceiling>,
    /// By entry, the nodes that were written under a place, each with the version that the patch named.
    written: BTreeMap<Entry, Written>,
    /// The entries whose places are out of date.
    stale: BTreeSet<Entry>,
}

impl Ceilings {
    /// Takes all that a node's latest plan says. A node that is gone has no states.
    pub fn set(&mut self, node: &Name, states: &[ConditionalState]) {
        for state in states {
            let taint = &state.taint;
            let id = (taint.entry.clone(), taint.policy.clone());
            let ceiling = self.all.entry(id).or_insert_with(|| Ceiling::new(state));
            if !Arc::ptr_eq(&ceiling.taint, taint) {
                ceiling.taint = taint.clone();
                ceiling.is_frozen = state.is_frozen;
                self.stale.insert(taint.entry.clone());
            }
        }
        for ((entry, _), ceiling) in &mut self.all {
            let state = states.iter().find(|state| Arc::ptr_eq(&state.taint, &ceiling.taint));
            if ceiling.set(node, state) {
                self.stale.insert(entry.clone());
            }
        }
    }

    /// Call it before a patch is sent. Whatever the answer, the node keeps its places until it has another version.
    pub fn note_write(&mut self, node: &Name, version: &str) {
        for ceiling in self.all.values().filter(|it| !it.is_frozen && it.placed.contains(node)) {
            self.written.entry(ceiling.taint.entry.clone()).or_default().insert(node.clone(), version.into());
        }
    }

    /// A patch has either made the version after the one that it named, or can never apply. A deleted node has none.
    pub fn saw_version(&mut self, node: &Name, version: Option<&str>) {
        self.written.retain(|entry, nodes| {
            if nodes.get(node).is_some_and(|named| Some(&**named) != version) {
                nodes.remove(node);
                self.stale.insert(entry.clone());
            }
            !nodes.is_empty()
        });
    }

    /// Gives out the places afresh. Returns the nodes that have gained or lost one.
    pub fn allocate(&mut self) -> BTreeSet<Name> {
        self.all.retain(|_, ceiling| !ceiling.nodes.is_empty());
        let (mut changed, nobody) = (BTreeSet::new(), Written::new());
        for entry in std::mem::take(&mut self.stale) {
            let written = self.written.get(&entry).unwrap_or(&nobody);
            let mut sharing: Vec<&mut Ceiling> =
                self.all.values_mut().filter(|ceiling| ceiling.taint.entry == entry).collect();
            let before: Vec<_> = sharing.iter_mut().map(|it| std::mem::take(&mut it.placed)).collect();
            for (i, before) in before.iter().enumerate() {
                let earlier: Vec<&Ceiling> =
                    sharing[..i].iter().map(|it| &**it).filter(|it| !it.is_frozen).collect();
                let placed = sharing[i].choose(written, &earlier);
                changed.extend(placed.symmetric_difference(before).cloned());
                sharing[i].placed = placed;
            }
        }
        changed
    }

    pub fn places(&self, node: &str) -> Vec<CeilingId> {
        self.all
            .iter()
            .filter(|(_, ceiling)| ceiling.placed.contains(node))
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// Each node that waits for a place under an enforcing policy, with the taint that it waits for.
    pub fn waiting(&self) -> impl Iterator<Item = (&Conditional, &Name)> {
        self.all
            .values()
            .filter(|ceiling| !ceiling.is_frozen)
            .flat_map(|ceiling| ceiling.waiting().map(|node| (&*ceiling.taint, node)))
    }

    pub fn counts(&self, taint: &Conditional) -> ConditionalCounts {
        let mut counts = ConditionalCounts { taint: taint.spell(), ..ConditionalCounts::default() };
        let ceiling = self.all.get(&(taint.entry.clone(), taint.policy.clone()));
        counts.max_nodes = taint.limit(ceiling.map_or(0, |ceiling| ceiling.nodes.len())) as i64;
        let Some(ceiling) = ceiling else { return counts };
        for (node, standing) in &ceiling.nodes {
            match standing {
                Standing::Free => {}
                Standing::Starting => counts.starting_nodes += 1,
                Standing::Unknown => counts.unknown_nodes += 1,
                Standing::Pending => counts.pending_nodes += 1,
                Standing::Due(_) if !ceiling.placed.contains(node) => counts.waiting_nodes += 1,
                Standing::Due(_) | Standing::Reserved => counts.placed_nodes += 1,
                Standing::Tainted => counts.tainted_nodes += 1,
            }
        }
        counts
    }
}
