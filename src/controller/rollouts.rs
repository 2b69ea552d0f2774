//! Runs the rollouts' machine for a term: gives it the time, carries out its commands, and feeds back what they find.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    future::pending,
};

use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, BoxFuture, abortable},
    stream::FuturesUnordered,
};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{
        Notify, Semaphore,
        mpsc::{self, UnboundedReceiver, UnboundedSender},
    },
    time::{Instant, sleep_until},
};

use super::{stores::Stores, term::Term};
use crate::{
    clock,
    k8s::{counts, evictions, ledger, policies},
    plan::{Name, RolloutPhases},
    policy::{DrainedWorkload, Reason},
    rollout::{
        Command, DrainAttempt, DrainGroup, Event, EvictionEstimate, HoldLimits, Rollouts, Scope, StoredLedger,
    },
};

/// How many nodes' own pods are read at a time, when many permits have expired together. An older API server
/// reads all pods from etcd for each, so they are few.
const OWN_COUNTS_AT_ONCE: usize = 4;

pub struct RolloutRunner {
    machine: Mutex<Rollouts>,
    commands: UnboundedSender<Command>,
    next_tick_changed: Notify,
    own_counts: Semaphore,
}

/// The requests under way. Each ends with an event for the machine, unless it was cancelled.
#[derive(Default)]
struct Requests<'a> {
    running: FuturesUnordered<BoxFuture<'a, Option<Event>>>,
    attempts: BTreeMap<u64, AbortHandle>,
}

impl RolloutRunner {
    /// The receiver is for [`Self::run`].
    pub fn new(limits: HoldLimits) -> (Self, UnboundedReceiver<Command>) {
        let (commands, receiver) = mpsc::unbounded_channel();
        let own_counts = Semaphore::new(OWN_COUNTS_AT_ONCE);
        let machine = Mutex::new(Rollouts::new(limits, (Instant::now(), clock::now())));
        (Self { machine, commands, next_tick_changed: Notify::new(), own_counts }, receiver)
    }

    pub fn machine(&self) -> MutexGuard<'_, Rollouts> {
        self.machine.lock()
    }

    /// Renews the node's expired permits, or begins to, and gives the phase of each of its requests. Both are as of one
    /// moment, or a permit could expire in between and nothing would renew it.
    pub fn begin_reconcile(&self, node: &Name) -> RolloutPhases {
        let now = Instant::now();
        self.send_at(Event::Reconciling(node.clone()), now);
        self.machine().phases(node, now)
    }

    pub fn send(&self, event: Event) {
        self.send_at(event, Instant::now());
    }

    fn send_at(&self, event: Event, now: Instant) {
        let mut machine = self.machine();
        let next_tick = machine.next_tick();
        for command in machine.handle(event, now) {
            // This fails only at shutdown, when nothing more is to be carried out.
            let _ = self.commands.send(command);
        }
        if machine.next_tick() != next_tick {
            self.next_tick_changed.notify_one();
        }
    }

    pub async fn run(&self, term: &Term, mut commands: UnboundedReceiver<Command>) -> Infallible {
        let mut requests = Requests::default();
        let mut rest_until = Instant::now();
        loop {
            let next_tick = self.machine().next_tick().map(|at| at.max(rest_until));
            tokio::select! {
                // Commands come first, so that a cancelled attempt is not polled again and evicts no more.
                biased;
                Some(command) = commands.recv() => self.carry_out(command, term, &mut requests),
                Some(event) = next_ended(&mut requests) => {
                    if let Event::Attempted(attempt, _) = &event {
                        requests.attempts.remove(&attempt.id);
                    }
                    self.send(event);
                    term.replica.status_timer.touch();
                }
                () = reached(next_tick) => {
                    let began = Instant::now();
                    self.tick(term);
                    // A tick looks at every request, so ticks get a tenth of the time at most.
                    rest_until = Instant::now() + began.elapsed() * 10;
                }
                () = self.next_tick_changed.notified() => {}
            }
        }
    }

    fn tick(&self, term: &Term) {
        let stores = term.replica.stores();
        let mut draining: BTreeSet<Name> = self.machine().drain().policies().cloned().collect();
        if !draining.is_empty() {
            // A policy that shares the taint has no jobs of its own, but its limit counts all the same.
            let states = stores.nodes.iter().flat_map(|node| &node.summary.policies);
            let waiting: BTreeSet<&Name> =
                states.filter(|(_, it)| it.awaits_permit).map(|(name, _)| name).collect();
            let is_drain =
                |name: &&Name| stores.current_policies().get(name).is_ok_and(|it| it.drain().is_some());
            draining.extend(waiting.into_iter().filter(is_drain).cloned());
        }
        let drains =
            draining.into_iter().map(|policy| (policy.clone(), drain_group(&stores, &policy))).collect();
        self.send(Event::Tick { cluster_nodes: stores.nodes.len(), drains });
    }

    fn carry_out<'a>(&'a self, command: Command, term: &'a Term, requests: &mut Requests<'a>) {
        match command {
            Command::Reconcile(node) => term.trigger(&term.replica.stores(), &node),
            Command::DrainMoved(node) => {
                term.backoffs.start_over(&node);
                term.trigger(&term.replica.stores(), &node);
            }
            Command::CountPods(estimate) => {
                requests.running.push(count_pods(term, estimate).map(Some).boxed())
            }
            Command::CountOwnPods(estimate) => {
                requests.running.push(self.count_own_pods(term, estimate).map(Some).boxed());
            }
            Command::Attempt(attempt) => {
                let id = attempt.id;
                let (request, handle) = abortable(attempt_drain(term, attempt));
                requests.attempts.insert(id, handle);
                requests.running.push(request.map(Result::ok).boxed());
            }
            Command::CancelAttempt(id) => {
                if let Some(handle) = requests.attempts.remove(&id) {
                    handle.abort();
                }
            }
            Command::LoadLedger => requests.running.push(load_ledger(term).map(Some).boxed()),
            Command::SaveLedger(ledger) => requests.running.push(save_ledger(term, ledger).map(Some).boxed()),
            Command::NoteWorkloads { policy, uid, workloads } => {
                requests.running.push(note_workloads(term, policy, uid, workloads).map(Some).boxed());
            }
            Command::CannotDrain { node, policy, obstacle } => {
                tracing::warn!(
                    node = &*node,
                    policy = &*policy,
                    detail = obstacle,
                    "cannot drain this node for now"
                );
                if let Some(node) = term.replica.stores().nodes.get(&node) {
                    term.events.warn(
                        &node.object,
                        Reason::EvictionRefused,
                        format!("policy {policy}: {obstacle}"),
                    );
                }
            }
        }
        term.replica.status_timer.touch();
    }

    async fn count_own_pods(&self, term: &Term, mut estimate: EvictionEstimate) -> Event {
        // A cached list is cheap on any API server, so a joining node waits for no turn.
        let _turn =
            if estimate.scope == Scope::NewNode { None } else { self.own_counts.acquire().await.ok() };
        // The wait for a turn must not use up the permit's lifetime.
        estimate.as_of = Instant::now();
        // A failure is in the estimate, and in the log.
        let _ = counts::fill(&term.replica.api, &mut estimate, drop).await;
        Event::OwnPodsCounted(estimate)
    }
}

