//! People who edit, pause and delete policies, relabel and recreate nodes, and take taints off by hand.

use std::{collections::BTreeMap, time::Duration};

use crate::Api;
use fastrand::Rng;
use serde_json::json;
use tokio::time::Instant;

use super::{
    PODS,
    checker::{NODES, REPLICAS, UNCOUNTED_FOR},
};
use crate::chaos::{CRD_PATH, PAUSED};

const DRAINS: [&str; 2] = ["drain-0", "drain-1"];
const SIDES: [[&str; 2]; 2] = [["d-0", "d-1"], ["d-2", "d-3"]];
const HOLD_NODES: usize = NODES - 4;
const HOLD_POLICIES: usize = 3;

pub struct World<'a> {
    cluster: &'a Api,
    rng: Rng,
    clock: u64,
    /// The pair of nodes that the Deployment may start pods on. It is never the one that is being drained, since a pod
    /// that lands on an empty node within a permit's lifetime is evicted whatever its budget says.
    open_side: usize,
    is_draining: bool,
    /// What is frozen, and until which step.
    frozen: Option<(Freeze, u64)>,
    /// When each `h` node last got new pods.
    refilled: BTreeMap<usize, Instant>,
    next_hit: usize,
    pub holds_seen: usize,
}

#[derive(Clone)]
enum Freeze {
    All,
    Policy(String),
    Audit(String),
    Node(String),
    /// A policy of higher priority removes this policy's taint.
    Remove(String),
}

impl<'a> World<'a> {
    pub async fn new(cluster: &'a Api, rng: Rng) -> Self {
        let mut world = Self {
            cluster,
            rng,
            clock: 0,
            open_side: 0,
            is_draining: false,
            frozen: None,
            refilled: BTreeMap::new(),
            next_hit: 0,
            holds_seen: 0,
        };
        for (side, nodes) in SIDES.iter().enumerate() {
            for node in nodes {
                cluster.join(node, &format!("open={}", side == 0)).await;
            }
        }
        cluster.join_many("h", HOLD_NODES, "").await;
        for node in 0..HOLD_NODES {
            world.fill(node, "first").await;
        }
        cluster.deployment("guarded", REPLICAS, "nodeSelector: {open: 'true'}").await;
        cluster.budget("guarded", 1).await;
        cluster.await_ready_pods(REPLICAS + super::checker::RESIDENTS).await;
        for policy in 0..HOLD_POLICIES {
            world.declare_sudden(policy).await;
        }
        world.declare_drains().await;
        world
    }

