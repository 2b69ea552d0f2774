//! The planner's view of a cluster, as the commands read it.

use anyhow::anyhow;

use super::output::{as_people_count, suggestion};
use crate::{
    k8s::{
        self, ApiClient, ApiError,
        objects::{self, StoredPolicy},
        pages::PAGE_SIZE,
        policies::read_pause_of_all,
    },
    plan::{Missing, Node, Policies},
};

/// In the order in which people count them.
pub async fn nodes(api: &ApiClient) -> Result<Vec<Node>, ApiError> {
    let mut nodes = Vec::new();
    k8s::nodes::for_each(api, PAGE_SIZE, |listed| nodes.push(listed.node)).await?;
    nodes.sort_by(|a, b| as_people_count(&a.name, &b.name));
    Ok(nodes)
}

/// Why every policy is paused, if they are. Whoever may not read the CRD gets what the controller last reported.
pub async fn pause_of_all(api: &ApiClient, stored: &[StoredPolicy]) -> Option<String> {
    let reported = || stored.iter().any(|stored| stored.status().all_paused).then(String::new);
    read_pause_of_all(api).await.unwrap_or_else(|_| reported())
}

/// The stored policies, as a controller that has seen them all would take them.
pub async fn policies(api: &ApiClient, stored: &[StoredPolicy]) -> Policies {
    let mut policies = Policies { paused_all: pause_of_all(api, stored).await, ..no_policies() };
    for policy in stored {
        match policy.decode() {
            Ok(policy) => drop(policies.live.insert(policy.name.clone(), policy.into())),
            Err(_) => drop(policies.missing.insert(objects::name(&policy.metadata), Missing::Unreadable)),
        }
    }
    policies
}

pub fn no_policies() -> Policies {
    Policies { orphans: Missing::LONG_GONE, complete: true, ..Policies::default() }
}

pub fn find<'a>(stored: &'a [StoredPolicy], name: &str) -> anyhow::Result<&'a StoredPolicy> {
    let names = || stored.iter().filter_map(|policy| policy.metadata.name.as_deref());
    let found = stored.iter().find(|policy| policy.metadata.name.as_deref() == Some(name));
    found.ok_or_else(|| {
        anyhow!("the cluster has no policy {name}, as kubectl get ntp shows{}", suggestion(name, names()))
    })
}
