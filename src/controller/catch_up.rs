//! What a replica that was elected must have seen before it writes: all that the last leader acted on and wrote.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::{sleep, timeout};

use super::{
    live_check::{FAILURES_TO_DISTRUST, retry_after},
    replica::Replica,
};
use crate::{
    k8s::{self, objects::Node},
    plan::{self, Entry},
};

/// How long the watch gets to bring what a list of nodes has shown. It may have missed it for a later change.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);

pub async fn run(replica: &Replica) {
    let mut failures = 0;
    loop {
        let behind = if !has_policies(replica).await {
            "policies"
        } else if !has_conditional_taints(replica).await {
            "nodes"
        } else {
            return;
        };
        failures += 1;
        if failures == FAILURES_TO_DISTRUST {
            tracing::warn!(
                "a live read does not confirm the cached {behind}, so nothing is written until one does"
            );
        }
        sleep(retry_after(failures)).await;
    }
}

/// Their statuses count too, for the holds in them.
async fn has_policies(replica: &Replica) -> bool {
    let live = k8s::policies::read_live(&replica.api).await;
    live.is_ok_and(|live| replica.stores().policies().has_versions_of(&live))
}

/// A patch of a stale node only conflicts. But a taint that the store has missed would leave its place to another node.
async fn has_conditional_taints(replica: &Replica) -> bool {
    let keys = replica.stores().policies().conditional_keys();
    if keys.is_empty() {
        return true;
    }
    let mut tainted = Vec::new();
    let note = |Node { node, .. }: Node| {
        let lines = conditional_lines(&node, &keys);
        if !lines.is_empty() {
            tainted.push((node.name, lines));
        }
    };
    if k8s::nodes::for_each(&replica.api, note).await.is_err() {
        return false;
    }
    let is_stored = |(name, lines): &(plan::Name, BTreeSet<Entry>)| {
        let stores = replica.stores();
        stores.nodes.get(name).is_some_and(|it| conditional_lines(&it.object.node, &keys).is_superset(lines))
    };
    let stored = async {
        for node in &tainted {
            while !is_stored(node) {
                sleep(POLL).await;
            }
        }
    };
    timeout(PATIENCE, stored).await.is_ok()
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
