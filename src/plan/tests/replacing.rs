//! A taint stays until what replaces it is on the node.

use proptest::prelude::*;

use super::{generators::*, *};

const OLD: &str = "taints: [{key: old, effect: NoSchedule}]";
const NEW: &str = "taints: [{key: new, effect: NoExecute}]";

fn dedicated() -> Node {
    sync(&only([policy("p", OLD)]), &node(""))
}

#[test]
fn another_policys_taint_waits_for_a_no_execute_too_and_says_why() {
    let split = only([policy("p", ""), policy("q", NEW)]);
    let held = plan_at(RolloutPhase::Held, &split, &dedicated());
    assert_eq!(
        (held.changes, &held.notes[0].finding),
        (vec![], &Finding::AwaitsReplacement { policy: "q".into() })
    );
    assert_eq!(show(&sync(&split, &dedicated())), "new:NoExecute");
}

#[test]
fn a_taint_waits_for_the_rest_of_a_change_unless_another_takes_its_place_at_once() {
    let after = |spec: &str| {
        let just_changed = vec![policy("p", OLD).into()];
        show(&sync(&Policies { just_changed, ..only([policy("p", spec)]) }, &dedicated()))
    };
    let specs = ["", "remove: {taints: [{key: old}]}", "taints: [{key: new, effect: PreferNoSchedule}]", NEW];
    let expected =
        ["old:NoSchedule", "old:NoSchedule", "old:NoSchedule new:PreferNoSchedule", "new:NoExecute"];
    assert_eq!(specs.map(after), expected);
}

#[test]
fn a_slip_in_the_selector_keeps_a_taint_that_the_same_edit_renames() {
    let after = |taints: &str| {
        let slipped = only([policy("p", &format!("nodeNames: [typo], {taints}"))]);
        show(&sync(&Policies { never_matched: ["p".into()].into(), ..slipped }, &dedicated()))
    };
    assert_eq!([OLD, NEW, ""].map(after), ["old:NoSchedule", "old:NoSchedule", ""]);
}

#[test]
fn a_paused_policy_replaces_a_gate_unless_it_is_lifted() {
    let gate = policy("gate", "startupTaints: [{key: gate, effect: NoSchedule, until: {label: pool}}]");
    let gated = edit(&node("").after(&admit(&only([gate.clone()]), &node(""))), "pool=x");
    let after = |is_lifted| {
        let pool = policy("pool", &format!("nodeSelector: {{matchLabels: {{pool: x}}}}, {OLD}"));
        show(&sync(&only([gate.clone(), Policy { frozen: Some(Freeze::Paused), is_lifted, ..pool }]), &gated))
    };
    assert_eq!([false, true].map(after), ["old:NoSchedule pool=x", "pool=x"]);
}

#[test]
fn pausing_the_successor_opens_nothing_but_lifting_it_does() {
    let after = |is_lifted| {
        show(&sync(
            &only([Policy { frozen: Some(Freeze::Paused), is_lifted, ..policy("q", NEW) }]),
            &dedicated(),
        ))
    };
    assert_eq!([false, true].map(after), ["old:NoSchedule", ""]);
}

#[test]
fn a_slipped_policy_still_outranks_one_that_removes_its_taint() {
    let base = policy("base", "priority: -1, remove: {taints: [{key: old}]}");
    let policies = only([base, policy("p", &format!("nodeNames: [typo], {OLD}"))]);
    let plan = plan_of(&Policies { never_matched: ["p".into()].into(), ..policies }, &dedicated());
    assert!(!plan.needs_write() && plan.policies["p"].selector_matches_nothing);
}

#[test]
fn a_startup_taint_whose_key_is_renamed_stays_until_the_check_holds() {
    let keyed = |key| {
        only([policy(
            "p",
            &format!("startupTaints: [{{key: {key}, effect: NoSchedule, until: {{label: up}}}}]"),
        )])
    };
    let born = node("").after(&admit(&keyed("old"), &node("")));
    assert_eq!(
        ["", "up=x"].map(|labels| show(&sync(&keyed("new"), &edit(&born, labels)))),
        ["old:NoSchedule", "up=x"]
    );
}

#[test]
fn a_check_that_is_split_off_keeps_its_taint_on_a_node_whose_reporter_has_died() {
    const SICK: &str = "conditionalTaints: [{key: k, effect: NoSchedule, when: {nodeCondition: {type: Up, status: 'False'}}}]";
    let tainted =
        annotate(&reporting(&node("k:NoSchedule"), "Unknown", 0), RECORD, "v4\ntaint k:NoSchedule by p");
    let split = only([policy("p", &format!("nodeNames: [other], {SICK}")), policy("q", SICK)]);
    assert_eq!(record_of(&sync(&split, &tainted)), "v4\ntaint k:NoSchedule by q");
}

#[test]
fn a_refused_taint_keeps_the_old_one_on_but_not_the_other_way_round() {
    let renamed = only([policy("q", "taints: [{key: new, effect: NoSchedule}]")]);
    let refusing = |key| {
        let refused = [Entry::new(Kind::Taint(Effect::NoSchedule), key)].into();
        show(&dedicated().after(&plan(&renamed, &dedicated(), &Inputs { refused, ..Inputs::default() })))
    };
    assert_eq!(["new", "old"].map(refusing), ["old:NoSchedule", "old:NoSchedule new:NoSchedule"]);
}

#[test]
fn a_taint_that_stays_for_a_drain_or_a_slip_is_repaired() {
    let bare = edit(&dedicated(), "old:NoSchedule-");
    assert_eq!(show(&sync_at(RolloutPhase::Held, &only([policy("q", NEW)]), &bare)), "old:NoSchedule");
    let slipped = only([policy("p", &format!("nodeNames: [typo], {OLD}"))]);
    assert_eq!(sync(&Policies { never_matched: ["p".into()].into(), ..slipped.clone() }, &bare), dedicated());
    assert_eq!(sync(&slipped, &bare), node(""));
}

#[test]
fn a_held_node_is_no_home_for_a_pod_that_its_old_taint_keeps_off() {
    let plan = plan_of(&only([policy("q", NEW)]), &dedicated());
    let ends = [false, true].map(|is_held| show(&dedicated().in_the_end(&plan, is_held)));
    assert_eq!(ends, ["new:NoExecute", "old:NoSchedule new:NoExecute"]);
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn no_taint_is_taken_back_while_a_no_execute_is_kept_back(case in any_case()) {
        let plan = case.plan();
        let waits = plan.requests.iter().any(|it| case.inputs.phases.of(it) != RolloutPhase::Permitted);
        prop_assert!(!waits || plan.changes.iter().all(|it| !it.entry.is_taint() || !it.why.takes_back()));
    }

    #[test]
    fn a_node_settles_also_in_the_middle_of_a_change_or_after_a_slip(mut case in any_case(), is_just_listed: bool) {
        case.policies.is_just_listed = is_just_listed;
        case.policies.never_matched = case.policies.live.keys().step_by(2).cloned().collect();
        super::properties::assert_settles(&case)?;
    }
}
