//! Startup taints that would never come off, because another taint keeps their agent's pod off the node.

use k8s_openapi::api::core::v1::PodSpec;

use super::{
    Desired, Entry, Finding, Kind, Name, Node, NodeTaint, Note, Policy, Stage, Startup, agent::Agent,
    draft::Draft, fit,
};
use crate::policy::{Check, DaemonSetRef, grammar::is_system_taint, keys};

/// A startup taint that a node has.
struct Starting<'a> {
    policy: &'a Name,
    entry: &'a Entry,
    /// The DaemonSet that it waits for and that has yet to get a pod on the node, with that pod's template.
    agent: Option<(&'a DaemonSetRef, &'a PodSpec)>,
}

/// The startup taints that wait for ever, each with a taint that keeps its agent out. One agent may wait for another's
/// startup taint to come off, so those are taken off in turn until only such are left that wait for each other.
fn find<'a>(mut taints: Vec<&'a NodeTaint>, mut starting: Vec<Starting<'a>>) -> Vec<Note> {
    let obstacle = |it: &Starting, taints: &[&'a NodeTaint]| {
        let (_, pod) = it.agent?;
        // An agent that does not tolerate its own taint is unusable on every node, and is reported as that.
        let mut others = taints.iter().copied().filter(|taint| taint.repels() && !taint.is_entry(it.entry));
        others.find(|taint| !fit::tolerates(pod, &taint.key, &taint.value, &taint.effect))
    };
    while let Some(position) = starting.iter().position(|it| obstacle(it, &taints).is_none()) {
        let ended = starting.remove(position);
        if starting.iter().all(|it| it.entry != ended.entry) {
            taints.retain(|taint| !taint.is_entry(ended.entry));
        }
    }
    let note = |it: &Starting| {
        let finding =
            Finding::AgentKeptOut { set: it.agent?.0.clone(), taint: obstacle(it, &taints)?.clone() };
        Some(Note { policy: it.policy.clone(), entry: it.entry.clone(), finding })
    };
    starting.iter().filter_map(note).collect()
}

/// The same for a node like this one that is born with the taints of these policies.
pub fn at_birth<'a>(
    policies: impl Iterator<Item = &'a Policy>,
    like: &Node,
    agent: impl Fn(&DaemonSetRef) -> Agent,
) -> Vec<Note> {
    let (mut taints, mut startup) = (Vec::new(), Vec::new());
    for policy in policies {
        for (entry, desired) in policy.at_birth() {
            let (Kind::Taint(effect), Desired::Set(value) | Desired::Startup(Startup { value, .. })) =
                (entry.kind, &desired)
            else {
                continue;
            };
            let (key, value, effect) =
                (entry.key.as_str().into(), value.as_str().into(), effect.as_str().into());
            taints.push(NodeTaint { key, value, effect, ..NodeTaint::default() });
            if matches!(desired, Desired::Startup(_)) {
                let set = desired.until().and_then(|check| check.daemon_set.clone());
                startup.push((&policy.name, entry, set.map(|set| (agent(&set), set))));
            }
        }
    }
    let starting = startup.iter().map(|(policy, entry, awaited)| {
        let agent = awaited.as_ref().and_then(|(agent, set)| Some((set, template(agent, like)?)));
        Starting { policy, entry, agent }
    });
    find(taints.iter().collect(), starting.collect())
}

/// The template of an agent that is to run on the node.
fn template<'a>(agent: &'a Agent, node: &Node) -> Option<&'a PodSpec> {
    match agent {
        Agent::Known(pod) if !agent.is_for_another_platform(node) => Some(pod),
        _ => None,
    }
}

/// Whether other software is known to take the taint off again by itself.
pub fn is_passing(taint: &NodeTaint) -> bool {
    is_system_taint(&taint.key) || keys::agent(&taint.key).or(keys::passing(&taint.key)).is_some()
}

impl Draft<'_> {
    pub fn note_agents_kept_out(&mut self) {
        let agent = |check: Option<&Check>| {
            let (set, found) = self.inputs.agents.get_key_value(check?.daemon_set.as_ref()?)?;
            Some((set, template(&found.agent, self.node)?)).filter(|_| found.readiness.created.is_none())
        };
        let startup =
            self.plan.startup_waits.iter().map(|it| (&it.policy, &it.entry, it.startup.until.as_ref()));
        let unless = self.plan.conditional.iter().filter(|state| state.stage == Stage::Starting);
        let unless = unless.map(|it| (&it.taint.policy, &it.taint.entry, Some(&it.taint.check)));
        let starting: Vec<Starting> = startup
            .chain(unless)
            .map(|(policy, entry, check)| Starting { policy, entry, agent: agent(check) })
            .collect();
        if starting.iter().all(|it| it.agent.is_none()) {
            return;
        }
        // Other agents' taints are expected on a new node, and are blamed only once it is stuck. Kubernetes gives a
        // DaemonSet's pods the tolerations for its own.
        let is_stuck = self.inputs.stuck_in.is_some_and(|wait| wait.is_zero());
        let counts = |taint: &&NodeTaint| {
            let is_ours = starting.iter().any(|it| taint.is_entry(it.entry));
            is_ours || !is_passing(taint) || is_stuck && !taint.key.starts_with("node.kubernetes.io/")
        };
        let taints = self.node.taints.iter().filter(counts).collect();
        for note in find(taints, starting) {
            self.add_note(note);
        }
    }
}
