//! The policy cache: watch events in, the planner's [`Policies`] out.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use kube::runtime::watcher::Event;

use crate::{
    controller::roster::Roster,
    k8s::objects::{self, StoredPolicy},
    plan::{Name, Policies},
    policy::Status,
    rollout::hold::Held,
};

/// What writing a policy's status starts from.
pub struct Stored {
    pub version: Option<String>,
    pub status: Option<Status>,
}

pub struct PolicyCache {
    pub roster: Roster,
    pub stored: BTreeMap<Name, Stored>,
    pub current: Arc<Policies>,
    pub synced: bool,
    /// A list takes effect whole, never page by page.
    listing: Vec<StoredPolicy>,
    edited: BTreeSet<Name>,
    stale: bool,
    trusted: bool,
    pub next_change: Option<Instant>,
}

/// How the policies differ from before.
#[derive(Default)]
pub struct Difference {
    pub names: BTreeSet<Name>,
    /// Those that are new or have a new spec, as opposed to being paused or resumed.
    pub edited: BTreeSet<Name>,
    /// What may be taken back has changed, for any policy.
    pub knowledge: bool,
}

impl PolicyCache {
    pub fn new(orphan_grace: Duration) -> Self {
        Self {
            roster: Roster::new(orphan_grace),
            stored: BTreeMap::new(),
            current: Arc::default(),
            synced: false,
            listing: Vec::new(),
            edited: BTreeSet::new(),
            stale: false,
            trusted: true,
            next_change: None,
        }
    }

    pub fn on_policy(&mut self, event: Event<StoredPolicy>, now: Instant) {
        match event {
            Event::Init => return self.listing.clear(),
            Event::InitApply(policy) => return self.listing.push(policy),
            Event::InitDone => {
                let mut unseen = std::mem::take(&mut self.stored);
                for policy in std::mem::take(&mut self.listing) {
                    unseen.remove(&self.put(policy, now));
                }
                unseen.keys().for_each(|name| self.roster.delete(name, false, now));
                self.synced = true;
            }
            Event::Apply(policy) => drop(self.put(policy, now)),
            Event::Delete(policy) => {
                let name = self.put(policy, now);
                self.stored.remove(&name);
                self.roster.delete(&name, true, now);
            }
        }
        self.stale = true;
    }

    pub fn on_crd(&mut self, uid: Option<String>, now: Instant) {
        self.roster.set_crd(uid, now);
        self.stale = true;
    }

    /// The policies whose stored status says that they are held until their spec changes.
    pub fn held(&self) -> BTreeSet<Name> {
        let is_held = |name: &Name, generation| {
            let stalled = self.stored.get(name)?.status.as_ref()?.condition("Stalled")?;
            let lasts = stalled.reason == crate::policy::ReadyReason::RolloutRequired.as_str()
                && !Held::was_blind(&stalled.message);
            Some(lasts && stalled.observed_generation == Some(generation))
        };
        let members = self.roster.members().iter();
        members
            .filter(|(name, it)| is_held(name, it.revision.generation) == Some(true))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Brings `current` up to date.
    pub fn refresh(&mut self, trusted: bool, now: Instant) -> Option<Difference> {
        if !self.stale && trusted == self.trusted && self.next_change.is_none_or(|at| now < at) {
            return None;
        }
        (self.stale, self.trusted, self.next_change) = (false, trusted, self.roster.next_change(now));
        let old = std::mem::replace(&mut self.current, Arc::new(self.roster.policies(trusted, now)));
        let new = &self.current;
        let same = |name: &Name| match (old.get(name), new.get(name)) {
            (Ok(old), Ok(new)) => std::ptr::eq(old, new),
            (was, is) => was == is && old.remembered.contains_key(name) == new.remembered.contains_key(name),
        };
        let all = [&old, new].into_iter().flat_map(|policies| {
            policies.live.keys().chain(policies.missing.keys()).chain(policies.remembered.keys())
        });
        let names: BTreeSet<Name> = all.filter(|name| !same(name)).cloned().collect();
        let edited = std::mem::take(&mut self.edited);
        let knowledge = (old.orphans, old.complete) != (new.orphans, new.complete);
        (knowledge || !names.is_empty()).then_some(Difference { names, edited, knowledge })
    }

    fn put(&mut self, policy: StoredPolicy, now: Instant) -> Name {
        let name = objects::name(&policy.metadata);
        let decode = || {
            policy.decode().inspect_err(|faults| {
                tracing::error!(policy = &*name, faults, "cannot decode a policy, so its entries stay as they are; correct it, or upgrade taintkeeper");
            })
        };
        let (new, old) = (objects::revision(&policy.metadata), self.roster.members().get(&name));
        if old.is_none_or(|old| (&old.revision.uid, old.revision.generation) != (&new.uid, new.generation)) {
            self.edited.insert(name.clone());
        }
        self.roster.put(&name, new, decode, now);
        let status = serde_json::from_value(policy.status).ok();
        self.stored.insert(name.clone(), Stored { version: policy.metadata.resource_version, status });
        name
    }
}
