//! What becomes of one entry on one node.
//!
//! Every policy with a say in the entry is a contender. The best-ranked one wins, and those that agree with it share
//! the entry. With no contender, what taintkeeper did is taken back.

use std::borrow::Cow;

use super::{
    Desired, Entry, Finding, Freeze, Inputs, Missing, Name, Note, Policies, Policy, Startup, Why,
    check::Observer,
    policies::Rank,
    record::{Claim, Record},
    wishes::Wishes,
};

/// One entry as it is found, and all that bears on it.
pub struct EntryInput<'a> {
    pub entry: &'a Entry,
    pub found: Option<&'a str>,
    pub claim: Option<&'a Claim>,
    /// False once this plan has changed the entry itself, since undoing that would be no repair.
    pub may_be_repaired: bool,
    /// The policies that select the node.
    pub selected: &'a [&'a Policy],
    /// The paused, unreadable and just-deleted policies that select it, but for those in `Audit` mode.
    pub inactive: &'a [&'a Policy],
    pub wishes: &'a Wishes,
    pub policies: &'a Policies,
    pub observer: Observer<'a>,
    pub record: &'a Record,
    pub inputs: &'a Inputs,
}

/// One entry as it should be.
#[derive(Clone, Debug)]
pub struct Decision {
    pub value: Option<String>,
    pub claim: Option<Claim>,
    /// For which policy, and why, the value differs from the one found. It means nothing if the value is the same.
    pub cause: Option<(Name, Why)>,
    /// The enforcing policies that want this outcome.
    pub serves: Vec<Name>,
    /// It undoes something that the record names, which a stale cache of policies could also ask for.
    pub needs_live_check: bool,
    pub notes: Vec<Note>,
}

impl Decision {
    pub fn unchanged(found: Option<&str>, claim: Option<&Claim>) -> Self {
        Self {
            value: found.map(Into::into),
            claim: claim.cloned(),
            cause: None,
            serves: Vec::new(),
            needs_live_check: false,
            notes: Vec::new(),
        }
    }

    fn remove(&mut self, policy: &Name, why: Why) {
        self.value = None;
        self.claim = None;
        self.cause = Some((policy.clone(), why));
    }
}

struct Contender<'a> {
    rank: Rank<'a>,
    desired: Cow<'a, Desired>,
    retain: bool,
    /// False for one that only defends what it holds: it is frozen or unreadable, or its selector has slipped.
    is_enforcing: bool,
}

impl<'a> Contender<'a> {
    fn name(&self) -> &'a Name {
        self.rank.name
    }

    fn startup(&self) -> Option<&Startup> {
        if let Desired::Startup(startup) = &*self.desired { Some(startup) } else { None }
    }
}

impl<'a> EntryInput<'a> {
    pub fn decide(&self) -> Decision {
        let contenders = self.contenders();
        let mut decision = match self.holder_to_wait_for(&contenders) {
            Some(holder) => self.wait_for(holder, &contenders),
            None => self.settle(&contenders),
        };
        self.keep_losing_no_execute_off(&contenders, &mut decision);
        self.wait_for_inactive_rollout(&contenders, &mut decision);
        self.note_what_frozen_policies_would_change(&contenders, &mut decision);
        for policy in self.holders().filter_map(|name| self.policies.get(name).ok()) {
            if self.keeps_through_slip(policy) && decision.value.as_deref() == self.found {
                self.note(&mut decision, &policy.name, Finding::SelectorMatchesNothing);
            }
        }
        decision
    }

