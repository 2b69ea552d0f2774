//! One conditional taint on one node.

use super::*;

const WHEN_DOWN: &str = "when: {nodeCondition: {type: Up, status: 'False'}}";
const UNLESS_UP: &str = "unless: {nodeCondition: {type: Up, status: 'True'}}";
const UNLESS_AGENT: &str = "unless: {daemonSet: {namespace: ns, name: ready}}";

fn checked(name: &str, rule: &str) -> Policy {
    policy(name, &format!("conditionalTaints: [{{key: k, effect: NoSchedule, {rule}}}]"))
}

/// At this second, with a permit and a place for everything.
fn inputs(now: i64, policies: &Policies) -> Inputs {
    let taints = policies.live.values().flat_map(|policy| policy.conditional.values());
    let places = taints.map(|taint| (taint.entry.clone(), taint.policy.clone())).collect();
    Inputs { now: at(now), places, phases: RolloutPhases::all(RolloutPhase::Permitted), ..Inputs::default() }
}

fn sync_by(now: i64, policies: &Policies, node: &Node) -> Node {
    node.after(&plan(policies, node, &inputs(now, policies)))
}

fn ill() -> Node {
    reporting(&node(""), "False", 0)
}

#[test]
fn it_comes_after_after_and_goes_after_clear_after() {
    for rule in [WHEN_DOWN, UNLESS_UP] {
        let policies = only([checked("p", &format!("{rule}, after: 2m, clearAfter: 5m"))]);
        assert_eq!(show(&sync_by(119, &policies, &ill())), "");
        let tainted = sync_by(120, &policies, &ill());
        assert_eq!(record_of(&tainted), "v4\ntaint k:NoSchedule by p");

        // A relapse within `clearAfter` keeps it on, although the new fault is younger than `after`.
        assert_eq!(show(&sync_by(500, &policies, &reporting(&tainted, "False", 499))), "k:NoSchedule");
        let recovered = reporting(&tainted, "True", 600);
        assert_eq!(show(&sync_by(899, &policies, &recovered)), "k:NoSchedule");
        let plan = plan(&policies, &recovered, &inputs(900, &policies));
        assert_eq!((plan.changes[0].why, plan.record), (Why::Cleared, Some(None)));
    }
}

#[test]
fn a_missing_condition_starts_nothing_and_ends_only_a_when_taint() {
    for (rule, remaining) in [(WHEN_DOWN, ""), (UNLESS_UP, "k:NoSchedule")] {
        let policies = only([checked("p", rule)]);
        assert_eq!(show(&sync_by(9, &policies, &node(""))), "");
        assert_eq!(show(&sync_by(9, &policies, &with_status(&sync_by(9, &policies, &ill()), ""))), remaining);
    }
}

#[test]
fn an_agent_that_is_unseen_missing_or_repelled_changes_no_running_node() {
    let policies = only([checked("p", UNLESS_AGENT)]);
    let with = |agent: &Agent, node: &Node| {
        let agents = [(agent_name(), AgentOnNode { agent: agent.clone(), ..AgentOnNode::default() })].into();
        node.after(&plan(&policies, node, &Inputs { agents, ..inputs(9, &policies) }))
    };
    let tainted = with(&agent_with("tolerations: [{key: k, operator: Exists}]"), &node(""));
    assert_eq!(show(&tainted), "k:NoSchedule");
    let repelled = agent_with("tolerations: [{key: k, value: other}]");
    for agent in [Agent::Unseen, Agent::Unreadable("no".into()), Agent::Missing, repelled] {
        assert_eq!(
            (with(&agent, &node("")), with(&agent, &tainted)),
            (node(""), tainted.clone()),
            "{agent:?}"
        );
    }
}

