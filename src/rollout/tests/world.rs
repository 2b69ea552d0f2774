//! A cluster in miniature, which plays the controller's part towards [`Rollouts`]. Each policy has one taint, of its
//! own name, and each pod is evicted by every taint.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    plan::{
        Name, PendingNoExecute, RolloutPhase,
        pods::{NoExecuteTaint, Pod},
    },
    policy::{StoredHold, Strategy},
    rollout::{
        Command, DrainGroup, DrainResult, Event, EvictionEstimate, HoldLimits, PolicyState, Rollouts,
        StoredLedger, Unlisted,
    },
};

pub const DRAIN_LIMIT: usize = 2;

#[derive(Default)]
pub struct Node {
    pub has_pod: bool,
    /// A budget refuses to let its pod be evicted.
    pub is_protected: bool,
    pub is_paused: bool,
    pub refuses_writes: bool,
    /// When it may be tried again after a refusal.
    pub retry_at: Option<Instant>,
    pub taints: BTreeSet<Name>,
    /// The taints that it has had, so that putting one on again is a repair.
    pub claimed: BTreeSet<Name>,
    pub closed_for: BTreeSet<Name>,
    pub lacks_twin: bool,
}

pub struct Policy {
    pub nodes: Range<usize>,
    pub strategy: Option<Strategy>,
    pub generation: i64,
    pub is_paused: bool,
    pub stored_hold: Option<StoredHold>,
}

pub struct World {
    pub rollouts: Rollouts,
    pub now: Instant,
    pub nodes: Vec<Node>,
    pub policies: BTreeMap<Name, Policy>,
    /// What the API server has found, and the machine has yet to hear.
    pub answers: VecDeque<Event>,
    pub triggered: BTreeSet<usize>,
    pub unlisted: Option<Unlisted>,
    pub limits: HoldLimits,
    pub ledger: StoredLedger,
    pub can_store_ledger: bool,
    /// When a policy without a `rollout` put a taint on which node, if that had a pod.
    pub losses: Vec<(Instant, usize)>,
    /// How many pods run on nodes that no policy selects.
    pub bystanders: usize,
    began: Instant,
    pub whole_counts: usize,
    pub own_counts: usize,
    generations: i64,
}

pub fn name(node: usize) -> Name {
    format!("n{node:02}").into()
}

fn index(node: &str) -> usize {
    node[1..].parse().unwrap()
}

impl World {
    /// The first `occupied` nodes have a pod.
    pub fn new(nodes: usize, occupied: usize) -> Self {
        let (now, limits) = (Instant::now(), HoldLimits::default());
        Self {
            rollouts: Rollouts::new(limits, (now, Timestamp::UNIX_EPOCH)),
            now,
            nodes: (0..nodes).map(|i| Node { has_pod: i < occupied, ..Node::default() }).collect(),
            policies: BTreeMap::new(),
            answers: VecDeque::new(),
            triggered: BTreeSet::new(),
            unlisted: None,
            limits,
            ledger: StoredLedger::default(),
            can_store_ledger: true,
            losses: Vec::new(),
            bystanders: 0,
            began: now,
            whole_counts: 0,
            own_counts: 0,
            generations: 0,
        }
    }

    pub fn declare(&mut self, policy: &str, nodes: Range<usize>, strategy: Option<Strategy>) {
        self.generations += 1;
        let declared =
            Policy { nodes, strategy, generation: self.generations, is_paused: false, stored_hold: None };
        self.policies.insert(policy.into(), declared);
        self.announce();
    }

    pub fn pause(&mut self, policy: &str, is_paused: bool) {
        if let Some(policy) = self.policies.get_mut(policy) {
            policy.is_paused = is_paused;
        }
        self.announce();
    }

    /// Stores the holds, and forgets all else.
    pub fn change_leader(&mut self) {
        let mut holds = self.rollouts.holds();
        for (name, policy) in &mut self.policies {
            policy.stored_hold = holds.remove(name).map(|hold| hold.stored);
        }
        self.rollouts =
            Rollouts::new(self.limits, (self.now, Timestamp::UNIX_EPOCH + (self.now - self.began)));
        self.answers.clear();
        self.announce();
        // The machine has taken the holds over, and a real status would follow it from here on.
        self.policies.values_mut().for_each(|policy| policy.stored_hold = None);
    }

