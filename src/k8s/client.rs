//! The client: a deadline on every request, a pause when the API server asks for one, and one log line for a fault.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Request, Response, StatusCode, header};
use kube::{
    Client, Config,
    client::{Body, ClientBuilder},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};
use tower::{
    BoxError, ServiceExt,
    util::{BoxService, MapFutureLayer, MapResponseLayer},
};

use super::{ApiError, ErrorKind, error::DeadlineExceeded};
use crate::telemetry::{logs::ErrorDedup, metrics::Metrics};

/// How long a response may take to begin. It is above the 10 s that an admission webhook gets by default.
const DEADLINE: Duration = Duration::from_secs(15);
/// The server is asked to end each watch after this long, so a healthy connection is never silent for longer.
pub(super) const WATCH_SECONDS: u32 = 44;
/// This is within the 5 s margin after which kube's watcher would reconnect without reporting an error.
const READ_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 4);
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// What carries requests to an API server.
pub type Transport = BoxService<Request<Body>, Response<Body>, BoxError>;

#[derive(Clone)]
pub struct ApiClient {
    pub(super) client: Client,
    /// A disruption budget refuses with 429 too. That says nothing of the server's load, so it must pause nothing.
    pub(super) eviction_client: Client,
    paused_until: Arc<Mutex<Instant>>,
    connect: Arc<dyn Fn() -> kube::Result<Transport> + Send + Sync>,
    pub(super) errors: ErrorDedup,
    pub server: http::Uri,
    pub metrics: Arc<Metrics>,
}

impl ApiClient {
    pub fn new(mut config: Config, metrics: Arc<Metrics>) -> Result<Self, ApiError> {
        // kube's own retries last minutes, and would send a patch long after it was planned.
        config.default_retry = false;
        config.read_timeout = Some(READ_TIMEOUT);
        let agent = HeaderValue::from_static(concat!("taintkeeper/", env!("CARGO_PKG_VERSION")));
        config.headers.push((header::USER_AGENT, agent));
        let (server, namespace) = (config.cluster_url.clone(), config.default_namespace.clone());
        let connect = move || {
            let client = Client::try_from(config.clone())?;
            let send = move |request| {
                let client = client.clone();
                async move { Ok(client.send(request).await?) }
            };
            Ok(tower::service_fn(send).boxed())
        };
        Self::with_transport(connect, server, &namespace, metrics)
    }

    /// Each call of `connect` must give a transport with connections of its own.
    pub fn with_transport(
        connect: impl Fn() -> kube::Result<Transport> + Send + Sync + 'static,
        server: http::Uri,
        namespace: &str,
        metrics: Arc<Metrics>,
    ) -> Result<Self, ApiError> {
        let paused_until = Arc::new(Mutex::new(Instant::now()));
        let open = || connect().map_err(ApiError::bad_kubeconfig);
        Ok(Self {
            client: build(open()?, namespace, pause_after_429(paused_until.clone(), || {})),
            eviction_client: build(open()?, namespace, |_, _| {}),
            paused_until,
            connect: Arc::new(connect),
            errors: ErrorDedup::default(),
            server,
            metrics,
        })
    }

    /// A client with its own connections and its own pause, so that a 429 for a Node's patch stalls neither a watch
    /// nor the Lease. It calls `on_success` whenever a successful response begins.
    pub(super) fn fork(&self, on_success: impl Fn() + Send + Sync + 'static) -> Result<Self, ApiError> {
        let paused_until = Arc::new(Mutex::new(Instant::now()));
        let transport = (self.connect)().map_err(ApiError::bad_kubeconfig)?;
        let observe = pause_after_429(paused_until.clone(), on_success);
        Ok(Self { client: build(transport, self.default_namespace(), observe), paused_until, ..self.clone() })
    }

    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Whether the API server has answered 429, and the wait that it asked for is not over.
    pub fn is_paused(&self) -> bool {
        Instant::now() < *self.paused_until.lock()
    }

    pub async fn wait_out_pause(&self) {
        while self.is_paused() {
            let until = *self.paused_until.lock();
            sleep_until(until).await;
        }
    }

    /// Sends a request once any pause is over. `task` completes the sentence "cannot ...".
    ///
    /// Patches of Nodes and evictions do not come this way, because they must be decided again after a pause.
    pub(super) async fn call<T>(
        &self,
        task: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ApiError> {
        self.wait_out_pause().await;
        request.await.map_err(|error| ApiError::new(task, &self.server, &error))
    }

    /// Logs the first failure of a task, and its first success after that.
    pub(super) fn log_outcome<T>(&self, task: &str, result: &Result<T, ApiError>) {
        match result {
            Ok(_) => self.errors.succeeded(task),
            // Someone else was quicker, which is no fault.
            Err(error) if error.kind == ErrorKind::Conflict => {}
            Err(error) => self.errors.failed(task, &error.advice, &error.detail),
        }
    }

    /// [`Self::call`] and [`Self::log_outcome`] in one.
    pub(super) async fn call_and_log<T>(
        &self,
        task: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ApiError> {
        let result = self.call(task, request).await;
        self.log_outcome(task, &result);
        result
    }
}

/// Puts the deadline on a transport, and shows `observe` the status and the headers of each response.
fn build(
    transport: Transport,
    namespace: &str,
    observe: impl Fn(StatusCode, &http::HeaderMap) + Send + Sync + 'static,
) -> Client {
    let observe = Arc::new(observe);
    let deadline = MapFutureLayer::new(|response| async move {
        let answer: Result<Response<Body>, BoxError> =
            timeout(DEADLINE, response).await.map_err(|_| DeadlineExceeded(DEADLINE))?;
        answer
    });
    let observer = MapResponseLayer::new(move |response: Response<Body>| {
        observe(response.status(), response.headers());
        response
    });
    ClientBuilder::new(transport, namespace).with_layer(&deadline).with_layer(&observer).build()
}

fn pause_after_429(
    paused_until: Arc<Mutex<Instant>>,
    on_success: impl Fn(),
) -> impl Fn(StatusCode, &http::HeaderMap) {
    move |status, headers| {
        if status.is_success() {
            on_success();
        } else if status == StatusCode::TOO_MANY_REQUESTS {
            let asked = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let pause = Duration::from_secs(asked.unwrap_or(1)).min(MAX_PAUSE);
            let mut until = paused_until.lock();
            *until = (*until).max(Instant::now() + pause);
        }
    }
}
