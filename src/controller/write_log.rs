//! What the log and the Events tell of a write.

use std::collections::BTreeMap;

use super::{backoff::WriteProblem, term::Term};
use crate::{
    k8s::{objects::Node, writers::Writers},
    plan::{Change, Name, Plan, Why},
    policy::Reason,
    status,
};

/// What a write has undone of others' work.
pub struct Undone<'a> {
    pub repairs: Vec<&'a Change>,
    /// The node's other writers before the write, if they were looked up.
    pub writers: Writers,
}

pub fn applied(term: &Term, node: &Node, plan: &Plan, undone: &Undone) {
    let sentence = |change: &Change| sentence(change, plan, undone);
    let changes = &plan.changes;
    let before = join(changes.iter().map(|change| change.entry.describe(change.before.as_deref())));
    let after = join(changes.iter().map(|change| change.entry.describe(change.after.as_deref())));
    let policy = join(plan.policies.iter().filter(|(_, state)| state.pending).map(|(name, _)| name));
    let mut reasons: Vec<(Why, String)> =
        changes.iter().map(|change| (change.why, cause(change, plan, undone))).collect();
    reasons.sort();
    reasons.dedup();
    let why = if reasons.is_empty() {
        "only the record changed".into()
    } else {
        join(reasons.iter().map(|(_, text)| text))
    };
    tracing::info!(node = &*node.node.name, policy, before, after, why, "updated node");

    let drifted = changes.iter().filter(|change| change.why == Why::Drift).count();
    term.replica.api.metrics.drift_repairs.inc_by(drifted as u64);
    for change in changes.iter().filter(|change| change.why == Why::TimedOut) {
        term.replica.api.metrics.startup_timeouts.inc();
        term.events.warn(node, Reason::StartupStuck, sentence(change));
    }
    if !changes.is_empty() {
        term.events.applied(node, changes.iter().map(sentence).collect::<Vec<_>>().join("; "));
    }
    let mut by_policy = BTreeMap::<&Name, Vec<String>>::new();
    for repair in &undone.repairs {
        by_policy.entry(&repair.policy).or_default().push(sentence(repair));
    }
    for (name, sentences) in by_policy {
        if let Some(policy) = term.replica.stores().policies().stored().get(name) {
            let message = format!("node {}: {}", node.node.name, sentences.join("; "));
            term.events.repaired(name, &policy.revision.uid, message);
        }
    }
}

/// Names the writer that keeps undoing this plan.
pub fn rival(plan: &Plan, writers: &Writers) -> Option<String> {
    match plan.changes.iter().find_map(|change| writers.of_entry(&change.entry)) {
        Some(writer) => Some(format!("field manager {:?}", writer.manager)),
        None => {
            let latest = writers.latest()?.manager;
            Some(format!("a writer that left no trace (the node's latest field manager is {latest:?})"))
        }
    }
}

pub fn cannot_sync(term: &Term, node: &Node, WriteProblem { reason, message }: WriteProblem) {
    tracing::warn!(node = &*node.node.name, reason = %reason.as_str(), detail = message, "cannot keep this node in sync");
    term.events.warn(node, reason, message);
    term.replica.status_timer.touch();
}

/// Why the change is made, with the writer that a repair undoes or what a check has found.
fn cause(change: &Change, plan: &Plan, undone: &Undone) -> String {
    if undone.repairs.contains(&change)
        && let Some(writer) = undone.writers.of_entry(&change.entry)
    {
        // All taints have one manager, which may have written another of them since.
        let whose = if change.entry.is_taint() { ", the last to write the taints" } else { "" };
        return format!("{}, undoing field manager {:?}{whose}", change.why, writer.manager);
    }
    let mut states = plan.conditional.iter();
    match states.find(|it| it.taint.entry == change.entry && it.taint.policy == change.policy) {
        Some(state) if matches!(change.why, Why::Triggered | Why::Cleared) => {
            format!("{}: {}", change.why, status::describe_verdict(&state.taint.check, state.reading.verdict))
        }
        _ => change.why.to_string(),
    }
}

fn sentence(change: &Change, plan: &Plan, undone: &Undone) -> String {
    let Change { entry, before, after, policy, .. } = change;
    let what = match (before, after) {
        (Some(before), Some(after)) => {
            format!("changed {} to {}", entry.describe(Some(before)), entry.spell(after))
        }
        (None, _) => format!("added {}", entry.describe(after.as_deref())),
        (_, None) => format!("removed {}", entry.describe(before.as_deref())),
    };
    format!("{what} (policy {policy}: {})", cause(change, plan, undone))
}

fn join(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
