//! What a `NoExecute` taint evicts, and what a node has in each phase of its rollout.

use super::{generators::Case, *};
use crate::{
    plan::pods::{NoExecuteTaint, Pod},
    policy::SEAL,
};

const DRAIN: &str = "taints: [{key: k, value: v, effect: NoExecute}], rollout: {strategy: Drain}";

fn taint() -> NoExecuteTaint {
    NoExecuteTaint { key: "k".into(), value: "v".into() }
}

fn pod(node: &str, tolerations: &str) -> Pod {
    Pod { node: node.into(), tolerations: serde_saphyr::from_str(tolerations).unwrap(), ..Pod::default() }
}

#[test]
fn the_first_matching_toleration_decides() {
    for (tolerations, expected) in [
        ("[]", Some(0)),
        ("[{key: k, value: v}]", None),
        ("[{key: k, operator: Equal, value: other}]", Some(0)),
        ("[{key: k}]", Some(0)),
        ("[{key: k, operator: Exists}]", None),
        ("[{operator: Exists}]", None),
        ("[{operator: Exists, effect: NoSchedule}]", Some(0)),
        ("[{key: k, value: v, effect: NoExecute, tolerationSeconds: 30}, {operator: Exists}]", Some(30)),
        ("[{operator: Exists}, {key: k, value: v, effect: NoExecute, tolerationSeconds: 30}]", None),
        ("[{key: k, operator: Exists, effect: NoExecute, tolerationSeconds: -1}]", Some(0)),
    ] {
        assert_eq!(pod("n", tolerations).evicted_after(&taint()), expected, "{tolerations}");
    }
    assert_eq!(Pod { mirror: true, ..pod("n", "[]") }.evicted_after(&taint()), None);
    assert_eq!(Pod { finished: true, ..pod("n", "[]") }.evicted_after(&taint()), None);
}

#[test]
fn a_node_waits_is_closed_and_gets_the_real_taint() {
    let policies = only([policy("p", &format!("{DRAIN}, labels: {{a: b}}"))]);
    assert_eq!(show(&sync_at(RolloutPhase::Undecided, &policies, &node(""))), "");
    let waiting = sync_at(RolloutPhase::Waiting, &policies, &node(""));
    assert_eq!(show(&waiting), "k=v:PreferNoSchedule a=b");
    let closed = sync_at(RolloutPhase::Closed, &policies, &waiting);
    assert_eq!(show(&closed), format!("k=v:PreferNoSchedule {SEAL}:NoSchedule a=b"));
    assert!(plan_at(RolloutPhase::Undecided, &policies, &closed).requests[0].node_is_closed);
    assert_eq!(sync_at(RolloutPhase::Undecided, &policies, &closed), closed);
    assert_eq!(show(&sync_at(RolloutPhase::Waiting, &policies, &closed)), show(&waiting));
    assert_eq!(show(&sync(&policies, &closed)), "k=v:NoExecute a=b");
}

#[test]
fn a_twin_that_was_there_before_stays() {
    let policies = only([policy("p", DRAIN)]);
    let closed = sync_at(RolloutPhase::Closed, &policies, &node("k=theirs:PreferNoSchedule"));
    assert_eq!(
        record_of(&closed),
        format!("v4\ntwin {SEAL}:NoSchedule by p\ndraining by p\nfirst closed at 1970-01-01T00:00:00Z")
    );
    assert_eq!(show(&sync(&policies, &closed)), "k=theirs:PreferNoSchedule k=v:NoExecute");
}

#[test]
fn twins_freeze_with_their_policy_and_go_with_it_even_if_it_retains() {
    let drain = || policy("p", &format!("{DRAIN}, deletionPolicy: Retain"));
    let closed = sync_at(RolloutPhase::Closed, &only([drain()]), &node(""));
    assert_eq!(sync(&only([Policy { frozen: Some(Freeze::Paused), ..drain() }]), &closed), closed);
    assert_eq!(sync(&Policies { orphans: Missing::Waiting, ..only([]) }, &closed), closed);
    assert_eq!(sync(&Policies { complete: false, ..only([]) }, &closed), closed);
    assert!(plan_of(&only([]), &closed).needs_live_check);
    assert_eq!(sync(&only([]), &closed), node(""));
    assert_eq!(sync(&only([policy("p", "")]), &closed), node(""));
}

#[test]
fn a_held_value_stays_and_drain_outranks_a_policy_that_shares_the_taint() {
    let spec = |value, rest| format!("taints: [{{key: k, value: {value}, effect: NoExecute}}]{rest}");
    let old = sync(&only([policy("p", &spec("old", ""))]), &node(""));
    assert_eq!(sync_at(RolloutPhase::Held, &only([policy("p", &spec("v", ""))]), &old), old);
    let plain = || policy("a", &spec("v", ""));
    let immediate = || policy("b", &spec("v", ", rollout: {strategy: Immediate}"));
    let asker = |all: Vec<Policy>| plan_of(&only(all), &node("")).requests[0].policy.to_string();
    assert_eq!(asker(vec![plain(), immediate()]), "b");
    assert_eq!(asker(vec![plain(), immediate(), policy("c", DRAIN)]), "c");
}