    /// Tells the machine of every policy and every node, as the stores do after a change.
    pub fn announce(&mut self) {
        for name in self.policies.keys().cloned().collect::<Vec<_>>() {
            let Policy { generation, is_paused, ref stored_hold, .. } = self.policies[&name];
            let state = PolicyState {
                uid: "uid".into(),
                generation,
                is_enforcing: !is_paused,
                stored_hold: stored_hold.clone(),
                drained_workloads: Vec::new(),
            };
            self.send(Event::Policy(name, Some(state)));
        }
        (0..self.nodes.len()).for_each(|node| self.replan(node, None));
    }

    pub fn replan(&mut self, node: usize, joining_age: Option<Duration>) {
        self.send(Event::Requests { node: name(node), requests: self.requests(node), joining_age });
        self.triggered.insert(node);
    }

    pub fn requests(&self, index: usize) -> Vec<PendingNoExecute> {
        let node = &self.nodes[index];
        let is_due = |(name, policy): &(&Name, &Policy)| {
            !policy.is_paused && policy.nodes.contains(&index) && !node.taints.contains(*name)
        };
        let request = |(name, policy): (&Name, &Policy)| PendingNoExecute {
            policy: name.clone(),
            strategy: policy.strategy,
            taint: NoExecuteTaint { key: name.to_string(), value: String::new() },
            protects_pods: false,
            waits_for_replacements: false,
            is_repair: node.claimed.contains(name),
            is_from_check: false,
            node_is_closed: node.closed_for.contains(name),
            node_lacks_twin: node.lacks_twin,
            node_is_sealed: false,
            node_is_paused: node.is_paused,
            replaces_gate: false,
            must_not_evict: false,
        };
        self.policies.iter().filter(is_due).map(request).collect()
    }

    pub fn phases(&self, node: usize) -> Vec<(PendingNoExecute, RolloutPhase)> {
        let phases = self.rollouts.phases(&name(node), self.now);
        self.requests(node).into_iter().map(|request| (request.clone(), phases.of(&request))).collect()
    }

    /// The nodes that have this policy's taint.
    pub fn tainted(&self, policy: &str) -> Vec<usize> {
        (0..self.nodes.len()).filter(|node| self.nodes[*node].taints.contains(policy)).collect()
    }

    pub fn reconcile(&mut self, index: usize) {
        self.triggered.remove(&index);
        if self.nodes[index].retry_at.is_some_and(|at| self.now < at) {
            return;
        }
        self.send(Event::Reconciling(name(index)));
        let phases = self.phases(index);
        let node = &mut self.nodes[index];
        let (mut taints, mut closed_for) = (node.taints.clone(), BTreeSet::new());
        for (request, phase) in phases {
            match phase {
                RolloutPhase::Permitted => drop(taints.insert(request.policy)),
                RolloutPhase::Closed => drop(closed_for.insert(request.policy)),
                RolloutPhase::Undecided if request.node_is_closed => drop(closed_for.insert(request.policy)),
                _ => {}
            }
        }
        closed_for.extend(node.closed_for.iter().filter(|policy| self.policies[*policy].is_paused).cloned());
        if node.is_paused || (taints == node.taints && closed_for == node.closed_for) {
            return;
        }
        if node.refuses_writes {
            node.retry_at = Some(self.now + Duration::from_millis(500));
            return self.send(Event::WriteFailed(name(index)));
        }
        let has_no_rollout = |policy: &Name| self.policies[policy].strategy.is_none();
        if node.has_pod && taints.difference(&node.taints).any(has_no_rollout) {
            self.losses.push((self.now, index));
        }
        node.claimed.extend(taints.clone());
        (node.taints, node.closed_for) = (taints, closed_for);
        self.replan(index, None);
    }