async fn count_pods(term: &Term, mut estimate: EvictionEstimate) -> Event {
    estimate.set_nodes(term.replica.stores().nodes.iter().map(|node| &node.object.node));
    let _ = counts::fill(&term.replica.api, &mut estimate, drop).await;
    Event::PodsCounted(estimate)
}

async fn load_ledger(term: &Term) -> Event {
    let result = ledger::load(&term.replica.api, &term.replica.options.namespace).await;
    Event::LedgerLoaded(result.map_err(|error| error.advice))
}

async fn save_ledger(term: &Term, stored: StoredLedger) -> Event {
    let result = ledger::save(&term.replica.api, &term.replica.options.namespace, &stored).await;
    Event::LedgerSaved(result.map_err(|error| error.advice))
}

async fn note_workloads(term: &Term, policy: Name, uid: String, workloads: Vec<DrainedWorkload>) -> Event {
    let result = policies::write_drained_workloads(&term.replica.api, &policy, &uid, &workloads).await;
    Event::WorkloadsNoted { policy, uid, result: result.map_err(|error| error.advice) }
}

async fn attempt_drain(term: &Term, attempt: DrainAttempt) -> Event {
    let revision =
        term.replica.stores().policies().stored().get(&attempt.policy).map(|it| it.revision.clone());
    // If the policy has gone, its requests have too, and this attempt is about to be cancelled.
    let Some(revision) = revision else { return pending().await };
    let result = evictions::attempt(&term.replica.api, &attempt, &revision).await;
    Event::Attempted(attempt, result)
}

fn drain_group(stores: &Stores, policy: &Name) -> DrainGroup {
    let mut group = DrainGroup { limit: 1, ..DrainGroup::default() };
    for node in stores.nodes.iter() {
        let states = &node.summary.policies;
        if states.iter().any(|(name, state)| state.selected && name == policy) {
            group.selected.insert(node.name().clone());
            let closer = states.iter().find(|(_, state)| state.has_closed);
            group.closed.extend(closer.map(|(closer, _)| (node.name().clone(), closer.clone())));
        }
    }
    if let Some(rollout) = stores.current_policies().get(policy).ok().and_then(|it| it.rollout.as_ref()) {
        group.limit = rollout.limit(group.selected.len());
    }
    group
}

/// Waits for a request to end with an event. Cancelling it loses nothing.
async fn next_ended(requests: &mut Requests<'_>) -> Option<Event> {
    loop {
        if let Some(event) = requests.running.next().await? {
            return Some(event);
        }
    }
}

/// A timer is only good to the next millisecond, and a repair should not wait for that.
async fn reached(time: Option<Instant>) {
    match time {
        Some(time) if time <= Instant::now() => {}
        Some(time) => sleep_until(time).await,
        None => pending().await,
    }
}
