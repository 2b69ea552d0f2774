//! One client's way to the server: its delays, its lagging watches, and the faults of [`crate::Proxy`].

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use axum::body::Body;
use fastrand::Rng;
use futures::{StreamExt, stream};
use http::Response;
use kube::client::ClientBuilder;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};
use tower::{BoxError, util::BoxCloneService};

use super::{Failure, Server, failure, reads, request::Request, writes};
use crate::Fault;

type HttpRequest = http::Request<kube::client::Body>;

#[derive(Clone)]
pub struct Link {
    server: Server,
    latency: Duration,
    state: Arc<Mutex<State>>,
    rule_changed: Arc<Notify>,
}

#[derive(Default)]
struct State {
    /// A steady link has none.
    rng: Option<Rng>,
    /// The fault for requests that contain the text, as `METHOD /path?query`.
    rule: Option<(&'static str, Fault)>,
    /// An API server that has just started can serve no watch from before that.
    oldest_watchable: u64,
}

impl Link {
    pub fn new(server: &Server, rng: Rng) -> Self {
        let link = Self::steady(server, Duration::ZERO);
        link.state().rng = Some(rng);
        link
    }

    /// Each request and each answer takes this long, and nothing lags.
    pub fn steady(server: &Server, latency: Duration) -> Self {
        Self { server: server.clone(), latency, state: Arc::default(), rule_changed: Arc::default() }
    }

    pub fn builder(&self) -> ClientBuilder<BoxCloneService<HttpRequest, Response<Body>, BoxError>> {
        let link = self.clone();
        ClientBuilder::new(
            BoxCloneService::new(tower::service_fn(move |it| link.clone().send(it))),
            "default",
        )
    }

    pub fn client(&self) -> kube::Client {
        self.builder().build()
    }

    /// It also holds for the responses that are under way.
    pub fn inject(&self, rule: Option<(&'static str, Fault)>) {
        self.state().rule = rule;
        self.rule_changed.notify_waiters();
    }

    pub async fn restart_api_server(&self, down_for: Duration) {
        self.inject(Some(("", Fault::Reset)));
        sleep(down_for).await;
        self.state().oldest_watchable = self.server.store().version;
        self.inject(None);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// A few milliseconds as a rule, and one time in `rarely` up to `worst`.
    fn delay(&self, rarely: u8, worst: u64) -> Option<Duration> {
        let mut state = self.state();
        let rng = state.rng.as_mut()?;
        let most = if rng.u8(..rarely) == 0 { worst } else { 8 };
        Some(Duration::from_millis(rng.u64(..most)))
    }

    fn latency(&self) -> Duration {
        self.delay(50, 300).unwrap_or(self.latency)
    }

    fn lag(&self) -> Duration {
        self.delay(8, 1500).unwrap_or_default()
    }

    /// Waits until the request's fault is one that is `wanted`.
    async fn until(&self, line: &str, wanted: impl Fn(Option<Fault>) -> bool) -> Option<Fault> {
        loop {
            let fault = self.state().rule.filter(|(text, _)| line.contains(text)).map(|(_, fault)| fault);
            if wanted(fault) {
                return fault;
            }
            self.rule_changed.notified().await;
        }
    }

    async fn unheld(&self, line: &str) -> Option<Fault> {
        self.until(line, |fault| fault != Some(Fault::Hold)).await
    }

    pub async fn send(self, request: HttpRequest) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let (line, request) =
            (format!("{} {}", head.method, head.uri), Request::new(&head, &body.collect_bytes().await?));
        let fault = self.unheld(&line).await;
        let answer = match fault {
            Some(Fault::Reset) => return Err("connection refused".into()),
            Some(Fault::Answer(code)) => {
                sleep(self.latency()).await;
                Err(failure(code, "Injected", ""))
            }
            _ if request.parameter("watch").is_some() => {
                sleep(self.latency()).await;
                return Ok(Response::new(self.watch(request, line)));
            }
            // It is a task, so that a request which has been sent is carried out even if its sender dies.
            _ => tokio::spawn(self.clone().carry_out(request)).await?,
        };
        sleep(self.latency()).await;
        if matches!(self.unheld(&line).await, Some(Fault::Cut | Fault::Reset)) {
            return Err("connection reset".into());
        }
        match if fault == Some(Fault::LoseReply) { Err(failure(500, "Injected", "")) } else { answer } {
            Ok(json) => Ok(Response::new(json.into())),
            Err(status) => {
                let head = Response::builder()
                    .status(status["code"].as_u64().unwrap() as u16)
                    .header("retry-after", "2");
                Ok(head.body(status.to_string().into())?)
            }
        }
    }

    async fn carry_out(self, request: Request) -> Result<String, Failure> {
        sleep(self.latency()).await;
        let (lag, store) = (self.lag(), &mut *self.server.store());
        match &*request.method {
            "GET" if request.name.is_empty() => Ok(reads::list(store, &request, lag)),
            "GET" => reads::get(store, &request),
            _ => writes::write(store, self.server.options, &request),
        }
    }

    fn watch(self, request: Request, line: String) -> Body {
        let seen: u64 = request.parameter("resourceVersion").unwrap().parse().unwrap();
        if seen < self.state().oldest_watchable {
            return format!("{}\n", json!({"type": "ERROR", "object": failure(410, "Expired", "")})).into();
        }
        let seconds = request.parameter("timeoutSeconds").map_or(3600, |seconds| seconds.parse().unwrap());
        let ends = Instant::now() + Duration::from_secs(seconds);
        let watch = Watch { lag: self.lag(), link: self, request, line, seen, ends };
        let events = stream::unfold(Some(watch), |watch| async {
            let mut watch = watch?;
            let event = watch.next().await?;
            let rest = event.is_ok().then_some(watch);
            Some((event, rest))
        });
        Body::from_stream(events.fuse())
    }
}

struct Watch {
    link: Link,
    request: Request,
    line: String,
    /// The version up to which it has told of every change.
    seen: u64,
    lag: Duration,
    ends: Instant,
}

impl Watch {
    async fn next(&mut self) -> Option<Result<String, BoxError>> {
        let (link, line, ends) = (self.link.clone(), self.line.clone(), self.ends);
        let event = tokio::select! {
            biased;
            _ = link.until(&line, |fault| matches!(fault, Some(Fault::Cut | Fault::Reset))) => Some(Err("cut".into())),
            () = sleep_until(ends) => None,
            event = self.next_event() => Some(Ok(event)),
        };
        link.unheld(&line).await;
        event
    }

    async fn next_event(&mut self) -> String {
        let (server, request) = (&self.link.server, &self.request);
        loop {
            let next = (server.store().table_mut(&request.resource).changes_after(self.seen).first())
                .map(|change| (change.version, change.at, reads::event(request, change)));
            let Some((version, at, event)) = next else {
                server.changes_of(&request.resource).notified().await;
                continue;
            };
            self.seen = version;
            if let Some(event) = event {
                sleep_until(at + self.lag).await;
                return event;
            }
        }
    }
}
