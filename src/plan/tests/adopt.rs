//! `adopt`

use super::*;

const ENTRIES: &str = "taints: [{key: k, value: a, effect: NoExecute}], labels: {tier: web}";
const FOUND: &str = "k=a:NoExecute tier=web";

fn adopting(entries: &str) -> Policies {
    only([policy("p", &format!("adopt: true, {entries}"))])
}

fn adopted() -> Node {
    sync(&adopting(ENTRIES), &node(FOUND))
}

#[test]
fn an_entry_that_was_already_right_is_claimed_and_comes_off_when_it_is_edited_out() {
    let plan = plan_of(&adopting(ENTRIES), &node(FOUND));
    assert!(plan.changes.is_empty() && plan.requests.is_empty());
    assert_eq!(record_of(&adopted()), "v4\ntaint k=a:NoExecute by p adopted\nlabel tier=web by p adopted");
    assert_eq!(show(&sync(&adopting("labels: {tier: web}"), &adopted())), "tier=web");
    assert_eq!(sync(&only([]), &adopted()), node(""));
}

#[test]
fn what_taintkeeper_set_or_replaced_is_claimed_as_usual() {
    let synced = sync(&adopting(ENTRIES), &node("tier=db"));
    assert_eq!(record_of(&synced), "v4\ntaint k=a:NoExecute by p\nlabel tier=web by p was \"db\"");
}

#[test]
fn an_adopted_entry_stays_so_through_a_repair_an_edit_and_a_rename() {
    assert_eq!(sync(&adopting(ENTRIES), &edit(&adopted(), "tier=other k:NoExecute-")), adopted());
    let edited = sync(&adopting("labels: {tier: shop}"), &adopted());
    assert_eq!(record_of(&edited), "v4\nlabel tier=shop by p adopted was \"web\"");
    let renamed = sync(&only([policy("q", "adopt: true, labels: {tier: shop}")]), &edited);
    assert_eq!(sync(&only([]), &renamed), node(""));
}

#[test]
fn turning_it_off_drops_the_claim_and_keeps_the_entry_even_in_the_edit_that_takes_the_entry_out() {
    for spec in [ENTRIES, "priority: 0", "nodeNames: [other]"] {
        assert_eq!(sync(&only([policy("p", spec)]), &adopted()), node(FOUND), "{spec}");
    }
    let deleted_at_once =
        Policies { missing: [("p".into(), policy("p", ENTRIES).deleted())].into(), ..only([]) };
    assert_eq!(sync(&deleted_at_once, &adopted()), node(FOUND));
    let edited = sync(&only([policy("p", "labels: {tier: shop}")]), &adopted());
    assert_eq!(record_of(&edited), "v4\nlabel tier=shop by p was \"web\"");
}

#[test]
fn an_adopted_label_stays_visible_to_selectors_checks_and_roles() {
    let reader = "nodeSelector: {matchLabels: {tier: web}}, roleFrom: [tier], \
                  conditionalTaints: [{key: c, effect: NoSchedule, unless: {label: tier}}]";
    let policies = only([policy("p", "adopt: true, labels: {tier: web}"), policy("reader", reader)]);
    let synced = sync(&policies, &node("tier=web c:NoSchedule"));
    assert_eq!(show(&synced), "node-role.kubernetes.io/web= tier=web");
    let plan = plan_of(&policies, &synced);
    assert!(plan.selects("reader") && !plan.needs_write() && plan.conditional[0].stage == Stage::Off);
}

#[test]
fn a_role_and_a_conditional_taint_that_are_due_are_adopted_and_a_startup_taint_never() {
    let policies = adopting(
        "roleFrom: [pool], startupTaints: [{key: s, effect: NoSchedule}], \
         conditionalTaints: [{key: c, effect: NoSchedule, when: {label: ill}}]",
    );
    let synced =
        sync(&policies, &node("s:NoSchedule c:NoSchedule ill=yes pool=a node-role.kubernetes.io/a="));
    assert_eq!(show(&sync(&only([]), &synced)), "s:NoSchedule ill=yes pool=a");
}

#[test]
fn a_frozen_policy_adopts_nothing_and_retain_and_release_leave_what_was_adopted() {
    assert!(!plan_of(&adopting(&format!("mode: Audit, {ENTRIES}")), &node(FOUND)).needs_write());
    let retained = sync(&adopting(&format!("deletionPolicy: Retain, {ENTRIES}")), &node(FOUND));
    assert_eq!(sync(&only([]), &retained), node(FOUND));
    assert_eq!(sync(&releasing(), &adopted()), node(FOUND));
}

#[test]
fn lifting_takes_an_adopted_taint_off_and_resuming_adopts_it_again() {
    let policies = adopting("taints: [{key: k, effect: NoSchedule}]");
    let synced = sync(&policies, &node("k:NoSchedule"));
    let lifted = synced.after(&lift(&["p".into()], &policies, &synced));
    assert_eq!(show(&lifted), "");
    assert_eq!([sync(&policies, &lifted), sync(&only([]), &lifted)], [synced, node("")]);
}
