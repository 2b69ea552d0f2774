//! As much of a Node as the planner reads.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Change, Entry, Kind, NodeStatus, Pairs, Plan, pods::NoExecuteTaint};
use crate::policy::{Effect, PAUSED, RECORD, SEAL, means_paused};

/// Two equal values get the same plan, so nothing that a heartbeat changes belongs here.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: super::Name,
    pub labels: Pairs,
    pub annotations: Pairs,
    pub taints: Arc<[NodeTaint]>,
    pub created: Option<Timestamp>,
    pub status: NodeStatus,
}

/// A taint as it is stored. Any write replaces the whole list, so this keeps every field, known or not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeTaint {
    pub key: Box<str>,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub value: Box<str>,
    pub effect: Box<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Box<str>>,
    #[serde(flatten)]
    pub rest: BTreeMap<String, serde_json::Value>,
}

impl std::fmt::Display for NodeTaint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}{}{}:{}",
            self.key,
            if self.value.is_empty() { "" } else { "=" },
            self.value,
            self.effect
        )
    }
}

impl NodeTaint {
    /// Whether it keeps off every new pod that does not tolerate it.
    pub fn repels(&self) -> bool {
        *self.effect != *Effect::PreferNoSchedule.as_str()
    }

    /// The taint as pods are tested against it, if it can evict any.
    pub fn as_no_execute(&self) -> Option<NoExecuteTaint> {
        let is_no_execute = *self.effect == *Effect::NoExecute.as_str();
        is_no_execute.then(|| NoExecuteTaint { key: self.key.to_string(), value: self.value.to_string() })
    }

    pub fn is_entry(&self, entry: &Entry) -> bool {
        matches!(entry.kind, Kind::Taint(effect) if self.is(&entry.key, effect))
    }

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
        self.annotations.get(PAUSED).is_some_and(means_paused)
    }

    pub fn is_sealed(&self) -> bool {
        self.taints.iter().any(|taint| taint.is(SEAL, Effect::NoSchedule))
    }

    /// The node once the plan is carried out.
    pub fn after(&self, plan: &Plan) -> Self {
        if !plan.needs_write() {
            return self.clone();
        }
        let merge = |pairs: &Pairs, kind, record: Option<(&str, Option<&str>)>| {
            let changes = plan.changes.iter().filter(|change| change.entry.kind == kind);
            let changes = changes.map(|change| (&*change.entry.key, change.after.as_deref()));
            let all: BTreeMap<_, _> =
                pairs.iter().map(|(key, value)| (key, Some(value))).chain(changes).chain(record).collect();
            all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
        };
        Self {
            name: self.name.clone(),
            labels: merge(&self.labels, Kind::Label, None),
            annotations: merge(
                &self.annotations,
                Kind::Annotation,
                plan.record.as_ref().map(|text| (RECORD, text.as_deref())),
            ),
            taints: self.taints_after(&plan.changes, None).map_or_else(|| self.taints.clone(), Into::into),
            created: self.created,
            status: self.status.clone(),
        }
    }

    /// The node that a pod's replacement must be able to start on, given the plan in which every taint has its permit.
    /// A hold lasts until a person ends it, and so do the taints that wait for the held one.
    pub fn in_the_end(&self, plan: &Plan, is_held: bool) -> Self {
        if !is_held {
            return self.after(plan);
        }
        let mut plan = plan.clone();
        plan.changes.retain(|change| !change.gives_up_a_taint());
        self.after(&plan)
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
