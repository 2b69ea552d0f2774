//! The routes by which a `NoExecute` could get round the hold, with the real scheduler, taint manager and disruption
//! controller.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::json;
use testbed::{Fault, eventually, stays};

use crate::{commands::plan_of, *};

const ALL: &str = "{nodeNames: ['*'], taints: [{key: k, effect: NoExecute}]}";
const GROUP: &str = "{nodeSelector: {matchLabels: {group: web}}, taints: [{key: k, effect: NoExecute}]}";
const WORKLOADS: Options =
    Options { workloads: true, mutating_policies: false, critical_pods_need_quota: false, unaudited: false };

/// Nodes `n-0` and so on, with a pod on each that is named after it.
async fn populate(cluster: &Cluster, nodes: usize) {
    let nodes = cluster.join_many("n", nodes, "").await;
    let add =
        async |node: testbed::NodeView| cluster.pod(node.name(), &format!("nodeName: {}", node.name())).await;
    stream::iter(nodes).for_each_concurrent(8, add).await;
}

async fn tainted(cluster: &Cluster) -> usize {
    cluster.nodes().await.iter().filter(|node| node.taints().contains(&"k:NoExecute".into())).count()
}

async fn keeps_its_pods(cluster: &Cluster, pods: usize) {
    eventually("the evictions", async || cluster.placed_pods().await, |placed| *placed <= pods).await;
    stays(1, "the pods", async || cluster.placed_pods().await).await;
    assert_eq!(cluster.placed_pods().await, pods);
}

#[tokio::test]
async fn a_taint_for_all_the_pods_is_held_although_they_sit_on_less_than_half_of_the_nodes() {
    let cluster = with_crd(WORKLOADS).await;
    for i in 0..46 {
        let name = format!("n-{i}");
        cluster.join(&name, &format!("kubernetes.io/hostname={name},busy={}", i < 20)).await;
    }
    for (app, replicas) in [("a", 5), ("b", 5), ("c", 5)] {
        cluster.deployment(app, replicas, "nodeSelector: {busy: 'true'}").await;
        cluster.budget(app, 1).await;
    }
    for i in 0..20 {
        cluster.pod(&format!("bare-{i}"), &format!("nodeName: n-{i}")).await;
    }
    cluster.with_kubelets(Duration::ZERO, cluster.await_ready_pods(35)).await;
    let _controller = controller(&cluster, &[]).await;

    let foreseen = plan_of(&cluster, "all", ALL);
    cluster.declare("all", ALL).await;
    let message = cluster.await_reason("all", "RolloutRequired").await.ready("message").to_owned();
    assert_contains(
        &message,
        "would evict 35 pods on 20 nodes. That is 20 nodes (15 over the limit of 5), and 100% of the cluster's workload \
         pods (35 of 35), where the limit is 50%. To proceed, add",
    );
    assert_eq!((&foreseen["held"][0]["message"], &foreseen["changedNodes"]), (&json!(message), &json!(0)));
    keeps_its_pods(&cluster, 35).await;
    assert_eq!(tainted(&cluster).await, 0);
}

#[tokio::test]
async fn nodes_that_are_relabelled_one_by_one_add_up_across_leaders_policies_and_deleted_nodes() {
    let cluster = with_chart(WORKLOADS, &["admission.mode=off", "hold.percent=40"]).await;
    populate(&cluster, 16).await;
    let mut replica = cluster.replica(BINARY, &[]).await;
    cluster.declare("web", GROUP).await;
    cluster.await_reason("web", "NoNodesSelected").await;
    for i in 0..16 {
        if i == 4 {
            cluster.await_taints("n-3", &["k:NoExecute"]).await;
            replica.controller.process.stop("TERM").await;
            replica = cluster.replica(BINARY, &[]).await;
            replica.await_metric("leader", Some(1.0)).await;
        }
        cluster.label(&format!("n-{i}"), "group", Some("web")).await;
        if i < 6 {
            cluster.await_pod(&format!("n-{i}"), "Gone").await;
        }
    }
    let message = async || cluster.policy("web").await.ready("message").to_owned();
    let says = "would evict 10 pods on 10 nodes. With 6 nodes that lost pods in the last 10m, that is 16 nodes (11 \
                over the limit of 5), and 100% of the cluster's nodes (16 of 16) and 100% of the cluster's workload pods \
                (16 of 16), where the limit is 40%.";
    eventually("the hold", message, |message| message.contains(says)).await;
    keeps_its_pods(&cluster, 10).await;

    // One more node is over the limit too, whoever asks, and although those that lost pods are gone.
    cluster.delete_policy("web").await;
    cluster.kubectl(&["delete", "nodes", "n-0", "n-1"]);
    cluster.install_chart("helm", &["admission.mode=off", "hold.percent=40"]).await;
    let one = "{nodeNames: [n-15], taints: [{key: other, effect: NoExecute}]}";
    let foreseen = plan_of(&cluster, "one", one);
    cluster.declare("one", one).await;
    let policy = cluster.await_reason("one", "RolloutRequired").await;
    assert_contains(policy.ready("message"), "50% of the cluster's nodes (7 of 14)");
    assert_eq!(foreseen["held"][0]["message"], policy.ready("message"));

    // A window of 0s brings back the first release's behaviour.
    replica.controller.process.stop("TERM").await;
    cluster.install_chart("helm", &["admission.mode=off", "hold.window=0s"]).await;
    let _replica = cluster.replica(BINARY, &[]).await;
    cluster.declare("one", &one.replace("other", "edited")).await;
    keeps_its_pods(&cluster, 9).await;
}

