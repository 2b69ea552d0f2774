//! The one table of requests. It says what phase each is in.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    health::{Health, Zones},
    hold::{HoldSettings, NodeFacts, Tally},
    obstacle::Obstacle,
    row::{Order, Row},
};
use crate::{
    plan::{DrainRules, Name, PendingNoExecute, RolloutPhase, RolloutPhases},
    policy::{Reason, StoredHold},
};

/// Changes that come this close together are judged as one, as when `kubectl apply` is given a folder.
pub(super) const GATHER: Duration = Duration::from_millis(500);
const GATHER_AT_MOST: Duration = Duration::from_secs(5);

pub struct Table {
    pub settings: HoldSettings,
    pub(super) rows: BTreeMap<Name, Row>,
    /// The held policies. This is what their `status.hold` has, or is about to.
    pub(super) holds: BTreeMap<Name, Option<StoredHold>>,
    /// The last count for the hold, with the held policies' nodes.
    pub(super) tally: Tally,
    /// The nodes whose turn it is, each with the policy that it is for.
    pub(super) turns: BTreeMap<Name, Name>,
    /// The nodes that a patch may have closed unseen, each with the version that it named and the policy.
    pub(super) closing: BTreeMap<Name, (Box<str>, Name)>,
    /// For each policy that has no place free, a node that holds one, and the policy that it does so for.
    pub(super) place_holders: BTreeMap<Name, (Name, Name)>,
    pub(super) next_retry: Option<Instant>,
    pub(super) reads_under_way: usize,
    pub(super) is_reading_all: bool,
    last_epoch: u64,
}

impl Table {
    pub fn new(settings: HoldSettings) -> Self {
        Self {
            settings,
            rows: BTreeMap::new(),
            holds: BTreeMap::new(),
            tally: Tally::default(),
            turns: BTreeMap::new(),
            closing: BTreeMap::new(),
            place_holders: BTreeMap::new(),
            next_retry: None,
            reads_under_way: 0,
            is_reading_all: false,
            last_epoch: 0,
        }
    }

    pub fn health(&self, node: &str) -> Health {
        self.rows.get(node).map(|row| row.health).unwrap_or_default()
    }

    pub fn has_turns(&self) -> bool {
        !self.turns.is_empty()
    }

