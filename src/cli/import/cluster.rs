//! Node groups from live nodes: what all the nodes of a pool share.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;

use super::group::Group;
use crate::{
    cli::{
        keys,
        output::{self, tell},
    },
    plan::{self, Entry, Kind, Node},
    policy::{Effect, Taint, grammar::is_system_taint},
};

pub fn groups(nodes: &[Node], group_by: Option<&str>) -> anyhow::Result<Vec<Group>> {
    let keys = group_by.map_or(keys::POOLS.to_vec(), |key| vec![key]);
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
        tell(format!("left out {}, for want of a pool label", output::nodes(&alone)));
    }
    let mut system = BTreeSet::new();
    let groups =
        pools.into_iter().map(|((name, key), nodes)| group(name, key, &nodes, &mut system)).collect();
    if !system.is_empty() {
        tell(format!("left out what the system sets: {}", Vec::from_iter(system).join(", ")));
    }
    groups
}

fn group(name: &str, key: &str, nodes: &[&Node], system: &mut BTreeSet<String>) -> anyhow::Result<Group> {
    let mut group = Group::new(format!("pool {name}"), key, name);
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
    let mut unshared = BTreeSet::new();
    for ((entry, value), count) in counts {
        let is_system = if entry.kind == Kind::Label { keys::is_set_by_system } else { is_system_taint };
        // An agent has taken its taint off all but the newest nodes.
        let is_shared = count == nodes.len() || keys::agent(&entry.key).is_some();
        match entry.kind {
            _ if is_system(&entry.key) => drop(system.insert(entry.key)),
            _ if kept.contains(&entry) => {
                group.tell(format!("left out {}, which a policy keeps already", entry.describe(Some(value))))
            }
            _ if !is_shared => drop(unshared.insert(entry.to_string())),
            Kind::Taint(effect) => {
                group.taint(Taint { key: entry.key, value: value.into(), effect }, false)?
            }
            _ => group.label(&entry.key, value)?,
        }
    }
    if !unshared.is_empty() {
        group.tell(format!(
            "left out what its {} nodes do not share: {}",
            nodes.len(),
            Vec::from_iter(unshared).join(", ")
        ));
    }
    Ok(group)
}
