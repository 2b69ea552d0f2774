//! Which of a node's pods one attempt evicts.

use crate::{
    plan::pods::{NoExecuteTaint, Pod, Workload},
    policy::DrainedWorkload,
    rollout::{DrainAttempt, Elsewhere, replacements::Replacements},
};

fn pod(name: &str, kind: &str) -> Pod {
    let workload = Workload { kind: kind.into(), name: kind.into(), uid: kind.into() };
    Pod { name: name.into(), workload: Some(workload), ..Pod::default() }
}

fn noted(kind: &str) -> DrainedWorkload {
    DrainedWorkload { name: kind.into(), uid: kind.into(), created_after: None, already_missing: None }
}

/// An attempt on a closed node, whose policy's status has these workloads.
fn attempt(kinds: &[&str]) -> DrainAttempt {
    let noted = kinds.iter().copied().map(noted).collect();
    DrainAttempt {
        taints: vec![NoExecuteTaint { key: "k".into(), value: "v".into() }],
        replacements: Some(Replacements { noted, ..Replacements::default() }),
        ..DrainAttempt::default()
    }
}

fn evicts(attempt: &DrainAttempt, pods: &[Pod], unplaced: &[Pod]) -> Vec<String> {
    attempt
        .inspect(pods, &Elsewhere { unplaced: unplaced.into(), ..Elsewhere::default() })
        .1
        .iter()
        .map(|pod| pod.name.clone())
        .collect()
}

#[test]
fn a_pod_that_tolerates_the_twin_under_any_value_goes_only_from_a_sealed_node() {
    for tolerations in ["[{key: k, value: v, effect: NoSchedule}]", "[{key: k, value: old}]"] {
        let pods = [Pod { tolerations: serde_saphyr::from_str(tolerations).unwrap(), ..pod("a", "Job") }];
        let (result, to_evict) = attempt(&["Job"]).inspect(&pods, &Elsewhere::default());
        assert!(result.needs_seal && !result.is_clear() && to_evict.is_empty());
        assert_eq!(evicts(&DrainAttempt { is_sealed: true, ..attempt(&["Job"]) }, &pods, &[]), ["a"]);
        assert_eq!(evicts(&attempt(&[]), &[Pod { workload: None, ..pods[0].clone() }], &[]), ["a"]);
    }
}

#[test]
fn a_pod_goes_only_once_its_workload_is_in_status_and_has_no_unplaced_replacement() {
    let pods = [pod("a", "ReplicaSet"), pod("b", "Job")];
    assert_eq!(evicts(&attempt(&["Job"]), &pods, &[]), ["b"]);
    assert_eq!(attempt(&["Job"]).inspect(&pods, &Elsewhere::default()).0.to_note[0].uid, "ReplicaSet");
    let (both, unplaced) = (attempt(&["Job", "ReplicaSet"]), [pod("c", "Job")]);
    assert_eq!(evicts(&both, &pods, &unplaced), ["a"]);
    assert_eq!(evicts(&DrainAttempt { dry_run: true, ..both }, &pods, &unplaced), [""; 0]);
}

#[test]
fn another_policys_unplaced_replacement_stops_only_a_node_with_pods_of_the_same_workload() {
    let replacements = Some(Replacements { noted_elsewhere: vec![noted("Job")], ..Replacements::default() });
    let attempt = DrainAttempt { dry_run: true, replacements, ..attempt(&[]) };
    assert_eq!(evicts(&attempt, &[pod("a", "Job")], &[pod("c", "Job")]), [""; 0]);
    assert_eq!(evicts(&attempt, &[pod("a", "ReplicaSet")], &[pod("c", "Job")]), ["a"]);
}

#[test]
fn a_stateful_set_gets_time_to_replace_a_pod_after_that_is_gone() {
    for (kind, next) in [("ReplicaSet", 1), ("StatefulSet", 0)] {
        let pods = [Pod { terminating: true, ..pod("a", kind) }, pod("b", kind)];
        let mut attempt = attempt(&[kind]);
        let (result, to_evict) = attempt.inspect(&pods, &Elsewhere::default());
        assert_eq!(to_evict.len(), next);
        attempt.replacements.as_mut().unwrap().just_leaving = result.replaced_late;
        assert_eq!(evicts(&attempt, &pods[1..], &[]).len(), next);
        assert_eq!(attempt.inspect(&[], &Elsewhere::default()).0.is_clear(), next == 1);
    }
}

#[test]
fn replicas_that_were_missing_before_the_drain_are_not_waited_for() {
    let pods = [pod("a", "ReplicaSet")];
    let missing = |count| Elsewhere { missing: [("ReplicaSet".into(), count)].into(), unplaced: Vec::new() };
    let mut attempt = attempt(&[]);
    let first = attempt.inspect(&pods, &missing(2)).0;
    assert_eq!(first.awaited, None);
    attempt.replacements.as_mut().unwrap().noted = first.to_note;
    assert_eq!([2, 3].map(|count| attempt.inspect(&pods, &missing(count)).1.len()), [1, 0]);
}
