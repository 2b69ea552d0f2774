//! Nothing is taken back on partial knowledge.

use testbed::{Fault, eventually};

use crate::*;

const OTHER: &str = "{nodeNames: [none]}";

#[tokio::test]
async fn a_restart_while_the_policy_list_is_slow_or_refused_removes_nothing_and_is_not_ready() {
    let (cluster, proxy, mut first) = start_proxied(&[]).await;
    tainted_node(&cluster).await;
    assert!(first.process.stop("TERM").await.success());
    for fault in [Fault::Hold, Fault::Answer(403)] {
        proxy.fail(LIST_POLICIES, fault);
        let controller = cluster.spawn_controller(BINARY, &proxy.kubeconfig, &["--orphan-grace=0s"]);
        unwritten_for(3, &cluster).await;
        assert!(!controller.is_ready().await);
        testbed::http_get(&controller.address, "/healthz").await.unwrap();
        proxy.heal();
        let _controller = controller.ready().await;
        unwritten_for(1, &cluster).await;
    }
    assert_eq!(cluster.node_writes(), 1);
}

#[tokio::test]
async fn a_policy_that_cannot_be_decoded_keeps_its_entries_while_the_rest_work() {
    let (cluster, first) = start().await;
    tainted_node(&cluster).await;
    drop(first);
    crd::remove_schema(&cluster).await;
    cluster.kubectl(&[
        "patch",
        "ntp",
        "web",
        "--type=merge",
        r#"--patch={"spec": {"taints": "everything"}}"#,
    ]);
    cluster.declare("future", "{nodeNames: [n1], labels: {future: a}, gently: true}").await;
    cluster.declare("good", "{nodeNames: [n1], labels: {good: a}}").await;

    let _controller = controller(&cluster, &["--orphan-grace=0s"]).await;
    cluster.await_synced("good", 1).await;
    assert_contains(
        cluster.await_reason("web", "Invalid").await.ready("message"),
        "spec.taints: invalid type",
    );
    assert_contains(
        cluster.await_reason("future", "Invalid").await.ready("message"),
        "spec.gently: is not a field",
    );
    unwritten_for(2, &cluster).await;
    let node = cluster.node("n1").await;
    assert_eq!((node.taints(), node.label("future")), (vec![WEB_TAINT.into()], None));
}

#[tokio::test]
async fn deleting_and_reinstalling_the_crd_strips_nothing_before_the_orphan_grace() {
    let cluster = with_crd(Options::default()).await;
    let controller = controller(&cluster, &["--orphan-grace=4s"]).await;
    tainted_node(&cluster).await;
    cluster.kubectl(&["delete", "crd", "nodetaintpolicies.taintkeeper.dev"]);
    controller.await_log("the CRD, which is missing or being deleted").await;
    unwritten_for(6, &cluster).await;

    cluster.install_crd().await;
    controller.await_log("any policy to exist").await;
    unwritten_for(5, &cluster).await;
    cluster.declare("other", OTHER).await;
    unwritten_for(2, &cluster).await;
    assert_eq!(cluster.node("n1").await.taints(), [WEB_TAINT]);
    cluster.await_taints("n1", &[]).await;
}

#[tokio::test]
async fn a_policy_deleted_while_the_controller_was_down_is_taken_back_after_the_grace() {
    let (cluster, first) = start().await;
    tainted_node(&cluster).await;
    drop(first);
    cluster.delete_policy("web").await;
    cluster.declare("other", OTHER).await;
    let controller = controller(&cluster, &["--orphan-grace=3s"]).await;
    assert_contains(&controller.await_log("the orphan grace of 3s").await, "policy=\"web\" nodes=1");
    cluster.await_taints("n1", &[]).await;
}

#[tokio::test]
async fn a_stale_cache_takes_nothing_back_but_still_enforces() {
    let (cluster, proxy, controller) = start_proxied(&[]).await;
    tainted_node(&cluster).await;
    cluster.declare("db", "{nodeSelector: {matchLabels: {group: db}}, labels: {db: a}}").await;
    cluster.await_reason("db", "NoNodesSelected").await;

    // The controller does not hear that the policy now selects both groups.
    proxy.inject(|request| watches_policies(request).then_some(Fault::Hold));
    cluster
        .declare("web", &WEB.replace("nodeSelector: {matchLabels: {group: web}}", "nodeNames: ['*']"))
        .await;
    cluster.label("n1", "group", Some("db")).await;
    controller.await_log("a live read does not confirm").await;
    let node = cluster.await_node("n1", "the other policy's label", |node| node.label("db").is_some()).await;
    assert_eq!(node.taints(), [WEB_TAINT]);

    proxy.heal();
    cluster.await_synced("web", 1).await;
    assert_eq!(cluster.node("n1").await.version(), node.version());
    cluster.join("n2", "group=web").await;
    cluster.declare("web", WEB).await;
    cluster.await_taints("n1", &[]).await;
}

#[tokio::test]
async fn what_changed_during_an_outage_is_found_by_the_relist() {
    let (cluster, proxy, controller) = start_proxied(&[]).await;
    tainted_node(&cluster).await;
    cluster.join("leaves", "").await;
    cluster.declare("all", "{nodeNames: ['*'], labels: {all: a}}").await;
    cluster.await_synced("all", 2).await;

    proxy
        .inject(|request| Some(if request.contains("watch=true") { Fault::Cut } else { Fault::Answer(503) }));
    controller.await_log("overloaded or failing").await;
    cluster.delete_policy("web").await;
    cluster.delete("/api/v1/nodes/leaves").await;
    cluster.join_many("joins", 2, "").await;
    proxy.heal();
    cluster.await_synced("all", 3).await;
    cluster.await_taints("n1", &[]).await;
    eventually("the recovery", async || controller.logged("recovered"), |lines| !lines.is_empty()).await;
}

#[tokio::test]
async fn a_stale_cache_does_not_strip_a_joining_node_of_a_taint_that_used_to_be_a_startup_taint() {
    let (cluster, proxy, controller) = start_proxied(&[]).await;
    cluster.declare("web", &WEB.replace("taints", "startupTaints")).await;
    cluster.await_reason("web", "NoNodesSelected").await;
    proxy.inject(|request| watches_policies(request).then_some(Fault::Hold));
    cluster.declare("web", WEB).await;

    // This is what admission makes of a node under the new spec.
    let mut node = testbed::node_json("n1", "group=web");
    node["spec"]["taints"] = serde_json::json!([{"key": "web", "value": "a", "effect": "NoSchedule"}]);
    node["metadata"]["annotations"][RECORD] = "v4\ntaint web=a:NoSchedule by web".into();
    cluster.create("/api/v1/nodes", &node).await;
    unwritten_for(2, &cluster).await;
    assert_eq!(cluster.node("n1").await.taints(), [WEB_TAINT]);
    controller.await_log("a live read does not confirm").await;

    proxy.heal();
    cluster.await_synced("web", 1).await;
    assert_eq!(cluster.node_writes(), 0);
}
