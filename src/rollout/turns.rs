//! `maxUnavailable`: whose turn it is to be drained.
//!
//! A node counts against every draining policy that selects it, whichever has closed it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    health::Health,
    hold::NodeFacts,
    row::{Ending, Row},
    table::Table,
};
use crate::{
    plan::{Name, Policies},
    policy::Strategy,
};

/// Nodes that have failed are tried no more often than this in all, however many there are.
const RETRY_PACE: Duration = Duration::from_millis(200);
/// Each drain polls its node, so this many are the most, whatever `maxUnavailable` allows.
const TURNS_AT_ONCE: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Turn {
    pub node: Name,
    pub closes: Closes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Closes {
    /// There is no place for it. The turn only finds out whether a pod still keeps the drain from the node.
    Never,
    IfItCanFinish,
    Regardless,
}

/// Why a node would get a turn. The lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    MayFinish,
    /// A budget or a webhook blocks it, and it has been closed in vain this often. An operator may be waiting for just that
    /// to move its pod.
    Blocked(u32),
    Retry(Instant),
}

/// The free places of each policy that is draining.
struct Places<'a> {
    nodes: BTreeMap<&'a Name, &'a NodeFacts<'a>>,
    free: BTreeMap<&'a Name, usize>,
    /// By node, the policy for which it has its place.
    taken: BTreeMap<Name, Name>,
}

impl<'a> Places<'a> {
    fn limits_of(&self, node: &Name) -> Vec<&'a Name> {
        let selecting = self.nodes.get(node).into_iter().flat_map(|facts| facts.selected_by());
        selecting.filter(|policy| self.free.contains_key(policy)).collect()
    }

    /// A policy that has no place for the node.
    fn full(&self, node: &Name) -> Option<&'a Name> {
        let limits = if self.taken.contains_key(node) { Vec::new() } else { self.limits_of(node) };
        limits.into_iter().find(|policy| self.free[policy] == 0)
    }

    fn take(&mut self, node: &Name, policy: &Name) {
        if self.taken.insert(node.clone(), policy.clone()).is_none() {
            for limited in self.limits_of(node) {
                self.free.entry(limited).and_modify(|free| *free = free.saturating_sub(1));
            }
        }
    }

    fn holder(&self, policy: &Name) -> Option<(Name, Name)> {
        let mut taken = self.taken.iter().filter(|(node, _)| self.limits_of(node).contains(&policy));
        taken.next().map(|(node, closer)| (node.clone(), closer.clone()))
    }
}

impl Table {
    /// The turns to begin now. Each must be [ended](Self::end_turn).
    pub fn start_turns(&mut self, nodes: &[NodeFacts], policies: &Policies, now: Instant) -> Vec<Turn> {
        self.free_idle_places(now);
        let mut places = self.places(nodes, policies, now);
        for (node, policy) in &self.turns {
            if self.rows.get(node).is_none_or(|row| row.health != Health::Dead) {
                places.take(node, policy);
            }
        }
        let mut turns = self.resume_closed_nodes(&mut places, now);
        self.take_places_of_closed_nodes(nodes, &mut places);
        turns.extend(self.choose_open_nodes(&mut places, now));
        turns.truncate(TURNS_AT_ONCE.saturating_sub(self.turns.len()));
        self.turns.extend(turns.iter().map(|(turn, policy)| (turn.node.clone(), policy.clone())));
        turns.into_iter().map(|(turn, _)| turn).collect()
    }

    /// Has the node closed, since its drain is about to evict.
    pub fn close(&mut self, node: &str, epoch: u64) {
        if let Some(row) = self.rows.get_mut(node).filter(|row| row.epoch == epoch) {
            row.has_place = true;
        }
    }

