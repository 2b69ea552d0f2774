//! Nodes without a kubelet.

use futures::{StreamExt, stream};
use serde_json::{Map, Value, json};

use crate::{Api, clock, eventually};

/// The taint that closes a draining node.
pub const SEAL: &str = "status-taint.cluster-autoscaler.kubernetes.io/taintkeeper-closed:NoSchedule";

/// A Ready node with room for pods. `labels` is spelt `a=b,c=d`.
pub fn node_json(name: &str, labels: &str) -> Value {
    let labels: Map<_, _> = labels
        .split(',')
        .filter_map(|pair| pair.split_once('='))
        .map(|(k, v)| (k.into(), v.into()))
        .collect();
    let room = json!({"cpu": "8", "memory": "32Gi", "pods": "110"});
    let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": clock::now().to_string()});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"capacity": room, "allocatable": room, "conditions": [ready]},
    })
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeView(pub Value);

impl NodeView {
    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap()
    }

    pub fn version(&self) -> String {
        self.0["metadata"]["resourceVersion"].as_str().unwrap().into()
    }

    /// In kubectl's spelling and stored order, without the `not-ready` that every new node gets.
    pub fn taints(&self) -> Vec<String> {
        let spell = |taint: &Value| {
            let value = taint["value"].as_str().map(|value| format!("={value}")).unwrap_or_default();
            format!("{}{value}:{}", taint["key"].as_str().unwrap(), taint["effect"].as_str().unwrap())
        };
        let all = self.0["spec"]["taints"].as_array().into_iter().flatten();
        all.filter(|taint| taint["key"] != "node.kubernetes.io/not-ready").map(spell).collect()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["annotations"][key].as_str()
    }

    pub fn record(&self) -> Option<&str> {
        self.annotation("taintkeeper.dev/applied")
    }
}

impl Api {
    /// Registers a node as its own kubelet, and returns it as it was first stored.
    pub async fn try_register(&self, node: &Value) -> kube::Result<NodeView> {
        self.send(node["metadata"]["name"].as_str(), "POST", "/api/v1/nodes", node).await.map(NodeView)
    }

    pub async fn join(&self, name: &str, labels: &str) -> NodeView {
        self.try_register(&node_json(name, labels))
            .await
            .unwrap_or_else(|error| panic!("{name} cannot join: {error}"))
    }

    /// Joins `prefix-0` and so on.
    pub async fn join_many(&self, prefix: &str, count: usize, labels: &str) -> Vec<NodeView> {
        stream::iter(0..count)
            .map(async |i| self.join(&format!("{prefix}-{i}"), labels).await)
            .buffered(8)
            .collect()
            .await
    }

    pub async fn node(&self, name: &str) -> NodeView {
        NodeView(self.get(&format!("/api/v1/nodes/{name}")).await)
    }

    pub async fn nodes(&self) -> Vec<NodeView> {
        self.list("/api/v1/nodes").await.into_iter().map(NodeView).collect()
    }

    pub async fn label(&self, node: &str, key: &str, value: Option<&str>) {
        self.patch(&format!("/api/v1/nodes/{node}"), &json!({"metadata": {"labels": {key: value}}})).await;
    }

    pub async fn annotate(&self, node: &str, key: &str, value: Option<&str>) {
        self.patch(&format!("/api/v1/nodes/{node}"), &json!({"metadata": {"annotations": {key: value}}}))
            .await;
    }

    /// Puts on `key=value:Effect` or, with a `-` after it, takes it off, as the field manager `by-hand`.
    pub async fn taint(&self, node: &str, taint: &str) {
        let (pair, effect) = taint.trim_end_matches('-').split_once(':').unwrap();
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        loop {
            let found = self.node(node).await;
            let mut taints = found.0["spec"]["taints"].as_array().cloned().unwrap_or_default();
            taints.retain(|taint| taint["key"] != key || taint["effect"] != effect);
            taints.extend(
                (!taint.ends_with('-')).then(|| json!({"key": key, "value": value, "effect": effect})),
            );
            let patch = json!({"metadata": {"resourceVersion": found.version()}, "spec": {"taints": taints}});
            match self
                .send(None, "PATCH", &format!("/api/v1/nodes/{node}?fieldManager=by-hand"), &patch)
                .await
            {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                result => return drop(result.unwrap()),
            }
        }
    }

    /// Reports a condition with a fresh heartbeat time, as the node's kubelet.
    pub async fn report(&self, node: &str, type_: &str, status: &str) {
        let condition =
            json!({"type": type_, "status": status, "lastHeartbeatTime": clock::now().to_string()});
        let patch = json!({"status": {"conditions": [condition]}});
        self.send(Some(node), "PATCH", &format!("/api/v1/nodes/{node}/status"), &patch).await.unwrap();
    }

    /// Gives a condition this status as of now, and leaves the others as they are.
    pub async fn transition(&self, node: &str, type_: &str, status: &str) {
        let since = clock::now();
        let condition = json!({"type": type_, "status": status, "lastTransitionTime": format!("{since:.0}")});
        self.patch_status(node, &json!({"conditions": [condition]})).await;
    }

    /// A strategic merge patch, as kubelets and node-problem-detector send.
    pub async fn patch_status(&self, node: &str, status: &Value) {
        let request = http::Request::patch(format!("/api/v1/nodes/{node}/status"));
        let request = request.header("content-type", "application/strategic-merge-patch+json");
        let body = json!({"status": status}).to_string().into();
        self.client.request_text(request.body(body).unwrap()).await.unwrap();
    }

    /// The names of the nodes that have a taint which begins with this text.
    pub async fn nodes_with(&self, taint: &str) -> Vec<String> {
        let has_it = |node: &NodeView| node.taints().iter().any(|found| found.starts_with(taint));
        self.nodes().await.into_iter().filter(has_it).map(|node| node.name().into()).collect()
    }

    pub async fn await_nodes_with(&self, taint: &str, nodes: &[&str]) {
        let what = format!("just {nodes:?} to have {taint}");
        eventually(&what, async || self.nodes_with(taint).await, |found| found == nodes).await;
    }

    pub async fn await_node(&self, name: &str, what: &str, holds: impl Fn(&NodeView) -> bool) -> NodeView {
        eventually(&format!("node {name} to have {what}"), async || self.node(name).await, holds).await
    }

    /// Waits until the node has exactly these taints, in this order.
    pub async fn await_taints(&self, name: &str, taints: &[&str]) -> NodeView {
        self.await_node(name, &format!("taints {taints:?}"), |node| node.taints() == taints).await
    }
}
