//! Which pods a taint keeps off a node or evicts, by Kubernetes' own rules.

use std::fmt;

use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use serde::{Deserialize, Serialize};

use super::{Entry, Kind, Name};
use crate::policy::{DaemonSetRef, Effect, SEAL};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub operator: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

impl From<&v1::Toleration> for Toleration {
    fn from(other: &v1::Toleration) -> Self {
        let [key, operator, value, effect] = [&other.key, &other.operator, &other.value, &other.effect]
            .map(|text| text.clone().unwrap_or_default());
        Self { key, operator, value, effect, toleration_seconds: other.toleration_seconds }
    }
}

impl From<&Toleration> for v1::Toleration {
    fn from(other: &Toleration) -> Self {
        let [key, operator, value, effect] =
            [&other.key, &other.operator, &other.value, &other.effect].map(|text| Some(text.clone()));
        Self { key, operator, value, effect, toleration_seconds: other.toleration_seconds }
    }
}

impl Toleration {
    /// The toleration of just this taint.
    pub fn of(key: &str, value: &str, effect: &str) -> Self {
        let operator = if value.is_empty() { "Exists" } else { "Equal" }.into();
        Self {
            key: key.into(),
            operator,
            value: value.into(),
            effect: effect.into(),
            toleration_seconds: None,
        }
    }

    /// An empty key or effect matches any.
    pub fn matches(&self, key: &str, value: &str, effect: &str) -> bool {
        let numbers = || decimal(value).zip(decimal(&self.value));
        self.is_for(key, effect)
            && match &*self.operator {
                "" | "Equal" => self.value == value,
                "Gt" => numbers().is_some_and(|(taint, bound)| taint > bound),
                "Lt" => numbers().is_some_and(|(taint, bound)| taint < bound),
                operator => operator == "Exists",
            }
    }

    /// Whether it matches a taint with this key and effect, given the right value.
    fn is_for(&self, key: &str, effect: &str) -> bool {
        (self.effect.is_empty() || self.effect == effect) && (self.key.is_empty() || self.key == key)
    }
}

/// Kubernetes compares only numbers in their plainest spelling, with no plus sign and no leading zero.
fn decimal(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub node: Name,
    pub tolerations: Vec<Toleration>,
    /// The name of the DaemonSet that owns it.
    pub daemon_set: Option<String>,
    /// It stands for a static pod, which the kubelet keeps running whatever happens to this object.
    pub mirror: bool,
    /// Its phase is still `Pending`, so no disruption budget protects it.
    pub unstarted: bool,
    pub finished: bool,
    pub terminating: bool,
    pub ready: bool,
    /// When its Ready condition last changed.
    pub ready_changed: Option<Timestamp>,
    pub created: Timestamp,
    /// Its controller, which makes its replacement.
    pub workload: Option<Workload>,
    /// It was created with its node's name, and so did not go through the scheduler.
    pub is_pinned: bool,
    /// The annotation by which it asks not to be evicted.
    pub do_not_disrupt: Option<&'static str>,
    /// It has an `emptyDir` or a `hostPath` volume.
    pub has_local_data: bool,
    /// Why the scheduler has not placed it, once that has tried.
    pub unschedulable: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub kind: String,
    pub name: String,
    pub uid: String,
}

/// A `NoExecute` taint.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NoExecuteTaint {
    pub key: String,
    pub value: String,
}

impl fmt::Display for NoExecuteTaint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Entry::new(Kind::Taint(Effect::NoExecute), &self.key).spell(&self.value))
    }
}

impl Pod {
    pub fn belongs_to(&self, set: &DaemonSetRef) -> bool {
        self.daemon_set.as_ref() == Some(&set.name)
    }

    /// Whether it is one of the pods of which the hold lets only a share be evicted.
    pub fn is_running_workload(&self) -> bool {
        let is_running = !self.node.is_empty() && !self.finished && !self.terminating;
        is_running && !self.mirror && self.daemon_set.is_none()
    }

    /// Why `protectPods` would keep it from being evicted.
    pub fn protection(&self) -> Option<&'static str> {
        self.do_not_disrupt.or(self.workload.is_none().then_some("no controller"))
    }

    /// Whether its replacement might get past the `NoSchedule` twins of these taints. Values are left aside, since a
    /// twin's place may be taken by a taint that has another.
    pub fn may_pass_twins(&self, taints: &[NoExecuteTaint]) -> bool {
        let may_tolerate = |taint: &NoExecuteTaint| {
            self.tolerations.iter().any(|it| it.is_for(&taint.key, Effect::NoSchedule.as_str()))
        };
        self.workload.is_some() && taints.iter().all(may_tolerate)
    }

    /// Why no taint can keep its replacement off its node, if none can.
    pub fn passes_any_closing(&self, taints: &[NoExecuteTaint]) -> Option<&'static str> {
        let tolerates_seal =
            self.tolerations.iter().any(|it| it.matches(SEAL, "", Effect::NoSchedule.as_str()));
        if self.workload.is_some() && self.is_pinned {
            Some("its template has a nodeName")
        } else if tolerates_seal && self.may_pass_twins(taints) {
            Some("it tolerates every NoSchedule taint")
        } else {
            None
        }
    }

    /// After how many seconds the taint evicts it, if it does.
    pub fn evicted_after(&self, taint: &NoExecuteTaint) -> Option<i64> {
        if self.mirror || self.finished { None } else { self.deleted_after(taint) }
    }

    /// The same for the object, which Kubernetes deletes even if that stops nothing. The first matching toleration decides.
    pub fn deleted_after(&self, NoExecuteTaint { key, value }: &NoExecuteTaint) -> Option<i64> {
        let first = self.tolerations.iter().find(|it| it.matches(key, value, Effect::NoExecute.as_str()));
        first.map_or(Some(0), |toleration| Some(toleration.toleration_seconds?.max(0)))
    }

    /// Whether `Drain` must see it off first. A DaemonSet would put its pod back, so that is left to the real
    /// taint, and serves the node's other pods to their end.
    pub fn is_drained_by(&self, taints: &[NoExecuteTaint]) -> bool {
        self.daemon_set.is_none() && taints.iter().any(|taint| self.evicted_after(taint).is_some())
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gt_and_lt_compare_the_taints_value_with_the_tolerations_as_plain_numbers() {
        let tolerates = |operator: &str, value| {
            let toleration =
                Toleration { operator: operator.into(), ..Toleration::of("sla", "950", "NoExecute") };
            toleration.matches("sla", value, "NoExecute")
        };
        let values = ["1000", "950", "96", "-1", "0999", "+999", "9.9e3", ""];
        assert_eq!(
            values.map(|it| tolerates("Gt", it)),
            [true, false, false, false, false, false, false, false]
        );
        assert_eq!(
            values.map(|it| tolerates("Lt", it)),
            [false, false, true, true, false, false, false, false]
        );
    }
}
