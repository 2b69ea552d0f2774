//! Twins, the hold and `Drain`, without a cluster.

use std::time::{Duration, Instant};

use super::*;
use crate::{
    plan::pods::{NoExecuteTaint, Pod},
    policy::Strategy,
    rollout::Gate,
    rollout::{
        DrainAttempt, DrainResult,
        census::Census,
        drain::Drain,
        hold::{Held, Hold},
    },
};

fn taint() -> NoExecuteTaint {
    NoExecuteTaint { key: "k".into(), value: "v".into() }
}

fn pod(node: &str, tolerations: &str) -> Pod {
    Pod { node: node.into(), tolerations: serde_saphyr::from_str(tolerations).unwrap(), ..Pod::default() }
}

fn gate(policy: &str, strategy: Option<Strategy>) -> Gate {
    Gate {
        policy: policy.into(),
        strategy,
        taints: vec![taint()],
        repair: false,
        closed: false,
        paused: false,
    }
}

fn names(range: std::ops::Range<usize>) -> Vec<Name> {
    range.map(|i| format!("n{i}").into()).collect()
}

/// Tracks a gate of each policy on its nodes, of which the first `occupied` of the cluster have a pod.
fn decide(hold: &mut Hold, cluster: usize, policies: &[(&str, std::ops::Range<usize>)], occupied: usize) {
    let (mut census, now) = (Census::default(), Instant::now());
    for (policy, nodes) in policies {
        names(nodes.clone()).iter().for_each(|node| hold.track(node, &[gate(policy, None)], false, now));
    }
    hold.advance(cluster, &mut census, now + Duration::from_secs(1));
    names(0..occupied).iter().for_each(|node| census.count(&pod(node, "[]")));
    hold.judge(cluster, &census, None);
}

#[test]
fn the_hold_needs_more_than_five_nodes_and_more_than_half() {
    for (cluster, selected, occupied, step) in [
        (5, 5, 5, RolloutPhase::Permitted),
        (6, 6, 6, RolloutPhase::Held),
        (12, 6, 12, RolloutPhase::Permitted),
        (12, 7, 12, RolloutPhase::Held),
        (12, 12, 6, RolloutPhase::Permitted),
    ] {
        let mut hold = Hold::default();
        decide(&mut hold, cluster, &[("p", 0..selected)], occupied);
        assert_eq!(hold.step("n0", &"p".into(), &taint()), step, "{selected} of {cluster}");
    }
}

#[test]
fn policies_are_counted_together_and_a_held_one_holds_up_no_other() {
    let mut hold = Hold::default();
    decide(&mut hold, 10, &[("a", 0..4), ("b", 4..8)], 10);
    let message = hold.held(&"a".into()).unwrap().0.message();
    assert!(message.contains("4 pods on 4 nodes, and with other policies on 8"), "{message}");
    decide(&mut hold, 10, &[("c", 8..9), ("b", 9..10)], 10);
    assert_eq!(hold.step("n8", &"c".into(), &taint()), RolloutPhase::Permitted);
    assert_eq!(hold.step("n9", &"b".into(), &taint()), RolloutPhase::Held);

    let mut next_leader = Hold::default();
    next_leader.inherited.insert("a".into());
    decide(&mut next_leader, 10, &[("a", 0..4)], 10);
    assert_eq!(next_leader.step("n0", &"a".into(), &taint()), RolloutPhase::Held);
}

#[test]
fn a_repair_goes_at_once_unless_its_node_was_paused() {
    for (was_paused, step) in [(false, RolloutPhase::Permitted), (true, RolloutPhase::Held)] {
        let (mut hold, now) = (Hold::default(), Instant::now());
        let repair = Gate { repair: true, ..gate("p", None) };
        for node in names(0..8) {
            hold.track(&node, &[Gate { paused: was_paused, ..repair.clone() }], false, now);
            hold.track(&node, std::slice::from_ref(&repair), false, now);
            hold.advance(8, &mut Census::default(), now);
        }
        decide(&mut hold, 8, &[], 8);
        assert_eq!(hold.step("n0", &"p".into(), &taint()), step);
    }
}

