//! The hold, where it depends on what the stores tell it and when.

use super::*;

const NODES: [&str; 8] = ["n0", "n1", "n2", "n3", "n4", "n5", "n6", "n7"];

fn no_execute(value: &str) -> String {
    format!("taints: [{{key: k, value: {value}, effect: NoExecute}}]")
}

fn put_a_pod_on_each_node(api: &FakeApi) {
    for node in NODES {
        api.merge("pods", node, &json!({"spec": {"nodeName": node, "terminationGracePeriodSeconds": 0}}));
    }
}

/// Leaves too few nodes for any change to be sweeping.
fn shrink(api: &FakeApi) {
    NODES[4..].iter().for_each(|node| api.delete("nodes", node));
}

fn value_on(api: &FakeApi, node: &str) -> Value {
    api.get("nodes", node).unwrap()["spec"]["taints"][0]["value"].take()
}

#[tokio::test(start_paused = true)]
async fn a_hold_outlasts_a_restart_during_which_an_orphan_has_the_say() {
    let api = cluster(&NODES);
    api.declare("old", &no_execute("old"));
    let first = api.start().await;
    put_a_pod_on_each_node(&api);
    api.delete(POLICIES, "old");
    api.declare("new", &no_execute("new"));
    api.wait_until(60_000).await;
    assert_eq!(api.reason("new"), "RolloutRequired");

    first.task.abort();
    shrink(&api);
    let _second = api.spawn("second", None);
    api.wait_until(200_000).await;
    assert_eq!((api.reason("new"), value_on(&api, "n0")), ("RolloutRequired".into(), json!("old")));
}

#[tokio::test(start_paused = true)]
async fn a_hold_outlasts_a_policy_that_drains_for_the_same_taint_and_ends_with_its_last_node() {
    let api = cluster(&NODES);
    put_a_pod_on_each_node(&api);
    api.declare("held", &no_execute("v"));
    let _controller = api.start().await;
    api.fail("/eviction", Fault::Hang);
    api.declare("drains", &format!("{}, rollout: {{strategy: Drain}}", no_execute("v")));
    api.wait_until(3000).await;
    shrink(&api);
    api.merge(POLICIES, "drains", &json!({"spec": {"mode": "Audit"}}));
    api.wait_until(10_000).await;
    assert_eq!(api.reason("held"), "RolloutRequired");

    api.merge(POLICIES, "drains", &json!({"spec": {"mode": "Enforce"}}));
    api.wait_until(12_000).await;
    NODES[..4].iter().for_each(|node| api.delete("nodes", node));
    api.wait_until(14_000).await;
    assert_eq!(api.get(POLICIES, "held").unwrap()["status"].get("hold"), None);
}

#[tokio::test(start_paused = true)]
async fn a_permit_is_not_renewed_from_a_cache_that_has_missed_the_new_pods() {
    let api = cluster(&NODES);
    api.fail(PATCH_NODE, Fault::Answer(403));
    api.declare("p", &no_execute("v"));
    let _controller = api.start().await;
    api.wait_until(5000).await;
    api.lagging.send_replace("pods");
    put_a_pod_on_each_node(&api);
    api.heal();
    api.wait_until(60_000).await;
    assert_eq!((api.reason("p"), api.taints("n0")), ("RolloutRequired".into(), 0));
}

#[tokio::test(start_paused = true)]
async fn pausing_a_held_policy_does_not_let_a_small_one_put_the_same_taint_on() {
    let api = cluster(&NODES);
    put_a_pod_on_each_node(&api);
    api.declare("a", &no_execute("v"));
    api.declare("b", &format!("nodeNames: [n0], {}", no_execute("v")));
    let first = api.start().await;
    api.wait_until(3000).await;
    api.merge(POLICIES, "a", &json!({"metadata": {"annotations": {"taintkeeper.dev/paused": "true"}}}));
    api.wait_until(10_000).await;
    first.task.abort();
    let _second = api.spawn("second", None);
    api.wait_until(20_000).await;
    assert_eq!((api.reason("b"), api.taints("n0")), ("Waiting".into(), 0));
}

