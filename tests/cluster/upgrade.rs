//! Taking over a cluster from the first release, in the middle of a hold and a drain.

use serde_json::{Value, json};
use testbed::{eventually, node_json, stays};

use crate::*;

const PODS: &str = "/api/v1/namespaces/default/pods";
const POLICIES: &str = "/apis/taintkeeper.dev/v1alpha1/nodetaintpolicies";

/// Stores the policies, statuses and nodes of the fixture, and a pod on each node that has not been drained. There are
/// no kubelets, so an evicted pod stays until the test deletes it.
async fn as_the_first_release_left_it() -> SharedCluster {
    let cluster = with_crd(Options::default()).await;
    cluster.kubectl(&["create", "serviceaccount", "default"]);
    let stored: Value = serde_json::from_str(&read("tests/fixtures/cluster-first-release.json")).unwrap();
    for policy in stored["policies"].as_array().unwrap() {
        cluster.create(POLICIES, policy).await;
        let path = format!("{POLICIES}/{}/status", policy["metadata"]["name"].as_str().unwrap());
        cluster.patch(&path, &json!({"status": policy["status"]})).await;
    }
    for stored in stored["nodes"].as_array().unwrap() {
        let name = stored["metadata"]["name"].as_str().unwrap();
        let mut node = node_json(name, "");
        (node["metadata"], node["spec"]) = (stored["metadata"].clone(), stored["spec"].clone());
        cluster.create("/api/v1/nodes", &node).await;
        if name != "old-0" {
            drain::add_pod(&cluster, name, name).await;
        }
    }
    cluster.delete(&format!("{PODS}/old-1")).await;
    cluster
}

fn writes(cluster: &Cluster, resource: &str) -> Vec<String> {
    cluster
        .writes()
        .into_iter()
        .filter(|it| it.resource == resource && it.code < 300)
        .map(|it| it.name)
        .collect()
}

#[tokio::test]
async fn a_hold_and_a_drain_go_on_with_no_needless_write_and_no_extra_eviction() {
    let cluster = as_the_first_release_left_it().await;
    // The held change is no longer sweeping, so only the stored status can keep it held.
    cluster.kubectl(&["delete", "nodes", "web-4", "web-5", "web-6"]);
    let _controller = controller(&cluster, &[]).await;
    let hold = async || cluster.policy("held").await.0["status"]["hold"].take();
    eventually("status.hold", hold, |hold| *hold == json!({"generation": 1, "taints": ["web:NoExecute"]}))
        .await;
    stays(3, "the writes to nodes and pods", async || {
        (cluster.node_writes(), writes(&cluster, "pods/eviction"))
    })
    .await;
    assert_eq!((cluster.node_writes(), drain::leaving_pods(&cluster).await), (0, "old-1".into()));
    assert_eq!(cluster.policy("held").await.ready("reason"), "RolloutRequired");
    assert!(!writes(&cluster, "nodetaintpolicies/status").contains(&"settled".into()));

    for pod in ["old-1", "old-2"] {
        eventually("the eviction", async || drain::leaving_pods(&cluster).await, |pods| pods == pod).await;
        cluster
            .send(None, "DELETE", &format!("{PODS}/{pod}"), &json!({"gracePeriodSeconds": 0}))
            .await
            .unwrap();
    }
    cluster.await_synced("draining", 3).await;
    let mut written = writes(&cluster, "nodes");
    written.sort();
    assert_eq!(written, ["old-1", "old-2", "old-2"]);
    assert_eq!(writes(&cluster, "pods/eviction"), ["old-2", "old-2"], "a dry run, and the eviction");
}

#[tokio::test]
async fn a_crd_that_has_not_been_upgraded_loses_no_hold_and_gets_no_endless_status_writes() {
    let cluster = as_the_first_release_left_it().await;
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/hold";
    let patch = format!("--patch={}", json!([{"op": "remove", "path": field}]));
    cluster.kubectl(&["patch", "crd", "nodetaintpolicies.taintkeeper.dev", "--type=json", &patch]);
    let probe = json!({"status": {"hold": {"generation": 1}}});
    let stored = async || cluster.patch(&format!("{POLICIES}/held/status?dryRun=All"), &probe).await;
    eventually("the older CRD", stored, |policy| policy["status"].get("hold").is_none()).await;
    cluster.kubectl(&["delete", "nodes", "web-4", "web-5", "web-6"]);

    let _controller = controller(&cluster, &[]).await;
    let message = async || cluster.policy("held").await.ready("message").to_owned();
    eventually("the new figures", message, |text| text.contains("4 pods on 4 nodes")).await;
    unwritten_for(3, &cluster).await;
    stays(6, "the status writes", async || writes(&cluster, "nodetaintpolicies/status").len()).await;
    assert_eq!(cluster.node_writes(), 0);
}
