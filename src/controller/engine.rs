//! The controller's one loop. It owns all state, so nothing is locked and no two steps interleave.
//!
//! ```text
//! watch event ─▶ cache ─▶ replan ─▶ queue ─▶ plan again ─▶ (confirm) ─▶ write ─▶ watch event
//! ```
//!
//! A write's effect reaches the cache only through the watch, so the cache never shows what was merely intended.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, stream::BoxStream};
use kube::{Client, runtime::watcher::Event};
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::{
    Options, Published,
    confirm::{self, Confirmation, Reading},
    events::Events,
    lease::Mandate,
    link::Link,
    nodes::{Summary, Update},
    policies::Difference,
    queue::{Lane, Queue},
    report::{self, Reporter},
    state::State,
    writer::{Outcome, Write},
};
use crate::{
    plan::{self, Name, Why, record::Unreadable, restraint::Fingerprint},
    policy::RECORD,
    wire,
};

/// How many waiting inputs are taken before acting, so that policies applied together are planned together.
const BATCH: usize = 100;
/// How long writes under way may take to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(1);

pub enum Input {
    Node(Box<Event<wire::Node>>),
    Policy(Box<Event<wire::StoredPolicy>>),
    /// The CRD's uid, unless it is missing or being deleted.
    Crd(Option<String>),
}

enum Done {
    Write { write: Box<Write>, outcome: Outcome, rival: Option<String> },
    Confirm(Option<Reading>),
    Status { succeeded: bool },
}

pub struct Engine {
    link: Link,
    client: Client,
    state: State,
    queue: Queue,
    confirmation: Confirmation,
    reporter: Reporter,
    events: Events,
    /// Every request that only the leader may make.
    tasks: JoinSet<Done>,
    mandate: watch::Receiver<Mandate>,
    published: watch::Sender<Published>,
    leading: bool,
    /// Both caches have synced, and every node has been planned.
    started: bool,
}

impl Engine {
    pub fn new(
        link: Link,
        options: &Options,
        mandate: watch::Receiver<Mandate>,
        published: watch::Sender<Published>,
    ) -> kube::Result<Self> {
        let client = link.client(None)?;
        Ok(Self {
            state: State::new(options.orphan_grace, link.metrics.clone()),
            queue: Queue::default(),
            confirmation: Confirmation::default(),
            reporter: Reporter::new(options.stuck_after, Instant::now()),
            events: Events::start(link.clone(), client.clone()),
            tasks: JoinSet::new(),
            leading: false,
            started: false,
            link,
            client,
            mandate,
            published,
        })
    }

