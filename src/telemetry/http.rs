//! `/healthz`, `/readyz` and `/metrics`.

use std::{sync::Arc, time::Duration};

use axum::{Router, body::Bytes, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::metrics::Metrics;

const PULSE: Duration = Duration::from_secs(5);
/// A controller that has not had a moment to spare for this long is taken to hang.
const HUNG_AFTER: Duration = Duration::from_secs(30);
/// With 1,000 policies an answer has hundreds of KiB, and it is held until its client has read it.
const SCRAPES_AT_ONCE: usize = 16;

struct Scrape {
    text: String,
    _turn: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Scrape {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

/// Call it on the controller's thread. The routes may be served on another.
///
/// An API server that is down does not fail `/healthz`: a restart would only lose the caches.
pub fn routes(metrics: Arc<Metrics>, is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static) -> Router {
    let (beat, last_beat) = watch::channel(Instant::now());
    tokio::spawn(async move {
        while beat.send(Instant::now()).is_ok() {
            sleep(PULSE).await;
        }
    });
    let health = async move || match last_beat.borrow().elapsed() < HUNG_AFTER {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the controller hangs; restart it\n"),
    };
    let ready = async move || match is_ready() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "still starting; the log says what is missing\n"),
    };
    // The controller clears the policies' series and sets them again, so only its own thread never sees half of them.
    let (controller, turns) = (Handle::current(), Arc::new(Semaphore::new(SCRAPES_AT_ONCE)));
    let render = async move || {
        let (metrics, _turn) = (metrics.clone(), turns.clone().acquire_owned().await.ok());
        let text = AbortOnDropHandle::new(controller.spawn(async move { metrics.render() })).await;
        let content_type = [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
        text.map(|text| (content_type, Bytes::from_owner(Scrape { text, _turn })))
            .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
    };
    Router::new()
        .route("/healthz", get(move || async move { health().await }))
        .route("/readyz", get(move || async move { ready().await }))
        .route("/metrics", get(move || async move { render().await }))
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use futures::FutureExt;
    use tokio::time::timeout;
    use tower::ServiceExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_so_many_unread_scrapes_are_held() {
        let routes = routes(Arc::new(Metrics::new()), || true);
        let scrape = || {
            timeout(
                PULSE,
                routes.clone().oneshot(http::Request::get("/metrics").body(Body::empty()).unwrap()),
            )
        };
        let mut unread =
            futures::future::try_join_all([(); SCRAPES_AT_ONCE].map(|()| scrape())).await.unwrap();
        assert!(scrape().await.is_err());
        unread.pop();
        assert!(scrape().await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn health_fails_once_the_controllers_thread_has_not_run_for_half_a_minute() {
        let routes = routes(Arc::new(Metrics::new()), || true);
        let health = || {
            let request = http::Request::get("/healthz").body(Body::empty()).unwrap();
            routes.clone().oneshot(request).now_or_never().unwrap().unwrap().status()
        };
        sleep(Duration::from_secs(100)).await;
        assert_eq!(health(), StatusCode::OK);
        // This moves the clock, and lets no task run.
        tokio::time::advance(HUNG_AFTER).now_or_never();
        assert_eq!(health(), StatusCode::SERVICE_UNAVAILABLE);
    }
}