#[tokio::test]
async fn so_do_1400_nodes_that_are_relabelled_in_one_go() {
    let cluster = with_crd(Options { unaudited: true, ..WORKLOADS }).await;
    populate(&cluster, 1400).await;
    let controller = controller(&cluster, &[]).await;
    cluster.declare("web", GROUP).await;
    cluster.await_reason("web", "NoNodesSelected").await;
    let mut pace = tokio::time::interval(Duration::from_secs(19) / 1400);
    for i in 0..1400 {
        pace.tick().await;
        cluster.label(&format!("n-{i}"), "group", Some("web")).await;
    }
    cluster.await_reason("web", "RolloutRequired").await;
    let all = async || {
        let held = controller.metric(r#"rollout_nodes{policy="web",phase="held"}"#).await;
        (cluster.policy("web").await.counts().1, held.unwrap_or_default() as i64)
    };
    let (synced, _) = eventually("every ruling", all, |(synced, held)| synced + held == 1400).await;
    println!("{synced} of 1400 nodes were tainted");
    assert!(synced <= 700 && tainted(&cluster).await as i64 == synced, "{synced}");
}

#[tokio::test]
async fn a_node_that_is_recreated_under_its_pods_waits_like_any_other() {
    let cluster = with_crd(WORKLOADS).await;
    cluster.join("db", "disk=ssd").await;
    cluster.deployment("db", 1, "nodeSelector: {disk: ssd}").await;
    cluster.budget("db", 0).await;
    populate(&cluster, 8).await;
    cluster.with_kubelets(Duration::ZERO, cluster.await_ready_pods(9)).await;
    let _controller = controller(&cluster, &[]).await;
    cluster.declare("held", &ALL.replace("'*'", "'n-*'")).await;
    cluster.declare("drains", &ALL.replace("'*']", "db], rollout: {strategy: Drain}")).await;
    cluster.await_reason("held", "RolloutRequired").await;
    cluster.await_reason("drains", "EvictionRefused").await;

    // For a moment no node waits at all.
    cluster.kubectl(&["delete", "nodes", "--all"]);
    cluster.await_reason("held", "NoNodesSelected").await;
    cluster.join("db", "disk=ssd").await;
    for i in 0..9 {
        cluster.join(&format!("n-{i}"), "").await;
    }
    cluster.await_taints("n-8", &["k:NoExecute"]).await;
    cluster.await_reason("held", "RolloutRequired").await;
    cluster.await_reason("drains", "EvictionRefused").await;
    keeps_its_pods(&cluster, 9).await;
    assert_eq!(tainted(&cluster).await, 1);
}

#[tokio::test]
async fn with_the_budget_switch_a_small_change_is_held_until_its_budget_has_room() {
    let cluster =
        with_chart(WORKLOADS, &["admission.mode=off", "hold.whenBudgetBreaks=true", "hold.window=0s"]).await;
    for name in ["a", "b", "c"] {
        cluster.join(name, &format!("kubernetes.io/hostname={name}")).await;
    }
    // Each of these outlives its taint by an hour, so the budget's own status never shows the eviction.
    let timed = "tolerations: [{key: k, operator: Exists, effect: NoExecute, tolerationSeconds: 3600}]";
    let apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
                 [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}";
    cluster.deployment("web", 3, &format!("{{{timed}, {apart}}}")).await;
    cluster.budget("web", 1).await;
    cluster.with_kubelets(Duration::ZERO, cluster.await_ready_pods(3)).await;
    let allowed = async || {
        cluster.get("/apis/policy/v1/namespaces/default/poddisruptionbudgets/web").await["status"]["disruptionsAllowed"].take()
    };
    eventually("the budget", allowed, |allowed| *allowed == 1).await;
    let mut replica = cluster.replica(BINARY, &[]).await;
    cluster.declare("first", &ALL.replace("'*'", "a")).await;
    cluster.await_synced("first", 1).await;

    let second = ALL.replace("'*'", "b");
    let foreseen = plan_of(&cluster, "second", &second);
    cluster.declare("second", &second).await;
    let policy = cluster.await_reason("second", "RolloutRequired").await;
    assert_contains(policy.ready("message"), "Budget default/web allows 1 disruption, and would have 2.");
    assert_eq!(policy.0["status"]["hold"]["temporary"], true);
    assert_eq!(
        (&foreseen["held"][0]["message"], tainted(&cluster).await),
        (&json!(policy.ready("message")), 1)
    );

    cluster.budget("web", 2).await;
    eventually("the budget", allowed, |allowed| *allowed == 2).await;
    // It would be decided again within 30 s. A new leader does so at once.
    replica.controller.process.stop("TERM").await;
    let _replica = cluster.replica(BINARY, &[]).await;
    cluster.await_synced("second", 1).await;
}

#[tokio::test]
async fn nothing_is_evicted_before_it_is_in_the_ledger() {
    let (cluster, proxy, _controller) = start_proxied(&[]).await;
    cluster.kubectl(&["create", "serviceaccount", "default"]);
    populate(&cluster, 1).await;
    cluster.join("empty", "").await;
    let ledger = async || cluster.try_get("/api/v1/namespaces/default/configmaps/taintkeeper-ledger").await;
    eventually("the ledger", ledger, Result::is_ok).await.unwrap();

    proxy.fail("PUT /api/v1/namespaces/default/configmaps", Fault::Answer(403));
    cluster.declare("all", ALL).await;
    let policy = cluster.await_reason("all", "RolloutRequired").await;
    assert_contains(
        policy.ready("message"),
        "not allowed to get and update configmap default/taintkeeper-ledger",
    );
    assert_eq!(cluster.node("n-0").await.taints(), [""; 0]);
    proxy.heal();
    cluster.await_synced("all", 2).await;
    let stored = ledger().await.unwrap()["data"]["v1.json"].to_string();
    assert!(stored.contains("n-0") && !stored.contains("empty"), "{stored}");
}
