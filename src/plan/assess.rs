//! Where one conditional taint stands on one node, from its check, the record and the time.
//!
//! The answer is an ordinary [`Desired`], or none. From there on the taint is ranked, claimed, taken back and drained
//! for like any other.

use std::{sync::Arc, time::Duration};

use super::{
    Conditional, ConditionalState, Count, Desired, Entry, Name, Policy, Stage, draft::Draft, record::Claim,
};
use crate::policy::keys;

/// An `unless` taint that a node registers with gets no line in the record. It is taken for that while the node is this
/// young. On an older one it may be ours, from a policy that was deleted with `Retain`, and must count.
pub const JUST_BORN: Duration = Duration::from_mins(15);

impl Draft<'_> {
    /// Also gives what the policy wants of the entry. A taint that needs a place is wanted, but in stage `Waiting`.
    pub fn assess(&self, taint: &Arc<Conditional>) -> (ConditionalState, Option<Desired>) {
        let (observer, now) = (self.observer(), self.inputs.now);
        let reading =
            if taint.is_unless { observer.read(&taint.check) } else { observer.read_when(&taint.check) };
        let (found, count) = (self.found(&taint.entry), self.count(taint));
        let claim = self.intact_claim(&taint.entry);
        let is_kept_by_it = claim.is_some() && self.has_line_for(taint);
        let is_foreign = found.is_some() && claim.is_none() && !self.has_line_for(taint);
        let is_startup_taint = is_foreign || claim.is_some_and(|claim| claim.startup);
        let is_starting = taint.is_unless && is_startup_taint && !self.is_set_by_another(taint);

        let (comes_at, goes_at) = (reading.after(taint.after), reading.after(taint.clear_after));
        let signal = taint.signal(reading.verdict).filter(|calls| !calls || !self.repels_its_agent(taint));
        // A twin shows that `after` has passed, so a restart does not open a half-drained node to wait for it again.
        let has_waited = comes_at <= now || !reading.has_own_time && self.has_twin_for(taint);
        let is_due = signal == Some(true) && has_waited;
        let stage = match signal {
            Some(false) if is_starting => Stage::Cleared,
            _ if is_starting => Stage::Starting,
            Some(true) if is_due && count == Count::Tainted => Stage::On,
            Some(true) if is_due => Stage::Waiting,
            Some(false) if is_kept_by_it && goes_at <= now => Stage::Cleared,
            Some(false) if is_kept_by_it => Stage::Clearing(goes_at),
            _ if is_kept_by_it => Stage::On,
            Some(true) => Stage::Pending(comes_at),
            Some(false) => Stage::Off,
            None => Stage::Unknown,
        };
        let desired = match stage {
            Stage::On | Stage::Waiting if is_due => Some(Desired::Set(taint.value.clone())),
            // A new value counts as a new taint, and may evict. So until that is due, the node keeps the one that it has.
            Stage::On | Stage::Clearing(_) => found.map(|value| Desired::Set(value.into())),
            _ => self.without_taint(taint),
        };
        let is_frozen = self.policies.get(&taint.policy).is_ok_and(|policy| policy.frozen.is_some());
        let pool = keys::POOLS.iter().find_map(|key| self.view.get(key)).map(Into::into);
        (ConditionalState { taint: taint.clone(), reading, stage, count, is_frozen, pool }, desired)
    }

    /// What the policy wants of the entry where it does not keep the taint on: an `unless` taint comes off once its check
    /// holds, whoever put it on.
    pub fn without_taint(&self, taint: &Conditional) -> Option<Desired> {
        self.found(&taint.entry).and(taint.at_birth()).map(Desired::Startup)
    }

    fn count(&self, taint: &Conditional) -> Count {
        let found = self.found(&taint.entry);
        let claim = self.intact_claim(&taint.entry);
        let is_its_line = |claim: &Claim| !claim.startup && claim.value == taint.value;
        let has_line =
            self.has_line_for(taint) || self.record.claims.get(&taint.entry).is_some_and(is_its_line);
        let is_just_born = self.observer().time_at_age(JUST_BORN).is_some_and(|at| self.inputs.now < at);
        let is_born_with_it = match claim {
            Some(claim) => claim.startup,
            None => taint.is_unless && found.is_some() && !has_line && is_just_born,
        };
        if is_born_with_it {
            Count::No
        } else if found == Some(&taint.value) || claim.is_some() && self.has_line_for(taint) {
            Count::Tainted
        } else if has_line || self.has_twin_for(taint) {
            Count::Reserved
        } else {
            Count::No
        }
    }

    /// The entry's claim, if the node still has the value that it names.
    fn intact_claim(&self, entry: &Entry) -> Option<&Claim> {
        self.record.claims.get(entry).filter(|claim| self.found(entry) == Some(&claim.value))
    }

    /// Whether the record claims the entry for this policy, or for one that it may have been renamed or split from.
    fn has_line_for(&self, taint: &Conditional) -> bool {
        let has_left = |holder: &Policy| {
            holder.frozen.is_none() && self.selected.iter().all(|it| it.name != holder.name)
        };
        let is_it =
            |holder: &Name| *holder == taint.policy || self.policies.get(holder).ok().is_none_or(has_left);
        self.record
            .claims
            .get(&taint.entry)
            .is_some_and(|claim| !claim.startup && claim.holders.keys().any(is_it))
    }

    fn has_twin_for(&self, taint: &Conditional) -> bool {
        let mut twins = self.record.twins.iter().filter(|(entry, _)| entry.key == taint.entry.key);
        taint.entry.evicts()
            && twins.any(|(_, twin)| twin.policy == taint.policy || twin.value == taint.value)
    }

    /// Such an entry is no startup taint, whoever put it on, and the policies compete for it by rank.
    fn is_set_by_another(&self, taint: &Conditional) -> bool {
        let has_a_say =
            |policy: &Policy| policy.frozen.is_none() || self.inputs.is_new && policy.serves_joining_nodes();
        let mut others = self.selected.iter().filter(|it| has_a_say(it) && it.name != taint.policy);
        others.any(|other| matches!(self.wishes.of(other, &taint.entry), Some(Desired::Set(_))))
    }

    /// Such a taint would keep away the very pod that could end it.
    fn repels_its_agent(&self, taint: &Conditional) -> bool {
        let found = taint.check.daemon_set.as_ref().and_then(|set| self.inputs.agents.get(set));
        found.is_some_and(|found| found.agent.is_repelled_by(&taint.entry, &taint.value))
    }
}
