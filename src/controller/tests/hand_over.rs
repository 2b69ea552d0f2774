//! Two replicas and the Lease. `a` leads from the start and renews every 2 s, and `b` looks at the Lease every second,
//! from 500 ms on.

use super::*;

async fn two_replicas() -> (FakeApi, Running, Running) {
    let api = cluster(&["n1"]);
    api.declare("p", TAINT);
    let lease = || Some("taintkeeper".into());
    let a = api.spawn("a", lease());
    api.wait_until(500).await;
    let b = api.spawn("b", lease());
    api.wait_until(5000).await;
    (api, a, b)
}

fn leads(replica: &Running) -> bool {
    replica.api.metrics.leader.get() == 1
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_stopped_hands_over_at_the_followers_next_look() {
    let (api, a, _b) = two_replicas().await;
    a.stop.cancel();
    a.task.await.unwrap().unwrap();
    assert_eq!(api.now(), 5000);
    api.take_taints_off("n1");
    api.wait_until(10_000).await;
    assert_times(&api.arrivals("b PATCH /api/v1/nodes"), &[5500]);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_stopped_waits_one_second_for_its_patches_and_no_longer() {
    for (fault, stopped_at) in [(Fault::Slow(400), 5400), (Fault::Hang, 6100)] {
        let (api, a, _b) = two_replicas().await;
        api.fail(PATCH_NODE, fault);
        api.take_taints_off("n1");
        api.wait_until(5100).await;
        a.stop.cancel();
        a.task.await.unwrap().unwrap();
        assert_times(&[api.now()], &[stopped_at]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_killed_is_replaced_fifteen_seconds_after_its_last_renewal_was_seen() {
    let (api, a, _b) = two_replicas().await;
    a.task.abort();
    api.take_taints_off("n1");
    api.wait_until(30_000).await;
    assert_times(&api.arrivals("b PATCH /api/v1/nodes"), &[4500 + 15_000]);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_ten_seconds_after_its_last_renewal_and_forgets_its_term() {
    let (api, a, b) = two_replicas().await;
    api.inject(|request| match request {
        _ if request.starts_with("a PATCH /api/v1/nodes") => Some(Fault::Answer(403)),
        _ if request.starts_with("a ") && request.contains("/leases") => Some(Fault::Hang),
        _ => None,
    });
    api.take_taints_off("n1");
    api.wait_until(13_999).await;
    assert!(leads(&a));
    api.wait_until(14_002).await;
    assert!(!leads(&a) && !leads(&b));
    api.wait_until(21_000).await;
    assert_times(&api.arrivals("a PATCH /api/v1/nodes"), &[0, 5000, 5500, 6500, 8500, 12_500]);
    assert_times(&api.arrivals("b PATCH /api/v1/nodes"), &[19_500]);

    // In its next term the back-off starts from the beginning.
    api.fail(PATCH_NODE, Fault::Answer(403));
    b.stop.cancel();
    api.wait_until(30_000).await;
    api.take_taints_off("n1");
    api.wait_until(31_000).await;
    assert_times(&api.arrivals("a PATCH /api/v1/nodes")[6..], &[30_000, 30_500]);
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_writes_nothing_until_it_has_seen_the_last_leaders_status() {
    let (api, a, b) = two_replicas().await;
    api.lagging.send_replace(POLICIES);
    api.join("n2");
    api.wait_until(6900).await;
    a.stop.cancel();
    api.wait_until(7000).await;
    api.take_taints_off("n1");
    api.wait_until(9000).await;
    assert!(leads(&b) && api.arrivals("b PATCH").is_empty());
    api.lagging.send_replace("");
    api.wait_until(20_000).await;
    assert_times(&api.arrivals(&format!("b {LIVE_READ}")), &[7500, 7700, 8100, 8900, 10_500]);
    assert_times(&api.arrivals("b PATCH /api/v1/nodes"), &[10_500]);
}
