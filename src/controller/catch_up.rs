//! What a replica that was elected must have seen before it writes: all that the last leader acted on and wrote.

use std::collections::BTreeSet;

use tokio::time::sleep;

use super::{
    live_read::{FAILURES_TO_DISTRUST, retry_after},
    replica::Replica,
};
use crate::{
    k8s::{self, objects::Node, pages::NODES_ON_A_SMALL_PAGE},
    plan::{self, Entry},
};

pub async fn run(replica: &Replica) {
    let mut failures = 0;
    while !has_policies(replica).await {
        wait("policies", &mut failures).await;
    }
    // A patch of a stale node only conflicts. But a taint that the store has missed would leave its place to another node.
    let keys = replica.stores().policies().conditional_keys();
    while !keys.is_empty() && !has_lines(replica, |node| conditional_lines(node, &keys)).await {
        wait("nodes", &mut failures).await;
    }
}

/// The same goes for a node that is closed. Only drains wait for this.
pub async fn closed_nodes(replica: &Replica) {
    let mut failures = 0;
    while !has_lines(replica, |node| plan::read_record(node).0.draining).await {
        wait("nodes", &mut failures).await;
    }
}

async fn wait(behind: &str, failures: &mut u32) {
    *failures += 1;
    if *failures == FAILURES_TO_DISTRUST {
        tracing::warn!(
            "a live read does not confirm the cached {behind}, so nothing is written until one does"
        );
    }
    sleep(retry_after(*failures)).await;
}

/// Their statuses count too, for the holds in them.
async fn has_policies(replica: &Replica) -> bool {
    let live = k8s::policies::read_live(&replica.api).await;
    live.is_ok_and(|live| replica.stores().policies().has_versions_of(&live))
}

/// Whether the store has these lines of every node's record.
async fn has_lines<T: Ord>(replica: &Replica, lines: impl Fn(&plan::Node) -> BTreeSet<T>) -> bool {
    let is_stored = |live: &plan::Node| {
        let stored = replica.stores().nodes.get(&live.name).map(|it| lines(&it.object.node));
        stored.unwrap_or_default().is_superset(&lines(live))
    };
    let mut unseen = Vec::new();
    let note = |Node { node, .. }: Node| unseen.extend((!is_stored(&node)).then_some(node.name));
    if k8s::nodes::for_each(&replica.api, NODES_ON_A_SMALL_PAGE, note).await.is_err() {
        return false;
    }
    // Such a node may have changed again since its page was read, or have been deleted.
    for name in unseen {
        match replica.api.get::<Node>(&name).await {
            Ok(live) if live.as_ref().is_none_or(|live| is_stored(&live.node)) => {}
            _ => return false,
        }
    }
    true
}

/// The taints and twins with one of these keys that a leader has put on the node.
fn conditional_lines(node: &plan::Node, keys: &BTreeSet<String>) -> BTreeSet<Entry> {
    let record = plan::read_record(node).0;
    let claimed = record.claims.into_iter().filter(|(_, claim)| !claim.startup).map(|(entry, _)| entry);
    claimed
        .chain(record.twins.into_keys())
        .filter(|entry| entry.is_taint() && keys.contains(&entry.key))
        .collect()
}
