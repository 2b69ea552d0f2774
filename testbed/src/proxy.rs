//! A proxy in front of the real API server, for injecting faults.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use http::StatusCode;
use kube::Client;
use serde_json::json;
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

use crate::{Cluster, cluster};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Answer with this status. A 429 asks for a pause of 2 s.
    Answer(u16),
    /// Keep the request, or the rest of a response that has begun, until the rule no longer says so.
    Hold,
    /// Pass the request on, then answer 500.
    LoseReply,
    /// Break the connection of a response that has begun.
    Cut,
    /// Break the connection, without passing the request on.
    Reset,
}

/// Gets a request as `METHOD /path?query`.
type Rule = Arc<dyn Fn(&str) -> Option<Fault> + Send + Sync>;

#[derive(Clone)]
struct Shared {
    upstream: Client,
    rule: watch::Sender<Rule>,
    seen: watch::Sender<Vec<(String, Instant)>>,
}

pub struct Proxy {
    pub kubeconfig: PathBuf,
    shared: Shared,
    server: JoinHandle<()>,
}

impl Proxy {
    /// Passes requests on with the credentials in `kubeconfig`.
    pub async fn start(cluster: &Cluster, kubeconfig: &Path) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        // A secret path keeps other users of the machine from borrowing the credentials.
        let secret = format!("/{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));
        let url = format!("http://{}{secret}", listener.local_addr().unwrap());
        let shared = Shared {
            upstream: cluster::client(kubeconfig).await,
            rule: watch::Sender::new(Arc::new(|_| None)),
            seen: watch::Sender::default(),
        };
        let routes =
            Router::new().nest_service(&secret, Router::new().fallback(forward).with_state(shared.clone()));
        let server = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { kubeconfig: cluster::write_kubeconfig(&cluster.scratch, &url, "unused"), shared, server }
    }

    /// From now on, `rule` says what happens to each request, and to each response that is under way.
    pub fn inject(&self, rule: impl Fn(&str) -> Option<Fault> + Send + Sync + 'static) {
        self.shared.rule.send_replace(Arc::new(rule));
    }

    /// Gives every request that starts with `prefix` this fault, and the others none.
    pub fn fail(&self, prefix: &'static str, fault: Fault) {
        self.inject(move |request| request.starts_with(prefix).then_some(fault));
    }

    pub fn heal(&self) {
        self.inject(|_| None);
    }

    /// How many requests that start with `prefix` have arrived.
    pub fn count(&self, prefix: &str) -> usize {
        self.arrivals(|request| request.starts_with(prefix)).len()
    }

    /// When each request that is `wanted` arrived.
    pub fn arrivals(&self, wanted: impl Fn(&str) -> bool) -> Vec<Instant> {
        self.shared.seen.borrow().iter().filter(|(request, _)| wanted(request)).map(|(_, at)| *at).collect()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Shared {
    /// Waits until the rule gives a fault that is `wanted`.
    async fn until(&self, request: &str, wanted: impl Fn(Option<Fault>) -> bool) -> Option<Fault> {
        let mut fault = None;
        let mut rule = self.rule.subscribe();
        let changed = rule.wait_for(|rule| {
            fault = rule(request);
            wanted(fault)
        });
        drop(changed.await);
        fault
    }

    async fn unheld(&self, request: &str) -> Option<Fault> {
        self.until(request, |fault| fault != Some(Fault::Hold)).await
    }
}

async fn forward(State(shared): State<Shared>, request: Request) -> Response {
    let line = format!("{} {}", request.method(), request.uri());
    shared.seen.send_modify(|seen| seen.push((line.clone(), Instant::now())));
    let (mut head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else { return failure(400) };
    let fault = shared.unheld(&line).await;
    match fault {
        Some(Fault::Answer(code)) => return failure(code),
        Some(Fault::Reset) => {
            let broken = futures::stream::iter([Err::<String, _>(axum::Error::new("reset"))]);
            return Body::from_stream(broken).into_response();
        }
        _ => {}
    }
    head.headers.remove("authorization");
    head.headers.remove("host");
    let response = shared.upstream.send(http::Request::from_parts(head, body.into())).await;
    let Some(response) = response.ok().filter(|_| fault != Some(Fault::LoseReply)) else {
        return failure(500);
    };

    let (head, body) = response.into_parts();
    let chunks = futures::stream::unfold(
        (Body::new(body).into_data_stream(), shared, line),
        |(mut chunks, shared, line)| async {
            let chunk = tokio::select! {
                chunk = chunks.next() => chunk,
                _ = shared.until(&line, |fault| fault == Some(Fault::Cut)) => Some(Err(axum::Error::new("cut"))),
            };
            shared.unheld(&line).await;
            Some((chunk?, (chunks, shared, line)))
        },
    );
    Response::from_parts(head, Body::from_stream(chunks))
}

fn failure(code: u16) -> Response {
    let status = json!({"kind": "Status", "status": "Failure", "code": code, "message": "an injected fault"});
    (StatusCode::from_u16(code).unwrap(), [("retry-after", "2")], axum::Json(status)).into_response()
}
