//! The ConfigMap that holds the hold's ledger and settings.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, PostParams},
};

use super::{ApiClient, ApiError, FIELD_MANAGER, read::missing_as_none};
use crate::rollout::StoredLedger;

pub const NAME: &str = "taintkeeper-ledger";
/// The chart sets this annotation to its `startupTaints.daemonSetNamespaces`, so that `plan` can warn of a missing one.
const DAEMON_SET_NAMESPACES: &str = "taintkeeper.dev/daemon-set-namespaces";
/// A form that an earlier release could misread must go under another key.
const KEY: &str = "v1.json";
/// The annotation that has the chart's `rollouts.enabled`.
const ROLLOUTS: &str = "taintkeeper.dev/rollouts-enabled";

pub async fn load(api: &ApiClient, namespace: &str) -> Result<StoredLedger, ApiError> {
    let task = task(namespace);
    let result = missing_as_none(api.call(&task, config_maps(api, namespace).get(NAME)).await);
    api.log_outcome(&task, &result);
    let Some(found) = result? else { return Ok(StoredLedger::default()) };
    Ok(parse(&found).unwrap_or_else(|error| {
        tracing::warn!(namespace, name = NAME, %error, "the ledger is damaged, so it starts again from nothing");
        StoredLedger::default()
    }))
}

/// The write names the version read, so a late one from an earlier leader cannot replace it.
pub async fn save(api: &ApiClient, namespace: &str, ledger: &StoredLedger) -> Result<(), ApiError> {
    let (task, config_maps) = (task(namespace), config_maps(api, namespace));
    let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
    let write = async {
        let found = missing_as_none(api.call(&task, config_maps.get(NAME)).await)?;
        let is_missing = found.is_none();
        let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
        let mut object = found.unwrap_or(ConfigMap { metadata, ..ConfigMap::default() });
        object.data.get_or_insert_default().insert(KEY.into(), serde_json::json!(ledger).to_string());
        // The chart makes it, and gives no right to create one. A controller that is run by hand may have that.
        if is_missing {
            api.call(&task, config_maps.create(&params, &object)).await
        } else {
            api.call(&task, config_maps.replace(NAME, &params, &object)).await
        }
    };
    let result = write.await;
    api.log_outcome(&task, &result);
    result.map(drop)
}

/// Every ledger in the cluster, with its namespace. There should be one.
pub async fn find_all(api: &ApiClient) -> Result<Vec<(String, serde_json::Result<StoredLedger>)>, ApiError> {
    let found = api.list_named::<ConfigMap>(NAME).await?;
    Ok(found.iter().map(|object| (object.namespace().unwrap_or_default(), parse(object))).collect())
}

/// The namespaces in which the chart lets the controller read DaemonSets, if there is one ledger and it tells.
pub async fn daemon_set_namespaces(api: &ApiClient) -> Option<Vec<String>> {
    let [ledger] = &api.list_named::<ConfigMap>(NAME).await.ok()?[..] else { return None };
    Some(ledger.annotations().get(DAEMON_SET_NAMESPACES)?.split(',').map(Into::into).collect())
}

fn parse(object: &ConfigMap) -> serde_json::Result<StoredLedger> {
    let text = object.data.as_ref().and_then(|data| data.get(KEY)).map_or("{}", String::as_str);
    let pods_forbidden = object.annotations().get(ROLLOUTS).is_some_and(|value| value == "false");
    Ok(StoredLedger { pods_forbidden, ..serde_json::from_str(text)? })
}

fn config_maps(api: &ApiClient, namespace: &str) -> Api<ConfigMap> {
    Api::namespaced(api.client.clone(), namespace)
}

fn task(namespace: &str) -> String {
    format!("get and update configmap {namespace}/{NAME}, which the chart creates")
}
