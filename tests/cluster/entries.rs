//! Putting entries on, keeping them, and taking them back.

use futures::{StreamExt, TryStreamExt};
use kube::api::{Api, WatchEvent, WatchParams};
use serde_json::json;
use testbed::{Fault, NodeView, eventually};

use crate::*;

/// Every version of node `n1` after `since`, up to the current one.
async fn history(cluster: &Cluster, since: &NodeView) -> Vec<NodeView> {
    let last = cluster.node("n1").await.version();
    let api = Api::<k8s_openapi::api::core::v1::Node>::all(cluster.client.clone());
    let mut events = api.watch(&WatchParams::default().timeout(30), &since.version()).await.unwrap().boxed();
    let mut versions: Vec<NodeView> = Vec::new();
    while versions.last().is_none_or(|node| node.version() != last) {
        if let WatchEvent::Modified(node) = events.try_next().await.unwrap().unwrap() {
            versions.push(NodeView(json!(node)));
        }
    }
    versions
}

#[tokio::test]
async fn an_edited_value_changes_in_place_in_one_write() {
    let (cluster, _controller) = start().await;
    tainted_node(&cluster).await;
    cluster.taint("n1", "admin:NoSchedule").await;
    let before = cluster.node("n1").await;
    cluster.declare("web", &WEB.replace("value: a", "value: b")).await;
    cluster.await_synced("web", 1).await;
    let taints: Vec<_> = history(&cluster, &before).await.iter().map(NodeView::taints).collect();
    assert_eq!(taints, [["web=b:NoSchedule", "admin:NoSchedule"]]);
}

#[tokio::test]
async fn an_entry_goes_when_it_is_edited_out_and_an_admins_taint_stays() {
    let (cluster, _controller) = start().await;
    cluster.join("n1", "tier=first").await;
    cluster.taint("n1", "admin:NoSchedule").await;
    let original = cluster.node("n1").await;
    let full = "{nodeNames: [n1], taints: [{key: a, effect: NoSchedule}, {key: b, effect: NoSchedule}], \
                labels: {tier: web}, annotations: {note: \"two\\nlines\"}}";
    for (taints, left) in [
        (", taints: [{key: b, effect: NoSchedule}]", &["admin:NoSchedule", "b:NoSchedule"][..]),
        (", taints: []", &["admin:NoSchedule"]),
        ("", &["admin:NoSchedule"]),
    ] {
        cluster.declare("p", full).await;
        cluster.await_synced("p", 1).await;
        let node = cluster.node("n1").await;
        assert_eq!(
            (node.taints().len(), node.label("tier"), node.annotation("note")),
            (3, Some("web"), Some("two\nlines"))
        );
        cluster.declare("p", &format!("{{nodeNames: [n1]{taints}}}")).await;
        cluster.await_taints("n1", left).await;
    }
    let node = cluster.node("n1").await;
    for part in ["/spec", "/metadata/labels", "/metadata/annotations"] {
        assert_eq!(node.0.pointer(part), original.0.pointer(part));
    }
}