    pub fn answer_one(&mut self) {
        if let Some(event) = self.answers.pop_front() {
            self.send(event);
        }
    }

    pub fn tick_if_due(&mut self) {
        if self.rollouts.next_tick().is_some_and(|at| at <= self.now) {
            let drains =
                self.rollouts.drain().policies().map(|it| (it.clone(), self.drain_group(it))).collect();
            self.send(Event::Tick { cluster_nodes: self.nodes.len(), drains });
        }
    }

    fn drain_group(&self, policy: &Name) -> DrainGroup {
        let nodes = self.policies[policy].nodes.clone();
        let closer = |node| Some((name(node), self.nodes[node].closed_for.first()?.clone()));
        let (selected, closed) = (nodes.clone().map(name).collect(), nodes.filter_map(closer).collect());
        DrainGroup { limit: DRAIN_LIMIT, selected, closed }
    }

    /// Runs for this long with a quick API server. A node that refuses writes is tried again every second.
    pub fn run_for(&mut self, millis: u64) {
        for elapsed in (0..millis).step_by(100) {
            if elapsed % 1000 == 0 {
                self.triggered.extend(0..self.nodes.len());
            }
            self.settle();
            self.now += Duration::from_millis(100);
        }
        self.settle();
    }

    fn settle(&mut self) {
        for _ in 0..1000 {
            self.tick_if_due();
            if !self.answers.is_empty() {
                self.answer_one();
            } else if let Some(node) = self.triggered.first().copied() {
                self.reconcile(node);
            } else {
                return;
            }
        }
        panic!("the machine does not come to rest");
    }

    pub fn send(&mut self, event: Event) {
        for command in self.rollouts.handle(event, self.now) {
            match command {
                Command::Reconcile(node) | Command::DrainMoved(node) => {
                    self.triggered.insert(index(&node));
                }
                Command::CountPods(estimate) => {
                    self.whole_counts += 1;
                    self.answers.push_back(Event::PodsCounted(self.count(estimate)));
                }
                Command::CountOwnPods(estimate) => {
                    self.own_counts += 1;
                    self.answers.push_back(Event::OwnPodsCounted(self.count(estimate)));
                }
                Command::Attempt(attempt) => {
                    let node = &mut self.nodes[index(&attempt.node)];
                    let evicted = node.has_pod && !node.is_protected;
                    let obstacle = (node.has_pod && node.is_protected).then(|| "a budget".into());
                    if evicted && !attempt.dry_run {
                        assert!(node.closed_for.contains(&attempt.policy), "an open node lost a pod");
                        node.has_pod = false;
                    }
                    let result = DrainResult { evicted, obstacle, ..DrainResult::default() };
                    self.answers.push_back(Event::Attempted(attempt, result));
                }
                Command::LoadLedger => self.answers.push_back(Event::LedgerLoaded(Ok(self.ledger.clone()))),
                Command::SaveLedger(_) if !self.can_store_ledger => {
                    self.answers.push_back(Event::LedgerSaved(Err("forbidden".into())));
                }
                Command::SaveLedger(ledger) => {
                    self.ledger = ledger;
                    self.answers.push_back(Event::LedgerSaved(Ok(())));
                }
                Command::CancelAttempt(_) | Command::CannotDrain { .. } | Command::NoteWorkloads { .. } => {}
            }
        }
    }

    fn count(&self, mut estimate: EvictionEstimate) -> EvictionEstimate {
        let occupied = (0..self.nodes.len()).filter(|node| self.nodes[*node].has_pod);
        for node in occupied.chain(self.nodes.len()..self.nodes.len() + self.bystanders) {
            estimate
                .count(&Pod { node: name(node), uid: node.to_string(), ..Pod::default() }, &BTreeMap::new());
        }
        estimate.pods_unknown = self.unlisted.clone();
        estimate
    }

    /// Makes lists of pods fail, for want of the right or for now.
    pub fn fail_lists(&mut self, is_forbidden: bool) {
        self.unlisted = Some(Unlisted { why: "no".into(), is_forbidden });
    }
}
