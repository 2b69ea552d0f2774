//! What is known about the policies over time, and so when a missing one counts as gone.
//!
//! ```text
//! live ── deleted ──▶ waits 5 s for an heir ──▶ gone
//!   └── vanished with the CRD ──▶ stranger ── orphan grace, while any policy exists ──▶ gone
//! ```

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::plan::{Missing, Name, Policies, Policy};
use crate::policy::Revision;

/// Argo CD prunes a renamed policy just before it creates the new one.
const HEIR_WAIT: Duration = Duration::from_secs(5);
/// Admission may still name a policy for a moment after its deletion, so even an unclaimed one is remembered.
const REMEMBER: Duration = Duration::from_secs(600);

pub struct Member {
    pub revision: Revision,
    /// The policy, or why it cannot be decoded.
    pub policy: Result<Arc<Policy>, String>,
    /// It was here when the CRD's deletion began, so its own deletion is nobody's wish.
    doomed: bool,
}

struct Departed {
    at: Instant,
    retain: Option<bool>,
}

pub struct Roster {
    orphan_grace: Duration,
    members: BTreeMap<Name, Member>,
    departed: BTreeMap<Name, Departed>,
    /// What a policy last was, once it is unreadable or deleted, and when it was deleted.
    remembered: BTreeMap<Name, (Arc<Policy>, Option<Instant>)>,
    /// The CRD's uid, while it exists and is not being deleted.
    crd: Option<String>,
    populated_since: Option<Instant>,
}

impl Roster {
    pub fn new(orphan_grace: Duration) -> Self {
        Self {
            orphan_grace,
            members: BTreeMap::new(),
            departed: BTreeMap::new(),
            remembered: BTreeMap::new(),
            crd: None,
            populated_since: None,
        }
    }

    pub fn members(&self) -> &BTreeMap<Name, Member> {
        &self.members
    }

    /// `decode` runs only for a revision not yet seen.
    pub fn put(
        &mut self,
        name: &Name,
        revision: Revision,
        decode: impl FnOnce() -> Result<Policy, String>,
        now: Instant,
    ) {
        let old = self.members.get(name);
        if old.is_none_or(|old| old.revision != revision) {
            let doomed = old.is_some_and(|old| old.doomed && old.revision.uid == revision.uid);
            let policy = decode().map(Arc::new);
            if policy.is_ok() {
                self.remembered.remove(name);
            } else {
                self.remember(name, None);
            }
            self.members.insert(name.clone(), Member { revision, policy, doomed });
            self.departed.remove(name);
            self.recount(now);
        }
    }

    /// `saw_last` is false when a relist merely found the policy gone: it may have been edited in between.
    pub fn delete(&mut self, name: &Name, saw_last: bool, now: Instant) {
        self.remember(name, Some(now));
        let Some(member) = self.members.remove(name) else { return };
        if !member.doomed {
            let retain = member.policy.ok().map(|policy| policy.retain).filter(|retain| saw_last || *retain);
            self.departed.insert(name.clone(), Departed { at: now, retain });
        }
        self.recount(now);
    }

    pub fn set_crd(&mut self, uid: Option<String>, now: Instant) {
        if self.crd.is_some() && self.crd != uid {
            // The two watches keep no order between them, so recent deletions may have been the CRD's doing too.
            self.departed.clear();
            self.members.values_mut().for_each(|member| member.doomed = true);
            self.populated_since = None;
        }
        self.crd = uid;
        self.recount(now);
    }

    /// Whether a live read found just what is known here.
    pub fn agrees_with(&self, crd: Option<&String>, policies: &BTreeMap<Name, Revision>) -> bool {
        let known = self.members.iter().map(|(name, member)| (name, &member.revision));
        crd.is_some() && crd == self.crd.as_ref() && known.eq(policies)
    }

    /// `trusted` is false while a live read fails or disagrees.
    pub fn policies(&self, trusted: bool, now: Instant) -> Policies {
        let gone_after = |since: Option<Instant>, wait, retain| match since {
            Some(since) if now.saturating_duration_since(since) >= wait => Missing::Deleted { retain },
            _ => Missing::Waiting,
        };
        let mut policies = Policies {
            orphans: gone_after(self.populated_since, self.orphan_grace, None),
            complete: trusted && self.crd.is_some(),
            ..Policies::default()
        };
        for (name, departed) in &self.departed {
            policies.missing.insert(name.clone(), gone_after(Some(departed.at), HEIR_WAIT, departed.retain));
        }
        for (name, (policy, deleted)) in &self.remembered {
            if deleted.is_none_or(|at| now < at + HEIR_WAIT) {
                policies.remembered.insert(name.clone(), policy.clone());
            }
        }
        for (name, member) in &self.members {
            match &member.policy {
                Ok(policy) => drop(policies.live.insert(name.clone(), policy.clone())),
                Err(_) => drop(policies.missing.insert(name.clone(), Missing::Unreadable)),
            }
        }
        policies
    }

    /// When [`Self::policies`] next changes by time alone.
    pub fn next_change(&self, now: Instant) -> Option<Instant> {
        let departures = self.departed.values().map(|departed| departed.at);
        departures
            .chain(self.remembered.values().filter_map(|(_, deleted)| *deleted))
            .map(|at| at + HEIR_WAIT)
            .chain(self.populated_since.and_then(|at| at.checked_add(self.orphan_grace)))
            .filter(|at| *at > now)
            .min()
    }

    /// What the entries of a missing policy are waiting for.
    pub fn wait_of(&self, name: &str) -> String {
        if self.crd.is_none() {
            "the CRD, which is missing or being deleted".into()
        } else if self.departed.contains_key(name) {
            format!("{HEIR_WAIT:?}, in case the policy was renamed")
        } else if self.populated_since.is_some() {
            format!("the orphan grace of {:?}, in case the policy is about to be applied", self.orphan_grace)
        } else {
            format!("any policy to exist, and then the orphan grace of {:?}", self.orphan_grace)
        }
    }

    /// Forgets long-deleted policies that no node names.
    pub fn forget(&mut self, is_named: impl Fn(&str) -> bool, now: Instant) {
        self.departed.retain(|name, departed| now < departed.at + REMEMBER || is_named(name));
        self.remembered.retain(|_, (_, deleted)| deleted.is_none_or(|at| now < at + REMEMBER));
    }

    fn remember(&mut self, name: &Name, deleted: Option<Instant>) {
        let readable = self.members.get(name).and_then(|member| member.policy.clone().ok());
        if let Some(policy) = readable.or_else(|| Some(self.remembered.get(name)?.0.clone())) {
            self.remembered.insert(name.clone(), (policy, deleted));
        }
    }

    fn recount(&mut self, now: Instant) {
        let populated = self.crd.is_some() && self.members.values().any(|member| !member.doomed);
        self.populated_since = populated.then(|| self.populated_since.unwrap_or(now));
    }
}
