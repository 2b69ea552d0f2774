//! What people use taints for, with the real scheduler placing pods and the real taint manager evicting them.

use testbed::stays;

use crate::*;

async fn start() -> (SharedCluster, Controller) {
    let cluster = with_crd(Options { workloads: true, ..Options::default() }).await;
    let controller = controller(&cluster, &[]).await;
    (cluster, controller)
}

#[tokio::test]
async fn no_execute_on_an_eks_group_evicts_only_pods_without_the_toleration() {
    let (cluster, _controller) = start().await;
    cluster.join("front-1", "eks.amazonaws.com/nodegroup=frontend").await;
    cluster.pod("plain", "{}").await;
    cluster.pod("tolerant", "tolerations: [{key: frontend, value: 'true', effect: NoExecute}]").await;
    cluster.await_pod("plain", "front-1").await;
    cluster.await_pod("tolerant", "front-1").await;
    cluster.join("back-1", "eks.amazonaws.com/nodegroup=backend").await;

    cluster.apply(&read("examples/frontend.yaml"));
    cluster.await_pod("plain", "Gone").await;
    stays(1, "the tolerant pod", async || cluster.pod_place("tolerant").await).await;
    assert_eq!(cluster.pod_place("tolerant").await, "front-1");

    cluster.join("front-2", "eks.amazonaws.com/nodegroup=frontend").await;
    let node = cluster.await_taints("front-2", &["frontend=true:NoExecute"]).await;
    assert_eq!(node.label("node-role.kubernetes.io/frontend"), Some(""));
    assert!(node.0["spec"]["taints"].as_array().unwrap().last().unwrap()["timeAdded"].is_string());
    assert_eq!(cluster.node("back-1").await.taints(), [""; 0]);
    assert_contains(&cluster.kubectl(&["get", "node", "front-2"]), " frontend ");
}

#[tokio::test]
async fn no_schedule_holds_a_pod_until_the_policy_goes_and_a_cordon_is_left_alone() {
    let (cluster, _controller) = start().await;
    cluster.join("cordoned", "group=web").await;
    cluster.kubectl(&["cordon", "cordoned"]);
    cluster.await_taints("cordoned", &["node.kubernetes.io/unschedulable:NoSchedule"]).await;
    cluster.join("n1", "group=web").await;
    cluster.declare("web", WEB).await;
    cluster.await_synced("web", 2).await;
    cluster.pod("plain", "{}").await;
    cluster.pod("tolerant", "tolerations: [{key: web, operator: Exists}]").await;
    cluster.await_pod("tolerant", "n1").await;
    cluster.await_pod("plain", "Unschedulable").await;

    cluster.delete_policy("web").await;
    cluster.await_pod("plain", "n1").await;
    let cordoned = cluster.await_taints("cordoned", &["node.kubernetes.io/unschedulable:NoSchedule"]).await;
    assert_eq!(cordoned.0["spec"]["unschedulable"], true);

    cluster.join("control", "role=control").await;
    cluster.taint("control", "node-role.kubernetes.io/control-plane:NoSchedule").await;
    cluster.label("control", "node-role.kubernetes.io/control-plane", Some("")).await;
    cluster.pod("on-control", "nodeSelector: {role: control}").await;
    cluster.await_pod("on-control", "Unschedulable").await;
    cluster.apply(&read("examples/schedulable-control-plane.yaml"));
    cluster.await_pod("on-control", "control").await;
}

#[tokio::test]
async fn a_taint_and_a_label_dedicate_a_group() {
    let (cluster, _controller) = start().await;
    cluster.join("app-1", "eks.amazonaws.com/nodegroup=app-20240101").await;
    cluster.join("general-1", "eks.amazonaws.com/nodegroup=general").await;
    cluster.apply(&read("examples/dedicated.yaml"));
    cluster.await_synced("dedicated", 1).await;

    let asks = "nodeSelector: {kube/nodetype: app}";
    cluster
        .pod("app", &format!("{asks}\ntolerations: [{{key: dedicated, value: app, effect: NoSchedule}}]"))
        .await;
    cluster.pod("intruder", asks).await;
    cluster.pod("plain", "{}").await;
    cluster.await_pod("app", "app-1").await;
    cluster.await_pod("intruder", "Unschedulable").await;
    cluster.await_pod("plain", "general-1").await;
}

#[tokio::test]
async fn of_nine_nodes_some_are_labelled_by_pattern_and_one_is_tainted_by_name() {
    let (cluster, _controller) = start().await;
    for prefix in ["infra", "master", "worker"] {
        cluster.join_many(prefix, 3, "").await;
    }
    cluster.declare("infra", "{nodeNames: ['infra-*'], labels: {role: infra}}").await;
    cluster.declare("one", "{nodeNames: [infra-1], taints: [{key: reserved, effect: NoSchedule}]}").await;
    cluster.await_synced("infra", 3).await;
    cluster.await_synced("one", 1).await;

    let nodes = cluster.nodes().await;
    let names = |test: fn(&&testbed::NodeView) -> bool| {
        nodes.iter().filter(test).map(|node| node.name()).collect::<Vec<_>>()
    };
    assert_eq!(names(|node| node.label("role") == Some("infra")), ["infra-0", "infra-1", "infra-2"]);
    assert_eq!(names(|node| !node.taints().is_empty()), ["infra-1"]);
    for pod in ["a", "b", "c", "d", "e", "f"] {
        cluster.pod(pod, "nodeSelector: {role: infra}").await;
        let placed = |place: &String| place == "infra-0" || place == "infra-2";
        testbed::eventually("an untainted infra node", async || cluster.pod_place(pod).await, placed).await;
    }
}

#[tokio::test]
async fn one_key_carries_all_three_effects() {
    let (cluster, _controller) = start().await;
    cluster.join("n1", "").await;
    let tolerating = |effect| format!("tolerations: [{{key: k, operator: Exists, effect: '{effect}'}}]");
    cluster.pod("evicted", &tolerating("NoSchedule")).await;
    cluster.await_pod("evicted", "n1").await;

    let spec = |effects: &[&str]| {
        let taints: Vec<_> =
            effects.iter().map(|effect| format!("{{key: k, value: v, effect: {effect}}}")).collect();
        format!("{{nodeNames: [n1], taints: [{}]}}", taints.join(","))
    };
    cluster.declare("k", &spec(&["NoSchedule", "PreferNoSchedule", "NoExecute"])).await;
    cluster.await_taints("n1", &["k=v:NoSchedule", "k=v:PreferNoSchedule", "k=v:NoExecute"]).await;
    cluster.await_pod("evicted", "Gone").await;
    cluster.pod("partly", &tolerating("NoExecute")).await;
    cluster.pod("fully", &tolerating("")).await;
    cluster.await_pod("fully", "n1").await;
    cluster.await_pod("partly", "Unschedulable").await;

    cluster.declare("k", &spec(&["PreferNoSchedule", "NoExecute"])).await;
    cluster.await_taints("n1", &["k=v:PreferNoSchedule", "k=v:NoExecute"]).await;
    cluster.await_pod("partly", "n1").await;
}
