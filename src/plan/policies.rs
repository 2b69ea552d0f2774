//! Policies as the planner sees them, and what is known of those that are missing.

use std::{collections::BTreeMap, sync::Arc};

use super::{Entry, Kind, Name, select::Selector};
use crate::policy::{DaemonSetRef, DeletionPolicy, Mode, Rollout, Spec, Strategy, Until};

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub name: Name,
    pub selector: Selector,
    pub wants: BTreeMap<Entry, Want>,
    pub priority: i32,
    pub frozen: Option<Freeze>,
    pub retain: bool,
    pub rollout: Option<Rollout>,
}

/// What a policy asks of one entry.
#[derive(Clone, Debug, PartialEq)]
pub enum Want {
    Set(String),
    Absent,
    Startup { value: String, until: Option<Until> },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Freeze {
    Audit,
    Paused,
}

/// Why a policy that a record names is not among the live ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Missing {
    /// It exists but cannot be decoded. Its entries stay, against any other policy.
    Unreadable,
    /// It is gone, but may be about to return under this name or another.
    Waiting,
    /// It is gone for good. `retain` is its last `deletionPolicy`, if that is known better than the record has it.
    Deleted { retain: Option<bool> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policies {
    pub live: BTreeMap<Name, Arc<Policy>>,
    pub missing: BTreeMap<Name, Missing>,
    /// The last readable form of those that have only just gone, or cannot be decoded any more.
    pub remembered: BTreeMap<Name, Arc<Policy>>,
    /// What holds for a name that is in neither map.
    pub strangers: Missing,
    /// Whether these are known to be all the policies, and current. If not, nothing is taken back.
    pub complete: bool,
}

impl Default for Policies {
    /// Knows nothing.
    fn default() -> Self {
        Self {
            live: BTreeMap::new(),
            missing: BTreeMap::new(),
            remembered: BTreeMap::new(),
            strangers: Missing::Waiting,
            complete: false,
        }
    }
}

impl Policies {
    pub fn get(&self, name: &str) -> Result<&Policy, Missing> {
        let missing = || self.missing.get(name).copied().unwrap_or(self.strangers);
        self.live.get(name).map(Arc::as_ref).ok_or_else(missing)
    }
}

impl Policy {
    /// `spec` must have passed [`crate::policy::decode`].
    pub fn new(name: Name, spec: &Spec, paused: bool) -> Self {
        let mut wants = BTreeMap::new();
        let mut want = |kind, key: &str, want| wants.insert(Entry::new(kind, key), want);
        for taint in &spec.taints {
            want(Kind::Taint(taint.effect), &taint.key, Want::Set(taint.value.clone()));
        }
        for taint in &spec.startup_taints {
            let startup = Want::Startup { value: taint.value.clone(), until: taint.until.clone() };
            want(Kind::Taint(taint.effect), &taint.key, startup);
        }
        for (kind, pairs) in [(Kind::Label, &spec.labels), (Kind::Annotation, &spec.annotations)] {
            for (key, value) in pairs {
                want(kind, key, Want::Set(value.clone()));
            }
        }
        for taint in &spec.remove.taints {
            for effect in taint.effects() {
                want(Kind::Taint(effect), &taint.key, Want::Absent);
            }
        }
        for key in &spec.remove.labels {
            want(Kind::Label, key, Want::Absent);
        }
        Self {
            name,
            selector: Selector::new(spec),
            wants,
            priority: spec.priority,
            frozen: if paused {
                Some(Freeze::Paused)
            } else {
                (spec.mode == Mode::Audit).then_some(Freeze::Audit)
            },
            retain: spec.deletion_policy == DeletionPolicy::Retain,
            rollout: spec.rollout.clone(),
        }
    }

    pub fn strategy(&self) -> Option<Strategy> {
        self.rollout.as_ref().map(|rollout| rollout.strategy)
    }

    /// The DaemonSets that its startup taints wait for.
    pub fn daemon_sets(&self) -> impl Iterator<Item = &DaemonSetRef> {
        self.wants.values().filter_map(|want| want.until()?.daemon_set.as_ref())
    }
}

impl Want {
    /// Whether one outcome serves both. A startup taint is never rewritten, so its value is no disagreement.
    pub fn agrees(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Startup { .. }, Self::Startup { .. })) || self == other
    }

    pub fn until(&self) -> Option<&Until> {
        match self {
            Self::Startup { until, .. } => until.as_ref(),
            _ => None,
        }
    }
}
