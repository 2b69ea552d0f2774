//! What people ask of a tool that taints by a node's state, with the chart, the scheduler and the controller manager.
//!
//! The stories share one control plane, since starting one takes longer than any of them. Each has nodes of its own.

use serde_json::json;
use testbed::{NodeView, eventually, node_json, stays};

use crate::{admission::admitting, *};

const AGENTS: &str = "kube-system";

#[tokio::test]
async fn taints_follow_nodes_as_people_ask_them_to() {
    let values = ["startupTaints.daemonSetNamespaces={kube-system}"];
    let (cluster, webhook) = admitting(Options { workloads: true, ..best_admission() }, &values).await;
    let _replica = if webhook.is_none() { Some(cluster.replica(BINARY, &[]).await) } else { None };
    // This one runs a program, which would hold up the others.
    a_new_pools_nodes_show_their_role_with_no_new_policy(&cluster).await;
    tokio::join!(
        a_condition_turns_bad_recovers_and_relapses(&cluster),
        a_missing_condition_taints_nothing(&cluster),
        one_bad_signal_stops_at_the_ceiling_and_says_how_many_wait(&cluster),
        a_rebooted_node_is_closed_until_its_agent_is_ready(&cluster),
        an_agent_that_is_ready_for_one_second_leaves_the_taint_on(&cluster),
        a_windows_node_does_not_wait_for_a_linux_daemon_set(&cluster),
        the_taint_waits_for_the_gpu_and_not_for_its_plugin(&cluster),
        pods_prefer_the_nodes_that_await_no_upgrade(&cluster),
        a_drain_waits_for_a_pod_that_is_not_to_be_evicted(&cluster),
    );
}

/// Declares a policy for the nodes with `story=NAME`.
async fn declare(cluster: &Cluster, story: &str, rest: &str) {
    cluster.declare(story, &format!("{{nodeSelector: {{matchLabels: {{story: {story}}}}}, {rest}}}")).await;
}

async fn agent(cluster: &Cluster, story: &str, selector: &str) {
    let pod =
        format!("{{nodeSelector: {{story: {story}, {selector}}}, tolerations: [{{operator: Exists}}]}}");
    cluster.daemon_set(AGENTS, story, &pod).await;
}

async fn agent_pod_on(cluster: &Cluster, node: &str) -> String {
    let pods = async || {
        cluster.list(&format!("/api/v1/namespaces/{AGENTS}/pods?fieldSelector=spec.nodeName={node}")).await
    };
    eventually("the agent's pod", pods, |pods| pods.len() == 1).await[0]["metadata"]["name"]
        .as_str()
        .unwrap()
        .into()
}

async fn keeps(seconds: u64, cluster: &Cluster, node: &str, taints: &[&str]) {
    assert_eq!(cluster.node(node).await.taints(), taints, "on {node}");
    stays(seconds, node, async || cluster.node(node).await.taints()).await;
}

async fn a_condition_turns_bad_recovers_and_relapses(cluster: &Cluster) {
    const TAINT: &str = "example.com/kernel-deadlock:NoSchedule";
    cluster.join("relapse", "story=relapse").await;
    let example = &documents(&read("examples/node-problem-detector.yaml"))[0]["spec"];
    declare(cluster, "relapse", &format!("conditionalTaints: {}", example["conditionalTaints"])).await;
    cluster.await_synced("relapse", 1).await;

    // The example waits for minutes, so the rest of the story has shorter times.
    cluster.transition("relapse", "KernelDeadlock", "True").await;
    keeps(2, cluster, "relapse", &[]).await;
    let rule = "key: example.com/kernel-deadlock, effect: NoSchedule, after: 2s, clearAfter: 2s, \
                when: {nodeCondition: {type: KernelDeadlock, status: 'True'}}";
    declare(cluster, "relapse", &format!("conditionalTaints: [{{{rule}}}]")).await;
    cluster.await_taints("relapse", &[TAINT]).await;
    for (status, taints) in [("False", &[][..]), ("True", &[TAINT])] {
        let began = std::time::Instant::now();
        cluster.transition("relapse", "KernelDeadlock", status).await;
        cluster.await_taints("relapse", taints).await;
        // A transition's time is rounded down to the second.
        assert!(began.elapsed().as_secs() >= 1, "the delay was cut short");
    }
}

async fn a_missing_condition_taints_nothing(cluster: &Cluster) {
    cluster.join_many("unreported", 2, "story=unreported").await;
    let rule = "key: unreported, effect: NoSchedule, maxNodes: 100%, unless: {nodeCondition: {type: CniReady, status: 'True'}}";
    declare(cluster, "unreported", &format!("conditionalTaints: [{{{rule}}}]")).await;
    cluster.await_synced("unreported", 2).await;
    cluster.transition("unreported-1", "CniReady", "False").await;
    cluster.await_nodes_with("unreported", &["unreported-1"]).await;
    keeps(1, cluster, "unreported-0", &[]).await;
}

