//! The controller's one loop. It owns all state, so nothing is locked and no two steps interleave.
//!
//! ```text
//! watch event ─▶ cache ─▶ replan ─▶ queue ─▶ plan again ─▶ (confirm) ─▶ write ─▶ watch event
//! ```
//!
//! A write's effect reaches the cache only through the watch, so the cache never shows what was merely intended.

mod planning;
mod writing;

use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt, stream::BoxStream};
use kube::runtime::watcher::Event;
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::{
    Options, Published,
    confirm::Confirmation,
    nodes::Update,
    queue::{Lane, Queue},
    report::{self, Reporter},
    rollouts::Rollouts,
    state::State,
};
use crate::{
    k8s::{
        self, ApiClient, events::EventRecorder, lease::Leadership, nodes::PatchError, objects,
        policies::LivePolicies,
    },
    plan::{Name, Plan},
};

/// How many waiting inputs are taken before acting, so that policies applied together are planned together.
const BATCH: usize = 100;
/// How long writes under way may take to finish at shutdown.
const GRACE: Duration = Duration::from_secs(1);

pub enum Input {
    Node(Box<Event<objects::Node>>),
    Policy(Box<Event<objects::StoredPolicy>>),
    /// The CRD's uid, unless it is missing or being deleted.
    Crd(Option<String>),
}

enum Done {
    Write { write: Box<(objects::Node, Plan)>, outcome: Result<(), PatchError>, rival: Option<String> },
    Confirm(Option<LivePolicies>),
    Status { succeeded: bool },
}

pub struct Engine {
    link: ApiClient,
    state: State,
    queue: Queue,
    confirmation: Confirmation,
    rollouts: Rollouts,
    reporter: Reporter,
    events: EventRecorder,
    /// Every request that only the leader may make.
    tasks: JoinSet<Done>,
    mandate: watch::Receiver<Leadership>,
    published: watch::Sender<Published>,
    leading: bool,
    /// Both caches have synced, and every node has been planned.
    started: bool,
}

