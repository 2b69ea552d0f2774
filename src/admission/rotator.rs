//! Keeps the certificates in the Secret that all replicas share, and the `caBundle` in step with it.
//!
//! Every replica does this, leader or not. Each write is conditional on the version read, so one of them wins.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use serde_json::json;

use super::certificates::{Certificate, Certificates};
use crate::k8s::{ApiClient, ApiError, webhook::WebhookObjects};

pub struct Options {
    pub namespace: String,
    /// The name of its Service, its Secret and its MutatingWebhookConfiguration.
    pub name: String,
    pub certificate_lifetime: Duration,
}

pub struct CertRotator {
    options: Options,
    objects: WebhookObjects,
}

#[derive(Debug, thiserror::Error)]
enum SyncError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Generate(#[from] rcgen::Error),
}

impl CertRotator {
    pub fn new(api: &ApiClient, options: Options) -> Result<Self, ApiError> {
        Ok(Self { objects: WebhookObjects::new(api, &options.namespace, &options.name)?, options })
    }

    /// Keeps both objects right until the certificate to serve is no longer `current`, and returns the new one.
    pub async fn next(&self, current: Option<&Certificate>) -> anyhow::Result<Certificate> {
        let at_most = Duration::from_secs(if current.is_some() { 5 } else { 1 });
        let interval = (self.options.certificate_lifetime / 20).min(at_most);
        loop {
            let result = match self.sync().await {
                Ok(certificate) => Ok(certificate),
                Err(SyncError::Api(error)) => Err(error),
                Err(SyncError::Generate(error)) => {
                    return Err(error)
                        .context("cannot make a certificate; check --webhook-name and --namespace");
                }
            };
            self.objects.log_outcome(&result);
            match result {
                Ok(Some(certificate)) if Some(&certificate) != current => return Ok(certificate),
                _ => tokio::time::sleep(interval).await,
            }
        }
    }

    async fn sync(&self) -> Result<Option<Certificate>, SyncError> {
        let Options { namespace, name, certificate_lifetime } = &self.options;
        let stored = self.objects.read().await?;
        let old: Certificates =
            stored.certificates().and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default();
        let (mut certificates, now) = (old.clone(), Timestamp::now());
        certificates.renew(&format!("{name}.{namespace}.svc"), *certificate_lifetime, now)?;
        if certificates != old {
            self.objects.write_certificates(&stored, json!(certificates).to_string()).await?;
        }
        self.objects.write_ca_bundle(&stored, certificates.bundle()).await?;
        Ok(certificates.to_serve(now).cloned())
    }
}
