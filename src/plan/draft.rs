//! A plan in the making: the decisions so far, laid over the node.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    Change, Desired, Entry, Finding, FoundRight, Freeze, Inputs, Kind, Missing, Name, Node, Note, Plan,
    Policies, Policy, PolicyNodeState,
    check::Observer,
    decide::{Decision, EntryInput},
    opening::Opening,
    record::{self, Claim, Record},
    select::View,
    wishes::Wishes,
};

pub struct Draft<'a> {
    pub policies: &'a Policies,
    pub node: &'a Node,
    pub record: &'a Record,
    pub inputs: &'a Inputs,
    /// The labels as selectors see them once the decisions so far are carried out.
    pub view: View<'a>,
    pub selected: Vec<&'a Policy>,
    pub wishes: Wishes,
    pub decided: BTreeMap<Entry, Decision>,
    /// The entries that an earlier round changed.
    changed: BTreeSet<Entry>,
    pub opening: Opening,
    /// The record to store. Its claims are filled in last.
    pub new_record: Record,
    pub plan: Plan,
}

impl<'a> Draft<'a> {
    pub fn new(policies: &'a Policies, node: &'a Node, record: &'a Record, inputs: &'a Inputs) -> Self {
        let view = View::new(node, record);
        Self {
            selected: select(policies.live.values(), node, &view),
            view,
            policies,
            node,
            record,
            inputs,
            wishes: Wishes::default(),
            decided: BTreeMap::new(),
            changed: BTreeSet::new(),
            opening: Opening::default(),
            new_record: Record { lost_pods: record.lost_pods.clone(), ..Record::default() },
            plan: Plan { paused: node.is_paused(), lost_pods: record.lost_pods.clone(), ..Plan::default() },
        }
    }

    /// Decides the labels in rounds, until the policies that select the node stay the same.
    ///
    /// Selectors do not see a label that we claim, so what they see of one label can change at most three times: when
    /// it is repaired, when a deleted policy's claim on it ends with `Retain`, and when it is removed. None can happen
    /// twice. A repair needs a label that no earlier round has changed, every new claim is a live policy's, and a
    /// removed label comes back only with a claim. So the loop ends by itself within its bound.
    pub fn decide_labels(&mut self) {
        for round in 0.. {
            self.wish_for_roles();
            self.decide(|kind| kind == Kind::Label);
            let view = self.view_after_decisions();
            if view == self.view {
                return;
            }
            if round >= 3 * self.decided.len() {
                // The planner's properties check the argument above. A release only stops.
                debug_assert!(false, "the labels of {} do not settle", self.node.name);
                return;
            }
            self.selected = select(self.policies.live.values(), self.node, &view);
            self.view = view;
            self.plan.reselects = true;
        }
    }

    pub fn decide_taints_and_annotations(&mut self) {
        self.decide(|kind| kind != Kind::Label);
    }

    /// Decides every entry of these kinds that is wanted or claimed, starting from what earlier rounds made of it.
    fn decide(&mut self, is_included: impl Fn(Kind) -> bool) {
        let wanted =
            self.selected.iter().flat_map(|policy| policy.desired.keys()).chain(self.wishes.entries());
        let known = wanted.chain(self.record.claims.keys()).chain(self.decided.keys());
        let entries: BTreeSet<Entry> = known.filter(|entry| is_included(entry.kind)).cloned().collect();
        let inactive = self.inactive();

        for entry in entries {
            let mut decision = self.decide_entry(&entry, &inactive);
            if entry.kind == Kind::Label && decision.value.as_deref() != self.so_far(&entry).0 {
                self.changed.insert(entry.clone());
            }
            if let Some(earlier) = self.decided.remove(&entry) {
                decision.needs_live_check |= earlier.needs_live_check;
                if decision.value == earlier.value {
                    decision.cause = earlier.cause;
                }
            }
            self.decided.insert(entry, decision);
        }
    }

    pub fn decide_entry(&self, entry: &Entry, inactive: &[&Policy]) -> Decision {
        let (found, claim) = self.so_far(entry);
        // A refused label is left out here and not at the end, since it may decide which policies select the node.
        if entry.kind == Kind::Label && self.inputs.refused.contains(entry) {
            return Decision::unchanged(found, claim);
        }
        self.decide_from(entry, found, claim, inactive)
    }

