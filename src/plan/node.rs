//! As much of a Node as the planner reads.

use serde::{Deserialize, Serialize};

use super::{Change, Entry, Kind, Pairs};
use crate::policy::{Effect, PAUSED};

/// Two equal values get the same plan, so nothing that a heartbeat changes belongs here.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: super::Name,
    pub labels: Pairs,
    pub annotations: Pairs,
    pub taints: Box<[NodeTaint]>,
    /// The status of each condition, by type.
    pub conditions: Pairs,
}

/// A taint as it is stored. Any write replaces the whole list, so this keeps every field, known or not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeTaint {
    pub key: Box<str>,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub value: Box<str>,
    pub effect: Box<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Box<str>>,
    #[serde(flatten)]
    pub rest: std::collections::BTreeMap<String, serde_json::Value>,
}

impl NodeTaint {
    fn is(&self, key: &str, effect: Effect) -> bool {
        *self.key == *key && *self.effect == *effect.as_str()
    }
}

impl Node {
    pub fn value(&self, entry: &Entry) -> Option<&str> {
        match entry.kind {
            Kind::Taint(effect) => self.taints.iter().find(|t| t.is(&entry.key, effect)).map(|t| &*t.value),
            Kind::Label => self.labels.get(&entry.key),
            Kind::Annotation => self.annotations.get(&entry.key),
        }
    }

    pub fn is_paused(&self) -> bool {
        self.annotations.get(PAUSED) == Some("true")
    }

    /// The whole list of taints after `changes`, or `None` if they touch no taint. Other taints keep their order
    /// and times, and a new value goes in the old one's place. `now` dates the `NoExecute` taints that are set.
    pub fn taints_after(&self, changes: &[Change], now: Option<&str>) -> Option<Vec<NodeTaint>> {
        let mut result = None;
        for change in changes {
            let Kind::Taint(effect) = change.entry.kind else { continue };
            let taints = result.get_or_insert_with(|| self.taints.to_vec());
            let new = change.after.as_deref().map(|value| NodeTaint {
                key: change.entry.key.as_str().into(),
                value: value.into(),
                effect: effect.as_str().into(),
                time_added: now.filter(|_| effect == Effect::NoExecute).map(Into::into),
                ..NodeTaint::default()
            });
            match taints.iter().position(|taint| taint.is(&change.entry.key, effect)) {
                Some(i) => drop(taints.splice(i..=i, new)),
                None => taints.extend(new),
            }
        }
        result
    }
}
