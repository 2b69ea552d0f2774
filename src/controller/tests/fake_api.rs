//! The simulated API server with no delays of its own, so that timing can be tested to the millisecond. It notes when
//! each request arrives, and has the faults that a test asks for.

use std::{sync::Arc, time::Duration};

use axum::body::Body;
use futures::StreamExt;
use http::{Request, Response};
use kube::client::ClientBuilder;
use parking_lot::Mutex;
use serde_json::{Value, json};
use testbed::simulated::{Link, Server};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tower::BoxError;

use crate::{k8s::ApiClient, telemetry::metrics::Metrics};

#[derive(Clone, Copy)]
pub enum Fault {
    /// Answer with this status. A 429 asks for a pause of 3 s.
    Answer(u16),
    /// Carry the request out at once, but answer only after this many milliseconds.
    Slow(u64),
    /// Never carry it out, and never answer.
    Hang,
}

/// Gets a request as `client METHOD /path?query`.
type Rule = Box<dyn Fn(&str) -> Option<Fault> + Send>;

struct State {
    requests: Vec<(u64, String)>,
    rule: Rule,
}

#[derive(Clone)]
pub struct FakeApi {
    state: Arc<Mutex<State>>,
    server: Server,
    /// The resource whose watches and cached lists bring nothing for now.
    pub lagging: watch::Sender<&'static str>,
    started: Instant,
}

impl FakeApi {
    pub fn new() -> Self {
        testbed::clock::simulate();
        let state = State { requests: Vec::new(), rule: Box::new(|_| None) };
        let (server, lagging) = Default::default();
        Self { state: Arc::new(Mutex::new(state)), server, lagging, started: Instant::now() }
    }

    /// The milliseconds since the start.
    pub fn now(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    pub fn client(&self, name: &'static str) -> ApiClient {
        let api = self.clone();
        let builder = move || {
            let api = api.clone();
            let serve = move |request| api.clone().serve(name, request);
            Ok(ClientBuilder::new(tower::service_fn(serve), "default"))
        };
        ApiClient::with_builder(builder, http::Uri::default(), Arc::new(Metrics::new()), crate::k8s::DEADLINE)
            .unwrap()
    }

    pub fn inject(&self, rule: impl Fn(&str) -> Option<Fault> + Send + 'static) {
        self.state.lock().rule = Box::new(rule);
    }

    /// When each request that contains `text` arrived.
    pub fn arrivals(&self, text: &str) -> Vec<u64> {
        self.state.lock().requests.iter().filter(|(_, line)| line.contains(text)).map(|(at, _)| *at).collect()
    }

    pub fn get(&self, resource: &str, name: &str) -> Option<Value> {
        self.server.get(resource, namespace_of(resource), name)
    }

    /// Creates an object, or changes it by a JSON merge patch.
    pub fn merge(&self, resource: &str, name: &str, patch: &Value) {
        self.server.merge(resource, namespace_of(resource), name, patch);
    }

    pub fn delete(&self, resource: &str, name: &str) {
        self.server.delete(resource, namespace_of(resource), name);
    }

    async fn serve(
        self,
        client: &str,
        request: Request<kube::client::Body>,
    ) -> Result<Response<Body>, BoxError> {
        let line = format!("{client} {} {}", request.method(), request.uri());
        let fault = {
            let mut state = self.state.lock();
            state.requests.push((self.now(), line.clone()));
            (state.rule)(&line)
        };
        let resource = request.uri().path().rsplit('/').next().unwrap().to_owned();
        let response = match fault {
            Some(Fault::Answer(code)) => return Ok(failure(code)),
            Some(Fault::Hang) => std::future::pending().await,
            _ if line.contains("resourceVersion=0") && *self.lagging.borrow() == resource => {
                Response::new(json!({"metadata": {}, "items": []}).to_string().into())
            }
            _ => Link::steady(&self.server, Duration::ZERO).send(request).await?,
        };
        if let Some(Fault::Slow(millis)) = fault {
            sleep(Duration::from_millis(millis)).await;
        }
        Ok(if line.contains("watch=true") {
            response.map(|events| self.lag(events, resource))
        } else {
            response
        })
    }

    fn lag(self, events: Body, resource: String) -> Body {
        Body::from_stream(events.into_data_stream().then(move |event| {
            let (mut lagging, resource) = (self.lagging.subscribe(), resource.clone());
            async move {
                drop(lagging.wait_for(|lagging| *lagging != resource).await);
                event
            }
        }))
    }
}

fn namespace_of(resource: &str) -> &'static str {
    if ["pods", "daemonsets", "leases"].contains(&resource) { "default" } else { "" }
}

fn failure(code: u16) -> Response<Body> {
    let status = json!({"status": "Failure", "code": code, "reason": "Injected", "message": "Injected"});
    Response::builder().status(code).header("retry-after", "3").body(status.to_string().into()).unwrap()
}
