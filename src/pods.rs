//! Reading pods, a page at a time and cut down while they are parsed. Nothing keeps all of a cluster's pods.

use k8s_openapi::api::core::v1;
use kube::{
    Api, Client, Resource,
    api::{ListParams, ObjectMeta},
};
use serde::Deserialize;

use crate::{
    plan::{
        Name,
        pods::{self, Toleration},
    },
    wire::Conditions,
};

const PAGE_SIZE: u32 = 250;
/// To pick one node's pods, an API server may have to read all from etcd. Beyond this, one whole list is cheaper.
const FEW_NODES: usize = 3;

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
pub async fn scan(client: Client, nodes: &[Name], mut each: impl FnMut(Pod)) -> kube::Result<()> {
    let selectors = match nodes.len() {
        0..=FEW_NODES => nodes.iter().map(|node| format!("spec.nodeName={node}")).collect(),
        _ => vec!["spec.nodeName!=".to_owned()],
    };
    for fields in selectors {
        pages(&Api::all(client.clone()), ListParams::default().fields(&fields), &mut each).await?;
    }
    Ok(())
}

/// One node's pods from the API server's cache, which is cheap but may be behind.
pub async fn glance(client: Client, node: &Name) -> kube::Result<Vec<pods::Pod>> {
    let params = ListParams::default().fields(&format!("spec.nodeName={node}")).match_any();
    Ok(Api::<Pod>::all(client).list(&params).await?.into_iter().map(|pod| pod.pod).collect())
}

/// Calls `each` for every object of a list.
pub async fn pages<K>(api: &Api<K>, params: ListParams, mut each: impl FnMut(K)) -> kube::Result<()>
where
    K: Clone + std::fmt::Debug + serde::de::DeserializeOwned,
{
    let mut params = params.limit(PAGE_SIZE);
    loop {
        let page = api.list(&params).await?;
        page.items.into_iter().for_each(&mut each);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
