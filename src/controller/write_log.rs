//! What the log and the node's Events tell of a write.

use super::{backoff::WriteProblem, term::Term};
use crate::{
    k8s::objects::Node,
    plan::{Change, Plan, Why},
    policy::Reason,
    status,
};

pub fn applied(term: &Term, node: &Node, plan: &Plan) {
    let changes = &plan.changes;
    let before = join(changes.iter().map(|change| change.entry.describe(change.before.as_deref())));
    let after = join(changes.iter().map(|change| change.entry.describe(change.after.as_deref())));
    let policy = join(plan.policies.iter().filter(|(_, state)| state.pending).map(|(name, _)| name));
    let mut reasons: Vec<(Why, String)> =
        changes.iter().map(|change| (change.why, cause(change, plan))).collect();
    reasons.sort();
    reasons.dedup();
    let why = if reasons.is_empty() {
        "only the record changed".into()
    } else {
        join(reasons.iter().map(|(_, text)| text))
    };
    tracing::info!(node = &*node.node.name, policy, before, after, why, "updated node");

    let repairs = changes.iter().filter(|change| change.why == Why::Drift).count();
    term.replica.api.metrics.drift_repairs.inc_by(repairs as u64);
    for change in changes.iter().filter(|change| change.why == Why::TimedOut) {
        term.replica.api.metrics.startup_timeouts.inc();
        term.events.warn(node, Reason::StartupStuck, sentence(change, plan));
    }
    if !changes.is_empty() {
        term.events.applied(node, changes.iter().map(|it| sentence(it, plan)).collect::<Vec<_>>().join("; "));
    }
}

pub fn cannot_sync(term: &Term, node: &Node, WriteProblem { reason, message }: WriteProblem) {
    tracing::warn!(node = &*node.node.name, reason = %reason.as_str(), detail = message, "cannot keep this node in sync");
    term.events.warn(node, reason, message);
    term.replica.status_timer.touch();
}

/// Why the change is made and, if a check is the reason, what that found.
fn cause(change: &Change, plan: &Plan) -> String {
    let mut states = plan.conditional.iter();
    match states.find(|it| it.taint.entry == change.entry && it.taint.policy == change.policy) {
        Some(state) if matches!(change.why, Why::Triggered | Why::Cleared) => {
            format!("{}: {}", change.why, status::describe_verdict(&state.taint.check, state.reading.verdict))
        }
        _ => change.why.to_string(),
    }
}

fn sentence(change: &Change, plan: &Plan) -> String {
    let Change { entry, before, after, policy, .. } = change;
    let what = match (before, after) {
        (Some(before), Some(after)) => {
            format!("changed {} to {}", entry.describe(Some(before)), entry.spell(after))
        }
        (None, _) => format!("added {}", entry.describe(after.as_deref())),
        (_, None) => format!("removed {}", entry.describe(before.as_deref())),
    };
    format!("{what} (policy {policy}: {})", cause(change, plan))
}

fn join(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
