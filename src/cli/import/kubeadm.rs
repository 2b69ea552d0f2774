//! kubeadm's `InitConfiguration` and `JoinConfiguration`.

use super::{
    Options, fields,
    group::Group,
    kubelet::Kubelet,
    notes::{Note, Notes},
};
use crate::{
    cli::files::yaml::{Part, Shape},
    policy::Taint,
};

pub fn is_config(object: Part) -> bool {
    matches!(fields::kind(object), ("kubeadm.k8s.io", "InitConfiguration" | "JoinConfiguration"))
}

/// `shared` are the KubeletConfigurations in the same file, which kubeadm gives to every node.
pub fn group(object: Part, shared: &[Part], options: &Options, notes: &Notes) -> anyhow::Result<Group> {
    let mut kubelet = Kubelet::of_file(&object.place().file, notes);
    shared.iter().try_for_each(|config| kubelet.read_configuration(*config))?;
    read(object, &mut kubelet)?;
    kubelet.name_node(object.string("nodeRegistration.name"));
    kubelet.group(object.place().to_string(), options)
}

/// Reads either kind, as a document or as the part of one of Cluster API's.
pub fn read(config: Part, kubelet: &mut Kubelet) -> anyhow::Result<()> {
    let is_control_plane =
        fields::kind(config).1 == "InitConfiguration" || config.get("controlPlane").is_some();
    let taints = kubelet.fields.taints(config, "nodeRegistration.taints")?;
    if is_control_plane {
        if config.get("nodeRegistration.taints").is_none() {
            kubelet.fields.notes.add(Note::KubeadmDefault, config.place());
        }
        // kubeadm taints a control-plane node itself, and a worker through the kubelet's flag.
        kubelet.installer_taints = taints;
    } else if !taints.is_empty() {
        let spell = |taint: &Taint| format!("{}={}:{}", taint.key, taint.value, taint.effect.as_str());
        kubelet.set_taints(&taints.iter().map(spell).collect::<Vec<_>>(), &config.place().to_string())?;
    }

    let Some(args) = fields::get(config, "nodeRegistration.kubeletExtraArgs")? else { return Ok(()) };
    if matches!(args.shape(), Shape::Scalar(_)) {
        return Err(kubelet.fields.error(args, "write kubeletExtraArgs as a list of name and value"));
    }
    // They are a map until v1beta3, and a list from v1beta4.
    let mut flags: Vec<(&str, Part)> = args.entries().collect();
    for item in args.items() {
        let flag = item.string("name").zip(item.entries().find(|(key, _)| *key == "value"));
        let (name, (_, value)) =
            flag.ok_or_else(|| kubelet.fields.error(item, "give it a name and a value"))?;
        flags.push((name, value));
    }
    for (name, value) in flags {
        let text = value.text().ok_or_else(|| kubelet.fields.error(value, "write the value as one text"))?;
        kubelet.read_flag(name, text, value)?;
    }
    Ok(())
}