/// A strategic merge patch merges some lists by key, and the API server rebuilds the whole node around it.
#[tokio::test]
async fn a_write_replaces_the_taints_and_leaves_the_rest_of_the_node_as_it_was() {
    let (cluster, _controller) = start().await;
    let taint = |key, effect| json!({"key": key, "effect": effect});
    let theirs =
        json!({"key": "k", "value": "v", "effect": "NoExecute", "timeAdded": "2020-01-02T03:04:05Z"});
    let address = |address| json!({"type": "InternalIP", "address": address});
    let node = json!({
        "metadata": {"name": "n1", "labels": {"old": ""}, "finalizers": ["b.example/x", "a.example/x"]},
        "spec": {
            "podCIDRs": ["fd00::/64", "10.0.0.0/24"],
            "unschedulable": true,
            "taints": [taint("z", "NoSchedule"), taint("k", "NoSchedule"), theirs],
        },
        "status": {"addresses": [address("10.0.0.2"), address("10.0.0.1")], "capacity": {"cpu": "1500m"}},
    });
    cluster.create("/api/v1/nodes", &node).await;
    let mut expected = cluster.node("n1").await.0;
    let spec = "{nodeNames: [n1], taints: [{key: k, effect: PreferNoSchedule}], annotations: {note: $patch}, \
                remove: {taints: [{key: k, effect: NoSchedule}], labels: [old]}}";
    cluster.declare("p", spec).await;
    cluster.await_synced("p", 1).await;

    let found = cluster.node("n1").await;
    let taints = expected["spec"]["taints"].as_array_mut().unwrap();
    taints.remove(1);
    taints.push(taint("k", "PreferNoSchedule"));
    let metadata = expected["metadata"].as_object_mut().unwrap();
    metadata.remove("labels");
    metadata
        .insert("annotations".into(), json!({"note": "$patch", "taintkeeper.dev/applied": found.record()}));
    for field in ["resourceVersion", "managedFields"] {
        metadata.insert(field.into(), found.0["metadata"][field].clone());
    }
    // The `NoSchedule` has a write of its own, once nothing has come to replace it.
    assert_eq!((found.0, cluster.node_writes()), (expected, 2));
}

#[tokio::test]
async fn a_node_is_kept_right_as_it_drifts_is_recreated_and_is_relabelled() {
    let (cluster, controller) = start().await;
    tainted_node(&cluster).await;
    for edit in ["web:NoSchedule-", "web=other:NoSchedule"] {
        cluster.taint("n1", edit).await;
        cluster.await_taints("n1", &[WEB_TAINT]).await;
    }
    controller.await_metric("drift_repairs_total", Some(2.0)).await;

    cluster.delete("/api/v1/nodes/n1").await;
    cluster.join("n1", "group=web").await;
    assert_eq!(
        cluster.await_taints("n1", &[WEB_TAINT]).await.record(),
        Some("v4\ntaint web=a:NoSchedule by web")
    );

    cluster.label("n1", "group", Some("db")).await;
    assert_eq!(cluster.await_taints("n1", &[]).await.record(), None);
    cluster.label("n1", "group", Some("web")).await;
    cluster.await_taints("n1", &[WEB_TAINT]).await;
}

#[tokio::test]
async fn a_change_between_our_read_and_our_write_stands() {
    let (cluster, proxy, controller) = start_proxied(&[]).await;
    cluster.join("n1", "group=web").await;
    cluster.taint("n1", "leaving:NoSchedule").await;
    proxy.fail("PATCH /api/v1/nodes", Fault::Hold);
    cluster.declare("web", WEB).await;
    eventually("the write", async || proxy.count("PATCH /api/v1/nodes"), |count| *count > 0).await;
    cluster.taint("n1", "leaving:NoSchedule-").await;
    cluster.taint("n1", "arriving:NoSchedule").await;
    proxy.heal();
    cluster.await_taints("n1", &["arriving:NoSchedule", WEB_TAINT]).await;
    assert!(controller.metric("node_writes_total{result=\"conflict\"}").await >= Some(1.0));
}

#[tokio::test]
async fn a_rename_that_prunes_first_leaves_no_version_of_the_node_without_its_taint() {
    let (cluster, controller) = start().await;
    tainted_node(&cluster).await;
    let before = cluster.node("n1").await;
    cluster.delete_policy("web").await;
    controller.await_log("in case the policy was renamed").await;
    cluster.declare("renamed", WEB).await;
    cluster.await_synced("renamed", 1).await;
    unwritten_for(6, &cluster).await;
    let versions = history(&cluster, &before).await;
    assert_eq!(versions.iter().map(NodeView::taints).collect::<Vec<_>>(), [[WEB_TAINT]]);
    assert_eq!(versions[0].record(), Some("v4\ntaint web=a:NoSchedule by renamed"));
}

