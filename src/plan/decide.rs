//! What becomes of one entry on one node.
//!
//! Every policy with a say places a bid. The best bid wins, and the bids that agree with it share the entry.
//! With no bid, what taintkeeper did is taken back.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap};

use super::{Entry, Finding, Freeze, Kind, Missing, Name, Note, Policies, Policy, Want, Why, record::Claim};
use crate::policy::{Effect, Until};

/// One entry, as found.
pub struct Case<'a> {
    pub entry: &'a Entry,
    pub found: Option<&'a str>,
    pub claim: Option<&'a Claim>,
    /// The policies that select the node.
    pub selected: &'a [&'a Policy],
    /// The paused and the remembered policies that select it.
    pub resting: &'a [&'a Policy],
    /// The value that the entry had, unclaimed, before someone changed the node, if that is known.
    pub had: Option<&'a str>,
    pub policies: &'a Policies,
    pub has_happened: &'a dyn Fn(&Until) -> bool,
}

/// One entry, as it should be.
#[derive(Clone, Debug)]
pub struct Decision {
    pub value: Option<String>,
    pub claim: Option<Claim>,
    /// For whom and why, should the value differ from the one found.
    pub cause: Option<(Name, Why)>,
    /// The enforcing policies whose wish this is.
    pub serves: Vec<Name>,
    /// Whether this rests on a policy no longer wanting the entry, which only a live read can confirm.
    pub releases: bool,
    pub notes: Vec<Note>,
}

impl Decision {
    /// Changes nothing.
    pub fn leave(found: Option<&str>, claim: Option<&Claim>) -> Self {
        let (value, claim) = (found.map(Into::into), claim.cloned());
        Self { value, claim, cause: None, serves: Vec::new(), releases: false, notes: Vec::new() }
    }
}

struct Bid<'a> {
    policy: &'a Name,
    /// `None` for a policy that cannot be decoded, which might outrank any other.
    priority: Option<i32>,
    retain: bool,
    want: Cow<'a, Want>,
    frozen: bool,
}

impl Bid<'_> {
    /// Lowest is best.
    fn rank(&self) -> (Option<Reverse<i32>>, &Name) {
        (self.priority.map(Reverse), self.policy)
    }
}

impl<'a> Case<'a> {
    pub fn decide(&self) -> Decision {
        let bids = self.bids();
        let mut decision = self.settle(&bids);
        self.shield(&bids, &mut decision);
        self.audit(&bids, &mut decision);
        decision
    }

    /// A `remove`, or a value that was already right, wins without a claim. Pausing or renaming such a winner must
    /// not let a losing `NoExecute` on, because an eviction cannot be undone.
    fn shield(&self, bids: &[Bid], decision: &mut Decision) {
        let evicts = self.entry.kind == Kind::Taint(Effect::NoExecute)
            && decision.value.as_deref().is_some_and(|value| Some(value) != self.found);
        let Some(best) = bids.first().filter(|_| evicts) else { return };
        let as_found = self.found.map_or(Want::Absent, |value| Want::Set(value.into()));
        let Some(winner) = self.resting.iter().find(|policy| {
            policy.frozen != Some(Freeze::Audit)
                && policy.wants.get(self.entry) == Some(&as_found)
                && (Some(Reverse(policy.priority)), &policy.name) < best.rank()
        }) else {
            return;
        };
        *decision = Decision::leave(self.found, self.claim);
        if self.policies.get(&winner.name).is_err() {
            self.note(decision, &winner.name, Finding::Lingers);
            self.note(decision, best.policy, Finding::Blocked { holder: winner.name.clone() });
        }
    }

