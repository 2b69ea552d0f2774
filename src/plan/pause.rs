//! What is left of a plan while every policy is paused.
//!
//! Entries are decided as usual, so that status can say what differs. Then all is kept back but joining: a node that
//! came up bare, or kept its startup taint, would make the incident worse.

use std::collections::{BTreeMap, BTreeSet};

use super::{Entry, Finding, Note, Why, draft::Draft, record::Record};

impl Draft<'_> {
    pub fn keep_back_all_but_joining(&mut self) {
        let joining: BTreeSet<Entry> =
            self.decided.keys().filter(|entry| self.passes_pause(entry)).cloned().collect();
        for (entry, decision) in &mut self.decided {
            let found = self.node.value(entry);
            let differs = decision.value.as_deref() != found;
            if differs && joining.contains(entry) {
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
        self.new_record = Record { claims: BTreeMap::new(), ..self.record.clone() };
        self.plan.needs_live_check = false;
        self.plan.policies.values_mut().for_each(|state| state.pending = false);
    }

    /// Whether the change of this entry is part of joining, and so goes on under the pause.
    pub fn passes_pause(&self, entry: &Entry) -> bool {
        match self.decided[entry].cause {
            Some((_, why)) if why.ends_startup() => true,
            Some((_, Why::Declared | Why::Drift)) if self.opening.part_of_joining.contains(entry) => true,
            Some((_, Why::Declared)) => entry.is_taint() && self.inputs.is_new,
            _ => false,
        }
    }
}
