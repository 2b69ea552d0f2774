//! `Drain`, with the real scheduler, taint manager and disruption controller.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use proptest::{prelude::RngExt, test_runner::TestRunner};
use serde_json::{Value, json};
use testbed::{Fault, NodeView, SEAL, Version, eventually, eventually_within, is_ready, stays};

use crate::*;

const PODS: &str = "/api/v1/namespaces/default/pods";
const POD_DELAY: Duration = Duration::from_millis(400);
const REAL: &str = "k=v:NoExecute";
const WAITING: &str = "k=v:PreferNoSchedule";

pub fn drain(max_unavailable: &str) -> String {
    format!(
        "{{nodeNames: ['old-*'], taints: [{{key: k, value: v, effect: NoExecute}}], \
         rollout: {{strategy: Drain, maxUnavailable: {max_unavailable}}}}}"
    )
}

pub async fn with_workloads(old: usize, new: usize) -> SharedCluster {
    let cluster = with_crd(WORKLOADS).await;
    for name in (0..old).map(|i| format!("old-{i}")).chain((0..new).map(|i| format!("new-{i}"))) {
        cluster.join(&name, &format!("kubernetes.io/hostname={name}")).await;
    }
    let has_no_taint = |node: &NodeView| node.0["spec"]["taints"].is_null();
    eventually("the nodes to open", async || cluster.nodes().await, |nodes| nodes.iter().all(has_no_taint))
        .await;
    cluster
}

/// 40 pods with a budget of 3 on 20 nodes, of which 15 are drained two at a time by a controller that keeps dying.
async fn budget_and_limit_hold(tolerations: &str) {
    let cluster = with_workloads(15, 5).await;
    let pod = format!(
        "tolerations: {tolerations}
topologySpreadConstraints: [{{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {{matchLabels: {{app: web}}}}}}]
affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{{matchExpressions: [{{key: retired, operator: DoesNotExist}}]}}]}}}}}}"
    );
    cluster.deployment("web", 40, &pod).await;
    cluster.budget("web", 3).await;
    cluster.with_kubelets(POD_DELAY, cluster.await_ready_pods(40)).await;
    let hosts: BTreeSet<_> =
        cluster.list(PODS).await.iter().map(|pod| pod["spec"]["nodeName"].to_string()).collect();
    assert_eq!(hosts.len(), 20);
    // A timed toleration lets a replacement start on a tainted node, only for Kubernetes itself to delete it.
    for i in (0..15).filter(|_| tolerations != "[]") {
        cluster.label(&format!("old-{i}"), "retired", Some("yes")).await;
    }

    let (fewest_ready, most_losing_pods, most_closed) = (Cell::new(40), Cell::new(0), Cell::new(0));
    let (mut pods, mut listed) = (BTreeMap::new(), 0);
    let watch_pods = cluster.follow(PODS, |Version { object, deleted }| {
        pods.insert(object["metadata"]["name"].to_string(), if deleted { Value::Null } else { object });
        listed += 1;
        if listed >= 40 {
            fewest_ready.set(fewest_ready.get().min(pods.values().filter(|pod| is_ready(pod)).count()));
        }
        let leaving = pods.values().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
        let nodes: BTreeSet<_> = leaving.map(|pod| pod["spec"]["nodeName"].to_string()).collect();
        most_losing_pods.set(most_losing_pods.get().max(nodes.len()));
    });
    let mut closed = BTreeMap::new();
    let watch_nodes = cluster.follow("/api/v1/nodes", |Version { object, .. }| {
        let node = NodeView(object);
        closed.insert(node.name().to_owned(), node.taints().contains(&SEAL.into()));
        most_closed.set(most_closed.get().max(closed.values().filter(|closed| **closed).count()));
    });
    let kills = Cell::new(0);
    let dying_controller = async {
        let mut runner = TestRunner::deterministic();
        loop {
            let _controller = controller(&cluster, &[]).await;
            tokio::time::sleep(Duration::from_millis(runner.rng().random_range(200..2500))).await;
            kills.set(kills.get() + 1);
        }
    };
    let story = async {
        cluster.declare("p", &drain("2")).await;
        let synced = async || cluster.policy("p").await.counts();
        eventually_within(Duration::from_secs(180), "the rollout", synced, |counts| *counts == (15, 15))
            .await;
        cluster.await_ready_pods(40).await;
    };
    tokio::select! {
        () = cluster.with_kubelets(POD_DELAY, story) => {}
        _ = async { tokio::join!(watch_pods, watch_nodes, dying_controller) } => unreachable!(),
    }

    println!("{} kills; at least {} pods were Ready", kills.get(), fewest_ready.get());
    assert!(kills.get() >= 3 && (37..40).contains(&fewest_ready.get()), "{kills:?} {fewest_ready:?}");
    assert!(most_closed.get() == 2 && most_losing_pods.get() <= 2, "{most_closed:?} {most_losing_pods:?}");
    for node in cluster.nodes().await.iter().filter(|node| node.name().starts_with("old")) {
        assert_eq!(node.record(), Some("v4\ntaint k=v:NoExecute by p"));
        assert_eq!(node.taints(), [REAL]);
    }
    let pods = cluster.list(PODS).await;
    assert!(pods.iter().all(|pod| pod["spec"]["nodeName"].as_str().unwrap().starts_with("new")));
}

