//! Whose entry is it? The commands ask here, so that they rank policies just as a plan does.

use std::borrow::Cow;

use super::{
    ConditionalState, Desired, Entry, Freeze, Name, Node, Plan, Policies, Policy, Stage, Startup,
    policies::Rank, read_record,
};
use crate::policy::Check;

/// Where an entry that is on a node comes from. Each list of policies has the best-ranked first.
#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    /// It stands in for this policy's `NoExecute` taint while the node waits or drains.
    Twin(Name),
    Startup {
        policy: Name,
        until: Option<Check>,
    },
    /// It follows a check.
    Conditional(ConditionalState),
    /// taintkeeper set it, in place of `was`.
    Claimed {
        policies: Vec<Name>,
        was: Option<String>,
    },
    /// It was there before these policies, which have claimed it.
    Adopted(Vec<Name>),
    /// These policies want it, but it was there before them.
    AlreadyRight(Vec<Name>),
    /// No policy set it, and none that counts wants it.
    Nobody,
}

/// `plan` must be this node's plan under these policies.
pub fn owner_of(entry: &Entry, node: &Node, policies: &Policies, plan: &Plan) -> Owner {
    let Some(value) = node.value(entry) else { return Owner::Nobody };
    let mut record = read_record(node).0;
    if let Some(twin) = record.twins.remove(entry).filter(|twin| twin.value == value) {
        return Owner::Twin(twin.policy);
    }
    let selecting = ranked(policies).into_iter().filter(|policy| plan.selects(&policy.name));
    let wishes: Vec<(&Name, &Desired)> =
        selecting.filter_map(|policy| Some((&policy.name, policy.desired.get(entry)?))).collect();
    let claim = record.claims.remove(entry).filter(|claim| claim.value == value);

    let follows_check = |state: &&ConditionalState| {
        let is_holder = claim.as_ref().is_some_and(|claim| claim.holders.contains_key(&state.taint.policy));
        let is_there = matches!(state.stage, Stage::Starting | Stage::Cleared | Stage::On);
        state.taint.entry == *entry && (is_holder || is_there)
    };
    if let Some(state) = plan.conditional.iter().find(follows_check).filter(|_| wishes.is_empty()) {
        return Owner::Conditional(state.clone());
    }

    match (claim, wishes.first()) {
        (claim, Some((policy, Desired::Startup(Startup { until, .. }))))
            if claim.as_ref().is_none_or(|it| it.startup) =>
        {
            Owner::Startup { policy: (*policy).clone(), until: until.clone() }
        }
        (Some(claim), _) => {
            let mut holders: Vec<&Name> = claim.holders.keys().collect();
            holders.sort_by_key(|name| policies.get(name).map_or(Rank::unknown(name), Policy::rank));
            let policies = holders.into_iter().cloned().collect();
            if claim.adopted { Owner::Adopted(policies) } else { Owner::Claimed { policies, was: claim.was } }
        }
        (None, Some((_, winning @ Desired::Set(wanted)))) if wanted == value => {
            let agreeing = wishes.iter().filter(|(_, desired)| desired == winning);
            Owner::AlreadyRight(agreeing.map(|(name, _)| (*name).clone()).collect())
        }
        (None, _) => Owner::Nobody,
    }
}

/// The best-ranked policy that gives the entry this value, on whichever nodes it selects.
pub fn setter_of<'a>(entry: &Entry, value: &str, policies: &'a Policies) -> Option<&'a Policy> {
    let wanted = Desired::Set(value.into());
    ranked(policies).into_iter().find(|policy| policy.desired.get(entry) == Some(&wanted))
}

/// Enforcing policies, then paused ones, which do not compete. One in `Audit` mode is behind nothing on a node.
fn ranked(policies: &Policies) -> Vec<&Policy> {
    let mut all: Vec<&Policy> = policies.live.values().map(AsRef::as_ref).collect();
    all.retain(|policy| policy.frozen != Some(Freeze::Audit));
    all.sort_by_key(|policy| (policy.frozen.is_some(), policy.rank()));
    all
}

/// An entry on which two policies disagree at the same priority.
pub struct Tie<'a> {
    pub entry: &'a Entry,
    pub loser: &'a Name,
}

/// The first tie that there would be on a node which both policies select.
pub fn tie_between<'a>(a: &'a Policy, b: &'a Policy) -> Option<Tie<'a>> {
    if a.frozen.is_some() || b.frozen.is_some() || !a.rank().ties_with(b.rank()) {
        return None;
    }
    let disagree = |entry: &&Entry| {
        let (Some(ours), Some(theirs)) = (strongest_wish(a, entry), strongest_wish(b, entry)) else {
            return false;
        };
        !ours.agrees(&theirs)
    };
    let entry = a.desired.keys().chain(a.conditional.keys()).find(disagree)?;
    Some(Tie { entry, loser: a.rank().max(b.rank()).name })
}

/// Each entry on which the policy could tie, with a text that is the same for all policies that agree on it.
pub fn stances(policy: &Policy) -> impl Iterator<Item = (&Entry, String)> {
    let entries = policy.desired.keys().chain(policy.conditional.keys()).filter(|_| policy.frozen.is_none());
    entries.filter_map(|entry| {
        let stance = match &*strongest_wish(policy, entry)? {
            Desired::Set(value) => format!("={value}"),
            Desired::Absent => "absent".into(),
            Desired::Startup(_) => "startup".into(),
        };
        Some((entry, stance))
    })
}

/// What the policy wants of the entry, on a node where a conditional taint is due.
fn strongest_wish<'a>(policy: &'a Policy, entry: &Entry) -> Option<Cow<'a, Desired>> {
    let conditional = || Some(Cow::Owned(Desired::Set(policy.conditional.get(entry)?.value.clone())));
    policy.desired.get(entry).map(Cow::Borrowed).or_else(conditional)
}
