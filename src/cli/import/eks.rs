//! What `aws eks describe-nodegroup` prints.

use super::{fields, group::Group, notes::Notes};
use crate::{cli::files::yaml::Part, policy::keys};

pub fn is_group(object: Part) -> bool {
    object.get("nodegroup").unwrap_or(object).get("nodegroupName").is_some()
}

pub fn group(object: Part, notes: &Notes) -> anyhow::Result<Group> {
    let part = object.get("nodegroup").unwrap_or(object);
    let mut group = Group::new(part.place(), keys::EKS, fields::name(part, "nodegroupName")?, notes);
    group.read_taints(part, "taints")?;
    group.read_labels(part, "labels")?;
    Ok(group)
}
