//! One example for each thing that the policy reference promises.

use super::*;
use crate::{policy::PAUSED, status};

fn tier(name: &str, value: &str, more: &str) -> Policy {
    policy(name, &format!("labels: {{tier: {value}}}, {more}"))
}

fn gone() -> Policies {
    only([])
}

#[test]
fn names_and_terms_must_all_hold() {
    let selects = |selector: &str, labels: &str| {
        !plan_of(&only([policy("p", selector)]), &node(labels)).policies.is_empty()
    };
    let term = |term: &str| format!("nodeSelector: {{matchExpressions: [{{key: g, {term}}}]}}");
    for (test, holding, failing) in [
        ("operator: In, values: [a, b]", &["g=b"][..], &["g=c", ""][..]),
        ("operator: NotIn, values: [a]", &["g=b", ""], &["g=a"]),
        ("operator: Exists", &["g="], &["h=a"]),
        ("operator: DoesNotExist", &["h=a"], &["g="]),
        ("operator: Matches, values: ['a.*-x']", &["g=a.-x", "g=a.b-x"], &["g=ab-x", "g=a.b-xy", ""]),
    ] {
        assert!(holding.iter().all(|labels| selects(&term(test), labels)), "{test}");
        assert!(!failing.iter().any(|labels| selects(&term(test), labels)), "{test}");
    }
    assert!(selects("nodeNames: [x, 'n*'], nodeSelector: {matchLabels: {g: a}}", "g=a"));
    assert!(!selects("nodeNames: [x], nodeSelector: {matchLabels: {g: a}}", "g=a"));
    assert!(!selects("nodeNames: [n1], nodeSelector: {matchLabels: {g: a}}", "g=b"));
}

#[test]
fn selectors_do_not_see_our_labels_and_the_plan_says_so() {
    let policies =
        only([tier("a", "web", ""), policy("b", "nodeSelector: {matchLabels: {tier: web}}, labels: {x: z}")]);
    let after = sync(&policies, &node(""));
    assert_eq!(show(&after), "tier=web");
    assert!(plan_of(&policies, &after).policies["b"].own_labels_only);
}

#[test]
fn a_policy_may_overwrite_the_label_that_it_selects_by() {
    let policies = only([tier("a", "web", "nodeSelector: {matchLabels: {tier: db}}")]);
    let after = sync(&policies, &node("tier=db"));
    assert_eq!(show(&after), "tier=web");
    assert_eq!(sync(&policies, &after), after);
}

#[test]
fn a_removal_that_changes_a_selection_is_settled_in_the_same_plan() {
    let when =
        |operator| format!("nodeSelector: {{matchExpressions: [{{key: legacy, operator: {operator}}}]}}");
    let policies = only([
        policy("clean", "remove: {labels: [legacy]}"),
        policy("old", &format!("{}, remove: {{taints: [{{key: keep}}]}}", when("Exists"))),
        policy("new", &format!("{}, taints: [{{key: new, effect: NoSchedule}}]", when("DoesNotExist"))),
    ]);
    assert_eq!(show(&sync(&policies, &node("keep:NoSchedule legacy=1"))), "keep:NoSchedule new:NoSchedule");
}

#[test]
fn a_shared_entry_stays_while_any_policy_wants_it() {
    let both = sync(&only([tier("a", "web", ""), tier("b", "web", "")]), &node(""));
    assert_eq!(record_of(&both), "v4\nlabel tier=web by a,b");
    let one = sync(&only([tier("b", "web", "")]), &both);
    assert_eq!((&*show(&one), record_of(&one)), ("tier=web", "v4\nlabel tier=web by b"));
    assert_eq!(sync(&gone(), &one), node(""));
}

#[test]
fn priority_wins_quietly_and_a_tie_is_a_conflict() {
    let plan = plan_of(&only([tier("a", "web", ""), tier("b", "db", "priority: 1")]), &node(""));
    assert_eq!((plan.changes[0].after.as_deref(), plan.notes), (Some("db"), vec![]));

    let plan = plan_of(&only([policy("b", "remove: {labels: [tier]}"), tier("a", "web", "")]), &node(""));
    assert_eq!(plan.changes[0].after.as_deref(), Some("web"));
    assert_eq!(
        (&*plan.notes[0].policy, &plan.notes[0].finding),
        ("b", &Finding::Conflict { winner: "a".into() })
    );
}

