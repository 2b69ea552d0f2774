//! The controller. Start reading at [`reconcile`].
//!
//! ```text
//! every replica   watches ─▶ stores ─▶ webhook, metrics
//!                               │ the nodes that need work
//! leader's term              triggers ─▶ kube-runtime ─▶ reconcile = gather ▶ plan ▶ check ▶ patch
//!                               ▲                                     ▲
//!                               └────────────── drains ─── phases ────┘
//! ```

mod backoff;
mod catch_up;
mod check_log;
mod drains;
mod leader;
mod live_check;
mod live_read;
mod options;
mod reconcile;
mod replica;
mod report;
mod status_timer;
mod status_writer;
mod stores;
mod term;
#[cfg(test)]
mod tests;
mod triggers;
mod write_log;

use std::sync::Arc;

use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

pub use self::options::Options;
use self::replica::Replica;
use crate::{
    k8s::{
        ApiClient,
        lease::{LeaderElector, Leadership},
    },
    plan::Policies,
};

/// Runs until `stop`. `published` gets the current policies, from when the stores have synced.
pub async fn run(
    api: ApiClient,
    options: Options,
    published: watch::Sender<Option<Arc<Policies>>>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let mut elector = match &options.lease {
        Some(name) => Some(LeaderElector::new(&api, &options.namespace, name)?),
        None => None,
    };
    let mut synced = published.subscribe();
    let replica = Arc::new(Replica::new(api, options, published));
    // These run on every replica. They are tasks of their own, so that a heartbeat does not wake the reconciler.
    let mut tasks = JoinSet::new();
    tasks.spawn(replica.clone().feed_stores(replica.open_watches()?));
    tasks.spawn(live_read::run(replica.clone()));

    let work = async {
        // An unsynced store reads as an empty cluster, so a replica does not even stand for election before this.
        if stop.run_until_cancelled(synced.wait_for(Option::is_some)).await.is_none() {
            return;
        }
        let Some(elector) = &mut elector else {
            let (_unchanging, leadership) = watch::channel(Leadership::Unelected);
            return leader::run(&replica, leadership, &stop).await;
        };
        let (announce, leadership) = watch::channel(Leadership::Follower);
        tokio::select! {
            () = leader::run(&replica, leadership, &stop) => {}
            never = elector.campaign(&announce) => match never {},
        }
    };
    let result = tokio::select! {
        () = work => Ok(()),
        Some(Err(panic)) = tasks.join_next() => Err(panic.into()),
    };
    if let Some(elector) = elector {
        elector.resign().await;
    }
    result
}
