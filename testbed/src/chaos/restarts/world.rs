//! The cluster of the story, and how each step is taken in it.

use serde_json::{Value, json};

use super::script::{DRAINED, LASTING, NODES, SWEEPING, Step, harmless_keys};
use crate::{
    Api,
    chaos::{CRD_PATH, PAUSED, evictions::checker::REPLICAS},
    node_json,
};

pub struct World<'a> {
    cluster: &'a Api,
}

impl<'a> World<'a> {
    pub async fn new(cluster: &'a Api) -> Self {
        let (world, set) = (
            Self { cluster },
            cluster.daemon_set("kube-system", "agent", "tolerations: [{operator: Exists}]").await,
        );
        let tolerating = |key: &str| -> Value {
            harmless_keys()
                .into_iter()
                .chain([key.into()])
                .map(|key| json!({"key": key, "operator": "Exists"}))
                .collect()
        };
        for i in 0..NODES {
            world.join(i).await;
            cluster.agent_pod(&set, &name(i)).await;
        }
        // Only the hold keeps these pods, and only the budget the Deployment's.
        for node in (0..LASTING).map(name) {
            let spec = json!({"nodeName": node, "tolerations": tolerating(DRAINED)});
            cluster.pod(&format!("first-{node}"), &spec.to_string()).await;
        }
        let spec = json!({"nodeSelector": {"lasting": "true"}, "tolerations": tolerating(SWEEPING)});
        cluster.deployment("guarded", REPLICAS, &spec.to_string()).await;
        cluster.budget("guarded", 1).await;
        cluster.await_ready_pods(LASTING + REPLICAS).await;
        world
    }

    /// Each node brings entries that policies find right, replace or remove.
    async fn join(&self, i: usize) {
        let group = ["x", "y", "x"][i % 3];
        let mut node = node_json(&name(i), &format!("group={group},born=x,banned=,lasting={}", i < LASTING));
        if i % 4 == 1 {
            node["metadata"]["labels"]["pool"] = json!("x");
        }
        node["metadata"]["annotations"] = json!({"born": "x", "bulk": "x".repeat(i % 2 * 2000)});
        let taint = |key| json!({"key": key, "value": "x", "effect": "NoSchedule"});
        node["spec"]["taints"] = json!([taint("born"), taint("banned")]);
        self.cluster.try_register(&node).await.unwrap();
    }

    pub async fn take(&self, step: &Step) {
        let cluster = self.cluster;
        println!("step: {:.600}", format!("{step:?}"));
        match step {
            Step::Declare(policy, spec) => cluster.declare(policy, &spec.to_string()).await,
            Step::Delete(policy) => cluster.delete_policy(policy).await,
            Step::Recreate(i) => {
                cluster.delete(&format!("/api/v1/nodes/{}", name(*i))).await;
                self.join(*i).await;
            }
            Step::Label(i, key, value) => cluster.label(&name(*i), key, *value).await,
            Step::Annotate(i, key, value) => cluster.annotate(&name(*i), key, value.as_deref()).await,
            Step::Condition(i, type_, is_on) => {
                cluster.transition(&name(*i), type_, if *is_on { "True" } else { "False" }).await;
            }
            Step::Status(i, status) => cluster.patch_status(&name(*i), status).await,
            Step::Agent(i, is_on) => {
                cluster.set_ready("kube-system", &format!("agent-{}", name(*i)), *is_on).await
            }
            Step::Drift(i, key) => {
                let node = cluster.node(&name(*i)).await;
                if node.record().is_some_and(|record| record.contains(&format!("taint {key}"))) {
                    cluster.taint(&name(*i), &format!("{key}:NoSchedule-")).await;
                }
            }
            Step::PausePolicy(policy, is_on) => cluster.pause_policy(policy, *is_on).await,
            Step::PauseAll(is_on) => {
                cluster
                    .patch(CRD_PATH, &json!({"metadata": {"annotations": {PAUSED: is_on.then_some("true")}}}))
                    .await;
            }
        }
    }
}

fn name(node: usize) -> String {
    format!("n{node}")
}
