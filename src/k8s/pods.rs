//! Reading pods, a page at a time and cut down while they are parsed. Nothing keeps all of a cluster's pods.

use k8s_openapi::api::core::v1;
use kube::{
    Api, Resource,
    api::{ListParams, ObjectMeta},
};
use serde::Deserialize;

use super::{ApiClient, ApiError, objects::Conditions};
use crate::plan::{
    Name,
    pods::{self, Toleration},
};

const TASK: &str = "list pods";
/// To pick one node's pods, an API server may have to read all from etcd. Beyond this, one whole list is cheaper.
const MAX_LISTS_BY_NODE: usize = 3;

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = v1::Pod)]
#[serde(from = "FullPod")]
pub struct Pod {
    /// Only the name, namespace, labels and version.
    pub metadata: ObjectMeta,
    pub pod: pods::Pod,
}

#[derive(Deserialize)]
struct FullPod {
    metadata: Meta,
    spec: Spec,
    status: Option<Conditions>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    name: String,
    namespace: String,
    uid: String,
    resource_version: Option<String>,
    labels: Option<std::collections::BTreeMap<String, String>>,
    annotations: Annotations,
    owner_references: Vec<Owner>,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<String>,
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Name,
    tolerations: Vec<Toleration>,
}

impl From<FullPod> for Pod {
    fn from(FullPod { metadata, spec, status }: FullPod) -> Self {
        let Meta { name, namespace, uid, resource_version, labels, .. } = metadata;
        let mut owners = metadata.owner_references.into_iter();
        Self {
            pod: pods::Pod {
                namespace: namespace.clone(),
                name: name.clone(),
                uid,
                node: spec.node_name,
                tolerations: spec.tolerations,
                daemon_set: owners.find(|owner| owner.kind == "DaemonSet").map(|owner| owner.name),
                mirror: metadata.annotations.mirror.is_some(),
                finished: status
                    .as_ref()
                    .is_some_and(|it| matches!(it.phase.as_deref(), Some("Succeeded" | "Failed"))),
                terminating: metadata.deletion_timestamp.is_some(),
                ready: status.is_some_and(|status| status.pairs().get("Ready") == Some("True")),
            },
            metadata: ObjectMeta {
                name: Some(name),
                namespace: Some(namespace),
                labels,
                resource_version,
                ..ObjectMeta::default()
            },
        }
    }
}

/// Calls `each` for at least every pod on these nodes, as they are now.
pub async fn for_each_on(api: &ApiClient, nodes: &[Name], mut each: impl FnMut(Pod)) -> Result<(), ApiError> {
    let selectors = if nodes.len() <= MAX_LISTS_BY_NODE {
        nodes.iter().map(|node| format!("spec.nodeName={node}")).collect()
    } else {
        vec!["spec.nodeName!=".to_owned()]
    };
    for fields in selectors {
        let params = ListParams::default().fields(&fields);
        let result = api.for_each(Api::all(api.client.clone()), params, &mut each).await;
        api.log_outcome(TASK, &result);
        result?;
    }
    Ok(())
}

pub async fn for_each_in(api: &ApiClient, namespace: &str, each: impl FnMut(Pod)) -> Result<(), ApiError> {
    api.for_each(Api::namespaced(api.client.clone(), namespace), ListParams::default(), each).await
}

/// One node's pods from the API server's cache. That is indexed by node and so cheap, but may be a moment behind.
pub async fn list_cached(api: &ApiClient, node: &str) -> Result<Vec<pods::Pod>, ApiError> {
    let params = ListParams::default().fields(&format!("spec.nodeName={node}")).match_any();
    let list = api.call_and_log(TASK, Api::<Pod>::all(api.client.clone()).list(&params)).await?;
    Ok(list.into_iter().map(|pod| pod.pod).collect())
}
