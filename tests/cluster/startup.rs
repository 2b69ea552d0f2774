//! Startup taints come exactly once, and go when their agent is ready.

use serde_json::json;
use testbed::{Fault, eventually, node_json};

use crate::{admission::admitting, *};

const STARTUP: &str = "{nodeNames: ['*'], startupTaints: [{key: agent, effect: NoSchedule}]}";
pub const UNTIL_AGENT: &str = "{nodeNames: ['gpu-*'], startupTaints: [{key: agent, effect: NoSchedule, until: {daemonSet: {namespace: default, name: agent}}}]}";
const TAINT: &str = "agent:NoSchedule";

pub async fn declare_agent(cluster: &Cluster) {
    cluster.apply(
        "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}, spec: {selector: {matchLabels: {app: agent}}, template: {
           metadata: {labels: {app: agent}}, spec: {tolerations: [{operator: Exists}], containers: [{name: a, image: a}]}}}}",
    );
}

#[tokio::test]
async fn a_startup_taint_that_its_agent_took_off_never_returns() {
    let (cluster, webhook) = admitting(best_admission(), &[]).await;
    cluster.join("running", "").await;
    cluster.declare("agent", STARTUP).await;
    cluster.await_admission("", 1).await;

    // In policy mode this agent finishes before any controller has seen its node.
    assert_eq!(cluster.join("quick", "").await.taints(), [TAINT]);
    cluster.taint("quick", "agent:NoSchedule-").await;
    let (mut leader, service) = match webhook {
        Some((replica, service)) => (replica, Some(service)),
        None => (cluster.replica(BINARY, &[]).await, None),
    };
    assert_eq!(cluster.join("usual", "").await.taints(), [TAINT]);
    cluster.await_synced("agent", 3).await;
    assert_eq!(cluster.node("usual").await.taints(), [TAINT]);
    cluster.taint("usual", "agent:NoSchedule-").await;
    for node in ["quick", "usual"] {
        cluster.await_node(node, "no record", |node| node.record().is_none()).await;
    }
    let settled = cluster.nodes().await;
    assert!(settled.iter().all(|node| node.taints().is_empty()));

    let follower = cluster.replica(BINARY, &[]).await;
    service.iter().for_each(|service| service.add(&follower.webhook));
    leader.controller.process.stop("TERM").await;
    cluster.declare("agent", &STARTUP.replace("key: agent", "key: agent, value: edited")).await;
    cluster.await_synced("agent", 3).await;
    cluster.delete_policy("agent").await;
    cluster.declare("renamed", STARTUP).await;
    cluster.await_synced("renamed", 3).await;
    assert_eq!(cluster.nodes().await, settled);

    cluster.delete("/api/v1/nodes/usual").await;
    assert_eq!(cluster.join("usual", "").await.taints(), [TAINT]);
}

#[tokio::test]
async fn a_node_condition_takes_off_a_taint_from_the_kubelets_flag_and_a_stuck_node_shows() {
    let cluster = with_crd(Options::default()).await;
    let controller = controller(&cluster, &["--stuck-after=2s"]).await;
    cluster
        .declare(
            "net",
            &STARTUP.replace("}]", ", until: {nodeCondition: {type: NetworkReady, status: 'True'}}}]"),
        )
        .await;
    let mut node = node_json("n1", "");
    node["spec"]["taints"] = json!([{"key": "agent", "effect": "NoSchedule"}]);
    cluster.try_register(&node).await.unwrap();
    cluster.report("n1", "NetworkReady", "False").await;

    let policy = cluster.await_reason("net", "StartupStuck").await;
    assert_eq!(
        policy.problems(),
        "n1 StartupStuck: startup taint agent:NoSchedule waits for node condition NetworkReady=True\n"
    );
    let stuck = r#"startup_stuck_nodes{policy="net",taint="agent:NoSchedule",waiting_for="node condition NetworkReady=True"}"#;
    assert_eq!(controller.metric(stuck).await, Some(1.0));

    cluster.report("n1", "NetworkReady", "True").await;
    cluster.await_taints("n1", &[]).await;
    controller.await_metric(stuck, None).await;
    cluster.report("n1", "NetworkReady", "False").await;
    unwritten_for(1, &cluster).await;
    assert_eq!(cluster.node_writes(), 1);
}

