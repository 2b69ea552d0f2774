//! Changes to many nodes, with the nodes that change alike in one group.

use std::collections::BTreeMap;

use serde::Serialize;

use super::output::{self, BOLD, GREEN, PLAIN, Page, RED};
use crate::plan::{self, Kind, Name, Plan};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Change {
    kind: &'static str,
    key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    effect: Option<&'static str>,
    before: Option<String>,
    after: Option<String>,
    policy: Name,
    why: String,
    #[serde(skip)]
    entry: plan::Entry,
}

#[derive(Serialize)]
pub struct Group {
    pub nodes: Vec<Name>,
    /// None if only the record changes.
    pub changes: Vec<Change>,
}

impl From<&plan::Change> for Change {
    fn from(plan::Change { entry, before, after, policy, why }: &plan::Change) -> Self {
        Self {
            kind: entry.kind.noun(),
            key: entry.key.clone(),
            effect: if let Kind::Taint(effect) = entry.kind { Some(effect.as_str()) } else { None },
            before: before.clone(),
            after: after.clone(),
            policy: policy.clone(),
            why: why.to_string(),
            entry: entry.clone(),
        }
    }
}

/// The writes of these plans, largest group first.
pub fn groups<'a>(plans: impl IntoIterator<Item = (&'a Name, &'a Plan)>) -> Vec<Group> {
    let mut groups = BTreeMap::<Vec<Change>, Vec<Name>>::new();
    for (node, plan) in plans.into_iter().filter(|(_, plan)| plan.needs_write()) {
        groups.entry(plan.changes.iter().map(Into::into).collect()).or_default().push(node.clone());
    }
    let mut groups: Vec<_> = groups.into_iter().map(|(changes, nodes)| Group { nodes, changes }).collect();
    groups.sort_by(|a, b| b.nodes.len().cmp(&a.nodes.len()).then_with(|| a.nodes.cmp(&b.nodes)));
    groups
}

pub fn show(page: &mut Page, groups: &[Group]) {
    /// Past this, nodes differ too much for a reader to follow.
    const SHOWN: usize = 50;
    for group in groups.iter().take(SHOWN) {
        page.gap();
        page.line(BOLD, output::nodes(&group.nodes));
        show_changes(page, &group.changes);
    }
    if let Some(rest) = groups.get(SHOWN..).filter(|rest| !rest.is_empty()) {
        let nodes = output::count(rest.iter().map(|group| group.nodes.len()).sum(), "more node");
        page.heading(format!("{nodes} change in other ways; -o json has them all"));
    }
}

pub fn show_changes(page: &mut Page, changes: &[Change]) {
    if changes.is_empty() {
        page.line(PLAIN, "  only the record changes");
    }
    for Change { entry, before, after, policy, why, .. } in changes {
        let cause = format!("  ({policy}: {why})");
        if let Some(before) = before {
            page.line(
                RED,
                format!("- {}{}", entry.describe(Some(before)), if after.is_none() { &cause } else { "" }),
            );
        }
        if let Some(after) = after {
            page.line(GREEN, format!("+ {}{cause}", entry.describe(Some(after))));
        }
    }
}
