//! eksctl's `ClusterConfig`.

use super::{
    fields,
    group::Group,
    kubelet::Kubelet,
    notes::{Note, Notes},
    user_data,
};
use crate::{
    cli::files::{Source, yaml::Part},
    policy::keys,
};

pub fn groups(config: Part, notes: &Notes) -> anyhow::Result<Vec<Group>> {
    let mut groups = Vec::new();
    for (field, pool) in [("nodeGroups", keys::EKSCTL), ("managedNodeGroups", keys::EKS)] {
        for part in fields::list(config, field)? {
            groups.push(group(part, pool, notes)?);
        }
    }
    if groups.is_empty() {
        notes.add_in(
            Note::OtherKind,
            "a ClusterConfig without nodeGroups or managedNodeGroups",
            config.place(),
        );
    }
    Ok(groups)
}

fn group(part: Part, pool: &str, notes: &Notes) -> anyhow::Result<Group> {
    let name = fields::name(part, "name")?;
    let mut group = Group::new(part.place(), pool, name, notes);
    group.read_taints(part, "taints")?;
    let has_own_taints = !group.is_empty();
    group.read_labels(part, "labels")?;
    group.read_taints(part, "bottlerocket.settings.kubernetes.node-taints")?;
    group.read_labels(part, "bottlerocket.settings.kubernetes.node-labels")?;

    let mut kubelet = Kubelet::new(name, notes);
    if let Some(config) = fields::get(part, "kubeletExtraConfig")? {
        kubelet.read_configuration(config)?;
    }
    let mut commands = fields::list(part, "preBootstrapCommands")?;
    commands.extend(fields::get(part, "overrideBootstrapCommand")?);
    for command in commands {
        let text = group.fields.text(command)?.into();
        let source = Source { name: format!("the command at {}", command.place()), text };
        user_data::read(&source, &mut kubelet)?;
    }
    if has_own_taints && kubelet.has_config_taints() {
        notes.add(Note::TwoLists, name);
    }
    kubelet.add_to(&mut group)?;
    Ok(group)
}
