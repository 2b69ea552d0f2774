//! The annotations that pause a policy or, on the CRD, all of them.

use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{ApiClient, ApiError, objects::StoredPolicy};
use crate::policy::{LIFTED, PAUSE_REASON, PAUSED};

pub enum Pause<'a> {
    On {
        /// Without one, an earlier reason stays.
        reason: Option<&'a str>,
        is_lifted: bool,
    },
    Off,
}

pub async fn set(api: &ApiClient, policy: &str, pause: &Pause<'_>) -> Result<(), ApiError> {
    let (policies, (params, patch)) = (Api::<StoredPolicy>::all(api.client.clone()), patch(pause));
    api.call("patch nodetaintpolicies", policies.patch_metadata(policy, &params, &patch)).await.map(drop)
}

pub(super) fn patch(pause: &Pause<'_>) -> (PatchParams, Patch<Value>) {
    let mut annotations = json!({PAUSED: null, LIFTED: null});
    match pause {
        Pause::On { reason, is_lifted } => {
            annotations[PAUSED] = json!("true");
            annotations[LIFTED] = json!(is_lifted.then_some("true"));
            if let Some(reason) = reason {
                annotations[PAUSE_REASON] = json!(reason);
            }
        }
        Pause::Off => annotations[PAUSE_REASON] = Value::Null,
    }
    // Flux takes off what kubectl has added, but leaves the fields of this manager.
    let params = PatchParams { field_manager: Some("flux-client-side-apply".into()), ..Default::default() };
    (params, Patch::Merge(json!({"metadata": {"annotations": annotations}})))
}
