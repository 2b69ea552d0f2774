//! What is told of a write that succeeded: one log line, one Event and the count of repairs.

use std::collections::BTreeSet;

use crate::{
    k8s::{events::EventRecorder, objects::Node},
    plan::{Change, Plan, Why},
    telemetry::metrics::Metrics,
};

pub fn record(node: &Node, plan: &Plan, events: &EventRecorder, metrics: &Metrics) {
    let changes = &plan.changes;
    let before = join(changes.iter().map(|change| change.entry.describe(change.before.as_deref())));
    let after = join(changes.iter().map(|change| change.entry.describe(change.after.as_deref())));
    let policy = join(plan.policies.iter().filter(|(_, state)| state.pending).map(|(name, _)| name));
    let reasons: BTreeSet<Why> = changes.iter().map(|change| change.why).collect();
    let why = if reasons.is_empty() { "only the record changed".into() } else { join(reasons) };
    tracing::info!(node = &*node.node.name, policy, before, after, why, "updated node");

    metrics.drift_repairs.inc_by(changes.iter().filter(|change| change.why == Why::Drift).count() as u64);
    if !changes.is_empty() {
        events.applied(node, changes.iter().map(sentence).collect::<Vec<_>>().join("; "));
    }
}

fn sentence(Change { entry, before, after, policy, why }: &Change) -> String {
    let what = match (before, after) {
        (Some(before), Some(after)) => {
            format!("changed {} to {}", entry.describe(Some(before)), entry.spell(after))
        }
        (None, _) => format!("added {}", entry.describe(after.as_deref())),
        (_, None) => format!("removed {}", entry.describe(before.as_deref())),
    };
    format!("{what} (policy {policy}: {why})")
}

fn join(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
