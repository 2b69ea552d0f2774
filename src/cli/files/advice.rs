//! What the API server would accept, but is probably a mistake.

use super::policies::Declared;
use crate::{
    cli::keys,
    plan::{self, Desired, Entry, Kind, Tie},
    policy::{Fault, NodeSelector, Operator, Spec, Term},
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

/// Advice on a policy, given those that were read before it.
pub fn on(new: &Declared, earlier: &[Declared]) -> Vec<Fault> {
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
    for old in earlier {
        let Some(Tie { entry, loser }) = plan::tie_between(&new.policy, &old.policy) else { continue };
        if are_disjoint(&new.spec, &old.spec) {
            continue;
        }
        let path = match entry.kind {
            Kind::Taint(_) if new.policy.conditional.contains_key(entry) => "spec.conditionalTaints".into(),
            Kind::Taint(_) => "spec.taints".into(),
            kind => format!("spec.{}s[{}]", kind.noun(), entry.key),
        };
        let cause = format!(
            "disagrees on {entry} with policy {} ({}) at the same priority, so {loser} would be Stalled if a node is in both; give one a higher priority",
            old.policy.name, old.place,
        );
        advice.push(Fault { path, cause });
    }
    advice
}

fn is_negation(term: &Term) -> bool {
    matches!(term.operator, Operator::NotIn | Operator::DoesNotExist)
}

fn terms(spec: &Spec) -> Vec<Term> {
    spec.node_selector.iter().flat_map(NodeSelector::terms).collect()
}

/// Whether it is plain that no node can be selected by both.
fn are_disjoint(a: &Spec, b: &Spec) -> bool {
    let excludes = |x: &Term, y: &Term| match (x.operator, y.operator) {
        (Operator::In | Operator::Matches, Operator::In | Operator::Matches) => {
            !overlap(&x.values, &y.values)
        }
        (Operator::In, Operator::NotIn) => x.values.iter().all(|value| y.values.contains(value)),
        (Operator::In | Operator::Matches | Operator::Exists, Operator::DoesNotExist) => true,
        _ => false,
    };
    let clash = |x: &Term| terms(b).iter().any(|y| x.key == y.key && (excludes(x, y) || excludes(y, x)));
    let cloud = |spec: &Spec| {
        let needs = |key: &&str| terms(spec).iter().any(|term| term.key == *key && !is_negation(term));
        [keys::EKS, keys::GKE, keys::AKS].into_iter().find(needs)
    };
    terms(a).iter().any(clash)
        || cloud(a).zip(cloud(b)).is_some_and(|(x, y)| x != y)
        || !a.node_names.is_empty() && !b.node_names.is_empty() && !overlap(&a.node_names, &b.node_names)
}

/// Whether some text fits a pattern of each list.
fn overlap(these: &[String], those: &[String]) -> bool {
    fn ends(pattern: &str) -> Option<(&str, &str)> {
        Some((pattern.split_once('*')?.0, pattern.rsplit_once('*')?.1))
    }
    let meet = |x: &str, y: &str| match (ends(x), ends(y)) {
        (Some((a, b)), Some((c, d))) => {
            (a.starts_with(c) || c.starts_with(a)) && (b.ends_with(d) || d.ends_with(b))
        }
        (Some(_), None) => wildmatch::WildMatch::new(x).matches(y),
        (None, Some(_)) => wildmatch::WildMatch::new(y).matches(x),
        (None, None) => x == y,
    };
    these.iter().any(|x| those.iter().any(|y| meet(x, y)))
}
