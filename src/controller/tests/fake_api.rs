//! Just enough of an API server, in memory, to test timing on a paused clock. What depends on how Kubernetes really
//! behaves is tested in `tests/cluster`.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use axum::body::Body;
use futures::{StreamExt, stream};
use http::{Request, Response};
use kube::client::ClientBuilder;
use parking_lot::Mutex;
use serde_json::{Value, json};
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
    /// By resource, then by name.
    objects: BTreeMap<String, BTreeMap<String, Value>>,
    requests: Vec<(u64, String)>,
    rule: Rule,
}

/// Every change so far, as its resource and its watch event. An object's version is its position here.
type History = Vec<(String, Value)>;

#[derive(Clone)]
pub struct FakeApi {
    state: Arc<Mutex<State>>,
    history: watch::Sender<History>,
    /// The resource whose watches and cached lists bring nothing for now.
    pub lagging: watch::Sender<&'static str>,
    started: Instant,
}

impl FakeApi {
    pub fn new() -> Self {
        let state = State { objects: BTreeMap::new(), requests: Vec::new(), rule: Box::new(|_| None) };
        let (history, lagging) = Default::default();
        Self { state: Arc::new(Mutex::new(state)), history, lagging, started: Instant::now() }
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
        ApiClient::with_builder(builder, http::Uri::default(), Arc::new(Metrics::new())).unwrap()
    }

    pub fn inject(&self, rule: impl Fn(&str) -> Option<Fault> + Send + 'static) {
        self.state.lock().rule = Box::new(rule);
    }

    /// When each request that contains `text` arrived.
    pub fn arrivals(&self, text: &str) -> Vec<u64> {
        self.state.lock().requests.iter().filter(|(_, line)| line.contains(text)).map(|(at, _)| *at).collect()
    }

    pub fn get(&self, resource: &str, name: &str) -> Option<Value> {
        self.state.lock().objects.get(resource)?.get(name).cloned()
    }

    /// Creates an object, or changes it by a JSON merge patch.
    pub fn merge(&self, resource: &str, name: &str, patch: &Value) -> Value {
        let old = self.get(resource, name);
        let created = format!("{:.0}", jiff::Timestamp::now());
        let new = json!({"metadata": {"name": name, "uid": format!("{name}-{}", self.now()), "creationTimestamp": created}});
        let mut object = old.clone().unwrap_or(new);
        merge(&mut object, patch);
        if old.as_ref() == Some(&object) {
            return object;
        }
        if old.as_ref().is_none_or(|old| old["spec"] != object["spec"]) {
            object["metadata"]["generation"] =
                json!(object["metadata"]["generation"].as_i64().unwrap_or(0) + 1);
        }
        self.record(resource, "MODIFIED", &mut object);
        self.state.lock().objects.entry(resource.into()).or_default().insert(name.into(), object.clone());
        object
    }

    pub fn delete(&self, resource: &str, name: &str) {
        let mut object = self.state.lock().objects.get_mut(resource).unwrap().remove(name).unwrap();
        self.record(resource, "DELETED", &mut object);
    }

    fn record(&self, resource: &str, type_: &str, object: &mut Value) {
        self.history.send_modify(|history| {
            object["metadata"]["resourceVersion"] = json!((history.len() + 1).to_string());
            history.push((resource.into(), json!({"type": type_, "object": object})));
        });
    }

