//! Everyone but the controller: kubelets, agents, other controllers, and people who edit policies and nodes.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use crate::{Api, eventually, node_json};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    ceiling::{self, CHECKED},
    checker::{BOOT, Checker, GATE, LATE, POOL, STAMP, version},
    fence::Fence,
};

const POLICIES: &str = "/apis/taintkeeper.dev/v1alpha1/nodetaintpolicies";
/// A label that one policy removes, and that other writers keep bringing back.
const BANNED: &str = "ours/banned";
const NODES: usize = 24;
const GROUPS: [&str; 3] = ["a", "b", "c"];

pub struct World<'a> {
    cluster: &'a Api,
    checker: &'a RefCell<Checker>,
    rng: Rng,
    /// Counts steps. Values in policies are readings of it, so a later one is always higher.
    clock: u64,
    policies: BTreeMap<String, Value>,
    fence: Fence,
}

impl<'a> World<'a> {
    pub async fn new(cluster: &'a Api, checker: &'a RefCell<Checker>, mut rng: Rng) -> Self {
        let fence = Fence::new(cluster, rng.fork()).await;
        let mut world = Self { cluster, checker, rng, clock: 0, policies: BTreeMap::new(), fence };
        let startup = |key, until| json!({"key": key, "effect": "NoSchedule", "until": until});
        let late = [startup(LATE, json!({"nodeCondition": {"type": "Never", "status": "True"}}))];
        let taints = json!([{"key": "ours/pool", "value": "x", "effect": "NoSchedule"}]);
        let pool =
            json!({"nodeSelector": {"matchLabels": {POOL: "x"}}, "taints": taints, "startupTaints": late});
        world.put("pool", Some(pool)).await;
        let boot = [json!({"key": BOOT, "effect": "NoSchedule"}), startup(GATE, json!({"label": POOL}))];
        world
            .put("all", Some(json!({"nodeNames": ["*"], "startupTaints": boot, "labels": {"ours/all": "x"}, "remove": {"labels": [BANNED]}})))
            .await;
        world.put("health-0", Some(ceiling::policy())).await;
        for slot in 0..4 {
            world.edit_policy(slot).await;
        }
        for i in 0..NODES {
            world.join(&format!("n{i}")).await;
        }
        world
    }

    pub async fn step(&mut self) {
        self.fence.step(self.cluster).await;
        self.clock += 1;
        let (name, slot) = (format!("n{}", self.rng.usize(..NODES)), self.rng.usize(..4));
        let (dice, group) = (self.rng.u8(..100), self.rng.choice(GROUPS).unwrap());
        let (theirs, effect) = (format!("theirs/{slot}"), ["NoSchedule", "NoExecute"][slot % 2]);
        let taint =
            json!({"key": theirs, "effect": effect, "timeAdded": format!("20{:02}-01-01T00:00:00Z", dice)});
        let drop_first = |node: &mut Value, prefix: &str| {
            let taints = node["spec"]["taints"].as_array_mut().unwrap();
            let found = taints.iter().position(|taint| taint["key"].as_str().unwrap().starts_with(prefix));
            found.map(|i| taints.remove(i))
        };
        match dice {
            0..5 => self.edit_policy(slot).await,
            // The first slot keeps its name, so that the checker knows who holds its taint.
            5..7 => self.rename_or_delete_policy(slot.max(1)).await,
            7..9 => self.freeze_or_thaw_policy(slot).await,
            9..15 => {
                self.cluster.delete(&format!("/api/v1/nodes/{name}")).await;
                self.join(&name).await;
            }
            15..25 => self.edit(&name, |node| node["metadata"]["labels"]["group"] = json!(group)).await,
            25..30 => self.edit(&name, |node| drop(drop_first(node, "ours/"))).await,
            30..40 => self.edit(&name, |node| drop(drop_first(node, BOOT))).await,
            40..44 => self.edit(&name, |node| node["metadata"]["labels"][BANNED] = json!("back")).await,
            44..50 => {
                self.edit(&name, |node| node["status"]["conditions"][0]["message"] = json!(dice.to_string()))
                    .await
            }
            50..60 => self.edit(&name, |node| node["metadata"]["labels"][POOL] = json!("x")).await,
            60..80 => self.flap(name, dice).await,
            80 => self.edit(&name, |node| drop(drop_first(node, ceiling::PREFIX))).await,
            81 => self.rename_health_policy().await,
            _ => {
                let toggle = |node: &mut Value| {
                    if drop_first(node, &theirs).is_none() {
                        node["spec"]["taints"].as_array_mut().unwrap().push(taint.clone());
                    }
                };
                self.edit(&name, toggle).await;
            }
        }
        tokio::time::sleep(Duration::from_millis(self.rng.u64(..40))).await;
    }

    /// Often it is a node that has the taint, so that its place passes on.
    async fn flap(&mut self, any_node: String, dice: u8) {
        let checked = &CHECKED[usize::from(dice % 2)];
        let tainted = self.checker.borrow().node_with(checked).filter(|_| dice.is_multiple_of(3));
        self.edit(&tainted.unwrap_or(any_node), |node| checked.flip(node)).await;
    }

