//! Taking over from commit aa15c0a, in the middle of a hold and a drain.

use serde_json::{Value, json};
use testbed::{SEAL, eventually, node_json, stays};

use crate::*;

const POLICIES: &str = "/apis/taintkeeper.dev/v1alpha1/nodetaintpolicies";
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// Stores the fixture's policies, statuses, nodes and ledger, and a pod on each node that has yet to lose one.
async fn as_it_was_left() -> SharedCluster {
    let cluster = with_crd(WORKLOADS).await;
    let stored: Value = serde_json::from_str(&read("tests/fixtures/cluster-aa15c0a.json")).unwrap();
    cluster.create(CONFIG_MAPS, &stored["ledger"]).await;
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
        if name != "small" {
            drain::add_pod(&cluster, name, name).await;
        }
    }
    cluster
}

#[tokio::test]
async fn a_hold_and_a_drain_go_on_with_no_extra_eviction_and_nothing_left_behind() {
    let cluster = as_it_was_left().await;
    // The held change is no longer sweeping, so only the stored status can keep it held.
    cluster.kubectl(&["delete", "nodes", "web-4", "web-5", "web-6"]);
    // The status names this ReplicaSet. Its replacement has no node.
    cluster.apply(
        "{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: app-79fb55645b}, spec: {selector: {matchLabels: {app: app}}, \
         template: {metadata: {labels: {app: app}}, spec: {nodeSelector: {room: 'yes'}, containers: [{name: a, image: a}]}}}}",
    );
    let controller = controller(&cluster, &[]).await;
    cluster.await_reason("draining", "ReplacementPending").await;
    cluster.await_taints("old-0", &["k=v:PreferNoSchedule", SEAL]).await;
    stays(2, "the evictions", async || controller.logged("evicted pod")).await;
    assert_eq!(controller.logged("evicted pod"), [""; 0]);

    cluster.label("web-0", "room", Some("yes")).await;
    cluster.with_kubelets(std::time::Duration::ZERO, cluster.await_synced("draining", 3)).await;
    assert_eq!(controller.logged("evicted pod").len(), 3);
    let held = cluster.await_reason("held", "RolloutRequired").await;
    assert_eq!(held.0["status"]["hold"], json!({"generation": 1, "taints": ["web:NoExecute"]}));
    for node in cluster.nodes().await.iter().filter(|node| node.name().starts_with("old")) {
        assert_eq!(
            (node.taints(), node.record()),
            (vec!["k=v:NoExecute".into()], Some("v4\ntaint k=v:NoExecute by draining"))
        );
    }
    let written =
        cluster.writes().into_iter().filter(|it| it.resource == "nodes" && it.user == "taintkeeper");
    assert!(
        written.into_iter().all(|it| it.name.starts_with("old")),
        "a record is not rewritten for its version"
    );
    let data = cluster.get(&format!("{CONFIG_MAPS}/taintkeeper-ledger")).await["data"].take();
    assert_eq!(data.as_object().unwrap().keys().collect::<Vec<_>>(), ["settings.json"]);
    let notes = async || cluster.policy("draining").await.0["status"]["drainedWorkloads"].take();
    cluster
        .with_kubelets(std::time::Duration::ZERO, eventually("the note to go", notes, Value::is_null))
        .await;
}

/// Helm keeps a release's values whatever its templates were, so a chart with none stands in for the earlier one.
#[tokio::test]
async fn reusing_the_earlier_values_fails_before_it_changes_anything_and_names_the_way_on() {
    for helm in ["helm", "helm4"] {
        let cluster = SharedCluster::take(Options::default()).await;
        let earlier = testbed::Scratch::default();
        earlier.write("Chart.yaml", "{apiVersion: v2, name: taintkeeper, version: 0.1.0}");
        earlier.write("values.yaml", read("tests/fixtures/values-aa15c0a.yaml"));
        let install = [
            "install",
            "taintkeeper",
            earlier.path().to_str().unwrap(),
            "-n=taintkeeper",
            "--create-namespace",
        ];
        cluster.run(helm, &[&install[..], &["--set=hold.nodes=7,admission.mode=off"]].concat());
        let chart = repository("charts/taintkeeper");
        let upgrade = |flags: &[&str]| {
            let command = ["upgrade", "taintkeeper", chart.to_str().unwrap(), "-n=taintkeeper"];
            cluster.try_run(helm, &[&command[..], flags].concat(), "")
        };
        let deployment =
            async || cluster.try_get("/apis/apps/v1/namespaces/taintkeeper/deployments/taintkeeper").await;

        let refusal = upgrade(&["--reuse-values"]).unwrap_err();
        assert_contains(
            &refusal,
            "--reset-then-reuse-values instead, or add --set hold.whenBudgetBreaks=true",
        );
        assert!(deployment().await.is_err());
        for way_on in
            [&["--reuse-values", "--set=hold.whenBudgetBreaks=true"][..], &["--reset-then-reuse-values"]]
        {
            assert_contains(&upgrade(&[way_on, &["--dry-run=server"]].concat()).unwrap(), "--hold-nodes=7");
        }
        upgrade(&["--reset-then-reuse-values"]).unwrap();
        let args = async || {
            deployment().await.unwrap()["spec"]["template"]["spec"]["containers"][0]["args"].to_string()
        };
        assert!(!args().await.contains("budget"));
        upgrade(&["--reuse-values", "--set=hold.whenBudgetBreaks=false"]).unwrap();
        assert_contains(&args().await, "--hold-when-budget-breaks=false");
    }
}
