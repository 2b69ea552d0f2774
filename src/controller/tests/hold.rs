//! The hold, where it depends on what the stores tell it and when.

use super::*;

const NODES: [&str; 8] = ["n0", "n1", "n2", "n3", "n4", "n5", "n6", "n7"];

fn no_execute(value: &str) -> String {
    format!("taints: [{{key: k, value: {value}, effect: NoExecute}}]")
}

fn put_a_pod_on_each_node(api: &FakeApi) {
    for node in NODES {
        api.merge("pods", node, &json!({"spec": {"nodeName": node}}));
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
async fn a_small_change_waits_out_a_failed_list_so_that_its_pods_count_towards_the_next() {
    let nodes: Vec<String> = (0..20).map(|i| format!("n{i}")).collect();
    let api = cluster(&nodes.iter().map(String::as_str).collect::<Vec<_>>());
    // The first five nodes have most of the pods.
    for (i, node) in nodes.iter().chain(nodes[..5].iter().cycle().take(30)).enumerate() {
        api.merge("pods", &format!("pod-{i}"), &json!({"spec": {"nodeName": node}}));
    }
    let _controller = api.start().await;
    api.fail("/pods", Fault::Answer(500));
    api.declare("first", &format!("nodeNames: [n0, n1, n2, n3, n4], {}", no_execute("v")));
    api.wait_until(3000).await;
    api.heal();
    api.wait_until(10_000).await;
    api.declare("second", &format!("nodeNames: [n5], {}", no_execute("v")));
    api.wait_until(15_000).await;
    assert_eq!([api.reason("first"), api.reason("second")], ["Synced", "RolloutRequired"]);
}

#[tokio::test(start_paused = true)]
async fn a_permit_is_not_renewed_for_a_node_whose_pods_cannot_be_listed() {
    let window = HoldLimits::default().window;
    let no_ledger = jiff::SignedDuration::ZERO;
    for (when_budget_breaks, window, code) in [
        (false, window, 500),
        (false, no_ledger, 500),
        (true, window, 500),
        (true, no_ledger, 500),
        (true, window, 403),
        (false, window, 400),
    ] {
        let api = cluster(&NODES);
        put_a_pod_on_each_node(&api);
        api.fail(PATCH_NODE, Fault::Answer(403));
        api.declare("p", &format!("nodeNames: [n0], {}", no_execute("v")));
        let limits = HoldLimits { when_budget_breaks, window, ..HoldLimits::default() };
        let _controller = api.spawn_with("only", None, limits);
        // The first permit goes unused, and ends while the count of the cluster is still recent.
        api.wait_until(9000).await;
        api.inject(move |it| {
            (it.contains(PATCH_NODE) || it.contains("/pods")).then_some(Fault::Answer(code))
        });
        api.wait_until(11_000).await;
        api.fail("/pods", Fault::Answer(code));
        api.wait_until(60_000).await;
        assert_eq!(api.taints("n0"), 0, "{limits:?}, {code}");

        api.heal();
        api.wait_until(180_000).await;
        assert_eq!(api.taints("n0"), 1, "{limits:?}, {code}");
    }
}

fn keeping_budgets() -> HoldLimits {
    HoldLimits { when_budget_breaks: true, ..HoldLimits::default() }
}

#[tokio::test(start_paused = true)]
async fn without_the_right_to_list_pods_a_new_node_is_taken_as_empty_unless_budgets_are_kept() {
    for (limits, taints) in [(HoldLimits::default(), 1), (keeping_budgets(), 0)] {
        let api = cluster(&[]);
        api.declare("p", &no_execute("v"));
        api.fail("/pods", Fault::Answer(403));
        let _controller = api.spawn_with("only", None, limits);
        api.wait_until(1000).await;
        api.join("n0");
        api.wait_until(5000).await;
        assert_eq!(api.taints("n0"), taints, "{limits:?}");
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
async fn status_blames_the_failed_list_until_the_change_is_decided_again() {
    let api = cluster(&NODES);
    put_a_pod_on_each_node(&api);
    api.fail("/pods", Fault::Answer(500));
    api.declare("p", &format!("nodeNames: [n0], {}", no_execute("v")));
    let _controller = api.spawn_with("only", None, keeping_budgets());
    api.wait_until(2000).await;
    // The node's own pods can be listed again, and the count of the cluster is slow.
    api.fail("/poddisruptionbudgets", Fault::Slow(12_000));
    api.wait_until(12_000).await;
    let message = api.get(POLICIES, "p").unwrap()["status"]["conditions"][0]["message"].to_string();
    assert!(message.contains("Pods cannot be listed: the API server"), "{message}");
}
