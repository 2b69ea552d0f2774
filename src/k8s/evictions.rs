//! The only code that evicts pods.

use k8s_openapi::api::core::v1;
use kube::{
    Api,
    api::{DeleteParams, EvictParams, PostParams, Preconditions},
};

use super::{ApiClient, ApiError, ErrorKind};
use crate::plan::pods::Pod;

pub enum Eviction {
    Allowed,
    /// The pod is gone, or another pod has its name.
    Gone,
    /// A disruption budget or a webhook said no.
    Refused(String),
    /// There was no answer, or the API server could not give one. The pod may have been evicted all the same.
    Failed(ApiError),
}

pub async fn evict(api: &ApiClient, pod: &Pod) -> Eviction {
    let eviction = send(api, pod, false).await;
    let label = match eviction {
        Eviction::Allowed => "ok",
        Eviction::Gone => "gone",
        Eviction::Refused(_) => "refused",
        Eviction::Failed(_) => "error",
    };
    api.metrics.evictions.get_or_create(&[("result", label.into())]).inc();
    eviction
}

/// Asks whether the eviction would be allowed, and changes nothing.
pub async fn dry_run(api: &ApiClient, pod: &Pod) -> Eviction {
    send(api, pod, true).await
}

async fn send(api: &ApiClient, pod: &Pod, dry_run: bool) -> Eviction {
    let preconditions = Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
    let params = EvictParams {
        delete_options: Some(DeleteParams { dry_run, preconditions, ..DeleteParams::default() }),
        post_options: PostParams { dry_run, field_manager: None },
    };
    let pods = Api::<v1::Pod>::namespaced(api.eviction_client.clone(), &pod.namespace);
    let Err(cause) = pods.evict(&pod.name, &params).await else { return Eviction::Allowed };
    let error = ApiError::new("create pods/eviction", &api.server, &cause);
    let kube::Error::Api(status) = cause else { return Eviction::Failed(error) };
    // A 429 is a refusal only if it names a budget or a webhook. An API server that is overloaded names neither.
    let is_denied = status.message.contains(" denied ");
    match (error.kind, status.details.and_then(|details| details.causes.into_iter().next())) {
        (ErrorKind::NotFound | ErrorKind::Conflict, _) => Eviction::Gone,
        (_, Some(cause)) if status.code == 429 => Eviction::Refused(cause.message),
        (_, None) if status.code == 429 && !is_denied => {
            api.pause_as_eviction_asked();
            Eviction::Failed(error)
        }
        // A pod that has two budgets gets a 500, as does one whose webhook is down.
        _ if status.code > 500 || status.code == 401 => Eviction::Failed(error),
        _ => Eviction::Refused(error.detail),
    }
}