    async fn serve(
        self,
        client: &str,
        request: Request<kube::client::Body>,
    ) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let line = format!("{client} {} {}", head.method, head.uri);
        let fault = {
            let mut state = self.state.lock();
            state.requests.push((self.now(), line.clone()));
            (state.rule)(&line)
        };
        let body = serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default();
        let response = match fault {
            Some(Fault::Answer(code)) => failure(code, "Injected"),
            Some(Fault::Hang) => std::future::pending().await,
            Some(Fault::Slow(_)) | None => self.answer(head.method.as_str(), &head.uri, body),
        };
        if let Some(Fault::Slow(millis)) = fault {
            sleep(Duration::from_millis(millis)).await;
        }
        Ok(response)
    }

    fn answer(&self, method: &str, uri: &http::Uri, body: Value) -> Response<Body> {
        const RESOURCES: [&str; 8] = [
            "daemonsets",
            "configmaps",
            "nodes",
            "nodetaintpolicies",
            "customresourcedefinitions",
            "leases",
            "pods",
            "events",
        ];
        let mut path = uri.path().split('/').skip_while(|part| !RESOURCES.contains(part));
        let (resource, name) = (path.next().unwrap(), path.next());
        let parameter = |key| uri.query()?.split('&').find_map(|pair| pair.strip_prefix(key));
        let found = name.and_then(|name| self.get(resource, name));
        let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
        match (method, name, found) {
            ("GET", None, _) if parameter("watch=").is_some() => {
                self.watch(resource, parameter("resourceVersion=").unwrap().parse().unwrap())
            }
            ("GET", None, _)
                if parameter("resourceVersion=") == Some("0") && *self.lagging.borrow() == resource =>
            {
                success(&json!({"metadata": {}, "items": []}))
            }
            ("GET", None, _) => {
                let items: Vec<Value> = self
                    .state
                    .lock()
                    .objects
                    .get(resource)
                    .into_iter()
                    .flat_map(|all| all.values().cloned())
                    .collect();
                success(
                    &json!({"metadata": {"resourceVersion": self.history.borrow().len().to_string()}, "items": items}),
                )
            }
            ("POST", ..) => match body["metadata"]["name"].as_str() {
                Some(name) if self.get(resource, name).is_some() => failure(409, "AlreadyExists"),
                Some(name) => success(&self.merge(resource, name, &body)),
                None => success(&body),
            },
            (_, _, None) => failure(404, "NotFound"),
            ("GET", _, Some(found)) => success(&found),
            (_, _, Some(found)) if parameter("dryRun=").is_some() => success(&found),
            (_, _, Some(found)) if version(&found) != version(&body) => failure(409, "Conflict"),
            (_, name, Some(_)) => {
                let mut patch = body;
                if resource == "leases" && patch["spec"].get("holderIdentity").is_none() {
                    patch["spec"]["holderIdentity"] = Value::Null;
                }
                success(&self.merge(resource, name.unwrap(), &patch))
            }
        }
    }

    /// Like a real watch, it ends after the 44 s that the client asks for.
    fn watch(&self, resource: &str, version: usize) -> Response<Body> {
        let start = (self.history.subscribe(), self.lagging.subscribe(), resource.to_owned(), version);
        let events = stream::unfold(start, |(mut history, mut lagging, resource, mut seen)| async move {
            loop {
                let (changed, event) =
                    history.wait_for(|history| history.len() > seen).await.ok()?[seen].clone();
                seen += 1;
                if changed == resource {
                    lagging.wait_for(|lagging| *lagging != resource).await.ok()?;
                    return Some((
                        Ok::<_, Infallible>(format!("{event}\n")),
                        (history, lagging, resource, seen),
                    ));
                }
            }
        });
        Response::new(Body::from_stream(events.take_until(sleep(Duration::from_secs(44)))))
    }
}

fn merge(target: &mut Value, patch: &Value) {
    let (Some(fields), Some(changes)) = (target.as_object_mut(), patch.as_object()) else {
        return *target = patch.clone();
    };
    for (key, change) in changes {
        match change {
            Value::Null => drop(fields.remove(key)),
            change => merge(fields.entry(key).or_insert(json!({})), change),
        }
    }
}

fn success(object: &Value) -> Response<Body> {
    Response::new(object.to_string().into())
}

fn failure(code: u16, reason: &str) -> Response<Body> {
    let status = json!({"status": "Failure", "code": code, "reason": reason, "message": reason, "details": {"name": "it"}});
    Response::builder().status(code).header("retry-after", "3").body(status.to_string().into()).unwrap()
}
