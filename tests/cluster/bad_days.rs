//! An API server that is overloaded, an etcd that is restored, and agents that are kept off their nodes.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use serde_json::{Value, json};
use testbed::{Fault, SEAL, eventually, is_ready};

use crate::{
    commands::{feed, file, run},
    drain::{add_pod, drain, leaving_pods},
    *,
};

const PODS: &str = "/api/v1/namespaces/default/pods";

fn shortest_gap(arrivals: &[std::time::Instant]) -> Duration {
    arrivals.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_brake_works_on_an_overloaded_api_server() {
    let (cluster, _controller) = start().await;
    tainted_node(&cluster).await;
    let proxy = Proxy::start(&cluster, cluster.kubeconfig()).await;
    for (line, request) in
        [("pause --all", "PATCH /apis/apiextensions"), ("pause web --lift --yes", "PATCH /api/v1/nodes")]
    {
        // The proxy asks its rule once more for each response that it passes on.
        let asked = AtomicUsize::new(0);
        proxy.inject(move |it| {
            (it.starts_with(request) && asked.fetch_add(1, Ordering::Relaxed) < 2)
                .then_some(Fault::Answer(429))
        });
        let outcome = run(&cluster, &format!("{line} --kubeconfig={}", proxy.kubeconfig.display()));
        assert_eq!((outcome.code, &*outcome.err), (0, ""), "{outcome}");
        assert!(shortest_gap(&proxy.arrivals(|it| it.starts_with(request))[..3]) >= Duration::from_secs(2));
    }
    assert_eq!(cluster.node("n1").await.taints(), [""; 0]);
}

#[tokio::test]
async fn a_drain_takes_an_overloaded_api_server_for_no_budget() {
    let (cluster, proxy, controller) = start_proxied(&[]).await;
    cluster.kubectl(&["create", "serviceaccount", "default"]);
    cluster.join("old-0", "").await;
    add_pod(&cluster, "a", "old-0").await;
    proxy.inject(|request| request.contains("/eviction").then_some(Fault::Answer(429)));
    cluster.declare("p", &drain("1")).await;
    assert_contains(cluster.await_reason("p", "WriteFailed").await.ready("message"), "is overloaded");
    let tries =
        eventually("a second try", async || proxy.arrivals(|it| it.contains("/eviction")), |it| it.len() > 1)
            .await;
    assert!(shortest_gap(&tries) >= Duration::from_secs(2));
    assert_eq!((cluster.nodes_with(SEAL).await, controller.logged("cannot be evicted")), (vec![], vec![]));
    proxy.heal();
    eventually("the eviction", async || leaving_pods(&cluster).await, |pods| pods == "a").await;
}

#[tokio::test]
async fn after_a_restore_of_etcd_it_ends_on_what_the_cluster_declares_now() {
    let mut cluster = Cluster::start().await;
    cluster.install_crd().await;
    let valued = |value: &str| WEB.replace("value: a", &format!("value: {value}"));
    cluster.join("n1", "group=web").await;
    cluster.declare("web", WEB).await;
    cluster.back_up_etcd().await;
    let controller = controller(&cluster, &["--leader-elect"]).await;

    for (round, bump) in [0, 1000].into_iter().enumerate() {
        cluster.declare("web", &valued("lost")).await;
        cluster.await_taints("n1", &["web=lost:NoSchedule"]).await;
        for i in 0..200 {
            cluster.annotate("n1", "revision", Some(&i.to_string())).await;
        }
        cluster.restore_etcd(bump).await;
        // The policy gets the generation that the lost edit had.
        cluster.declare("web", &valued("now")).await;
        cluster.join("joins", "group=web").await;
        cluster.await_nodes_with("web=now:NoSchedule", &["joins", "n1"]).await;
        cluster.await_synced("web", 2).await;
        cluster.taint("n1", "web:NoSchedule-").await;
        cluster.await_taints("n1", &["web=now:NoSchedule"]).await;
        assert!(controller.logged("has gone back to an earlier state").len() > round);
    }
}

async fn agents_on_old_node(cluster: &Cluster) -> Vec<Value> {
    let mut pods =
        cluster.list(&format!("{PODS}?labelSelector=agent&fieldSelector=spec.nodeName%3Dold-0")).await;
    pods.retain(is_ready);
    pods
}

/// A node with an agent that tolerates just the policy's taint, and the controller with the chart's rights.
async fn with_agent() -> (SharedCluster, testbed::Replica) {
    let cluster = with_chart(WORKLOADS, &["admission.mode=off", "replicas=0"]).await;
    cluster.join("old-0", "").await;
    cluster.daemon_set("default", "logs", "tolerations: [{key: k, value: v, effect: NoExecute}]").await;
    let replica = cluster.replica(BINARY, &[]).await;
    (cluster, replica)
}

async fn delete_agent(cluster: &Cluster) {
    let agent = agents_on_old_node(cluster).await[0]["metadata"]["name"].take();
    cluster.delete(&format!("{PODS}/{}?gracePeriodSeconds=0", agent.as_str().unwrap())).await;
}

#[tokio::test]
async fn a_node_that_waits_for_a_replacement_gets_its_agent_back() {
    let (cluster, _replica) = with_agent().await;
    let story = async {
        cluster.deployment("big", 2, "resources: {requests: {cpu: '3'}}").await;
        cluster.await_ready_pods(3).await;
        cluster.join("full", "").await;
        cluster.patch_status("full", &json!({"allocatable": {"cpu": "1"}})).await;
        cluster.declare("p", &drain("1")).await;
        cluster.await_reason("p", "ReplacementPending").await;
        assert_eq!(cluster.nodes_with(SEAL).await, ["old-0"]);

        delete_agent(&cluster).await;
        eventually("the agent", async || agents_on_old_node(&cluster).await.len(), |agents| *agents == 1)
            .await;
        let told = async || cluster.policy("p").await.problems();
        eventually("the cause", told, |it| {
            it.contains("it is opened for a while, because DaemonSet default/logs")
        })
        .await;
    };
    cluster.with_kubelets(Duration::ZERO, story).await;
}

#[tokio::test]
async fn a_node_that_waits_for_a_job_stays_closed_and_its_missing_agent_is_named() {
    let (cluster, _replica) = with_agent().await;
    let story = async {
        cluster.job("batch", "{}").await;
        cluster.await_ready_pods(2).await;
        cluster.join("new-0", "").await;
        cluster.declare("p", &drain("1")).await;
        cluster.await_nodes_with(SEAL, &["old-0"]).await;
        delete_agent(&cluster).await;
        cluster.await_reason("p", "Waiting").await;
    };
    cluster.with_kubelets(Duration::ZERO, story).await;
    let status = run(&cluster, "status");
    assert_contains(&status.out, "DaemonSet default/logs has no pod there, since it lacks the toleration");
    assert_contains(&status.out, SEAL.trim_end_matches(":NoSchedule"));
    assert_eq!((status.code, cluster.nodes_with(SEAL).await), (1, vec!["old-0".into()]));
}

#[tokio::test]
async fn a_taint_that_keeps_an_awaited_agent_out_is_named_beforehand_and_afterwards() {
    let (cluster, _controller) = start().await;
    let spec = |name: &str| {
        let until = format!("until: {{daemonSet: {{namespace: default, name: {name}}}}}");
        format!("{{nodeNames: ['*'], startupTaints: [{{key: {name}, effect: NoSchedule, {until}}}]}}")
    };
    let tolerate = async |name, keys: &[&str]| {
        let tolerations: Value = keys.iter().map(|key| json!({"key": key, "operator": "Exists"})).collect();
        cluster.daemon_set("default", name, &json!({"tolerations": tolerations}).to_string()).await;
    };
    let plan = || {
        feed(&cluster, "plan -f - --fail-on warnings", &file(&[("cni", &spec("cni")), ("csi", &spec("csi"))]))
    };
    tolerate("cni", &["cni"]).await;
    tolerate("csi", &["csi"]).await;
    cluster.join("running", "").await;
    let foreseen = plan();
    assert_eq!(foreseen.code, 1);
    assert_contains(
        &foreseen.out,
        "waits for DaemonSet default/cni, which taint csi:NoSchedule keeps off the node",
    );

    let mut node = testbed::node_json("new", "");
    node["spec"]["taints"] = ["cni", "csi"].map(|key| json!({"key": key, "effect": "NoSchedule"})).into();
    cluster.try_register(&node).await.unwrap();
    for name in ["cni", "csi"] {
        cluster.declare(name, &spec(name)).await;
    }
    assert!(cluster.await_reason("csi", "AgentKeptOut").await.condition("Stalled").is_some());
    let status = run(&cluster, "status");
    assert_eq!(status.code, 1);
    assert_contains(
        &status.out,
        "waits for DaemonSet default/csi, which taint cni:NoSchedule keeps off the node",
    );

    // One agent may wait for the other.
    tolerate("cni", &["cni", "csi"]).await;
    cluster.await_synced("csi", 2).await;
    assert!(!plan().out.contains("on a new node"));
    cluster.taint("new", "theirs=x:NoSchedule").await;
    assert_contains(
        &cluster.await_reason("cni", "AgentKeptOut").await.problems(),
        "which taint theirs=x:NoSchedule keeps",
    );
}