#[test]
fn a_replaced_value_comes_back_as_first_found_whatever_was_repaired_or_edited() {
    let web = only([tier("a", "web", "")]);
    let repaired = sync(&web, &edit(&sync(&web, &node("tier=first")), "tier=drift"));
    let edited = sync(&only([tier("a", "api", "")]), &repaired);
    assert_eq!((&*show(&repaired), &*show(&edited)), ("tier=web", "tier=api"));
    assert_eq!(sync(&gone(), &edited), node("tier=first"));

    let repaired = sync(&web, &edit(&sync(&web, &node("")), "tier=drift"));
    assert_eq!(sync(&gone(), &repaired), node(""));
}

#[test]
fn a_replaced_no_execute_value_is_not_restored() {
    let policies = only([policy(
        "a",
        "taints: [{key: k, value: new, effect: NoExecute}, {key: k, value: new, effect: NoSchedule}]",
    )]);
    let after = sync(&gone(), &sync(&policies, &node("k=old:NoExecute k=old:NoSchedule")));
    assert_eq!((&*show(&after), record_of(&after)), ("k=new:NoExecute k=old:NoSchedule", ""));
}

#[test]
fn what_was_already_right_is_never_claimed() {
    let policies = only([tier("a", "web", "taints: [{key: k, value: '', effect: NoExecute}]")]);
    assert!(!plan_of(&policies, &node("k:NoExecute tier=web")).needs_write());
}

#[test]
fn what_someone_else_changed_stays_and_a_removal_is_not_undone() {
    let after =
        sync(&only([tier("a", "web", "remove: {taints: [{key: k}]}")]), &node("k:NoSchedule k:NoExecute"));
    assert_eq!(sync(&gone(), &edit(&after, "tier=theirs")), node("tier=theirs"));
}

#[test]
fn retain_holds_for_a_deletion_and_not_for_an_edit() {
    let kept = sync(&only([tier("a", "web", "deletionPolicy: Retain")]), &node(""));
    assert_eq!(sync(&gone(), &kept), node("tier=web"));
    assert_eq!(sync(&only([policy("a", "deletionPolicy: Retain")]), &kept), node(""));

    let rival = sync(&only([tier("b", "db", "")]), &kept);
    assert_eq!(sync(&gone(), &rival), node("tier=web"));
}

#[test]
fn retain_set_just_before_a_deletion_or_while_frozen_is_honoured() {
    let after = sync(&only([tier("a", "web", "")]), &node(""));
    let deleted = Policies {
        missing: [("a".into(), Missing::Deleted { retain: Some(true), keeps_adopted: true })].into(),
        ..gone()
    };
    assert_eq!(sync(&deleted, &after), node("tier=web"));

    let noted = sync(&only([tier("a", "web", "mode: Audit, deletionPolicy: Retain")]), &after);
    assert_eq!(sync(&gone(), &noted), node("tier=web"));
}

#[test]
fn a_frozen_policy_changes_nothing_and_tells_what_differs() {
    let held = edit(&sync(&only([policy("a", "labels: {drifted: a, dropped: a}")]), &node("")), "drifted=b");
    let plan = plan_of(&only([policy("a", "mode: Audit, labels: {drifted: a, new: a}")]), &held);
    assert!(!plan.needs_write());
    assert_eq!(
        status::describe(policy::Reason::Differs, "a", &plan),
        "has label drifted=b, but should have label drifted=a; has label dropped=a, but should have no label dropped; \
         has no label new, but should have label new=a"
    );
    assert_eq!(sync(&gone(), &held), node("drifted=b"));
}

#[test]
fn a_frozen_policy_competes_only_for_what_it_holds() {
    let policies = only([tier("a", "web", "mode: Audit, priority: 1"), tier("b", "db", "")]);
    assert_eq!(show(&sync(&policies, &node(""))), "tier=db");
    let held = sync(&only([tier("a", "web", "")]), &node(""));
    assert_eq!(sync(&policies, &held), held);
    let outranked = only([tier("a", "web", "mode: Audit"), tier("b", "db", "priority: 1")]);
    assert_eq!(show(&sync(&outranked, &held)), "tier=db");
}

