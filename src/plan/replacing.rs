//! A taint stays on a node until what replaces it is there, so that a pool is never open between two declarations.
//!
//! No policy says which taint replaces which: a key may be renamed, and a policy renamed or split. So a taint that would
//! come off waits for every taint that the node is about to get.

use super::{
    Desired, Entry, Finding, Missing, Name, Note, Policy, Startup, Why, decide::Decision, draft::Draft,
};

/// What a taint that would come off has to wait for.
enum Wait {
    /// It is a gate, and this write lacks a taint of a policy that selects by its label.
    PoolsTaints,
    /// This policy's taint, which is held, drained for, not yet decided or paused.
    Taint(Name),
    /// It is a startup taint, and the node has yet to pass the check of this one, which came too late to be put on.
    Startup(Name, Box<Startup>),
    /// The rest of a change that may consist of several policies, which are applied one by one.
    RestOfChange,
}

impl Draft<'_> {
    /// `awaited` is a policy whose `NoExecute` taint this write does not put on, if there is one.
    pub fn keep_taints_until_replaced(&mut self, awaited: Option<Name>) {
        let awaited = awaited.or_else(|| self.stopped_policy_with_a_taint_to_come());
        let gates = self.opening.gates.iter().filter(|_| !self.are_gates_replaced());
        let mut waits: Vec<_> =
            gates.map(|(gate, policy)| (gate.clone(), policy.clone(), Wait::PoolsTaints)).collect();
        for (entry, decision) in self.decided.iter().filter(|(entry, _)| entry.is_taint()) {
            if let Some((policy, why)) = self.cause_of_change(entry, decision) {
                let wait = self.wait_of(entry, policy, *why, awaited.as_ref());
                waits.extend(wait.map(|wait| (entry.clone(), policy.clone(), wait)));
            }
        }
        for (entry, policy, wait) in waits {
            self.keep_waiting(entry, policy, wait);
        }
        self.finish_opening();
        self.repair_kept_taints(awaited.is_some());
    }

    /// A taint that stays for a long wait is put back like any other. A `NoExecute` is not, since that could evict. Nor
    /// is a check's, since the node may be well again.
    fn repair_kept_taints(&mut self, is_awaiting: bool) {
        for (entry, claim) in &self.record.claims {
            let is_dropped = |it: &Decision| it.value.is_none() && it.claim.is_none() && it.serves.is_empty();
            let is_lost = self.node.value(entry).is_none() && self.decided.get(entry).is_some_and(is_dropped);
            let is_checked = self.plan.conditional.iter().any(|state| state.taint.entry == *entry);
            if !is_lost || !entry.repels() || entry.evicts() || claim.startup || is_checked {
                continue;
            }
            let intact = self.decide_from(entry, Some(&claim.value), Some(claim), &self.inactive());
            let slipped = intact.notes.iter().find(|note| note.finding == Finding::SelectorMatchesNothing);
            let leaving = intact
                .cause
                .as_ref()
                .filter(|(_, why)| is_awaiting && why.takes_back() && intact.value.is_none());
            let holder = slipped.map(|note| &note.policy).or(leaving.map(|(policy, _)| policy));
            let follows_a_check =
                |name: &&Name| self.policies.get(name).is_ok_and(|it| it.conditional.contains_key(entry));
            if let Some(holder) = holder.filter(|name| !follows_a_check(name)) {
                let cause = Some((holder.clone(), Why::Drift));
                self.decided.insert(
                    entry.clone(),
                    Decision { cause, ..Decision::unchanged(Some(&claim.value), Some(claim)) },
                );
            }
        }
    }

    fn wait_of(&self, entry: &Entry, policy: &Name, why: Why, awaited: Option<&Name>) -> Option<Wait> {
        // Removing what someone has put back is a repair, and no change of declaration.
        let is_given_up = why.takes_back() || why == Why::Removed && !self.inputs.is_put_back(policy, entry);
        if !is_given_up || self.policies.paused_all.is_some() {
            return None;
        }
        // A check may never call for its taint, so until it does that counts only as replacing the same key.
        let upcoming = self.upcoming_no_execute().find(|taint| taint.entry.key == entry.key);
        if let Some(awaited) = awaited.or(upcoming.map(|taint| &taint.policy)) {
            return Some(Wait::Taint(awaited.clone()));
        }
        if let Some((policy, startup)) = self.later_startup_taint().filter(|_| self.is_startup_taint(entry)) {
            return Some(Wait::Startup(policy.clone(), startup.clone().into()));
        }
        (entry.repels() && self.may_more_follow(policy) && !self.gets_another_taint_from(policy))
            .then_some(Wait::RestOfChange)
    }

    fn keep_waiting(&mut self, entry: Entry, policy: Name, wait: Wait) {
        let serving = self.keep_back(&entry);
        // The wait may outlast the policy, and the record is then all that tells its `deletionPolicy`.
        let claim = self.decided.get_mut(&entry).and_then(|decision| decision.claim.as_mut());
        for (holder, retains) in claim.into_iter().flat_map(|claim| &mut claim.holders) {
            *retains = self.policies.get(holder).map_or(*retains, |policy| policy.retain);
        }
        let (policy, finding) = match wait {
            Wait::PoolsTaints => {
                serving.iter().for_each(|policy| self.state_of(policy).awaits_permit = true);
                (policy, Finding::GateWaits)
            }
            Wait::Taint(awaited) if awaited == policy => {
                return self.state_of(&policy).awaits_permit = true;
            }
            Wait::Taint(awaited) => {
                // Having a state is what gets the node planned again when that policy changes.
                self.state_of(&awaited);
                (policy, Finding::AwaitsReplacement { policy: awaited })
            }
            Wait::Startup(successor, startup) => {
                let times_out_at = self.observer().times_out_at(&startup);
                self.replan_after(times_out_at.map(|at| at.duration_since(self.inputs.now).unsigned_abs()));
                (successor, Finding::Starting { until: startup.until })
            }
            Wait::RestOfChange => (policy, Finding::CleanupPending),
        };
        self.add_note(Note { policy, entry, finding });
    }

    /// The startup taints that replace the gates go on only in the write that lifts those.
    fn finish_opening(&mut self) {
        if self.are_gates_replaced() {
            self.plan.with_gates = self.opening.gates.keys().chain(&self.opening.taints).cloned().collect();
            return;
        }
        for entry in self.opening.startup_taints.clone() {
            for policy in self.keep_back(&entry) {
                self.state_of(&policy).awaits_permit = true;
            }
        }
        for policy in self.opening.missing_policies.clone() {
            // This gets the node planned again once the policy is back, or known to be gone.
            self.state_of(&policy).cleanup_pending = true;
        }
        self.opening.gates.clear();
    }

    fn are_gates_replaced(&self) -> bool {
        let goes_on = |entry: &Entry| {
            let is_paused = self.policies.paused_all.is_some() && !self.passes_pause(entry);
            !is_paused && self.decided.get(entry).is_some_and(|it| self.cause_of_change(entry, it).is_some())
        };
        self.opening.taints.iter().all(goes_on) && self.opening.missing_policies.is_empty()
    }

    /// Pausing a policy before its taint is on must not open the node. Lifting it does.
    fn stopped_policy_with_a_taint_to_come(&self) -> Option<Name> {
        let is_missing = |(entry, desired): (&Entry, &Desired)| {
            entry.repels() && matches!(desired, Desired::Set(_)) && self.goes_without(entry)
        };
        let mut inactive = self.inactive().into_iter().filter(|policy| !policy.is_lifted);
        let lacking =
            inactive.find(|policy| policy.desired.iter().any(is_missing)).map(|policy| &policy.name);
        // A twin also tells of a policy that has gone into `Audit`, or that cannot be read.
        let is_stopped = |name: &&Name| match self.policies.get(name) {
            Ok(policy) => policy.frozen.is_some(),
            Err(missing) => missing == Missing::Unreadable,
        };
        lacking.or_else(|| self.record.twins.values().map(|twin| &twin.policy).find(is_stopped)).cloned()
    }

    /// Whether the node lacks the entry, and does not get it in this write.
    fn goes_without(&self, entry: &Entry) -> bool {
        self.found(entry).is_none() && self.decided.get(entry).is_none_or(|decision| decision.value.is_none())
    }

    fn is_startup_taint(&self, entry: &Entry) -> bool {
        entry.repels() && self.record.claims.get(entry).is_some_and(|claim| claim.startup)
    }

    /// A startup taint that the node lacks although its check has yet to hold, as after a change of its key.
    fn later_startup_taint(&self) -> Option<(&Name, &Startup)> {
        let (observer, enforcing) =
            (self.observer(), self.selected.iter().filter(|it| it.serves_joining_nodes()));
        let mut all = enforcing.flat_map(|policy| policy.desired.iter().map(|it| (&policy.name, it)));
        all.find_map(|(policy, (entry, desired))| {
            let Desired::Startup(startup) = desired else { return None };
            let is_over = observer.settles_at(startup).is_some() || observer.end_of(startup).is_some();
            (entry.repels() && startup.until.is_some() && !is_over && self.goes_without(entry))
                .then_some((policy, startup))
        })
    }

    fn may_more_follow(&self, holder: &Name) -> bool {
        let bears_on_the_node = |policy: &Policy| {
            policy.name == *holder
                || policy.desired.keys().any(Entry::repels)
                    && policy.selector.selects(&self.node.name, &self.view)
        };
        self.policies.is_just_listed || self.policies.just_changed.iter().any(|it| bears_on_the_node(it))
    }

    fn gets_another_taint_from(&self, policy: &Name) -> bool {
        self.decided.iter().any(|(entry, decision)| {
            let is_new = matches!(self.cause_of_change(entry, decision), Some((_, Why::Declared)));
            entry.repels() && is_new && decision.serves.contains(policy)
        })
    }

    fn cause_of_change<'d>(&self, entry: &Entry, decision: &'d Decision) -> Option<&'d (Name, Why)> {
        decision.cause.as_ref().filter(|_| decision.value.as_deref() != self.found(entry))
    }
}
