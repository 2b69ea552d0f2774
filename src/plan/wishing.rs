//! What policies want of this node in particular: its role, and the conditional taints that it is due.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Conditional, ConditionalState, Desired, Entry, Finding, Kind, Note, Policy, Stage, Verdict, Why,
    draft::Draft, policies::ROLE_PREFIX, record::Unreadable, wishes::Wishes,
};

/// A kubelet may set most labels on its own Node, and must not make itself one of these that way.
const RESERVED_ROLES: [&str; 2] = ["control-plane", "master"];

impl<'a> Draft<'a> {
    /// Starts the wishes afresh with the role labels, which follow the labels that selectors see.
    pub fn wish_for_roles(&mut self) {
        let mut wishes = Wishes::default();
        for policy in &self.selected {
            let Some((_, role)) = self.role_source(policy).filter(|(_, role)| is_role(role)) else {
                continue;
            };
            let entry = Entry::new(Kind::Label, &format!("{ROLE_PREFIX}{role}"));
            // Any value shows the role, and pods may select by the one that is there.
            let is_drift =
                self.record.claims.get(&entry).is_some_and(|claim| claim.holders.contains_key(&policy.name));
            let is_to_adopt = policy.adopts && self.view.get(&entry.key) == Some("");
            let has_it = self.view.get(&entry.key).is_some() && !is_drift && !is_to_adopt;
            let sets_it = |other: &&Policy| {
                other.frozen.is_none() && matches!(other.desired.get(&entry), Some(Desired::Set(_)))
            };
            if !has_it && !self.selected.iter().any(sets_it) {
                wishes.set(&policy.name, &entry, Some(Desired::Set(String::new())));
            }
        }
        self.wishes = wishes;
    }

    pub fn note_skipped_roles(&mut self) {
        for policy in self.selected.clone() {
            let Some((key, role)) = self.role_source(policy).filter(|(_, role)| !is_role(role)) else {
                continue;
            };
            let (entry, finding) = (Entry::new(Kind::Label, key), Finding::RoleSkipped { role: role.into() });
            self.add_note(Note { policy: policy.name.clone(), entry, finding });
        }
    }

    /// The first label of `roleFrom` that the node has, and its value.
    fn role_source(&self, policy: &'a Policy) -> Option<(&'a str, &str)> {
        policy.role_from.iter().find_map(|key| Some((&**key, self.view.get(key)?)))
    }

    /// Adds the conditional taints. Call it once the labels are decided, since a check may read them.
    pub fn wish_for_conditional_taints(&mut self) {
        // A policy that has only just gone still keeps others from putting on a `NoExecute` in its place.
        for policy in self.inactive().into_iter().filter(|policy| policy.frozen.is_none()) {
            for taint in policy.conditional.values() {
                self.wishes.set(&policy.name, &taint.entry, self.assess(taint).1);
            }
        }
        let all = self.selected.iter().flat_map(|policy| policy.conditional.values());
        let mut taints: Vec<_> = all.cloned().collect();
        // What an `unless` taint is depends on whether another policy sets the entry, so those come last.
        taints.sort_by_key(|taint| taint.is_unless);
        for taint in taints {
            let (state, desired) = self.assess(&taint);
            self.wishes.set(&taint.policy, &taint.entry, desired);
            self.plan.conditional.push(state);
        }
        self.keep_under_ceilings();
    }

    /// Drops the wishes that would put a taint on without a place.
    fn keep_under_ceilings(&mut self) {
        let is_left_alone =
            self.plan.paused || matches!(self.plan.unreadable_record, Some(Unreadable::Newer { .. }));
        let mut contending = BTreeMap::<Entry, Vec<Arc<Conditional>>>::new();
        for ConditionalState { taint, stage, is_frozen, .. } in self.plan.conditional.clone() {
            match stage {
                Stage::Waiting if is_left_alone => self.keep_off(&taint, Stage::Overruled),
                Stage::Waiting if !is_frozen => {
                    contending.entry(taint.entry.clone()).or_default().push(taint)
                }
                // A frozen policy is no contender. It asks for places all the same, so that status shows what it would do.
                Stage::Waiting if self.has_place(&taint) => self.set_stage(&taint, Stage::Placed),
                Stage::Waiting => self.keep_off(&taint, Stage::Waiting),
                _ => {}
            }
        }
        for (entry, due) in contending {
            self.place_winners(&entry, due);
        }
    }

