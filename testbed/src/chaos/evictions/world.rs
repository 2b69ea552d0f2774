//! People who edit, pause and delete policies, relabel and recreate nodes, and take taints off by hand.

use std::{cell::RefCell, time::Duration};

use fastrand::Rng;
use serde_json::json;
use tokio::time::Instant;

use super::{
    checker::{Checker, NODES},
    drains::{self, Drains},
};
use crate::{
    Api, NodeView,
    chaos::{CRD_PATH, PAUSED, PODS},
};

const HOLD_NODES: usize = NODES - 4;
const HOLD_POLICIES: usize = 3;

pub struct World<'a> {
    cluster: &'a Api,
    checker: &'a RefCell<Checker>,
    rng: Rng,
    clock: u64,
    pub drains: Drains<'a>,
    /// What is frozen, and until which step.
    frozen: Option<(Freeze, u64)>,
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
    pub async fn new(cluster: &'a Api, checker: &'a RefCell<Checker>, mut rng: Rng) -> Self {
        let drains = Drains::new(cluster, checker, rng.fork()).await;
        let world =
            Self { cluster, checker, rng, clock: 0, drains, frozen: None, next_hit: 0, holds_seen: 0 };
        cluster.join_many("h", HOLD_NODES, "").await;
        for node in 0..HOLD_NODES {
            world.fill(node).await;
        }
        cluster.await_ready_pods(drains::PODS_WANTED + HOLD_NODES).await;
        for policy in 0..HOLD_POLICIES {
            world.declare_sudden(policy).await;
        }
        world
    }

    pub async fn step(&mut self) {
        self.clock += 1;
        if self.frozen.as_ref().is_some_and(|(_, until)| *until <= self.clock) {
            self.thaw().await;
        }
        if self.frozen.is_none() {
            self.drains.move_on().await;
        }
        let (node, policy) = (self.rng.usize(..HOLD_NODES), self.rng.usize(..HOLD_POLICIES));
        let name = format!("h-{node}");
        // A hit comes too long after the last one to be gathered with it. Most come while few nodes wait, so that only
        // the nodes that lost pods earlier can make the change sweeping.
        if self.clock.is_multiple_of(4) && (self.waiting_nodes().await < 3 || self.rng.u8(..20) == 0) {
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
                self.checker.borrow_mut().see_recreated(&name);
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

    async fn waiting_nodes(&self) -> usize {
        let is_tainted = |node: &NodeView| node.taints().iter().any(|taint| taint.ends_with(":NoExecute"));
        self.cluster
            .nodes()
            .await
            .iter()
            .filter(|node| node.label("hit").is_some() && !is_tainted(node))
            .count()
    }

    /// Relabels the next node into a policy.
    async fn hit(&mut self, policy: usize) {
        let node = self.next_hit;
        self.next_hit = (node + 5) % HOLD_NODES;
        self.cluster.label(&format!("h-{node}"), "hit", Some(&policy.to_string())).await;
    }

    async fn fill(&self, node: usize) {
        self.cluster.pod(&format!("bare-{}-{node}", self.clock), &format!("nodeName: h-{node}")).await;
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
            self.checker.borrow_mut().uncounted.insert(name, Instant::now());
            self.fill(node).await;
        }
    }

    async fn declare_sudden(&self, policy: usize) {
        let name = format!("sudden-{policy}");
        let taint = json!({"key": name, "value": self.clock.to_string(), "effect": "NoExecute"});
        let spec = json!({"nodeSelector": {"matchLabels": {"hit": policy.to_string()}}, "taints": [taint]});
        self.cluster.declare(&name, &spec.to_string()).await;
    }

    async fn freeze(&mut self, policy: usize, node: &str) {
        let (policy, node) = match self.rng.bool() {
            true => (format!("sudden-{policy}"), node.to_owned()),
            false => (drains::POLICIES[policy % 2].to_owned(), format!("d-{}", self.rng.u8(..4))),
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
