//! The hold on sweeping evictions, for policies that have no `rollout`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::census::Census;
use crate::plan::{Name, pods::NoExecuteTaint};
use crate::{plan::RolloutPhase, rollout::Gate};

const FEW_NODES: usize = 5;
/// Policies that are applied together, and nodes that are relabelled together, arrive one by one. They are counted
/// as one change until none has come for this long, or the first has waited for `GATHER_AT_MOST`.
const QUIET: Duration = Duration::from_millis(500);
const GATHER_AT_MOST: Duration = Duration::from_secs(5);

fn is_sweeping(nodes: usize, cluster: usize) -> bool {
    nodes > FEW_NODES && nodes * 2 > cluster
}

/// Why a policy is held.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Held {
    pub taints: BTreeSet<NoExecuteTaint>,
    pub pods: usize,
    pub nodes: usize,
    /// On how many nodes all the policies that were counted with it would evict pods.
    pub all_nodes: usize,
    /// Why pods could not be counted. Such a hold lasts only until they can be.
    pub blind: Option<String>,
}

impl Held {
    const BLIND: &str = "may evict pods";

    /// Whether this [message](Self::message), read back from a status, is that of a blind hold.
    pub fn was_blind(message: &str) -> bool {
        message.contains(Self::BLIND)
    }

    pub fn message(&self) -> String {
        let Self { pods, nodes, all_nodes, .. } = self;
        let cost = match &self.blind {
            Some(_) => format!("{} on {nodes} nodes", Self::BLIND),
            None if all_nodes > nodes => {
                format!("would evict {pods} pods on {nodes} nodes, and with other policies on {all_nodes}")
            }
            None => format!("would evict {pods} pods on {nodes} nodes"),
        };
        let blind =
            self.blind.as_ref().map(|why| format!(". Pods cannot be listed: {why}")).unwrap_or_default();
        format!(
            "NoExecute is held, because it {cost}. To proceed, add to the spec \"rollout: {{strategy: Drain}}\", \
             which respects disruption budgets, or \"rollout: {{strategy: Immediate}}\". Held: {}{blind}",
            self.taints.iter().map(NoExecuteTaint::to_string).collect::<Vec<_>>().join(", ")
        )
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Open,
    /// Held for want of a census, and still to be decided.
    Blind,
    /// Its policy's held taints stay off.
    Held,
    Go,
}

#[derive(Default)]
pub struct Hold {
    tickets: BTreeMap<Name, Vec<(Gate, Verdict)>>,
    held: BTreeMap<Name, Held>,
    /// Policies that an earlier leader held. Their taints stay off even if they would evict little by now.
    pub inherited: BTreeSet<Name>,
    /// Nodes that have lacked a taint since they were paused. Pods may have settled there, so it is no mere repair.
    paused: BTreeSet<Name>,
    /// When the first and the last of the changes being gathered came.
    gathering: Option<(Instant, Instant)>,
}

impl Hold {
    /// Takes a node's current gates. A node that has only just joined has no pods to lose.
    pub fn track(&mut self, node: &Name, gates: &[Gate], is_new: bool, now: Instant) {
        let old = self.tickets.remove(node).unwrap_or_default();
        if gates.is_empty() {
            self.paused.remove(node);
        } else if gates.iter().any(|gate| gate.paused) {
            self.paused.insert(node.clone());
        }
        for gate in gates.iter().filter(|gate| gate.strategy.is_none() && !gate.paused) {
            let gate = &Gate { repair: gate.repair && !self.paused.contains(node), ..gate.clone() };
            let known = old.iter().find(|(known, _)| known == gate).map(|(_, verdict)| *verdict);
            let is_held =
                |held: &Held| held.blind.is_none() && gate.taints.iter().all(|t| held.taints.contains(t));
            let verdict = known.unwrap_or_else(|| {
                if is_new {
                    return Verdict::Go;
                } else if !gate.repair && self.held.get(&gate.policy).is_some_and(is_held) {
                    return Verdict::Held;
                } else if !gate.repair {
                    self.gathering = Some((self.gathering.map_or(now, |(first, _)| first), now));
                }
                Verdict::Open
            });
            self.tickets.entry(node.clone()).or_default().push((gate.clone(), verdict));
        }
    }

    /// The policy has a new spec.
    pub fn forget(&mut self, policy: &Name) {
        self.held.remove(policy);
        self.inherited.remove(policy);
        for tickets in self.tickets.values_mut() {
            tickets.retain(|(gate, _)| gate.policy != *policy);
        }
    }

    pub fn step(&self, node: &str, policy: &Name, taint: &NoExecuteTaint) -> RolloutPhase {
        let mut tickets = self.tickets.get(node).into_iter().flatten();
        let is_held = || self.held.get(policy).is_some_and(|held| held.taints.contains(taint));
        match tickets.find(|(gate, _)| gate.policy == *policy && gate.taints.contains(taint)) {
            None | Some((_, Verdict::Open)) => RolloutPhase::Undecided,
            Some((_, Verdict::Blind)) => RolloutPhase::Held,
            Some((_, Verdict::Held)) if is_held() => RolloutPhase::Held,
            Some((_, Verdict::Held | Verdict::Go)) => RolloutPhase::Permitted,
        }
    }