#[test]
fn a_node_is_born_with_its_unless_taints_which_do_not_count_and_go_without_delay() {
    assert_eq!(admit(&only([checked("p", WHEN_DOWN)]), &ill()).changes, []);
    assert_eq!(admit(&only([checked("p", "unless: {label: a}")]), &node("a=b")).changes, []);
    let policies = only([checked("p", &format!("{UNLESS_UP}, clearAfter: 1h"))]);
    let born = ill().after(&admit(&policies, &ill()));
    assert_eq!(record_of(&born), "v4\nstartup k:NoSchedule by p");
    let stuck =
        plan(&policies, &born, &Inputs { stuck_in: Some(Default::default()), ..inputs(9, &policies) });
    assert!(
        !stuck.needs_write() && stuck.policies["p"].startup_stuck && stuck.conditional[0].count == Count::No
    );
    for node in [born, node("k=theirs:NoSchedule")] {
        assert_eq!(show(&sync_by(9, &policies, &reporting(&node, "True", 9))), "");
    }
}

#[test]
fn a_gate_brings_the_unless_taints_of_its_pool() {
    let gate = policy("gate", "startupTaints: [{key: gate, effect: NoSchedule, until: {label: pool}}]");
    let pool = format!(
        "nodeSelector: {{matchLabels: {{pool: a}}}}, conditionalTaints: [{{key: k, effect: NoSchedule, {UNLESS_UP}}}]"
    );
    let policies = only([gate, policy("pool", &pool)]);
    for node in [node(""), ill()] {
        let labelled = edit(&node.after(&admit(&policies, &node)), "pool=a");
        assert_eq!(record_of(&sync(&policies, &labelled)), "v4\nstartup k:NoSchedule by pool");
    }
}

#[test]
fn someone_elses_when_taint_stays_and_counts() {
    let policies = only([checked("p", WHEN_DOWN)]);
    let plan = plan(&policies, &reporting(&node("k:NoSchedule"), "True", 0), &inputs(9, &policies));
    assert!(!plan.needs_write() && plan.conditional[0].count == Count::Tainted);
}

#[test]
fn a_node_that_lost_the_taint_by_hand_keeps_its_turn_and_is_repaired() {
    let policies = only([checked("p", WHEN_DOWN)]);
    let stripped = edit(&sync_by(9, &policies, &ill()), "k:NoSchedule-");
    let plan = plan(&policies, &stripped, &inputs(9, &policies));
    assert_eq!((plan.changes[0].why, plan.conditional[0].count), (Why::Drift, Count::Reserved));
}

#[test]
fn a_node_that_would_not_get_the_taint_asks_for_no_place() {
    let stage = |policies: &Policies, node: &Node| plan_of(policies, node).conditional[0].stage;
    let (alone, remover) =
        (only([checked("p", WHEN_DOWN)]), policy("r", "priority: 1, remove: {taints: [{key: k}]}"));
    assert_eq!(stage(&alone, &ill()), Stage::Waiting);
    assert_eq!(stage(&only([checked("p", WHEN_DOWN), remover]), &ill()), Stage::Overruled);
    assert_eq!(stage(&alone, &annotate(&ill(), policy::PAUSED, "true")), Stage::Overruled);
    assert_eq!(stage(&alone, &annotate(&ill(), RECORD, "v9")), Stage::Overruled);
}

#[test]
fn a_rename_keeps_a_taint_that_is_clearing() {
    let rule = format!("{WHEN_DOWN}, clearAfter: 5m");
    let recovered = reporting(&sync_by(9, &only([checked("old", &rule)]), &ill()), "True", 10);
    assert_eq!(
        record_of(&sync_by(20, &only([checked("new", &rule)]), &recovered)),
        "v4\ntaint k:NoSchedule by new"
    );
}

#[test]
fn a_passing_unless_takes_off_no_taint_that_another_policy_keeps() {
    let policies = only([checked("a", UNLESS_UP), policy("b", "taints: [{key: k, effect: NoSchedule}]")]);
    let plan = plan_of(&policies, &reporting(&node("k:NoSchedule"), "True", 0));
    assert!(!plan.needs_write() && plan.notes.is_empty());
}

#[test]
fn tightening_keeps_the_old_effect_until_the_new_one_is_due_and_on() {
    let tainted = sync_by(9, &only([checked("p", WHEN_DOWN)]), &ill());
    let tightened = only([policy(
        "p",
        &format!("conditionalTaints: [{{key: k, effect: NoExecute, {WHEN_DOWN}, after: 1m}}]"),
    )]);
    assert_eq!(show(&sync_by(59, &tightened, &tainted)), "k:NoSchedule");
    assert_eq!(
        show(&tainted.after(&plan(&tightened, &tainted, &Inputs { now: at(60), ..Inputs::default() }))),
        "k:NoSchedule"
    );
    assert_eq!(show(&sync_by(60, &tightened, &tainted)), "k:NoExecute");
}