#[test]
fn an_undecided_taint_holds_up_its_own_edit_but_no_repair_and_no_other_policy() {
    let spec = "labels: {a: b}, remove: {labels: [old]}, \
                startupTaints: [{key: s, effect: NoSchedule, until: {daemonSet: {namespace: ns, name: ready}}}]";
    let inputs = Inputs { agents: agents(true), ..Inputs::default() };
    let settled = Case { policies: only([policy("p", spec)]), node: node(""), inputs }.synced();
    let edited =
        || policy("p", &format!("{spec}, annotations: {{new: ''}}, taints: [{{key: k, effect: NoExecute}}]"));
    let after = |others: Vec<Policy>, edits| {
        let policies = only(others.into_iter().chain([edited()]));
        Case { policies, node: edit(&settled.node, edits), ..settled.clone() }.synced().node
    };
    assert_eq!(after(vec![], ""), settled.node);
    for drift in ["a=theirs", "old=back", "s:NoSchedule"] {
        assert_eq!(show(&after(vec![], drift)), "a=b", "{drift}");
    }
    assert_eq!(show(&after(vec![policy("q", "labels: {c: d}")], "")), "a=b c=d");
}

#[test]
fn a_relabelled_node_keeps_its_old_taint_until_the_new_one_is_decided() {
    let group = |name: &str, effect| {
        let taints = format!("taints: [{{key: {name}, effect: {effect}}}]");
        policy(name, &format!("nodeSelector: {{matchLabels: {{group: {name}}}}}, {taints}"))
    };
    let policies = only([group("a", "NoSchedule"), group("b", "NoExecute"), policy("all", "labels: {x: z}")]);
    let moved = edit(&sync(&policies, &node("group=a")), "group=b x-");
    assert_eq!(show(&sync_at(RolloutPhase::Undecided, &policies, &moved)), "a:NoSchedule group=b x=z");
    assert_eq!(show(&sync(&policies, &moved)), "b:NoExecute group=b x=z");
}

fn paused(policy: Policy) -> Policy {
    Policy { frozen: Some(Freeze::Paused), ..policy }
}

fn immediate(value: &str) -> Policy {
    policy(
        "b",
        &format!("taints: [{{key: k, value: {value}, effect: NoExecute}}], rollout: {{strategy: Immediate}}"),
    )
}

#[test]
fn an_interrupted_drain_keeps_off_any_other_policys_taint_even_as_a_repair_or_after_a_restart() {
    let drain = || policy("a", DRAIN);
    let lifted = edit(&sync(&only([immediate("other")]), &node("")), "k=other:NoExecute-");
    for (value, before) in [("v", node("")), ("other", lifted)] {
        let waiting = sync_at(RolloutPhase::Waiting, &only([drain(), immediate(value)]), &before);
        let without_it = |orphans| Policies { orphans, ..only([immediate(value)]) };
        for policies in [
            only([paused(drain()), immediate(value)]),
            without_it(Missing::Unreadable),
            without_it(Missing::Waiting),
        ] {
            let plan = plan_of(&policies, &waiting);
            assert!(plan.requests.is_empty() && plan.policies["b"].blocked, "{plan:#?}");
        }
        assert_eq!(show(&sync(&only([immediate(value)]), &waiting)), format!("k={value}:NoExecute"));
    }
}

#[test]
fn a_paused_policy_holds_up_no_joining_node_and_no_repair_and_in_audit_mode_nothing() {
    let policies = only([paused(policy("a", DRAIN)), immediate("v")]);
    assert_eq!(plan_of(&policies, &node("")).requests, []);
    let joining = Inputs { is_joining: true, ..Inputs::default() };
    assert_eq!(plan(&policies, &node(""), &joining).requests.len(), 1);
    let drifted = edit(&sync(&only([policy("a", DRAIN), immediate("v")]), &node("")), "k=v:NoExecute-");
    assert_eq!(show(&sync(&policies, &drifted)), "k=v:NoExecute");
    let trial = paused(policy("a", &format!("{DRAIN}, mode: Audit")));
    assert_eq!(show(&sync(&only([trial, immediate("v")]), &node(""))), "k=v:NoExecute");
}

