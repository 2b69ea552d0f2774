//! The rules of managed clusters, played on a real API server. `late_label` has kOps's, and `refusals` AKS's.

use serde_json::json;
use testbed::{eventually, node_json};

use crate::{admission::admitting, *};

const PODS: &str = "/api/v1/namespaces/taintkeeper/pods";

/// The node of each of the chart's pods, or `Unschedulable` or `Pending`.
async fn places(cluster: &Cluster) -> Vec<String> {
    let mut pods = cluster.list(PODS).await;
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    let place = |pod: &serde_json::Value| {
        let verdict = pod["status"]["conditions"][0]["reason"].as_str();
        pod["spec"]["nodeName"].as_str().or(verdict).unwrap_or("Pending").to_owned()
    };
    pods.iter().map(place).collect()
}

#[tokio::test]
async fn the_default_install_starts_its_pods_on_gke_and_keeps_them_off_virtual_nodes() {
    let gke = Options { workloads: true, critical_pods_need_quota: true, ..Options::default() };
    let cluster = with_chart(gke, &["resourceQuota.enabled=false"]).await;
    let events = async || cluster.kubectl(&["get", "events", "--namespace=taintkeeper"]);
    eventually("GKE's refusal", events, |events| events.contains("insufficient quota to match these scopes"))
        .await;
    assert_eq!(places(&cluster).await, [""; 0]);

    cluster.join("fargate", "kubernetes.io/os=linux,eks.amazonaws.com/compute-type=fargate").await;
    cluster.join("virtual", "kubernetes.io/os=linux,type=virtual-kubelet").await;
    let chart = repository("charts/taintkeeper");
    cluster.run(
        "helm",
        &[
            "upgrade",
            "taintkeeper",
            chart.to_str().unwrap(),
            "-n=taintkeeper",
            "--reuse-values",
            "--set=resourceQuota.enabled=true",
        ],
    );
    eventually("two pods with no place", async || places(&cluster).await, |all| *all == ["Unschedulable"; 2])
        .await;
    cluster.join("real", "kubernetes.io/os=linux").await;
    eventually("two placed pods", async || places(&cluster).await, |all| *all == ["real"; 2]).await;
}

/// An EKS group update cordons a node and evicts its pods, and fails if they come back.
#[tokio::test]
async fn with_its_own_tolerations_an_evicted_pod_does_not_return_to_a_cordoned_node() {
    let cluster = SharedCluster::take(Options { workloads: true, ..Options::default() }).await;
    cluster.join("old", "kubernetes.io/os=linux").await;
    cluster.install_chart("helm", &["replicas=1", "tolerations[0].key=CriticalAddonsOnly"]).await;
    eventually("the pod", async || places(&cluster).await, |all| *all == ["old"]).await;
    cluster.kubectl(&["cordon", "old"]);
    cluster.await_taints("old", &["node.kubernetes.io/unschedulable:NoSchedule"]).await;
    cluster.kubectl(&["delete", "pods", "--all", "--namespace=taintkeeper", "--wait=false"]);
    eventually("a pod that waits", async || places(&cluster).await, |all| *all == ["Unschedulable"]).await;
}

/// A private GKE cluster's control plane reaches only a few ports.
#[tokio::test]
async fn a_webhook_that_joining_nodes_never_reach_is_noticed() {
    let cluster = with_chart(Options::default(), &["admission.mode=webhook"]).await;
    cluster.join("before", "group=web").await;
    cluster.declare("web", WEB).await;
    let (first, second) = (cluster.replica(BINARY, &[]).await, cluster.replica(BINARY, &[]).await);
    let missed = "admission_missed_nodes_total";
    cluster.join("unselected", "").await;
    cluster.label("unselected", "group", Some("web")).await;
    cluster.await_synced("web", 2).await;
    assert_eq!(first.metric(missed).await, Some(0.0));

    cluster.join_many("missed", 2, "group=web").await;
    first.await_metric(missed, Some(2.0)).await;
    assert_eq!(first.logged("did not reach the webhook").len(), 1);

    // A replica that gets no request itself must not take that for a fault.
    let _service = cluster.webhook_service(&[&second]).await;
    cluster.await_admission("group=web", 1).await;
    cluster.join("reached", "group=web").await;
    first.await_log("nodes join with their taints again").await;
    assert_eq!(first.metric(missed).await, Some(2.0));
}

