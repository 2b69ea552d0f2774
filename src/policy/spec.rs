//! What a policy declares. The doc comments here are the text of `kubectl explain`.
//!
//! Nothing inside a list has a default and no empty list is written, because GitOps tools would show either as a
//! difference that never goes.

use std::{collections::BTreeMap, fmt};

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NodeSelector, Rollout, Status, grammar::*, rules};

/// Which nodes the policy selects, and what it keeps on and off them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[allow(clippy::duplicated_attributes, reason = "each printer column has a type of its own")]
#[kube(
    group = "taintkeeper.dev",
    version = "v1alpha1",
    kind = "NodeTaintPolicy",
    plural = "nodetaintpolicies",
    shortname = "ntp",
    status = "Status",
    doc = "Keeps taints, labels and annotations on a group of nodes: as they join, as the policy changes, and when someone edits a node by hand. The annotation taintkeeper.dev/paused: \"true\" freezes it.",
    printcolumn(name = "Selected", type_ = "integer", json_path = ".status.selectedNodes"),
    printcolumn(name = "Synced", type_ = "integer", json_path = ".status.syncedNodes"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Priority", type_ = "integer", json_path = ".spec.priority", priority = 1),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message",
        priority = 1
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules::spec()))]
pub struct Spec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<NodeSelector>,

    /// Selects nodes with any of these names. `*` is a wildcard, so ["*"] is all nodes. With nodeSelector, both
    /// must hold. At most 512.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NODE_NAMES), with = "Vec<NamePattern>")]
    pub node_names: Vec<String>,

    /// Taints to keep on the selected nodes. At most 64, each with its own key and effect.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_TAINTS))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key", "effect"]))]
    pub taints: Vec<Taint>,

    /// Taints that admission puts on once, as a node joins. A running node never gets one, except in place of
    /// a taint that waited for a label which this policy selects by. At most 64.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_TAINTS))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key", "effect"]))]
    pub startup_taints: Vec<StartupTaint>,

    /// Labels to keep on the selected nodes. At most 128.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = MAX_LABELS,
        "additionalProperties" = rules::label_value_schema(),
        "x-kubernetes-validations" = rules::label_keys(),
    ))]
    pub labels: BTreeMap<String, String>,

    /// Annotations to keep on the selected nodes. At most 32, of 2048 characters each.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = MAX_ANNOTATIONS,
        "additionalProperties" = rules::annotation_value_schema(),
        "x-kubernetes-validations" = rules::annotation_keys(),
    ))]
    pub annotations: BTreeMap<String, String>,

    #[serde(default, skip_serializing_if = "is_default")]
    pub remove: Remove,

    /// Where policies disagree on an entry, the higher priority wins, then the name that sorts first.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = i32::MIN, max = i32::MAX), extend("default" = 0))]
    pub priority: i32,

    /// Enforce changes nodes. Audit changes nothing, and reports in status what differs.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = "Enforce"))]
    pub mode: Mode,

    /// What deleting the policy does. Restore takes back what the policy did. Retain leaves it on the nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = "Restore"))]
    pub deletion_policy: DeletionPolicy,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
}

/// A taint. Its key and effect identify it on a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    /// The taint's key, such as `dedicated` or `nvidia.com/gpu`.
    #[schemars(with = "TaintKey")]
    pub key: String,

    /// The taint's value. Leaving it out is the same as "".
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(with = "TaintValue")]
    pub value: String,

    pub effect: Effect,
}

/// A taint that keeps pods off a new node until an agent is ready there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StartupTaint {
    /// The taint's key, such as `node.cilium.io/agent-not-ready`.
    #[schemars(with = "TaintKey")]
    pub key: String,

    /// The taint's value. Leaving it out is the same as "".
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(with = "TaintValue")]
    pub value: String,

    pub effect: Effect,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Until>,
}

/// When taintkeeper takes the taint off, whoever put it on. Leave it out if the agent does that itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules::until()))]
pub struct Until {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub daemon_set: Option<DaemonSetRef>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_condition: Option<NodeCondition>,

    /// Waits until the node has a label with this key that taintkeeper did not set. The write that takes the taint
    /// off also puts on the taints of the policies that select the node by that label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "AnyKey")]
    pub label: Option<String>,
}

/// Waits until this DaemonSet has a Ready pod on the node. That pod must tolerate the taint.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct DaemonSetRef {
    /// The DaemonSet's namespace.
    #[schemars(length(max = MAX_VALUE), extend("x-kubernetes-validations" = rules::text(&OBJECT_NAME)))]
    pub namespace: String,

    /// The DaemonSet's name.
    #[schemars(length(max = MAX_NAME), extend("x-kubernetes-validations" = rules::text(&OBJECT_NAME)))]
    pub name: String,
}

/// Waits until the node reports this condition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeCondition {
    /// The condition's type, such as `Ready`.
    #[serde(rename = "type")]
    #[schemars(length(max = MAX_KEY), extend("x-kubernetes-validations" = rules::key()))]
    pub type_: String,

    /// The status that it must have. YAML needs quotes around "True" and "False".
    pub status: ConditionStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

/// What to keep off the selected nodes, whoever put it there. A removal is never undone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Remove {
    /// Taints to keep off, whatever their value. At most 64.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_TAINTS))]
    pub taints: Vec<RemovedTaint>,

    /// Keys of labels to keep off. At most 128.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_LABELS), with = "Vec<LabelKey>")]
    pub labels: Vec<String>,
}

/// A taint to keep off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RemovedTaint {
    /// The taint's key.
    #[schemars(with = "TaintKey")]
    pub key: String,

    /// The effect to remove. Leave it out to remove every effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
}

/// What happens to pods that do not tolerate the taint. NoSchedule keeps new ones off, PreferNoSchedule steers
/// them away, and NoExecute also evicts the running ones, ignoring disruption budgets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("maxLength" = 16))]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Enforce,
    Audit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Restore,
    Retain,
}

/// Names the schema of a kind of string.
macro_rules! string_schema {
    ($name:ident, $max:expr, $rules:expr) => {
        struct $name;

        impl JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "maxLength": $max, "x-kubernetes-validations": $rules})
            }
        }
    };
}

string_schema!(TaintKey, MAX_KEY, rules::taint_key());
string_schema!(TaintValue, MAX_VALUE, rules::text(&VALUE));
string_schema!(AnyKey, MAX_KEY, rules::key());
string_schema!(LabelKey, MAX_KEY, rules::label_key());
string_schema!(NamePattern, MAX_NAME, rules::text(&NAME_PATTERN));

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Effect {
    pub const ALL: [Self; 3] = [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|effect| effect.as_str() == text)
    }
}

impl From<Taint> for StartupTaint {
    fn from(Taint { key, value, effect }: Taint) -> Self {
        Self { key, value, effect, until: None }
    }
}

impl RemovedTaint {
    pub fn effects(&self) -> impl Iterator<Item = Effect> {
        Effect::ALL.into_iter().filter(|effect| self.effect.is_none_or(|only| only == *effect))
    }
}

impl ConditionStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

impl fmt::Display for DaemonSetRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl fmt::Display for Until {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(set) = &self.daemon_set {
            write!(f, "a Ready pod of DaemonSet {set}")?;
        }
        if let Some(NodeCondition { type_, status }) = &self.node_condition {
            write!(f, "node condition {type_}={}", status.as_str())?;
        }
        if let Some(key) = &self.label {
            write!(f, "label {key}")?;
        }
        Ok(())
    }
}
