//! A pool of all nodes, whose declaration keeps changing while it always asks for a taint on each.
//!
//! Its key is renamed and tightened, and its policies are renamed, split and merged. The policies of one change are
//! applied one by one, in any order.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::ceiling::CHECKED;
use crate::{Api, chaos::PODS};

pub const PREFIX: &str = "fence/";
const HALVES: [&[&str]; 2] = [&["n1*"], &["n0", "n2*", "n3", "n4", "n5", "n6", "n7", "n8", "n9"]];

/// Those of its taints on the node that keep pods off.
pub fn taints(node: &Value) -> impl Iterator<Item = &Value> {
    let all = node["spec"]["taints"].as_array().into_iter().flatten();
    all.filter(|it| it["key"].as_str().unwrap().starts_with(PREFIX) && it["effect"] != "PreferNoSchedule")
}

pub fn is_on(node: &Value) -> bool {
    taints(node).next().is_some()
}

pub struct Fence {
    rng: Rng,
    policies: BTreeSet<String>,
    /// What is left of the change that is under way. A policy without a spec is deleted.
    edits: Vec<(String, Option<Value>)>,
    next_edit: Instant,
    changes: usize,
    has_pod: bool,
}

impl Fence {
    pub async fn new(cluster: &Api, rng: Rng) -> Self {
        // A pod needs this, and no controller manager runs here.
        cluster
            .create("/api/v1/namespaces/default/serviceaccounts", &json!({"metadata": {"name": "default"}}))
            .await;
        Self {
            rng,
            policies: BTreeSet::new(),
            edits: Vec::new(),
            next_edit: Instant::now(),
            changes: 0,
            has_pod: false,
        }
    }

    pub async fn step(&mut self, cluster: &Api) {
        if Instant::now() < self.next_edit {
            return;
        }
        if self.edits.is_empty() {
            self.begin_change();
            let has_pod = self.rng.bool();
            self.set_pod(cluster, has_pod).await;
        }
        self.apply_next(cluster).await;
        // A whole change takes less than the 5 s for which a taint waits for its successor.
        let pause = if self.edits.is_empty() { 12_000 } else { 800 };
        self.next_edit = Instant::now() + Duration::from_millis(self.rng.u64(..pause));
    }

    /// Ends the change that is under way, and lets every taint go on.
    pub async fn finish(&mut self, cluster: &Api) {
        while !self.edits.is_empty() {
            self.apply_next(cluster).await;
        }
        self.set_pod(cluster, false).await;
    }

    pub async fn delete(&mut self, cluster: &Api) {
        self.edits = self.policies.iter().map(|name| (name.clone(), None)).collect();
        self.finish(cluster).await;
    }

    fn begin_change(&mut self) {
        self.changes += 1;
        let mut old = Vec::from_iter(self.policies.iter().cloned());
        self.rng.shuffle(&mut old);
        let parts: &[&[&str]] = if self.rng.bool() { &HALVES } else { &[&["*"]] };
        for (i, nodes) in parts.iter().enumerate() {
            let kept = old.pop_if(|_| self.rng.bool());
            let name = kept.unwrap_or_else(|| format!("fence-{}-{i}", self.changes));
            let key = format!("{PREFIX}{}", self.rng.u8(..3));
            let taint = json!({"key": key, "effect": self.rng.choice(["NoSchedule", "NoExecute"])});
            let spec = json!({"nodeNames": nodes, "taints": [taint], "rollout": {"strategy": "Drain"}});
            self.edits.push((name, Some(spec)));
        }
        self.edits.extend(old.into_iter().map(|name| (name, None)));
        self.rng.shuffle(&mut self.edits);
    }

    async fn apply_next(&mut self, cluster: &Api) {
        let Some((name, spec)) = self.edits.pop() else { return };
        if let Some(spec) = spec {
            cluster.declare(&name, &spec.to_string()).await;
            self.policies.insert(name);
        } else {
            cluster.delete_policy(&name).await;
            self.policies.remove(&name);
        }
    }

    /// While this pod is there, its node waits for the fence's `NoExecute`. It tolerates all others.
    async fn set_pod(&mut self, cluster: &Api, has_pod: bool) {
        match (std::mem::replace(&mut self.has_pod, has_pod), has_pod) {
            (true, false) => cluster.delete(&format!("{PODS}/marked")).await,
            (false, true) => {
                let tolerations =
                    ["ours/2", "ours/3", CHECKED[1].key].map(|key| json!({"key": key, "operator": "Exists"}));
                let containers = [json!({"name": "app", "image": "app"})];
                let pod = json!({
                    "metadata": {"name": "marked", "annotations": {"karpenter.sh/do-not-disrupt": "true"}},
                    "spec": {"nodeName": "n1", "tolerations": tolerations, "containers": containers, "terminationGracePeriodSeconds": 0},
                });
                cluster.create(PODS, &pod).await;
            }
            _ => {}
        }
    }
}
