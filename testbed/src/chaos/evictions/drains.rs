//! Deployments that two policies chase from one pair of nodes to the other. Each drain stalls twice on the way.

use std::{cell::RefCell, time::Duration};

use fastrand::Rng;
use serde_json::json;
use tokio::time::Instant;

use super::checker::{BIG_REPLICAS, Checker, REPLICAS, SINGLES};
use crate::{Api, chaos::PODS, is_ready};

/// The first says `Drain`. The second has no `rollout`, and so may be held.
pub const POLICIES: [&str; 2] = ["drain-0", "drain-1"];
pub const PODS_WANTED: usize = 2 * REPLICAS + SINGLES.len() + BIG_REPLICAS;
const SIDES: [[&str; 2]; 2] = [["d-0", "d-1"], ["d-2", "d-3"]];
/// Long enough for a controller that did not stop to evict several pods more.
const STALL: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// No policy selects a node.
    Between,
    /// No node of the other side has the CPU that `big` needs. It is redeployed once the drain has stalled on that, at this time.
    Full(Option<Instant>),
    Finishing,
}

pub struct Drains<'a> {
    cluster: &'a Api,
    checker: &'a RefCell<Checker>,
    rng: Rng,
    /// The pair of nodes that pods may start on. It is never the one that is being drained, since a pod that lands on an
    /// empty node within a permit's lifetime is evicted whatever its budget says.
    open_side: usize,
    stage: Stage,
    /// Who led when the last stall began.
    leader: String,
    pub stalls: usize,
    pub stalls_with_a_new_leader: usize,
}

impl<'a> Drains<'a> {
    pub async fn new(cluster: &'a Api, checker: &'a RefCell<Checker>, rng: Rng) -> Self {
        let (stage, leader) = (Stage::Between, String::new());
        let mut drains = Self {
            cluster,
            checker,
            rng,
            open_side: 0,
            stage,
            leader,
            stalls: 0,
            stalls_with_a_new_leader: 0,
        };
        for (side, nodes) in SIDES.iter().enumerate() {
            for node in nodes {
                cluster.join(node, &format!("open={0},rare={0}", side == 0)).await;
            }
        }
        let open = "nodeSelector: {open: 'true'}";
        for (name, replicas) in [("guarded", REPLICAS), ("plain", REPLICAS), ("single-0", 1), ("single-1", 1)]
        {
            cluster.deployment(name, replicas, open).await;
        }
        cluster.deployment("rare", 1, "nodeSelector: {open: 'true', rare: 'true'}").await;
        cluster
            .deployment("big", BIG_REPLICAS, &format!("{{{open}, resources: {{requests: {{cpu: '1'}}}}}}"))
            .await;
        cluster.budget("guarded", 1).await;
        drains.declare().await;
        drains
    }

    pub async fn move_on(&mut self) {
        // No node of the other side has the label that `rare` needs, until the drain has stalled on that.
        let lacks_a_home = !self.checker.borrow().rare_has_a_home;
        if lacks_a_home && self.has_reason("WouldStrand").await {
            self.checker.borrow_mut().rare_has_a_home = true;
            for node in SIDES[self.open_side] {
                self.cluster.label(node, "rare", Some("true")).await;
            }
        }
        match self.stage {
            Stage::Between if self.is_done().await => self.begin().await,
            Stage::Full(None)
                if self.has_reason("ReplacementPending").await && self.big_lacks_a_node().await =>
            {
                self.cluster.redeploy("big").await;
                self.leader = self.leader().await;
                self.stage = Stage::Full(Some(Instant::now()));
            }
            Stage::Full(Some(since)) if since.elapsed() >= STALL => {
                self.stalls += 1;
                self.stalls_with_a_new_leader += usize::from(self.leader != self.leader().await);
                self.set_cpu("8").await;
                self.stage = Stage::Finishing;
            }
            Stage::Finishing if self.is_done().await => {
                self.stage = Stage::Between;
                self.declare().await;
            }
            _ => {}
        }
    }

    pub fn is_between_drains(&self) -> bool {
        self.stage == Stage::Between
    }

    async fn begin(&mut self) {
        self.open_side = 1 - self.open_side;
        self.checker.borrow_mut().rare_has_a_home = false;
        self.set_cpu("0").await;
        for (side, nodes) in SIDES.iter().enumerate() {
            for node in nodes {
                self.cluster.label(node, "rare", None).await;
                self.cluster.label(node, "open", Some(&(side == self.open_side).to_string())).await;
            }
        }
        self.stage = Stage::Full(None);
        self.declare().await;
    }

    async fn declare(&mut self) {
        let nodes = if self.stage == Stage::Between { &["none"] } else { &SIDES[1 - self.open_side][..] };
        for name in POLICIES {
            let mut spec = json!({"nodeNames": nodes, "taints": [{"key": name, "effect": "NoExecute"}]});
            // A selector that matches nothing would keep the taints that the policy still declares.
            if self.stage == Stage::Between {
                spec["taints"] = json!([]);
            }
            if name == POLICIES[0] {
                spec["rollout"] = json!({"strategy": "Drain", "maxUnavailable": self.rng.u8(1..=2)});
            }
            self.cluster.declare(name, &spec.to_string()).await;
        }
    }

    async fn set_cpu(&self, cpu: &str) {
        for node in SIDES[self.open_side] {
            self.cluster.patch_status(node, &json!({"allocatable": {"cpu": cpu}})).await;
        }
    }

    async fn has_reason(&self, reason: &str) -> bool {
        self.cluster.policy(POLICIES[0]).await.ready("reason") == reason
    }

    async fn big_lacks_a_node(&self) -> bool {
        let pods = self.cluster.list(&format!("{PODS}?labelSelector=app%3Dbig")).await;
        pods.iter().any(|pod| pod["spec"]["nodeName"].is_null())
    }

    async fn leader(&self) -> String {
        let leases = self
            .cluster
            .list("/apis/coordination.k8s.io/v1/leases?fieldSelector=metadata.name%3Dtaintkeeper")
            .await;
        leases.iter().map(|lease| lease["spec"]["holderIdentity"].to_string()).collect()
    }

    /// Whether both policies have done all that they ask for, and every Deployment has just its replicas.
    async fn is_done(&self) -> bool {
        let done = if self.stage == Stage::Between { "NoNodesSelected" } else { "Synced" };
        for name in POLICIES {
            if self.cluster.policy(name).await.ready("reason") != done {
                return false;
            }
        }
        let mut pods = self.cluster.list(PODS).await;
        pods.retain(|pod| pod["metadata"]["labels"]["app"].is_string());
        pods.len() == PODS_WANTED && pods.iter().all(is_ready)
    }
}
