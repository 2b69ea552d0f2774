//! The routes by which a `NoExecute` could get round the hold, with the real scheduler, taint manager and disruption
//! controller.

use std::time::Duration;

use futures::{StreamExt, stream};
use testbed::{eventually, stays};

use crate::{commands::plan_of, *};

const ALL: &str = "{nodeNames: ['*'], taints: [{key: k, effect: NoExecute}]}";
const GROUP: &str = "{nodeSelector: {matchLabels: {group: web}}, taints: [{key: k, effect: NoExecute}]}";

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
async fn nodes_that_are_relabelled_one_by_one_add_up_across_leaders_and_policies() {
    let cluster = with_chart(WORKLOADS, &["admission.mode=off", "replicas=0", "hold.percent=40"]).await;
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
    let says = "would evict 10 pods on 10 nodes. Policies without a rollout take pods from 16 nodes, which is 11 over the limit \
                of 5. That includes 6 that lost pods in the last 10m. With all that those policies select, that is 100% of \
                the cluster's nodes (16 of 16), where the limit is 40%.";
    eventually("the hold", message, |message| message.contains(says)).await;
    keeps_its_pods(&cluster, 10).await;

    // One more node is over the limit too, whoever asks, and although the policy that took the pods is gone.
    cluster.delete_policy("web").await;
    cluster.install_chart("helm", &["admission.mode=off", "replicas=0", "hold.percent=40"]).await;
    let one = "{nodeNames: [n-15], taints: [{key: other, effect: NoExecute}]}";
    let foreseen = plan_of(&cluster, "one", one);
    cluster.declare("one", one).await;
    let policy = cluster.await_reason("one", "RolloutRequired").await;
    assert_contains(policy.ready("message"), "44% of the cluster's nodes (7 of 16)");
    assert_eq!(foreseen["held"][0]["message"], policy.ready("message"));

    // With a window of 0s, changes do not add up.
    replica.controller.process.stop("TERM").await;
    cluster.install_chart("helm", &["admission.mode=off", "replicas=0", "hold.window=0s"]).await;
    let _replica = cluster.replica(BINARY, &[]).await;
    cluster.declare("one", &one.replace("other", "edited")).await;
    keeps_its_pods(&cluster, 9).await;
}

#[tokio::test]
async fn so_do_nodes_that_are_relabelled_in_one_go_where_no_drain_slows_them() {
    let cluster = with_crd(WORKLOADS).await;
    populate(&cluster, 200).await;
    let controller = controller(&cluster, &["--hold-when-budget-breaks=false"]).await;
    cluster.declare("web", GROUP).await;
    cluster.await_reason("web", "NoNodesSelected").await;
    let mut pace = tokio::time::interval(Duration::from_secs(7) / 200);
    for i in 0..200 {
        pace.tick().await;
        cluster.label(&format!("n-{i}"), "group", Some("web")).await;
    }
    cluster.await_reason("web", "RolloutRequired").await;
    let all = async || {
        let held = controller.metric(r#"rollout_nodes{policy="web",phase="held"}"#).await;
        (cluster.policy("web").await.counts().1, held.unwrap_or_default() as i64)
    };
    let (synced, _) = eventually("every ruling", all, |(synced, held)| synced + held == 200).await;
    println!("{synced} of 200 nodes were tainted");
    assert!(synced <= 100 && tainted(&cluster).await as i64 == synced, "{synced}");
}

#[tokio::test]
async fn a_node_that_is_recreated_under_its_pods_waits_like_any_other() {
    let cluster = with_crd(WORKLOADS).await;
    cluster.join("db", "disk=ssd").await;
    cluster.deployment("db", 1, "nodeSelector: {disk: ssd}").await;
    cluster.budget("db", 0).await;
    populate(&cluster, 8).await;
    cluster.with_kubelets(Duration::ZERO, cluster.await_ready_pods(9)).await;
    cluster.join("spare", "disk=ssd").await;
    let _controller = controller(&cluster, &[]).await;
    cluster.declare("held", &ALL.replace("'*'", "'n-*'")).await;
    cluster.declare("drains", &ALL.replace("'*']", "db], rollout: {strategy: Drain}")).await;
    cluster.await_reason("held", "RolloutRequired").await;
    cluster.await_reason("drains", "EvictionRefused").await;

    // For a moment no node waits at all.
    cluster.kubectl(&["delete", "nodes", "--all"]);
    cluster.await_reason("held", "NoNodesSelected").await;
    cluster.join("spare", "disk=ssd").await;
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
