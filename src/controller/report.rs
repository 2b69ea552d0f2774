//! Status, each policy's metrics, and the log of what is waiting: all from one pass over the cache, coalesced.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::{nodes::Tracked, state::State};
use crate::{
    controller::restraint::{Restraint, backoff},
    k8s::{self, ApiClient},
    plan::{self, Finding, Name, Policy},
    policy::{Reason, Status},
    status::{self, NodeHealth, PolicyCounts, RolloutStatus, StatusBuilder},
};
use futures::{StreamExt, stream};
use jiff::Timestamp;

/// Long enough for a small change to be finished, so that it costs one status write.
const SETTLE: Duration = Duration::from_millis(150);
const INTERVAL: Duration = Duration::from_secs(1);
/// Some problems begin and end by time alone.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Reporter {
    last: Instant,
    due: Instant,
    sending: bool,
    failures: u32,
    /// The waits already logged, by policy.
    announced: BTreeMap<Name, String>,
}

impl Reporter {
    pub fn new(now: Instant) -> Self {
        Self { last: now, due: now, sending: false, failures: 0, announced: BTreeMap::new() }
    }

    /// Something that a report shows may have changed.
    pub fn touch(&mut self, now: Instant) {
        let interval = backoff(self.failures + 1, INTERVAL, Duration::from_secs(30));
        self.due = self.due.min((now + SETTLE).max(self.last + interval));
    }

    /// A policy changed, and someone is probably watching it.
    pub fn hurry(&mut self, now: Instant) {
        self.due = self.due.min(now + SETTLE);
    }

    pub fn due(&self) -> Option<Instant> {
        (!self.sending).then_some(self.due)
    }

    pub fn began_sending(&mut self) {
        self.sending = true;
    }

    pub fn ended_sending(&mut self, succeeded: bool, now: Instant) {
        self.sending = false;
        self.failures = if succeeded { 0 } else { self.failures.saturating_add(1).min(16) };
        self.touch(now);
    }

    /// Sets the metrics, and returns a patch for each policy whose stored status is out of date.
    pub fn report(&mut self, state: &mut State, now: Instant) -> Vec<(Name, String, Status)> {
        self.last = now;
        self.due = now + backoff(self.failures + 1, IDLE_INTERVAL, Duration::from_secs(30));
        for tracked in state.nodes.nodes.values_mut() {
            tracked.restraint.take_if(|restraint| restraint.is_spent(now));
        }
        state.metrics.clear_policies();
        let clock = Timestamp::now();
        let (tallies, lingering) = self.count(state);
        state.policies.roster.forget(|name| tallies.contains_key(name), now);
        self.announce(state, &lingering);

        let (mut patches, nothing) = (Vec::new(), PolicyCounts::default());
        for (name, member) in state.policies.roster.members() {
            let Some(stored) = state.policies.stored.get(name) else { continue };
            let tally = tallies.get(name).unwrap_or(&nothing);
            let builder = StatusBuilder {
                generation: member.revision.generation,
                previous: stored.status.as_ref(),
                now: clock,
                frozen: None,
                counts: tally,
                problems: Vec::new(),
                rollout: evictions(state, name),
                near_miss: None,
            };
            let status = match &member.policy {
                Ok(policy) => {
                    let problems = tally.problems(|reason, node| describe(state, policy, reason, node));
                    let near_miss = state
                        .nodes
                        .nodes
                        .values()
                        .take_while(|_| tally.selected == 0)
                        .find_map(|n| plan::near_miss(policy, &n.node));
                    StatusBuilder { frozen: policy.frozen, problems, near_miss, ..builder }.build()
                }
                Err(faults) => builder.build_invalid(faults),
            };
            set_metrics(state, name, tally, &status);
            // The stored status is what tells the next leader of a hold, so it stays until that is reviewed.
            if stored.status.as_ref() != Some(&status) && !state.hold.is_reviewing(name) {
                patches.push((name.clone(), stored.version.clone().unwrap_or_default(), status));
            }
        }
        patches
    }

