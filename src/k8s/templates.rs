//! The pod templates of Deployments, StatefulSets and CronJobs, which tell of workloads that run no pod just now.

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::CronJob,
    core::v1::{PodSpec, PodTemplateSpec},
};
use kube::{Api, ResourceExt, api::ListParams};

use super::{ApiClient, ApiError, read::Object};

/// Calls `each` with a name such as `Deployment shop/web`, and that workload's pod.
pub async fn for_each(api: &ApiClient, mut each: impl FnMut(String, PodSpec)) -> Result<(), ApiError> {
    of_kind(api, |it: Deployment| Some(it.spec?.template), &mut each).await?;
    of_kind(api, |it: StatefulSet| Some(it.spec?.template), &mut each).await?;
    of_kind(api, |it: CronJob| Some(it.spec?.job_template.spec?.template), &mut each).await
}

async fn of_kind<K: Object>(
    api: &ApiClient,
    template: impl Fn(K) -> Option<PodTemplateSpec>,
    each: &mut impl FnMut(String, PodSpec),
) -> Result<(), ApiError> {
    let note = |object: K| {
        let name =
            format!("{} {}/{}", K::kind(&()), object.namespace().unwrap_or_default(), object.name_any());
        if let Some(pod) = template(object).and_then(|template| template.spec) {
            each(name, pod);
        }
    };
    api.for_each(Api::all(api.client.clone()), ListParams::default(), note).await
}