async fn one_bad_signal_stops_at_the_ceiling_and_says_how_many_wait(cluster: &Cluster) {
    let nodes = cluster.join_many("storm", 20, "story=storm").await;
    let rule =
        "key: storm, effect: NoSchedule, maxNodes: 20%, when: {nodeCondition: {type: Bad, status: 'True'}}";
    declare(cluster, "storm", &format!("conditionalTaints: [{{{rule}}}]")).await;
    cluster.await_synced("storm", 20).await;
    for node in &nodes[..16] {
        cluster.transition(node.name(), "Bad", "True").await;
    }
    let is_counted = |it: &testbed::PolicyView| {
        it.ready("message").contains("is on 4 nodes (maxNodes: 4), with 12 waiting")
    };
    let policy = eventually("the ceiling", async || cluster.policy("storm").await, is_counted).await;
    assert_eq!([policy.ready("status"), policy.ready("reason")], ["True", "AtLimit"]);
    assert_eq!(cluster.nodes_with("storm").await, ["storm-0", "storm-1", "storm-2", "storm-3"]);

    cluster.transition("storm-0", "Bad", "False").await;
    let is_passed_on = |found: &Vec<String>| found.len() == 4 && found[0] != "storm-0";
    eventually("the next node", async || cluster.nodes_with("storm").await, is_passed_on).await;
}

async fn a_rebooted_node_is_closed_until_its_agent_is_ready(cluster: &Cluster) {
    agent(cluster, "reboot", "").await;
    let rule =
        "key: no-agent, effect: NoSchedule, unless: {daemonSet: {namespace: kube-system, name: reboot}}";
    declare(cluster, "reboot", &format!("conditionalTaints: [{{{rule}}}]")).await;
    cluster.await_admission("story=reboot", 1).await;
    assert_eq!(
        cluster.join("reboot", "story=reboot").await.record(),
        Some("v4\nstartup no-agent:NoSchedule by reboot")
    );
    let pod = agent_pod_on(cluster, "reboot").await;
    cluster.set_ready(AGENTS, &pod, true).await;
    cluster.await_taints("reboot", &[]).await;

    cluster.set_ready(AGENTS, &pod, false).await;
    let closed = cluster.await_taints("reboot", &["no-agent:NoSchedule"]).await;
    assert_eq!(closed.record(), Some("v4\ntaint no-agent:NoSchedule by reboot"));
    cluster.pod("after-reboot", "nodeSelector: {story: reboot}").await;
    cluster.await_pod("after-reboot", "Unschedulable").await;
    cluster.set_ready(AGENTS, &pod, true).await;
    cluster.await_pod("after-reboot", "reboot").await;
}

async fn an_agent_that_is_ready_for_one_second_leaves_the_taint_on(cluster: &Cluster) {
    agent(cluster, "blink", "").await;
    let taint = "key: blink, effect: NoSchedule, settle: 6s, until: {daemonSet: {namespace: kube-system, name: blink}}";
    declare(cluster, "blink", &format!("startupTaints: [{{{taint}}}]")).await;
    cluster.await_admission("story=blink", 1).await;
    cluster.join("blink", "story=blink").await;
    let pod = agent_pod_on(cluster, "blink").await;
    cluster.set_ready(AGENTS, &pod, true).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    cluster.set_ready(AGENTS, &pod, false).await;
    keeps(6, cluster, "blink", &["blink:NoSchedule"]).await;
    cluster.set_ready(AGENTS, &pod, true).await;
    cluster.await_taints("blink", &[]).await;
}

async fn a_windows_node_does_not_wait_for_a_linux_daemon_set(cluster: &Cluster) {
    agent(cluster, "mixed", "kubernetes.io/os: linux").await;
    let taint = "key: mixed, effect: NoSchedule, until: {daemonSet: {namespace: kube-system, name: mixed}}";
    declare(cluster, "mixed", &format!("startupTaints: [{{{taint}}}]")).await;
    cluster.await_admission("story=mixed", 1).await;
    for os in ["linux", "windows"] {
        let born = cluster.join(os, &format!("story=mixed,kubernetes.io/os={os}")).await;
        assert_eq!(born.taints(), ["mixed:NoSchedule"]);
    }
    cluster.await_nodes_with("mixed", &["linux"]).await;
}