#[tokio::test]
async fn the_budget_and_the_limit_hold_while_the_controller_is_killed() {
    budget_and_limit_hold("[]").await;
}

#[tokio::test]
async fn they_also_hold_for_pods_with_toleration_seconds() {
    budget_and_limit_hold("[{key: k, operator: Exists, effect: NoExecute, tolerationSeconds: 1}]").await;
}

#[tokio::test]
async fn a_budget_of_zero_blocks_its_node_alone_until_it_is_lifted() {
    let cluster = with_workloads(4, 0).await;
    let story = async {
        cluster.label("old-0", "disk", Some("ssd")).await;
        cluster.deployment("db", 1, "nodeSelector: {disk: ssd}").await;
        cluster.budget("db", 0).await;
        cluster.await_ready_pods(1).await;
        cluster.join("new-0", "disk=ssd").await;
        cluster.pod("plain", "nodeName: old-1").await;
        cluster.pod("tolerant", "{nodeName: old-1, tolerations: [{key: k, operator: Exists}]}").await;
        let mirror = json!({
            "metadata": {"name": "mirror", "annotations": {"kubernetes.io/config.mirror": "a"}},
            "spec": {"nodeName": "old-2", "containers": [{"name": "app", "image": "app"}]},
        });
        cluster.create(PODS, &mirror).await;
        cluster.apply(
            "---\n{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}, spec: {selector: {matchLabels: {app: agent}}, \
             template: {metadata: {labels: {app: agent}}, spec: {containers: [{name: a, image: a}], \
             tolerations: [{key: k, operator: Exists, effect: NoSchedule}]}}}}",
        );
        cluster.await_ready_pods(9).await;
        cluster.taint("old-1", "k=theirs:NoSchedule").await;

        let controller = controller(&cluster, &[]).await;
        cluster.declare("p", &drain("10%")).await;
        cluster.await_taints("old-1", &["k=theirs:NoSchedule", REAL]).await;
        let policy = eventually("status", async || cluster.policy("p").await, |p| p.counts() == (4, 3)).await;
        assert_eq!(policy.ready("reason"), "EvictionRefused");
        assert_eq!(progress(&policy), "0 waiting, 0 draining, 1 blocked, 1 remaining");
        assert_contains(&policy.problems(), "old-0 EvictionRefused: pod default/db-");
        assert_contains(&policy.problems(), "disruption budget db ");
        assert_contains(&cluster.kubectl(&["describe", "node", "old-0"]), "EvictionRefused");
        assert_eq!(controller.metric(r#"rollout_nodes{policy="p",phase="blocked"}"#).await, Some(1.0));
        cluster.await_taints("old-0", &[WAITING, SEAL]).await;
        let waited = commands::run(&cluster, "status --wait --timeout 0s");
        assert_contains(&waited.out, "EvictionRefused on 1 node (old-0): pod default/db-");
        assert_contains(
            &commands::run(&cluster, "explain node/old-0").out,
            "stands in for its NoExecute taint",
        );
        unwritten_for(2, &cluster).await;
        cluster.pod("pinned", "nodeName: old-0").await;
        cluster.join("old-joins", "").await;
        cluster.await_taints("old-joins", &[REAL]).await;

        cluster.budget("db", 1).await;
        assert_eq!(cluster.await_synced("p", 5).await.0["status"].get("rollout"), None);
        let evicted = cluster.writes().into_iter().filter(|request| request.resource == "pods/eviction");
        let evicted: BTreeSet<String> =
            evicted.map(|request| request.name.split('-').next().unwrap().into()).collect();
        assert_eq!(evicted, ["db", "pinned", "plain"].map(String::from).into());
        assert_eq!(controller.metric(r#"evictions_total{result="ok"}"#).await, Some(3.0));
        assert_eq!(cluster.pod_place("tolerant").await, "old-1");
    };
    cluster.with_kubelets(POD_DELAY, story).await;
}

pub fn progress(policy: &testbed::PolicyView) -> String {
    let [waiting, draining, blocked, remaining] =
        ["waitingNodes", "drainingNodes", "blockedNodes", "remainingPods"]
            .map(|field| &policy.0["status"]["rollout"][field]);
    format!("{waiting} waiting, {draining} draining, {blocked} blocked, {remaining} remaining")
}

pub async fn add_pod(cluster: &Cluster, name: &str, node: &str) {
    let spec = json!({"nodeName": node, "containers": [{"name": "app", "image": "app"}]});
    cluster.create(PODS, &json!({"metadata": {"name": name}, "spec": spec})).await;
}

pub async fn leaving_pods(cluster: &Cluster) -> String {
    let pods = cluster.list(PODS).await;
    let leaving = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
    leaving.map(|pod| pod["metadata"]["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn a_pause_during_a_slow_eviction_stops_the_next_even_while_the_watch_lags() {
    let cluster = with_workloads(1, 0).await;
    for pod in ["a", "b", "c"] {
        add_pod(&cluster, pod, "old-0").await;
    }
    let (proxy, _controller) = proxied_controller(&cluster).await;
    let evicts = |request: &str| request.contains("/eviction") && !request.contains("dryRun");
    proxy.inject(move |request| evicts(request).then_some(Fault::Hold));
    cluster.declare("p", &drain("1")).await;
    cluster.await_taints("old-0", &[WAITING, SEAL]).await;
    let leaving = async || leaving_pods(&cluster).await;
    stays(2, "the pods", leaving).await;

    proxy.inject(move |request| (evicts(request) || watches_policies(request)).then_some(Fault::Hold));
    cluster.pause_policy("p", true).await;
    proxy.inject(|request| watches_policies(request).then_some(Fault::Hold));
    eventually("the eviction under way", leaving, |pods| !pods.is_empty()).await;
    stays(2, "the pods", leaving).await;
    assert_eq!(leaving().await, "a");
}

/// With no kubelets, an evicted pod stays until the test deletes it, and so its node stays closed.
#[tokio::test]
async fn pausing_editing_or_deleting_the_policy_stops_the_evictions() {
    let cluster = with_workloads(3, 0).await;
    let finish = async |name: &str| {
        cluster
            .send(None, "DELETE", &format!("{PODS}/{name}"), &json!({"gracePeriodSeconds": 0}))
            .await
            .unwrap();
    };
    let leaving = async || leaving_pods(&cluster).await;
    for (pod, node) in [("a", "old-0"), ("b", "old-1"), ("c", "old-2")] {
        add_pod(&cluster, pod, node).await;
    }
    let (proxy, _controller) = proxied_controller(&cluster).await;
    cluster.declare("p", &drain("1")).await;
    let says = "0 of 3 selected nodes are in sync, 1 draining, 2 waiting, 0 blocked, 3 pods to go; node old-0: pod default/a is leaving";
    eventually("status", async || cluster.policy("p").await, |policy| policy.ready("message") == says).await;
    assert_eq!(cluster.node("old-0").await.taints(), [WAITING, SEAL]);

    // Not even a controller that has yet to hear of the pause evicts.
    proxy.inject(|request| watches_policies(request).then_some(Fault::Hold));
    cluster.pause_policy("p", true).await;
    finish("a").await;
    cluster.await_taints("old-1", &[WAITING, SEAL]).await;
    stays(2, "the pods", leaving).await;
    proxy.heal();
    cluster.await_reason("p", "Paused").await;
    unwritten_for(1, &cluster).await;
    assert_eq!(leaving().await, "");

    cluster.pause_policy("p", false).await;
    eventually("the next eviction", leaving, |pods| pods == "b").await;
    cluster.declare("p", &drain("1").replace("old-*", "old-0")).await;
    cluster.await_taints("old-1", &[]).await;
    cluster.await_taints("old-2", &[]).await;

    // Drift is repaired the same way.
    cluster.pause_policy("p", true).await;
    cluster.await_reason("p", "Paused").await;
    cluster.taint("old-0", "k:NoExecute-").await;
    add_pod(&cluster, "d", "old-0").await;
    cluster.pause_policy("p", false).await;
    eventually("the drift's eviction", leaving, |pods| pods == "b d").await;
    assert_eq!(cluster.node("old-0").await.taints(), [SEAL, WAITING]);
    cluster.delete_policy("p").await;
    assert_eq!(cluster.await_taints("old-0", &[]).await.record(), None);
    assert_eq!(leaving().await, "b d");
}

#[tokio::test]
async fn empty_nodes_that_refuse_patches_cost_one_list_of_the_clusters_pods() {
    let (cluster, proxy, _controller) = start_proxied(&[]).await;
    cluster.join_many("old", 9, "").await;
    cluster.declare("seen", "{nodeNames: ['*']}").await;
    cluster.await_synced("seen", 9).await;
    proxy.fail("PATCH /api/v1/nodes", Fault::Answer(403));
    cluster.declare("p", &drain("1")).await;
    cluster.await_reason("p", "Refused").await;

    let lists_all = |request: &str| request.starts_with("GET /api/v1/pods") && !request.contains("old-");
    // Each refusal ends a permit.
    stays(3, "the lists of all pods", async || proxy.arrivals(lists_all).len()).await;
    proxy.heal();
    cluster.await_synced("p", 9).await;
    assert_eq!(proxy.arrivals(lists_all).len(), 1);
}
