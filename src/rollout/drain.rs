//! `Drain`: whose turn it is.
//!
//! ```text
//! unseen ── has pods ──▶ waiting ── has a place, and a pod may go ──▶ draining ── pods gone ──▶ clear
//!    │                      ▲                                            │                        ▲
//!    │                      └────────── every eviction is refused ───────┘                        │
//!    └── nothing to evict ────────────────────────────────────────────────────────────────────────┘
//! ```
//!
//! Only the record's draining mark must outlive the process. All else is found out again.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::{DrainAttempt, DrainResult, census::Census};
use crate::{backoff::exponential as backoff, plan::RolloutPhase, rollout::Gate};
use crate::{
    plan::{Name, pods::NoExecuteTaint},
    policy::{Progress, Strategy},
};

/// How long a closed node keeps its place while every eviction is refused. A budget often reopens within seconds.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a node that cannot be closed keeps its place.
const CLOSE_WITHIN: Duration = Duration::from_secs(20);
/// How long the finding that a node is empty holds.
const FRESH: Duration = Duration::from_secs(10);
/// Blocked nodes are tried no more often than this in all, however many there are.
const RETRY_PACE: Duration = Duration::from_millis(200);
const VISITS_AT_ONCE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Unseen,
    Waiting,
    /// `since` is the last progress.
    Draining {
        since: Instant,
    },
    Clear {
        at: Instant,
    },
}

struct Job {
    gate: Gate,
    state: State,
    visit: Option<u64>,
    next_visit: Instant,
    refusals: u32,
    residents: Option<BTreeSet<String>>,
    leaving: Option<String>,
    obstacle: Option<String>,
}

impl Job {
    fn has_place(&self) -> bool {
        self.gate.closed || self.visit.is_some() || matches!(self.state, State::Draining { .. })
    }

    fn go_back(&mut self, now: Instant) {
        self.refusals = self.refusals.saturating_add(1);
        self.next_visit = now + backoff(self.refusals, Duration::from_secs(1), Duration::from_secs(30));
        (self.state, self.residents) = (State::Waiting, None);
    }
}

#[derive(Default)]
pub struct Drain {
    /// By policy, then node.
    jobs: BTreeMap<Name, BTreeMap<Name, Job>>,
    visits: u64,
    next_retry: Option<Instant>,
}

impl Drain {
    /// Takes a node's current gates. A node that has only just joined has no pods to lose.
    pub fn track(&mut self, node: &Name, gates: &[Gate], is_new: bool, now: Instant) {
        let gates = || gates.iter().filter(|gate| gate.strategy == Some(Strategy::Drain));
        self.jobs.retain(|policy, jobs| {
            let is_same = |job: &Job| {
                gates().any(|g| {
                    g.policy == *policy && g.taints == job.gate.taints && g.paused == job.gate.paused
                })
            };
            if !jobs.get(node).is_none_or(is_same) {
                jobs.remove(node);
            }
            !jobs.is_empty()
        });
        for gate in gates() {
            let job = self.jobs.entry(gate.policy.clone()).or_default().entry(node.clone());
            let job = job.and_modify(|job| job.gate = gate.clone()).or_insert_with(|| Job {
                gate: gate.clone(),
                state: if is_new && !gate.closed { State::Clear { at: now } } else { State::Unseen },
                visit: None,
                next_visit: now,
                refusals: 0,
                residents: None,
                leaving: None,
                obstacle: None,
            });
            // The closing write may be an earlier leader's or for an earlier value, and be seen late.
            if gate.closed && job.state == State::Unseen {
                job.state = State::Draining { since: now };
            }
        }
    }

    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn step(&self, node: &str, policy: &Name, taint: &NoExecuteTaint) -> RolloutPhase {
        match self.job(policy, node).filter(|job| job.gate.taints.contains(taint)).map(|job| job.state) {
            None | Some(State::Unseen) => RolloutPhase::Undecided,
            Some(State::Waiting) => RolloutPhase::Waiting,
            Some(State::Draining { .. }) => RolloutPhase::Closed,
            Some(State::Clear { .. }) => RolloutPhase::Permitted,
        }
    }

    /// Whether this visit still serves a purpose. If not, it must be stopped.
    pub fn expects(&self, visit: &DrainAttempt) -> bool {
        self.job(&visit.policy, &visit.node).is_some_and(|job| job.visit == Some(visit.id))
    }

    /// Adds the nodes not yet seen to `census`, and with `again` the waiting ones, whose pods may have left.
    pub fn ask(&self, census: &mut Census, again: bool) {
        for (node, job) in self.jobs.values().flatten().filter(|(_, job)| !job.gate.paused) {
            if job.state == State::Unseen || again && job.state == State::Waiting && !job.has_place() {
                census.ask(node, &job.gate);
            }
        }
    }

    /// Learns which nodes have nothing to evict. `fault` is why the census could not be taken.
    pub fn judge(&mut self, census: &Census, fault: Option<&str>, now: Instant) {
        for (node, toll) in census.tolls() {
            let job = self.jobs.get_mut(&toll.gate.policy).and_then(|jobs| jobs.get_mut(node));
            if let Some(job) = job.filter(|job| job.gate == toll.gate && !job.has_place()) {
                match job.state {
                    State::Unseen | State::Waiting if toll.drained == 0 && fault.is_none() => {
                        (job.state, job.obstacle) = (State::Clear { at: now }, None);
                    }
                    State::Unseen => job.state = State::Waiting,
                    _ => {}
                }
            }
        }
    }

