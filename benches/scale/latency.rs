//! The time from a join, a drift or a changed condition until a watcher sees the node tainted.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream::BoxStream};
use kube::core::WatchEvent;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::fleet::{self, Fleet, STRATEGIC};

/// The type of the condition that calls for the taint.
pub const UNWELL: &str = "Unwell";

/// Sees the nodes that it joins, and no others.
pub struct Prober<'a> {
    fleet: &'a Fleet,
    events: BoxStream<'static, Seen>,
    joined: usize,
}

#[derive(Clone, Deserialize)]
pub struct Seen {
    metadata: Value,
    spec: Value,
    status: Status,
}

#[derive(Clone, Deserialize)]
struct Status {
    conditions: Vec<Value>,
}

impl Seen {
    pub fn is_unwell(&self) -> bool {
        self.status
            .conditions
            .iter()
            .any(|condition| condition["type"] == UNWELL && condition["status"] == "True")
    }

    fn is_tainted(&self) -> bool {
        self.spec["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == "bench")
    }
}

/// Nodes that are added or changed from now on.
async fn watch(fleet: &Fleet, selector: &str) -> BoxStream<'static, Seen> {
    let now = fleet.cluster.get("/api/v1/nodes?limit=1").await["metadata"]["resourceVersion"].take();
    let path = format!(
        "/api/v1/nodes?watch=true&labelSelector={selector}&resourceVersion={}",
        now.as_str().unwrap()
    );
    let request = http::Request::get(path).body(Vec::new()).unwrap();
    let client = fleet.cluster.client.clone();
    let (send, mut receive) = tokio::sync::mpsc::unbounded_channel();
    let (opened, open) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let mut events = Box::pin(client.request_events::<Seen>(request).await.unwrap());
        let _ = opened.send(());
        while let Some(Ok(event)) = events.next().await {
            if let WatchEvent::Added(node) | WatchEvent::Modified(node) = event
                && send.send(node).is_err()
            {
                break;
            }
        }
    });
    open.await.unwrap();
    futures::stream::poll_fn(move |context| receive.poll_recv(context)).boxed()
}

/// The least that a controller could do: a watch, and one patch for a node that needs the taint and lacks it.
pub async fn with_bare_writer<T>(
    fleet: &Fleet,
    needs_taint: fn(&Seen) -> bool,
    story: impl Future<Output = T>,
) -> T {
    let (mut events, patch) = (watch(fleet, "").await, json!({"spec": {"taints": fleet::taints("a")}}));
    let write = async {
        while let Some(node) = events.next().await {
            if needs_taint(&node) && !node.is_tainted() {
                fleet.blind_patch(STRATEGIC, node.metadata["name"].as_str().unwrap(), &patch).await;
            }
        }
    };
    tokio::select! {
        result = story => result,
        () = write => panic!("the watch ended"),
    }
}

impl<'a> Prober<'a> {
    pub async fn new(fleet: &'a Fleet) -> Self {
        Self { events: watch(fleet, "probe").await, fleet, joined: 0 }
    }

    /// In milliseconds, as is `drift`.
    pub async fn join(&mut self) -> f64 {
        let (node, cluster) = (self.next_node(), &self.fleet.cluster);
        self.time(async { drop(cluster.create("/api/v1/nodes", &node).await) }).await
    }

    /// Joins a healthy node of no group, and times only its falling ill.
    pub async fn fall_ill(&mut self) -> f64 {
        let (mut node, fleet) = (self.next_node(), self.fleet);
        node["metadata"]["labels"][fleet::GROUP] = json!("none");
        fleet.cluster.create("/api/v1/nodes", &node).await;
        self.events.next().await;
        let condition = json!({"type": UNWELL, "status": "True", "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now())});
        let path = format!("{}/status", node["metadata"]["name"].as_str().unwrap());
        self.time(fleet.blind_patch(STRATEGIC, &path, &json!({"status": {"conditions": [condition]}}))).await
    }

    fn next_node(&mut self) -> Value {
        let mut node = fleet::large_node(&format!("probe-{}", self.joined), usize::MAX);
        node["metadata"]["labels"]["probe"] = json!("");
        self.joined += 1;
        node
    }

    pub async fn drift(&mut self, i: usize) -> f64 {
        let fleet = self.fleet;
        self.time(fleet.blind_patch(STRATEGIC, &format!("probe-{i}"), &json!({"spec": {"taints": null}})))
            .await
    }

    async fn time(&mut self, cause: impl Future<Output = ()>) -> f64 {
        // The last sample's Event and answer must not queue ahead of this one.
        tokio::time::sleep(Duration::from_millis(25)).await;
        let began = Instant::now();
        let seen = async {
            while self.events.next().await.unwrap().is_tainted() {}
            assert!(self.events.next().await.unwrap().is_tainted());
            began.elapsed().as_secs_f64() * 1e3
        };
        tokio::join!(cause, seen).1
    }

    pub async fn leave(self) {
        self.fleet.cluster.delete("/api/v1/nodes?labelSelector=probe").await;
    }
}
