//! What must hold for any policies and any node. Few keys and values, so that they collide often.

use proptest::{collection::vec, prelude::*, sample::select, strategy::Strategy};
use serde_json::{Value, json};

use super::*;

const KEYS: [&str; 3] = ["a", "b", "c"];
const VALUES: [&str; 3] = ["", "x", "y"];

fn key() -> impl Strategy<Value = &'static str> {
    select(&KEYS[..])
}

fn value() -> impl Strategy<Value = &'static str> {
    select(&VALUES[..])
}

fn effect() -> impl Strategy<Value = Effect> {
    select(&[Effect::NoSchedule, Effect::NoExecute][..])
}

/// Adds each random part to a spec, unless that would make it invalid.
fn any_spec(
    modes: &'static [&'static str],
    deletions: &'static [&'static str],
) -> impl Strategy<Value = policy::Spec> {
    let parts = vec((0..10u8, key(), value(), effect()), 1..6);
    (parts, 0..2, select(modes), select(deletions)).prop_map(|(parts, priority, mode, deletion)| {
        let mut spec =
            json!({"nodeNames": ["*"], "priority": priority, "mode": mode, "deletionPolicy": deletion});
        for (part, key, value, effect) in parts {
            let mut next = spec.clone();
            let push = |list: &mut Value, item| {
                *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect()
            };
            let term =
                |operator, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
            match part {
                0 => push(&mut next["nodeSelector"]["matchExpressions"], term("In", &[value])),
                1 => push(&mut next["nodeSelector"]["matchExpressions"], term("DoesNotExist", &[])),
                2 | 3 => push(&mut next["taints"], json!({"key": key, "value": value, "effect": effect})),
                4 | 5 => next["labels"][key] = json!(value),
                6 => next["annotations"][key] = json!(value),
                7 => push(&mut next["remove"]["labels"], json!(key)),
                8 => push(&mut next["remove"]["taints"], json!({"key": key})),
                _ => push(&mut next["startupTaints"], json!({"key": key, "value": value, "effect": effect})),
            }
            if policy::decode(&next).is_ok() {
                spec = next;
            }
        }
        policy::decode(&spec).unwrap()
    })
}

fn any_specs() -> impl Strategy<Value = Vec<policy::Spec>> {
    vec(any_spec(&["Enforce", "Enforce", "Enforce", "Audit"], &["Restore", "Restore", "Retain"]), 0..5)
}

fn named(specs: &[policy::Spec]) -> Vec<Policy> {
    specs.iter().enumerate().map(|(i, spec)| Policy::new(format!("p{i}").into(), spec, false)).collect()
}

fn any_edits() -> impl Strategy<Value = String> {
    let one = (key(), value(), select(&["", ":NoSchedule", ":NoExecute"][..]), select(&["", "", "-"][..]));
    vec(one.prop_map(|(key, value, effect, off)| format!("{key}={value}{effect}{off} ")), 0..5)
        .prop_map(|all| all.concat())
}

/// A node that has been through admission, earlier policies and hand edits.
fn any_node() -> impl Strategy<Value = Node> {
    (any_edits(), vec((any_specs(), any_edits()), 0..3)).prop_map(|(first, history)| {
        let mut node = node(&format!("theirs=1:NoExecute {first} theirs=2:NoSchedule theirs=3"));
        for (i, (specs, edits)) in history.iter().enumerate() {
            let policies = only(named(specs));
            if i == 0 {
                node = node.after(&admit(&policies, &node));
            }
            node = edit(&sync(&policies, &node), edits);
        }
        node
    })
}

fn any_knowledge() -> impl Strategy<Value = (Missing, bool)> {
    let gone = Missing::Deleted { retain: None };
    select(vec![
        (gone, true),
        (gone, true),
        (gone, false),
        (Missing::Waiting, true),
        (Missing::Unreadable, true),
    ])
}

fn all_entries() -> impl Iterator<Item = Entry> {
    let kinds =
        [Kind::Taint(Effect::NoSchedule), Kind::Taint(Effect::NoExecute), Kind::Label, Kind::Annotation];
    kinds
        .into_iter()
        .flat_map(|kind| KEYS.into_iter().chain(["theirs"]).map(move |key| Entry::new(kind, key)))
}

