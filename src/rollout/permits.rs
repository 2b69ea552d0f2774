//! The table of requests, and of the permits that some of them have.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::plan::{Name, PendingNoExecute, pods::NoExecuteTaint};

/// How long a permit lasts, counted from when the pods that it rests on were read. Pods may land at any time.
pub const PERMIT_LIFETIME: Duration = Duration::from_secs(10);

/// What the hold or a drain has decided about one request.
#[derive(Debug)]
pub struct Ruling {
    pub node: Name,
    policy: Name,
    taint: NoExecuteTaint,
    /// For a yes, the time at which what it rests on was true.
    permitted_as_of: Option<Instant>,
}

impl Ruling {
    pub fn permit(node: &Name, request: &PendingNoExecute, as_of: Instant) -> Self {
        Self { permitted_as_of: Some(as_of), ..Self::deny(node, request) }
    }

    pub fn deny(node: &Name, request: &PendingNoExecute) -> Self {
        let (policy, taint) = (request.policy.clone(), request.taint.clone());
        Self { node: node.clone(), policy, taint, permitted_as_of: None }
    }
}

#[derive(Default)]
pub struct Permits {
    nodes: BTreeMap<Name, NodePermits>,
}

struct NodePermits {
    requests: Vec<PendingNoExecute>,
    /// For each request in turn, when its permit expires.
    expiries: Vec<Option<Instant>>,
}

impl Permits {
    pub fn requests(&self, node: &str) -> &[PendingNoExecute] {
        self.nodes.get(node).map_or(&[], |node| &node.requests)
    }

    /// A permit outlasts this only if its request is still the same.
    pub fn set_requests(&mut self, node: &Name, requests: Vec<PendingNoExecute>) {
        let expiries = requests.iter().map(|request| self.expiry(node, request)).collect();
        if requests.is_empty() {
            self.nodes.remove(node);
        } else {
            self.nodes.insert(node.clone(), NodePermits { requests, expiries });
        }
    }

    pub fn allows(&self, node: &str, request: &PendingNoExecute, now: Instant) -> bool {
        self.expiry(node, request).is_some_and(|expiry| now < expiry)
    }

    pub fn apply(&mut self, ruling: &Ruling) {
        let Some(node) = self.nodes.get_mut(&ruling.node) else { return };
        for (request, expiry) in node.requests.iter().zip(&mut node.expiries) {
            if request.policy == ruling.policy && request.taint == ruling.taint {
                *expiry = ruling.permitted_as_of.map(|as_of| as_of + PERMIT_LIFETIME);
            }
        }
    }

    pub fn revoke_node(&mut self, node: &str) {
        if let Some(node) = self.nodes.get_mut(node) {
            node.expiries.fill(None);
        }
    }

    pub fn revoke_policy(&mut self, policy: &Name) {
        for node in self.nodes.values_mut() {
            for (request, expiry) in node.requests.iter().zip(&mut node.expiries) {
                if request.policy == *policy {
                    *expiry = None;
                }
            }
        }
    }

    fn expiry(&self, node: &str, request: &PendingNoExecute) -> Option<Instant> {
        let node = self.nodes.get(node)?;
        let index = node.requests.iter().position(|known| known == request)?;
        node.expiries[index]
    }
}
