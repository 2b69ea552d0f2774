//! The two objects that hold the webhook's certificates. Each write names the version that was read.

use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Secret},
};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{ApiClient, ApiError};

const KEY: &str = "certificates.json";

/// A Secret and a MutatingWebhookConfiguration of the same name.
pub struct WebhookObjects {
    api: ApiClient,
    secrets: Api<Secret>,
    configurations: Api<MutatingWebhookConfiguration>,
    name: String,
    task: String,
}

/// Both objects as they were read.
pub struct StoredWebhook {
    secret: Secret,
    configuration: MutatingWebhookConfiguration,
}

impl StoredWebhook {
    pub fn certificates(&self) -> Option<&[u8]> {
        Some(&self.secret.data.as_ref()?.get(KEY)?.0)
    }
}

impl WebhookObjects {
    pub fn new(api: &ApiClient, namespace: &str, name: &str) -> Result<Self, ApiError> {
        let api = api.fork(|| {})?;
        Ok(Self {
            secrets: Api::namespaced(api.client.clone(), namespace),
            configurations: Api::all(api.client.clone()),
            name: name.into(),
            task: format!("get and patch secret {namespace}/{name} and mutatingwebhookconfiguration {name}"),
            api,
        })
    }

    pub async fn read(&self) -> Result<StoredWebhook, ApiError> {
        // Read in this order, a bundle from an older Secret can never replace one from a newer.
        let configuration = self.api.call(&self.task, self.configurations.get(&self.name)).await?;
        let secret = self.api.call(&self.task, self.secrets.get(&self.name)).await?;
        Ok(StoredWebhook { secret, configuration })
    }

    pub async fn write_certificates(&self, stored: &StoredWebhook, content: String) -> Result<(), ApiError> {
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": stored.secret.metadata.resource_version},
            "data": {KEY: ByteString(content.into())},
        }));
        self.api.call(&self.task, self.secrets.patch(&self.name, &PatchParams::default(), &patch)).await?;
        Ok(())
    }

    /// Sends nothing if every webhook has this bundle already.
    pub async fn write_ca_bundle(&self, stored: &StoredWebhook, bundle: String) -> Result<(), ApiError> {
        let bundle = ByteString(bundle.into());
        let webhooks = stored.configuration.webhooks.iter().flatten();
        let stale: Vec<_> = webhooks
            .filter(|webhook| webhook.client_config.ca_bundle.as_ref() != Some(&bundle))
            .map(|webhook| json!({"name": webhook.name, "clientConfig": {"caBundle": bundle}}))
            .collect();
        if !stale.is_empty() {
            let version = &stored.configuration.metadata.resource_version;
            let patch =
                Patch::Strategic(json!({"metadata": {"resourceVersion": version}, "webhooks": stale}));
            let params = PatchParams::default();
            self.api.call(&self.task, self.configurations.patch(&self.name, &params, &patch)).await?;
        }
        Ok(())
    }

    /// Logs how a whole round of reads and writes ended, once for as long as that stays the same.
    pub fn log_outcome<T>(&self, result: &Result<T, ApiError>) {
        self.api.log_outcome(&self.task, result);
    }
}
