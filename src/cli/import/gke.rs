//! What `gcloud container` prints for a node pool or a cluster.

use super::{fields, group::Group, notes::Notes};
use crate::{cli::files::yaml::Part, policy::keys};

pub fn is_pool_or_cluster(object: Part) -> bool {
    is_pool(object) || object.get("nodePools").is_some_and(|pools| pools.items().any(is_pool))
}

/// It has no `kind`, and `--format` may have dropped most of its fields.
fn is_pool(object: Part) -> bool {
    let has_effect_of_gke = |taint: Part| taint.string("effect").is_some_and(|effect| effect.contains('_'));
    object.string("selfLink").is_some_and(|link| link.contains("/nodePools/"))
        || object.get("name").is_some() && object.get("config.machineType").is_some()
        || object.get("config.taints").is_some_and(|taints| taints.items().any(has_effect_of_gke))
}

pub fn groups(object: Part, notes: &Notes) -> anyhow::Result<Vec<Group>> {
    let pools = if is_pool(object) { vec![object] } else { fields::list(object, "nodePools")? };
    pools.into_iter().map(|pool| group(pool, notes)).collect()
}

fn group(pool: Part, notes: &Notes) -> anyhow::Result<Group> {
    let mut group = Group::new(pool.place(), keys::GKE, fields::name(pool, "name")?, notes);
    group.read_taints(pool, "config.taints")?;
    group.read_labels(pool, "config.labels")?;
    Ok(group)
}