    /// Whether time alone is about to release a node.
    pub fn is_gathering(&self, now: Instant) -> bool {
        self.rows.values().any(|row| !row.is_released && now < row.since + GATHER_AT_MOST)
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Takes what a node's latest plan asks for. Returns whether that concerns the table.
    pub fn set_requests(
        &mut self,
        node: &Name,
        all: &[PendingNoExecute],
        is_joining: bool,
        now: Instant,
    ) -> bool {
        let requests: Vec<_> = all.iter().filter(|it| !self.settings.is_immediate(it)).cloned().collect();
        if requests.is_empty() {
            return self.rows.remove(node).is_some();
        }
        match self.rows.get_mut(node) {
            Some(row) if row.asks_the_same(&requests) => {
                // The last leader may have closed it.
                row.has_place |=
                    !row.is_closed() && requests.iter().any(|it| it.node_is_closed && !it.is_urgent);
                row.requests = requests;
            }
            _ => {
                self.last_epoch += 1;
                self.rows.insert(node.clone(), Row::new(requests, self.last_epoch, is_joining, now));
            }
        }
        true
    }

    /// Takes over a hold from a policy's status.
    pub fn keep_hold(&mut self, policy: Name, stored: StoredHold) {
        self.holds.insert(policy, Some(stored));
    }

    /// Any change of the spec is decided afresh.
    pub fn end_hold(&mut self, policy: &Name) {
        if self.holds.remove(policy).is_some() {
            let own = self.rows.values_mut().filter(|row| row.requests.iter().any(|it| it.policy == *policy));
            own.for_each(|row| row.is_released = false);
        }
    }

    pub fn phases(&self, node: &str, all: &[PendingNoExecute], now: Instant) -> RolloutPhases {
        let mut phases = RolloutPhases::default();
        for request in all {
            let row = self.rows.get(node).filter(|_| !self.settings.is_immediate(request));
            let phase = match row {
                Some(row) => self.phase(row, request, now),
                None if self.settings.is_immediate(request) => RolloutPhase::Permitted,
                None => RolloutPhase::Undecided,
            };
            phases.deletes_pods |=
                phase == RolloutPhase::Permitted && row.is_some_and(|row| !row.is_clear(request));
            phases.set(request, phase);
        }
        phases
    }

    pub(super) fn phase(&self, row: &Row, request: &PendingNoExecute, now: Instant) -> RolloutPhase {
        let Some(found) = row.found(request) else { return RolloutPhase::Undecided };
        let drains = self.settings.drains(request);
        // A node that is closed always finishes.
        let is_up_to_hold = request.may_be_held() && !request.node_is_closed;
        if row.has_permit(request, now) {
            RolloutPhase::Permitted
        } else if row.is_clear(request) {
            RolloutPhase::Undecided
        } else if request.must_not_evict
            || drains && found.is_unknown
            || is_up_to_hold && self.holds.contains_key(&request.policy)
        {
            RolloutPhase::Held
        } else if is_up_to_hold && !row.is_released {
            RolloutPhase::Undecided
        } else if !drains {
            RolloutPhase::Permitted
        } else if row.has_place || request.is_urgent {
            RolloutPhase::Closed
        } else {
            RolloutPhase::Waiting
        }
    }

    /// The requests that the node is to be drained for.
    pub(super) fn draining<'a>(&self, row: &'a Row, now: Instant) -> Vec<&'a PendingNoExecute> {
        let is_draining = |it: &&PendingNoExecute| {
            matches!(self.phase(row, it, now), RolloutPhase::Waiting | RolloutPhase::Closed)
        };
        row.requests.iter().filter(is_draining).collect()
    }

    /// It is nothing if the node is not to be drained just now.
    pub fn order(&self, node: &str, now: Instant) -> Option<Order> {
        let row = self.rows.get(node).filter(|row| !row.health.is_passed_over())?;
        let draining = self.draining(row, now);
        let policies: BTreeSet<Name> = draining.iter().map(|request| request.policy.clone()).collect();
        Some(Order {
            epoch: row.epoch,
            requests: row.requests.clone(),
            policies: policies.into_iter().collect(),
            taints: draining.iter().map(|request| request.taint.clone()).collect(),
            rules: draining.iter().map(|request| request.rules).reduce(DrainRules::and)?,
            is_dead: row.health == Health::Dead,
            has_place: row.has_place,
        })
    }

    /// Takes what a node's drain waits for. Returns whether its obstacle is of a new kind.
    pub fn tell(
        &mut self,
        node: &str,
        epoch: u64,
        waits_for: Option<String>,
        obstacle: Option<Obstacle>,
    ) -> bool {
        let Some(row) = self.rows.get_mut(node).filter(|row| row.epoch == epoch) else { return false };
        let reason = |obstacle: &Option<Obstacle>| obstacle.as_ref().map(|it| it.reason);
        let is_news = obstacle.is_some() && reason(&obstacle) != reason(&row.obstacle);
        let stops_all = is_news && reason(&obstacle) == Some(Reason::ReplacementPending);
        (row.waits_for, row.obstacle) = (waits_for, obstacle);
        // The blocked nodes are not tried meanwhile, so what last blocked them may be long gone.
        for (other, row) in self.rows.iter_mut().filter(|_| stops_all) {
            row.obstacle.take_if(|_| row.tries.is_blocked() && !self.turns.contains_key(other));
        }
        is_news
    }

    /// Whether there is nothing to weigh against the rest of the cluster, as while nodes only join.
    pub fn has_only_empty_nodes(&self) -> bool {
        let is_empty = |row: &Row| row.requests.iter().all(|it| row.found(it).is_none() || row.is_clear(it));
        self.holds.is_empty() && self.rows.values().all(is_empty)
    }

    pub fn judge_health(&mut self, nodes: &[NodeFacts], now: Timestamp) {
        let zones = Zones::of(nodes.iter().map(|facts| facts.node));
        for facts in nodes {
            if let Some(row) = self.rows.get_mut(&facts.node.name) {
                row.health = zones.health(facts.node, now);
            }
        }
    }

    /// Holds the policies whose change is sweeping, and releases the nodes of the others. A policy that is frozen has no
    /// requests, but keeps its hold.
    pub fn decide_holds(
        &mut self,
        nodes: &[NodeFacts],
        is_frozen: impl Fn(&Name) -> bool,
        now: Instant,
        wall_clock: Timestamp,
    ) {
        let requests = || self.rows.values().flat_map(|row| &row.requests).filter(|it| it.may_be_held());
        let waiting: BTreeSet<Name> =
            requests().filter(|it| !it.node_is_closed).map(|it| it.policy.clone()).collect();
        // A node also waits while another policy drains it for the same taint, or may yet return.
        let waits = |policy: &Name| {
            let mut states = nodes.iter().flat_map(|facts| facts.policies).filter(|(name, _)| name == policy);
            states.any(|(_, state)| state.awaits_permit || state.blocked)
        };
        self.holds.retain(|policy, _| is_frozen(policy) || waits(policy));

        let counted = |row: &&Row| !row.is_paused() && row.requests.iter().any(PendingNoExecute::may_be_held);
        let is_all_read = self.rows.values().filter(counted).all(Row::is_read_or_unreadable);
        let unreleased = || self.rows.values().filter(counted).filter(|row| !row.is_released);
        let is_gathered = unreleased().all(|row| now >= row.since + GATHER)
            || unreleased().any(|row| now >= row.since + GATHER_AT_MOST);
        let unheld = |node: &Name| {
            let mut policies = self.waits_for(node);
            policies.retain(|policy| !self.holds.contains_key(*policy));
            policies
        };
        if is_all_read
            && is_gathered
            && self.settings.is_sweeping(&self.settings.tally(nodes, unheld, wall_clock))
        {
            let sweeping: BTreeSet<Name> = self.rows.keys().flat_map(unheld).cloned().collect();
            self.holds.extend(sweeping.intersection(&waiting).map(|policy| (policy.clone(), None)));
        }
        if !self.holds.is_empty() {
            self.tally = self.settings.tally(nodes, |node| self.waits_for(node), wall_clock);
        }

        if is_all_read && is_gathered {
            self.rows.values_mut().for_each(|row| row.is_released = row.findings.is_some());
        }
    }

    /// The policies without a `rollout` to which the node has pods to lose.
    fn waits_for(&self, node: &Name) -> Vec<&Name> {
        let Some(row) = self.rows.get(node) else { return Vec::new() };
        // A drain that may not list pods is held for that, and only until it may.
        let counts = |it: &&PendingNoExecute| {
            row.found(it).is_some_and(|found| found.pods > 0 || found.is_unknown && !self.settings.drains(it))
        };
        let counted = row.requests.iter().filter(|it| it.may_be_held() && !it.must_not_evict);
        counted.filter(counts).map(|request| &request.policy).collect()
    }

    /// The nodes that have something new to be written, each with whether its drain has moved on.
    pub fn take_changes(&mut self, now: Instant) -> Vec<(Name, bool)> {
        let phases_of =
            |row: &Row| row.requests.iter().map(|it| self.phase(row, it, now)).collect::<Vec<_>>();
        let all: Vec<Vec<RolloutPhase>> = self.rows.values().map(phases_of).collect();
        let mut changes = Vec::new();
        for ((node, row), phases) in self.rows.iter_mut().zip(all) {
            if phases != row.phases && phases.iter().any(|phase| *phase != RolloutPhase::Undecided) {
                let has_moved =
                    phases.contains(&RolloutPhase::Closed) != row.phases.contains(&RolloutPhase::Closed);
                changes.push((node.clone(), has_moved));
            }
            row.phases = phases;
        }
        changes
    }
}
