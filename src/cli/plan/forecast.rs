//! What a change would evict, and what would be in its way.

use std::collections::BTreeSet;

use serde::Serialize;

use super::drains::Drained;
use crate::plan::Name;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum How {
    /// Kubernetes deletes it, whatever its budget says.
    Taint,
    Drain,
    /// Not until the policy has a `rollout`.
    Held,
    /// Not while a pod on its node keeps the drain from beginning.
    Blocked,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    pub namespace: String,
    pub pod: String,
    /// Such as `Deployment shop/web`.
    pub workload: Option<String>,
    pub node: Name,
    pub policy: Name,
    pub taint: String,
    pub how: How,
    /// How long it tolerates the taint.
    pub after_seconds: i64,
    /// Why a drain may wait for it, and whether it has local data.
    pub marks: Vec<&'static str>,
    /// The positions of the budgets that cover it.
    #[serde(skip)]
    pub budgets: Vec<usize>,
    #[serde(skip)]
    pub ready: bool,
    #[serde(skip)]
    pub unstarted: bool,
    #[serde(skip)]
    pub of_daemon_set: bool,
    /// For each of its node's requests, after how many seconds that evicts it.
    #[serde(skip)]
    pub tolerates: Box<[Option<i64>]>,
}

#[derive(Serialize)]
pub struct HeldPolicy {
    pub policy: Name,
    pub message: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    /// False if pods could not be read, so that `evictions` says nothing.
    pub pods_seen: bool,
    pub evictions: Vec<Eviction>,
    /// There may be more, because a drain could also evict the replacements of these.
    pub at_least: bool,
    pub broken_budgets: Vec<BrokenBudget>,
    /// Those for which a drain would wait, each as `namespace/name`.
    pub blocking_budgets: BTreeSet<Name>,
    pub held: Vec<HeldPolicy>,
    pub drains: Vec<Drained>,
    #[serde(skip)]
    pub budgets_unseen: bool,
    /// The change may be held, for all that could be read.
    #[serde(skip)]
    pub hold_unknown: bool,
}

#[derive(Serialize)]
pub struct BrokenBudget {
    pub namespace: String,
    pub name: String,
    pub allowed: usize,
    pub evicted: usize,
}
