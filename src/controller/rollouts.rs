//! Runs the requests that the hold and `Drain` ask for. Only the leader has any.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use tokio::task::{AbortHandle, JoinSet};

use super::state::State;
use crate::{
    backoff::exponential as backoff,
    k8s::{ApiClient, evictions, pods},
    plan::Name,
    rollout::{DrainAttempt, DrainResult, census::Census},
};

const DRAIN_TICK: Duration = Duration::from_millis(100);
/// How often waiting nodes are counted again. A slow census is repeated less often.
const RECOUNT: Duration = Duration::from_secs(30);

pub enum Done {
    Census { census: Census, fault: Option<String>, took: Duration },
    DrainAttempt(DrainAttempt, DrainResult),
}

#[derive(Default)]
pub struct Rollouts {
    tasks: JoinSet<Done>,
    visits: Vec<(DrainAttempt, AbortHandle)>,
    counting: bool,
    failures: u32,
    retry_at: Option<Instant>,
    recount_at: Option<Instant>,
    not_before: Option<Instant>,
    pub due: Option<Instant>,
}

impl Rollouts {
    /// Some node's gates changed.
    pub fn touch(&mut self, now: Instant) {
        self.due = Some(self.not_before.map_or(now, |at| at.max(now)));
    }

    /// Stops the visits whose node or policy no longer asks for them.
    pub fn call_off(&mut self, state: &State) {
        self.visits
            .extract_if(.., |(visit, _)| !state.drain.expects(visit))
            .for_each(|(_, task)| task.abort());
    }

    /// Begins what is due, and returns the nodes to plan again.
    pub fn advance(&mut self, link: &ApiClient, state: &mut State, now: Instant) -> Vec<Name> {
        let mut census = Census::default();
        let mut changed = state.hold.advance(state.nodes.nodes.len(), &mut census, now);

        let (policies, nodes) = (&state.policies.current, &state.nodes.nodes);
        let limit = |name: &Name| {
            let states = nodes.values().flat_map(|tracked| &tracked.summary.policies);
            let selected = states.filter(|(policy, standing)| standing.selected && policy == name).count();
            policies
                .get(name)
                .ok()
                .and_then(|policy| policy.rollout.as_ref())
                .map_or(1, |it| it.limit(selected))
        };
        let (visits, moved) = state.drain.advance(limit, now);
        changed.extend(moved);
        for visit in visits {
            let Some(member) = state.policies.roster.members().get(&visit.policy) else { continue };
            let (link, revision, copy) = (link.clone(), member.revision.clone(), visit.clone());
            let task = self.tasks.spawn(async move {
                let sight = evictions::attempt(&link, &visit, &revision).await;
                Done::DrainAttempt(visit, sight)
            });
            self.visits.push((copy, task));
        }

        self.retry_at.take_if(|at| *at <= now);
        if !self.counting && self.retry_at.is_none() {
            state.drain.ask(&mut census, self.recount_at.is_some_and(|at| at <= now));
            if !census.nodes.is_empty() {
                self.counting = true;
                self.tasks.spawn(take(link.clone(), census));
            }
        }
        // A pass looks at every gate, so passes get a tenth of the time at most.
        let rest = now.elapsed() * 10;
        self.not_before = Some(now + rest);
        let tick = (!state.drain.is_idle()).then(|| now + DRAIN_TICK.max(rest));
        self.due = [tick, state.hold.gathered_at(), self.retry_at].into_iter().flatten().min();
        changed
    }

    /// Waits for a request to end. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<Done, tokio::task::JoinError> {
        loop {
            match self.tasks.join_next().await {
                Some(Err(error)) if error.is_cancelled() => {}
                Some(done) => return done,
                None => std::future::pending().await,
            }
        }
    }

    /// Takes a census, and returns the nodes to plan again.
    pub fn counted(
        &mut self,
        state: &mut State,
        census: Census,
        fault: Option<&str>,
        took: Duration,
    ) -> BTreeSet<Name> {
        let now = Instant::now();
        self.counting = false;
        self.failures = if fault.is_some() { self.failures.saturating_add(1) } else { 0 };
        self.retry_at = fault.map(|_| now + backoff(self.failures, Duration::from_secs(1), RECOUNT));
        self.recount_at = Some(now + RECOUNT.max(took * 20));
        state.hold.judge(state.nodes.nodes.len(), &census, fault);
        state.drain.judge(&census, fault, now);
        census.nodes.into_keys().collect()
    }
}

async fn take(link: ApiClient, mut census: Census) -> Done {
    let (began, nodes) = (Instant::now(), census.nodes.keys().cloned().collect::<Vec<_>>());
    let result = pods::for_each_on(&link, &nodes, |pod| census.count(&pod.pod)).await;
    let fault = result.err().map(|error| error.advice);
    Done::Census { census, fault, took: began.elapsed() }
}
