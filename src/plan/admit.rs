//! What a node gets as it registers. The chart's MutatingAdmissionPolicy says the same in CEL.

use super::{
    Change, Desired, Kind, Node, Plan, Policies, Why, read_record,
    record::{self, Claim, Unreadable},
    select::View,
};

/// Adds the taints and startup taints of every enforcing policy that the node lacks, and their record.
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
        .filter(|policy| policy.frozen.is_none() && policy.selector.selects(&node.name, &labels))
        .collect();
    selected.sort_by_key(|policy| policy.rank());

    for policy in selected {
        for (entry, want) in policy.desired.iter().filter(|(entry, _)| matches!(entry.kind, Kind::Taint(_))) {
            let (Desired::Set(value) | Desired::Startup { value, .. }) = want else { continue };
            if node.value(entry).is_some() || plan.changes.iter().any(|change| change.entry == *entry) {
                continue;
            }
            let holders = [(policy.name.clone(), policy.retain)].into();
            let startup = matches!(want, Desired::Startup { .. });
            record.claims.insert(entry.clone(), Claim { value: value.clone(), holders, was: None, startup });
            plan.changes.push(Change {
                entry: entry.clone(),
                before: None,
                after: Some(value.clone()),
                policy: policy.name.clone(),
                why: Why::Declared,
            });
        }
    }
    if !plan.changes.is_empty() {
        plan.record = Some(record::format(&record));
    }
    plan
}
