//! What a joining node is given: `not-ready` by Kubernetes, and its taints by the chart's admission policy.
//!
//! It shares no code with the planner. No world lets a node join paused or with a record.

use std::sync::Arc;

use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::{has_labels, items, store::Object, text};

pub const NOT_READY: &str = "node.kubernetes.io/not-ready";

pub fn admit(node: &mut Value, policies: &[Arc<Object>]) {
    let mut taints = items(&node["spec"]["taints"]).to_vec();
    taints.push(json!({"key": NOT_READY, "effect": "NoSchedule"}));
    let mut record = String::new();
    for Object { value: policy, .. } in policies.iter().map(Arc::as_ref).filter(|it| applies(&it.value, node))
    {
        let retain = if policy["spec"]["deletionPolicy"] == "Retain" { "(retain)" } else { "" };
        for (word, taint) in at_birth(&policy["spec"], &node["metadata"]["labels"]) {
            let [key, value, effect] = ["key", "value", "effect"].map(|field| text(&taint[field]));
            let spell = |value: &str| {
                format!(" {key}{}{value}:{effect} by ", if value.is_empty() { "" } else { "=" })
            };
            let line = format!("\n{word}{}{}{retain}", spell(value), text(&policy["metadata"]["name"]));
            let Some(found) = taints.iter_mut().find(|it| it["key"] == key && it["effect"] == effect) else {
                taints.push(json!({"key": key, "value": value, "effect": effect}));
                record += &line;
                continue;
            };
            let was = text(&found["value"]).to_owned();
            if word == "taint" && was != value && !record.contains(&spell(&was)) {
                found["value"] = json!(value);
                record += &format!("{line} was {was:?}");
            }
        }
    }
    node["spec"]["taints"] = json!(taints);
    if !record.is_empty() {
        node["metadata"]["annotations"]["taintkeeper.dev/applied"] = json!(format!("v4{record}"));
    }
}

/// Each taint, with the first word of its line in the record.
fn at_birth<'a>(spec: &'a Value, labels: &'a Value) -> impl Iterator<Item = (&'static str, &'a Value)> {
    let unless = items(&spec["conditionalTaints"]).iter().filter(|taint| taint.get("unless").is_some());
    let is_needed =
        |taint: &&Value| ["until", "unless"].iter().all(|it| labels[text(&taint[it]["label"])].is_null());
    let startup = items(&spec["startupTaints"]).iter().chain(unless).filter(is_needed);
    items(&spec["taints"]).iter().map(|it| ("taint", it)).chain(startup.map(|it| ("startup", it)))
}

fn applies(policy: &Value, node: &Value) -> bool {
    let (spec, labels) = (&policy["spec"], &node["metadata"]["labels"]);
    let fits = |patterns: &Value, found: &Value| {
        found.is_string() && items(patterns).iter().any(|it| WildMatch::new(text(it)).matches(text(found)))
    };
    let holds = |term: &Value| {
        let found = &labels[text(&term["key"])];
        match text(&term["operator"]) {
            "In" | "Matches" => fits(&term["values"], found),
            "NotIn" => !fits(&term["values"], found),
            operator => found.is_string() == (operator == "Exists"),
        }
    };
    spec["mode"] == "Enforce"
        && policy["metadata"]["annotations"]["taintkeeper.dev/lifted"].is_null()
        && (items(&spec["nodeNames"]).is_empty() || fits(&spec["nodeNames"], &node["metadata"]["name"]))
        && has_labels(labels, &spec["nodeSelector"]["matchLabels"])
        && items(&spec["nodeSelector"]["matchExpressions"]).iter().all(holds)
}
