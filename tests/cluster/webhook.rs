//! The webhook's server and its certificates.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use serde_json::json;
use testbed::{
    Fault, eventually,
    hostile::{self, post},
    node_json, peak_mib,
};
use tokio::{task::JoinSet, time::timeout};

use crate::{admission::admitting, *};

const CONFIGURATION: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/taintkeeper-webhook";

#[tokio::test]
async fn certificates_rotate_without_a_gap_and_come_back_when_wiped() {
    let cluster = with_chart(Options::default(), &[]).await;
    let args = ["--webhook-cert-lifetime=12s"];
    let (first, second) = tokio::join!(cluster.replica(BINARY, &args), cluster.replica(BINARY, &args));
    let _service = cluster.webhook_service(&[&first, &second]).await;
    cluster.declare("web", WEB).await;
    for replica in [&first, &second] {
        replica.await_metric("policy_selected_nodes{policy=\"web\"}", Some(0.0)).await;
    }
    cluster.await_admission("group=web", 1).await;

    // Each new bundle makes the API server open new connections, and so check the certificate afresh.
    let mut bundles = BTreeSet::new();
    let rotations = async || {
        assert_eq!(cluster.rehearse(&node_json("n1", "group=web")).await.unwrap().taints(), [WEB_TAINT]);
        bundles
            .insert(cluster.get(CONFIGURATION).await["webhooks"][0]["clientConfig"]["caBundle"].to_string());
        [&first, &second].map(|replica| replica.logged("serves a new certificate").len())
    };
    eventually("three rotations", rotations, |counts| counts.iter().all(|count| *count >= 3)).await;
    assert!(bundles.len() >= 4);

    cluster.patch("/api/v1/namespaces/taintkeeper/secrets/taintkeeper-webhook", &json!({"data": null})).await;
    let wipe = r#"--patch=[{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]"#;
    cluster.kubectl(&["patch", "mutatingwebhookconfiguration/taintkeeper-webhook", "--type=json", wipe]);
    let bundle = async || cluster.get(CONFIGURATION).await["webhooks"][0]["clientConfig"]["caBundle"].take();
    eventually("a new bundle", bundle, |bundle| bundle.is_string() && !bundles.contains(&bundle.to_string()))
        .await;
    cluster.await_admission("group=web", 1).await;
}

#[tokio::test]
async fn a_node_gets_in_when_the_webhook_is_slow_dead_or_unsynced() {
    let cluster = with_chart(Options::default(), &["admission.timeoutSeconds=1"]).await;
    cluster.declare("web", WEB).await;
    assert_eq!(cluster.join("dead", "group=web").await.record(), None);

    let service = cluster.webhook_service(&[]).await.unwrap();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    service.add(&silent.local_addr().unwrap().to_string());
    assert_eq!(cluster.join("slow", "group=web").await.record(), None);
    drop(silent);

    let proxy = Proxy::start(&cluster, &cluster.chart_kubeconfig()).await;
    proxy.fail("GET /apis/taintkeeper.dev", Fault::Hold);
    let replica = cluster.spawn_replica(BINARY, &proxy.kubeconfig, &[]).await;
    service.add(&replica.webhook);
    eventually("the webhook", async || post(&replica.webhook, String::new()).await.0, |code| *code == 400)
        .await;
    let unsynced = async || {
        assert_eq!(cluster.rehearse(&node_json("unsynced", "group=web")).await.unwrap().record(), None);
        replica.metric("admission_requests_total{result=\"unsynced\"}").await
    };
    eventually("a request", unsynced, Option::is_some).await;
    assert!(!replica.is_ready().await);

    proxy.heal();
    cluster.await_synced("web", 2).await;
    assert_eq!(cluster.join("well", "group=web").await.taints(), [WEB_TAINT]);
}

#[tokio::test]
async fn oversized_and_malformed_requests_are_refused_and_only_a_joining_node_is_changed() {
    let (cluster, webhook) = admitting(Options::default(), &[]).await;
    let (replica, _service) = webhook.unwrap();
    cluster.declare("web", WEB).await;
    cluster.await_admission("group=web", 1).await;

    let review = |operation, kind, object| {
        json!({"request": {"uid": "u", "operation": operation, "kind": {"kind": kind}, "object": object}})
            .to_string()
    };
    let node = node_json("n1", "group=web");
    for (body, code, has) in [
        (review("CREATE", "Node", node.clone()), 200, r#""patchType":"JSONPatch""#),
        (review("UPDATE", "Node", node.clone()), 200, r#"{"allowed":true,"uid":"u"}"#),
        (review("CREATE", "Pod", node), 200, r#"{"allowed":true,"uid":"u"}"#),
        (review("CREATE", "Node", json!({"metadata": {"labels": 7}})), 422, "labels"),
        ("{".into(), 400, "EOF"),
        (
            format!(
                "{{\"request\": {{\"object\": {{\"spec\": {{\"taints\": [{{\"a\": {}",
                "[".repeat(100_000)
            ),
            400,
            "recursion",
        ),
        (" ".repeat(3 * 1024 * 1024 + 1), 413, "limit"),
    ] {
        let (status, text) = post(&replica.webhook, body).await;
        assert_eq!(status, code, "{text}");
        assert_contains(&text[text.len().saturating_sub(500)..], has);
    }
}

#[tokio::test]
async fn no_request_takes_much_memory_and_unfinished_ones_are_dropped_while_others_are_answered() {
    let (cluster, webhook) = admitting(Options::default(), &[]).await;
    let (replica, _service) = webhook.unwrap();
    cluster.declare("web", WEB).await;
    cluster.await_admission("group=web", 1).await;
    let peak = || peak_mib(replica.process.id()).unwrap();
    // A debug build is larger to begin with, so it is the growth that counts.
    let before = peak();
    for (status, review) in hostile::reviews() {
        let (found, text) = post(&replica.webhook, review).await;
        assert_eq!(found, status, "{text}");
    }
    assert!(peak() - before < 40.0, "{before} MiB became {}", peak());

    let unfinished = [
        hostile::unfinished_headers(&replica.address, 400, 15_000).await,
        hostile::unfinished_headers(&replica.address, 50, 400_000).await,
        hostile::unfinished_bodies(&replica.webhook, 50, 3 << 20),
    ];
    let others = async {
        loop {
            testbed::http_get(&replica.address, "/healthz").await.unwrap();
            assert_contains(&post(&replica.webhook, hostile::review("", "", "")).await.1, "JSONPatch");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! {
        () = others => {}
        dropped = timeout(Duration::from_secs(60), join_all(unfinished.map(JoinSet::join_all))) => drop(dropped.unwrap()),
    }
    assert!(peak() - before < 50.0, "{before} MiB became {}", peak());
}
