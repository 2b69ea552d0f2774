//! A policy as part of the template from which new nodes are made.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::{
    cli::output::tell,
    plan::{Entry, Kind},
    policy::{Effect, Spec, StartupTaint, Taint, keys},
};

/// AWS's limits on an Auto Scaling group's tags.
const MAX_TAG_KEY: usize = 128;
const MAX_TAGS: usize = 50;

pub fn cluster_autoscaler(spec: &Spec) -> Value {
    const PREFIX: &str = "k8s.io/cluster-autoscaler/node-template";
    for taint in &spec.startup_taints {
        tell(format!("note: a startup taint is no tag; give the autoscaler --startup-taint={}", taint.key));
    }
    for key in spec.conditional_taints.iter().map(|taint| &taint.key).collect::<BTreeSet<_>>() {
        tell(format!("note: a conditional taint is no tag; give the autoscaler --status-taint={key}"));
    }
    tell_of_roles(spec);
    if names_single_nodes(spec) {
        tell(
            "note: the policy names single nodes, so new nodes will not have its entries, and no tag is right",
        );
        for key in spec.taints.iter().map(|taint| &taint.key).collect::<BTreeSet<_>>() {
            tell(format!(
                "note: one of them may be copied as the template; give the autoscaler --status-taint={key}"
            ));
        }
        return json!({});
    }

    let selected = spec.node_selector.iter().flat_map(|selector| &selector.match_labels);
    let mut tags: BTreeMap<_, _> = selected
        .chain(&spec.labels)
        .map(|(key, value)| (format!("{PREFIX}/label/{key}"), value.clone()))
        .collect();
    let mut taints: Vec<&Taint> = spec.taints.iter().collect();
    taints.sort_by_key(|taint| taint.effect == Effect::PreferNoSchedule);
    for Taint { key, value, effect } in taints {
        let tag = tags
            .entry(format!("{PREFIX}/taint/{key}"))
            .or_insert_with(|| format!("{value}:{}", effect.as_str()));
        if !tag.ends_with(&format!(":{}", effect.as_str())) {
            tell(format!(
                "left out: taint {key}:{}, since a group has one tag for each key",
                effect.as_str()
            ));
        }
    }
    for (key, _) in tags.extract_if(.., |key, _| key.len() > MAX_TAG_KEY) {
        tell(format!(
            "left out: tag {key}, since AWS allows a key {MAX_TAG_KEY} characters; use a shorter key"
        ));
    }
    if tags.len() > MAX_TAGS {
        tell(format!(
            "warning: these are {} tags, and AWS allows a group {MAX_TAGS}; keep those that pods select by",
            tags.len()
        ));
    }
    tell(
        "note: only a group that scales from zero needs tags, since the autoscaler otherwise copies one of its nodes; \
         if the policy selects only some of a group, give it --status-taint=KEY for each taint in their place",
    );
    json!({"tags": tags})
}

/// Whether it selects only nodes of given names, which no new node will have.
fn names_single_nodes(spec: &Spec) -> bool {
    !spec.node_names.is_empty() && !spec.node_names.iter().any(|name| name.contains('*'))
}

pub fn karpenter(spec: &Spec) -> Value {
    tell_of_conditional_taints(spec);
    tell_of_roles(spec);
    let mut labels = spec.labels.clone();
    for (key, _) in labels.extract_if(.., |key, _| keys::is_karpenters_own(key)) {
        tell(format!("left out: label {key}, which Karpenter keeps for itself"));
    }
    for key in labels.keys().filter(|key| keys::needs_karpenter_1_9(key)) {
        tell(format!(
            "note: label {key} needs Karpenter 1.9; with an older one leave it out, and taintkeeper adds it"
        ));
    }
    tell(
        "warning: changing a NodePool's taints or labels makes Karpenter replace every node of the pool; \
         to choose when, first give it a disruption budget of nodes: \"0\" for reasons: [Drifted]",
    );
    json!({"spec": {"template": {
        "metadata": {"labels": labels},
        "spec": {"taints": spec.taints, "startupTaints": startup_taints(spec)},
    }}})
}

pub fn kubelet(spec: &Spec) -> Value {
    tell_of_conditional_taints(spec);
    tell_of_roles(spec);
    let mut labels = spec.labels.clone();
    for (key, _) in labels.extract_if(.., |key, _| !keys::kubelet_may_set(key)) {
        tell(format!(
            "left out: label {key}, which a kubelet may not set; taintkeeper adds it once the node has joined"
        ));
    }
    let spell = |it: Taint| Entry::new(Kind::Taint(it.effect), &it.key).spell(&it.value);
    let taints: Vec<_> = spec.taints.iter().cloned().chain(startup_taints(spec)).map(spell).collect();
    let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let flags = [("--register-with-taints", taints), ("--node-labels", labels)];
    flags
        .iter()
        .filter(|(_, items)| !items.is_empty())
        .map(|(flag, items)| format!("{flag}={}", items.join(",")))
        .collect()
}

pub fn tell_of_conditional_taints(spec: &Spec) {
    for taint in &spec.conditional_taints {
        let taint = Entry::new(Kind::Taint(taint.effect), &taint.key).spell(&taint.value);
        tell(format!(
            "left out: conditional taint {taint}, which tells of a node's state and comes and goes with it"
        ));
    }
}

fn tell_of_roles(spec: &Spec) {
    if !spec.role_from.is_empty() {
        tell(
            "left out: the role label of roleFrom, which differs by pool; taintkeeper adds it once a node has joined",
        );
    }
}

/// All but the gates. One that a node brings itself is not claimed, and so would bring no startup taint.
fn startup_taints(spec: &Spec) -> Vec<Taint> {
    let mut taints = Vec::new();
    for StartupTaint { key, value, effect, until, .. } in spec.startup_taints.iter().cloned() {
        match until.and_then(|until| until.label) {
            Some(label) => tell(format!(
                "left out: startup taint {key}, which admission puts on a node that lacks label {label}"
            )),
            None => taints.push(Taint { key, value, effect }),
        }
    }
    taints
}