#[tokio::test]
async fn an_exemption_holds_while_it_is_paused_or_renamed_and_ends_when_it_is_deleted() {
    let (cluster, controller) = start().await;
    let exempt = "{nodeNames: [n1], priority: 1, remove: {taints: [{key: k}]}}";
    cluster.join("n1", "").await;
    cluster.declare("exempt", exempt).await;
    cluster.declare("all", "{nodeNames: [n1], taints: [{key: k, effect: NoExecute}]}").await;
    cluster.await_synced("all", 1).await;
    cluster.pause_policy("exempt", true).await;
    cluster.await_reason("exempt", "Paused").await;
    cluster.pause_policy("exempt", false).await;
    cluster.delete_policy("exempt").await;
    controller.await_log("in case the policy was renamed").await;
    cluster.declare("renamed", exempt).await;
    cluster.await_synced("renamed", 1).await;
    assert_eq!(cluster.node_writes(), 0);
    cluster.delete_policy("renamed").await;
    cluster.await_taints("n1", &["k:NoExecute"]).await;
}

#[tokio::test]
async fn repairing_an_entry_that_was_already_right_claims_nothing_and_selects_nothing() {
    let (cluster, controller) = start().await;
    cluster.join("n1", "tier=web").await;
    cluster
        .declare("db", "{nodeSelector: {matchLabels: {tier: db}}, taints: [{key: db, effect: NoExecute}]}")
        .await;
    cluster.declare("web", "{nodeNames: [n1], labels: {tier: web}}").await;
    cluster.await_synced("web", 1).await;
    for drift in [Some("db"), None] {
        cluster.label("n1", "tier", drift).await;
        let node = cluster.await_node("n1", "the repair", |node| node.label("tier") == Some("web")).await;
        assert_eq!((node.record(), node.taints().len()), (None, 0));
    }
    controller.await_metric("drift_repairs_total", Some(2.0)).await;
}

#[tokio::test]
async fn deleting_a_policy_restores_or_retains_and_leaves_what_it_never_did() {
    let (cluster, _controller) = start().await;
    cluster.join("n1", "right=a,replaced=first").await;
    cluster.declare("right", "{nodeNames: [n1], labels: {right: a}}").await;
    cluster.declare("audit", "{nodeNames: [n1], labels: {right: b}, mode: Audit}").await;
    cluster.await_synced("right", 1).await;
    assert_eq!(cluster.node_writes(), 0);

    cluster.declare("restore", "{nodeNames: [n1], labels: {replaced: a, added: a}}").await;
    cluster.declare("retain", "{nodeNames: [n1], labels: {kept: a}, deletionPolicy: Retain}").await;
    cluster.declare("paused", "{nodeNames: [n1], labels: {frozen: a}}").await;
    cluster
        .await_node("n1", "every label", |node| node.0["metadata"]["labels"].as_object().unwrap().len() == 5)
        .await;
    cluster.pause_policy("paused", true).await;
    cluster.kubectl(&["delete", "ntp", "--all"]);
    let node = cluster.await_node("n1", "no record", |node| node.record().is_none()).await;
    assert_eq!(node.0["metadata"]["labels"], json!({"right": "a", "replaced": "first", "kept": "a"}));
}

#[tokio::test]
async fn each_write_has_one_log_line_and_an_event_that_describe_shows() {
    let cluster = with_crd(Options::default()).await;
    let controller = controller(&cluster, &["--log-format=json"]).await;
    cluster.join("n1", "tier=db").await;
    cluster
        .declare("web", "{nodeNames: [n1], labels: {tier: web}, taints: [{key: a, effect: NoSchedule}]}")
        .await;
    cluster.await_synced("web", 1).await;

    let lines = controller.logged("updated node");
    assert_eq!((lines.len(), cluster.node_writes()), (1, 1));
    let line: serde_json::Value = serde_json::from_str(&lines[0]).unwrap();
    assert_eq!(
        ["node", "policy", "before", "after", "why"].map(|field| line[field].as_str().unwrap()),
        [
            "n1",
            "web",
            "no taint a:NoSchedule, label tier=db",
            "taint a:NoSchedule, label tier=web",
            "the policy declares it"
        ]
    );
    let describe = async || cluster.kubectl(&["describe", "node", "n1"]);
    let text = eventually("the Event", describe, |text| text.contains("PolicyApplied")).await;
    assert_contains(&text, "changed label tier=db to tier=web (policy web: the policy declares it)");
}

