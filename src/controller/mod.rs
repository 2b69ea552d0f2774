//! The controller: watches, the queue, the one Node writer, rollouts, status and the lease.

mod agents;
mod confirm;
mod engine;
mod events;
mod evict;
mod lease;
pub mod link;
mod nodes;
mod policies;
mod queue;
mod report;
mod rollouts;
mod state;
mod watch;
pub mod writer;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::ready, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, core::PartialObjectMeta, runtime::watcher::Config};
use tokio::sync::watch::{Sender, channel};
use tokio_util::sync::CancellationToken;

use self::{
    engine::{Engine, Input},
    lease::{Candidate, Mandate},
    link::Link,
    watch::{watch, watch_one},
};
use crate::{plan::Policies, policy::CRD_NAME, wire};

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
    link: Link,
    options: Options,
    published: Sender<Published>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let nodes = watch(&link, "nodes".into(), Api::all, Config::default());
    let policies = watch(&link, "nodetaintpolicies".into(), Api::all, Config::default());
    let crds = Api::<PartialObjectMeta<CustomResourceDefinition>>::all;
    let crd = watch_one(&link, "customresourcedefinitions".into(), crds, CRD_NAME);
    // A watch logs its own faults.
    let inputs = stream::select_all([
        nodes.filter_map(|event| ready(event.ok())).map(|event| Input::Node(Box::new(event))).boxed(),
        policies.filter_map(|event| ready(event.ok())).map(|event| Input::Policy(Box::new(event))).boxed(),
        crd.filter_map(|crd| ready(crd.ok()))
            .map(|crd| Input::Crd(crd.and_then(|crd| wire::lasting_uid(crd.metadata))))
            .boxed(),
    ]);

    let (mandate, mandates) = channel(if options.lease.is_some() { Mandate::None } else { Mandate::Always });
    let resign = CancellationToken::new();
    let election = match &options.lease {
        Some((namespace, name)) => {
            let (candidate, synced) = (Candidate::new(&link, namespace, name)?, published.subscribe());
            Some(tokio::spawn(candidate.run(mandate, move || synced.borrow().is_some(), resign.clone())))
        }
        None => None,
    };
    let result = Engine::new(link, &options, mandates, published)?.run(inputs.boxed(), stop).await;
    resign.cancel();
    if let Some(election) = election {
        election.await?;
    }
    result
}