impl Engine {
    pub fn new(
        link: ApiClient,
        options: &Options,
        mandate: watch::Receiver<Leadership>,
        published: watch::Sender<Published>,
    ) -> Self {
        let (events, send_events) = EventRecorder::new(link.clone());
        tokio::spawn(send_events);
        Self {
            state: State::new(options.orphan_grace, options.stuck_after, &link),
            queue: Queue::default(),
            confirmation: Confirmation::default(),
            rollouts: Rollouts::default(),
            reporter: Reporter::new(Instant::now()),
            events,
            tasks: JoinSet::new(),
            leading: false,
            started: false,
            link,
            mandate,
            published,
        }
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
                node = std::future::poll_fn(|context| self.state.agents.poll_changed_node(context)) => self.replan(&node, Lane::Urgent),
                Some(done) = self.tasks.join_next() => self.on_done(done?),
                done = self.rollouts.next() => self.on_rollout(done?),
                Ok(()) = self.mandate.changed() => {}
                () = tokio::time::sleep_until(wake.into()) => {}
                () = stop.cancelled() => {}
            }
        }
        self.rollouts = Rollouts::default();
        let deadline = tokio::time::Instant::now() + GRACE;
        while let Ok(Some(done)) = tokio::time::timeout_at(deadline, self.tasks.join_next()).await {
            self.on_done(done?);
        }
        Ok(())
    }

    /// Does all that is due, and returns when to look again.
    fn act(&mut self, now: Instant) -> Instant {
        let mandate = *self.mandate.borrow_and_update();
        self.set_leading(mandate.may_write() && self.started, now);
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
        self.set_leading(mandate.may_write(), now);

        if self.rollouts.due.is_some_and(|at| at <= now) {
            let nodes = self.rollouts.advance(&self.link, &mut self.state, now);
            self.replan_all(nodes.iter());
        }
        while let Some((name, lane)) = self.queue.pop(now) {
            self.write(&name, lane, now);
        }
        self.link.metrics.queue_depth.set(self.queue.len() as i64);
        if self.confirmation.due(now).is_some_and(|at| at <= now) {
            self.confirmation.begin(now);
            let link = self.link.clone();
            self.tasks.spawn(async move { Done::Confirm(k8s::policies::read_live(&link).await.ok()) });
        }
        if self.reporter.due().is_some_and(|at| at <= now) {
            let due: Vec<Name> = self
                .state
                .nodes
                .nodes
                .iter()
                .filter(|(_, it)| it.summary.replan_at.is_some_and(|at| at <= now))
                .map(|(name, _)| name.clone())
                .collect();
            self.replan_all(due.iter());
            let patches = self.reporter.report(&mut self.state, now);
            if self.leading && !patches.is_empty() {
                self.reporter.began_sending();
                let send = report::send(self.link.clone(), patches);
                self.tasks.spawn(async { Done::Status { succeeded: send.await } });
            }
        }
        let mandate_ends = match mandate {
            Leadership::LeaderUntil(end) if self.leading => Some(end.into_std()),
            _ => None,
        };
        [
            self.queue.next_due(),
            self.confirmation.due(now),
            self.reporter.due(),
            self.rollouts.due,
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
            self.confirmation.is_unproven = *self.mandate.borrow() != Leadership::Unelected;
            self.state.hold.inherited = self.state.policies.held();
            let unfinished: Vec<(Name, Lane)> = (self.state.nodes.nodes.iter())
                .filter(|(_, tracked)| tracked.summary.needs_write || tracked.summary.has_gates)
                .map(|(name, node)| {
                    (name.clone(), if node.joined.is_some() { Lane::Urgent } else { Lane::Bulk })
                })
                .collect();
            for (name, lane) in unfinished {
                if self.state.nodes.nodes[&name].summary.has_gates {
                    self.replan(&name, lane);
                }
                self.enqueue(&name, lane);
            }
        } else {
            tracing::warn!("lost the lease: this replica has stopped writing");
            // Dropping a set aborts its requests.
            (self.tasks, self.queue, self.confirmation, self.rollouts) = Default::default();
            (self.state.hold, self.state.drain) = Default::default();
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
                Event::InitDone => {
                    self.state.nodes.end_list().iter().for_each(|name| self.track(name, &[], now))
                }
                Event::Delete(node) => {
                    self.state.nodes.nodes.remove(&node.node.name);
                    self.track(&node.node.name, &[], now);
                }
                Event::Apply(node) | Event::InitApply(node) => {
                    let name = node.node.name.clone();
                    match self.state.nodes.put(node, now) {
                        Update::New => {
                            self.track(&name, &[], now);
                            self.replan(&name, Lane::Urgent);
                        }
                        Update::Changed => self.replan(&name, Lane::Urgent),
                        Update::Unblocked => self.enqueue(&name, Lane::Urgent),
                        Update::None => return,
                    }
                }
            },
        }
        self.reporter.touch(now);
    }

    fn on_done(&mut self, done: Done) {
        let now = Instant::now();
        match done {
            Done::Write { write, outcome, rival } => self.on_written(&write, outcome, rival, now),
            Done::Status { succeeded } => self.reporter.ended_sending(succeeded, now),
            Done::Confirm(reading) => {
                let roster = &self.state.policies.roster;
                let agreed = reading.is_some_and(|live| {
                    roster.agrees_with(
                        live.crd.as_ref(),
                        &live
                            .policies
                            .iter()
                            .map(|(name, it)| (name.clone(), objects::revision(it)))
                            .collect(),
                    )
                });
                self.confirmation.end(agreed, now);
                for (name, lane) in std::mem::take(&mut self.confirmation.waiting) {
                    self.enqueue(&name, lane);
                }
            }
        }
    }
}