#[tokio::test(start_paused = true)]
async fn nodes_that_lost_pods_count_towards_the_next_change_over_a_restart_until_the_window_ends() {
    for (second_at, reason) in [(300_000, "RolloutRequired"), (700_000, "Synced")] {
        for settings in [HoldSettings::default(), as_on_eks()] {
            let api = cluster(&NODES);
            put_a_pod_on_each_node(&api);
            let first = api.spawn_with("first", None, settings);
            api.declare("first", &format!("nodeNames: [n0, n1, n2, n3, n4], {}", no_execute("v")));
            api.wait_until(60_000).await;
            assert_eq!(api.reason("first"), "Synced");
            first.task.abort();
            api.delete(POLICIES, "first");
            let _second = api.spawn_with("second", None, settings);
            api.wait_until(second_at).await;
            api.declare("second", &format!("nodeNames: [n5], {}", no_execute("v")));
            api.wait_until(second_at + 60_000).await;
            assert_eq!(api.reason("second"), reason, "{settings:?}");
        }
    }
}

fn as_on_eks() -> HoldSettings {
    HoldSettings { when_budget_breaks: false, ..HoldSettings::default() }
}

#[tokio::test(start_paused = true)]
async fn a_permit_is_not_renewed_for_a_node_whose_pods_cannot_be_listed() {
    for code in [500, 403, 400] {
        let api = cluster(&NODES);
        api.fail(PATCH_NODE, Fault::Answer(403));
        api.declare("p", &format!("nodeNames: [n0], {}", no_execute("v")));
        let _controller = api.start().await;
        api.inject(move |it| {
            (it.contains(PATCH_NODE) || it.contains("/pods")).then_some(Fault::Answer(code))
        });
        api.wait_until(11_000).await;
        api.fail("/pods", Fault::Answer(code));
        api.wait_until(60_000).await;
        assert_eq!(api.taints("n0"), 0, "{code}");

        api.heal();
        api.wait_until(180_000).await;
        assert_eq!(api.taints("n0"), 1, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_right_to_list_pods_a_new_node_is_taken_as_empty_and_a_running_one_is_held() {
    let drain = ", rollout: {strategy: Drain}";
    for (settings, rollout, running, tainted) in [
        (HoldSettings::default(), "", 1, 0),
        (HoldSettings::default(), drain, 1, 0),
        (HoldSettings::default(), ", rollout: {strategy: Immediate}", 8, 8),
        (as_on_eks(), "", 5, 5),
        (as_on_eks(), "", 8, 0),
        (as_on_eks(), drain, 1, 0),
    ] {
        let api = cluster(&NODES[..running]);
        api.declare("p", &(no_execute("v") + rollout));
        api.fail("/pods", Fault::Answer(403));
        let _controller = api.spawn_with("only", None, settings);
        api.wait_until(2000).await;
        api.join("new");
        api.wait_until(9000).await;
        let found: usize = NODES[..running].iter().map(|node| api.taints(node)).sum();
        let reason = if tainted == 0 { "RolloutRequired" } else { "Synced" };
        assert_eq!(
            (api.taints("new"), found, &*api.reason("p")),
            (1, tainted, reason),
            "{settings:?} {rollout}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_change_asks_a_failing_server_for_pods_less_and_less_often() {
    let api = cluster(&NODES);
    let _controller = api.start().await;
    api.fail("/pods", Fault::Answer(500));
    api.declare("p", &format!("nodeNames: [n0], {}", no_execute("v")));
    api.wait_until(100_000).await;
    let arrivals = api.arrivals("/pods");
    let seconds: Vec<u64> = arrivals.windows(2).map(|pair| (pair[1] - pair[0]) / 1000).collect();
    assert_eq!(seconds, [1, 2, 4, 8, 16, 30, 30]);
}

#[tokio::test(start_paused = true)]
async fn status_blames_a_failed_list() {
    let api = cluster(&NODES);
    api.fail("/pods", Fault::Answer(500));
    api.declare("p", &format!("nodeNames: [n0], {}", no_execute("v")));
    let _controller = api.start().await;
    api.wait_until(5000).await;
    let message = api.get(POLICIES, "p").unwrap()["status"]["conditions"][0]["message"].to_string();
    assert!(message.contains("the node's pods cannot be judged: the API server"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn a_new_no_execute_waits_for_half_a_second_of_quiet_before_it_takes_pods() {
    let api = cluster(&NODES);
    put_a_pod_on_each_node(&api);
    let _controller = api.spawn_with("only", None, as_on_eks());
    for (step, node) in (0..).zip(NODES) {
        api.wait_until(1000 + step * 400).await;
        api.declare(node, &format!("nodeNames: [{node}], {}", no_execute("v")));
    }
    api.wait_until(20_000).await;
    assert_eq!((api.arrivals(PATCH_NODE), api.reason("n0")), (vec![], "RolloutRequired".into()));
}