    pub async fn run(
        mut self,
        mut inputs: BoxStream<'static, Input>,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        while !stop.is_cancelled() {
            let wake = self.act(Instant::now());
            tokio::select! {
                Some(input) = inputs.next() => {
                    let more = std::iter::from_fn(|| inputs.next().now_or_never().flatten()).take(BATCH);
                    std::iter::once(input).chain(more).for_each(|input| self.on_input(input));
                }
                node = self.state.agents.next(&self.link) => self.replan(&node, Lane::Urgent),
                Some(done) = self.tasks.join_next() => self.on_done(done?),
                Ok(()) = self.mandate.changed() => {}
                () = tokio::time::sleep_until(wake.into()) => {}
                () = stop.cancelled() => {}
            }
        }
        let deadline = tokio::time::Instant::now() + DRAIN;
        while let Ok(Some(done)) = tokio::time::timeout_at(deadline, self.tasks.join_next()).await {
            self.on_done(done?);
        }
        Ok(())
    }

    /// Does all that is due, and returns when to look again.
    fn act(&mut self, now: Instant) -> Instant {
        let mandate = *self.mandate.borrow_and_update();
        self.set_leading(mandate.holds(now), now);
        let idle = now + Duration::from_secs(60);
        if !self.state.is_synced() {
            return idle;
        }
        let difference = self.state.policies.refresh(self.confirmation.is_trusted(), now);
        if difference.is_some() || !self.started {
            self.on_policies(difference, now);
        }
        // Planning a large cluster takes a moment, in which the mandate may have ended.
        let now = Instant::now();
        self.set_leading(mandate.holds(now), now);

        while let Some((name, lane)) = self.queue.pop(now) {
            self.write(&name, lane, now);
        }
        self.link.metrics.queue_depth.set(self.queue.len() as i64);
        if self.confirmation.due(now).is_some_and(|at| at <= now) {
            self.confirmation.begin(now);
            let (link, read) = (self.link.clone(), confirm::read(self.client.clone()));
            self.tasks.spawn(async move {
                Done::Confirm(link.check("read nodetaintpolicies and their CRD", read.await))
            });
        }
        if self.reporter.due().is_some_and(|at| at <= now) {
            let patches = self.reporter.report(&mut self.state, now);
            if self.leading && !patches.is_empty() {
                self.reporter.began_sending();
                let send = report::send(self.link.clone(), self.client.clone(), patches);
                self.tasks.spawn(async { Done::Status { succeeded: send.await } });
            }
        }
        let mandate_ends = mandate.ends().filter(|_| self.leading);
        [
            self.queue.next_due(),
            self.confirmation.due(now),
            self.reporter.due(),
            self.state.policies.next_change,
            mandate_ends,
        ]
        .into_iter()
        .flatten()
        .fold(idle, Instant::min)
    }

    fn set_leading(&mut self, leading: bool, now: Instant) {
        if std::mem::replace(&mut self.leading, leading) == leading {
            return;
        }
        self.link.metrics.leader.set(leading.into());
        if leading {
            tracing::info!("leading: this replica writes");
            for (name, tracked) in
                self.state.nodes.nodes.iter().filter(|(_, tracked)| tracked.summary.needs_write)
            {
                self.queue.push(name, if tracked.joined.is_some() { Lane::Urgent } else { Lane::Bulk });
            }
        } else {
            tracing::warn!("lost the lease: this replica has stopped writing");
            // Dropping the set aborts its requests.
            (self.tasks, self.queue, self.confirmation) = Default::default();
            self.state.nodes.nodes.values_mut().for_each(|tracked| tracked.restraint = None);
            self.reporter.ended_sending(true, now);
        }
        self.reporter.hurry(now);
    }

    fn on_input(&mut self, input: Input) {
        let now = Instant::now();
        match input {
            Input::Crd(uid) => self.state.policies.on_crd(uid, now),
            Input::Policy(event) => self.state.policies.on_policy(*event, now),
            Input::Node(event) => match *event {
                Event::Init => self.state.nodes.begin_list(),
                Event::InitDone => self.state.nodes.end_list(),
                Event::Delete(node) => drop(self.state.nodes.nodes.remove(&node.node.name)),
                Event::Apply(node) | Event::InitApply(node) => {
                    let name = node.node.name.clone();
                    match self.state.nodes.put(node, now) {
                        Update::Changed => self.replan(&name, Lane::Urgent),
                        Update::Unblocked => self.enqueue(&name, Lane::Urgent),
                        Update::None => return,
                    }
                }
            },
        }
        self.reporter.touch(now);
    }

    /// Plans again the nodes that a change of policies can affect, and no others.
    fn on_policies(&mut self, difference: Option<Difference>, now: Instant) {
        let policies = self.state.policies.current.clone();
        self.state.agents.follow(&self.link, &policies);
        self.published.send_replace(Some(Arc::clone(&policies)));
        self.reporter.hurry(now);

        let all = !std::mem::replace(&mut self.started, true);
        if all {
            tracing::info!(
                nodes = self.state.nodes.nodes.len(),
                policies = policies.live.len(),
                "caches synced"
            );
        }
        let Difference { names, knowledge } = difference.unwrap_or_default();
        let changed: Vec<_> = names.iter().filter_map(|name| policies.get(name).ok()).collect();
        let mut affected = Vec::new();
        for (name, tracked) in &mut self.state.nodes.nodes {
            let summary = &tracked.summary;
            let edited = summary.standings.iter().any(|(policy, _)| names.contains(policy))
                || !changed.is_empty() && plan::concerns(&changed, &tracked.node);
            let unsure =
                || summary.releases || summary.standings.iter().any(|(_, standing)| standing.lingers);
            if all || edited || summary.reselects || knowledge && unsure() {
                affected.push(name.clone());
            }
            if let Some(restraint) = tracked.restraint.as_mut().filter(|_| edited) {
                restraint.start_over();
            }
        }
        affected.iter().for_each(|name| self.replan(name, Lane::Bulk));
    }

    fn replan(&mut self, name: &Name, lane: Lane) {
        let Some(tracked) = self.state.nodes.nodes.get(name).filter(|_| self.started) else { return };
        let (plan, now) = (self.state.plan(&tracked.node), Instant::now());
        let Some(tracked) = self.state.nodes.nodes.get_mut(name) else { return };
        if plan.unreadable_record != tracked.summary.unreadable_record {
            let record = tracked.node.annotations.get(RECORD);
            match plan.unreadable_record {
                Some(Unreadable::Newer { version }) => {
                    tracing::warn!(
                        node = &**name,
                        version,
                        "a newer taintkeeper wrote this node's record, so it is left alone; upgrade taintkeeper"
                    );
                }
                // The next write may replace it, so this is the copy that remains.
                Some(Unreadable::Damaged { line }) => {
                    tracing::warn!(
                        node = &**name,
                        line,
                        record,
                        "this node's record is damaged, so nothing in it is taken back; correct or delete {RECORD}"
                    );
                }
                None => {}
            }
        }
        if !plan.needs_write() {
            tracked.restraint.iter_mut().for_each(|restraint| restraint.settled());
            if let Some(joined) = tracked.joined.take()
                && self.leading
                && plan.standings.values().any(|standing| standing.selected)
            {
                self.link.metrics.join_delay.observe((now - joined).as_secs_f64());
            }
        }
        tracked.summary = Summary::new(plan, now);
        self.reporter.touch(now);
        self.enqueue(name, lane);
    }

    fn enqueue(&mut self, name: &Name, lane: Lane) {
        if let Some(tracked) =
            self.state.nodes.nodes.get(name).filter(|node| self.leading && node.summary.needs_write)
        {
            let failing = tracked.restraint.as_ref().is_some_and(|restraint| restraint.is_failing());
            self.queue.push(name, if failing { Lane::Retry } else { lane });
        }
    }

    fn write(&mut self, name: &Name, lane: Lane, now: Instant) {
        let Some(tracked) = self.state.nodes.nodes.get(name).filter(|t| t.summary.needs_write && !t.outdated)
        else {
            return;
        };
        // A node that is known to wait for a live read is not worth planning yet.
        let confirmed = self.confirmation.covers(tracked.summary.planned_at, now);
        let plan = (confirmed || !tracked.summary.releases).then(|| self.state.plan(&tracked.node));
        let Some(plan) = plan.filter(|plan| confirmed || !plan.releases) else {
            self.confirmation.waiting.insert(name.clone(), lane);
            return;
        };
        if !plan.needs_write() {
            return;
        }
        let (fingerprint, restraint) = (Fingerprint::of(&plan), tracked.restraint.as_deref());
        if let Some(at) =
            restraint.and_then(|restraint| restraint.not_before(&fingerprint)).filter(|at| *at > now)
        {
            return self.queue.push_at(name, at);
        }
        let fighting = restraint.is_some_and(|restraint| restraint.would_fight(&fingerprint));
        let write = Box::new(Write::new(&tracked.node, &tracked.uid, &tracked.version, plan));
        let client = self.client.clone();
        self.queue.start(name, lane);
        self.tasks.spawn(async move {
            let rival = if fighting { write.rival(client.clone()).await } else { None };
            let outcome = write.send(client).await;
            Done::Write { write, outcome, rival }
        });
    }

    fn on_done(&mut self, done: Done) {
        let now = Instant::now();
        match done {
            Done::Write { write, outcome, rival } => self.on_written(&write, outcome, rival, now),
            Done::Status { succeeded } => self.reporter.ended_sending(succeeded, now),
            Done::Confirm(reading) => {
                let roster = &self.state.policies.roster;
                let agreed =
                    reading.is_some_and(|live| roster.agrees_with(live.crd.as_ref(), &live.policies));
                self.confirmation.end(agreed, now);
                for (name, lane) in std::mem::take(&mut self.confirmation.waiting) {
                    self.enqueue(&name, lane);
                }
            }
        }
    }

    fn on_written(&mut self, write: &Write, outcome: Outcome, rival: Option<String>, now: Instant) {
        self.queue.finish(&write.node);
        self.link.metrics.writes.get_or_create(&[("result", outcome.label().into())]).inc();
        if let Outcome::Written = outcome {
            let repairs = write.plan.changes.iter().filter(|change| change.why == Why::Drift);
            self.link.metrics.drift_repairs.inc_by(repairs.count() as u64);
            let message = write.announce();
            if !message.is_empty() {
                self.events.publish(write, None, message);
            }
        }
        if let Some(tracked) =
            self.state.nodes.nodes.get_mut(&write.node).filter(|tracked| tracked.uid == write.uid)
        {
            let restraint = tracked.restraint.get_or_insert_default();
            let known = restraint.reason().map(|_| restraint.message());
            let refused = matches!(outcome, Outcome::Refused(_));
            tracked.outdated =
                tracked.version == write.version && !refused && !matches!(outcome, Outcome::Failed(_));
            match outcome {
                Outcome::Written => restraint.wrote(Fingerprint::of(&write.plan), rival, now),
                Outcome::Conflict | Outcome::Gone => {}
                Outcome::Refused(message) | Outcome::Failed(message) => {
                    tracing::debug!(node = &*write.node, detail = message, "a write failed");
                    restraint.failed(message, refused, now);
                }
            }
            if !tracked.summary.needs_write {
                restraint.settled();
            }
            if let Some(reason) = restraint.reason().filter(|_| known != Some(restraint.message())) {
                tracing::warn!(
                    node = &*write.node,
                    ?reason,
                    detail = restraint.message(),
                    "cannot keep this node in sync"
                );
                self.events.publish(write, Some(reason), restraint.message());
            }
        }
        self.reporter.touch(now);
        self.enqueue(&write.node, Lane::Urgent);
    }
}
