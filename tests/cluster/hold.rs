//! The hold on sweeping evictions, with the real taint manager.

use serde_json::json;
use testbed::{Fault, eventually, stays};

use crate::*;

const PODS: &str = "/api/v1/namespaces/default/pods";

fn no_execute(names: &str, key: &str, rest: &str) -> String {
    format!("{{nodeNames: [{names}], taints: [{{key: {key}, effect: NoExecute}}], {rest}}}")
}

/// Nodes `a-0` to `a-3` and `b-0` to `b-3`, with one pod on each.
async fn eight_nodes(options: Options) -> SharedCluster {
    let cluster = with_crd(options).await;
    if !options.workloads {
        cluster.kubectl(&["create", "serviceaccount", "default"]);
    }
    for node in [cluster.join_many("a", 4, "").await, cluster.join_many("b", 4, "").await].concat() {
        let tolerations = "[{key: mild, operator: Exists}, {key: k, value: old}, \
                           {key: k, operator: Exists, effect: NoExecute, tolerationSeconds: 1}]";
        cluster.pod(node.name(), &format!("{{nodeName: {}, tolerations: {tolerations}}}", node.name())).await;
    }
    cluster
}

#[tokio::test]
async fn a_sweeping_taint_evicts_nothing_while_small_ones_and_joining_nodes_go_ahead() {
    let cluster = eight_nodes(WORKLOADS).await;
    let first = controller(&cluster, &[]).await;
    let spec = |value: &str, rest: &str| {
        format!(
            "{{nodeNames: ['*'], taints: [{{key: k, value: {value}, effect: NoExecute}}, {rest}], \
             labels: {{is: {value}}}}}"
        )
    };
    let harmless = "{key: mild, effect: NoSchedule}";
    cluster.declare("all", &spec("old", harmless)).await;
    cluster.await_synced("all", 8).await;
    assert_eq!(
        cluster.writes().iter().filter(|it| it.resource == "nodes").count(),
        8,
        "one write for each node"
    );

    cluster.declare("all", &spec("new", &format!("{harmless}, {{key: mild, effect: NoExecute}}"))).await;
    let policy = cluster.await_reason("all", "RolloutRequired").await;
    assert!(policy.condition("Stalled").is_some());
    assert_contains(policy.ready("message"), "would evict 8 pods on 8 nodes");
    assert_contains(policy.ready("message"), "rollout: {strategy: Drain}");
    assert_eq!(first.metric(r#"rollout_nodes{policy="all",phase="held"}"#).await, Some(8.0));
    let held = cluster.await_taints("a-0", &["mild:NoSchedule", "k=old:NoExecute", "mild:NoExecute"]).await;
    assert_eq!(held.label("is"), Some("new"));
    cluster.join("joins", "").await;
    cluster.await_taints("joins", &["mild:NoSchedule", "k=new:NoExecute", "mild:NoExecute"]).await;

    cluster.declare("small", &no_execute("'a-*'", "small", "")).await;
    cluster.await_synced("small", 4).await;
    for i in 0..4 {
        cluster.await_pod(&format!("a-{i}"), "Gone").await;
    }
    // A node with no pod to lose never waits. The rest is no longer sweeping, but only a change of spec ends the hold,
    // whoever leads.
    drop(first);
    let second = controller(&cluster, &["--hold-window=0s"]).await;
    second.await_metric(r#"rollout_nodes{policy="all",phase="held"}"#, Some(4.0)).await;
    stays(2, "the pods", async || cluster.list(PODS).await.len()).await;
    assert_eq!(
        (cluster.list(PODS).await.len(), cluster.policy("all").await.ready("reason")),
        (4, "RolloutRequired")
    );

    cluster
        .declare("all", &spec("new", harmless).replacen('{', "{rollout: {strategy: Immediate}, ", 1))
        .await;
    cluster.await_synced("all", 9).await;
    cluster.await_pod("b-0", "Gone").await;
}

#[tokio::test]
async fn policies_applied_together_and_nodes_relabelled_together_are_counted_together() {
    let cluster = eight_nodes(Options::default()).await;
    let _controller = controller(&cluster, &[]).await;
    for group in ["a", "b"] {
        cluster.declare(group, &no_execute(&format!("'{group}-*'"), group, "")).await;
    }
    for group in ["a", "b"] {
        let policy = cluster.await_reason(group, "RolloutRequired").await;
        assert_contains(
            policy.ready("message"),
            "4 pods on 4 nodes. Policies without a rollout take pods from 8 nodes",
        );
    }

    cluster.declare("web", &WEB.replace("NoSchedule", "NoExecute")).await;
    cluster.await_reason("web", "NoNodesSelected").await;
    cluster.kubectl(&["label", "nodes", "--all", "group=web"]);
    cluster.await_reason("web", "RolloutRequired").await;
    assert!(cluster.nodes().await.iter().all(|node| node.taints().is_empty()));
}

#[tokio::test]
async fn a_slow_list_of_pods_holds_up_no_repair_and_no_startup_taint() {
    let cluster = eight_nodes(Options::default()).await;
    let (proxy, controller) = proxied_controller(&cluster).await;
    let rest = "labels: {kept: a}, \
                startupTaints: [{key: boot, effect: NoSchedule, until: {nodeCondition: {type: Up, status: 'True'}}}]";
    cluster.taint("a-1", "boot:NoSchedule").await;
    cluster.declare("all", &format!("{{nodeNames: ['*'], {rest}}}")).await;
    cluster.await_synced("all", 8).await;

    proxy.fail("GET /api/v1/pods", Fault::Hold);
    cluster.declare("all", &no_execute("'*'", "mild", rest)).await;
    eventually("the list", async || proxy.count("GET /api/v1/pods"), |lists| *lists >= 1).await;
    cluster.label("a-0", "kept", None).await;
    cluster.report("a-1", "Up", "True").await;
    cluster.await_node("a-0", "its label", |node| node.label("kept").is_some()).await;
    cluster.await_taints("a-1", &[]).await;
    assert_eq!(controller.logged("no answer within"), [""; 0], "the list is still under way");
    proxy.heal();
    cluster.await_synced("all", 8).await;
}

#[tokio::test]
async fn a_yes_for_empty_nodes_does_not_outlast_their_being_empty() {
    let (cluster, proxy, _controller) = start_proxied(&[]).await;
    cluster.kubectl(&["create", "serviceaccount", "default"]);
    let nodes = cluster.join_many("n", 16, "").await;
    cluster.declare("seen", "{nodeNames: ['*']}").await;
    cluster.await_synced("seen", 16).await;
    proxy.fail("PATCH /api/v1/nodes", Fault::Answer(403));
    cluster.declare("all", &no_execute("'*'", "k", "")).await;
    cluster.await_reason("all", "Refused").await;

    for node in &nodes {
        cluster.pod(node.name(), &format!("nodeName: {}", node.name())).await;
    }
    proxy.heal();
    // A node may be closed before the others have been read again, but no taint deletes a pod.
    cluster.await_reason("all", "RolloutRequired").await;
    for node in cluster.nodes_with("k:NoExecute").await {
        assert_eq!(cluster.pod_place(&node).await, "Gone");
    }
    assert!(cluster.placed_pods().await >= 11);
}

#[tokio::test]
async fn a_hold_outlasts_a_pause_a_restart_and_a_shrinking_group() {
    let cluster = eight_nodes(Options::default()).await;
    let first = controller(&cluster, &[]).await;
    let spec = |[first, second]: [&str; 2]| {
        format!(
            "{{nodeNames: ['*'], taints: [{{key: {first}, effect: NoExecute}}, {{key: {second}, effect: NoExecute}}]}}"
        )
    };
    cluster.declare("all", &spec(["new", "other"])).await;
    cluster.await_reason("all", "RolloutRequired").await;
    cluster.pause_policy("all", true).await;
    cluster.await_reason("all", "Paused").await;

    drop(first);
    cluster.kubectl(&["delete", "nodes", "b-0", "b-1", "b-2", "b-3"]);
    let _second = controller(&cluster, &[]).await;
    unwritten_for(1, &cluster).await;
    assert_eq!(commands::feed(&cluster, "pause --all", "").code, 0);
    cluster.pause_policy("all", false).await;
    unwritten_for(2, &cluster).await;
    assert_eq!(commands::feed(&cluster, "resume --all --yes", "").code, 0);
    unwritten_for(2, &cluster).await;
    let policy = cluster.await_reason("all", "RolloutRequired").await;
    assert_eq!(
        policy.0["status"]["hold"],
        json!({"generation": 1, "taints": ["new:NoExecute", "other:NoExecute"]})
    );
    assert_eq!(cluster.node_writes(), 0);

    // It is no longer sweeping, so `plan` must take the hold from the status too. Any edit ends it, even of the order.
    for (keys, held) in [(["new", "other"], json!("all")), (["other", "new"], json!(null))] {
        let file = testbed::policy_json("all", &spec(keys)).to_string();
        assert_eq!(commands::feed(&cluster, "plan -f - -o json", &file).json()["held"][0]["policy"], held);
    }
}

#[tokio::test]
async fn pausing_a_drain_does_not_hand_its_taint_to_a_policy_that_would_evict_at_once() {
    let cluster = eight_nodes(Options::default()).await;
    let _controller = controller(&cluster, &[]).await;
    // With no kubelet, this pod keeps the one place.
    drain::add_pod(&cluster, "stays", "a-0").await;
    cluster.declare("slow", &no_execute("'*'", "new", "rollout: {strategy: Drain}")).await;
    cluster.await_reason("slow", "Draining").await;
    cluster.declare("fast", &no_execute("'a-*'", "new", "rollout: {strategy: Immediate}")).await;
    cluster.declare("small", &no_execute("'b-*'", "new", "")).await;
    cluster.pause_policy("slow", true).await;
    for policy in ["fast", "small"] {
        assert_contains(&cluster.await_reason(policy, "Waiting").await.problems(), "policy slow");
    }
    unwritten_for(2, &cluster).await;
    assert!(cluster.nodes().await.iter().all(|node| !node.taints().contains(&"new:NoExecute".into())));

    cluster.delete_policy("slow").await;
    cluster.await_synced("fast", 4).await;
}

#[tokio::test]
async fn a_holds_figures_follow_its_nodes_and_it_ends_with_the_last_of_them() {
    let cluster = eight_nodes(Options::default()).await;
    let controller = controller(&cluster, &[]).await;
    cluster.kubectl(&["label", "nodes", "--all", "group=web"]);
    cluster.declare("web", &WEB.replace("NoSchedule", "NoExecute")).await;
    cluster.await_reason("web", "RolloutRequired").await;

    cluster.kubectl(&["label", "nodes", "b-0", "b-1", "b-2", "group-"]);
    let message = async || cluster.policy("web").await.ready("message").to_owned();
    eventually("new figures", message, |text| text.contains("would evict 5 pods on 5 nodes.")).await;
    cluster.kubectl(&["label", "nodes", "--all", "group-"]);
    assert_eq!(cluster.await_reason("web", "NoNodesSelected").await.0["status"].get("hold"), None);
    controller.await_log("NoExecute is held. It would evict 8 pods").await;
    controller.await_log("the hold has ended").await;
    cluster.label("a-0", "group", Some("web")).await;
    cluster.await_taints("a-0", &["web=a:NoExecute"]).await;
}

#[tokio::test]
async fn a_policy_that_a_finalizer_keeps_counts_as_deleted() {
    let cluster = eight_nodes(Options::default()).await;
    let _controller = controller(&cluster, &[]).await;
    cluster.declare("a", &no_execute("'*'", "k", "labels: {tier: a}")).await;
    cluster.declare("b", "{nodeNames: ['*'], labels: {tier: b}}").await;
    cluster.await_reason("a", "RolloutRequired").await;
    cluster.await_reason("b", "Conflict").await;
    cluster.kubectl(&["delete", "nodes", "b-0", "b-1", "b-2", "b-3"]);
    let finalizer = json!({"metadata": {"finalizers": ["example.com/keep"]}});
    cluster.patch("/apis/taintkeeper.dev/v1alpha1/nodetaintpolicies/a", &finalizer).await;
    cluster.delete_policy("a").await;

    cluster.await_synced("b", 4).await;
    assert_eq!((cluster.node("a-0").await.label("tier"), cluster.placed_pods().await), (Some("b"), 8));
    assert_eq!(cluster.nodes_with("k").await, [""; 0]);
}