#[test]
fn the_old_effect_stays_until_no_execute_is_there_by_whatever_edit() {
    let old = || policy("p", "taints: [{key: k, value: v, effect: NoSchedule}]");
    let before = sync(&only([old()]), &node(""));
    let removing = policy("p", &format!("{DRAIN}, remove: {{taints: [{{key: k, effect: NoSchedule}}]}}"));
    for (after, before) in [
        (policy("p", DRAIN), &before),
        (policy("renamed", DRAIN), &before),
        (removing, &node("k=v:NoSchedule")),
    ] {
        let policies = only([after]);
        for phase in
            [RolloutPhase::Undecided, RolloutPhase::Held, RolloutPhase::Waiting, RolloutPhase::Closed]
        {
            let meanwhile = sync_at(phase, &policies, before);
            assert!(show(&meanwhile).starts_with("k=v:NoSchedule"), "{phase:?}");
            assert_eq!(show(&sync(&policies, &meanwhile)), "k=v:NoExecute");
        }
    }
    let blocked =
        only([policy("p", "taints: [{key: k, value: v, effect: NoExecute}]"), paused(policy("a", DRAIN))]);
    assert_eq!(sync(&blocked, &before), before);
}

/// One pass at this second, with a window of 600.
fn sync_then(second: i64, phase: RolloutPhase, policies: &Policies, node: &Node) -> Node {
    let (phases, hold_window) = (RolloutPhases::all(phase), Some(Duration::from_secs(600)));
    node.after(&plan(policies, node, &Inputs { now: at(second), phases, hold_window, ..Inputs::default() }))
}

#[test]
fn a_node_that_is_closed_again_keeps_the_time_of_its_first_closing_until_its_drain_is_over() {
    let (policies, mut node) = (only([policy("p", DRAIN)]), node(""));
    for (second, phase) in
        [(10, RolloutPhase::Closed), (20, RolloutPhase::Waiting), (30, RolloutPhase::Closed)]
    {
        node = sync_then(second, phase, &policies, &node);
        assert_eq!(read_record(&node).0.first_closed, Some(at(10)));
    }
    assert_eq!(
        record_of(&sync_then(40, RolloutPhase::Permitted, &policies, &node)),
        "v4\ntaint k=v:NoExecute by p"
    );
}

#[test]
fn a_node_shows_for_the_window_that_it_lost_pods_to_a_policy_without_a_rollout_even_one_that_is_gone() {
    let policies = only([policy("p", "taints: [{key: k, effect: NoExecute}]")]);
    let lost_at = |node: &Node| read_record(node).0.lost_pods.map(|(at, _)| at.as_second());
    assert_eq!(lost_at(&sync_then(0, RolloutPhase::Permitted, &policies, &node(""))), None);
    let closed = sync_then(10, RolloutPhase::Closed, &policies, &node(""));
    assert_eq!(sync_then(5000, RolloutPhase::Closed, &policies, &closed), closed);
    for after in [policies.clone(), only([])] {
        let done = sync_then(5000, RolloutPhase::Permitted, &after, &closed);
        let later =
            [5599, 5600].map(|second| lost_at(&sync_then(second, RolloutPhase::Permitted, &after, &done)));
        assert_eq!(later, [Some(5000), None]);
    }
}

#[test]
fn lifting_takes_off_the_policys_taints_alone_and_lets_no_losing_no_execute_on() {
    let ours = || {
        let taints = "{key: k, value: v, effect: NoExecute}, {key: shared, effect: NoSchedule}, \
                      {key: right, effect: NoSchedule}, {key: replaced, value: ours, effect: NoSchedule}";
        policy("a", &format!("priority: 1, labels: {{l: m}}, taints: [{taints}]"))
    };
    let sharing = || policy("c", "taints: [{key: shared, effect: NoSchedule}]");
    let before = node("right:NoSchedule replaced=theirs:NoSchedule k=theirs:NoExecute");
    let before = sync(&only([ours(), immediate("loser"), sharing()]), &before);
    let policies = only([paused(ours()), immediate("loser"), sharing()]);
    let plan = lift(&["a".into()], &policies, &before);
    let after = before.after(&plan);
    assert_eq!(show(&after), "replaced=theirs:NoSchedule shared:NoSchedule l=m");
    assert_eq!(plan.notes[0].finding, Finding::Blocked { holder: "c".into() });
    assert_eq!(sync(&policies, &after), after);
    let both = before.after(&lift(&["a".into(), "c".into()], &policies, &before));
    assert_eq!(
        record_of(&both),
        "v4\nlabel l=m by a\nlifted right:NoSchedule by a\nlifted k=theirs:NoExecute by a"
    );
}

#[test]
fn a_frozen_drain_keeps_its_twins_and_its_seal_through_another_drain_of_the_node() {
    let drain = |name, key| {
        policy(name, &format!("taints: [{{key: {key}, effect: NoExecute}}], rollout: {{strategy: Drain}}"))
    };
    let sealed = sync_at(RolloutPhase::Closed, &only([drain("first", "a")]), &node(""));
    for (freeze, key) in [(Freeze::Paused, "b"), (Freeze::Audit, "a")] {
        let frozen =
            Policy { frozen: Some(freeze), is_audit: freeze == Freeze::Audit, ..drain("first", "a") };
        let policies = only([frozen, drain("second", key)]);
        let drained = sync(&policies, &sync_at(RolloutPhase::Closed, &policies, &sealed));
        assert_eq!(show(&drained), format!("{} {key}:NoExecute", show(&sealed)));
    }
}
