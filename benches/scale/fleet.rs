//! A cluster of many nodes, the bare writer, and the controller's start.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use testbed::{Cluster, Controller, Options, Replica, eventually_within, free_port, node_json};

pub const GROUP: &str = "eks.amazonaws.com/nodegroup";
pub const PATIENCE: Duration = Duration::from_secs(1200);
pub const WRITTEN: &str = "node_writes_total{result=\"ok\"}";
/// The kind of patch that taintkeeper sends, and so the bare writer too.
pub const STRATEGIC: &str = "application/strategic-merge-patch+json";
pub const JSON_MERGE: &str = "application/merge-patch+json";

pub struct Fleet {
    pub cluster: Cluster,
    pub size: usize,
    /// The build that [`Self::controller`] starts.
    pub binary: PathBuf,
}

/// `BENCH_BINARY` names another build, such as the static one that the image has.
pub fn binary() -> PathBuf {
    std::env::var_os("BENCH_BINARY").map_or_else(|| env!("CARGO_BIN_EXE_taintkeeper").into(), PathBuf::from)
}

pub fn slim_node(name: &str, shard: usize) -> Value {
    node_json(name, &format!("{GROUP}=bench,shard={shard},kubernetes.io/hostname={name}"))
}

/// With 20 labels and 50 images, as on EKS.
pub fn large_node(name: &str, shard: usize) -> Value {
    let mut node = slim_node(name, shard);
    for i in 0..17 {
        node["metadata"]["labels"][format!("example.com/label-{i}")] = json!(format!("value-{i}"));
    }
    let image = |i: usize| {
        let repository = format!("registry.example.com/team/app-{i}");
        json!({"names": [format!("{repository}@sha256:{i:064}"), format!("{repository}:v1.{i}.0")], "sizeBytes": 123_456_789})
    };
    node["status"]["images"] = (0..50).map(image).collect();
    node
}

pub fn taints(value: &str) -> Value {
    json!([{"key": "bench", "value": value, "effect": "NoSchedule"}])
}

pub fn policy(value: &str) -> String {
    json!({"nodeSelector": {"matchLabels": {GROUP: "bench"}}, "taints": taints(value)}).to_string()
}

pub async fn await_ready(controller: &Controller) {
    eventually_within(PATIENCE, "the controller", async || controller.is_ready().await, |ready| *ready).await;
}

impl Fleet {
    /// Each ten nodes are one shard.
    pub async fn start(size: usize, node: fn(&str, usize) -> Value) -> Self {
        let cluster = Cluster::start_with(Options { unaudited: true, ..Options::default() }).await;
        cluster.install_crd().await;
        // The controller serves its webhook, as it does in most clusters, but the API server is not told to call it.
        let webhook = json!({"metadata": {"name": "taintkeeper-webhook"}});
        cluster.create("/api/v1/namespaces/default/secrets", &webhook).await;
        cluster.create("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", &webhook).await;
        cluster
            .create("/api/v1/namespaces/default/serviceaccounts", &json!({"metadata": {"name": "default"}}))
            .await;
        let join = async |i| drop(cluster.create("/api/v1/nodes", &node(&format!("n-{i}"), i / 10)).await);
        stream::iter(0..size).for_each_concurrent(16, join).await;
        Self { cluster, size, binary: binary() }
    }

    /// One patch that reads nothing first. Like taintkeeper it asks only for a table row back, and it parses none.
    pub async fn blind_patch(&self, kind: &str, path: &str, patch: &Value) {
        let request = http::Request::patch(format!("/api/v1/nodes/{path}?includeObject=None"));
        let request = request.header("accept", "application/json;as=Table;g=meta.k8s.io;v=v1");
        let request = request.header("content-type", kind).body(patch.to_string().into());
        self.cluster.client.request_text(request.unwrap()).await.unwrap();
    }

    pub async fn patch_all(&self, kind: &str, subresource: &str, patch: &Value) {
        let each = async |i| self.blind_patch(kind, &format!("n-{i}{subresource}"), patch).await;
        stream::iter(0..self.size).for_each_concurrent(16, each).await;
    }

    /// Gives every contender the same nodes to start from. They keep their `managedFields`, as real ones do: without
    /// them the API server skips much of its work.
    pub async fn reset(&self) {
        let patch = json!({"metadata": {"annotations": null}, "spec": {"taints": null}});
        self.patch_all(STRATEGIC, "", &patch).await;
    }

    /// Panics unless every node has the taint with this value.
    pub async fn verify(&self, value: &str) {
        let (mut next, mut right) = (String::new(), 0);
        loop {
            let page = self.cluster.get(&format!("/api/v1/nodes?limit=500&continue={next}")).await;
            let has_it =
                |node: &&Value| node["spec"]["taints"].as_array().unwrap().contains(&taints(value)[0]);
            right += page["items"].as_array().unwrap().iter().filter(has_it).count();
            let Some(token) = page["metadata"]["continue"].as_str() else {
                return assert_eq!(right, self.size);
            };
            next = token.into();
        }
    }

    pub fn spawn_controller(&self) -> Replica {
        let (kubeconfig, webhook) =
            (self.cluster.kubeconfig_of("taintkeeper"), format!("127.0.0.1:{}", free_port()));
        let args = ["--log-format=json", "--webhook-listen", &webhook];
        Replica { controller: self.cluster.spawn_controller(&self.binary, &kubeconfig, &args), webhook }
    }

    /// A controller that has synced its caches and planned every node.
    pub async fn controller(&self) -> Replica {
        let controller = self.spawn_controller();
        await_ready(&controller).await;
        controller
    }

    /// Declares the policy, and returns the seconds until the controller has written this many nodes.
    pub async fn declare(&self, controller: &Controller, name: &str, spec: &str, nodes: usize) -> f64 {
        let (goal, began) = (controller.metric(WRITTEN).await.unwrap() + nodes as f64, Instant::now());
        self.cluster.declare(name, spec).await;
        let mut written = 0.0;
        while written < goal {
            assert!(began.elapsed() < PATIENCE, "the rollout has stalled");
            // Asking costs both sides, so ask seldom until the end is near.
            tokio::time::sleep(Duration::from_millis(if goal - written > 300.0 { 200 } else { 20 })).await;
            written = controller.metric(WRITTEN).await.unwrap();
        }
        began.elapsed().as_secs_f64()
    }
}