    /// Enforcing policies bid what they want. Frozen ones bid only what they already hold.
    fn bids(&self) -> Vec<Bid<'a>> {
        let enforcing = self.selected.iter().filter(|policy| policy.frozen.is_none()).filter_map(|policy| {
            let want = Cow::Borrowed(policy.wants.get(self.entry)?);
            let priority = Some(policy.priority);
            Some(Bid { policy: &policy.name, priority, retain: policy.retain, want, frozen: false })
        });
        let frozen = self.claim.into_iter().flat_map(|claim| {
            claim.holders.iter().filter_map(|(name, recorded)| {
                let (priority, retain) = match self.policies.get(name) {
                    Ok(policy) if policy.frozen.is_some() => (Some(policy.priority), policy.retain),
                    Err(Missing::Unreadable) => (None, *recorded),
                    _ => return None,
                };
                Some(Bid { policy: name, priority, retain, want: Cow::Owned(held(claim)), frozen: true })
            })
        });
        let mut bids: Vec<Bid> = enforcing.chain(frozen).collect();
        bids.sort_by(|a, b| a.rank().cmp(&b.rank()));
        bids
    }

    fn settle(&self, bids: &[Bid]) -> Decision {
        let mut decision = Decision::leave(self.found, self.claim);
        let upheld = self.claim.zip(bids.first()).is_some_and(|(claim, best)| best.want.agrees(&held(claim)));
        let (staying, leaving): (BTreeMap<Name, bool>, BTreeMap<Name, bool>) = (self.claim.into_iter())
            .flat_map(|claim| claim.holders.clone())
            .partition(|(name, _)| bids.iter().any(|bid| bid.policy == name));

        // A holder that may yet return keeps its entry even from a rival: a `NoExecute` value that flipped and
        // flipped back would evict pods.
        let unsure =
            |name: &&Name| !self.policies.complete || self.policies.get(name).err() == Some(Missing::Waiting);
        if let Some(holder) =
            leaving.keys().find(unsure).filter(|_| !upheld && (self.is_intact() || bids.is_empty()))
        {
            for name in leaving.keys() {
                self.note(&mut decision, name, Finding::Lingers);
            }
            for bid in bids.iter().filter(|bid| !bid.frozen) {
                self.note(&mut decision, bid.policy, Finding::Blocked { holder: holder.clone() });
            }
            return decision;
        }

        decision.releases = self.policies.complete && !leaving.is_empty();
        if !upheld
            && staying.is_empty()
            && leaving.iter().any(|(name, recorded)| self.is_retained(name, *recorded))
        {
            decision.claim = None;
        }
        let Some(best) = bids.first() else {
            self.take_back(&mut decision);
            return decision;
        };

        let (allies, losers): (Vec<&Bid>, Vec<&Bid>) =
            bids.iter().partition(|bid| bid.want.agrees(&best.want));
        for loser in losers.into_iter().filter(|bid| !bid.frozen) {
            let winner = best.policy.clone();
            let finding = match best.priority {
                None => Finding::Blocked { holder: winner },
                priority if priority == loser.priority => Finding::Conflict { winner },
                Some(_) => continue,
            };
            self.note(&mut decision, loser.policy, finding);
        }
        let enforcing: Vec<&Bid> = allies.iter().copied().filter(|bid| !bid.frozen).collect();
        decision.serves = enforcing.iter().map(|bid| bid.policy.clone()).collect();
        if let Some(first) = enforcing.first() {
            match &*first.want {
                Want::Set(value) => self.set(first.policy, value, &mut decision),
                Want::Absent => remove(first.policy, Why::Removed, &mut decision),
                Want::Startup { .. } => self.start_up(&enforcing, &mut decision),
            }
        }

        if let Some(claim) = &mut decision.claim {
            claim.holders = allies.iter().map(|bid| (bid.policy.clone(), bid.retain)).collect();
            if upheld && !self.policies.complete {
                claim.holders.extend(leaving.clone());
                for name in leaving.keys() {
                    self.note(&mut decision, name, Finding::Lingers);
                }
            }
        }
        decision
    }

    fn set(&self, policy: &Name, value: &str, decision: &mut Decision) {
        // A startup claim ends when its agent takes the taint off.
        let claim = decision.claim.take().filter(|claim| !claim.startup || self.is_intact());
        let (why, was) = match claim {
            Some(claim) if claim.value == value => (Why::Drift, claim.was),
            Some(claim) => (Why::Declared, claim.was),
            // An entry that was already right is never claimed.
            None if self.found == Some(value) => return,
            // Nor is it after a repair, so the value that someone gave it is not one to restore.
            None if self.had == Some(value) => {
                (decision.value, decision.cause) = (Some(value.into()), Some((policy.clone(), Why::Drift)));
                return;
            }
            None => (Why::Declared, self.found.map(Into::into)),
        };
        decision.value = Some(value.into());
        decision.claim = Some(Claim { value: value.into(), holders: BTreeMap::new(), was, startup: false });
        decision.cause = Some((policy.clone(), why));
    }

    /// Only admission puts a startup taint on. Here it can only stay or go.
    fn start_up(&self, bids: &[&Bid], decision: &mut Decision) {
        let awaited: Vec<(&Name, &Until)> =
            bids.iter().filter_map(|bid| Some((bid.policy, bid.want.until()?))).collect();
        if let Some((policy, _)) = awaited.first()
            && awaited.iter().all(|(_, until)| (self.has_happened)(until))
        {
            return remove(policy, Why::Started, decision);
        }
        if !decision.claim.as_ref().is_some_and(|claim| claim.startup && self.is_intact()) {
            // If it was enforced until now, its agent has already looked and would never take it off.
            self.take_back(decision);
        }
        if decision.value.is_some() {
            for bid in bids.iter().filter(|bid| !bid.want.until().is_some_and(self.has_happened)) {
                self.note(decision, bid.policy, Finding::Starting { until: bid.want.until().cloned() });
            }
        }
    }

    fn take_back(&self, decision: &mut Decision) {
        let Some(claim) = decision.claim.take() else { return };
        let restoring_would_evict = claim.was.is_some() && self.entry.kind == Kind::Taint(Effect::NoExecute);
        if self.is_intact() && !restoring_would_evict {
            decision.cause = claim.holders.into_keys().next().map(|holder| {
                let why = match self.policies.get(&holder) {
                    Err(_) => Why::PolicyDeleted,
                    Ok(_) if self.selected.iter().any(|policy| policy.name == holder) => Why::EditedOut,
                    Ok(_) => Why::Deselected,
                };
                (holder, why)
            });
            decision.value = claim.was;
        }
    }

    /// Notes what each frozen policy would change if it were enforcing.
    fn audit(&self, bids: &[Bid], decision: &mut Decision) {
        for policy in self.selected.iter().filter(|policy| policy.frozen.is_some()) {
            let Some(want) = policy.wants.get(self.entry) else { continue };
            let rank = (Some(Reverse(policy.priority)), &policy.name);
            if bids.first().is_some_and(|best| best.rank() < rank && !best.want.agrees(want)) {
                continue;
            }
            let wanted = match want {
                Want::Set(value) => Some(value.clone()),
                Want::Absent => None,
                Want::Startup { until, .. } if until.as_ref().is_some_and(self.has_happened) => None,
                Want::Startup { until, .. } => {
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
        if let ([only], Some(claim)) = (bids, self.claim) {
            let wants =
                |policy: &&Policy| policy.name == *only.policy && policy.wants.contains_key(self.entry);
            if only.frozen && only.priority.is_some() && self.is_intact() && !self.selected.iter().any(wants)
            {
                let finding = Finding::Differs { found: decision.value.clone(), wanted: claim.was.clone() };
                self.note(decision, only.policy, finding);
            }
        }
    }

    /// Whether the node still has the value that taintkeeper set.
    fn is_intact(&self) -> bool {
        self.claim.is_some_and(|claim| self.found == Some(&claim.value))
    }

    fn is_retained(&self, holder: &str, recorded: bool) -> bool {
        matches!(self.policies.get(holder), Err(Missing::Deleted { retain }) if retain.unwrap_or(recorded))
    }

    fn note(&self, decision: &mut Decision, policy: &Name, finding: Finding) {
        decision.notes.push(Note { policy: policy.clone(), entry: self.entry.clone(), finding });
    }
}

fn remove(policy: &Name, why: Why, decision: &mut Decision) {
    decision.value = None;
    decision.claim = None;
    decision.cause = Some((policy.clone(), why));
}

/// The wish that a claim fulfils.
fn held(claim: &Claim) -> Want {
    let value = claim.value.clone();
    if claim.startup { Want::Startup { value, until: None } } else { Want::Set(value) }
}