async fn the_taint_waits_for_the_gpu_and_not_for_its_plugin(cluster: &Cluster) {
    agent(cluster, "gpu", "").await;
    let taint = "key: no-gpu, effect: NoSchedule, until: {allocatable: nvidia.com/gpu}";
    let timed = "key: timed, effect: NoSchedule, until: {allocatable: example.com/never}, timeout: 2s";
    declare(cluster, "gpu", &format!("startupTaints: [{{{taint}}}, {{{timed}}}]")).await;
    cluster.await_admission("story=gpu", 2).await;
    cluster.join("gpu", "story=gpu").await;
    cluster.set_ready(AGENTS, &agent_pod_on(cluster, "gpu").await, true).await;
    let gpus =
        |count: &str| json!({"capacity": {"nvidia.com/gpu": "8"}, "allocatable": {"nvidia.com/gpu": count}});
    cluster.patch_status("gpu", &gpus("0")).await;
    cluster.await_taints("gpu", &["no-gpu:NoSchedule"]).await;
    keeps(1, cluster, "gpu", &["no-gpu:NoSchedule"]).await;
    let events = async || {
        cluster
            .list("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name=gpu,type=Warning")
            .await
    };
    eventually("a warning of the timeout", events, |all| {
        json!(all).to_string().contains("its timeout has passed")
    })
    .await;
    cluster.patch_status("gpu", &gpus("8")).await;
    cluster.await_taints("gpu", &[]).await;
}

async fn pods_prefer_the_nodes_that_await_no_upgrade(cluster: &Cluster) {
    for (name, version) in
        [("old-0", "v1.32.9-eks-113cf36"), ("old-1", "v1.9.0"), ("upgraded", "v1.33.0-eks-802817d")]
    {
        let mut node = node_json(name, "story=upgrade");
        node["status"]["nodeInfo"] = json!({"kubeletVersion": version});
        cluster.try_register(&node).await.unwrap();
    }
    let rule = "key: outdated, effect: PreferNoSchedule, maxNodes: 100%, when: {kubeletOlderThan: '1.33'}";
    declare(cluster, "upgrade", &format!("conditionalTaints: [{{{rule}}}]")).await;
    cluster.await_nodes_with("outdated", &["old-0", "old-1"]).await;
    cluster.await_node("upgraded", "no taint at all", |node| node.0["spec"]["taints"].is_null()).await;
    cluster.await_synced("upgrade", 3).await;
    for pod in ["choosy-0", "choosy-1", "choosy-2", "choosy-3"] {
        cluster.pod(pod, "nodeSelector: {story: upgrade}").await;
        cluster.await_pod(pod, "upgraded").await;
    }
}

async fn a_drain_waits_for_a_pod_that_is_not_to_be_evicted(cluster: &Cluster) {
    cluster.join("busy", "story=busy").await;
    let pod = json!({
        "metadata": {"name": "precious", "annotations": {"karpenter.sh/do-not-disrupt": "true"}},
        "spec": {"nodeName": "busy", "terminationGracePeriodSeconds": 0, "containers": [{"name": "a", "image": "a"}]},
    });
    eventually(
        "the pod",
        async || cluster.send(None, "POST", "/api/v1/namespaces/default/pods", &pod).await,
        Result::is_ok,
    )
    .await
    .unwrap();
    let rule = "key: busy, effect: NoExecute, after: 0s, when: {nodeCondition: {type: Bad, status: 'True'}}";
    declare(
        cluster,
        "busy",
        &format!("rollout: {{strategy: Drain, protectPods: true}}, conditionalTaints: [{{{rule}}}]"),
    )
    .await;
    cluster.transition("busy", "Bad", "True").await;
    assert_contains(&cluster.await_reason("busy", "EvictionRefused").await.problems(), "do-not-disrupt");
    assert_eq!(cluster.pod_place("precious").await, "busy");

    cluster.delete("/api/v1/namespaces/default/pods/precious").await;
    cluster.await_taints("busy", &["busy:NoExecute"]).await;
    cluster.transition("busy", "Bad", "False").await;
    assert_eq!(cluster.await_taints("busy", &[]).await.record(), None);
}

async fn a_new_pools_nodes_show_their_role_with_no_new_policy(cluster: &Cluster) {
    cluster.apply(&read("examples/pool-roles.yaml"));
    cluster.await_reason("pool-roles", "NoNodesSelected").await;
    cluster.join("pooled", "karpenter.sh/nodepool=pool-31").await;
    let has_role = |node: &NodeView| node.label("node-role.kubernetes.io/pool-31").is_some();
    cluster.await_node("pooled", "its role", has_role).await;
    assert_contains(&cluster.kubectl(&["get", "node", "pooled"]), " pool-31 ");

    let impostor = cluster.join("impostor", "eks.amazonaws.com/nodegroup=control-plane").await;
    assert_contains(
        &cluster.await_reason("pool-roles", "RoleSkipped").await.problems(),
        "impostor RoleSkipped",
    );
    assert_eq!(cluster.node("impostor").await.0["metadata"]["labels"], impostor.0["metadata"]["labels"]);
}