/// From Kubernetes 1.36 every cluster serves MutatingAdmissionPolicy, so `auto` leaves the webhook at the next upgrade.
#[tokio::test]
async fn nodes_get_in_across_a_change_of_mode_and_a_restart_of_the_api_server() {
    let cluster = with_chart(best_admission(), &["admission.mode=webhook"]).await;
    let replica = cluster.replica(BINARY, &[]).await;
    let _service = cluster.webhook_service(&[&replica]).await;
    cluster.declare("web", WEB).await;
    cluster.await_admission("group=web", 1).await;

    let mode = if best_admission().mutating_policies { "policy" } else { "webhook" };
    assert_contains(&cluster.install_chart("helm", &[]).await, &format!("admission mode {mode}"));
    cluster.join("during", "group=web").await;
    cluster.await_taints("during", &[WEB_TAINT]).await;

    // An API server that has just started may refuse for a moment, and a kubelet then tries again.
    cluster.api_server.restart().await;
    let register = async || cluster.try_register(&node_json("early", "group=web")).await;
    eventually("the node to get in", register, Result::is_ok).await.unwrap();
    cluster.await_taints("early", &[WEB_TAINT]).await;
    if mode == "policy" {
        cluster.await_admission("group=web", 1).await;
    }
}

#[tokio::test]
async fn a_users_own_key_under_karpenters_or_kubernetes_prefix_is_kept_in_the_record() {
    for options in [best_admission(), Options::default()] {
        let (cluster, _webhook) = admitting(options, &[]).await;
        guards::await_kubelet_guard(&cluster).await;
        let spec = |key| format!("{{nodeNames: ['*'], taints: [{{key: {key}, effect: NoSchedule}}]}}");
        cluster.declare("a", &spec("karpenter.sh/controller")).await;
        cluster.declare("b", &spec("plain")).await;
        cluster.declare("c", &spec("node.kubernetes.io/edge")).await;
        cluster.await_admission("", 3).await;
        let record = cluster.join("n1", "").await.record().unwrap().to_owned();
        assert_eq!((record.lines().next(), record.lines().count()), (Some("v4"), 4));

        let _replica = cluster.replica(BINARY, &[]).await;
        cluster.declare("a", &spec("plain")).await;
        cluster.declare("c", &spec("plain")).await;
        let record = Some("v4\ntaint plain:NoSchedule by a,b,c");
        let node = cluster.await_node("n1", "a version 1 record", |node| node.record() == record).await;
        assert_eq!(node.taints(), ["plain:NoSchedule"]);
    }
}

#[tokio::test]
async fn the_gpu_example_opens_a_node_and_no_example_evicts_a_gpu_pod() {
    let values = ["startupTaints.daemonSetNamespaces={kube-system}"];
    let (cluster, _webhook) = admitting(Options { workloads: true, ..best_admission() }, &values).await;
    let _replica = cluster.replica(BINARY, &[]).await;
    // The name and the tolerations are those of the plugin that eksctl installs.
    let gpu = "{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}";
    cluster.apply(&format!(
        "{{apiVersion: apps/v1, kind: DaemonSet, metadata: {{name: nvidia-device-plugin-daemonset, namespace: kube-system}},
          spec: {{selector: {{matchLabels: {{a: b}}}}, template: {{metadata: {{labels: {{a: b}}}}, spec: {{
            tolerations: [{{key: CriticalAddonsOnly, operator: Exists}}, {gpu}], containers: [{{name: a, image: a}}]}}}}}}}}"
    ));
    let example = read("examples/startup.yaml");
    let patch: String =
        example.lines().filter_map(|line| Some(format!("{}\n", line.strip_prefix("#   ")?))).collect();
    let mut shell = cluster.command("/bin/sh");
    assert!(
        shell
            .env("PATH", testbed::programs::search_path(&["kubectl"]))
            .args(["-c", &patch])
            .status()
            .unwrap()
            .success()
    );
    cluster.apply(&example);
    cluster.apply(&read("examples/drain.yaml"));
    cluster.await_admission("eks.amazonaws.com/nodegroup=gpu", 2).await;
    cluster.join("gpu", "eks.amazonaws.com/nodegroup=gpu").await;
    cluster.pod("training", &format!("tolerations: [{gpu}]")).await;
    cluster.await_pod("training", "Unschedulable").await;

    let pods =
        async || cluster.list("/api/v1/namespaces/kube-system/pods?fieldSelector=spec.nodeName=gpu").await;
    let plugin = eventually("the plugin's pod", pods, |pods| pods.len() == 1).await.remove(0);
    let path = format!(
        "/api/v1/namespaces/kube-system/pods/{}/status",
        plugin["metadata"]["name"].as_str().unwrap()
    );
    cluster.patch(&path, &json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})).await;
    cluster.await_pod("training", "gpu").await;

    for file in std::fs::read_dir(repository("examples")).unwrap().map(|file| file.unwrap().path()) {
        if file.extension().is_some_and(|it| it == "yaml") {
            let evicting = json!({"key": "nvidia.com/gpu", "effect": "NoExecute"}).to_string();
            assert!(
                !json!(documents(&read(file.to_str().unwrap()))).to_string().contains(&evicting),
                "{file:?}"
            );
        }
    }
}
