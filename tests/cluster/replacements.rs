//! Where a drain's replacements go, and what a drain waits for, with the real scheduler.

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use testbed::{NodeView, SEAL, Version, eventually, is_ready, stays};

use crate::{
    commands::plan_of,
    drain::{drain, with_workloads},
    *,
};

const PODS: &str = "/api/v1/namespaces/default/pods";
const POD_DELAY: Duration = Duration::from_millis(200);

async fn ready_pods(cluster: &Cluster) -> usize {
    cluster.list(PODS).await.iter().filter(|pod| is_ready(pod)).count()
}

/// Its taints and labels would let any pod in.
async fn add_full_node(cluster: &Cluster) {
    let mut node = testbed::node_json("new-0", "");
    node["status"]["allocatable"]["pods"] = json!("0");
    cluster.try_register(&node).await.unwrap();
    cluster.await_node("new-0", "no taint", |node| node.0["spec"]["taints"].is_null()).await;
}

/// Runs `story` with kubelets, and shows `see` every version of every node meanwhile.
async fn watching_nodes(cluster: &Cluster, mut see: impl FnMut(NodeView), story: impl Future<Output = ()>) {
    tokio::select! {
        () = cluster.with_kubelets(POD_DELAY, story) => {}
        () = cluster.follow("/api/v1/nodes", |Version { object, .. }| see(NodeView(object))) => {}
    }
}

#[tokio::test]
async fn a_drain_stops_at_the_first_replacement_that_fits_nowhere_and_goes_on_once_one_does() {
    let cluster = with_workloads(3, 0).await;
    let story = async {
        cluster.deployment("web", 6, "{}").await;
        cluster.await_ready_pods(6).await;
        add_full_node(&cluster).await;
        let foreseen = plan_of(&cluster, "p", &drain("1"));
        assert_contains(foreseen["summary"].as_str().unwrap(), "at least 6 pods to evict");

        let first = controller(&cluster, &[]).await;
        cluster.declare("p", &drain("1")).await;
        let policy = cluster.await_reason("p", "ReplacementPending").await;
        let pods = cluster.list(PODS).await;
        let pending = pods.iter().find(|pod| pod["spec"]["nodeName"].is_null()).unwrap();
        let name = pending["metadata"]["name"].as_str().unwrap();
        assert_contains(policy.ready("message"), &format!("waits for pod default/{name}, which replaces"));
        assert_eq!(policy.0["status"]["drainedWorkloads"][0]["name"], "default/Deployment/web");

        drop(first);
        let _second = controller(&cluster, &[]).await;
        cluster.await_ready_pods(5).await;
        stays(2, "the Ready pods", async || ready_pods(&cluster).await).await;
        cluster.join("new-1", "").await;
        cluster.await_synced("p", 3).await;
        cluster.await_ready_pods(6).await;
    };
    cluster.with_kubelets(POD_DELAY, story).await;
}

#[tokio::test]
async fn no_further_node_is_closed_for_a_new_pending_pod_unless_the_policy_says_so() {
    let cluster = with_workloads(3, 0).await;
    let story = async {
        // One pod has no node even before the drain, which is not the drain's doing.
        let apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
                     [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}";
        cluster.deployment("web", 4, apart).await;
        cluster.await_ready_pods(3).await;
        add_full_node(&cluster).await;
        cluster.budget("web", 4).await;
        let _controller = controller(&cluster, &[]).await;

        // The group grows only after its first drain is over.
        cluster.declare("p", &drain("1").replace("old-*", "old-0")).await;
        cluster.await_synced("p", 1).await;
        cluster.declare("p", &drain("1")).await;
        let policy = cluster.await_reason("p", "ReplacementPending").await;
        assert_eq!(drain::progress(&policy), "1 waiting, 0 draining, 1 blocked, 2 remaining");
        assert_eq!(cluster.nodes_with(SEAL).await, [""; 0]);
        unwritten_for(2, &cluster).await;
        assert_eq!(ready_pods(&cluster).await, 2);

        cluster.declare("p", &drain("1, waitForReplacements: false")).await;
        cluster.await_synced("p", 3).await;
    };
    cluster.with_kubelets(POD_DELAY, story).await;
}