    /// What would become of the entry if it had this value and this claim.
    pub fn decide_from(
        &self,
        entry: &Entry,
        found: Option<&str>,
        claim: Option<&Claim>,
        inactive: &[&Policy],
    ) -> Decision {
        let input = EntryInput {
            entry,
            found,
            claim,
            may_be_repaired: !self.changed.contains(entry),
            selected: &self.selected,
            inactive,
            wishes: &self.wishes,
            policies: self.policies,
            observer: self.observer(),
            record: self.record,
            inputs: self.inputs,
        };
        input.decide()
    }

    /// Leaves an entry and its claim as they are for now. Returns the policies that wanted the change.
    pub fn keep_back(&mut self, entry: &Entry) -> Vec<Name> {
        let found = self.found(entry);
        let Some(decision) = self.decided.get_mut(entry) else { return Vec::new() };
        decision.value = found.map(Into::into);
        decision.claim = self.record.claims.get(entry).cloned();
        decision.needs_live_check = false;
        decision.serves.clone()
    }

    /// The entry's value and claim, as earlier rounds have left them.
    fn so_far(&self, entry: &Entry) -> (Option<&str>, Option<&Claim>) {
        match self.decided.get(entry) {
            Some(earlier) => (earlier.value.as_deref(), earlier.claim.as_ref()),
            None => (self.found(entry), self.record.claims.get(entry)),
        }
    }

