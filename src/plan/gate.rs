//! A gate is a startup taint that waits for a label, on clusters that name a node's pool only after it has registered.
//!
//! Admission could not tell such a node's policies. So the write that lifts the gate does what admission would have
//! done, and the gate stays for as long as any of that cannot be done.

use super::{Desired, Entry, Finding, Name, Policy, Startup, Why, draft::Draft, record::Claim};

impl<'a> Draft<'a> {
    /// Finds the gates that the decisions lift, and adds the startup taints that replace them.
    pub fn open_gates(&mut self) {
        for (gate, owner, label) in self.lifted_gates() {
            let is_claimed = self
                .record
                .claims
                .get(&gate)
                .is_some_and(|claim| claim.startup && self.node.value(&gate) == Some(&claim.value));
            let was_always_closed = is_claimed && gate.repels();
            self.opening.gates.insert(gate, owner.name.clone());
            for policy in self.inactive().into_iter().filter(|policy| policy.selector.needs_label(label)) {
                let is_missing = self.policies.get(&policy.name).is_err();
                if is_missing && policy.serves_joining_nodes() && !policy.at_birth().is_empty() {
                    self.opening.missing_policies.insert(policy.name.clone());
                }
            }
            let mut policies = self.selected.clone();
            // A lifted policy is passed over, as at admission, so that lifting can end an incident.
            policies.retain(|policy| policy.serves_joining_nodes() && policy.selector.needs_label(label));
            policies.sort_by_key(|policy| policy.rank());
            for policy in policies {
                for (entry, desired) in policy.at_birth() {
                    let takes_its_place = match &desired {
                        Desired::Set(value) => self.awaits_taint(&policy.name, entry, value),
                        Desired::Startup(startup) if startup.until.is_some() && was_always_closed => {
                            self.observer().end_of(startup).is_none()
                                && self.add_startup_taint(policy, entry, &startup.value)
                        }
                        // An agent that takes its own taint off may have looked already, and would strand the node.
                        Desired::Startup { .. } | Desired::Absent => false,
                    };
                    if takes_its_place {
                        self.opening.taints.insert(entry.clone());
                        self.opening.part_of_joining.extend(was_always_closed.then(|| entry.clone()));
                    }
                }
            }
        }
    }

    /// Whether the node would have been born with this taint, had admission been reachable and known its labels.
    pub fn is_part_of_joining(&self, entry: &Entry) -> bool {
        self.inputs.is_new || self.opening.part_of_joining.contains(entry)
    }

    /// The gates that come off, or get a pool's value. Each comes with its policy, and the label that it waited for.
    fn lifted_gates(&self) -> Vec<(Entry, &'a Policy, &'a str)> {
        let mut gates = Vec::new();
        for (entry, decision) in self.decided.iter().filter(|(entry, _)| entry.is_taint()) {
            let Some(found) = self.found(entry).filter(|found| decision.value.as_deref() != Some(found))
            else {
                continue;
            };
            let holders = self.record.claims.get(entry).into_iter().flat_map(|claim| claim.holders.keys());
            let holders = holders.filter_map(|name| self.policies.get(name).ok());
            for policy in
                self.selected.iter().copied().chain(holders).filter(|policy| policy.serves_joining_nodes())
            {
                let Some(desired @ Desired::Startup(Startup { value, .. })) = policy.desired.get(entry)
                else {
                    continue;
                };
                let Some(label) = desired.awaited_label().filter(|key| self.view.get(key).is_some()) else {
                    continue;
                };
                let Some((_, why)) = decision.cause else { continue };
                let is_replaced = found == value && matches!(why, Why::Declared | Why::Triggered);
                if is_replaced || why.ends_startup() {
                    gates.push((entry.clone(), policy, label));
                }
            }
        }
        gates
    }

    /// Whether the node lacks the policy's taint, and is to get it now, or once it is resumed or another policy is out of the way.
    fn awaits_taint(&self, policy: &Name, entry: &Entry, value: &str) -> bool {
        let Some(decision) = self.decided.get(entry) else { return false };
        let mut own_notes = decision.notes.iter().filter(|note| note.policy == *policy);
        let is_blocked =
            own_notes.any(|note| matches!(note.finding, Finding::Blocked { .. } | Finding::Differs { .. }));
        self.found(entry) != Some(value) && (decision.serves.contains(policy) || is_blocked)
    }

    /// Returns whether it was added. It is not if the node has it, or if another policy has the say over the entry.
    fn add_startup_taint(&mut self, policy: &Policy, entry: &Entry, value: &str) -> bool {
        self.decide_as_at_birth(entry);
        // Pausing a policy must not let on a `NoExecute` that it would have kept off.
        let is_outranked_by_inactive = entry.evicts()
            && self.inactive().iter().any(|other| {
                other.rank() < policy.rank() && other.desired.get(entry) == Some(&Desired::Absent)
            });
        let is_missing = self.found(entry) != Some(value);
        let Some(decision) = self.decided.get_mut(entry) else { return false };
        if is_outranked_by_inactive || decision.value.is_some() || !decision.serves.contains(&policy.name) {
            return false;
        }
        let sharing = decision.serves.iter().filter_map(|name| self.policies.get(name).ok());
        let holders = sharing.map(|holder| (holder.name.clone(), holder.retain)).collect();
        decision.value = Some(value.into());
        decision.claim =
            Some(Claim { value: value.into(), holders, was: None, startup: true, adopted: false });
        decision.cause = Some((policy.name.clone(), Why::Declared));
        // The node may have it from a policy that has just lost the entry. It then only changes hands.
        self.opening.startup_taints.extend(is_missing.then(|| entry.clone()));
        is_missing
    }
}