#[tokio::test]
async fn tightening_to_no_execute_opens_no_node_and_evicts_no_pod_twice() {
    let cluster = with_workloads(5, 0).await;
    let controller = controller(&cluster, &[]).await;
    cluster.declare("p", &drain("2").replace("NoExecute", "NoSchedule")).await;
    cluster.await_synced("p", 5).await;
    cluster.deployment("web", 10, "tolerations: [{key: k, value: v, effect: NoSchedule}]").await;
    cluster.with_kubelets(POD_DELAY, cluster.await_ready_pods(10)).await;
    for i in 0..5 {
        cluster.pod(&format!("outsider-{i}"), "nodeSelector: {outsiders: welcome}").await;
        cluster.label(&format!("old-{i}"), "outsiders", Some("welcome")).await;
    }
    cluster.join("new-0", "").await;
    cluster.await_node("new-0", "no taint", |node| node.0["spec"]["taints"].is_null()).await;

    let was_sealed = Cell::new(false);
    let see = |node: NodeView| {
        let has = |taint: &str| node.taints().contains(&taint.into());
        assert!(node.name() == "new-0" || has("k=v:NoSchedule") || has("k=v:NoExecute"), "{node:?} is open");
        was_sealed.set(was_sealed.get() || has(SEAL));
    };
    let story = async {
        cluster.declare("p", &drain("2")).await;
        cluster.await_synced("p", 5).await;
        cluster.await_ready_pods(10).await;
    };
    watching_nodes(&cluster, see, story).await;
    assert_eq!((controller.logged("evicted pod").len(), was_sealed.get()), (10, true));
    assert_eq!(cluster.placed_pods().await, 10, "no outsider has a node");
    let node = cluster.node("old-0").await;
    assert_eq!(
        (node.taints(), node.record()),
        (vec!["k=v:NoExecute".into()], Some("v4\ntaint k=v:NoExecute by p"))
    );
}

#[tokio::test]
async fn two_policies_on_one_group_close_one_node_between_them() {
    let cluster = with_workloads(3, 0).await;
    for i in 0..3 {
        for key in ["k", "l"] {
            let spec = json!({
                "nodeName": format!("old-{i}"),
                "containers": [{"name": "app", "image": "app"}],
                "tolerations": [{"key": key, "operator": "Exists"}],
            });
            cluster.create(PODS, &json!({"metadata": {"name": format!("{key}-{i}")}, "spec": spec})).await;
        }
    }
    let _controller = controller(&cluster, &[]).await;
    // With no kubelet its pod stays, so the node stays closed, even once the policy is paused.
    cluster.declare("p", &drain("1")).await;
    eventually("the eviction", async || drain::leaving_pods(&cluster).await, |pods| pods == "l-0").await;
    let other = drain("1").replace("key: k", "key: l");
    assert_eq!(plan_of(&cluster, "q", &other)["drains"][1]["sharesWith"], json!(["p"]));
    cluster.pause_policy("p", true).await;
    cluster.declare("q", &other).await;
    eventually("both drains", async || drain::leaving_pods(&cluster).await, |pods| pods == "k-0 l-0").await;

    let (mut closed, most_closed) = (BTreeMap::new(), Cell::new(0));
    let see = |node: NodeView| {
        closed.insert(node.name().to_owned(), node.taints().iter().any(|it| it.ends_with(":NoSchedule")));
        most_closed.set(most_closed.get().max(closed.values().filter(|closed| **closed).count()));
    };
    let story = async {
        let message = async || cluster.policy("q").await.ready("message").to_owned();
        eventually("status", message, |text| text.contains("policy p has closed node old-0")).await;
        cluster.pause_policy("p", false).await;
        cluster.await_synced("p", 3).await;
        cluster.await_synced("q", 3).await;
    };
    watching_nodes(&cluster, see, story).await;
    assert_eq!(most_closed.get(), 1);
}

