//! The planner's tests, and the shorthand that they share.

mod adopt;
mod ceiling;
mod checks;
mod conditional;
mod gates;
mod generators;
mod memory;
mod no_execute;
mod owners;
mod parts;
mod properties;
mod records;
mod replacing;
mod roles;
mod rules;

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{
    agent::{Agent, AgentOnNode},
    *,
};
use crate::policy::{self, DaemonSetRef, Effect};

/// A policy for all nodes, unless `spec` selects. `spec` is the inside of a YAML flow map.
pub fn policy(name: &str, spec: &str) -> Policy {
    let mut spec: serde_json::Value = serde_saphyr::from_str(&format!("{{{spec}}}")).unwrap();
    if spec.get("nodeSelector").is_none() && spec.get("nodeNames").is_none() {
        spec["nodeNames"] = serde_json::json!(["*"]);
    }
    Policy::new(name.into(), &policy::decode(&spec).unwrap(), false)
}

/// These policies are all there are, and every other is gone for good.
pub fn only(live: impl IntoIterator<Item = Policy>) -> Policies {
    Policies {
        live: live.into_iter().map(|policy| (policy.name.clone(), policy.into())).collect(),
        orphans: Missing::LONG_GONE,
        complete: true,
        ..Policies::default()
    }
}

/// What `release` plans with.
fn releasing() -> Policies {
    Policies { orphans: Missing::Deleted { retain: Some(false), keeps_adopted: true }, ..only([]) }
}

/// A node with taints (`a=b:NoSchedule`) and labels (`a=b`).
pub fn node(entries: &str) -> Node {
    edit(&Node { name: "n1".into(), ..Node::default() }, entries)
}

/// Changes a node by hand. A `-` after an entry takes it off.
fn edit(node: &Node, entries: &str) -> Node {
    let change = |text: &str| {
        let bare = text.trim_end_matches('-');
        let (pair, kind) = bare
            .split_once(':')
            .map_or((bare, Kind::Label), |(p, e)| (p, Kind::Taint(Effect::parse(e).unwrap())));
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let after = (bare == text).then(|| value.into());
        Change { entry: Entry::new(kind, key), before: None, after, policy: "".into(), why: Why::Declared }
    };
    node.after(&Plan { changes: entries.split_whitespace().map(change).collect(), ..Plan::default() })
}

fn annotate(node: &Node, key: &str, value: &str) -> Node {
    Node { annotations: node.annotations.iter().chain([(key, value)]).collect(), ..node.clone() }
}

pub fn plan_of(policies: &Policies, node: &Node) -> Plan {
    plan_at(RolloutPhase::Permitted, policies, node)
}

/// The DaemonSet `ns/ready`, which tolerates every taint.
fn agents(is_ready: bool) -> BTreeMap<DaemonSetRef, AgentOnNode> {
    let readiness = agent::Readiness { is_ready, ..Default::default() };
    [(agent_name(), AgentOnNode { agent: agent_with("tolerations: [{operator: Exists}]"), readiness })].into()
}

fn agent_name() -> DaemonSetRef {
    DaemonSetRef { namespace: "ns".into(), name: "ready".into() }
}

/// `pod` is the inside of its pod template's spec, as a YAML flow map.
fn agent_with(pod: &str) -> Agent {
    Agent::Known(std::sync::Arc::new(serde_saphyr::from_str(&format!("{{containers: [], {pod}}}")).unwrap()))
}

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

/// `status` is the inside of a YAML flow map.
fn with_status(node: &Node, status: &str) -> Node {
    Node { status: serde_saphyr::from_str(&format!("{{{status}}}")).unwrap(), ..node.clone() }
}

/// The node with the condition `Up`, which has had this status since this second.
fn reporting(node: &Node, status: &str, since: i64) -> Node {
    with_status(
        node,
        &format!("conditions: [{{type: Up, status: '{status}', lastTransitionTime: '{}'}}]", at(since)),
    )
}

/// Every request is in this phase, and only the DaemonSet named `ready` has a Ready pod.
fn plan_at(phase: RolloutPhase, policies: &Policies, node: &Node) -> Plan {
    plan(
        policies,
        node,
        &Inputs { phases: RolloutPhases::all(phase), agents: agents(true), ..Inputs::default() },
    )
}

/// One pass of the controller.
fn sync(policies: &Policies, node: &Node) -> Node {
    sync_at(RolloutPhase::Permitted, policies, node)
}

fn sync_at(phase: RolloutPhase, policies: &Policies, node: &Node) -> Node {
    node.after(&plan_at(phase, policies, node))
}

/// The taints, then the labels.
fn show(node: &Node) -> String {
    let spell =
        |t: &NodeTaint| Entry::new(Kind::Taint(Effect::parse(&t.effect).unwrap()), &t.key).spell(&t.value);
    let labels = node.labels.iter().map(|(key, value)| format!("{key}={value}"));
    node.taints.iter().map(spell).chain(labels).collect::<Vec<_>>().join(" ")
}

fn record_of(node: &Node) -> &str {
    node.annotations.get(RECORD).unwrap_or_default()
}

/// The same cases on every run. `FUZZ_TIMES=100` makes it a hundred times as many.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    let cases = cases * std::env::var("FUZZ_TIMES").map_or(1, |times| times.parse().unwrap());
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
