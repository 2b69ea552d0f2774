//! The planner's tests, and the shorthand that they share.

mod properties;
mod records;
mod rules;
mod time;

use super::*;
use crate::policy::{self, Effect};

/// A policy for all nodes, unless `spec` selects. `spec` is the inside of a YAML flow map.
fn policy(name: &str, spec: &str) -> Policy {
    let mut spec: serde_json::Value = serde_saphyr::from_str(&format!("{{{spec}}}")).unwrap();
    if spec.get("nodeSelector").is_none() && spec.get("nodeNames").is_none() {
        spec["nodeNames"] = serde_json::json!(["*"]);
    }
    Policy::new(name.into(), &policy::decode(&spec).unwrap(), false)
}

/// These policies are all there are, and every other is gone for good.
fn only(live: impl IntoIterator<Item = Policy>) -> Policies {
    Policies {
        live: live.into_iter().map(|policy| (policy.name.clone(), policy.into())).collect(),
        strangers: Missing::Deleted { retain: None },
        complete: true,
        ..Policies::default()
    }
}

/// A node with taints (`a=b:NoSchedule`) and labels (`a=b`).
fn node(entries: &str) -> Node {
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
    write(node, &Plan { changes: entries.split_whitespace().map(change).collect(), ..Plan::default() })
}

fn annotate(node: &Node, key: &str, value: &str) -> Node {
    Node { annotations: node.annotations.iter().chain([(key, value)]).collect(), ..node.clone() }
}

/// The node after a plan is written to it.
fn write(node: &Node, plan: &Plan) -> Node {
    let merge = |pairs: &Pairs, kind, extra: Option<(&str, Option<&str>)>| {
        let changes =
            plan.changes.iter().filter(|c| c.entry.kind == kind).map(|c| (&*c.entry.key, c.after.as_deref()));
        let all: BTreeMap<_, _> =
            pairs.iter().map(|(key, value)| (key, Some(value))).chain(changes).chain(extra).collect();
        all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    };
    Node {
        labels: merge(&node.labels, Kind::Label, None),
        annotations: merge(
            &node.annotations,
            Kind::Annotation,
            plan.record.as_ref().map(|text| (RECORD, text.as_deref())),
        ),
        taints: node.taints_after(&plan.changes, Some("now")).map_or_else(|| node.taints.clone(), Into::into),
        ..node.clone()
    }
}

fn plan_of(policies: &Policies, node: &Node) -> Plan {
    plan(policies, node, &|set| set.name == "ready")
}

/// One pass of the controller.
fn sync(policies: &Policies, node: &Node) -> Node {
    let plan = plan_of(policies, node);
    if plan.needs_write() { write(node, &plan) } else { node.clone() }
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

/// The same cases on every run.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
