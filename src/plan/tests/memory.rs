//! What a plan does with the entries that earlier plans found right.

use super::{generators::Case, *};

const WANTS_K: &str = "taints: [{key: k, effect: NoSchedule}]";

fn synced(policies: Policies, entries: &str) -> Case {
    Case { policies, node: node(entries), inputs: Inputs::default() }.synced()
}

fn then(case: &Case, policies: Policies, edits: &str) -> Case {
    Case { policies, node: edit(&case.node, edits), inputs: case.inputs.clone() }.synced()
}

#[test]
fn a_repair_of_what_was_found_right_claims_nothing_even_after_a_pause() {
    let right = synced(only([policy("p", WANTS_K)]), "k:NoSchedule");
    let paused = || only([Policy { frozen: Some(Freeze::Paused), ..policy("p", WANTS_K) }]);
    let drifted = then(&then(&right, paused(), "k:NoSchedule-"), paused(), "");
    assert_eq!(drifted.node, node(""));
    assert_eq!(then(&drifted, right.policies.clone(), "").node, node("k:NoSchedule"));
}

#[test]
fn a_taint_that_went_before_its_policy_came_is_claimed() {
    let frozen = |name, spec, freeze| Policy { frozen: Some(freeze), ..policy(name, spec) };
    for bystander in [
        frozen("other", "labels: {differs: ''}", Freeze::Audit),
        frozen("other", WANTS_K, Freeze::Audit),
        frozen("other", WANTS_K, Freeze::Paused),
        frozen("p", WANTS_K, Freeze::Audit),
    ] {
        let before = || only([bystander.clone()]);
        let taken_off = then(&synced(before(), "k:NoSchedule"), before(), "k:NoSchedule-");
        let declared = then(&taken_off, only([bystander.clone(), policy("p", WANTS_K)]), "");
        assert_eq!(record_of(&declared.node), "v4\ntaint k:NoSchedule by p", "{bystander:?}");
        assert_eq!(then(&declared, only([]), "").node, node(""));
    }
}

#[test]
fn two_policies_that_remove_each_others_selector_label_settle_in_one_write() {
    let remover = |name, by, removed| {
        let selector = format!("nodeSelector: {{matchLabels: {{go: x, {by}: x}}}}");
        policy(name, &format!("priority: 1, {selector}, remove: {{labels: [{removed}]}}"))
    };
    let policies =
        only([policy("base", "labels: {a: x, b: x}"), remover("r1", "b", "a"), remover("r2", "a", "b")]);
    let after = then(&synced(policies.clone(), "a=x b=x"), policies, "go=x");
    assert_eq!(show(&after.node), "a=x b=x go=x");
    assert_eq!(record_of(&after.node), "v4\nlabel a=x by base\nlabel b=x by base");
    assert!(!after.plan().needs_write());
}
