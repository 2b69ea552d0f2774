//! What is left of a plan while every policy is paused.
//!
//! Entries are decided as usual, so that status can say what differs. Then all is kept back but joining: a node that
//! came up bare, or kept its startup taint, would make the incident worse.

use super::{Entry, Finding, Kind, Note, Why, decide::Decision, draft::Draft};

impl Draft<'_> {
    pub fn keep_back_all_but_joining(&mut self) {
        let is_new = self.inputs.is_new;
        for (entry, decision) in &mut self.decided {
            let found = self.node.value(entry);
            let differs = decision.value.as_deref() != found;
            if differs && is_part_of_joining(entry, decision, is_new) {
                continue;
            }
            if let Some((policy, _)) = decision.cause.take().filter(|_| differs) {
                let finding =
                    Finding::Differs { found: found.map(Into::into), wanted: decision.value.clone() };
                decision.notes.push(Note { policy, entry: entry.clone(), finding });
            }
            decision.value = found.map(Into::into);
            decision.claim = self.record.claims.get(entry).cloned();
            decision.needs_live_check = false;
        }
        self.new_record.twins = self.record.twins.clone();
        self.new_record.draining = self.record.draining.clone();
        self.plan.needs_live_check = false;
        self.plan.policies.values_mut().for_each(|state| state.pending = false);
    }
}

fn is_part_of_joining(entry: &Entry, decision: &Decision, is_new: bool) -> bool {
    match (entry.kind, &decision.cause) {
        (_, Some((_, Why::Started))) => true,
        // Admission would have done this, were it on and reachable.
        (Kind::Taint(_), Some((_, Why::Declared))) => is_new,
        _ => false,
    }
}
