//! One node's side of a rollout: keeps back the `NoExecute` taints that have no permit, and places their twins.
//!
//! Twins are no part of the contest between policies. Entries are decided as if ours were not there, and a twin
//! then takes a place only if that is empty. So a taint that was there before stays.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Count, Desired, DrainRules, Entry, Finding, Kind, Missing, Name, PendingNoExecute, Policy, Protects,
    RolloutPhase, Verdict, Why, decide::Decision, draft::Draft, pods::NoExecuteTaint, record::Line,
};
use crate::policy::{Effect, SEAL};

/// The twins that the node should have, each with the reason for putting it on.
type WantedTwins = BTreeMap<Entry, (Line, Why)>;

impl Draft<'_> {
    pub fn stage_no_execute(&mut self) {
        for policy in &self.record.draining {
            self.state_of(policy).has_closed = true;
        }
        if self.policies.paused_all.is_some() && !self.inputs.is_new {
            // Only what replaces a gate can be written, but the other requests keep a hold or a drain in being.
            for (entry, request) in self.requests() {
                if request.must_not_evict && self.inputs.phases.of(&request) != RolloutPhase::Permitted {
                    self.keep_back(&entry);
                }
                self.plan.requests.push(request);
            }
            return self.keep_taints_until_replaced(None);
        }
        let mut twins = WantedTwins::new();
        // The policies that have a taint whose phase is not known yet.
        let mut undecided = BTreeSet::new();
        let mut awaited = self.policy_with_blocked_no_execute();
        for (entry, request) in self.requests() {
            let phase = self.inputs.phases.of(&request);
            if phase != RolloutPhase::Permitted {
                awaited.get_or_insert(request.policy.clone());
                for policy in self.keep_back(&entry) {
                    self.state_of(&policy).awaits_permit = true;
                    if phase == RolloutPhase::Undecided {
                        undecided.insert(policy);
                    }
                }
            }
            if !request.must_not_evict {
                self.new_record
                    .draining
                    .extend((phase == RolloutPhase::Closed).then(|| request.policy.clone()));
                twins.extend(twins_for(&request, phase));
            }
            self.plan.requests.push(request);
        }
        self.keep_taints_until_replaced(awaited);
        self.keep_unfinished_drains(&undecided, &mut twins);
        self.place(twins);
        self.note_times();
        self.plan.deferred = !undecided.is_empty() && self.can_all_changes_wait(&undecided);
    }

    /// A request for each decision that would put on a `NoExecute` taint, or change the value of one.
    fn requests(&self) -> Vec<(Entry, PendingNoExecute)> {
        let mut requests = Vec::new();
        for (entry, decision) in &self.decided {
            let Some(value) = &decision.value else { continue };
            if !entry.evicts() || self.node.value(entry) == Some(value) {
                continue;
            }
            let Some(policy) = self.policies.requester(&decision.serves) else { continue };
            let is_all_paused = self.policies.paused_all.is_some();
            let must_not_evict = policy.frozen.is_some() || is_all_paused && self.is_part_of_joining(entry);
            let is_conditional =
                |name: &Name| self.policies.get(name).is_ok_and(|it| it.conditional.contains_key(entry));
            let is_repair = matches!(decision.cause, Some((_, Why::Drift)));
            // The mark is the policy's, and only the twin shows which of its taints the node was closed for.
            let twin = Entry::new(Kind::Taint(Effect::PreferNoSchedule), &entry.key);
            let request = PendingNoExecute {
                policy: policy.name.clone(),
                strategy: policy.strategy().filter(|_| !must_not_evict),
                taint: NoExecuteTaint { key: entry.key.clone(), value: value.clone() },
                rules: self.rules_for(policy, &decision.serves),
                is_urgent: is_repair || decision.serves.iter().all(is_conditional),
                node_is_closed: self.record.draining.contains(&policy.name)
                    && self.node.value(&twin).is_some(),
                node_is_paused: self.plan.paused || is_all_paused && !must_not_evict,
                must_not_evict,
                replaces_gate: self.opening.part_of_joining.contains(entry),
            };
            requests.push((entry.clone(), request));
        }
        requests
    }

    /// Each policy that shares the taint and says `Drain` has a say. `protectPods: true` speaks for the node, so it holds
    /// from any policy that selects it.
    fn rules_for(&self, requester: &Policy, sharing: &[Name]) -> DrainRules {
        let sharing = sharing.iter().filter_map(|name| self.policies.get(name).ok());
        let draining = sharing.filter(|policy| policy.strategy() == requester.strategy());
        let mut rules = draining.map(Policy::drain_rules).fold(requester.drain_rules(), DrainRules::and);
        let mut enforcing = self.selected.iter().filter(|policy| !policy.is_audit);
        if enforcing.any(|policy| policy.drain_rules().protects == Protects::MarkedAndBarePods) {
            rules.protects = Protects::MarkedAndBarePods;
        }
        rules
    }

    /// A policy whose `NoExecute` taint cannot even be requested until another is resumed, readable or known to be gone.
    fn policy_with_blocked_no_execute(&self) -> Option<Name> {
        let notes = self.decided.values().flat_map(|decision| &decision.notes);
        let mut blocked =
            notes.filter(|note| note.entry.evicts() && matches!(note.finding, Finding::Blocked { .. }));
        let is_set = |name: &Name, entry: &Entry| {
            self.policies.get(name).is_ok_and(|it| matches!(self.wishes.of(it, entry), Some(Desired::Set(_))))
        };
        Some(blocked.find(|note| is_set(&note.policy, &note.entry))?.policy.clone())
    }

    /// Keeps the twins and the draining mark of each policy that may still need them.
    fn keep_unfinished_drains(&mut self, undecided: &BTreeSet<Name>, twins: &mut WantedTwins) {
        let record = self.record;
        // A drain whose check cannot tell evicts nothing meanwhile, but a hiccup or a dead reporter must not open its node.
        let mut interrupted = self.plan.conditional.clone();
        interrupted.retain(|it| {
            matches!(it.reading.verdict, Verdict::Unreadable | Verdict::Unknown)
                && it.taint.entry.evicts()
                && it.count == Count::Reserved
        });
        for policy in &record.draining {
            let is_interrupted = interrupted.iter().any(|it| it.taint.policy == *policy);
            if undecided.contains(policy) || is_interrupted || self.is_left_as_is(policy) {
                self.new_record.draining.insert(policy.clone());
            }
        }
        for policy in &self.new_record.draining ^ &record.draining {
            self.state_of(&policy).pending = true;
        }
        for (entry, twin) in &record.twins {
            let is_interrupted = interrupted.iter().any(|it| {
                it.taint.policy == twin.policy && [&*it.taint.entry.key, SEAL].contains(&&*entry.key)
            });
            let stays =
                undecided.contains(&twin.policy) || is_interrupted || self.is_left_as_is(&twin.policy);
            if stays && self.has_twin(entry) {
                // Another drain that took it over would take it off when it ends, with this one still unfinished.
                twins.insert(entry.clone(), (twin.clone(), Why::Waiting));
            }
        }
    }

    /// Whether a policy's twins and mark must stay, as its entries would, because it is frozen or not surely gone.
    fn is_left_as_is(&mut self, policy: &Name) -> bool {
        // Having a state is what gets the node planned again when this policy changes.
        self.state_of(policy);
        match self.policies.get(policy) {
            Ok(policy) => policy.frozen.is_some(),
            Err(Missing::Unreadable) => true,
            Err(Missing::Deleted { .. }) if self.policies.complete => {
                self.plan.needs_live_check = true;
                false
            }
            Err(_) => {
                self.state_of(policy).cleanup_pending = true;
                true
            }
        }
    }

    /// Puts each twin in its place if that is empty, and takes off those that are no longer wanted.
    fn place(&mut self, mut twins: WantedTwins) {
        let record = self.record;
        let entries: BTreeSet<Entry> = twins.keys().chain(record.twins.keys()).cloned().collect();
        for entry in entries {
            let (old, found) = (record.twins.get(&entry), self.found(&entry));
            let decision =
                self.decided.entry(entry.clone()).or_insert_with(|| Decision::unchanged(found, None));
            let is_empty = decision.value.is_none();
            let mut new = None;
            if is_empty && let Some((twin, why)) = twins.remove(&entry) {
                let why = if old == Some(&twin) { Why::Drift } else { why };
                decision.value = Some(twin.value.clone());
                decision.cause = Some((twin.policy.clone(), why));
                new = Some(twin);
            } else if is_empty
                && found.is_none()
                && let Some(old) = old
            {
                decision.cause = Some((old.policy.clone(), Why::TwinDone));
            }
            for twin in old.into_iter().chain(&new) {
                self.state_of(&twin.policy).pending |= old != new.as_ref();
            }
            if let Some(twin) = new {
                self.new_record.twins.insert(entry, twin);
            }
        }
    }

    fn can_all_changes_wait(&self, undecided: &BTreeSet<Name>) -> bool {
        let mut changes =
            self.decided.iter().filter(|(entry, it)| it.value.as_deref() != self.node.value(entry));
        changes.all(|(entry, decision)| {
            decision.cause.as_ref().is_none_or(|(policy, why)| self.can_wait(entry, policy, *why, undecided))
        })
    }

    /// Whether a change comes from the same edit or relabelling as an undecided taint, so that both can be one write.
    fn can_wait(&self, entry: &Entry, policy: &Name, why: Why, undecided: &BTreeSet<Name>) -> bool {
        match why {
            // The gate keeps pods off meanwhile.
            Why::Declared if self.opening.taints.contains(entry) && !self.opening.lifts_gates() => true,
            // Pods could land on a joining node while its pods are being read.
            Why::Declared if self.inputs.is_joining && matches!(entry.kind, Kind::Taint(_)) => false,
            Why::Deselected => true,
            Why::Declared | Why::EditedOut => undecided.contains(policy),
            // Removing what someone has put back is a repair.
            Why::Removed => undecided.contains(policy) && !self.inputs.is_put_back(policy, entry),
            Why::Drift | Why::Started | Why::PolicyDeleted | Why::Released | Why::Lifted => false,
            Why::TimedOut | Why::Triggered | Why::Cleared => false,
            Why::Waiting | Why::Closed | Why::TwinDone => false,
        }
    }
}

fn twins_for(request: &PendingNoExecute, phase: RolloutPhase) -> WantedTwins {
    let twin = |effect, key: &str, value: &str, why| {
        let twin = Line { value: value.into(), policy: request.policy.clone() };
        (Entry::new(Kind::Taint(effect), key), (twin, why))
    };
    let steer = |why| twin(Effect::PreferNoSchedule, &request.taint.key, &request.taint.value, why);
    match phase {
        RolloutPhase::Waiting => [steer(Why::Waiting)].into(),
        // The first twin stays, since it alone shows which taint the node is closed for.
        RolloutPhase::Closed => [steer(Why::Closed), twin(Effect::NoSchedule, SEAL, "", Why::Closed)].into(),
        RolloutPhase::Undecided | RolloutPhase::Held | RolloutPhase::Permitted => WantedTwins::new(),
    }
}