    /// The visits to begin now, and the nodes whose step has changed. `limit` is a policy's `maxUnavailable`.
    pub fn advance(
        &mut self,
        limit: impl Fn(&Name) -> usize,
        now: Instant,
    ) -> (Vec<DrainAttempt>, Vec<Name>) {
        let (mut visits, mut changed) = (Vec::new(), Vec::new());
        let under_way = self.jobs.values().flatten().filter(|(_, job)| job.visit.is_some()).count();
        for (policy, jobs) in &mut self.jobs {
            let (limit, mut places) = (limit(policy), jobs.values().filter(|job| job.has_place()).count());
            let mut order: Vec<_> = jobs.iter_mut().collect();
            // Closed nodes first, then whoever has been due for longest.
            order.sort_by_key(|(_, job)| (!job.gate.closed).then_some(job.next_visit));
            for (rank, (node, job)) in order.into_iter().enumerate() {
                if job.gate.paused || job.visit.is_some() {
                    continue;
                }
                let is_due = job.next_visit <= now && under_way + visits.len() < VISITS_AT_ONCE;
                let dry_run = match job.state {
                    State::Clear { at } if now >= at + FRESH => {
                        job.state =
                            if job.gate.closed { State::Draining { since: now } } else { State::Unseen };
                        changed.push(node.clone());
                        continue;
                    }
                    State::Draining { since } if !job.gate.closed && now >= since + CLOSE_WITHIN => {
                        job.go_back(now);
                        changed.push(node.clone());
                        continue;
                    }
                    // More nodes than the limit are closed if it was lowered. The rest evict no more.
                    State::Draining { .. } if job.gate.closed && is_due => rank >= limit,
                    State::Waiting if !job.gate.closed && is_due && places < limit => {
                        if job.refusals > 0 {
                            if self.next_retry.is_some_and(|at| now < at) {
                                continue;
                            }
                            self.next_retry = Some(now + RETRY_PACE);
                        }
                        places += 1;
                        true
                    }
                    _ => continue,
                };
                self.visits += 1;
                job.visit = Some(self.visits);
                visits.push(DrainAttempt {
                    id: self.visits,
                    policy: policy.clone(),
                    node: node.clone(),
                    taints: job.gate.taints.clone(),
                    dry_run,
                    original_pods: job.residents.clone(),
                });
            }
        }
        (visits, changed)
    }

    /// Takes a visit's result. Returns what blocks the node, if it was not blocked before.
    pub fn saw(&mut self, visit: &DrainAttempt, sight: DrainResult, now: Instant) -> Option<&str> {
        let job = self.jobs.get_mut(&visit.policy)?.get_mut(&visit.node)?;
        job.visit.take_if(|id| *id == visit.id)?;
        let was_blocked = job.refusals > 0;
        let soon = |since: Instant| {
            now + (now.saturating_duration_since(since) / 5)
                .clamp(Duration::from_millis(200), Duration::from_secs(3))
        };
        match job.state {
            _ if sight.is_clear() => job.state = State::Clear { at: now },
            State::Draining { .. } if sight.evicted && !visit.dry_run => {
                (job.state, job.next_visit, job.refusals) = (State::Draining { since: now }, soon(now), 0);
            }
            State::Draining { since }
                if sight.leaving.is_some() || !visit.dry_run && now < since + PATIENCE =>
            {
                job.next_visit = soon(since);
            }
            State::Waiting if sight.evicted || sight.obstacle.is_none() => {
                job.state = State::Draining { since: now }
            }
            _ => job.go_back(now),
        }
        if !visit.dry_run && job.state != State::Waiting && !sight.pods.is_empty() {
            job.residents.get_or_insert(sight.pods);
        }
        (job.leaving, job.obstacle) = (sight.leaving, sight.obstacle);
        job.obstacle.as_deref().filter(|_| job.state == State::Waiting && !was_blocked)
    }

    pub fn progress(&self, policy: &Name) -> Option<Progress> {
        let mut progress = Progress::default();
        for job in self.jobs.get(policy)?.values() {
            match job.state {
                State::Waiting if job.obstacle.is_some() => progress.blocked_nodes += 1,
                State::Waiting => progress.waiting_nodes += 1,
                State::Draining { .. } => progress.draining_nodes += 1,
                State::Unseen | State::Clear { .. } => {}
            }
        }
        (progress != Progress::default()).then_some(progress)
    }

    /// What keeps a waiting node from its turn.
    pub fn obstacle(&self, policy: &Name, node: &str) -> Option<&str> {
        self.job(policy, node).filter(|job| job.state == State::Waiting)?.obstacle.as_deref()
    }

    /// What one of the draining nodes is waiting for.
    pub fn awaited(&self, policy: &Name) -> Option<String> {
        self.jobs.get(policy)?.iter().filter(|(_, job)| job.gate.closed).find_map(|(node, job)| {
            let leaving = job.leaving.as_ref().map(|pod| format!("pod {pod} is leaving"));
            Some(format!("node {node}: {}", leaving.or_else(|| job.obstacle.clone())?))
        })
    }

    fn job(&self, policy: &Name, node: &str) -> Option<&Job> {
        self.jobs.get(policy)?.get(node)
    }
}
