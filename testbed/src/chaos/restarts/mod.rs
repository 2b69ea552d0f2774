//! One story, told twice: in calm, and with restarts or a storm at seeded points of each step.
//!
//! After every step the nodes must come to be the same in both, records included. Only which nodes fill a ceiling may
//! differ. Every limit must hold throughout.

mod script;
mod world;

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use fastrand::Rng;
use script::{LIMITED, MAX_NODES, Step};
use tokio::time::{Instant, sleep};
use world::World;

use super::{PODS, RECORD, RECOVERY, Replicas, Storm, evictions::checker::Checker};
use crate::{Api, NodeView, SEAL, eventually_within};

/// Longer than any wait that the story's policies ask for.
const QUIET: Duration = Duration::from_secs(10);

/// The entries of each node and the lines of its record, and how many nodes have the limited taint.
type State = std::collections::BTreeSet<String>;

pub struct Story {
    steps: Vec<Step>,
    /// After each step, as it was in calm.
    expected: Vec<State>,
}

impl Story {
    pub async fn tell_in_calm(
        cluster: &Api,
        storm: &mut Storm<impl Replicas>,
        length: usize,
        rng: Rng,
    ) -> Self {
        let mut story = Self { steps: script::write(length, rng), expected: Vec::new() };
        let tell = async |world: &World, nodes: &Nodes| {
            storm.start().await;
            for step in &story.steps {
                world.take(step).await;
                story.expected.push(nodes.once_quiet().await);
            }
        };
        under_checks(cluster, tell).await;
        story
    }

    /// Panics at a violation. Returns the number of faults, and what the checkers have seen.
    pub async fn tell_again(
        &self,
        cluster: &Api,
        storm: &mut Storm<impl Replicas>,
        mut rng: Rng,
    ) -> (usize, String) {
        let mut faults = 0;
        let tell = async |world: &World, nodes: &Nodes| {
            storm.start().await;
            for (step, expected) in self.steps.iter().zip(&self.expected) {
                // From a millisecond to 8 s, so that it is as likely to fall between two requests as within a drain.
                let [until_step, until_fault] =
                    [(); 2].map(|()| Duration::from_millis(2f64.powf(rng.f64() * 13.0) as u64));
                let take = async {
                    sleep(if until_step.as_millis() % 3 == 0 { until_step } else { Duration::ZERO }).await;
                    world.take(step).await;
                };
                let disturb = async {
                    sleep(until_fault).await;
                    faults += disturb(storm, &mut rng).await;
                };
                tokio::join!(take, disturb);
                // Otherwise a step that is due no change would be over before any replica had seen it.
                storm.await_calm(cluster).await;
                let differences = async || {
                    let found = nodes.once_quiet().await;
                    let [lacks, has] = [expected - &found, &found - expected];
                    lacks
                        .iter()
                        .map(|it| format!("lacks {it}"))
                        .chain(has.iter().map(|it| format!("has {it}")))
                        .collect()
                };
                let what = format!("the nodes to be as without faults, after {step:?}");
                eventually_within(RECOVERY, &what, differences, Vec::is_empty).await;
            }
        };
        let drained = under_checks(cluster, tell).await;
        (faults, format!("{} steps compared, {drained} pods drained", self.steps.len()))
    }
}

/// Returns the number of faults.
async fn disturb(storm: &mut Storm<impl Replicas>, rng: &mut Rng) -> usize {
    if rng.bool() {
        for _ in 0..3 {
            storm.strike().await;
        }
        return 3;
    }
    let signal = if rng.bool() { "KILL" } else { "TERM" };
    storm.replicas.stop(0, signal).await;
    storm.replicas.stop(1, signal).await;
    sleep(Duration::from_millis(rng.u64(..3000))).await;
    storm.start().await;
    1
}

/// Runs `tell` in a new world, while every version of its nodes and pods is checked. Returns the pods drained.
async fn under_checks(cluster: &Api, tell: impl AsyncFnOnce(&World, &Nodes)) -> usize {
    let world = cluster.with_kubelets(Duration::ZERO, World::new(cluster)).await;
    let (nodes, mut pods) = (Nodes(RefCell::new((BTreeMap::new(), Instant::now()))), Checker::default());
    let see_pod = |version| {
        pods.see(version);
        assert_eq!(pods.lost, 0, "violation: evictions got past the hold");
        nodes.0.borrow_mut().1 = Instant::now();
    };
    tokio::select! {
        biased;
        () = cluster.follow("/api/v1/nodes", |version| nodes.see(NodeView(version.object), version.deleted)) => {}
        () = cluster.follow(PODS, see_pod) => {}
        () = cluster.with_kubelets(Duration::from_millis(1200), tell(&world, &nodes)) => {}
    }
    pods.drained
}

/// The nodes by name, and when one of them or a pod last changed.
struct Nodes(RefCell<(BTreeMap<String, NodeView>, Instant)>);

impl Nodes {
    fn see(&self, node: NodeView, is_deleted: bool) {
        let (nodes, changed) = &mut *self.0.borrow_mut();
        *changed = Instant::now();
        nodes.remove(node.name());
        nodes.extend((!is_deleted).then(|| (node.name().into(), node)));
        for (taint, limit) in [(format!("{LIMITED}:NoSchedule"), MAX_NODES), (SEAL.into(), 1)] {
            let found = nodes.values().filter(|node| node.taints().contains(&taint)).count();
            assert!(found <= limit, "violation: {taint} is on {found} nodes");
        }
    }

    async fn once_quiet(&self) -> State {
        sleep(QUIET).await;
        let quiet_for = async || self.0.borrow().1.elapsed();
        eventually_within(RECOVERY, "the nodes to settle", quiet_for, |quiet| *quiet >= QUIET).await;
        let (mut state, mut limited) = (State::new(), 0);
        for (name, node) in &self.0.borrow().0 {
            let pairs = |field: &'static str| {
                let all = node.0["metadata"][field].as_object().into_iter().flatten();
                all.filter(|(key, _)| *key != RECORD)
                    .map(move |(key, value)| format!("{field} {key}={value}"))
            };
            let record = node
                .record()
                .into_iter()
                .flat_map(|text| text.lines().skip(1))
                // The times in a record differ from run to run.
                .map(|it| format!("record {}", it.split(" at ").next().unwrap()));
            for entry in
                node.taints().into_iter().chain(pairs("labels")).chain(pairs("annotations")).chain(record)
            {
                if entry.contains(LIMITED) {
                    limited += 1;
                } else {
                    state.insert(format!("{name}: {entry}"));
                }
            }
        }
        state.insert(format!("{limited} taints and lines under the ceiling"));
        state
    }
}
