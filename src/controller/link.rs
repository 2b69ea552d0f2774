//! The way to the API server: a deadline on every request, a pause when it asks for one, and advice when it fails.

use std::{
    error::Error as _,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use kube::{Client, Config};
use tokio::time::{Instant, sleep_until, timeout};
use tower::BoxError;

use crate::telemetry::{
    logs::Complaints,
    metrics::{Contact, Metrics},
};

/// How long a response may take to begin. It is above the 10 s that an admission webhook gets by default.
const DEADLINE: Duration = Duration::from_secs(15);
/// The server is asked to end each watch after this long, so a healthy connection is never silent for longer.
pub const WATCH_SECONDS: u32 = 44;
/// Below the 5 s margin after which kube's watcher would reconnect without a word.
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 4);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// A node's patch or an eviction that has waited longer than this may rest on a policy that was since paused or edited.
pub const FRESH: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Link {
    config: Config,
    pub metrics: Arc<Metrics>,
    complaints: Complaints,
}

impl Link {
    pub fn new(mut config: Config, metrics: Arc<Metrics>) -> Self {
        // kube's own retries last minutes, and would send a plan long after it was made.
        config.default_retry = false;
        config.read_timeout = Some(SILENCE);
        let agent = http::HeaderValue::from_static(concat!("taintkeeper/", env!("CARGO_PKG_VERSION")));
        config.headers.push((http::header::USER_AGENT, agent));
        Self { config, metrics, complaints: Complaints::default() }
    }

    /// A client with connections of its own. After a 429, all its requests wait as long as the server asked.
    pub fn client(&self, contact: Option<Contact>) -> kube::Result<Client> {
        let inner = Client::try_from(self.config.clone())?;
        let resume_at = Arc::new(Mutex::new(Instant::now()));
        let send = move |request: http::Request<_>| {
            let (inner, resume_at, contact) = (inner.clone(), resume_at.clone(), contact.clone());
            async move {
                let at = *resume_at.lock().unwrap_or_else(PoisonError::into_inner);
                let pause = at.saturating_duration_since(Instant::now());
                if !pause.is_zero() {
                    sleep_until(at).await;
                }
                let writes_node = request.method() == http::Method::PATCH
                    && request.uri().path().contains("/api/v1/nodes/");
                let is_eviction = request.uri().path().ends_with("/eviction");
                if (writes_node || is_eviction) && pause > FRESH {
                    return Err(
                        "the API server asked for a pause (HTTP 429), so the plan is made again".into()
                    );
                }
                let response = timeout(DEADLINE, inner.send(request)).await;
                let response = response.map_err(|_| format!("no answer within {DEADLINE:?}"))??;
                // A disruption budget refuses with 429 too, which says nothing of the server's load.
                if response.status() == http::StatusCode::TOO_MANY_REQUESTS && !is_eviction {
                    let asked = response.headers().get(http::header::RETRY_AFTER);
                    let seconds = asked.and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(1);
                    let at = Instant::now() + Duration::from_secs(seconds).min(MAX_PAUSE);
                    *resume_at.lock().unwrap_or_else(PoisonError::into_inner) = at;
                }
                if let Some(contact) = contact.filter(|_| response.status().is_success()) {
                    contact.touch();
                }
                Ok::<_, BoxError>(response)
            }
        };
        Ok(Client::new(tower::service_fn(send), &self.config.default_namespace))
    }

    /// Logs, once, that `task` fails, and what to do. Returns the advice.
    pub fn complain(&self, task: &str, error: &kube::Error) -> String {
        let advice = self.advice(task, error);
        self.complaints.raise(task, &advice, &detail(error));
        advice
    }

    /// `task` completes "cannot ...".
    pub fn advice(&self, task: &str, error: &kube::Error) -> String {
        let server = &self.config.cluster_url;
        match code(error) {
            Some(404) if task.contains("nodetaintpolicies") => {
                "the NodeTaintPolicy CRD is not installed; install the \
                chart, or run: taintkeeper crd | kubectl apply --server-side -f -"
                    .into()
            }
            Some(404) => format!("cannot {task}: it does not exist; install or upgrade the chart"),
            Some(401) => {
                format!("the API server at {server} rejects the credentials; renew the kubeconfig or token")
            }
            Some(403) => format!("not allowed to {task}; grant that right, as docs/security.md lists it"),
            Some(429 | 500..) => {
                format!("the API server at {server} is overloaded or failing; check its health")
            }
            Some(_) => format!("cannot {task}: the API server refuses, for the reason in the detail"),
            None if matches!(error, kube::Error::SerdeError(_)) => {
                format!("cannot {task}: the answer is not understood")
            }
            None => format!(
                "cannot reach the API server at {server}; check the address, the network and its certificate"
            ),
        }
    }

    pub fn recovered(&self, task: &str) {
        self.complaints.clear(task);
    }

    /// Complains of a failure, or notes a success. A conflict is neither: someone else was quicker.
    pub fn check<T>(&self, task: &str, result: kube::Result<T>) -> Option<T> {
        match &result {
            Ok(_) => self.recovered(task),
            Err(error) if code(error) == Some(409) => {}
            Err(error) => drop(self.complain(task, error)),
        }
        result.ok()
    }
}

/// The HTTP status, if the server answered with an error.
pub fn code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// The server's own words, or else the root cause.
pub fn detail(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("{} (HTTP {})", status.message, status.code),
        _ => std::iter::successors(error.source(), |&cause| cause.source())
            .last()
            .map_or_else(|| error.to_string(), ToString::to_string),
    }
}
