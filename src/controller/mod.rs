//! The controller: watches, the queue, the one Node writer, rollouts, status and the lease.

mod confirm;
mod daemon_sets;
mod engine;
mod nodes;
mod policies;
mod queue;
mod report;
mod restraint;
mod rollouts;
mod roster;
mod state;
#[cfg(test)]
mod time_tests;
mod write_log;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::PartialObjectMeta;
use tokio::sync::watch::{Sender, channel};
use tokio_util::sync::CancellationToken;

use self::engine::{Engine, Input};
use crate::{
    k8s::{
        ApiClient,
        lease::{LeaderElector, Leadership},
        objects,
        watch::{Target, watch, watch_one},
    },
    plan::Policies,
    policy::CRD_NAME,
};

pub struct Options {
    pub orphan_grace: Duration,
    pub stuck_after: Duration,
    /// The namespace and name of the Lease, if there is an election.
    pub lease: Option<(String, String)>,
}

/// The current policies, once the caches have synced.
pub type Published = Option<Arc<Policies>>;

/// Runs until `stop`.
pub async fn run(
    link: ApiClient,
    options: Options,
    published: Sender<Published>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let nodes = watch(&link, Target::all("nodes"))?.events;
    let policies = watch(&link, Target::all("nodetaintpolicies"))?.events;
    let crds = Target::<PartialObjectMeta<CustomResourceDefinition>>::all("customresourcedefinitions");
    let crd = watch_one(&link, crds, CRD_NAME)?.events;
    let inputs = stream::select_all([
        nodes.map(|event| Input::Node(Box::new(event))).boxed(),
        policies.map(|event| Input::Policy(Box::new(event))).boxed(),
        crd.map(|crd| Input::Crd(crd.and_then(|crd| objects::lasting_uid(crd.metadata)))).boxed(),
    ]);

    let (mandate, mandates) =
        channel(if options.lease.is_some() { Leadership::Follower } else { Leadership::Unelected });
    let resign = CancellationToken::new();
    let election = match &options.lease {
        Some((namespace, name)) => {
            let (mut elector, mut synced) =
                (LeaderElector::new(&link, namespace, name)?, published.subscribe());
            let resign = resign.clone();
            Some(tokio::spawn(async move {
                let campaign = async {
                    let _ = synced.wait_for(Option::is_some).await;
                    elector.campaign(&mandate).await
                };
                resign.run_until_cancelled(campaign).await;
                elector.resign().await;
            }))
        }
        None => None,
    };
    let result = Engine::new(link, &options, mandates, published).run(inputs.boxed(), stop).await;
    resign.cancel();
    if let Some(election) = election {
        election.await?;
    }
    result
}