    /// Only a policy that would win the entry asks for a place, or a node that is never to get the taint would use one up.
    /// If it has none, the next in rank gets its turn.
    fn place_winners(&mut self, entry: &Entry, mut due: Vec<Arc<Conditional>>) {
        while !due.is_empty() {
            let serves = self.decide_entry(entry, &self.inactive()).serves;
            let winners: Vec<_> = due.extract_if(.., |taint| serves.contains(&taint.policy)).collect();
            // A policy that is served and is not among these needs no place.
            let goes_on = serves.len() > winners.len() || winners.iter().any(|taint| self.has_place(taint));
            if goes_on || winners.is_empty() {
                winners.iter().for_each(|taint| self.set_stage(taint, Stage::Placed));
                break;
            }
            winners.iter().for_each(|taint| self.keep_off(taint, Stage::Waiting));
        }
        // The losers keep their wishes, so that a tie is reported as usual.
        due.iter().for_each(|taint| self.set_stage(taint, Stage::Overruled));
    }

    fn has_place(&self, taint: &Conditional) -> bool {
        self.inputs.places.iter().any(|(entry, policy)| *entry == taint.entry && *policy == taint.policy)
    }

    fn keep_off(&mut self, taint: &Arc<Conditional>, stage: Stage) {
        self.wishes.set(&taint.policy, &taint.entry, self.without_taint(taint));
        self.set_stage(taint, stage);
    }

    fn set_stage(&mut self, taint: &Arc<Conditional>, stage: Stage) {
        if let Some(state) = self.plan.conditional.iter_mut().find(|state| Arc::ptr_eq(&state.taint, taint)) {
            state.stage = stage;
        }
    }

    /// Decides a missing taint again as on a joining node, which is born with its `unless` taints and needs no place for
    /// them. Nothing changes if it is to go on for good, for another policy's sake.
    pub fn decide_as_at_birth(&mut self, entry: &Entry) {
        let is_unless = |state: &ConditionalState| {
            let policy = self.policies.get(&state.taint.policy);
            state.taint.entry == *entry
                && state.taint.is_unless
                && policy.is_ok_and(Policy::serves_joining_nodes)
        };
        let unless: Vec<_> =
            self.plan.conditional.iter().filter(|it| is_unless(it)).map(|it| it.taint.clone()).collect();
        let is_anothers = self.decided.get(entry).is_some_and(|decision| {
            decision.value.is_some()
                && decision.serves.iter().any(|name| unless.iter().all(|it| it.policy != *name))
        });
        if unless.is_empty()
            || is_anothers
            || self.found(entry).is_some()
            || self.opening.taints.contains(entry)
        {
            return;
        }
        for taint in &unless {
            self.wishes.set(&taint.policy, entry, taint.at_birth().map(Desired::Startup));
            self.set_stage(taint, Stage::Starting);
        }
        self.decided.remove(entry);
        self.decided.insert(entry.clone(), self.decide_entry(entry, &self.inactive()));
    }

    pub fn note_waiting_for_places(&mut self) {
        for ConditionalState { taint, stage, .. } in self.plan.conditional.clone() {
            if stage == Stage::Waiting {
                let finding = Finding::AtLimit { value: taint.value.clone() };
                self.add_note(Note { policy: taint.policy.clone(), entry: taint.entry.clone(), finding });
            }
        }
    }

    pub fn name_checks_as_causes(&mut self) {
        for state in &self.plan.conditional {
            let (policy, entry) = (&state.taint.policy, &state.taint.entry);
            let was_kept_on = self.record.claims.get(entry).is_some_and(|claim| !claim.startup);
            let cause = self.decided.get_mut(entry).and_then(|decision| decision.cause.as_mut());
            let Some((_, why)) = cause.filter(|(cause, _)| cause == policy) else { continue };
            *why = match *why {
                Why::Declared => Why::Triggered,
                Why::EditedOut => Why::Cleared,
                Why::Started if was_kept_on => Why::Cleared,
                other => other,
            };
        }
    }

    /// Each conditional `NoExecute` that may be on its way, but is no request yet.
    pub fn upcoming_no_execute(&self) -> impl Iterator<Item = &Conditional> {
        let upcoming = self.plan.conditional.iter().filter(|state| {
            let is_coming = match state.stage {
                Stage::Pending(_) | Stage::Waiting => true,
                Stage::Unknown => state.reading.verdict == Verdict::Unreadable,
                _ => false,
            };
            is_coming && !state.is_frozen && state.taint.entry.evicts()
        });
        upcoming.map(|state| &*state.taint)
    }
}

/// The empty value is the only one that a label can have and the name of a label cannot.
fn is_role(value: &str) -> bool {
    !value.is_empty() && !RESERVED_ROLES.iter().any(|reserved| value.eq_ignore_ascii_case(reserved))
}
