//! Keeps the certificates in the Secret that all replicas share, and the `caBundle` in step with it.
//!
//! Every replica does this, leader or not. Each write is conditional on the version read, so one of them wins.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Secret},
};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{
    Options,
    certificates::{Certificate, Certificates},
};
use crate::controller::link::Link;

const KEY: &str = "certificates.json";

pub struct Keeper {
    link: Link,
    options: Options,
    secrets: Api<Secret>,
    configurations: Api<MutatingWebhookConfiguration>,
}

impl Keeper {
    pub fn new(link: Link, options: Options) -> kube::Result<Self> {
        let client = link.client(None)?;
        Ok(Self {
            secrets: Api::namespaced(client.clone(), &options.namespace),
            configurations: Api::all(client),
            link,
            options,
        })
    }

    /// Keeps both objects right until the certificate to serve is no longer `current`, and returns the new one.
    pub async fn next(&self, current: Option<&Certificate>) -> Certificate {
        let Options { namespace, name, certificate_lifetime } = &self.options;
        let task = format!("get and patch secret {namespace}/{name} and mutatingwebhookconfiguration {name}");
        let every =
            (*certificate_lifetime / 20).min(Duration::from_secs(if current.is_some() { 5 } else { 1 }));
        loop {
            match self.link.check(&task, self.sync().await).flatten() {
                Some(certificate) if Some(&certificate) != current => return certificate,
                _ => tokio::time::sleep(every).await,
            }
        }
    }

    async fn sync(&self) -> kube::Result<Option<Certificate>> {
        let Options { namespace, name, certificate_lifetime } = &self.options;
        let params = PatchParams::default();
        // Read in this order, a bundle from an older Secret can never replace one from a newer.
        let configuration = self.configurations.get(name).await?;
        let secret = self.secrets.get(name).await?;

        let stored = secret.data.as_ref().and_then(|data| serde_json::from_slice(&data.get(KEY)?.0).ok());
        let stored: Certificates = stored.unwrap_or_default();
        let (mut certificates, now) = (stored.clone(), Timestamp::now());
        let renewed = certificates.renew(&format!("{name}.{namespace}.svc"), *certificate_lifetime, now);
        renewed.map_err(|error| kube::Error::Service(error.into()))?;
        if certificates != stored {
            let patch = json!({
                "metadata": {"resourceVersion": secret.metadata.resource_version},
                "data": {KEY: ByteString(json!(certificates).to_string().into())},
            });
            self.secrets.patch(name, &params, &Patch::Merge(patch)).await?;
        }

        let bundle = ByteString(certificates.bundle().into());
        let stale: Vec<_> = (configuration.webhooks.iter().flatten())
            .filter(|webhook| webhook.client_config.ca_bundle.as_ref() != Some(&bundle))
            .map(|webhook| json!({"name": webhook.name, "clientConfig": {"caBundle": bundle}}))
            .collect();
        if !stale.is_empty() {
            let patch = json!({"metadata": {"resourceVersion": configuration.metadata.resource_version}, "webhooks": stale});
            self.configurations.patch(name, &params, &Patch::Strategic(patch)).await?;
        }
        Ok(certificates.to_serve(now).cloned())
    }
}