    /// Best first. An enforcing policy contends for what it wants, and any other only for what it already holds.
    fn contenders(&self) -> Vec<Contender<'a>> {
        let mut contenders = Vec::new();
        let with_a_say = self.selected.iter().copied().chain(self.deselected_gate_holders());
        for policy in with_a_say.filter(|policy| policy.frozen.is_none() || self.is_joining_work(policy)) {
            if let Some(desired) = self.wish_of(policy) {
                let desired = Cow::Borrowed(desired);
                contenders.push(Contender {
                    rank: policy.rank(),
                    desired,
                    retain: policy.retain,
                    is_enforcing: true,
                });
            }
        }
        // A gate whose label has come has done its job, so a pool's taint may have the same key and effect.
        if contenders.iter().any(|it| matches!(*it.desired, Desired::Set(_))) {
            contenders.retain(|it| !self.has_its_label(&it.desired));
        }
        if let Some(claim) = self.claim {
            for (name, recorded_retain) in &claim.holders {
                let (rank, retain) = match self.policies.get(name) {
                    Ok(policy) if self.only_defends(policy) => (policy.rank(), policy.retain),
                    Err(Missing::Unreadable) => (Rank::unknown(name), *recorded_retain),
                    _ => continue,
                };
                contenders.push(Contender {
                    rank,
                    desired: Cow::Owned(claim.desired()),
                    retain,
                    is_enforcing: false,
                });
            }
        }
        // An `unless` taint whose check holds asks for nothing, so it takes off no taint that another policy keeps on.
        if contenders.iter().any(|it| matches!(*it.desired, Desired::Set(_))) {
            contenders.retain(|it| !it.startup().is_some_and(|startup| startup.is_conditional));
        }
        contenders.sort_by_key(|contender| contender.rank);
        contenders
    }

    fn only_defends(&self, holder: &'a Policy) -> bool {
        let has_a_say =
            || self.is_selected(holder) || self.deselected_gate_holders().any(|it| it.name == holder.name);
        holder.frozen.is_some() && !(self.is_joining_work(holder) && has_a_say())
            || self.keeps_through_slip(holder)
    }

    fn is_selected(&self, policy: &Policy) -> bool {
        self.selected.iter().any(|it| it.name == policy.name)
    }

    /// Whether a paused policy decides the entry all the same, since that is part of joining.
    fn is_joining_work(&self, policy: &'a Policy) -> bool {
        policy.serves_joining_nodes()
            && self.entry.is_taint()
            && match self.wish_of(policy) {
                // An `unless` taint that was not there from the start comes off only once the policy is resumed.
                Some(Desired::Startup(startup)) => {
                    self.claim.map_or(!startup.is_conditional || self.found.is_none(), |it| it.startup)
                }
                Some(Desired::Set(_)) => {
                    let is_missing = self.claim.is_none_or(|claim| claim.startup);
                    let is_joining = self.inputs.is_new || self.is_behind_a_gate(policy);
                    is_joining && is_missing && policy.desired.contains_key(self.entry)
                }
                Some(Desired::Absent) | None => false,
            }
    }

    /// Whether a gate has kept the node closed since it joined, for a label that the policy selects by.
    fn is_behind_a_gate(&self, policy: &Policy) -> bool {
        self.record.claims.iter().any(|(gate, claim)| {
            let holders = claim.holders.keys().filter_map(|name| self.policies.get(name).ok());
            let mut labels = holders.filter_map(|holder| holder.desired.get(gate)?.awaited_label());
            let is_on = claim.startup && self.observer.node.value(gate) == Some(&claim.value);
            is_on && gate.repels() && labels.any(|label| policy.selector.needs_label(label))
        })
    }

    fn wish_of(&self, policy: &'a Policy) -> Option<&'a Desired> {
        self.wishes.of(policy, self.entry)
    }

    /// The holders of a gate that its label has just deselected. The gate must still open like any other, and not be
    /// taken back with nothing in its place.
    fn deselected_gate_holders(&self) -> impl Iterator<Item = &'a Policy> {
        let is_startup_taint = self.is_intact() && self.claim.is_some_and(|claim| claim.startup);
        let has_its_label =
            |policy: &Policy| policy.desired.get(self.entry).is_some_and(|it| self.has_its_label(it));
        let holders = self.holders().filter_map(|name| self.policies.get(name).ok());
        holders.filter(move |policy| is_startup_taint && has_its_label(policy) && !self.is_selected(policy))
    }

    fn has_its_label(&self, desired: &Desired) -> bool {
        desired.awaited_label().is_some_and(|key| self.observer.labels.get(key).is_some())
    }

    /// Whether a holder keeps the entry, since it has lost the node through a selector that has never matched any.
    fn keeps_through_slip(&self, holder: &Policy) -> bool {
        // A taint that the same edit has replaced with another must not come off without that one.
        let lacks_a_taint = |policy: &Policy| {
            let mut taints = policy.desired.iter().filter(|(_, desired)| matches!(desired, Desired::Set(_)));
            taints.any(|(entry, _)| {
                let is_claimed =
                    self.record.claims.get(entry).is_some_and(|it| it.holders.contains_key(&policy.name));
                entry.repels() && !(is_claimed && self.observer.node.value(entry).is_some())
            })
        };
        self.policies.never_matched.contains(&holder.name)
            && !self.is_selected(holder)
            && self.is_intact()
            && self.deselected_gate_holders().all(|it| it.name != holder.name)
            && (holder.declares(self.entry) || self.entry.repels() && lacks_a_taint(holder))
    }

    /// The holder about which too little is known to go against its claim, if there is one.
    fn holder_to_wait_for(&self, contenders: &[Contender]) -> Option<&'a Name> {
        if self.is_upheld(contenders) {
            return None;
        }
        // If someone else has changed the value, there is nothing left to protect from a contender.
        if !self.is_intact() && !contenders.is_empty() {
            return None;
        }
        // A holder that may yet return keeps its entry even from a rival, because a `NoExecute` value that flipped
        // and flipped back would evict pods.
        let may_return =
            |name: &&Name| !self.policies.complete || self.policies.get(name).err() == Some(Missing::Waiting);
        if let Some(holder) = self.leaving_holders(contenders).find(may_return) {
            return Some(holder);
        }
        if !self.policies.complete && self.would_come_off(contenders) {
            return self.holders().next();
        }
        None
    }

    fn wait_for(&self, holder: &Name, contenders: &[Contender]) -> Decision {
        let mut decision = Decision::unchanged(self.found, self.claim);
        for name in self.leaving_holders(contenders).filter(|name| *name != holder).chain([holder]) {
            self.note(&mut decision, name, Finding::CleanupPending);
        }
        for contender in contenders.iter().filter(|it| it.is_enforcing && it.name() != holder) {
            self.note(&mut decision, contender.name(), Finding::Blocked { holder: holder.clone() });
        }
        decision
    }

    fn settle(&self, contenders: &[Contender]) -> Decision {
        let mut decision = Decision::unchanged(self.found, self.claim);
        let loses_a_holder = self.leaving_holders(contenders).next().is_some();
        decision.needs_live_check =
            self.policies.complete && (loses_a_holder || self.would_come_off(contenders));
        if self.is_retained(contenders) {
            // From here on the entry counts as one that was already there.
            decision.claim = None;
        }
        let Some(winner) = contenders.first() else {
            self.take_back(&mut decision);
            return decision;
        };

        let (allies, losers): (Vec<&Contender>, Vec<&Contender>) =
            contenders.iter().partition(|contender| contender.desired.agrees(&winner.desired));
        self.note_losers(winner, &losers, &mut decision);
        let enforcing: Vec<&Contender> = allies.iter().copied().filter(|ally| ally.is_enforcing).collect();
        decision.serves = enforcing.iter().map(|ally| ally.name().clone()).collect();
        if let Some(first) = enforcing.first() {
            match &*first.desired {
                Desired::Set(value) => self.set(first.name(), value, &mut decision),
                Desired::Absent => decision.remove(first.name(), Why::Removed),
                Desired::Startup { .. } => self.keep_or_lift_startup_taint(&enforcing, &mut decision),
            }
        }
        self.update_holders(contenders, &allies, &mut decision);
        decision
    }

    fn note_losers(&self, winner: &Contender, losers: &[&Contender], decision: &mut Decision) {
        for loser in losers.iter().filter(|loser| loser.is_enforcing) {
            if winner.rank.is_unknown() {
                self.note(decision, loser.name(), Finding::Blocked { holder: winner.name().clone() });
            } else if winner.rank.ties_with(loser.rank) {
                self.note(decision, loser.name(), Finding::Conflict { winner: winner.name().clone() });
            }
        }
    }

    fn update_holders(&self, contenders: &[Contender], allies: &[&Contender], decision: &mut Decision) {
        let mut holders: Vec<(Name, bool)> =
            allies.iter().map(|ally| (ally.name().clone(), ally.retain)).collect();
        // Striking a holder off is a kind of taking back, so that too needs complete knowledge.
        if let Some(old) = self.claim
            && decision.claim.is_some()
            && self.is_upheld(contenders)
            && !self.policies.complete
        {
            for name in self.leaving_holders(contenders) {
                holders.push((name.clone(), old.holders[name]));
                self.note(decision, name, Finding::CleanupPending);
            }
        }
        if let Some(claim) = &mut decision.claim {
            claim.holders = holders.into_iter().collect();
        }
    }

    fn set(&self, policy: &Name, value: &str, decision: &mut Decision) {
        // A startup claim ends when its agent takes the taint off.
        let claim = decision.claim.take().filter(|claim| !claim.startup || self.is_intact());
        let adopted = claim.as_ref().is_some_and(|claim| claim.adopted);
        let (why, was) = match claim {
            Some(claim) if claim.value == value => (Why::Drift, claim.was),
            Some(claim) => (Why::Declared, claim.was),
            // Only `adopt` claims an entry that was already right.
            None if self.found == Some(value) => return,
            // A repair does not claim it either, so the value that someone gave it is not one to restore.
            None if self.was_found_right(&decision.serves, value) => {
                decision.value = Some(value.into());
                decision.cause = Some((policy.clone(), Why::Drift));
                return;
            }
            None => {
                let lifted = self.record.lifted.get(self.entry).map(|line| line.value.clone());
                (Why::Declared, self.found.map(Into::into).or(lifted))
            }
        };
        decision.value = Some(value.into());
        decision.claim =
            Some(Claim { value: value.into(), holders: Default::default(), was, startup: false, adopted });
        decision.cause = Some((policy.clone(), why));
    }

    fn was_found_right(&self, policies: &[Name], value: &str) -> bool {
        let found_right = &self.inputs.found_right;
        self.may_be_repaired
            && policies.iter().any(|name| found_right.contains(name, self.entry, Some(value)))
    }

    /// Only admission and an opening gate put a startup taint on. Here it can only stay or go.
    fn keep_or_lift_startup_taint(&self, contenders: &[&Contender], decision: &mut Decision) {
        let all: Vec<(&Name, &Startup)> =
            contenders.iter().filter_map(|it| Some((it.name(), it.startup()?))).collect();
        // Where policies share the taint, it waits for all their checks. If none has one, it waits for all their timeouts.
        let has_checks = all.iter().any(|(_, it)| it.until.is_some());
        let awaited =
            all.iter().filter(|(_, it)| if has_checks { it.until.is_some() } else { it.timeout.is_some() });
        let ends: Option<Vec<(Why, &Name)>> =
            awaited.map(|(policy, startup)| Some((self.observer.end_of(startup)?, *policy))).collect();
        if let Some((why, policy)) = ends.into_iter().flatten().min_by_key(|(why, _)| *why != Why::TimedOut) {
            return decision.remove(policy, why);
        }
        if !decision.claim.as_ref().is_some_and(|claim| claim.startup && self.is_intact()) {
            // If it was enforced until now, its agent has already looked and would never take it off.
            self.take_back(decision);
        }
        if decision.value.is_some() {
            for (policy, startup) in all.iter().filter(|(_, it)| self.observer.end_of(it).is_none()) {
                self.note(decision, policy, Finding::Starting { until: startup.until.clone() });
            }
        }
    }

    fn take_back(&self, decision: &mut Decision) {
        let Some(claim) = decision.claim.take() else { return };
        let restored = claim.value_to_restore(self.policies);
        let restoring_would_evict = restored.is_some() && self.entry.evicts();
        if !self.is_intact() || restoring_would_evict {
            return;
        }
        decision.value = restored;
        decision.cause = claim.holders.into_keys().next().map(|holder| {
            let why = match self.policies.get(&holder) {
                Err(_) => Why::PolicyDeleted,
                Ok(_) if self.selected.iter().any(|policy| policy.name == holder) => Why::EditedOut,
                Ok(_) => Why::Deselected,
            };
            (holder, why)
        });
    }

    /// A `remove`, or a value that was already right, wins without a claim. Pausing or renaming such a winner must
    /// not let a losing `NoExecute` on, because an eviction cannot be undone.
    fn keep_losing_no_execute_off(&self, contenders: &[Contender], decision: &mut Decision) {
        let Some(best) = contenders.first().filter(|_| self.puts_no_execute_on(decision)) else { return };
        let as_found = self.found.map_or(Desired::Absent, |value| Desired::Set(value.into()));
        let would_win = |policy: &&&Policy| {
            self.wishes.of(policy, self.entry) == Some(&as_found) && policy.rank() < best.rank
        };
        let Some(winner) = self.inactive.iter().filter(would_win).min_by_key(|policy| policy.rank()) else {
            return;
        };
        *decision = Decision::unchanged(self.found, self.claim);
        if self.policies.get(&winner.name).is_err() {
            self.note(decision, &winner.name, Finding::CleanupPending);
            self.note(decision, best.name(), Finding::Blocked { holder: winner.name.clone() });
        }
    }

    /// Pausing or renaming a policy during its drain must not hand the taint to another policy, which might
    /// put it on at once.
    fn wait_for_inactive_rollout(&self, contenders: &[Contender], decision: &mut Decision) {
        let Some(best) = contenders.first().filter(|_| self.puts_no_execute_on(decision)) else { return };
        let Some(awaited) = self.interrupted_drain().or_else(|| self.inactive_requester(best, decision))
        else {
            return;
        };
        let waiting = std::mem::take(&mut decision.serves);
        *decision = Decision::unchanged(self.found, self.claim);
        if self.policies.get(awaited).is_err() {
            self.note(decision, awaited, Finding::CleanupPending);
        }
        for policy in &waiting {
            self.note(decision, policy, Finding::Blocked { holder: awaited.clone() });
        }
    }

    /// The policy whose twin of this taint is in the record, if it is paused, unreadable or not surely gone.
    fn interrupted_drain(&self) -> Option<&'a Name> {
        let twins = self.record.twins.iter().filter(|(entry, _)| entry.key == self.entry.key);
        twins.map(|(_, twin)| &twin.policy).find(|name| match self.policies.get(name) {
            Ok(policy) => policy.frozen == Some(Freeze::Paused),
            Err(Missing::Deleted { .. }) => !self.policies.complete,
            Err(Missing::Unreadable | Missing::Waiting) => true,
        })
    }

    /// The inactive policy that would outrank the taint or drain for it. Its drain may not have written a twin yet.
    fn inactive_requester(&self, best: &Contender, decision: &Decision) -> Option<&'a Name> {
        // These are urgent, since pods could land meanwhile, and few can have landed yet.
        if self.inputs.is_joining || matches!(decision.cause, Some((_, Why::Drift))) {
            return None;
        }
        let requester = self.policies.requester(&decision.serves)?;
        let would_request = |policy: &&&Policy| {
            let Some(desired) = self.wishes.of(policy, self.entry) else { return false };
            if !desired.agrees(&best.desired) {
                return policy.rank() < best.rank && !matches!(desired, Desired::Startup { .. });
            }
            policy.drain().is_some() && policy.rollout_rank() < requester.rollout_rank()
        };
        Some(&self.inactive.iter().filter(would_request).min_by_key(|policy| policy.rank())?.name)
    }

    fn puts_no_execute_on(&self, decision: &Decision) -> bool {
        let sets_new_value = decision.value.is_some() && decision.value.as_deref() != self.found;
        self.entry.evicts() && sets_new_value
    }

    fn note_what_frozen_policies_would_change(&self, contenders: &[Contender], decision: &mut Decision) {
        for policy in self.selected.iter().filter(|it| it.frozen.is_some() && !self.is_joining_work(it)) {
            let Some(desired) = self.wish_of(policy) else { continue };
            let would_lose = |best: &Contender| best.rank < policy.rank() && !best.desired.agrees(desired);
            if contenders.first().is_some_and(would_lose) {
                continue;
            }
            let wanted = match desired {
                Desired::Set(value) => Some(value.clone()),
                Desired::Absent => None,
                Desired::Startup(Startup { is_conditional: true, .. }) if !decision.serves.is_empty() => {
                    continue;
                }
                Desired::Startup(startup) if self.observer.end_of(startup).is_some() => None,
                Desired::Startup(Startup { until, .. }) => {
                    if decision.value.is_some() {
                        self.note(decision, &policy.name, Finding::Starting { until: until.clone() });
                    }
                    continue;
                }
            };
            if wanted != decision.value {
                self.note(decision, &policy.name, Finding::Differs { found: decision.value.clone(), wanted });
            }
        }

        // A frozen policy would also take back what it alone holds and no longer wants.
        let ([only], Some(claim)) = (contenders, self.claim) else { return };
        let wants_it =
            |policy: &&Policy| policy.name == *only.name() && self.wishes.of(policy, self.entry).is_some();
        let is_frozen = self
            .policies
            .get(only.name())
            .is_ok_and(|it| it.frozen.is_some() && !self.keeps_through_slip(it))
            && !only.is_enforcing;
        if is_frozen && self.is_intact() && !self.selected.iter().any(wants_it) {
            let (found, wanted) = (decision.value.clone(), claim.value_to_restore(self.policies));
            if found != wanted {
                self.note(decision, only.name(), Finding::Differs { found, wanted });
            }
        }
    }

    fn holders(&self) -> impl Iterator<Item = &'a Name> + use<'a> {
        self.claim.into_iter().flat_map(|claim| claim.holders.keys())
    }

    /// The claim's holders that no longer contend for the entry.
    fn leaving_holders(&self, contenders: &[Contender]) -> impl Iterator<Item = &'a Name> {
        self.holders().filter(|holder| contenders.iter().all(|contender| contender.name() != *holder))
    }

    /// Whether the node still has the value that taintkeeper set.
    fn is_intact(&self) -> bool {
        self.claim.is_some_and(|claim| self.found == Some(&claim.value))
    }

    /// Whether the winner wants just what is claimed.
    fn is_upheld(&self, contenders: &[Contender]) -> bool {
        match (self.claim, contenders.first()) {
            (Some(claim), Some(winner)) => winner.desired.agrees(&claim.desired()),
            _ => false,
        }
    }

    /// Whether the winner would take off what the record says that we put on. Admission may have written that line
    /// for a newer version of the policy than the cache has.
    fn would_come_off(&self, contenders: &[Contender]) -> bool {
        let winner_sets_it =
            contenders.first().is_some_and(|winner| matches!(*winner.desired, Desired::Set(_)));
        self.is_intact() && !self.is_upheld(contenders) && !winner_sets_it
    }

    /// Whether every holder has left, and one of them was deleted with `deletionPolicy: Retain`.
    fn is_retained(&self, contenders: &[Contender]) -> bool {
        let Some(claim) = self.claim else { return false };
        let retains = |(name, recorded): (&Name, &bool)| match self.policies.get(name) {
            Err(Missing::Deleted { retain, .. }) => retain.unwrap_or(*recorded),
            _ => false,
        };
        !self.is_upheld(contenders)
            && self.leaving_holders(contenders).count() == claim.holders.len()
            && claim.holders.iter().any(retains)
    }

    fn note(&self, decision: &mut Decision, policy: &Name, finding: Finding) {
        decision.notes.push(Note { policy: policy.clone(), entry: self.entry.clone(), finding });
    }
}
