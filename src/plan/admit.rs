//! What a node gets as it registers. The chart's MutatingAdmissionPolicy says the same in CEL.

use std::collections::BTreeSet;

use super::{
    Change, Desired, Entry, Node, Plan, Policies, Startup, Why, read_record,
    record::{self, Claim, Record, Unreadable},
    select::View,
};
use crate::policy::RECORD;

/// The API server refuses an object whose annotations, keys and values together, have more bytes than this.
pub const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

/// Gives the node the taints, startup taints and `unless` taints of every policy that serves joining nodes, and their record.
///
/// No label is added, because NodeRestriction refuses a kubelet's Node that has a role label. Priority and
/// `remove` cannot keep a taint off, because CEL gets its policies one at a time and in no fixed order.
pub fn admit(policies: &Policies, node: &Node) -> Plan {
    let (mut record, unreadable_record) = read_record(node);
    let mut plan = Plan { paused: node.is_paused(), unreadable_record, ..Plan::default() };
    if plan.paused || matches!(plan.unreadable_record, Some(Unreadable::Newer { .. })) {
        return plan;
    }
    let labels = View::plain(node);
    let mut selected: Vec<_> = (policies.live.values())
        .filter(|policy| policy.serves_joining_nodes() && policy.selector.selects(&node.name, &labels))
        .collect();
    selected.sort_by_key(|policy| policy.rank());

    let mut settled = BTreeSet::new();
    for policy in selected {
        for (entry, want) in policy.at_birth() {
            let (Desired::Set(value) | Desired::Startup(Startup { value, .. })) = &want else { continue };
            let is_needless_gate = want.awaited_label().is_some_and(|key| labels.get(key).is_some());
            if is_needless_gate || !settled.insert(entry) {
                continue;
            }
            let startup = matches!(want, Desired::Startup { .. });
            let found = node.value(entry);
            // A startup taint's value is its agent's business.
            if found.is_some_and(|found| startup || found == value || has_line(&record, entry, found)) {
                continue;
            }
            let holders = [(policy.name.clone(), policy.retain)].into();
            let was = found.map(String::from);
            record
                .claims
                .insert(entry.clone(), Claim { value: value.clone(), holders, was, startup, adopted: false });
            plan.changes.push(Change {
                entry: entry.clone(),
                before: found.map(String::from),
                after: Some(value.clone()),
                policy: policy.name.clone(),
                why: Why::Declared,
            });
        }
    }
    if !plan.changes.is_empty() {
        plan.record = record::format(&record).filter(|text| fits(node, text)).map(Some);
    }
    plan
}

/// Whether taintkeeper gave the entry this value, as on a Node that is restored from a backup.
fn has_line(record: &Record, entry: &Entry, value: &str) -> bool {
    record.claims.get(entry).is_some_and(|claim| claim.value == value)
        || record.twins.get(entry).is_some_and(|twin| twin.value == value)
}

fn fits(node: &Node, record: &str) -> bool {
    let others = node.annotations.iter().filter(|(key, _)| *key != RECORD);
    let bytes: usize = others.chain([(RECORD, record)]).map(|(key, value)| key.len() + value.len()).sum();
    bytes <= MAX_ANNOTATION_BYTES
}
