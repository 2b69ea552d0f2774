//! What `az aks` prints for a node pool or a cluster.

use super::{fields, group::Group, notes::Notes};
use crate::{cli::files::yaml::Part, policy::keys};

pub fn is_pool_or_cluster(object: Part) -> bool {
    let is_telling = |key| ["agentPoolProfiles", "vmSize", "nodeTaints"].contains(&key);
    object.get("name").is_some() && properties(object).entries().any(|(key, _)| is_telling(key))
}

/// `az aks` lifts these to the top, and `az resource` and `az rest` do not.
fn properties(object: Part) -> Part {
    object.get("properties").unwrap_or(object)
}

pub fn groups(object: Part, notes: &Notes) -> anyhow::Result<Vec<Group>> {
    let pools = fields::list(properties(object), "agentPoolProfiles")?;
    let pools = if pools.is_empty() { vec![object] } else { pools };
    pools.into_iter().map(|pool| group(pool, notes)).collect()
}

fn group(pool: Part, notes: &Notes) -> anyhow::Result<Group> {
    let mut group = Group::new(pool.place(), keys::AKS, fields::name(pool, "name")?, notes);
    group.read_taints(properties(pool), "nodeTaints")?;
    for taint in group.fields.taints(properties(pool), "nodeInitializationTaints")? {
        group.initial_taint(taint)?;
    }
    group.read_labels(properties(pool), "nodeLabels")?;
    Ok(group)
}