#[tokio::test]
async fn a_fault_in_watching_the_agents_pods_is_told_until_it_ends() {
    let (cluster, proxy, _controller) = start_proxied(&["--stuck-after=0s"]).await;
    declare_agent(&cluster).await;
    proxy.fail("GET /api/v1/namespaces/default/pods", Fault::Answer(403));
    cluster.join("gpu-0", "").await;
    cluster.taint("gpu-0", TAINT).await;
    cluster.declare("gpu", UNTIL_AGENT).await;
    let is_told =
        async || cluster.policy("gpu").await.problems().contains("not allowed to list and watch pods");
    eventually("the fault", is_told, |told| *told).await;

    // Good news from the DaemonSet's own watch says nothing of its pods.
    proxy.fail("GET /api/v1/namespaces/default/pods", Fault::Hold);
    cluster.kubectl(&["annotate", "daemonset", "agent", "a=b"]);
    cluster.join("gpu-1", "").await;
    eventually("a new status", async || cluster.policy("gpu").await.counts().0, |selected| *selected == 2)
        .await;
    assert!(is_told().await);
    proxy.heal();
    eventually("its end", is_told, |told| !told).await;
}

#[tokio::test]
async fn a_ready_pod_of_the_named_daemon_set_takes_the_taint_off_its_own_node() {
    let values = ["startupTaints.stuckAfter=0s"];
    let (cluster, webhook) = admitting(Options { workloads: true, ..best_admission() }, &values).await;
    let _replica = if webhook.is_none() { Some(cluster.replica(BINARY, &[]).await) } else { None };
    cluster.declare("gpu", UNTIL_AGENT).await;
    let born = async || cluster.rehearse(&node_json("gpu-9", "")).await.unwrap().taints();
    eventually("admission", born, |taints| *taints == [TAINT]).await;
    cluster.join_many("gpu", 2, "").await;
    let problem = async |text: &str| {
        eventually(text, async || cluster.policy("gpu").await.problems(), |all| all.contains(text)).await
    };
    assert_contains(
        &problem("not allowed to list and watch daemonsets").await,
        "waits for a Ready pod of DaemonSet default/agent",
    );

    let grant = render(
        "helm",
        &["--set=startupTaints.daemonSetNamespaces={default}", "--show-only=templates/rbac.yaml"],
    );
    cluster.apply(&grant.unwrap());
    problem("DaemonSet default/agent does not exist").await;
    declare_agent(&cluster).await;
    let pods =
        async || cluster.list("/api/v1/namespaces/default/pods?fieldSelector=spec.nodeName=gpu-0").await;
    let pod = eventually("the agent's pod", pods, |pods| pods.len() == 1).await.remove(0);

    // It has the DaemonSet's labels but another owner, so it does not count.
    let mut owner = pod["metadata"]["ownerReferences"].clone();
    owner[0] = json!({"apiVersion": "v1", "kind": "Node", "name": "gpu-1", "uid": cluster.node("gpu-1").await.0["metadata"]["uid"], "controller": true});
    let spec = json!({"nodeName": "gpu-1", "containers": [{"name": "a", "image": "a"}]});
    let lookalike = json!({"metadata": {"name": "lookalike", "labels": {"app": "agent"}, "ownerReferences": owner}, "spec": spec});
    cluster.create("/api/v1/namespaces/default/pods", &lookalike).await;
    assert_eq!(cluster.node("gpu-0").await.taints(), [TAINT]);
    for name in ["lookalike", pod["metadata"]["name"].as_str().unwrap()] {
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        cluster.patch(&format!("/api/v1/namespaces/default/pods/{name}/status"), &ready).await;
    }
    assert_eq!(cluster.await_taints("gpu-0", &[]).await.record(), None);
    assert_eq!(cluster.node("gpu-1").await.taints(), [TAINT]);
}
