//! kOps's `InstanceGroup`.

use super::{
    fields,
    group::Group,
    notes::{Note, Notes},
};
use crate::{cli::files::yaml::Part, policy::keys};

pub fn group(object: Part, notes: &Notes) -> anyhow::Result<Group> {
    let name = fields::name(object, "metadata.name")?;
    let mut group = Group::new(object.place(), keys::KOPS, name, notes);
    let mut labels = group.fields.pairs(object, "spec.nodeLabels")?;
    labels.extend(group.fields.pairs(object, "spec.kubelet.nodeLabels")?);

    // A group that was copied from another may still give its nodes the other's name.
    let declared = labels.iter().find(|(key, _)| *key == keys::KOPS).map(|(_, value)| *value);
    group.select([(keys::KOPS.into(), declared.unwrap_or(name).into())].into());
    group.read_taints(object, "spec.taints")?;
    group.read_taints(object, "spec.kubelet.taints")?;
    labels.into_iter().try_for_each(|(key, value)| group.label(key, value))?;

    if declared.is_none() && !group.is_empty() {
        notes.add(Note::UndeclaredLabel, name);
    }
    if !group.spec.taints.is_empty() || !group.spec.startup_taints.is_empty() {
        notes.add(Note::LateLabel, name);
    }
    Ok(group)
}
