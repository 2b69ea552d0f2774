//! The CRD, as far as it bears on policies: whether it is there, and whether it pauses them all.
//!
//! `pause --all` is stored twice. The annotation is for people, who may also set it by hand. A condition in the CRD's
//! status outlasts `kubectl replace`, which drops every annotation that the file lacks.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionStatus,
};
use kube::{
    Api, Resource,
    api::{ObjectMeta, Patch, PatchParams},
};
use serde::Deserialize;
use serde_json::json;

use super::{
    ApiClient, ApiError, FIELD_MANAGER,
    pause::{self, Pause},
};
use crate::{
    clock,
    policy::{self, CRD_NAME},
};

const CONDITION: &str = "TaintkeeperPaused";

/// It leaves out the schema, which is nearly all of it.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = CustomResourceDefinition)]
pub struct Crd {
    metadata: ObjectMeta,
    status: Option<CustomResourceDefinitionStatus>,
}

#[derive(Clone, Debug, Default)]
pub struct CrdState {
    /// It is nothing while the CRD is missing or being deleted.
    pub uid: Option<String>,
    /// Why every policy is paused, if they are.
    pub paused_all: Option<String>,
}

impl Crd {
    pub fn state(self) -> CrdState {
        CrdState {
            paused_all: policy::pause_reason(&self.metadata).or(self.pause_in_status()),
            uid: self.metadata.uid.filter(|_| self.metadata.deletion_timestamp.is_none()),
        }
    }

    fn pause_in_status(&self) -> Option<String> {
        let mut conditions = self.status.as_ref()?.conditions.iter().flatten();
        let paused = conditions.find(|it| it.type_ == CONDITION && it.status == "True")?;
        Some(paused.message.clone().unwrap_or_default())
    }
}

pub async fn read(api: &ApiClient) -> Result<CrdState, ApiError> {
    Ok(api.get::<Crd>(CRD_NAME).await?.map(Crd::state).unwrap_or_default())
}

/// Sets or removes the annotation. That is a whole pause, until the CRD is replaced.
pub async fn annotate(api: &ApiClient, pause: &Pause<'_>) -> Result<Crd, ApiError> {
    let (crds, (params, patch)) = (Api::<Crd>::all(api.client.clone()), pause::patch(pause));
    api.call("patch customresourcedefinitions", crds.patch(CRD_NAME, &params, &patch)).await
}

/// Makes the condition say what the annotation of this version does.
pub async fn copy_pause_to_status(api: &ApiClient, crd: &Crd) -> Result<(), ApiError> {
    let (annotated, stored) = (policy::pause_reason(&crd.metadata), crd.pause_in_status());
    let (status, reason) = match &annotated {
        _ if annotated == stored => return Ok(()),
        // After a replace, only the condition has the reason that was first given.
        Some(reason) if reason.is_empty() && stored.is_some() => return Ok(()),
        Some(_) => ("True", "Paused"),
        None => ("False", "Resumed"),
    };
    let condition = json!({
        "type": CONDITION,
        "status": status,
        "reason": reason,
        "message": annotated.unwrap_or_default(),
        "lastTransitionTime": format!("{:.0}", clock::now()),
    });
    let patch = Patch::Apply(json!({
        "apiVersion": Crd::api_version(&()),
        "kind": Crd::kind(&()),
        "status": {"conditions": [condition]},
    }));
    let (crds, params) = (Api::<Crd>::all(api.client.clone()), PatchParams::apply(FIELD_MANAGER).force());
    api.call("patch customresourcedefinitions/status", crds.patch_status(CRD_NAME, &params, &patch))
        .await
        .map(drop)
}
