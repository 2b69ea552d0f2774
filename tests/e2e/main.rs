//! A release, from `scripts/release` to a real kubelet and containerd. Run it as root: `cargo test --test e2e`.

mod node;
mod release;

use std::process::Command;

use testbed::{Balancer, Cluster, Options, eventually, http_get, programs};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

fn main() {
    let fetch = || {
        programs::search_path(&["etcd", "kubelet", "helm", "crane"]);
        release::build_binaries();
    };
    testbed::in_namespaces(fetch, story());
}

fn run(command: &mut Command) -> String {
    testbed::Outcome::of(command, b"").result().unwrap_or_else(|error| panic!("{command:?} failed: {error}"))
}

async fn story() {
    node::prepare();
    let cluster = Cluster::start_with(Options { workloads: true, ..Options::default() }).await;
    // There is no kube-proxy, and this is the address of the Service `kubernetes`.
    let service = Balancer::start("127.10.0.1:443").await;
    service.add(cluster.api_server.url.trim_start_matches("https://"));
    let release = release::publish(&cluster.scratch).await;
    let _node = node::start(&cluster).await;

    let chart = format!("oci://{}/charts/taintkeeper", release::REGISTRY);
    let values = "hostNetwork=true,replicas=1";
    let install = [
        "install",
        "taintkeeper",
        &chart,
        "--plain-http",
        "-n",
        "taintkeeper",
        "--create-namespace",
        "--wait",
        "--timeout=3m",
        "--set",
        values,
    ];
    if let Err(error) = cluster.try_run("helm", &install, "") {
        panic!("{error}\n{}", cluster.kubectl(&["describe", "pods", "--all-namespaces"]));
    }
    let pod = async || {
        let mut pods = cluster.list("/api/v1/namespaces/taintkeeper/pods").await;
        assert_eq!(pods.len(), 1);
        pods.remove(0)
    };
    // On the host's network a rollout may leave one pod unavailable, so with one replica Helm does not wait for it.
    let is_ready = |pod: &serde_json::Value| pod["status"]["containerStatuses"][0]["ready"] == true;
    let before = eventually("the pod to be ready", pod, is_ready).await;
    assert_eq!(before["spec"]["nodeName"], node::NAME);
    assert_eq!(before["spec"]["containers"][0]["image"], release.image());
    for address in ["127.0.0.1", "[::1]"] {
        http_get(&format!("{address}:8080"), "/readyz").await.unwrap();
        std::net::TcpStream::connect(format!("{address}:9443")).unwrap();
    }

    cluster.declare("own", "{nodeNames: [real], taints: [{key: own, effect: NoExecute}]}").await;
    cluster.await_taints(node::NAME, &["own:NoExecute"]).await;
    cluster.await_synced("own", 1).await;
    release.check(&cluster);
    cluster.taint(node::NAME, "own:NoExecute-").await;
    cluster.await_taints(node::NAME, &["own:NoExecute"]).await;
    testbed::stays(3, "the pod", async || pod().await["metadata"]["deletionTimestamp"].take()).await;
    let after = pod().await;
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(after["status"]["containerStatuses"][0]["restartCount"], 0);

    cluster.run("helm", &["uninstall", "taintkeeper", "-n", "taintkeeper", "--wait"]);
    let pods = async || cluster.list("/api/v1/namespaces/taintkeeper/pods").await.len();
    eventually("the pod to end", pods, |pods| *pods == 0).await;
    assert_eq!(cluster.node(node::NAME).await.taints(), ["own:NoExecute"]);
    println!("the pod tainted its own node, kept running there, and left the taint when uninstalled");
}