    pub fn end_turn(&mut self, node: &str, epoch: Option<u64>, ending: Ending, now: Instant) {
        self.turns.remove(node);
        if ending == Ending::OutOfTime {
            // Much may have changed meanwhile, so each is tried once more before another is closed in vain.
            let blocked = self.rows.values_mut().filter(|row| row.tries.is_blocked());
            blocked.for_each(|row| (row.tries.last, row.tries.failures) = (Ending::Deferred, 1));
        }
        if let Some(row) = self.rows.get_mut(node).filter(|row| Some(row.epoch) == epoch) {
            row.tries.note(ending, now);
            // A dead node stays closed, since that costs nothing.
            row.has_place &= ending == Ending::Over || row.health == Health::Dead;
            row.waits_for = None;
        }
    }

    /// Call it before a patch that closes the node is sent. Even without an answer, the node keeps its place until it
    /// has another version.
    pub fn note_closing(&mut self, node: &Name, version: &str, policy: &Name) {
        self.closing.insert(node.clone(), (version.into(), policy.clone()));
    }

    /// A patch has either made the version after the one that it named, or can never apply. Give no version for a
    /// node that was deleted, or that refused the patch.
    pub fn saw_version(&mut self, node: &Name, version: Option<&str>) {
        if self.closing.get(node).is_some_and(|(named, _)| Some(&**named) != version) {
            self.closing.remove(node);
        }
    }

    /// A node that is passed over, or held before it could be closed, has no use for its place.
    fn free_idle_places(&mut self, now: Instant) {
        let is_idle =
            |row: &Row| row.health.is_passed_over() || !row.is_closed() && self.draining(row, now).is_empty();
        let idle = self.rows.iter().filter(|(_, row)| row.has_place && is_idle(row));
        for node in idle.map(|(node, _)| node.clone()).collect::<Vec<_>>() {
            self.rows.entry(node).and_modify(|row| row.has_place = false);
        }
    }

