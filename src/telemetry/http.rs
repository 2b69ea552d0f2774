//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};

use super::metrics::Metrics;

/// The controller runs on the thread that answers these, so any answer shows that it is alive. An API server that
/// is down does not fail `/healthz`: a restart would only lose the caches.
pub fn routes(metrics: Arc<Metrics>, is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static) -> Router {
    let ready = async move || match is_ready() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "still starting; the log says what is missing\n"),
    };
    let render = async move || {
        ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], metrics.render())
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(move || async move { ready().await }))
        .route("/metrics", get(move || async move { render().await }))
}
