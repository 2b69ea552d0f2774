//! Judges every version of every pod, by the promises of a drain. It shares no code with the controller, and never reads
//! a record or a status.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value;
use tokio::time::Instant;

use crate::{Version, is_ready};

pub const NODES: usize = 16;
/// The replicas of `guarded`, whose budget lets one be unavailable, and of `plain`, which has none.
pub const REPLICAS: usize = 4;
pub const SINGLES: [&str; 3] = ["rare", "single-0", "single-1"];
pub const BIG_REPLICAS: usize = 2;
/// A pod that lands this soon before a taint may not have been counted: a permit lasts 10 s, and its patch up to 15.
pub const UNCOUNTED_FOR: Duration = Duration::from_secs(25);
/// The hold's window, less the time that a pod may take to go once its node has been counted.
const WINDOW: Duration = Duration::from_mins(8);
/// The evictions that were chosen together with one are sent within a second of it.
const SAME_ROUND: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Checker {
    /// The Deployments' pods that are not on their way out, by name.
    replicas: BTreeMap<String, Value>,
    /// The world says whether any node will take a pod of `rare`.
    pub rare_has_a_home: bool,
    /// Since when `big` has had a replacement that fits nowhere, and how many pods have been evicted in spite of that.
    stall: Option<(Instant, usize)>,
    /// When the hold last had no way to count each node, because its pods or the Node itself were new.
    pub uncounted: BTreeMap<String, Instant>,
    /// When each node last lost a bare pod.
    losses: BTreeMap<String, Instant>,
    pub drained: usize,
    pub lost: usize,
    pub most_nodes: usize,
}

impl Checker {
    pub fn see(&mut self, Version { object: pod, deleted }: Version) {
        let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
        let Some(app) = pod["metadata"]["labels"]["app"].as_str().map(str::to_owned) else {
            return if deleted {
                self.see_loss(&pod)
            };
        };
        if !deleted && pod["metadata"]["deletionTimestamp"].is_null() {
            self.replicas.insert(name, pod);
        } else if self.replicas.remove(&name).is_some_and(|before| is_ready(&before)) {
            self.drained += 1;
            self.judge_loss_of(&app, &name);
        }
        let is_unschedulable = |pod: &Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
        let is_stalled = self.count("big", is_unschedulable) > 0
            && self.count("big", |pod| pod["spec"]["nodeName"].is_string()) < BIG_REPLICAS;
        self.stall = is_stalled.then(|| self.stall.unwrap_or((Instant::now(), 0)));
    }

    /// The record goes with the Node, and the time of its last loss with that.
    pub fn see_recreated(&mut self, node: &str) {
        self.losses.remove(node);
        self.uncounted.insert(node.into(), Instant::now());
    }

    fn count(&self, app: &str, holds: impl Fn(&Value) -> bool) -> usize {
        self.replicas.values().filter(|pod| pod["metadata"]["labels"]["app"] == app && holds(pod)).count()
    }

    fn judge_loss_of(&mut self, app: &str, pod: &str) {
        let left = self.count(app, is_ready);
        let leaves = format!("{pod} leaves {left} of {REPLICAS} Ready");
        assert!(app != "guarded" || left >= REPLICAS - 1, "violation: the budget is broken, as {leaves}");
        assert!(app != "plain" || left >= REPLICAS - 1, "violation: too many pods are unready, as {leaves}");
        let down = SINGLES.iter().filter(|single| self.count(single, is_ready) == 0).count();
        assert!(
            !SINGLES.contains(&app) || down == 1,
            "violation: too many pods are unready, as {down} workloads are down"
        );
        assert!(app != "rare" || self.rare_has_a_home, "violation: {pod} is stranded");
        // A request that a fault has held up may arrive at any time, but there is only one of those.
        if let Some((_, evicted)) = self.stall.as_mut().filter(|(since, _)| since.elapsed() > SAME_ROUND) {
            *evicted += 1;
            assert!(*evicted <= 1, "violation: {pod} is evicted while a replacement has no node");
        }
    }

    fn see_loss(&mut self, pod: &Value) {
        self.lost += 1;
        let node = pod["spec"]["nodeName"].as_str().unwrap();
        if self.uncounted.get(node).is_some_and(|at| at.elapsed() < UNCOUNTED_FOR) {
            return;
        }
        self.losses.insert(node.into(), Instant::now());
        self.losses.retain(|_, at| at.elapsed() < WINDOW);
        let nodes: BTreeSet<&String> = self.losses.keys().collect();
        self.most_nodes = self.most_nodes.max(nodes.len());
        assert!(nodes.len() * 2 <= NODES, "violation: evictions got past the hold, on {nodes:?}");
    }
}
