//! Noticing that joining nodes do not reach the webhook. It fails open, so nothing else would tell.
//!
//! A replica cannot go by its own requests, since another may have answered. It goes by how the node was first stored.

use crate::{
    plan::{self, Node, Policies, read_record, record::Record},
    telemetry::metrics::Metrics,
};

#[derive(Default)]
pub struct MissedJoins {
    is_logged: bool,
}

impl MissedJoins {
    /// Takes the first version of a node that has just registered.
    pub fn see(&mut self, node: &Node, policies: &Policies, metrics: &Metrics) {
        let was_missed = !plan::admit(policies, node).changes.is_empty();
        if was_missed {
            metrics.missed_joins.inc();
        }
        if was_missed && !self.is_logged {
            self.is_logged = true;
            tracing::warn!(
                node = &*node.name,
                "a node joined without its taints, so the API server did not reach the webhook; let the control plane \
                 reach admission.port on these pods, as docs/clusters.md shows"
            );
        } else if !was_missed && self.is_logged && read_record(node).0 != Record::default() {
            self.is_logged = false;
            tracing::info!(node = &*node.name, "nodes join with their taints again");
        }
    }
}