    /// Why the policy is held, and on how many nodes, if it is held on any.
    pub fn held(&self, policy: &Name) -> Option<(&Held, usize)> {
        let held = self.held.get(policy)?;
        let is_held = |(gate, verdict): &&(Gate, Verdict)| {
            gate.policy == *policy && matches!(verdict, Verdict::Held | Verdict::Blind)
        };
        Some((held, self.tickets.values().flatten().filter(is_held).count())).filter(|(_, nodes)| *nodes > 0)
    }

    /// Whether it is too early to tell if an inherited hold goes on.
    pub fn is_reviewing(&self, policy: &Name) -> bool {
        self.inherited.contains(policy) && self.open().any(|(_, gate)| gate.policy == *policy)
    }

    /// When the changes being gathered are complete.
    pub fn gathered_at(&self) -> Option<Instant> {
        self.gathering.map(|(first, last)| (last + QUIET).min(first + GATHER_AT_MOST))
    }

    /// Lets go what is small whatever its pods are, and returns those nodes. Adds the rest to `census`.
    pub fn advance(&mut self, cluster: usize, census: &mut Census, now: Instant) -> Vec<Name> {
        self.gathering.take_if(|_| cluster <= FEW_NODES);
        if self.gathered_at().is_some_and(|at| at <= now) {
            self.gathering = None;
        }
        // A repair does not wait for the gathering, nor for a census that others need.
        let repairs_only = self.gathering.is_some();
        let count = |all: bool| {
            self.open()
                .filter(|(_, gate)| all || gate.repair)
                .map(|(node, _)| node)
                .collect::<BTreeSet<_>>()
                .len()
        };
        let (few_repairs, few) = (!is_sweeping(count(false), cluster), !is_sweeping(count(true), cluster));
        let mut cleared = Vec::new();
        for (node, tickets) in &mut self.tickets {
            for (gate, verdict) in tickets.iter_mut().filter(|(_, verdict)| verdict.is_open()) {
                let latched = self.inherited.contains(&gate.policy)
                    || self.held.get(&gate.policy).is_some_and(|held| held.blind.is_none());
                if if gate.repair { few_repairs } else { few && !latched && !repairs_only } {
                    *verdict = Verdict::Go;
                    cleared.push(node.clone());
                } else if !repairs_only {
                    census.ask(node, gate);
                }
            }
        }
        cleared
    }

    /// Decides the gates that were counted, or holds them if `fault` kept the census from being taken.
    pub fn judge(&mut self, cluster: usize, census: &Census, fault: Option<&str>) {
        // What has changed since it was asked about waits for the next census.
        let is_current = |node: &Name, gate: &Gate| {
            self.tickets
                .get(node)
                .into_iter()
                .flatten()
                .any(|(known, verdict)| known == gate && verdict.is_open())
        };
        let tolls: Vec<_> = census.tolls().filter(|(node, toll)| is_current(node, &toll.gate)).collect();
        let costly = || tolls.iter().filter(|(_, toll)| toll.pods > 0 || fault.is_some());
        let all_nodes = costly().map(|(node, _)| node).collect::<BTreeSet<_>>().len();

        self.held.retain(|_, held| held.blind.is_none());
        let mut found = BTreeMap::<&Name, Held>::new();
        for (_, toll) in costly() {
            let policy = &toll.gate.policy;
            let latched = self.inherited.contains(policy) || self.held.contains_key(policy);
            if is_sweeping(all_nodes, cluster) || latched || fault.is_some() {
                let held = found.entry(policy).or_default();
                held.taints.extend(
                    toll.gate.taints.iter().filter(|t| fault.is_some() || toll.culprits.contains(t)).cloned(),
                );
                (held.pods, held.nodes) = (held.pods + toll.pods, held.nodes + 1);
                (held.all_nodes, held.blind) = (all_nodes, fault.map(Into::into));
            }
        }
        for (policy, held) in found {
            let known = self.held.entry(policy.clone()).or_insert_with(|| held.clone());
            known.taints.extend(held.taints);
        }
        for (node, toll) in tolls {
            let policy = &toll.gate.policy;
            let is_held = |held: &Held| toll.gate.taints.iter().any(|taint| held.taints.contains(taint));
            let mut tickets = self.tickets.get_mut(node).into_iter().flatten();
            if let Some((_, verdict)) = tickets.find(|(gate, _)| gate.policy == *policy) {
                *verdict = match fault {
                    Some(_) => Verdict::Blind,
                    None if self.held.get(policy).is_some_and(is_held) => Verdict::Held,
                    None => Verdict::Go,
                };
            }
        }
    }

    fn open(&self) -> impl Iterator<Item = (&Name, &Gate)> {
        self.tickets.iter().flat_map(|(node, tickets)| {
            tickets.iter().filter(|(_, verdict)| verdict.is_open()).map(move |(gate, _)| (node, gate))
        })
    }
}

impl Verdict {
    fn is_open(self) -> bool {
        matches!(self, Self::Open | Self::Blind)
    }
}
