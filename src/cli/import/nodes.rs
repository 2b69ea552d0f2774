//! Node groups from nodes, live or in a dump: what all the nodes of a pool share.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;

use super::{
    Options,
    group::Group,
    notes::{Note, Notes},
};
use crate::{
    cli::output,
    plan::{self, Entry, Kind, Node},
    policy::{Effect, Taint, grammar::is_system_taint, keys},
};

pub fn groups(nodes: &[Node], options: &Options, notes: &Notes) -> anyhow::Result<Vec<Group>> {
    let keys = options.pool_keys();
    let (mut pools, mut alone) = (BTreeMap::<_, Vec<&Node>>::new(), Vec::new());
    for node in nodes {
        match keys.iter().find_map(|key| Some((node.labels.get(key)?, *key))) {
            Some(pool) => pools.entry(pool).or_default().push(node),
            None => alone.push(&node.name),
        }
    }
    ensure!(
        !pools.is_empty(),
        "no node has any of the labels {}; name the label of your pools with --group-by",
        keys.join(", ")
    );
    if !alone.is_empty() {
        notes.add(Note::NoPoolLabel, output::nodes(&alone));
    }
    pools.into_iter().map(|((name, key), nodes)| group(name, key, &nodes, notes)).collect()
}

fn group(name: &str, key: &str, nodes: &[&Node], notes: &Notes) -> anyhow::Result<Group> {
    let mut group = Group::new("the nodes", key, name, notes);
    let (mut counts, mut kept) = (BTreeMap::<(Entry, &str), usize>::new(), BTreeSet::new());
    for node in nodes {
        let record = plan::read_record(node).0;
        kept.extend(record.claims.into_keys().chain(record.twins.into_keys()));
        let taints = node.taints.iter().filter_map(|it| {
            Some((Entry::new(Kind::Taint(Effect::parse(&it.effect)?), &it.key), &*it.value))
        });
        let labels = node
            .labels
            .iter()
            .filter(|label| label.0 != key)
            .map(|(key, value)| (Entry::new(Kind::Label, key), value));
        taints.chain(labels).for_each(|found| *counts.entry(found).or_default() += 1);
    }
    for ((entry, value), count) in counts {
        let (key, is_shared) = (&*entry.key, count == nodes.len());
        match entry.kind {
            Kind::Label if keys::is_set_by_system(key) => notes.add(Note::System, key),
            Kind::Taint(_) if is_system_taint(key) || keys::is_under(key, &["taintkeeper.dev"]) => {
                notes.add(Note::System, key)
            }
            _ if kept.contains(&entry) => group.note(Note::Kept, entry.describe(Some(value))),
            Kind::Label if keys::rewriter(key, value).is_some() => group.note(Note::Rewritten, key),
            // A node does not say whether a person set it, or the operator did as a default.
            Kind::Label if keys::operator(key).is_some() => {
                group.note(Note::OperatorSetting, entry.spell(value))
            }
            // An agent has taken its taint off all but the newest nodes.
            Kind::Taint(effect) if is_shared || keys::known_agent(key).is_some() => {
                group.taint(Taint { key: key.into(), value: value.into(), effect })?
            }
            Kind::Label if is_shared => group.label(key, value)?,
            _ => group.note(Note::Unshared, &entry),
        }
    }
    if nodes.len() == 1 && !group.is_empty() {
        notes.add(Note::OneNode, name);
    }
    Ok(group)
}