    pub fn observer(&self) -> Observer<'_> {
        Observer { node: self.node, labels: &self.view, inputs: self.inputs }
    }

    /// The paused, unreadable and just-deleted policies that select the node, but for those in `Audit` mode.
    pub fn inactive(&self) -> Vec<&'a Policy> {
        let mut inactive = select(self.policies.remembered.values(), self.node, &self.view);
        inactive.extend(self.selected.iter().filter(|policy| policy.frozen == Some(Freeze::Paused)));
        inactive.retain(|policy| !policy.is_audit);
        inactive
    }

    fn view_after_decisions(&self) -> View<'a> {
        let mut view = View::plain(self.node);
        for (entry, decision) in self.decided.iter().filter(|(entry, _)| entry.kind == Kind::Label) {
            let visible = match &decision.claim {
                Some(claim) if decision.value.as_ref() == Some(&claim.value) => &claim.was,
                _ => &decision.value,
            };
            view.set(&entry.key, visible.as_deref());
        }
        view
    }

    /// Notes the unclaimed entries that are right, and those that were and have yet to be repaired.
    ///
    /// A policy in `Audit` mode notes none. Whatever it sets once it is enforced, it sets for the first time.
    pub fn note_found_right(&mut self) {
        // With a damaged record there is no telling what is unclaimed.
        if self.plan.unreadable_record.is_some() {
            return;
        }
        let mut found_right = FoundRight::default();
        for policy in self.selected.iter().filter(|policy| !policy.is_audit) {
            for (entry, desired) in &policy.desired {
                let wanted = match desired {
                    Desired::Set(value) => Some(value.as_str()),
                    Desired::Absent => None,
                    Desired::Startup { .. } => continue,
                };
                let Some(decision) = self.decided.get(entry).filter(|it| it.claim.is_none()) else {
                    continue;
                };
                let (found, decided) = (self.found(entry), decision.value.as_deref());
                let was_right = || self.inputs.found_right.contains(&policy.name, entry, wanted);
                let is_noted = if decided == wanted {
                    found == wanted || was_right()
                } else {
                    // A paused policy repairs it when it is resumed.
                    policy.frozen == Some(Freeze::Paused) && decided == found && was_right()
                };
                if is_noted {
                    found_right.insert(&policy.name, entry, wanted);
                }
            }
        }
        self.plan.found_right = found_right;
    }

    /// The entry's value on the node, unless that is a twin of ours.
    pub fn found(&self, entry: &Entry) -> Option<&'a str> {
        self.node.value(entry).filter(|_| !self.has_twin(entry))
    }

    pub fn has_twin(&self, entry: &Entry) -> bool {
        self.record.twins.get(entry).is_some_and(|twin| self.node.value(entry) == Some(&twin.value))
    }

    pub fn state_of(&mut self, policy: &Name) -> &mut PolicyNodeState {
        self.plan.policies.entry(policy.clone()).or_default()
    }

    /// Turns the decisions into changes and a new record.
    pub fn finish(mut self) -> Plan {
        self.note_selection();
        for (entry, decision) in std::mem::take(&mut self.decided) {
            self.add_decision(entry, decision);
        }
        self.keep_lifted_lines();
        if self.new_record != *self.record {
            self.plan.record = Some(record::format(&self.new_record));
        }
        self.plan
    }

    /// A lifted taint's line stays until the taint is claimed again, or its policy no longer asks for it.
    fn keep_lifted_lines(&mut self) {
        self.new_record.lifted.clear();
        for (entry, lifted) in &self.record.lifted {
            let is_awaited = match self.policies.get(&lifted.policy) {
                Ok(policy) => policy.frozen.is_some() || policy.desired.contains_key(entry),
                Err(missing) => !self.policies.complete || !matches!(missing, Missing::Deleted { .. }),
            };
            let is_back = self.new_record.claims.contains_key(entry);
            let stays = !is_back && (is_awaited || self.policies.paused_all.is_some());
            // Having a state is what gets the node planned again when this policy changes.
            self.state_of(&lifted.policy).pending |= !stays;
            self.new_record.lifted.extend(stays.then(|| (entry.clone(), lifted.clone())));
        }
    }

    fn note_selection(&mut self) {
        for policy in std::mem::take(&mut self.selected) {
            self.state_of(&policy.name).selected = true;
        }
        if !self.view.is_plain() && !self.plan.reselects {
            for policy in select(self.policies.live.values(), self.node, &View::plain(self.node)) {
                let state = self.state_of(&policy.name);
                state.own_labels_only = !state.selected;
            }
        }
    }

    fn add_decision(&mut self, entry: Entry, decision: Decision) {
        let (before, old_claim) = (self.node.value(&entry), self.record.claims.get(&entry));
        let value_changes = before != decision.value.as_deref();
        let needs_write = value_changes || old_claim != decision.claim.as_ref();
        let cause = decision.cause.filter(|_| value_changes);

        let holders = old_claim.iter().flat_map(|claim| claim.holders.keys());
        for policy in holders.chain(&decision.serves).chain(cause.iter().map(|(policy, _)| policy)) {
            self.state_of(policy).pending |= needs_write;
        }
        decision.notes.into_iter().for_each(|note| self.add_note(note));
        self.plan.needs_live_check |= decision.needs_live_check;
        if let Some((policy, why)) = cause {
            let others = decision.serves.into_iter().filter(|other| *other != policy);
            self.plan.also_wanted_by.extend(others.map(|other| (entry.clone(), other)));
            let (entry, before) = (entry.clone(), before.map(Into::into));
            self.plan.changes.push(Change { entry, before, after: decision.value, policy, why });
        }
        if let Some(claim) = decision.claim {
            self.new_record.claims.insert(entry, claim);
        }
    }

    pub fn add_note(&mut self, note: Note) {
        let policy = &note.policy;
        match note.finding {
            Finding::Conflict { .. } => self.state_of(policy).conflict = true,
            Finding::Differs { .. } => self.state_of(policy).differs = true,
            Finding::CleanupPending => self.state_of(policy).cleanup_pending = true,
            Finding::Blocked { .. } | Finding::AwaitsReplacement { .. } => {
                self.state_of(policy).blocked = true
            }
            Finding::SelectorMatchesNothing => self.state_of(policy).selector_matches_nothing = true,
            Finding::AgentKeptOut { .. } => self.state_of(policy).agent_kept_out = true,
            Finding::Starting { .. } | Finding::GateWaits => match self.inputs.stuck_in {
                Some(Duration::ZERO) => self.state_of(policy).startup_stuck = true,
                stuck_in => self.replan_after(stuck_in),
            },
            Finding::AtLimit { .. } => self.state_of(policy).at_limit = true,
            Finding::RoleSkipped { .. } => self.state_of(policy).role_skipped = true,
        }
        self.plan.notes.push(note);
    }

    pub fn replan_after(&mut self, wait: Option<Duration>) {
        self.plan.replan_after = self.plan.replan_after.into_iter().chain(wait).min();
    }
}

fn select<'a>(policies: impl Iterator<Item = &'a Arc<Policy>>, node: &Node, view: &View) -> Vec<&'a Policy> {
    policies.map(Arc::as_ref).filter(|policy| policy.selector.selects(&node.name, view)).collect()
}
