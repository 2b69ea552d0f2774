//! Plans without the entries that the API server refuses.

use std::collections::BTreeSet;

use proptest::{prelude::*, sample::subsequence};

use super::{generators::*, properties::all_entries, *};

/// One pass in which the first taint or label in `refused` cannot be changed.
fn sync_without(refused: &str, phase: RolloutPhase, policies: &Policies, node: &Node) -> Node {
    let refused = match refused.split_once(':') {
        Some((key, effect)) => Entry::new(Kind::Taint(Effect::parse(effect).unwrap()), key),
        None => Entry::new(Kind::Label, refused),
    };
    let inputs = Inputs { refused: [refused].into(), phases: RolloutPhases::all(phase), ..Inputs::default() };
    node.after(&plan(policies, node, &inputs))
}

#[test]
fn the_rest_is_written_with_a_record_of_just_that() {
    let policies = only([policy(
        "p",
        "taints: [{key: a, effect: NoSchedule}, {key: b, effect: NoSchedule}], labels: {c: x}",
    )]);
    let after = sync_without("a:NoSchedule", RolloutPhase::Permitted, &policies, &node(""));
    assert_eq!(show(&after), "b:NoSchedule c=x");
    assert_eq!(record_of(&after), "v4\ntaint b:NoSchedule by p\nlabel c=x by p");
}

#[test]
fn a_taint_stays_if_what_replaces_it_is_refused() {
    let before = sync(&only([policy("p", "taints: [{key: a, effect: NoSchedule}]")]), &node(""));
    for (key, effect) in [("a", "NoExecute"), ("b", "NoSchedule")] {
        let policies =
            only([policy("p", &format!("taints: [{{key: {key}, effect: {effect}}}], labels: {{c: x}}"))]);
        let after = sync_without(&format!("{key}:{effect}"), RolloutPhase::Permitted, &policies, &before);
        assert_eq!(show(&after), "a:NoSchedule c=x");
    }
}

#[test]
fn a_node_is_not_marked_as_draining_without_every_twin() {
    let drain =
        "taints: [{key: a, effect: NoExecute}, {key: b, effect: NoExecute}], rollout: {strategy: Drain}";
    let policies = only([policy("p", drain), policy("q", "labels: {c: x}")]);
    let after =
        sync_without(&format!("{}:NoSchedule", policy::SEAL), RolloutPhase::Closed, &policies, &node(""));
    assert_eq!((&*show(&after), record_of(&after)), ("c=x", "v4\nlabel c=x by q"));
}

#[test]
fn policies_select_by_a_label_whose_removal_is_refused() {
    let unless_labelled =
        "nodeSelector: {matchExpressions: [{key: a, operator: DoesNotExist}]}, labels: {b: x}";
    let policies = only([policy("p", "remove: {labels: [a]}, labels: {c: x}"), policy("q", unless_labelled)]);
    assert_eq!(show(&sync_without("a", RolloutPhase::Permitted, &policies, &node("a=x"))), "a=x c=x");
}

fn any_refused() -> impl Strategy<Value = BTreeSet<Entry>> {
    subsequence(all_entries().collect::<Vec<_>>(), 1..4).prop_map(BTreeSet::from_iter)
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_refused_entry_stays_and_the_record_claims_only_what_was_written(case in any_case(), refused in any_refused()) {
        let partial = Case { inputs: Inputs { refused: refused.clone(), ..case.inputs.clone() }, ..case.clone() };
        let after = case.node.after(&partial.plan());
        prop_assert!(refused.iter().all(|entry| after.value(entry) == case.node.value(entry)));
        let (old, new) = (read_record(&case.node).0, read_record(&after).0);
        for (entry, claim) in new.claims.iter().filter(|(entry, claim)| old.claims.get(entry).is_none_or(|it| it.value != claim.value)) {
            prop_assert_eq!(after.value(entry), Some(&*claim.value));
        }
        for (entry, twin) in new.twins.iter().filter(|(entry, twin)| old.twins.get(entry) != Some(twin)) {
            prop_assert_eq!(after.value(entry), Some(&*twin.value));
        }
    }

    #[test]
    fn a_gate_is_never_split_from_what_replaces_it(case in any_late_label(), refused in any_refused()) {
        let whole = case.plan();
        let refused: BTreeSet<Entry> = refused.into_iter().filter(Entry::is_taint).collect();
        let rest = whole.clone().without(&case.node, &refused);
        let written = rest.changes.iter().filter(|change| whole.with_gates.contains(&change.entry)).count();
        prop_assert!(written == 0 || written == whole.with_gates.len());
    }
}
