//! Node groups in the YAML and JSON of eksctl, EKS, Karpenter and kOps.

use anyhow::{Context, anyhow, bail};

use super::{group::Group, readiness};
use crate::{
    cli::{
        files::yaml::{Part, Shape},
        keys,
        output::{suggestion, tell},
    },
    policy::{Taint, spelling},
};

/// Where one format has each thing, below the part that describes a group.
struct Layout {
    pool: &'static str,
    name: &'static str,
    taints: &'static [&'static str],
    startup_taints: &'static [&'static str],
    labels: &'static [&'static str],
    annotations: &'static [&'static str],
}

const EKS: Layout = Layout {
    pool: keys::EKS,
    name: "nodegroupName",
    taints: &["taints"],
    startup_taints: &[],
    labels: &["labels"],
    annotations: &[],
};
const EKSCTL_MANAGED: Layout = Layout { name: "name", ..EKS };
const EKSCTL: Layout = Layout { pool: keys::EKSCTL, ..EKSCTL_MANAGED };
const KARPENTER: Layout = Layout {
    pool: keys::KARPENTER,
    name: "metadata.name",
    taints: &["spec.template.spec.taints"],
    startup_taints: &["spec.template.spec.startupTaints"],
    labels: &["spec.template.metadata.labels"],
    annotations: &["spec.template.metadata.annotations"],
};
const KOPS: Layout = Layout {
    pool: keys::KOPS,
    name: "metadata.name",
    taints: &["spec.taints", "spec.kubelet.taints"],
    labels: &["spec.nodeLabels"],
    ..EKS
};

/// The parts of an object that describe a group each, or `None` if it is of another kind.
fn parts(object: Part<'_>) -> Option<Vec<(Part<'_>, &'static Layout)>> {
    let api = object.string("apiVersion").and_then(|version| version.split('/').next());
    let each =
        |field, layout| object.get(field).into_iter().flat_map(Part::items).map(move |part| (part, layout));
    Some(match (api, object.string("kind")) {
        (Some("eksctl.io"), Some("ClusterConfig")) => {
            each("nodeGroups", &EKSCTL).chain(each("managedNodeGroups", &EKSCTL_MANAGED)).collect()
        }
        (Some("karpenter.sh"), Some("NodePool")) => vec![(object, &KARPENTER)],
        (Some("kops.k8s.io" | "kops"), Some("InstanceGroup")) => vec![(object, &KOPS)],
        _ => vec![(
            object.get("nodegroup").or(Some(object)).filter(|part| part.get(EKS.name).is_some())?,
            &EKS,
        )],
    })
}

pub fn is_known(object: &Part) -> bool {
    parts(*object).is_some() || readiness::is_rule(object)
}

pub fn groups(object: Part) -> anyhow::Result<Vec<Group>> {
    if readiness::is_rule(&object) {
        return readiness::groups(object);
    }
    let Some(parts) = parts(object) else {
        tell(format!(
            "{}: skipped {}, which is no node group",
            object.place(),
            object.string("kind").unwrap_or("a document")
        ));
        return Ok(Vec::new());
    };
    parts.into_iter().map(|(part, layout)| group(part, layout)).collect()
}

fn group(part: Part, layout: &Layout) -> anyhow::Result<Group> {
    let name = part
        .string(layout.name)
        .with_context(|| format!("{}: a group has no {}; give it one", part.place(), layout.name))?;
    let mut group = Group::new(format!("{}: group {name}", part.place()), layout.pool, name);
    let at = |paths: &'static [&str]| paths.iter().filter_map(|path| part.get(path));
    for (paths, startup) in [(layout.startup_taints, true), (layout.taints, false)] {
        for list in at(paths) {
            taints(list, name)?.into_iter().try_for_each(|taint| group.taint(taint, startup))?;
        }
    }
    for (paths, add) in [
        (layout.labels, Group::label as fn(&mut _, &str, &str) -> _),
        (layout.annotations, Group::annotation),
    ] {
        for map in at(paths) {
            if !matches!(map.shape(), Shape::Map(_)) {
                bail!("{}: group {name}: write these as key: value", map.place());
            }
            map.entries().try_for_each(|(key, value)| add(&mut group, key, text(value, name)?))?;
        }
    }
    Ok(group)
}

/// A list of `{key, value, effect}` or of `key=value:Effect`, or a map of `key: value:Effect`.
fn taints(all: Part, group: &str) -> anyhow::Result<Vec<Taint>> {
    let in_map = |(key, part): (&str, Part)| {
        let spelt = text(part, group)?;
        let (value, effect) = spelt.rsplit_once(':').unwrap_or(("", spelt));
        Ok(Taint {
            key: key.into(),
            value: value.into(),
            effect: spelling::effect(effect).map_err(|cause| error(part, group, cause))?,
        })
    };
    match all.shape() {
        Shape::Scalar(_) => Err(error(all, group, "write the taints as a list".into())),
        _ => all.items().map(|item| taint(item, group)).chain(all.entries().map(in_map)).collect(),
    }
}

/// `{key, value, effect}` or `key=value:Effect`.
pub fn taint(item: Part, group: &str) -> anyhow::Result<Taint> {
    if let Some(spelt) = item.text() {
        return spelling::taint(spelt).map_err(|cause| error(item, group, cause));
    }
    const FIELDS: [&str; 4] = ["key", "value", "effect", "timeAdded"];
    if let Some((key, part)) = item.entries().find(|(key, _)| !FIELDS.contains(key)) {
        return Err(error(part, group, format!("a taint has no field {key:?}{}", suggestion(key, FIELDS))));
    }
    let field = |name| item.get(name).map_or(Ok(""), |part| text(part, group));
    let effect = spelling::effect(field("effect")?)
        .map_err(|cause| error(item.get("effect").unwrap_or(item), group, cause))?;
    Ok(Taint { key: field("key")?.into(), value: field("value")?.into(), effect })
}

fn error(part: Part, group: &str, cause: String) -> anyhow::Error {
    anyhow!("{}: group {group}: {cause}", part.place())
}

pub fn text<'a>(part: Part<'a>, group: &str) -> anyhow::Result<&'a str> {
    let text = part
        .text()
        .with_context(|| format!("{}: group {group}: write text here, not a list or a map", part.place()))?;
    if matches!(part.shape(), Shape::Scalar(value) if value.is_boolean() || value.is_number()) {
        tell(format!("{}: warning: {text} has no quotes, and is taken as \"{text}\"", part.place()));
    }
    Ok(text)
}
