//! How long a kubelet's probe and the API server's call to the webhook would have to wait.

use std::time::{Duration, Instant};

use testbed::{Replica, direct_client, hostile};
use tokio::{runtime::Builder, task::spawn_blocking};

use crate::table::Table;

/// Asks both ten times a second while `story` runs, and notes the slowest answers.
pub async fn probed<T>(
    replica: &Replica,
    during: &str,
    table: &mut Table,
    story: impl Future<Output = T>,
) -> T {
    let health = http::Request::get("/healthz").body(Vec::new()).unwrap();
    let admit = http::Request::post("/admit").header("content-type", "application/json");
    let admit = admit.body(hostile::review("", "", "").into()).unwrap();
    let (stop, stopped) = tokio::sync::watch::channel(false);
    // Each has a thread of its own, so that waiting behind the story's tasks does not count as the controller's delay.
    let start = |url, request| {
        let probe = slowest(url, request, stopped.clone());
        spawn_blocking(|| Builder::new_current_thread().enable_all().build().unwrap().block_on(probe))
    };
    let probes = [
        ("/healthz", format!("http://{}", replica.address), health),
        ("webhook", format!("https://{}", replica.webhook), admit),
    ]
    .map(|(name, url, request)| (name, start(url, request)));
    let result = story.await;
    stop.send_replace(true);
    for (name, probe) in probes {
        table.add(&format!("Slowest {name} answer, {during}, ms"), probe.await.unwrap());
    }
    result
}

/// It begins with the first answer, since a controller that has just been started does not listen yet.
async fn slowest(
    url: String,
    request: http::Request<Vec<u8>>,
    stopped: tokio::sync::watch::Receiver<bool>,
) -> f64 {
    let (client, mut slowest) = (direct_client(&url), Duration::ZERO);
    while client.request_text(request.clone()).await.is_err() {
        assert!(!*stopped.borrow(), "{url} has never answered");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    while !*stopped.borrow() {
        let began = Instant::now();
        client.request_text(request.clone()).await.unwrap();
        slowest = slowest.max(began.elapsed());
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    slowest.as_secs_f64() * 1e3
}
