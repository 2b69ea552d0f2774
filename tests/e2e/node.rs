//! A real node: containerd and a kubelet that leave the machine's own settings alone.

use std::{fs, path::Path};

use serde_json::json;
use testbed::{Cluster, Process, command, eventually, programs};

use crate::run;

pub const NAME: &str = "real";
/// A kubelet refuses an address in 127/8. This one is for documentation, and is on our own loopback device.
const ADDRESS: &str = "192.0.2.1";

/// Sets up the namespaces. Whatever the two would write to the machine lands in a file system of our own.
pub fn prepare() {
    let script = r#"
        # Within our network namespace, an IPv6 socket then takes IPv4 only if it asks to.
        echo 1 > /proc/sys/net/ipv6/bindv6only
        ip address add "$0/32" dev lo
        for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$folder"; done
        for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
            file=$(mktemp -p /run)
            echo "${setting#*=}" > "$file"
            mount --bind "$file" "/proc/sys/${setting%=*}"
        done"#;
    run(command("sh").args(["-ec", script, ADDRESS]));
}

pub async fn start(cluster: &Cluster) -> [Process; 2] {
    let scratch = &cluster.scratch;
    fs::create_dir("/run/cni").unwrap();
    let network = json!({"cniVersion": "0.4.0", "name": "lo", "plugins": [{"type": "loopback"}]});
    fs::write("/run/cni/lo.conflist", network.to_string()).unwrap();
    let config = r#"
        version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "127.0.0.1:5000/sandbox"
        restrict_oom_score_adj = true
        containerd.snapshotter = "native"
        cni = {bin_dir = "/usr/lib/cni", conf_dir = "/run/cni"}"#;
    let mut containerd = command("containerd");
    containerd.arg("--config").arg(scratch.write("containerd.toml", config));
    let mut containerd = Process::spawn(&mut containerd, scratch.join("containerd.log"));
    let listens = async || {
        containerd.assert_running();
        Path::new("/run/containerd/containerd.sock").exists()
    };
    eventually("containerd", listens, |listens| *listens).await;

    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "failSwapOn": false,
        "makeIPTablesUtilChains": false,
        "volumePluginDir": "/run/volumes",
        "resolvConf": "",
    });
    let mut kubelet = command(programs::path("kubelet"));
    kubelet.arg("--config").arg(scratch.write("kubelet.json", config.to_string()));
    kubelet.arg("--kubeconfig").arg(cluster.kubeconfig_of("system:node:real"));
    kubelet.args(["--hostname-override", NAME, "--node-ip", ADDRESS]);
    let mut kubelet = Process::spawn(&mut kubelet, scratch.join("kubelet.log"));
    let is_ready = async || {
        kubelet.assert_running();
        let node = cluster.try_get(&format!("/api/v1/nodes/{NAME}")).await;
        (node.is_ok_and(|node| node["spec"]["taints"].is_null()), kubelet.tail())
    };
    eventually("the node to be Ready", is_ready, |(is_ready, _)| *is_ready).await;
    [kubelet, containerd]
}