#[test]
fn pausing_or_losing_a_winner_that_has_no_claim_lets_no_losing_no_execute_on() {
    let loser = || policy("all", "taints: [{key: k, value: v, effect: NoExecute}]");
    for (wish, found) in [
        ("remove: {taints: [{key: k}]}", ""),
        ("taints: [{key: k, value: db, effect: NoExecute}]", "k=db:NoExecute"),
    ] {
        let winner = |priority, frozen| Policy {
            priority,
            frozen,
            is_audit: frozen == Some(Freeze::Audit),
            ..policy("exempt", wish)
        };
        let missing = |policy: Policy| Policies {
            remembered: [("exempt".into(), policy.into())].into(),
            ..only([loser()])
        };
        for (policies, expected) in [
            (only([loser(), winner(1, Some(Freeze::Paused))]), found),
            (missing(winner(1, None)), found),
            (only([loser(), winner(-1, Some(Freeze::Paused))]), "k=v:NoExecute"),
            (only([loser(), winner(1, Some(Freeze::Audit))]), "k=v:NoExecute"),
            (missing(winner(1, Some(Freeze::Audit))), "k=v:NoExecute"),
        ] {
            assert_eq!(show(&sync(&policies, &node(found))), expected);
        }
    }
}

#[test]
fn a_paused_node_and_one_with_a_newer_record_are_left_alone() {
    let held = sync(&only([tier("a", "web", "")]), &node(""));
    assert!(!annotate(&held, PAUSED, "false").is_paused());
    let newer = annotate(&held, RECORD, "v5\nanything");
    for node in ["true", "True", "yes"].map(|yes| annotate(&held, PAUSED, yes)).into_iter().chain([newer]) {
        assert!(
            !plan_of(&only([tier("b", "db", "taints: [{key: k, effect: NoSchedule}]")]), &node).needs_write()
        );
        assert!(!admit(&only([policy("b", "taints: [{key: k, effect: NoSchedule}]")]), &node).needs_write());
    }
}

#[test]
fn a_damaged_record_takes_nothing_back_and_does_not_stop_enforcement() {
    let damaged = annotate(&node("old=a"), RECORD, "v4\nlabel old=a by gone\nlabel tier=");
    assert!(!plan_of(&gone(), &damaged).needs_write());
    let after = sync(&only([tier("a", "web", "")]), &damaged);
    assert_eq!((&*show(&after), record_of(&after)), ("old=a tier=web", "v4\nlabel tier=web by a"));
}

#[test]
fn on_partial_knowledge_nothing_is_taken_back_or_given_to_a_rival() {
    let held = sync(&only([tier("a", "web", "")]), &node(""));
    for known in [gone(), only([tier("rival", "db", "priority: 9")])] {
        for partial in [
            Policies { complete: false, ..known.clone() },
            Policies { orphans: Missing::Waiting, ..known.clone() },
            Policies { missing: [("a".into(), Missing::Unreadable)].into(), ..known.clone() },
        ] {
            assert_eq!(sync(&partial, &held), held);
        }
        assert!(plan_of(&known, &held).needs_live_check);
    }
}

#[test]
fn an_heir_takes_over_without_waiting() {
    let held = sync(&only([tier("old", "web", "")]), &node("tier=first"));
    let after = sync(&Policies { orphans: Missing::Waiting, ..only([tier("new", "web", "")]) }, &held);
    assert_eq!(record_of(&after), "v4\nlabel tier=web by new was \"first\"");
}