#[tokio::test]
async fn a_node_waits_unclosed_for_protected_pods_and_for_those_that_no_taint_keeps_off() {
    let cluster = with_workloads(6, 0).await;
    let on = |node: usize| format!("nodeSelector: {{kubernetes.io/hostname: old-{node}}}");
    let story = async {
        cluster.pod("bare", "{nodeName: old-0, volumes: [{name: v, emptyDir: {}}]}").await;
        cluster.pod("neighbour", "nodeName: old-3").await;
        cluster.deployment("karpenter", 1, &on(1)).await;
        cluster.deployment("autoscaler", 1, &on(2)).await;
        let blanket = format!("{{{}, tolerations: [{{operator: Exists, effect: NoSchedule}}]}}", on(3));
        cluster.deployment("blanket", 1, &blanket).await;
        cluster.deployment("pinned", 1, "nodeName: old-4").await;
        cluster.deployment("plain", 1, &on(5)).await;
        cluster.await_ready_pods(7).await;
        cluster.kubectl(&["annotate", "pods", "-l=app=karpenter", "karpenter.sh/do-not-disrupt=true"]);
        let unsafe_to_evict = "cluster-autoscaler.kubernetes.io/safe-to-evict=false";
        cluster.kubectl(&["annotate", "pods", "-l=app=autoscaler", unsafe_to_evict]);

        let protecting = drain("6, protectPods: true, waitForReplacements: false");
        let foreseen = plan_of(&cluster, "p", &protecting);
        let fate = |it: &Value| format!("{} {} {}", it["node"], it["how"], it["marks"]).replace('"', "");
        let mut fates: Vec<String> = foreseen["evictions"].as_array().unwrap().iter().map(fate).collect();
        fates.sort();
        let expected = [
            "old-0 blocked [no controller,local data]",
            "old-1 blocked [karpenter.sh/do-not-disrupt]",
            &format!("old-2 blocked [{unsafe_to_evict}]"),
            "old-3 blocked []",
            "old-3 blocked [no controller]",
            "old-4 blocked []",
            "old-5 drain []",
        ];
        assert_eq!(fates, expected);

        let controller = controller(&cluster, &[]).await;
        let await_blocked = async |nodes: usize| {
            let policy = async || cluster.policy("a").await;
            let is_settled = |it: &testbed::PolicyView| {
                it.problems().lines().count() == nodes && it.counts() == (6, 6 - nodes as i64)
            };
            eventually("the blocked nodes", policy, is_settled).await.problems()
        };
        cluster.declare("p", &protecting).await;
        // This one sorts first and so does the draining, but may not undo the other's protection.
        cluster.declare("a", &drain("6, protectPods: false, waitForReplacements: false")).await;
        let problems = await_blocked(5).await;
        assert_contains(&problems, "old-0 EvictionRefused: pod default/bare has no controller");
        assert_contains(
            &problems,
            "could come back to the closed node, since it tolerates every NoSchedule taint",
        );
        assert_contains(&problems, "since its template has a nodeName");
        assert_eq!(controller.logged("evicted pod").len(), 1);

        for policy in ["p", "a"] {
            cluster.declare(policy, &drain("6, protectPods: false, waitForReplacements: false")).await;
        }
        await_blocked(2).await;
        assert_eq!(cluster.pod_place("neighbour").await, "old-3");
        assert_eq!(cluster.node("old-3").await.taints(), ["k=v:PreferNoSchedule"]);
    };
    cluster.with_kubelets(POD_DELAY, story).await;
}

#[tokio::test]
async fn a_drain_neither_chases_pods_between_blocked_nodes_nor_goes_on_without_replacements() {
    let cluster = with_workloads(2, 0).await;
    let story = async {
        for node in ["old-0", "old-1"] {
            cluster.label(node, node, Some("yes")).await;
            cluster.deployment(node, 1, &format!("nodeSelector: {{{node}: 'yes'}}")).await;
            cluster.budget(node, 0).await;
        }
        cluster.deployment("web", 4, "{}").await;
        cluster.await_ready_pods(6).await;
        cluster.join("new-0", "old-0=yes,old-1=yes").await;
        cluster.await_node("new-0", "no taint", |node| node.0["spec"]["taints"].is_null()).await;
        let controller = controller(&cluster, &[]).await;
        cluster.declare("p", &drain("1")).await;
        let problems = async || cluster.policy("p").await.problems();
        eventually("both nodes to be blocked", problems, |text| text.lines().count() == 2).await;
        cluster.await_nodes_with(SEAL, &["old-0"]).await;
        stays(1, "the evictions", async || controller.logged("evicted pod")).await;
        assert_eq!(controller.logged("evicted pod"), [""; 0]);

        // Now nothing blocks, but no new pod is admitted.
        cluster.kubectl(&["label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted"]);
        cluster.kubectl(&["delete", "deployments", "old-0", "old-1"]);
        let policy = cluster.await_reason("p", "ReplacementPending").await;
        assert_contains(policy.ready("message"), "waits for Deployment default/web, which has not created 1");
        eventually("no stale problem", problems, |text| text.lines().count() == 1).await;
        assert_eq!(ready_pods(&cluster).await, 3);
    };
    cluster.with_kubelets(POD_DELAY, story).await;
}
