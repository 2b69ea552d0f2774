//! Cluster API's `MachineDeployment` and `MachinePool`, with the kubeadm configuration that they refer to.

use super::{
    Options, fields,
    group::Group,
    kubeadm,
    kubelet::Kubelet,
    notes::{Note, Notes},
    unread,
};
use crate::cli::{files::yaml::Part, keys};

/// Cluster API copies a Machine's labels under these to its node, some time after the node has joined.
const COPIED: [&str; 3] =
    ["node-role.kubernetes.io", "node-restriction.kubernetes.io", "node.cluster.x-k8s.io"];
const REFERENCE: &str = "spec.template.spec.bootstrap.configRef";

pub fn is_group(object: Part) -> bool {
    matches!(fields::kind(object), ("cluster.x-k8s.io", "MachineDeployment" | "MachinePool"))
}

/// Whether `config` is the kubeadm configuration of that group's machines.
pub fn bootstraps(config: Part, group: Part) -> bool {
    let Some(reference) = group.get(REFERENCE) else { return false };
    let namespaces = config.string("metadata.namespace").zip(group.string("metadata.namespace"));
    matches!(fields::kind(config), ("bootstrap.cluster.x-k8s.io", "KubeadmConfigTemplate" | "KubeadmConfig"))
        && config.string("kind") == reference.string("kind")
        && config.string("metadata.name") == reference.string("name")
        && namespaces.is_none_or(|(a, b)| a == b)
}

/// `all` are the objects of every file, with those of the group's own file first.
pub fn group(object: Part, all: &[Part], options: &Options, notes: &Notes) -> anyhow::Result<Group> {
    let name = fields::name(object, "metadata.name")?;
    let mut kubelet = Kubelet::new(name, notes);
    if let Some(config) = all.iter().find(|config| bootstraps(**config, object)) {
        read_bootstrap(*config, &mut kubelet)?;
    } else if let Some(reference) = object.get(REFERENCE) {
        let [kind, name] = ["kind", "name"].map(|field| reference.string(field).unwrap_or_default());
        let note = if kind.starts_with("Kubeadm") { Note::Missing } else { Note::Unread };
        kubelet.fields.note(note, format!("{kind} {name}"));
    }

    let registered = kubelet.labels.clone();
    for (key, value) in kubelet.fields.pairs(object, "spec.template.metadata.labels")? {
        if keys::is_under(key, &COPIED) {
            kubelet.add_labels(&[format!("{key}={value}")]);
        } else if !keys::is_under(key, &["cluster.x-k8s.io"]) {
            kubelet.fields.note(Note::MachineLabel, key);
        }
    }
    // Admission sees only the labels that the kubelet registers with, so those select if they can.
    let mut early = Kubelet::new(name, notes);
    early.labels = registered;
    let is_late = early.labels.is_empty()
        || options.group_by.as_ref().is_some_and(|key| !early.labels.contains_key(key));
    let origin = format!("{}: group {name}", object.place());
    let mut group = if is_late { &kubelet } else { &early }.select(origin, options)?;

    for part in fields::list(object, "spec.template.spec.taints")? {
        let taint = group.fields.taint(part, &["propagation"])?;
        match part.string("propagation") {
            Some("Always") => group.taint(taint)?,
            Some("OnInitialization") => group.initial_taint(taint)?,
            _ => {
                return Err(group
                    .fields
                    .error(part, "give the taint a propagation of Always or OnInitialization"));
            }
        }
    }
    kubelet.add_to(&mut group)?;
    for (key, value) in group.fields.pairs(object, "spec.template.metadata.annotations")? {
        if keys::is_under(key, &["node.cluster.x-k8s.io"]) {
            group.annotation(key, value)?;
        }
    }
    if is_late && options.selector.is_none() && group.spec.node_selector.is_some() && !group.is_empty() {
        notes.add(Note::LateLabel, &group.name);
    }
    Ok(group)
}

fn read_bootstrap(config: Part, kubelet: &mut Kubelet) -> anyhow::Result<()> {
    let Some(spec) = config.get("spec.template.spec").or(config.get("spec")) else { return Ok(()) };
    if let Some(join) = fields::get(spec, "joinConfiguration")? {
        kubeadm::read(join, kubelet)?;
    }
    for (field, part) in spec.entries() {
        if field != "joinConfiguration" && unread::has_entries(&part.json()) {
            kubelet.fields.notes.add_in(Note::Unread, field, part.place());
        }
    }
    Ok(())
}
