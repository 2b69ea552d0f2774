//! The controller's settings.

use std::time::Duration;

use crate::rollout::HoldSettings;

#[derive(Clone)]
pub struct Options {
    pub orphan_grace: Duration,
    pub stuck_after: Duration,
    pub hold: HoldSettings,
    /// Where the Lease and the ConfigMap with the settings are.
    pub namespace: String,
    /// Whether this process also answers admission requests, so that joining nodes should arrive tainted.
    pub serves_webhook: bool,
    /// The name of the Lease, if there is an election.
    pub lease: Option<String>,
}
