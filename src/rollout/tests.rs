//! The pace of evictions. `controller/tests/drains.rs` has the turns, which depend on time.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;

use super::*;
use crate::plan::{
    pods::{Pod, WorkloadName},
    tests::{node, policy, seeded},
};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn workload(name: &str) -> WorkloadName {
    WorkloadName { namespace: "shop".into(), kind: "Deployment".into(), name: name.into() }
}

fn pods(name: &str, ready: u32, unready: u32) -> Vec<Pod> {
    let pod = |i| Pod {
        namespace: "shop".into(),
        uid: format!("{name}-{i}"),
        node: "n1".into(),
        workload: Some(workload(name)),
        ready: i < ready,
        ..Pod::default()
    };
    (0..ready + unready).map(pod).collect()
}

fn standing(replicas: Option<u32>, pods: &[Pod]) -> Standing {
    let mut count = Headcount::default();
    pods.iter().for_each(|pod| count.count(pod, NOW));
    let named = Workload::named(pods[0].workload.as_ref().unwrap());
    Standing { workload: Workload { replicas, ..named }, pods: count, note: None }
}

fn pace<'a>(standings: &'a [Standing], budgets: &'a [Budget]) -> Pace<'a> {
    Pace {
        standings,
        budgets,
        closed_nodes: &[],
        rules: policy("p", "").drain_rules(),
        first_closed: None,
        now: NOW,
    }
}

fn chosen(pace: &Pace, pods: &[Pod]) -> Vec<String> {
    pace.choose(pods, &BTreeMap::new()).evict.iter().map(|pod| pod.uid.clone()).collect()
}

#[test]
fn one_single_replica_workload_goes_at_a_time_beside_the_others() {
    let all = [pods("a", 1, 0), pods("b", 1, 0), pods("broken", 0, 1), pods("web", 2, 0)];
    let standings = all.each_ref().map(|pods| standing(Some(pods.len() as u32), pods));
    assert_eq!(chosen(&pace(&standings, &[]), &all.concat()), ["a-0", "broken-0", "web-0"]);
}

#[test]
fn workloads_take_turns_within_a_round() {
    let all = [pods("a", 8, 0), pods("b", 8, 0)];
    let standings = all.each_ref().map(|pods| standing(Some(8), pods));
    assert_eq!(chosen(&pace(&standings, &[]), &all.concat()), ["a-0", "b-0", "a-1", "b-1"]);
}

#[test]
fn a_budget_sets_the_pace_in_place_of_the_quarter() {
    let web = pods("web", 4, 0);
    let selector = Some(Default::default());
    let budget = Budget { namespace: "shop".into(), selector, disruptions_allowed: 3, ..Budget::default() };
    assert_eq!(chosen(&pace(&[standing(Some(4), &web)], &[budget]), &web).len(), 3);
}

#[test]
fn a_workload_of_an_unknown_kind_gets_a_minute_to_replace_a_pod_and_one_that_is_scaled_down_none() {
    let note = Some(standing(None, &pods("web", 3, 0)).note_eviction(NOW));
    let after = |replicas| Standing { note: note.clone(), ..standing(replicas, &pods("web", 2, 0)) };
    let lacking = [59, 60].map(|seconds| after(None).unplaced(NOW + SignedDuration::from_secs(seconds)));
    assert_eq!((lacking, after(Some(3)).unplaced(NOW), after(Some(2)).unplaced(NOW)), ([1, 0], 1, 0));
}

#[test]
fn a_node_that_would_evict_the_replacement_later_is_no_home_for_it() {
    let tolerating = |toleration: &str| {
        let tolerations = serde_saphyr::from_str(toleration).unwrap();
        Replacement::like(&Pod { tolerations, ..Pod::default() }).fits(&node("k:NoExecute"))
    };
    assert_eq!(["[{key: k}]", "[{key: k, tolerationSeconds: 60}]"].map(tolerating), [true, false]);
}

#[test]
fn a_pod_that_was_stuck_stopping_already_hides_no_missing_replacement() {
    let with = |placed, note| Standing {
        pods: Headcount { live: placed, placed, ready: placed, leaving: 1, overdue: 1, unplaced: Vec::new() },
        note,
        ..standing(Some(3), &pods("db", 1, 0))
    };
    let note = Some(with(2, None).note_eviction(NOW));
    assert_eq!(with(1, note.clone()).unplaced(NOW), 1);
    assert!(with(2, note).has_recovered(NOW));
}

#[test]
fn a_budget_without_room_is_only_busy_if_the_drain_has_just_taken_from_that_workload() {
    let (web, other) = (pods("web", 2, 1), pods("other", 2, 0));
    let selector = Some(Default::default());
    let budgets = [Budget { namespace: "shop".into(), selector, is_recovering: true, ..Budget::default() }];
    let is_busy_after_a_loss_of = |pods: &[Pod]| {
        let note = Some(standing(Some(3), pods).note_eviction(NOW));
        pace(&[Standing { note, ..standing(Some(3), pods) }], &budgets).is_budget_busy(&web[0], &[])
    };
    assert_eq!([is_busy_after_a_loss_of(&web), is_busy_after_a_loss_of(&other)], [true, false]);
}

proptest! {
    #![proptest_config(seeded(300))]

    /// The replacements never become Ready, however many rounds there are.
    #[test]
    fn a_workload_loses_just_a_quarter_of_its_replicas_whatever_was_unready(ready in 1..40u32, unready in 0..10u32) {
        let (replicas, mut left, mut note) = (ready + unready, ready, None);
        for _ in 0..4 {
            let all = pods("web", left, replicas - left);
            let standings = [Standing { note, ..standing(Some(replicas), &all) }];
            let evicted = pace(&standings, &[]).choose(&all, &BTreeMap::new()).evict;
            prop_assert_eq!(evicted.iter().filter(|pod| !pod.ready).count() as u32, replicas - left);
            left -= evicted.iter().filter(|pod| pod.ready).count() as u32;
            note = Some(standings[0].note_eviction(NOW));
        }
        prop_assert_eq!(ready - left, (replicas / 4).clamp(1, ready));
    }
}
