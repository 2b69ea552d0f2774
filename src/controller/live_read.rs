//! The live read that must agree with the stores before anything is taken back or evicted.
//!
//! A store can lag: behind a silent watch, behind admission naming a new policy, or behind the CRD's deletion.

use super::replica::Replica;
use crate::{
    backoff,
    k8s::{self, ApiError, ErrorKind, objects},
    plan::Node,
};
use std::{convert::Infallible, sync::Arc, time::Duration};
use tokio::time::sleep;

/// A read that races with an edit disagrees once or twice, which is no cause for distrust.
pub const FAILURES_TO_DISTRUST: u32 = 3;

/// Reads whenever a plan asks, and goes on until a read agrees.
pub async fn run(replica: Arc<Replica>) -> Infallible {
    let check = &replica.live_check;
    loop {
        check.until_wanted().await;
        let mut failures = 0;
        let revision = loop {
            let revision = replica.stores().revision;
            if has_policies(&replica).await.unwrap_or(false) {
                break revision;
            }
            check.note_disagreement();
            failures += 1;
            if failures == FAILURES_TO_DISTRUST {
                tracing::warn!(
                    "a live read does not confirm the cached policies, so nothing is taken back until one does"
                );
                replica.update(|stores| stores.set_confirmed(false));
            }
            sleep(retry_after(failures)).await;
        };
        let waiting = check.note_agreement(revision);
        replica.update(|stores| stores.set_confirmed(true));
        if let Some(term) = replica.term() {
            waiting.iter().for_each(|node| term.trigger(&replica.stores(), node));
        }
    }
}

/// Fails unless the stores have the policies and this node just as they are now.
pub async fn confirm_node(replica: &Replica, name: &str) -> Result<(), ApiError> {
    let (has_policies, live) =
        tokio::try_join!(has_policies(replica), replica.api.get::<objects::Node>(name))?;
    // The store may have left others' annotations out.
    let gist = |node: &Node| (node.is_paused(), Node { annotations: Default::default(), ..node.clone() });
    let stored = replica.stores().nodes.get(name).map(|it| gist(&it.object.node));
    if has_policies && stored == live.map(|it| gist(&it.node)) {
        return Ok(());
    }
    Err(ApiError {
        kind: ErrorKind::Conflict,
        advice: "nothing is evicted until the watches have caught up".into(),
        detail: "a live read does not confirm the policies and the node".into(),
    })
}

async fn has_policies(replica: &Replica) -> Result<bool, ApiError> {
    let live = k8s::policies::read_live(&replica.api).await?;
    Ok(replica.stores().policies().has_specs_of(&live))
}

pub fn retry_after(failures: u32) -> Duration {
    backoff::exponential(failures, Duration::from_millis(200), Duration::from_secs(10))
}
