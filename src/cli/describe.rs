//! A policy and a field manager in words, for `plan`, `status` and `explain`.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::output::count;
use crate::{
    k8s::writers::Writer,
    plan::{Desired, Node, Policy},
    status,
};

/// One phrase for each thing that the policy asks of a node.
pub fn entries(policy: &Policy) -> Vec<String> {
    let mut phrases = Vec::new();
    for (entry, desired) in &policy.desired {
        phrases.push(match desired {
            Desired::Set(value) => entry.describe(Some(value)),
            Desired::Absent => entry.describe(None),
            Desired::Startup(startup) => {
                let awaited = status::awaited(startup.until.as_ref());
                format!("startup taint {}, which waits for {awaited}", entry.spell(&startup.value))
            }
        });
    }
    for taint in policy.conditional.values() {
        let word = if taint.is_unless { "unless" } else { "while" };
        phrases.push(format!("conditional taint {}, {word} the node has {}", taint.spell(), taint.check));
    }
    if !policy.role_from.is_empty() {
        phrases.push(format!("a role label from {}", policy.role_from.join(" or ")));
    }
    phrases
}

/// Says which items of the policy's `nodeNames` match none of these nodes, if any do not.
pub fn unmatched_names(policy: &Policy, names: &BTreeSet<&str>) -> Option<String> {
    let names_from = |start: &str| {
        names.range::<str, _>((std::ops::Bound::Included(start), std::ops::Bound::Unbounded)).copied()
    };
    status::describe_unmatched_names(&policy.selector.unmatched_names(names_from))
}

pub fn names_of(nodes: &[Node]) -> BTreeSet<&str> {
    nodes.iter().map(|node| &*node.name).collect()
}

/// `2m ago by kubectl-edit`.
pub fn written(writer: &Writer) -> String {
    match writer.time {
        Some(time) => format!("{} by {}", ago(time), writer.manager),
        None => format!("by {}", writer.manager),
    }
}

/// `90s ago`, `5m ago`, `3h ago` or `12 days ago`.
pub fn ago(time: Timestamp) -> String {
    match Timestamp::now().duration_since(time).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s ago"),
        seconds @ ..7200 => format!("{}m ago", seconds / 60),
        seconds @ ..172_800 => format!("{}h ago", seconds / 3600),
        seconds => format!("{} ago", count((seconds / 86_400) as usize, "day")),
    }
}