    /// For a moment both names exist, and share the taints.
    async fn rename_health_policy(&mut self) {
        let old = self.policies.keys().find(|name| name.starts_with("health-")).cloned().unwrap();
        self.put(&format!("health-{}", self.clock), Some(ceiling::policy())).await;
        self.put(&old, None).await;
    }

    async fn join(&mut self, name: &str) {
        let mut node = node_json(name, &format!("group={},tier=born", self.rng.choice(GROUPS).unwrap()));
        node["metadata"]["annotations"] = json!({STAMP: self.clock.to_string()});
        self.cluster.try_register(&node).await.unwrap();
    }

    /// Changes a node as a careful writer does, and stamps that version as not the controller's.
    async fn edit(&self, name: &str, change: impl Fn(&mut Value)) {
        loop {
            let mut node = self.cluster.node(name).await.0;
            let status = node["status"].clone();
            change(&mut node);
            node["metadata"]["annotations"][STAMP] = json!(self.clock.to_string());
            let path =
                format!("/api/v1/nodes/{name}{}", if node["status"] == status { "" } else { "/status" });
            match self.cluster.send(None, "PUT", &path, &node).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                result => return drop(result.unwrap()),
            }
        }
    }

    /// Each slot has a taint of its own, may share another, and competes for the label `tier`.
    async fn edit_policy(&mut self, slot: usize) {
        let (own, groups) = (format!("ours/{slot}"), self.rng.choose_multiple(GROUPS, 1 + slot % 2));
        let effect = ["NoSchedule", "PreferNoSchedule", "NoExecute", "NoExecute"][slot];
        let mut taints = vec![
            json!({"key": own, "value": self.clock.to_string(), "effect": effect}),
            json!({"key": "ours/shared", "value": "x", "effect": "NoSchedule"}),
        ];
        taints.retain(|_| self.rng.u8(..4) > 0);
        let mut spec = json!({
            "nodeSelector": {"matchExpressions": [{"key": "group", "operator": "In", "values": groups}]},
            "taints": taints,
            "labels": {"tier": format!("slot-{slot}")},
            "priority": self.rng.u8(..2),
        });
        if slot == 3 {
            spec["rollout"] = json!({"strategy": "Drain"});
        }
        let name = self.name_of(slot).unwrap_or_else(|| format!("p{slot}-{}", self.clock));
        self.put(&name, Some(spec)).await;
    }

    async fn rename_or_delete_policy(&mut self, slot: usize) {
        let Some(name) = self.name_of(slot) else { return };
        let mut spec = self.policies[&name].clone();
        spec["mode"] = json!("Enforce");
        self.put(&name, None).await;
        if self.rng.bool() {
            self.put(&format!("p{slot}-{}", self.clock), Some(spec)).await;
        }
    }

    /// To the checker, a pause is one more mode.
    async fn freeze_or_thaw_policy(&mut self, slot: usize) {
        let Some(name) = self.name_of(slot) else { return };
        let mut spec = self.policies[&name].clone();
        spec["mode"] = json!(self.rng.choice(["Enforce", "Audit", "Paused"]));
        self.put(&name, Some(spec)).await;
    }

    pub async fn thaw(&mut self) {
        self.fence.finish(self.cluster).await;
        for (name, mut spec) in self.policies.clone() {
            spec["mode"] = json!("Enforce");
            self.put(&name, Some(spec)).await;
        }
    }

    fn name_of(&self, slot: usize) -> Option<String> {
        self.policies.keys().find(|name| name.starts_with(&format!("p{slot}-"))).cloned()
    }

    async fn put(&mut self, name: &str, spec: Option<Value>) {
        // Nodes and policies share one etcd, so their versions are in one order.
        let now = async || version(&self.cluster.get(&format!("{POLICIES}?limit=1")).await);
        self.policies.remove(name);
        self.policies.extend(spec.clone().map(|spec| (name.into(), spec)));
        let from = now().await;
        self.checker.borrow_mut().begin_era(from, self.policies.clone());
        match spec {
            Some(spec) if spec["mode"] == "Paused" => self.cluster.pause_policy(name, true).await,
            Some(spec) => {
                self.cluster.declare(name, &spec.to_string()).await;
                self.cluster.pause_policy(name, false).await;
            }
            None => self.cluster.delete_policy(name).await,
        }
        let by = now().await;
        self.checker.borrow_mut().end_last_era(by);
    }

    /// Waits until the checker has seen all that the world did.
    pub async fn catch_up(&mut self) {
        self.clock += 1;
        self.edit("n0", |_| {}).await;
        let seen = async || self.checker.borrow().stamp("n0");
        eventually("the checker", seen, |seen| *seen == Some(self.clock.to_string())).await;
    }

    pub async fn delete_policies(&mut self) {
        self.checker.borrow_mut().may_open = true;
        self.fence.delete(self.cluster).await;
        while let Some(name) = self.policies.keys().next().cloned() {
            self.put(&name, None).await;
        }
    }
}
