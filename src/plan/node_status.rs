//! As much of a Node's status as checks read. A heartbeat changes none of it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Pairs, resources};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "FullStatus")]
pub struct NodeStatus {
    /// The status of each condition, by type.
    conditions: Pairs,
    /// The last transition of each, in the same order.
    transitions: Box<[Option<Timestamp>]>,
    /// The resources of which more than zero is allocatable. Only extended ones have their amount, so that a new figure
    /// for memory causes no planning.
    allocatable: Pairs,
    pub kubelet: Option<Version>,
}

impl NodeStatus {
    /// A condition's status and last transition.
    pub fn condition(&self, type_: &str) -> Option<(&str, Option<Timestamp>)> {
        let mut all = self.conditions.iter().zip(&self.transitions);
        all.find(|((found, _), _)| *found == type_).map(|((_, status), transition)| (status, *transition))
    }

    pub fn condition_types(&self) -> impl Iterator<Item = &str> {
        self.conditions.iter().map(|(type_, _)| type_)
    }

    /// How much of an extended resource its pods may have in all.
    pub fn allocatable(&self, resource: &str) -> u64 {
        self.allocatable.get(resource).map_or(0, resources::amount)
    }

    /// Gives nothing if the node has yet to report its resources.
    pub fn has_allocatable(&self, resource: &str) -> Option<bool> {
        self.allocatable.iter().next().map(|_| self.allocatable.get(resource).is_some())
    }
}

/// Major, minor and patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u16, u16, u16);

impl Version {
    /// Reads `1.33` or `v1.33.4`, and ignores a suffix such as `-eks-5ca49cb` or `+k3s1`.
    pub fn parse(text: &str) -> Option<Self> {
        let numbers = text.trim_start_matches('v').split(['-', '+']).next()?;
        let mut numbers = numbers.split('.').map(|number| number.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??, numbers.next().unwrap_or(Some(0))?))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FullStatus {
    conditions: Option<Vec<Condition>>,
    allocatable: Option<BTreeMap<String, Value>>,
    node_info: Option<NodeInfo>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
    last_transition_time: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: Option<String>,
}

impl From<FullStatus> for NodeStatus {
    fn from(FullStatus { conditions, allocatable, node_info }: FullStatus) -> Self {
        let by_type: BTreeMap<&str, &Condition> =
            conditions.iter().flatten().map(|condition| (&*condition.type_, condition)).collect();
        let transition = |condition: &&Condition| condition.last_transition_time.as_ref()?.parse().ok();
        let present = allocatable.iter().flatten().filter(|(_, amount)| is_positive(amount));
        Self {
            conditions: by_type.iter().map(|(type_, condition)| (type_, &condition.status)).collect(),
            transitions: by_type.values().map(transition).collect(),
            allocatable: present
                .map(|(resource, amount)| (resource, kept_amount(resource, amount)))
                .collect(),
            kubelet: node_info.and_then(|info| Version::parse(&info.kubelet_version?)),
        }
    }
}

fn kept_amount(resource: &str, amount: &Value) -> String {
    match amount {
        _ if !resources::is_extended(resource) => String::new(),
        Value::String(text) => text.clone(),
        number => number.to_string(),
    }
}

/// A quantity is a number and then a unit or an exponent, neither of which can make it zero.
fn is_positive(quantity: &Value) -> bool {
    let number = match quantity.as_str() {
        Some(text) => text.split(char::is_alphabetic).next().and_then(|number| number.parse().ok()),
        None => quantity.as_f64(),
    };
    number.is_some_and(|number| number > 0.0)
}