    pub async fn step(&mut self) {
        self.clock += 1;
        if self.frozen.as_ref().is_some_and(|(_, until)| *until <= self.clock) {
            self.thaw().await;
        }
        self.move_drains_on().await;
        let (node, policy) = (self.rng.usize(..HOLD_NODES), self.rng.usize(..HOLD_POLICIES));
        let name = format!("h-{node}");
        // A hit comes too long after the last one to be gathered with it.
        if self.clock.is_multiple_of(4) {
            self.hit(policy).await;
        }
        match self.rng.u8(..40) {
            0..3 if self.frozen.is_none() => self.freeze(policy, &name).await,
            3 => self.declare_sudden(policy).await,
            4 => {
                self.cluster.delete_policy(&format!("sudden-{policy}")).await;
                self.declare_sudden(policy).await;
            }
            5 => {
                let labels = self.cluster.node(&name).await.0["metadata"]["labels"].take();
                self.cluster.delete(&format!("/api/v1/nodes/{name}")).await;
                let mut again = crate::node_json(&name, "");
                again["metadata"]["labels"] = labels;
                self.cluster.try_register(&again).await.unwrap();
            }
            6 => self.cluster.taint(&name, &format!("sudden-{policy}:NoExecute-")).await,
            7..20 => self.refill(node).await,
            _ => {
                let policy = self.cluster.policy(&format!("sudden-{policy}")).await;
                self.holds_seen += usize::from(policy.ready("reason") == "RolloutRequired");
            }
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }

    /// Relabels the next node into a policy, unless its pods are too new for the checker to judge their loss.
    async fn hit(&mut self, policy: usize) {
        let node = self.next_hit;
        self.next_hit = (node + 5) % HOLD_NODES;
        if self.refilled.get(&node).is_none_or(|at| at.elapsed() > UNCOUNTED_FOR) {
            self.cluster.label(&format!("h-{node}"), "hit", Some(&policy.to_string())).await;
        }
    }

    /// Half of the nodes have three pods, so that either share can be the first to pass its limit.
    async fn fill(&self, node: usize, prefix: &str) {
        for i in 0..if node < HOLD_NODES / 2 { 3 } else { 1 } {
            self.cluster
                .pod(&format!("{prefix}-{}-{node}-{i}", self.clock), &format!("nodeName: h-{node}"))
                .await;
        }
    }

    /// Takes an emptied node out of its policy and, once the taint is off, gives it new pods.
    async fn refill(&mut self, node: usize) {
        let name = format!("h-{node}");
        if !self.cluster.list(&format!("{PODS}?fieldSelector=spec.nodeName={name}")).await.is_empty() {
            return;
        }
        let found = self.cluster.node(&name).await;
        if found.label("hit").is_some() {
            self.cluster.label(&name, "hit", None).await;
        } else if found.taints().is_empty() {
            self.fill(node, "later").await;
            self.refilled.insert(node, Instant::now());
        }
    }

    async fn declare_sudden(&self, policy: usize) {
        let name = format!("sudden-{policy}");
        let taint = json!({"key": name, "value": self.clock.to_string(), "effect": "NoExecute"});
        let spec = json!({"nodeSelector": {"matchLabels": {"hit": policy.to_string()}}, "taints": [taint]});
        self.cluster.declare(&name, &spec.to_string()).await;
    }

    async fn declare_drains(&mut self) {
        let nodes = if self.is_draining { &SIDES[1 - self.open_side][..] } else { &["none"] };
        for name in DRAINS {
            let rollout = json!({"strategy": "Drain", "maxUnavailable": self.rng.u8(1..=2), "waitForReplacements": self.rng.bool()});
            let spec = json!({"nodeNames": nodes, "taints": [{"key": name, "effect": "NoExecute"}], "rollout": rollout});
            self.cluster.declare(name, &spec.to_string()).await;
        }
    }

    /// Ends a drain that is over. Once nothing is left of it, begins one of the other side.
    async fn move_drains_on(&mut self) {
        if self.frozen.is_some() || !self.is_drained().await {
            return;
        }
        if !self.is_draining {
            self.open_side = 1 - self.open_side;
            for (side, nodes) in SIDES.iter().enumerate() {
                for node in nodes {
                    self.cluster.label(node, "open", Some(&(side == self.open_side).to_string())).await;
                }
            }
        }
        self.is_draining = !self.is_draining;
        self.declare_drains().await;
    }

    /// Whether both `Drain` policies have done all that they ask for.
    pub async fn is_drained(&self) -> bool {
        for name in DRAINS {
            let done = if self.is_draining { "Synced" } else { "NoNodesSelected" };
            if self.cluster.policy(name).await.ready("reason") != done {
                return false;
            }
        }
        true
    }

    async fn freeze(&mut self, policy: usize, node: &str) {
        let (policy, node) = match self.rng.bool() {
            true => (format!("sudden-{policy}"), node.to_owned()),
            false => (DRAINS[policy % 2].to_owned(), format!("d-{}", self.rng.u8(..4))),
        };
        let freeze = match self.rng.u8(..5) {
            0 => Freeze::All,
            1 => Freeze::Policy(policy),
            2 => Freeze::Audit(policy),
            3 => Freeze::Node(node),
            _ => Freeze::Remove(policy),
        };
        self.set(&freeze, true).await;
        self.frozen = Some((freeze, self.clock + self.rng.u64(1..8)));
    }

    pub async fn thaw(&mut self) {
        if let Some((freeze, _)) = self.frozen.take() {
            self.set(&freeze, false).await;
        }
    }

    async fn set(&self, freeze: &Freeze, is_on: bool) {
        let value = is_on.then_some("true");
        match freeze {
            Freeze::All => {
                self.cluster.patch(CRD_PATH, &json!({"metadata": {"annotations": {PAUSED: value}}})).await;
            }
            Freeze::Policy(name) => self.cluster.pause_policy(name, is_on).await,
            Freeze::Audit(name) => {
                let patch = json!({"spec": {"mode": if is_on { "Audit" } else { "Enforce" }}});
                self.cluster
                    .patch(&format!("/apis/taintkeeper.dev/v1alpha1/nodetaintpolicies/{name}"), &patch)
                    .await;
            }
            Freeze::Node(name) => self.cluster.annotate(name, PAUSED, value).await,
            Freeze::Remove(key) if is_on => {
                let spec = json!({"nodeNames": ["*"], "priority": 1, "remove": {"taints": [{"key": key}]}});
                self.cluster.declare("remover", &spec.to_string()).await;
            }
            Freeze::Remove(_) => self.cluster.delete_policy("remover").await,
        }
    }
}
