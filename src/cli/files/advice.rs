//! What the API server would accept, but is probably a mistake.

use super::Declared;
use crate::{
    plan::{Desired, Entry, Kind},
    policy::{Fault, NodeSelector, Operator, Spec, Term, keys},
};

/// Advice on the entries over which taintkeeper would fight with other software.
fn on_keys(spec: &Spec) -> Vec<Fault> {
    let mut advice = Vec::new();
    for (i, taint) in spec.taints.iter().enumerate() {
        let cause = if let Some(agent) = keys::agent(&taint.key) {
            format!(
                "{agent} takes this taint off when it is ready, and taintkeeper would put it back; move it to startupTaints"
            )
        } else if let Some(owner) = keys::passing(&taint.key) {
            format!(
                "{owner} puts this taint on a node for a while, and taintkeeper would keep it on them all; drop it"
            )
        } else {
            continue;
        };
        advice.push(Fault { path: format!("spec.taints[{i}].key"), cause });
    }
    for (key, value) in &spec.labels {
        advice.extend(keys::rewriter(key, value).map(|operator| Fault {
            path: format!("spec.labels[{key}]"),
            cause: format!("{operator} rewrites this label, and taintkeeper would undo that; drop it"),
        }));
    }
    advice
}

pub fn on(new: &Declared) -> Vec<Fault> {
    let mut advice = on_keys(&new.spec);
    for (i, taint) in new.spec.startup_taints.iter().enumerate() {
        let desired = new.policy.desired.get(&Entry::new(Kind::Taint(taint.effect), &taint.key));
        if matches!(desired, Some(Desired::Startup(it)) if it.timeout.is_some_and(|timeout| timeout <= it.settle))
        {
            advice.push(Fault {
                path: format!("spec.startupTaints[{i}].timeout"),
                cause: "is no longer than settle, which is 0s by default, so the taint waits for nothing; raise it".into(),
            });
        }
    }
    let any_name = new.spec.node_names.is_empty() || new.spec.node_names.iter().any(|name| name == "*");
    // A gate is meant for nodes whose group is not known yet.
    let has_only_gates = new.policy.desired.values().all(|desired| desired.awaited_label().is_some())
        && new.policy.conditional.is_empty();
    if new.spec.node_selector.is_some()
        && any_name
        && !has_only_gates
        && terms(&new.spec).iter().all(is_negation)
    {
        advice.push(Fault {
            path: "spec.nodeSelector".into(),
            cause: "has only negations, so it also selects the control plane and every future group; add a term that the nodes must have".into(),
        });
    }
    advice
}

pub(super) fn is_negation(term: &Term) -> bool {
    matches!(term.operator, Operator::NotIn | Operator::DoesNotExist)
}

pub(super) fn terms(spec: &Spec) -> Vec<Term> {
    spec.node_selector.iter().flat_map(NodeSelector::terms).collect()
}
