//! `maxNodes` over a group of nodes, with writes that the watch shows late.

use proptest::{collection::vec, prelude::*};

use super::*;

/// What a replica knows, and the cluster as it really is.
struct Group {
    policies: Policies,
    ceilings: Ceilings,
    /// Each node and its version, as stored and as the watch last showed it.
    stored: Vec<(Node, u32)>,
    seen: Vec<(Node, u32)>,
}

fn limited(name: &str, max_nodes: &str) -> Policy {
    let taint = format!("key: k, effect: NoSchedule, when: {{label: ill}}{max_nodes}");
    policy(name, &format!("conditionalTaints: [{{{taint}}}]"))
}

impl Group {
    fn new(policies: Policies, nodes: Vec<Node>) -> Self {
        let named =
            nodes.into_iter().enumerate().map(|(i, node)| (Node { name: format!("n{i}").into(), ..node }, 0));
        let stored: Vec<_> = named.collect();
        let mut group = Self { policies, ceilings: Ceilings::default(), seen: stored.clone(), stored };
        group.replan();
        group
    }

    fn plan(&self, node: &Node) -> Plan {
        let inputs = Inputs { now: at(100), places: self.ceilings.places(&node.name), ..Inputs::default() };
        plan(&self.policies, node, &inputs)
    }

    fn replan(&mut self) {
        for (node, version) in &self.seen {
            self.ceilings.saw_version(&node.name, Some(&version.to_string()));
            self.ceilings.set(&node.name, &self.plan(node).conditional);
        }
        self.ceilings.allocate();
    }

    fn reconcile(&mut self, i: usize) {
        let (node, version) = &self.seen[i];
        let plan = self.plan(node);
        if plan.needs_write() {
            self.ceilings.note_write(&node.name, &version.to_string());
            if self.stored[i].1 == *version {
                self.stored[i] = (node.after(&plan), version + 1);
            }
        }
    }

    fn edit(&mut self, i: usize, entries: &str) {
        self.stored[i] = (edit(&self.stored[i].0, entries), self.stored[i].1 + 1);
    }

    fn watch(&mut self, i: usize) {
        self.seen[i] = self.stored[i].clone();
        self.replan();
    }

    fn settle(&mut self) {
        for i in (0..self.seen.len()).cycle().take(3 * self.seen.len()) {
            self.reconcile(i);
            self.watch(i);
        }
    }

    fn tainted(&self) -> Vec<usize> {
        (0..self.stored.len()).filter(|i| !self.stored[*i].0.taints.is_empty()).collect()
    }
}

#[test]
fn the_limit_is_a_number_or_a_share_rounded_down_to_at_least_one() {
    for (max_nodes, nodes, tainted) in [
        ("", 10, 3),
        ("", 2, 1),
        (", maxNodes: 25%", 7, 1),
        (", maxNodes: 100%", 4, 4),
        (", maxNodes: 2", 9, 2),
    ] {
        let mut group = Group::new(only([limited("p", max_nodes)]), vec![node("ill="); nodes]);
        group.settle();
        assert_eq!(group.tainted().len(), tainted, "{max_nodes} of {nodes}");
    }
}

#[test]
fn the_earliest_transition_and_then_the_first_name_is_next_and_nobody_loses_the_taint_to_it() {
    let taint = "key: k, effect: NoSchedule, when: {nodeCondition: {type: Up, status: 'False'}}, maxNodes: 2";
    let nodes = [30, 20, 10, 20].map(|since| reporting(&node(""), "False", since));
    let mut group =
        Group::new(only([policy("p", &format!("conditionalTaints: [{{{taint}}}]"))]), nodes.into());
    group.settle();
    assert_eq!(group.tainted(), [1, 2]);
    for (i, status, expected) in [(0, "False", [1, 2]), (2, "True", [0, 1])] {
        group.stored[i] = (reporting(&group.stored[i].0, status, 5), 100);
        group.watch(i);
        group.settle();
        assert_eq!(group.tainted(), expected);
    }
}

#[test]
fn a_policy_in_audit_mode_uses_up_no_place_of_another() {
    let audit = Policy { frozen: Some(Freeze::Audit), is_audit: true, ..limited("a", ", maxNodes: 3") };
    let mut group = Group::new(only([audit, limited("b", ", maxNodes: 2")]), vec![node("ill="); 4]);
    group.settle();
    assert_eq!(group.tainted(), [0, 1]);
}

#[test]
fn a_node_that_gets_the_taint_for_one_policy_does_not_wait_for_another() {
    let group = Group::new(
        only([limited("a", ", maxNodes: 1"), limited("b", ", maxNodes: 1")]),
        vec![node("ill="); 2],
    );
    for policy in group.policies.live.values() {
        let counts = group.ceilings.counts(policy.conditional.values().next().unwrap());
        assert_eq!((counts.placed_nodes, counts.waiting_nodes), (1, 1), "{}", policy.name);
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    /// Two policies share the taint, and come and go as in a rename.
    #[test]
    fn the_ceiling_holds_however_late_the_watch_is(steps in vec((0..7u8, 0..6usize), 0..120)) {
        let names = [&["a"][..], &["b"], &["a", "b"]];
        let policies = |i: usize| only(names[i % 3].iter().map(|name| limited(name, ", maxNodes: 2")));
        let mut group = Group::new(policies(0), vec![node(""); 6]);
        for (step, i) in steps {
            match step {
                0 => group.edit(i, "ill="),
                1 => group.edit(i, if i % 2 == 0 { "ill-" } else { "k:NoSchedule-" }),
                2 | 3 => group.reconcile(i),
                4 | 5 => group.watch(i),
                _ => {
                    group.policies = policies(i);
                    group.replan();
                }
            }
            prop_assert!(group.tainted().len() <= 2, "{:?}", group.tainted());
        }
        group.settle();
        let ill = group.stored.iter().filter(|(node, _)| node.labels.get("ill").is_some()).count();
        prop_assert_eq!(group.tainted().len(), ill.min(2));
    }
}