#[test]
fn other_taints_keep_their_place_their_time_and_fields_that_we_do_not_know() {
    let stored = serde_json::json!([
        {"key": "a", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z"},
        {"key": "ours", "value": "old", "effect": "NoSchedule"},
        {"key": "z", "effect": "SomeFutureEffect", "future": 1},
    ]);
    let before = Node { taints: serde_json::from_value(stored.clone()).unwrap(), ..node("") };
    let policies = only([policy(
        "p",
        "taints: [{key: ours, value: new, effect: NoSchedule}, {key: b, effect: NoExecute}]",
    )]);
    let expected = serde_json::json!([
        stored[0], {"key": "ours", "value": "new", "effect": "NoSchedule"}, stored[2],
        {"key": "b", "effect": "NoExecute", "timeAdded": "now"},
    ]);
    let changes = plan_of(&policies, &before).changes;
    assert_eq!(serde_json::json!(before.taints_after(&changes, Some("now"))), expected);
}

#[test]
fn a_startup_taint_goes_on_at_admission_and_at_no_other_time() {
    let policies = only([policy("a", "startupTaints: [{key: k, effect: NoSchedule}]")]);
    assert!(!plan_of(&policies, &node("")).needs_write());
    let born = node("").after(&admit(&policies, &node("")));
    assert_eq!((&*show(&born), record_of(&born)), ("k:NoSchedule", "v4\nstartup k:NoSchedule by a"));
    assert_eq!(sync(&policies, &born), born);
    assert_eq!(sync(&policies, &edit(&born, "k:NoSchedule-")), node(""));
    assert_eq!(sync(&gone(), &born), node(""));
}

#[test]
fn until_takes_a_startup_taint_off_whoever_put_it_on() {
    let until = |name: &str, set: &str| {
        policy(
            name,
            &format!(
                "startupTaints: [{{key: k, effect: NoSchedule, until: {{daemonSet: {{namespace: ns, name: {set}}}}}}}]"
            ),
        )
    };
    let tainted = node("k=theirs:NoSchedule");
    assert_eq!(sync(&only([until("a", "ready")]), &tainted), node(""));
    assert_eq!(sync(&only([until("a", "slow")]), &tainted), tainted);
    assert_eq!(sync(&only([until("a", "ready"), until("b", "slow")]), &tainted), tainted);
}

#[test]
fn a_taint_that_is_redeclared_as_a_startup_taint_leaves_running_nodes() {
    let enforced = sync(&only([policy("a", "taints: [{key: k, effect: NoSchedule}]")]), &node(""));
    assert_eq!(
        sync(&only([policy("a", "startupTaints: [{key: k, effect: NoSchedule}]")]), &enforced),
        node("")
    );
}

#[test]
fn a_stale_policy_takes_off_nothing_that_admission_put_on_without_a_live_check() {
    let newer = only([policy("a", "taints: [{key: k, effect: NoSchedule}]")]);
    let born = node("").after(&admit(&newer, &node("")));
    for stale in [
        "startupTaints: [{key: k, effect: NoSchedule}]",
        "startupTaints: [{key: k, effect: NoSchedule, until: {daemonSet: {namespace: ns, name: ready}}}]",
        "remove: {taints: [{key: k}]}",
        "labels: {other: ''}",
    ] {
        let stale = only([policy("a", stale)]);
        assert!(plan_of(&stale, &born).needs_live_check);
        assert_eq!(sync(&Policies { complete: false, ..stale }, &born).taints, born.taints);
    }
}

#[test]
fn a_plan_asks_to_be_made_again_when_its_startup_taint_will_be_stuck() {
    let policies = only([policy("a", "startupTaints: [{key: k, effect: NoSchedule}]")]);
    let with = |seconds, entries| {
        let inputs = Inputs { stuck_in: Some(Duration::from_secs(seconds)), ..Inputs::default() };
        let plan = plan(&policies, &node(entries), &inputs);
        (plan.policies["a"].startup_stuck, plan.replan_after.map(|wait| wait.as_secs()))
    };
    assert_eq!(with(60, "k:NoSchedule"), (false, Some(60)));
    assert_eq!(with(0, "k:NoSchedule"), (true, None));
    assert_eq!(with(60, ""), (false, None));
}

#[test]
fn a_near_miss_is_one_exact_value_that_is_close() {
    let policy = policy("a", "nodeSelector: {matchLabels: {group: frontend, os: linux}}");
    let miss = |labels: &str| near_miss(&policy, &node(labels));
    assert!(miss("group=frontend-2024 os=linux").unwrap().contains("operator Matches and \"frontend*\""));
    for slip in ["fronted", "forntend", "frontand", "ffrontend", "Frontend", "fronten"] {
        assert!(miss(&format!("group={slip} os=linux")).unwrap().contains("spelling"), "{slip}");
    }
    assert_eq!((miss("group=backend os=linux"), miss("group=frontend-2024 os=windows")), (None, None));
}