#[tokio::test]
async fn policies_that_remove_each_others_selector_label_settle_and_the_controller_goes_on() {
    let (cluster, _controller) = start().await;
    cluster.join("n1", "a=x,b=x").await;
    cluster.declare("base", "{nodeNames: ['*'], labels: {a: x, b: x}}").await;
    for (name, by, removed) in [("r1", "b", "a"), ("r2", "a", "b")] {
        let selector = format!("nodeSelector: {{matchLabels: {{go: x, {by}: x}}}}");
        cluster.declare(name, &format!("{{priority: 1, {selector}, remove: {{labels: [{removed}]}}}}")).await;
        cluster.await_reason(name, "NoNodesSelected").await;
    }
    cluster.label("n1", "go", Some("x")).await;
    cluster.join("n2", "").await;
    cluster.await_synced("base", 2).await;
    unwritten_for(1, &cluster).await;
    assert_eq!(cluster.node_writes(), 2);
}

#[tokio::test]
async fn a_taint_that_was_taken_off_before_its_policy_came_goes_with_that_policy() {
    let (cluster, _controller) = start().await;
    cluster.join("n1", "").await;
    cluster.taint("n1", "k:NoExecute").await;
    cluster.declare("audit", "{nodeNames: [n1], labels: {differs: a}, mode: Audit}").await;
    cluster.await_reason("audit", "Audit").await;
    cluster.taint("n1", "k:NoExecute-").await;
    // The watch is in order, so a later node in the status shows that the controller has seen the edit.
    cluster.join("n2", "group=web").await;
    cluster.declare("web", WEB).await;
    cluster.await_synced("web", 1).await;

    cluster.declare("new", "{nodeNames: [n1], taints: [{key: k, effect: NoExecute}]}").await;
    assert_eq!(
        cluster.await_taints("n1", &["k:NoExecute"]).await.record(),
        Some("v4\ntaint k:NoExecute by new")
    );
    cluster.delete_policy("new").await;
    cluster.await_taints("n1", &[]).await;
}

#[tokio::test]
async fn a_value_among_large_annotations_is_still_restored_and_audited() {
    let (cluster, proxy, _controller) = start_proxied(&[]).await;
    let mut node = testbed::node_json("n1", "");
    node["metadata"]["annotations"] = json!({"bulk": "x".repeat(200_000), "owner": "theirs", "team": "shop"});
    cluster.try_register(&node).await.unwrap();
    let lists = || proxy.arrivals(|it| it.starts_with("GET /api/v1/nodes?") && it.contains("limit=")).len();
    cluster.declare("taint", "{nodeNames: [n1], taints: [{key: k, effect: NoSchedule}]}").await;
    cluster.await_synced("taint", 1).await;
    assert_eq!(lists(), 1);

    cluster.declare("audit", "{nodeNames: [n1], mode: Audit, annotations: {team: shop}}").await;
    let counts = async || cluster.policy("audit").await.counts();
    testbed::eventually("no difference", counts, |counts| *counts == (1, 1)).await;
    cluster.declare("owner", "{nodeNames: [n1], annotations: {owner: ours}}").await;
    cluster.await_node("n1", "our value", |node| node.annotation("owner") == Some("ours")).await;
    assert_eq!(lists(), 3);

    cluster.delete_policy("owner").await;
    let restored =
        cluster.await_node("n1", "their value", |node| node.annotation("owner") == Some("theirs")).await;
    assert_eq!(restored.annotation("bulk").unwrap().len(), 200_000);
}