    fn places<'a>(&self, nodes: &'a [NodeFacts<'a>], policies: &Policies, now: Instant) -> Places<'a> {
        let requests = self.rows.values().flat_map(|row| self.draining(row, now));
        let draining: BTreeSet<&Name> = requests.map(|request| &request.policy).collect();
        // For each policy, how many nodes it selects, and whether any of them waits for one of its taints.
        let mut groups = BTreeMap::<&Name, (usize, bool)>::new();
        for (policy, state) in nodes.iter().flat_map(|facts| facts.policies) {
            let (selected, waits) = groups.entry(policy).or_default();
            *selected += usize::from(state.selected);
            *waits |= state.awaits_permit;
        }
        let limit = |(name, (selected, waits)): (&'a Name, (usize, bool))| {
            let policy = policies.get(name).ok()?;
            // A policy that only shares the taint has no request, but a limit that it states counts all the same.
            let counts = draining.contains(name) || waits && policy.strategy() == Some(Strategy::Drain);
            Some((name, policy.drain().filter(|_| counts)?.limit(selected)))
        };
        Places {
            nodes: nodes.iter().map(|facts| (&facts.node.name, facts)).collect(),
            free: groups.into_iter().filter_map(limit).collect(),
            taken: BTreeMap::new(),
        }
    }

    /// The nodes that are to be drained and whose turn it is not, each with a policy that it is for.
    fn candidates(&self, now: Instant) -> impl Iterator<Item = (&Name, &Row, &Name)> {
        let idle = self
            .rows
            .iter()
            .filter(|(node, row)| !self.turns.contains_key(*node) && !row.health.is_passed_over());
        idle.filter_map(move |(node, row)| Some((node, row, &self.draining(row, now).first()?.policy)))
    }

    /// More nodes than the limit are closed if it was lowered. The surplus stay closed, and wait.
    fn resume_closed_nodes(&self, places: &mut Places, now: Instant) -> Vec<(Turn, Name)> {
        let mut turns = Vec::new();
        for (node, row, policy) in self.candidates(now).filter(|(_, row, _)| row.tries.next <= now) {
            let is_dead = row.health == Health::Dead;
            if is_dead || row.has_place && places.full(node).is_none() {
                turns.push((Turn { node: node.clone(), closes: Closes::Regardless }, policy.clone()));
                if !is_dead {
                    places.take(node, policy);
                }
            }
        }
        turns
    }

    /// A node has its place for as long as it is closed or may be, whatever has become of its drain.
    fn take_places_of_closed_nodes(&self, nodes: &[NodeFacts], places: &mut Places) {
        for facts in nodes {
            let (node, row) = (&facts.node.name, self.rows.get(&facts.node.name));
            let is_urgent =
                |row: &Row| !row.has_place && row.requests.iter().any(|request| request.is_urgent);
            if row.is_some_and(|row| row.health == Health::Dead || is_urgent(row)) {
                continue;
            }
            let about_to =
                row.filter(|row| row.has_place).and_then(|row| row.requests.first()).map(|it| &it.policy);
            let unseen = self.closing.get(node).map(|(_, policy)| policy);
            if let Some(policy) = facts.closed_by().or(unseen).or(about_to) {
                places.take(node, policy);
            }
        }
    }

    fn choose_open_nodes(&mut self, places: &mut Places, now: Instant) -> Vec<(Turn, Name)> {
        // An evicted pod's replacement could land on an empty node that is about to get its taint.
        let is_about_to_change = |row: &Row| {
            let is_unread = row.findings.is_none() && row.failed_reads == 0 && !row.is_paused();
            is_unread || row.requests.iter().any(|request| row.has_permit(request, now))
        };
        if self.rows.values().any(is_about_to_change) {
            return Vec::new();
        }
        let (mut turns, mut holders, mut next_retry) = (Vec::new(), BTreeMap::new(), self.next_retry);
        for (claim, node, policy) in self.queue(now) {
            let is_retry = matches!(claim, Claim::Retry(_));
            let closes = match (places.full(node), claim) {
                (Some(full), _) => {
                    holders.entry(policy.clone()).or_insert_with(|| places.holder(full));
                    Closes::Never
                }
                (None, Claim::Blocked(_)) => Closes::Regardless,
                (None, _) => Closes::IfItCanFinish,
            };
            let has_use = closes != Closes::Never || self.rows[node].tries.last == Ending::Obstructed;
            if has_use && (!is_retry || next_retry.is_none_or(|at| at <= now)) {
                next_retry = if is_retry { Some(now + RETRY_PACE) } else { next_retry };
                if closes != Closes::Never {
                    places.take(node, policy);
                }
                turns.push((Turn { node: node.clone(), closes }, policy.clone()));
            }
        }
        self.next_retry = next_retry;
        self.place_holders =
            holders.into_iter().filter_map(|(policy, holder)| Some((policy, holder?))).collect();
        turns
    }

    /// The nodes without a place that would take a turn now, in order. Within each kind of claim, repairs and checks go
    /// first.
    fn queue(&self, now: Instant) -> Vec<(Claim, &Name, &Name)> {
        let open =
            || self.candidates(now).filter(|(_, row, _)| !row.has_place && row.health == Health::Ready);
        let may_finish: BTreeSet<&Name> =
            open().filter(|(_, row, _)| row.tries.may_finish()).map(|(.., policy)| policy).collect();
        let mut queue = Vec::new();
        for (node, Row { tries, requests, .. }, policy) in open() {
            let claim = if tries.is_blocked() && tries.next_closing <= now && !may_finish.contains(policy) {
                Claim::Blocked(tries.vain_closings)
            } else if now < tries.next {
                continue;
            } else if tries.may_finish() {
                Claim::MayFinish
            } else {
                Claim::Retry(tries.next)
            };
            queue.push((claim, !requests.iter().any(|request| request.is_urgent), node, policy));
        }
        queue.sort();
        queue.into_iter().map(|(claim, _, node, policy)| (claim, node, policy)).collect()
    }
}
