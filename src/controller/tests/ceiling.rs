//! The delays of conditional taints, and their ceiling while a watch lags.

use super::*;

impl FakeApi {
    fn set_ill(&self, node: &str, is_ill: bool) {
        self.merge("nodes", node, &json!({"metadata": {"labels": {"ill": is_ill.then_some("")}}}));
    }

    fn tainted(&self, nodes: [&str; 2]) -> [usize; 2] {
        nodes.map(|node| self.taints(node))
    }
}

fn when_ill(rest: &str) -> String {
    format!("conditionalTaints: [{{key: k, effect: NoSchedule, when: {{label: ill}}, {rest}}}]")
}

#[tokio::test(start_paused = true)]
async fn a_check_without_a_time_counts_from_when_it_was_first_seen_and_a_restart_only_delays() {
    let api = cluster(&["n1"]);
    api.declare("p", &when_ill("after: 10s, clearAfter: 20s"));
    let first = api.start().await;
    api.set_ill("n1", true);
    api.wait_until(15_000).await;
    api.set_ill("n1", false);
    api.wait_until(25_000).await;
    first.task.abort();
    let _second = api.spawn("second", None);
    api.wait_until(60_000).await;
    assert_times(&api.arrivals(PATCH_NODE), &[11_000, 45_000]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_the_watch_has_yet_to_show_keeps_its_place_whatever_becomes_of_the_policy() {
    let api = cluster(&["n1", "n2"]);
    api.set_ill("n1", true);
    api.set_ill("n2", true);
    let _running = api.start().await;
    api.lagging.send_replace("nodes");
    api.declare("old", &format!("nodeNames: [n2], {}", when_ill("maxNodes: 1")));
    api.wait_until(2000).await;
    api.delete(POLICIES, "old");
    api.declare("new", &when_ill("maxNodes: 1"));
    api.wait_until(20_000).await;
    assert_eq!(api.tainted(["n1", "n2"]), [0, 1]);
    api.lagging.send_replace("");
    api.wait_until(30_000).await;
    assert_eq!((api.tainted(["n1", "n2"]), api.reason("new")), ([0, 1], "AtLimit".into()));
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_gives_no_place_until_it_has_seen_the_last_leaders_taints() {
    let api = cluster(&["n1", "n2"]);
    api.declare("p", &when_ill("maxNodes: 1"));
    api.set_ill("n1", true);
    api.lagging.send_replace("nodes");
    api.inject(|request| request.contains("/leases").then_some(Fault::Answer(500)));
    let _next = api.spawn("next", Some("taintkeeper".into()));
    api.wait_until(1000).await;

    // This is what the last leader wrote, unseen by the next.
    let record = json!({"annotations": {"taintkeeper.dev/applied": "v4\ntaint k:NoSchedule by p"}, "labels": {"ill": ""}});
    api.merge(
        "nodes",
        "n2",
        &json!({"metadata": record, "spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}}),
    );
    api.heal();
    api.wait_until(20_000).await;
    assert_eq!(api.tainted(["n1", "n2"]), [0, 1]);
    api.lagging.send_replace("");
    api.set_ill("n2", false);
    api.wait_until(40_000).await;
    assert_eq!(api.tainted(["n1", "n2"]), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn an_agent_whose_pods_have_yet_to_be_listed_taints_nothing() {
    let api = cluster(&["n1"]);
    let template = json!({"spec": {"containers": [], "tolerations": [{"operator": "Exists"}]}});
    api.merge(
        "daemonsets",
        "agent",
        &json!({"spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}}),
    );
    api.declare("p", "conditionalTaints: [{key: k, effect: NoSchedule, unless: {daemonSet: {namespace: default, name: agent}}}]");
    api.fail("/pods", Fault::Hang);
    let _running = api.start().await;
    api.wait_until(20_000).await;
    assert_eq!((api.taints("n1"), api.reason("p")), (0, "DaemonSetUnusable".into()));
    api.heal();
    api.wait_until(60_000).await;
    assert_eq!((api.taints("n1"), api.reason("p")), (1, "Synced".into()));
}
