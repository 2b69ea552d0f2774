//! The webhook that taints a Node as it registers, on API servers without MutatingAdmissionPolicy.

mod certificates;
mod review;
mod rotator;

use std::{net::TcpListener, sync::Arc, time::Duration};

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;
use tokio::sync::watch;

use self::rotator::CertRotator;
use crate::{k8s::ApiClient, plan::Policies};

/// The current policies, once the caches have synced.
pub type Published = Option<Arc<Policies>>;

pub struct Options {
    pub namespace: String,
    /// The name of its Service, its Secret and its MutatingWebhookConfiguration.
    pub name: String,
    pub certificate_lifetime: Duration,
}

/// Serves for ever. `serving` turns true once the API server trusts the certificate in use.
pub async fn serve(
    api: ApiClient,
    listener: TcpListener,
    options: Options,
    policies: watch::Receiver<Published>,
    serving: watch::Sender<bool>,
) -> anyhow::Result<()> {
    let routes = review::routes(policies, api.metrics.clone());
    let rotator = CertRotator::new(&api, options)?;
    let mut current = rotator.next(None).await?;
    let tls = RustlsConfig::from_pem(current.cert.clone().into(), current.key.clone().into()).await;
    let unusable = "cannot use the webhook's certificate; empty its Secret to have a new one made";
    let tls = tls.context(unusable)?;
    let server = axum_server::from_tcp_rustls(listener, tls.clone())?.serve(routes.into_make_service());
    serving.send_replace(true);
    let rotate = async {
        loop {
            current = rotator.next(Some(&current)).await?;
            tls.reload_from_pem(current.cert.clone().into(), current.key.clone().into())
                .await
                .context(unusable)?;
            tracing::info!("the webhook serves a new certificate");
        }
    };
    tokio::select! {
        result = server => result.context("the webhook's listener failed"),
        result = rotate => result,
    }
}
