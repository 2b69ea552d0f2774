//! The image and the chart on a real kubelet and containerd. Run it as root: `cargo test --test e2e`.
//!
//! It builds the images, then starts itself again in namespaces of its own, where the only network is loopback.
//! Nothing can be pulled there, so the Dockerfile's build stage is stood in for by the script that it calls.

mod images;
mod node;

use std::{path::Path, process::Command};

use testbed::{Balancer, Cluster, Options, Scratch, eventually, programs};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

fn main() {
    if let [_, flag, images] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == "--inside"
    {
        return tokio::runtime::Runtime::new().unwrap().block_on(story(Path::new(images)));
    }
    for program in ["etcd", "kubelet", "helm"] {
        programs::path(program);
    }
    let scratch = Scratch::default();
    images::build(&scratch);
    // With a process namespace, every container ends when this does.
    let mut inside = Command::new("unshare");
    inside.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    inside.arg(std::env::current_exe().unwrap()).arg("--inside").arg(scratch.path());
    assert!(inside.status().unwrap().success());
}

fn run(command: &mut Command) -> String {
    testbed::Outcome::of(command, b"").result().unwrap_or_else(|error| panic!("{command:?} failed: {error}"))
}

async fn story(images: &Path) {
    node::prepare();
    let cluster = Cluster::start_with(Options { workloads: true, ..Options::default() }).await;
    // There is no kube-proxy, and this is the address of the Service `kubernetes`.
    let service = Balancer::start("127.10.0.1:443").await;
    service.add(cluster.api_server.url.trim_start_matches("https://"));
    let _node = node::start(&cluster, images).await;

    let chart = format!("{REPOSITORY}/charts/taintkeeper");
    let values = "image.repository=localhost/taintkeeper,image.tag=e2e,image.pullPolicy=Never,hostNetwork=true,replicas=1";
    let install = [
        "install",
        "taintkeeper",
        &chart,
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
    let before = pod().await;
    assert_eq!(before["spec"]["nodeName"], node::NAME);

    cluster.declare("own", "{nodeNames: [real], taints: [{key: own, effect: NoExecute}]}").await;
    cluster.await_taints(node::NAME, &["own:NoExecute"]).await;
    cluster.await_synced("own", 1).await;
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
