//! What a process has used, by the kernel's account, and what was written, by the API server's.

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use testbed::{Cluster, Controller};

pub fn peak_mib(controller: &Controller) -> f64 {
    testbed::peak_mib(controller.process.id()).unwrap()
}

/// Runs a command that must end with this status. Returns its seconds, and its peak memory as last sampled.
pub fn run(command: &mut Command, status: i32) -> (f64, f64) {
    let (began, mut peak) = (Instant::now(), 0.0);
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        peak = testbed::peak_mib(child.id()).unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(2));
    }
    assert_eq!(child.wait().unwrap().code(), Some(status), "{command:?}");
    (began.elapsed().as_secs_f64(), peak)
}

/// Patches of Nodes, and the other writes that the controller can make, whether they succeeded or not.
pub async fn writes(cluster: &Cluster) -> (f64, f64) {
    let request = http::Request::get("/metrics").body(Vec::new()).unwrap();
    let text = cluster.client.request_text(request).await.unwrap();
    let count = |resource: &str, subresource: &str, verb: &str| -> f64 {
        let labels = [("resource", resource), ("subresource", subresource), ("verb", verb)];
        let labels = labels.map(|(name, value)| format!(",{name}=\"{value}\""));
        let lines = text.lines().filter(|line| line.starts_with("apiserver_request_total{"));
        let lines = lines.filter(|line| labels.iter().all(|label| line.contains(label)));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    (count("nodes", "", "PATCH"), count("events", "", "POST") + count("nodetaintpolicies", "status", "PATCH"))
}