#[test]
fn a_new_value_does_not_evict_from_a_node_that_has_recovered() {
    let with = |value: &str| {
        let taint =
            format!("key: k, value: {value}, effect: NoExecute, {WHEN_DOWN}, after: 0s, clearAfter: 5m");
        only([policy("p", &format!("conditionalTaints: [{{{taint}}}]"))])
    };
    let tainted = sync_by(9, &with("a"), &ill());
    assert_eq!(show(&sync_by(20, &with("b"), &tainted)), "k=b:NoExecute");
    assert_eq!(show(&sync_by(20, &with("b"), &reporting(&tainted, "True", 10))), "k=a:NoExecute");
}

#[test]
fn a_twin_counts_and_goes_when_the_node_recovers_or_loses_its_place() {
    let taint = format!("key: k, effect: NoExecute, {WHEN_DOWN}, after: 0s, clearAfter: 5m");
    let policies =
        only([policy("p", &format!("rollout: {{strategy: Drain}}, conditionalTaints: [{{{taint}}}]"))]);
    let closing = Inputs { phases: RolloutPhases::all(RolloutPhase::Closed), ..inputs(9, &policies) };
    let closed = ill().after(&plan(&policies, &ill(), &closing));
    assert_eq!(plan(&policies, &closed, &closing).conditional[0].count, Count::Reserved);
    // Its place is gone if maxNodes is lowered, and the drain then stops there.
    assert_eq!(show(&sync_at(RolloutPhase::Closed, &policies, &closed)), "");
    assert_eq!(show(&sync_by(10, &policies, &reporting(&closed, "True", 10))), "");
}

#[test]
fn neither_a_restart_nor_an_unreadable_agent_opens_a_half_drained_node() {
    let taint = format!("key: k, effect: NoExecute, {UNLESS_AGENT}, after: 1m");
    let policies =
        only([policy("p", &format!("rollout: {{strategy: Drain}}, conditionalTaints: [{{{taint}}}]"))]);
    let phases = RolloutPhases::all(RolloutPhase::Closed);
    let restarted = Inputs { phases, agents: agents(false), ..inputs(0, &policies) };
    let first_seen = plan(&policies, &node(""), &restarted).first_seen;
    let closed =
        node("").after(&plan(&policies, &node(""), &Inputs { now: at(60), first_seen, ..restarted.clone() }));
    assert_eq!(show(&closed), format!("{}:NoSchedule k:PreferNoSchedule", policy::SEAL));

    let (going_on, blind) =
        (plan(&policies, &closed, &restarted), plan(&policies, &closed, &Inputs::default()));
    assert!(!going_on.needs_write() && going_on.requests.len() == 1);
    assert!(!blind.needs_write() && blind.requests.is_empty());
}

#[test]
fn an_unless_taint_without_a_line_counts_once_its_node_is_no_longer_new() {
    let policies = only([checked("p", UNLESS_UP)]);
    let node = Node { created: Some(at(0)), ..edit(&ill(), "k:NoSchedule") };
    let [young, old] = [899, 900].map(|now| plan(&policies, &node, &inputs(now, &policies)));
    assert_eq!((young.conditional[0].count, young.replan_after.map(|it| it.as_secs())), (Count::No, Some(1)));
    assert_eq!(old.conditional[0].count, Count::Tainted);
}

#[test]
fn while_all_is_paused_it_neither_comes_nor_goes() {
    let policies = only([checked("p", WHEN_DOWN)]);
    let recovered = reporting(&sync_by(9, &policies, &ill()), "True", 9);
    let paused = Policies { paused_all: Some(String::new()), ..policies };
    for node in [ill(), recovered] {
        assert!(
            !plan(&paused, &node, &Inputs { is_new: true, is_joining: true, ..inputs(9, &paused) })
                .needs_write()
        );
    }
}