proptest! {
    #![proptest_config(seeded(1500))]

    /// A fixed point after one write also means that no set of policies can oscillate.
    #[test]
    fn planning_twice_changes_nothing_more(specs in any_specs(), node in any_node(), (strangers, complete) in any_knowledge()) {
        let policies = Policies { strangers, complete, ..only(named(&specs)) };
        let once = sync(&policies, &node);
        let again = plan_of(&policies, &once);
        prop_assert!(!again.needs_write(), "{again:#?}");
        prop_assert_eq!(again.unreadable_record, None);
    }

    /// Whatever steps a drain goes through, each is one write, and the end is the same as with no drain.
    #[test]
    fn a_drain_leaves_no_trace(specs in any_specs(), node in any_node(), steps in vec(select(&[Step::Wait, Step::Close, Step::Undecided, Step::Hold][..]), 1..4)) {
        let rollout = serde_json::from_value(json!({"strategy": "Drain"})).ok();
        let specs: Vec<_> = specs.into_iter().map(|spec| policy::Spec { rollout: rollout.clone(), ..spec }).collect();
        let (policies, mut drained) = (only(named(&specs)), node.clone());
        for step in steps {
            drained = sync_at(step, &policies, &drained);
            prop_assert!(!plan(&policies, &drained, &step).needs_write());
            let evictors = || all_entries().filter(|entry| entry.kind == Kind::Taint(Effect::NoExecute));
            prop_assert!(evictors().all(|entry| drained.value(&entry).is_none() || drained.value(&entry) == node.value(&entry)));
        }
        let (direct, drained) = (sync(&policies, &node), sync(&policies, &drained));
        prop_assert!(all_entries().all(|entry| direct.value(&entry) == drained.value(&entry)));
        prop_assert!(!show(&drained).contains("Prefer") && record_of(&direct) == record_of(&drained));
    }

    #[test]
    fn policies_that_select_by_each_others_labels_do_not_oscillate(specs in any_specs(), edits in any_edits()) {
        let mut specs = specs;
        for (i, spec) in specs.iter_mut().enumerate() {
            let term = json!({"matchExpressions": [{"key": KEYS[i % 3], "operator": (["Exists", "DoesNotExist"][i % 2])}]});
            spec.node_selector = serde_json::from_value(term).unwrap();
            spec.remove.labels.retain(|key| key != KEYS[i % 3] && key != KEYS[(i + 1) % 3]);
            spec.labels.insert(KEYS[(i + 1) % 3].into(), "x".into());
        }
        let policies = only(named(&specs));
        let once = sync(&policies, &node(&edits));
        prop_assert_eq!(sync(&policies, &once), once);
    }

    /// With distinct priorities, names decide nothing, so giving them out backwards reverses the planner's order.
    #[test]
    fn the_order_of_policies_does_not_matter(specs in any_specs(), edits in any_edits()) {
        let mut specs = specs;
        specs.iter_mut().zip(0..).for_each(|(spec, i)| spec.priority = spec.priority * 10 + i);
        let forwards = sync(&only(named(&specs)), &node(&edits));
        specs.reverse();
        let backwards = sync(&only(named(&specs)), &node(&edits));
        prop_assert!(all_entries().all(|entry| forwards.value(&entry) == backwards.value(&entry)));
    }

    #[test]
    fn what_no_policy_names_and_no_record_claims_is_untouched(specs in any_specs(), node in any_node()) {
        let (policies, claimed) = (named(&specs), read_record(&node).0.claims);
        let after = sync(&only(policies.clone()), &node);
        let is_theirs = |entry: &Entry| !claimed.contains_key(entry) && policies.iter().all(|p| !p.wants.contains_key(entry));
        prop_assert!(all_entries().filter(is_theirs).all(|entry| node.value(&entry) == after.value(&entry)));
        let their_taints = |node: &Node| {
            let theirs = |t: &&NodeTaint| is_theirs(&Entry::new(Kind::Taint(Effect::parse(&t.effect).unwrap()), &t.key));
            node.taints.iter().filter(theirs).cloned().collect::<Vec<_>>()
        };
        prop_assert_eq!(their_taints(&node), their_taints(&after));
    }

    #[test]
    fn apply_then_delete_gives_back_the_original(
        rounds in vec(vec(any_spec(&["Enforce", "Enforce", "Audit"], &["Restore"]), 0..4), 1..4),
        edits in any_edits(),
    ) {
        let original = annotate(&node(&edits), "a", "first \"text\"\n");
        let applied = rounds.iter().fold(original.clone(), |node, specs| sync(&only(named(specs)), &node));
        let after = sync(&only([]), &applied);
        prop_assert_eq!(after.annotations.get(RECORD), None);
        let policies: Vec<Policy> = rounds.iter().flat_map(|specs| named(specs)).collect();
        for entry in all_entries().filter(|entry| original.value(entry) != after.value(entry)) {
            let mut wants = policies.iter().filter_map(|policy| policy.wants.get(&entry));
            let excused = match after.value(&entry) {
                None => wants.any(|want| *want == Want::Absent),
                Some(value) => {
                    entry.kind == Kind::Taint(Effect::NoExecute)
                        && original.value(&entry).is_some()
                        && wants.any(|want| *want == Want::Set(value.into()))
                }
            };
            prop_assert!(excused, "{entry}: {} became {}", show(&original), show(&after));
        }
    }

    /// The controller asks for a live read only when a plan says that it releases.
    #[test]
    fn a_plan_that_does_not_release_needs_no_complete_knowledge(specs in any_specs(), node in any_node()) {
        let policies = only(named(&specs));
        let (sure, unsure) = (plan_of(&policies, &node), plan_of(&Policies { complete: false, ..policies }, &node));
        prop_assert!(!unsure.releases);
        prop_assert!(sure.releases || (sure.changes, sure.record) == (unsure.changes, unsure.record));
    }

    /// The controller plans a node again only if an edited policy has a standing on it or concerns it.
    #[test]
    fn a_policy_that_does_not_concern_a_node_does_not_change_its_plan(specs in any_specs(), node in any_node()) {
        let mut policies = named(&specs);
        let all = only(policies.clone());
        if let Some(last) = policies.pop() {
            let without = plan_of(&only(policies), &node);
            let unaffected = !without.reselects && !without.standings.contains_key(&last.name) && !concerns(&[&last], &node);
            prop_assert!(!unaffected || plan_of(&all, &node) == without);
        }
    }
}
