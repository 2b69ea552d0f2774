//! The ledger's stored form, and what a census makes of it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::{
    plan::pods::{Pod, Workload},
    rollout::{
        StoredLedger,
        census::Census,
        ledger::{Ledger, PodId},
    },
};

fn pod(uid: &str, workload: Option<&str>, created: i64) -> Pod {
    Pod {
        uid: uid.into(),
        node: "n".into(),
        workload: workload.map(|uid| Workload { uid: uid.into(), ..Workload::default() }),
        created: at(created),
        ..Pod::default()
    }
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

#[test]
fn a_version_1_ledger_opens_whole_and_still_knows_its_pods() {
    let text = include_str!("../../../tests/fixtures/ledger-v1.json");
    let mut stored: StoredLedger = serde_json::from_str(text).unwrap();
    assert_eq!(serde_json::json!(stored), serde_json::from_str::<serde_json::Value>(text).unwrap());
    assert!(stored.evicted.has_pod("web-0", &PodId::of(&pod("a", Some("b"), 0))));
    assert_eq!((stored.evicted.node_count(), stored.evicted.pod_count()), (9, 32));
    stored.evicted.expire(SignedDuration::from_mins(10), "2026-01-01T00:10:30Z".parse().unwrap());
    assert_eq!((stored.evicted.node_count(), stored.evicted.pod_count()), (8, 30));
}

#[test]
fn the_largest_cluster_fits_in_a_config_map_with_its_sums_intact() {
    for pods_each in [0, 10, 30] {
        let mut ledger = Ledger::default();
        for node in 0..5000 {
            let pods = (0..pods_each).map(|i| PodId::of(&pod(&format!("{node}/{i}"), Some("w"), 0)));
            let time = at(1_800_000_000 + node) + SignedDuration::from_nanos(123_456_789);
            ledger.enter(&format!("{node:0253}").into(), pods.collect(), time);
        }
        let bounded = ledger.bounded();
        assert!(serde_json::to_string(&bounded).unwrap().len() < 1_000_000);
        assert_eq!((bounded.node_count(), bounded.pod_count()), (5000, 5000 * pods_each));
    }
}

#[test]
fn an_evicted_pod_counts_towards_the_cluster_until_it_is_replaced() {
    let evicted = [pod("1", Some("web"), 0), pod("2", Some("web"), 0), pod("bare", None, 0)];
    let mut ledger = Ledger::default();
    ledger.enter(&"n".into(), evicted.iter().map(PodId::of).collect(), at(100));
    let of_daemon_set = Pod { daemon_set: Some("agent".into()), ..pod("agent", Some("agent"), 0) };
    for (listed, all) in [
        (vec![], 3),
        (evicted.to_vec(), 3),
        (vec![pod("replacement", Some("web"), 100)], 3),
        (vec![Pod { node: "".into(), ..pod("pending", Some("web"), 100) }], 3),
        (vec![pod("sibling", Some("web"), 0), pod("stranger", Some("db"), 100), pod("new", None, 100)], 6),
        (vec![of_daemon_set, Pod { mirror: true, ..pod("mirror", None, 0) }], 3),
    ] {
        let mut census = Census::new(&ledger);
        listed.iter().for_each(|pod| drop(census.count(pod, &BTreeMap::new())));
        assert_eq!(census.workload_pods(), all, "{listed:#?}");
    }
}
