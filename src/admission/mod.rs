//! The webhook that taints a Node as it registers, on API servers without MutatingAdmissionPolicy.

mod certificates;
mod keeper;
mod review;

use std::{net::TcpListener, time::Duration};

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;
use tokio::sync::watch;

use self::keeper::Keeper;
use crate::controller::{Published, link::Link};

pub struct Options {
    pub namespace: String,
    /// The name of its Service, its Secret and its MutatingWebhookConfiguration.
    pub name: String,
    pub certificate_lifetime: Duration,
}

/// Serves for ever. `serving` turns true once the API server trusts the certificate in use.
pub async fn serve(
    link: Link,
    listener: TcpListener,
    options: Options,
    policies: watch::Receiver<Published>,
    serving: watch::Sender<bool>,
) -> anyhow::Result<()> {
    let routes = review::routes(policies, link.metrics.clone());
    let keeper = Keeper::new(link, options)?;
    let mut current = keeper.next(None).await;
    let tls = RustlsConfig::from_pem(current.cert.clone().into(), current.key.clone().into()).await;
    let unusable = "cannot use the webhook's certificate; empty its Secret to have a new one made";
    let tls = tls.context(unusable)?;
    let server = axum_server::from_tcp_rustls(listener, tls.clone())?.serve(routes.into_make_service());
    serving.send_replace(true);
    let rotate = async {
        loop {
            current = keeper.next(Some(&current)).await;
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
