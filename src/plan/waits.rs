//! What a node's taints wait for in time, so that it is planned again when a wait ends and at no other time.

use jiff::Timestamp;

use super::{Desired, Entry, Name, Reading, Stage, Startup, assess::JUST_BORN, draft::Draft};

/// A startup taint that the node has.
#[derive(Clone, Debug, PartialEq)]
pub struct StartupWait {
    pub policy: Name,
    pub entry: Entry,
    pub startup: Startup,
    /// Of its `until`.
    pub reading: Option<Reading>,
    pub settles_at: Option<Timestamp>,
    pub times_out_at: Option<Timestamp>,
}

impl Draft<'_> {
    pub fn note_waits(&mut self) {
        self.plan.startup_waits = self.startup_waits();
        let (mut readings, mut ends) = (Vec::new(), Vec::new());
        for state in &self.plan.conditional {
            readings.push(state.reading);
            if state.stage == Stage::Starting {
                ends.extend(self.observer().time_at_age(JUST_BORN));
            }
            ends.extend([state.taint.after, state.taint.clear_after].map(|wait| state.reading.after(wait)));
        }
        for wait in &self.plan.startup_waits {
            // Only a settling check is remembered. Any change here ends the back-off against a rival writer.
            readings.extend(wait.reading.filter(|_| !wait.startup.settle.is_zero()));
            ends.extend(wait.settles_at.into_iter().chain(wait.times_out_at));
        }
        if self.inputs.agents.values().any(|it| self.observer().is_from_an_earlier_node(&it.readiness)) {
            ends.extend(self.observer().old_pods_count_at());
        }
        let now = self.inputs.now;
        let next = ends.into_iter().filter(|end| *end > now).min();
        self.plan.first_seen = readings.into_iter().collect();
        self.replan_after(next.map(|end| end.duration_since(now).unsigned_abs()));
    }

    fn startup_waits(&self) -> Vec<StartupWait> {
        // A gate's label may have deselected its holder, which still has to open it.
        let claims = self.record.claims.values().filter(|claim| claim.startup);
        let holders =
            claims.flat_map(|claim| claim.holders.keys()).filter_map(|name| self.policies.get(name).ok());
        let mut policies = self.selected.clone();
        for holder in holders {
            if policies.iter().all(|policy| policy.name != holder.name) {
                policies.push(holder);
            }
        }
        let (observer, mut waits) = (self.observer(), Vec::new());
        for policy in policies {
            for (entry, desired) in &policy.desired {
                let Desired::Startup(startup) = desired else { continue };
                if self.found(entry).is_some() {
                    waits.push(StartupWait {
                        policy: policy.name.clone(),
                        entry: entry.clone(),
                        startup: startup.clone(),
                        reading: startup.until.as_ref().map(|check| observer.read(check)),
                        settles_at: observer.settles_at(startup),
                        times_out_at: observer.times_out_at(startup),
                    });
                }
            }
        }
        waits
    }
}
