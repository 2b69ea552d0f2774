//! The only code that writes Nodes.
//!
//! A write is one strategic merge patch that carries the version read. `spec.taints` has no merge key, so the patch
//! replaces the list. A key that begins with `$` would be a directive, and neither a policy nor the record can hold one.
//! docs/architecture.md says why no other kind of patch will do.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::core::v1::Node,
    apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry},
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::link;
use crate::{
    plan::{self, Change, Entry, Kind, Name, Plan},
    policy::RECORD,
};

pub const FIELD_MANAGER: &str = "taintkeeper";

pub struct Write {
    pub node: Name,
    pub uid: Box<str>,
    pub version: Box<str>,
    pub plan: Plan,
    patch: Value,
}

pub enum Outcome {
    Written,
    /// The node changed after it was read.
    Conflict,
    Gone,
    Refused(String),
    Failed(String),
}

impl Outcome {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Written => "ok",
            Self::Conflict => "conflict",
            Self::Gone => "gone",
            Self::Refused(_) => "refused",
            Self::Failed(_) => "error",
        }
    }
}

impl Write {
    pub fn new(node: &plan::Node, uid: &str, version: &str, plan: Plan) -> Self {
        let mut patch = json!({"metadata": {"resourceVersion": version}});
        for change in &plan.changes {
            let map = match change.entry.kind {
                Kind::Taint(_) => continue,
                Kind::Label => "labels",
                Kind::Annotation => "annotations",
            };
            patch["metadata"][map][&change.entry.key] = json!(change.after);
        }
        if let Some(record) = &plan.record {
            patch["metadata"]["annotations"][RECORD] = json!(record);
        }
        let now = format!("{:.0}", jiff::Timestamp::now());
        if let Some(taints) = node.taints_after(&plan.changes, Some(&now)) {
            patch["spec"]["taints"] = json!(taints);
        }
        Self { node: node.name.clone(), uid: uid.into(), version: version.into(), plan, patch }
    }

    pub async fn send(&self, client: Client) -> Outcome {
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        let patch = Patch::Strategic(&self.patch);
        // Asking for the metadata alone spares both sides the rest of the Node.
        match Api::<Node>::all(client).patch_metadata(&self.node, &params, &patch).await {
            Ok(node) if node.metadata.resource_version.as_deref() == Some(&self.version) => Outcome::Refused(
                "the patch was accepted but changed nothing; look for a mutating webhook on Nodes".into(),
            ),
            Ok(_) => Outcome::Written,
            Err(kube::Error::Api(status)) if status.code == 409 && status.reason == "Conflict" => {
                Outcome::Conflict
            }
            Err(kube::Error::Api(status)) if status.code == 404 && status.reason == "NotFound" => {
                Outcome::Gone
            }
            Err(error) => match link::code(&error) {
                None | Some(401 | 408 | 429 | 500..) => Outcome::Failed(link::detail(&error)),
                Some(_) => Outcome::Refused(link::detail(&error)),
            },
        }
    }

    /// Names the writer whose change this write undoes. It must be asked first, since the write takes the field over.
    pub async fn rival(&self, client: Client) -> Option<String> {
        let nodes = Api::<Node>::all(client);
        // The name is not worth letting the plan grow old.
        let node = timeout(link::FRESH / 2, nodes.get_metadata(&self.node)).await.ok()?.ok()?;
        let mut others = node.metadata.managed_fields?;
        others.retain(|entry| entry.manager.as_deref() != Some(FIELD_MANAGER));
        let owns = |manager: &ManagedFieldsEntry| self.plan.changes.iter().any(|it| owns(manager, &it.entry));
        let likeliest =
            others.iter().max_by_key(|entry| (owns(entry), entry.subresource.is_none(), &entry.time))?;
        let manager = likeliest.manager.as_ref()?;
        // Whoever only deletes a field owns nothing afterwards.
        Some(if owns(likeliest) {
            format!("field manager {manager:?}")
        } else {
            format!("a writer that left no trace (the node's latest field manager is {manager:?})")
        })
    }

    /// Logs the one line for a write that succeeded, and returns the text of its Event.
    pub fn announce(&self) -> String {
        let changes = &self.plan.changes;
        let side = |value: fn(&Change) -> &Option<String>| {
            join(changes.iter().map(|change| change.entry.describe(value(change).as_deref())))
        };
        let policy =
            join(self.plan.standings.iter().filter(|(_, standing)| standing.pending).map(|(name, _)| name));
        let why = match changes.iter().map(|change| change.why).collect::<BTreeSet<_>>() {
            whys if whys.is_empty() => "only the record changed".into(),
            whys => join(whys),
        };
        let (before, after) = (side(|change| &change.before), side(|change| &change.after));
        tracing::info!(node = &*self.node, policy, before, after, why, "updated node");

        let sentence = |Change { entry, before, after, policy, why }: &Change| {
            let what = match (before, after) {
                (Some(before), Some(after)) => {
                    format!("changed {} to {}", entry.describe(Some(before)), entry.spell(after))
                }
                (None, _) => format!("added {}", entry.describe(after.as_deref())),
                (_, None) => format!("removed {}", entry.describe(before.as_deref())),
            };
            format!("{what} (policy {policy}: {why})")
        };
        changes.iter().map(sentence).collect::<Vec<_>>().join("; ")
    }
}

/// Whether this field manager was the last to set the entry or, for a taint, any taint.
pub fn owns(manager: &ManagedFieldsEntry, entry: &Entry) -> bool {
    let Some(FieldsV1(fields)) = &manager.fields_v1 else { return false };
    let key = format!("f:{}", entry.key);
    let field = match entry.kind {
        Kind::Taint(_) => &fields["f:spec"]["f:taints"],
        Kind::Label => &fields["f:metadata"]["f:labels"][key],
        Kind::Annotation => &fields["f:metadata"]["f:annotations"][key],
    };
    !field.is_null()
}

fn join(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