    /// Each policy's tally, and on how many nodes its entries linger.
    fn count(&self, state: &State) -> (BTreeMap<Name, PolicyCounts>, BTreeMap<Name, usize>) {
        let (mut tallies, mut lingering) = (BTreeMap::<Name, PolicyCounts>::new(), BTreeMap::new());
        for (name, tracked) in &state.nodes.nodes {
            let circumstances = NodeHealth {
                paused: tracked.node.is_paused(),
                unreadable_record: tracked.summary.unreadable_record.as_ref(),
                write_problem: tracked.restraint.as_deref().and_then(Restraint::reason),
                cannot_drain: false,
            };
            for (policy, standing) in &tracked.summary.policies {
                let cannot_drain = standing.awaits_permit && state.drain.obstacle(policy, name).is_some();
                let circumstances = NodeHealth { cannot_drain, ..circumstances };
                tallies.entry(policy.clone()).or_default().add(name, *standing, circumstances);
                if standing.cleanup_pending {
                    *lingering.entry(policy.clone()).or_default() += 1;
                }
            }
            if tracked.summary.policies.iter().any(|(_, standing)| standing.startup_stuck) {
                count_stuck(state, tracked);
            }
        }
        (tallies, lingering)
    }

    fn announce(&mut self, state: &State, lingering: &BTreeMap<Name, usize>) {
        self.announced.retain(|policy, _| lingering.contains_key(policy));
        for (policy, nodes) in lingering {
            let waiting_for = match state.policies.current.get(policy) {
                Err(plan::Missing::Waiting) => state.policies.roster.wait_of(policy),
                _ => "a live read of the policies and the CRD to confirm the cache".into(),
            };
            if self.announced.get(policy) != Some(&waiting_for) {
                tracing::info!(policy = &**policy, nodes, waiting_for, "entries stay for now");
                self.announced.insert(policy.clone(), waiting_for);
            }
        }
    }
}

fn describe(state: &State, policy: &Policy, reason: Reason, node: &str) -> String {
    let Some(tracked) = state.nodes.nodes.get(node) else { return String::new() };
    if let (Reason::Refused | Reason::Contested, Some(restraint)) = (reason, &tracked.restraint) {
        return restraint.message();
    }
    if reason == Reason::EvictionRefused {
        return state.drain.obstacle(&policy.name, node).unwrap_or_default().into();
    }
    let mut message = status::describe(reason, &policy.name, &state.plan_uncounted(&tracked.node));
    if reason == Reason::StartupStuck {
        let unseen =
            policy.daemon_sets().filter_map(|set| Some(format!("; {set}: {}", state.agents.fault(set)?)));
        message.extend(unseen.collect::<BTreeSet<_>>());
    }
    message
}

/// Also sets the policy's rollout metrics.
fn evictions(state: &State, policy: &Name) -> RolloutStatus {
    let (held, progress) = (state.hold.held(policy), state.drain.progress(policy));
    let drain = progress.iter().flat_map(|it| {
        [("waiting", it.waiting_nodes), ("draining", it.draining_nodes), ("blocked", it.blocked_nodes)]
    });
    for (phase, nodes) in drain.chain(held.map(|(_, nodes)| ("held", nodes as i64))) {
        state
            .metrics
            .rollout
            .get_or_create(&[("policy", policy.to_string()), ("phase", phase.into())])
            .set(nodes);
    }
    RolloutStatus {
        hold_message: held.map(|(held, _)| held.message()),
        drain: progress,
        drain_waits_for: state.drain.awaited(policy),
    }
}

fn count_stuck(state: &State, tracked: &Tracked) {
    for note in state.plan_uncounted(&tracked.node).notes {
        if let Finding::Starting { until } = &note.finding {
            let labels = [
                ("policy", note.policy.to_string()),
                ("taint", note.entry.spell("")),
                ("waiting_for", status::awaited(until.as_ref())),
            ];
            state.metrics.startup_stuck.get_or_create(&labels).inc();
        }
    }
}

fn set_metrics(state: &State, name: &str, tally: &PolicyCounts, status: &Status) {
    let (metrics, policy) = (&state.metrics, [("policy", name.to_owned())]);
    metrics.selected.get_or_create(&policy).set(tally.selected);
    metrics.out_of_sync.get_or_create(&policy).set(tally.selected - tally.synced);
    let ready = status.condition("Ready").is_some_and(|ready| ready.status == "True");
    metrics.ready.get_or_create(&policy).set(ready.into());
    for (reason, count) in &tally.by_reason {
        metrics
            .problems
            .get_or_create(&[("policy", name.into()), ("reason", format!("{reason:?}"))])
            .set(*count);
    }
}

/// Returns whether no patch failed. One that finds its policy changed or gone is just no longer needed.
pub async fn send(api: ApiClient, patches: Vec<(Name, String, Status)>) -> bool {
    let api = &api;
    let sends: Vec<_> = (patches.into_iter())
        .map(|(name, version, status)| async move {
            k8s::policies::write_status(api, &name, &version, &status).await.is_ok()
        })
        .collect();
    stream::iter(sends).buffer_unordered(4).fold(true, |all, sent| async move { all && sent }).await
}
