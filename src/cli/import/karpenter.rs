//! Karpenter's `NodePool`.

use super::{fields, group::Group, notes::Notes};
use crate::{cli::files::yaml::Part, policy::keys};

pub fn group(pool: Part, notes: &Notes) -> anyhow::Result<Group> {
    let mut group = Group::new(pool.place(), keys::KARPENTER, fields::name(pool, "metadata.name")?, notes);
    for taint in group.fields.taints(pool, "spec.template.spec.startupTaints")? {
        group.startup_taint(taint)?;
    }
    group.read_taints(pool, "spec.template.spec.taints")?;
    group.read_labels(pool, "spec.template.metadata.labels")?;
    for (key, value) in group.fields.pairs(pool, "spec.template.metadata.annotations")? {
        group.annotation(key, value)?;
    }
    Ok(group)
}
