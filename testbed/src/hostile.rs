//! Input that is as costly as its size allows, for the tests and the benchmark of taintkeeper's limits.

use std::sync::Arc;

use kube::client::ConfigExt;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
};
use tokio_rustls::TlsConnector;

use crate::{controller::direct_config, direct_client};

/// Posts straight to a webhook. Returns the status, or 0 if there was no answer, and the body.
pub async fn post(webhook: &str, body: String) -> (u16, String) {
    let request = http::Request::post("/admit").header("content-type", "application/json").body(body.into());
    match direct_client(&format!("https://{webhook}")).request_text(request.unwrap()).await {
        Ok(body) => (200, body),
        Err(kube::Error::Api(status)) => (status.code, status.message),
        Err(error) => (0, error.to_string()),
    }
}

/// The review of a Node with the label `group=web`, and this JSON text among its labels, metadata and taints.
pub fn review(labels: &str, metadata: &str, taints: &str) -> String {
    let node = format!(
        r#"{{"metadata": {{"name": "n", "labels": {{{labels}"group": "web"}}{metadata}}}, "spec": {{"taints": [{taints}]}}}}"#
    );
    format!(
        r#"{{"request": {{"uid": "u", "operation": "CREATE", "kind": {{"kind": "Node"}}, "object": {node}}}}}"#
    )
}

/// Each with the status that it is due.
pub fn reviews() -> Vec<(u16, String)> {
    let list = |count, item: fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(",");
    let unknown_field = |count| {
        format!(r#"{{"key": "k", "effect": "NoSchedule", "x": [{}]}}"#, list(count, |_| r#"{"":0}"#.into()))
    };
    let record = |lines: usize| {
        let text: String = (0..lines).map(|i| format!("\nlabel k{i}= by p")).collect();
        format!(r#", "annotations": {}"#, json!({"taintkeeper.dev/applied": format!("v1{text}")}))
    };
    vec![
        (413, review("", "", &unknown_field(400_000))),
        (200, review("", "", &unknown_field(16_000))),
        (413, review(&(list(250_000, |i| format!(r#""{i}":"""#)) + ","), "", "")),
        (200, review(&(list(24_000, |i| format!(r#""{i:060}":"{i:060}""#)) + ","), "", "")),
        (200, review("", "", &list(9000, |i| format!(r#"{{"key": "{i:0300}", "effect": "NoSchedule"}}"#)))),
        (200, review("", &record(13_000), "")),
        (200, review("", &record(140_000), "")),
    ]
}

/// Opens connections that never finish their headers. Each task ends when the server closes its connection.
pub async fn unfinished_headers(address: &str, count: usize, bytes: usize) -> JoinSet<()> {
    let mut open = JoinSet::new();
    for _ in 0..count {
        let mut stream = TcpStream::connect(address).await.unwrap();
        open.spawn(async move {
            let _ = stream
                .write_all(format!("GET /healthz HTTP/1.1\r\nx: {}", "a".repeat(bytes)).as_bytes())
                .await;
            let _ = stream.read_to_end(&mut Vec::new()).await;
        });
    }
    open
}

/// The same for bodies that lack their last byte.
pub fn unfinished_bodies(webhook: &str, count: usize, bytes: usize) -> JoinSet<()> {
    let url = format!("https://{webhook}");
    let tls = Arc::new(direct_config(&url).rustls_client_config().unwrap());
    let request: Arc<str> =
        format!("POST /admit HTTP/1.1\r\ncontent-length: {bytes}\r\n\r\n{}", " ".repeat(bytes - 1)).into();
    let send = |_| {
        let (tls, address, request) = (TlsConnector::from(tls.clone()), webhook.to_owned(), request.clone());
        async move {
            let stream = TcpStream::connect(address).await.unwrap();
            // The server may close it at any time, to make room.
            let Ok(mut stream) = tls.connect("webhook".try_into().unwrap(), stream).await else { return };
            let _ = stream.write_all(request.as_bytes()).await;
            let _ = stream.flush().await;
            let _ = stream.read_to_end(&mut Vec::new()).await;
        }
    };
    (0..count).map(send).collect()
}

/// Policies that give one taint different values. `selector` gets the policy's number.
pub fn policies(count: usize, selector: fn(usize) -> String) -> String {
    let policy = |i| {
        let spec = format!("{{{}, taints: [{{key: k, value: v{i}, effect: NoSchedule}}]}}", selector(i));
        format!("---\n{}\n", crate::policy_json(&format!("p{i}"), &spec))
    };
    (0..count).map(policy).collect()
}

/// Files of 15 MiB, each a single list of tiny items.
pub fn flat_lists() -> Vec<String> {
    let shapes = [
        ("[", "0,", "0]"),
        ("", "- 0\n", ""),
        ("{kind: List, items: [", "{},", "{}]}"),
        ("items:\n", "- a:\n", ""),
    ];
    shapes.map(|(start, item, end)| format!("{start}{}{end}", item.repeat((15 << 20) / item.len()))).into()
}
