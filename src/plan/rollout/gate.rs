//! One node's side of a rollout: keeps back the `NoExecute` taints that may not go on yet, and places their twins.
//!
//! Twins are no part of the contest between policies. Entries are decided as if ours were not there, and a twin
//! then takes a place only if that is empty. So one that was there before stays.

use std::collections::{BTreeMap, BTreeSet};

use super::{Gate, Step};
use crate::{
    plan::{
        Draft, Entry, Kind, Missing, Name, Plan, Why,
        decide::Decision,
        pods::NoExecuteTaint,
        record::{Record, Twin},
    },
    policy::{Effect, Strategy},
};

impl Draft<'_> {
    /// Fills in the plan's gates, and returns the twins and the draining marks of the new record.
    pub(in crate::plan) fn gate(&mut self, plan: &mut Plan) -> Record {
        let (mut gates, mut wanted) = (BTreeMap::<Name, Gate>::new(), BTreeMap::new());
        let (mut record, mut undecided) = (Record::default(), BTreeSet::new());
        for (entry, decision) in &mut self.decided {
            let found = self.node.value(entry);
            let evicts = entry.kind == Kind::Taint(Effect::NoExecute) && found != decision.value.as_deref();
            let Some(value) = decision.value.clone().filter(|_| evicts) else { continue };
            // Of the policies that share the taint, one that asks for Drain has its way.
            let strategy = |name: &&Name| self.policies.get(name).ok()?.strategy();
            let Some(policy) = decision.serves.iter().rev().max_by_key(strategy) else { continue };
            let gate = gates.entry(policy.clone()).or_insert_with(|| Gate {
                policy: policy.clone(),
                strategy: strategy(&policy),
                taints: Vec::new(),
                repair: true,
                closed: self.record.draining.contains(policy),
                paused: plan.paused,
            });
            let taint = NoExecuteTaint { key: entry.key.clone(), value: value.clone() };
            let step = match gate.strategy {
                Some(Strategy::Immediate) => Step::Go,
                strategy => self.facts.step(policy, strategy, &taint),
            };
            gate.repair &= matches!(decision.cause, Some((_, Why::Drift)));
            gate.taints.push(taint);

            let twins: &[_] = match step {
                Step::Go => continue,
                Step::Hold => &[],
                Step::Undecided => {
                    undecided.insert(policy.clone());
                    &[]
                }
                Step::Wait => &[(Effect::PreferNoSchedule, Why::Waiting)],
                // The first twin stays, for pods that tolerate the second.
                Step::Close => {
                    record.draining.insert(policy.clone());
                    &[(Effect::PreferNoSchedule, Why::Closed), (Effect::NoSchedule, Why::Closed)]
                }
            };
            for (effect, why) in twins {
                let twin = Twin { value: value.clone(), policy: policy.clone() };
                wanted.insert(Entry::new(Kind::Taint(*effect), &entry.key), (twin, *why));
            }
            for policy in &decision.serves {
                plan.standings.entry(policy.clone()).or_default().gated = true;
            }
            decision.value = found.map(Into::into);
            decision.claim = self.record.claims.get(entry).cloned();
            decision.releases = false;
        }
        plan.gates = gates.into_values().collect();
        plan.undecided = !undecided.is_empty();

        for policy in &self.record.draining {
            if undecided.contains(policy) || self.is_left_as_is(policy, plan) {
                record.draining.insert(policy.clone());
            }
        }
        for policy in record.draining.symmetric_difference(&self.record.draining) {
            plan.standings.entry(policy.clone()).or_default().pending = true;
        }
        for (entry, twin) in &self.record.twins {
            let stays = undecided.contains(&twin.policy) || self.is_left_as_is(&twin.policy, plan);
            if stays && self.has_twin(entry) {
                wanted.entry(entry.clone()).or_insert((twin.clone(), Why::Waiting));
            }
        }
        record.twins = self.place(wanted, plan);
        record
    }

    /// Returns the twins that found a place, and takes off those that are no longer wanted.
    fn place(&mut self, mut wanted: BTreeMap<Entry, (Twin, Why)>, plan: &mut Plan) -> BTreeMap<Entry, Twin> {
        let mut placed = BTreeMap::new();
        let entries: BTreeSet<Entry> = wanted.keys().chain(self.record.twins.keys()).cloned().collect();
        for entry in entries {
            let (old, found) = (self.record.twins.get(&entry), self.found(&entry));
            let decision = self.decided.entry(entry.clone()).or_insert_with(|| Decision::leave(found, None));
            match (wanted.remove(&entry), old) {
                _ if decision.value.is_some() => {}
                (Some((twin, why)), _) => {
                    let why = if old == Some(&twin) { Why::Drift } else { why };
                    decision.cause = Some((twin.policy.clone(), why));
                    decision.value = Some(twin.value.clone());
                    placed.insert(entry.clone(), twin);
                }
                (None, Some(old)) if found.is_none() => {
                    decision.cause = Some((old.policy.clone(), Why::TwinDone))
                }
                (None, _) => {}
            }
            let new = placed.get(&entry);
            for twin in old.into_iter().chain(new) {
                plan.standings.entry(twin.policy.clone()).or_default().pending |= old != new;
            }
        }
        placed
    }

    /// Whether a policy's twins and mark must stay, as its entries would, because it is frozen or not surely gone.
    fn is_left_as_is(&self, policy: &Name, plan: &mut Plan) -> bool {
        let standing = plan.standings.entry(policy.clone()).or_default();
        match self.policies.get(policy) {
            Ok(policy) => policy.frozen.is_some(),
            Err(Missing::Unreadable) => true,
            Err(Missing::Deleted { .. }) if self.policies.complete => {
                plan.releases = true;
                false
            }
            Err(_) => {
                standing.lingers = true;
                true
            }
        }
    }
}
