//! What the log and the node's Events tell of a write.

use std::collections::BTreeSet;

use super::{backoff::WriteProblem, term::Term};
use crate::{
    k8s::objects::Node,
    plan::{Change, Plan, Why},
};

pub fn applied(term: &Term, node: &Node, plan: &Plan) {
    let changes = &plan.changes;
    let before = join(changes.iter().map(|change| change.entry.describe(change.before.as_deref())));
    let after = join(changes.iter().map(|change| change.entry.describe(change.after.as_deref())));
    let policy = join(plan.policies.iter().filter(|(_, state)| state.pending).map(|(name, _)| name));
    let reasons: BTreeSet<Why> = changes.iter().map(|change| change.why).collect();
    let why = if reasons.is_empty() { "only the record changed".into() } else { join(reasons) };
    tracing::info!(node = &*node.node.name, policy, before, after, why, "updated node");

    let repairs = changes.iter().filter(|change| change.why == Why::Drift).count();
    term.replica.api.metrics.drift_repairs.inc_by(repairs as u64);
    if !changes.is_empty() {
        term.events.applied(node, changes.iter().map(sentence).collect::<Vec<_>>().join("; "));
    }
}

pub fn cannot_sync(term: &Term, node: &Node, WriteProblem { reason, message }: WriteProblem) {
    tracing::warn!(node = &*node.node.name, reason = %reason.as_str(), detail = message, "cannot keep this node in sync");
    term.events.warn(node, reason, message);
    term.replica.status_timer.touch();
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
