//! `adopt`: claiming the entries that were right before taintkeeper came, and giving those claims up again.
//!
//! An adopted claim keeps the value first found, like any other. So selectors see the same with it as without it, and
//! adopting can wait until every entry is decided.

use super::{Desired, Entry, Missing, Name, Policies, decide::Decision, draft::Draft, record::Claim};

impl Draft<'_> {
    pub fn adopt(&mut self) {
        let mut decided = std::mem::take(&mut self.decided);
        for (entry, decision) in &mut decided {
            if let Some(claim) = self.adoption(entry, decision) {
                decision.claim = Some(claim);
            } else if decision
                .claim
                .as_ref()
                .is_some_and(|it| it.adopted && !it.is_adopted_under(self.policies))
            {
                decision.claim = decision.claim.take().and_then(Claim::unadopted);
            }
        }
        self.decided = decided;
    }

    /// The entry's new claim, if a policy adopts it now.
    fn adoption(&self, entry: &Entry, decision: &Decision) -> Option<Claim> {
        let value = decision.value.as_ref()?;
        let serving = || decision.serves.iter().filter_map(|name| self.policies.get(name).ok());
        let keeps_it =
            |policy| matches!(self.wishes.of(policy, entry), Some(Desired::Set(it)) if it == value);
        if !serving().any(|policy| policy.adopts && keeps_it(policy)) {
            return None;
        }
        match &decision.claim {
            // A policy has changed the value and changed it back, so the entry is again as it was found.
            Some(claim) if claim.was.as_ref() == Some(value) => {
                Some(Claim { adopted: true, ..claim.clone() })
            }
            Some(_) => None,
            None => Some(Claim {
                value: value.clone(),
                holders: serving().map(|policy| (policy.name.clone(), policy.retain)).collect(),
                was: Some(value.clone()),
                startup: false,
                adopted: true,
            }),
        }
    }
}

impl Claim {
    /// What the entry is once the claim is taken back.
    pub(super) fn value_to_restore(&self, policies: &Policies) -> Option<String> {
        self.was.clone().filter(|_| !self.is_adopted_under(policies))
    }

    /// An adoption lasts until every holder has been seen without `adopt`.
    fn is_adopted_under(&self, policies: &Policies) -> bool {
        let adopts = |holder: &Name| match policies.get(holder) {
            Ok(policy) => policy.adopts,
            Err(Missing::Deleted { keeps_adopted, .. }) => !keeps_adopted,
            Err(Missing::Unreadable | Missing::Waiting) => true,
        };
        self.adopted && self.holders.keys().any(adopts)
    }

    /// The claim that there would be without `adopt`: none, unless a policy has changed the value.
    fn unadopted(self) -> Option<Self> {
        (self.was.as_ref() != Some(&self.value)).then_some(Self { adopted: false, ..self })
    }
}