#[test]
fn a_blind_hold_is_known_by_its_message() {
    for blind in [None, Some("forbidden".to_string())] {
        let held = Held { blind, ..Held::default() };
        assert_eq!(Held::was_blind(&held.message()), held.blind.is_some());
    }
}

#[test]
fn a_node_that_is_seen_closed_before_it_is_counted_drains() {
    let (mut drain, now, open) = (Drain::default(), Instant::now(), gate("p", Some(Strategy::Drain)));
    for closed in [false, true] {
        drain.track(&"n0".into(), &[Gate { closed, ..open.clone() }], false, now);
    }
    assert_eq!(drain.step("n0", &open.policy, &taint()), RolloutPhase::Closed);
    assert_eq!(drain.advance(|_| 1, now).0.len(), 1);
}

#[test]
fn max_unavailable_rounds_down_to_at_least_one() {
    for (limit, selected, expected) in [("null", 50, 1), ("3", 50, 3), ("10%", 59, 5), ("10%", 3, 1)] {
        let rollout = policy("p", &format!("rollout: {{strategy: Drain, maxUnavailable: {limit}}}")).rollout;
        assert_eq!(rollout.unwrap().limit(selected), expected);
    }
}

#[test]
fn a_refused_node_gives_up_its_place_and_one_with_a_leaving_pod_does_not() {
    let (mut drain, mut census, mut now) = (Drain::default(), Census::default(), Instant::now());
    let (open, policy) = (gate("p", Some(Strategy::Drain)), Name::from("p"));
    drain.track(&"n0".into(), &[Gate { closed: true, ..open.clone() }], false, now);
    names(1..3).iter().for_each(|node| drain.track(node, std::slice::from_ref(&open), false, now));
    drain.ask(&mut census, false);
    census.count(&pod("n1", "[]"));
    drain.judge(&census, None, now);
    let steps =
        |drain: &Drain| names(0..3).iter().map(|n| drain.step(n, &policy, &taint())).collect::<Vec<_>>();
    assert_eq!(steps(&drain), [RolloutPhase::Closed, RolloutPhase::Waiting, RolloutPhase::Permitted]);
    drain.track(&"n2".into(), &[], false, now);

    let refused = DrainResult { obstacle: Some("a budget".into()), ..DrainResult::default() };
    for (sight, step) in [
        (DrainResult { leaving: Some("a".into()), ..refused.clone() }, RolloutPhase::Closed),
        (refused, RolloutPhase::Waiting),
    ] {
        now += Duration::from_secs(60);
        let [visit] = &drain.advance(|_| 1, now).0[..] else { panic!("one visit") };
        assert_eq!((&*visit.node, visit.dry_run), ("n0", false));
        drain.saw(visit, sight, now);
        assert_eq!(steps(&drain)[0], step);
    }
    assert_eq!(drain.advance(|_| 1, now).0, [], "n0 has its place until it is seen open");
    drain.track(&"n0".into(), &[open], false, now);
    let [visit] = &drain.advance(|_| 1, now).0[..] else { panic!("one visit") };
    assert_eq!((&*visit.node, visit.dry_run), ("n1", true));
    assert_eq!(drain.obstacle(&policy, "n0"), Some("a budget"));

    let newcomer = |ready| Pod { ready, ..pod("n1", "[{key: k, value: v, effect: NoSchedule}]") };
    let closed = DrainAttempt { original_pods: Some(["earlier".into()].into()), ..visit.clone() };
    assert!(
        closed.inspect(&[newcomer(false)]).0.is_clear() && closed.inspect(&[newcomer(true)]).1.is_empty()
    );
    assert!(closed.inspect(&[newcomer(true)]).0.obstacle.is_some());
}
