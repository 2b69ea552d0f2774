//! A pool label that comes after its node has registered.

use proptest::prelude::*;

use super::{generators::*, properties::assert_settles, *};

const GATE: &str = "startupTaints: [{key: gate, effect: NoSchedule, until: {label: pool}}]";
const POOL: &str =
    "nodeSelector: {matchLabels: {pool: gpu}}, taints: [{key: gpu, effect: NoExecute}], startupTaints: [
    {key: unmet, effect: NoSchedule, until: {daemonSet: {namespace: ns, name: slow}}},
    {key: met, effect: NoSchedule, until: {daemonSet: {namespace: ns, name: ready}}},
    {key: agents-own, effect: NoSchedule}]";

fn born(policies: &Policies, entries: &str) -> Node {
    node(entries).after(&admit(policies, &node(entries)))
}

#[test]
fn one_write_swaps_the_gate_for_the_pools_taints_and_its_unmet_startup_taints() {
    let only_unlabelled =
        format!("{GATE}, nodeSelector: {{matchExpressions: [{{key: pool, operator: DoesNotExist}}]}}");
    for gate in [GATE, &only_unlabelled] {
        let mut policies = only([policy("gate", gate), policy("gpu", POOL)]);
        let closed = sync(&policies, &born(&policies, ""));
        assert_eq!(show(&closed), "gate:NoSchedule");
        for paused_all in [None, Some(String::new())] {
            policies.paused_all = paused_all;
            let open = sync(&policies, &edit(&closed, "pool=gpu"));
            assert_eq!(show(&open), "unmet:NoSchedule gpu:NoExecute pool=gpu");
            assert_eq!(record_of(&open), "v4\nstartup unmet:NoSchedule by gpu\ntaint gpu:NoExecute by gpu");
            assert_eq!(show(&sync(&policies, &edit(&open, "unmet:NoSchedule-"))), "gpu:NoExecute pool=gpu");
            assert_eq!(show(&sync(&policies, &edit(&closed, "pool=other"))), "pool=other");
        }
    }
}

#[test]
fn the_gate_stays_while_a_no_execute_waits() {
    let policies = only([policy("gate", GATE), policy("gpu", POOL)]);
    let labelled = edit(&born(&policies, ""), "pool=gpu");
    for phase in [RolloutPhase::Undecided, RolloutPhase::Held] {
        let plan = plan_at(phase, &policies, &labelled);
        assert!(!plan.needs_write() && plan.requests[0].replaces_gate);
    }
}

#[test]
fn the_gate_stays_through_a_rename_of_the_pools_policy_but_not_through_a_lift() {
    let mut policies = only([policy("gate", GATE)]);
    let labelled = edit(&born(&policies, ""), "pool=gpu");
    policies.missing.insert("gpu".into(), Missing::Waiting);
    policies.remembered.insert("gpu".into(), policy("gpu", POOL).into());
    let plan = plan_of(&policies, &labelled);
    assert!(!plan.needs_write() && plan.policies["gpu"].cleanup_pending);
    assert_eq!(plan.notes[0].finding, Finding::GateWaits);

    let lifted = Policy { frozen: Some(Freeze::Paused), is_lifted: true, ..policy("gpu", POOL) };
    assert_eq!(show(&sync(&only([policy("gate", GATE), lifted]), &labelled)), "pool=gpu");
}

#[test]
fn a_pools_taint_may_have_the_gates_key_and_effect_whichever_policy_ranks_first() {
    let pool = POOL.replace("taints: [{", "taints: [{key: gate, value: gpu, effect: NoSchedule}, {");
    for name in ["a", "z"] {
        let policies = only([policy("gate", GATE), policy(name, &pool)]);
        let labelled = edit(&born(&policies, ""), "pool=gpu");
        assert_eq!(sync_at(RolloutPhase::Held, &policies, &labelled), labelled);
        let open = sync(&policies, &labelled);
        assert_eq!(show(&open), "gate=gpu:NoSchedule unmet:NoSchedule gpu:NoExecute pool=gpu");
        assert!(plan_of(&policies, &open).policies.values().all(|state| !state.conflict && !state.pending));
    }
}

#[test]
fn a_gate_that_keeps_no_pod_off_brings_no_startup_taint() {
    let policies =
        only([policy("gate", &GATE.replace("NoSchedule", "PreferNoSchedule")), policy("gpu", POOL)]);
    assert_eq!(show(&sync(&policies, &edit(&born(&policies, ""), "pool=gpu"))), "gpu:NoExecute pool=gpu");
}

#[test]
fn admission_omits_a_gate_whose_label_is_there() {
    assert_eq!(show(&born(&only([policy("gate", GATE)]), "pool=")), "pool=");
}

#[test]
fn a_label_that_taintkeeper_set_opens_no_gate() {
    let policies = only([policy("gate", GATE), policy("labeller", "labels: {pool: gpu}")]);
    let labelled = sync(&policies, &born(&policies, ""));
    assert_eq!(show(&sync(&policies, &labelled)), "gate:NoSchedule pool=gpu");
}

#[test]
fn a_gate_that_someone_else_put_on_brings_no_startup_taint() {
    let policies = only([policy("gate", GATE), policy("gpu", POOL)]);
    let running = node("gate:NoSchedule pool=gpu");
    assert!(!plan_of(&policies, &running).requests[0].replaces_gate);
    assert_eq!(show(&sync_at(RolloutPhase::Held, &policies, &running)), "gate:NoSchedule pool=gpu");
    assert_eq!(show(&sync(&policies, &running)), "gpu:NoExecute pool=gpu");
}

#[test]
fn a_policy_that_admission_knew_does_not_get_its_startup_taint_twice() {
    let others = POOL
        .replace("matchLabels: {pool: gpu}", "matchExpressions: [{key: pool, operator: NotIn, values: [a]}]");
    let policies = only([policy("gate", GATE), policy("others", &others)]);
    let opened_by_hand = edit(&born(&policies, ""), "unmet:NoSchedule- agents-own:NoSchedule- pool=b");
    assert_eq!(show(&sync(&policies, &opened_by_hand)), "gpu:NoExecute pool=b");
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn a_gate_comes_off_only_with_every_taint_that_replaces_it(case in any_late_label()) {
        assert_settles(&case)?;
        let gate = Entry::new(Kind::Taint(Effect::NoSchedule), "gate");
        let after = case.synced();
        let waits = |request: &PendingNoExecute| request.replaces_gate && case.inputs.phases.of(request) != RolloutPhase::Permitted;
        prop_assert!(after.node.value(&gate).is_some() || !case.plan().requests.iter().any(waits));

        // Once it is off, no later write has a taint to add for a policy that selects by the label.
        let mut later = after.in_phase(RolloutPhase::Permitted);
        later.policies.paused_all = None;
        for change in later.plan().changes.iter().filter(|it| it.entry.is_taint() && it.why == Why::Declared) {
            let is_of_pool = later.policies.live[&change.policy].selector.needs_label("pool");
            prop_assert!(after.node.value(&gate).is_some() || !is_of_pool, "{change:?}");
        }

        let new_startup_taint = read_record(&after.node).0.claims.into_iter().find(|(entry, claim)| {
            claim.startup && case.node.value(entry).is_none()
        });
        prop_assert!(after.node.value(&gate).is_none() || new_startup_taint.is_none());
        for change in case.plan().changes.iter().filter(|it| it.entry.kind == Kind::Taint(Effect::NoExecute)) {
            prop_assert!(change.after.is_none() || case.plan().requests.iter().all(|it| case.inputs.phases.of(it) == RolloutPhase::Permitted));
        }
    }
}
