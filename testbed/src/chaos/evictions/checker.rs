//! Judges every version of every pod. It shares no code with the controller, and never reads the ledger.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use crate::Version;
use serde_json::Value;
use tokio::time::Instant;

use crate::is_ready;

pub const NODES: usize = 16;
/// The Deployment's replicas. Its budget lets one be unavailable.
pub const REPLICAS: usize = 4;
/// The bare pods when none is missing.
pub const RESIDENTS: usize = 24;
/// A pod that lands this soon before a taint may not have been counted: a permit lasts 10 s, and its patch up to 15.
pub const UNCOUNTED_FOR: Duration = Duration::from_secs(25);
/// The hold's window of 60 s, less the time by which a loss may be in the ledger before it happens.
const WINDOW: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Checker {
    /// The Deployment's Ready pods.
    ready: BTreeSet<String>,
    /// The bare pods, each with when it came if that was after the start.
    residents: HashMap<String, Option<Instant>>,
    arrivals: Vec<Instant>,
    /// When a bare pod was lost, and on which node.
    losses: Vec<(Instant, String)>,
    pub drained: usize,
    pub lost: usize,
    pub most_nodes: usize,
}

impl Checker {
    pub fn see(&mut self, Version { object: pod, deleted }: Version) {
        let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
        if name.starts_with("guarded") {
            self.see_replica(name, !deleted && is_ready(&pod));
        } else if deleted {
            self.see_loss(&name, &pod);
        } else if !self.residents.contains_key(&name) {
            let came = name.starts_with("later").then(Instant::now);
            self.arrivals.extend(came);
            self.residents.insert(name, came);
        }
    }

    fn see_replica(&mut self, name: String, is_ready: bool) {
        if is_ready {
            self.ready.insert(name);
        } else if self.ready.remove(&name) {
            self.drained += 1;
            let left = self.ready.len();
            assert!(
                left >= REPLICAS - 1,
                "violation: the budget is broken, as {name} leaves {left} of {REPLICAS} Ready"
            );
        }
    }

    fn see_loss(&mut self, name: &str, pod: &Value) {
        self.lost += 1;
        if self.residents.remove(name).flatten().is_some_and(|came| came.elapsed() < UNCOUNTED_FOR) {
            return;
        }
        self.losses.push((Instant::now(), pod["spec"]["nodeName"].to_string()));
        self.losses.retain(|(at, _)| at.elapsed() < WINDOW);
        let (pods, nodes) =
            (self.losses.len(), BTreeSet::from_iter(self.losses.iter().map(|(_, node)| node)).len());
        self.most_nodes = self.most_nodes.max(nodes);
        // A bare pod is never replaced, so while it is in the ledger it counts beside the one that took its place.
        self.arrivals.retain(|at| at.elapsed() < WINDOW * 3);
        let all_pods = REPLICAS + RESIDENTS + self.arrivals.len();
        let is_sweeping = nodes > 5 && (nodes * 2 > NODES || pods * 2 > all_pods);
        assert!(
            !is_sweeping,
            "violation: evictions got past the hold, with {pods} of {all_pods} pods on {nodes} nodes"
        );
    }
}
