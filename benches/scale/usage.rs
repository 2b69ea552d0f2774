//! What a process has used, by the kernel's account, and what was written, by the API server's.

use std::fs;

use testbed::Cluster;

/// The peak resident set, which includes the program's own code.
pub fn peak_mib(process: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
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
