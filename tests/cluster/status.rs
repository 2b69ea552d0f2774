//! What a policy's status tells.

use testbed::{eventually, stays};

use crate::*;

#[tokio::test]
async fn two_policies_that_tie_have_one_stable_winner_and_the_loser_names_it() {
    let (cluster, controller) = start().await;
    tainted_node(&cluster).await;
    let rival = WEB.replace("value: a", "value: b");
    cluster.declare("zebra", &rival).await;
    let loser = cluster.await_reason("zebra", "Conflict").await;
    assert_contains(
        loser.condition("Stalled").unwrap()["message"].as_str().unwrap(),
        "policy web wins taint web:NoSchedule",
    );
    controller.await_metric("policy_problem_nodes{policy=\"zebra\",reason=\"Conflict\"}", Some(1.0)).await;
    let warnings = async || cluster.kubectl(&["get", "events", "--field-selector=reason=Conflict"]);
    eventually("the loser's Event", warnings, |text| text.contains("zebra")).await;
    stays(2, "the writes", async || cluster.writes().len()).await;
    assert_eq!(cluster.node_writes(), 1);

    let table = cluster.kubectl(&["get", "ntp"]);
    let rows: Vec<String> =
        table.lines().map(|row| row.split_whitespace().take(5).collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        rows,
        ["NAME SELECTED SYNCED READY REASON", "web 1 1 True Synced", "zebra 1 0 False Conflict"]
    );

    cluster.declare("zebra", &rival.replacen('{', "{priority: 1, ", 1)).await;
    cluster.await_taints("n1", &["web=b:NoSchedule"]).await;
    cluster.await_synced("zebra", 1).await;
    cluster.await_synced("web", 1).await;
}

#[tokio::test]
async fn a_policy_that_selects_nothing_is_ready_and_says_what_nearly_matched() {
    let (cluster, _controller) = start().await;
    cluster.join("n1", "group=web-20240101").await;
    cluster.declare("web", WEB).await;
    let policy = cluster.await_reason("web", "NoNodesSelected").await;
    assert_eq!((policy.ready("status"), policy.counts()), ("True", (0, 0)));
    assert_contains(
        policy.ready("message"),
        "n1 has group=web-20240101, not web; select it with operator Matches and \"web*\"",
    );

    let matches = "{nodeSelector: {matchExpressions: [{key: group, operator: Matches, values: ['web*']}]}, labels: {ours: a}}";
    cluster.declare("web", matches).await;
    cluster.await_synced("web", 1).await;
    cluster.declare("chained", "{nodeSelector: {matchLabels: {ours: a}}, labels: {never: a}}").await;
    assert_contains(
        cluster.await_reason("chained", "NoNodesSelected").await.ready("message"),
        "a label that taintkeeper set",
    );
}

#[tokio::test]
async fn audit_and_pauses_freeze_and_report_with_ready_true() {
    let (cluster, _controller) = start().await;
    cluster.join_many("n", 12, "group=web").await;
    cluster.declare("web", &WEB.replacen('{', "{mode: Audit, ", 1)).await;
    let policy = cluster.await_reason("web", "Audit").await;
    assert_eq!(
        (policy.ready("status"), policy.counts(), policy.problems().lines().count()),
        ("True", (12, 0), 10)
    );
    assert_contains(
        &policy.problems(),
        "n-0 Differs: has no taint web:NoSchedule, but should have taint web=a:NoSchedule",
    );
    assert_eq!(cluster.node_writes(), 0);

    cluster.declare("web", WEB).await;
    cluster.await_synced("web", 12).await;
    for reason in ["Paused", "NodePaused"] {
        let pause = async |on: bool| match reason {
            "Paused" => cluster.pause_policy("web", on).await,
            _ => cluster.annotate("n-3", PAUSED, on.then_some("true")).await,
        };
        pause(true).await;
        cluster.await_reason("web", reason).await;
        cluster.taint("n-3", "web:NoSchedule-").await;
        let policy = eventually(
            "the drift",
            async || cluster.policy("web").await,
            |policy| policy.counts() == (12, 11),
        )
        .await;
        assert_eq!((policy.ready("status"), cluster.node("n-3").await.taints()), ("True", vec![]));
        assert_contains(&policy.problems(), "should have taint web=a:NoSchedule");
        pause(false).await;
        assert_eq!(cluster.await_synced("web", 12).await.problems(), "");
    }
}

#[tokio::test]
async fn a_scale_up_does_not_flip_ready_but_an_edit_does() {
    let (cluster, proxy, _controller) = start_proxied(&[]).await;
    tainted_node(&cluster).await;
    proxy.fail("PATCH /api/v1/nodes", testbed::Fault::Hold);
    cluster.join("n2", "group=web").await;
    let policy =
        eventually("the new node", async || cluster.policy("web").await, |policy| policy.counts() == (2, 1))
            .await;
    assert_eq!(policy.ready("status"), "True");

    cluster.declare("web", &WEB.replace("value: a", "value: b")).await;
    assert!(cluster.await_reason("web", "Progressing").await.condition("Reconciling").is_some());
    proxy.heal();
    cluster.await_synced("web", 2).await;
}

#[tokio::test]
async fn a_newer_record_stops_its_node_and_a_damaged_one_does_not() {
    let (cluster, controller) = start().await;
    for (node, record) in [("newer", "v5\nwho knows"), ("damaged", "v4\nlabel group=web by gone\nnonsense")] {
        cluster.join(node, "group=web").await;
        cluster.annotate(node, RECORD, Some(record)).await;
    }
    assert_contains(&controller.await_log("record is damaged").await, "nonsense");
    cluster.declare("web", WEB).await;
    assert_eq!(cluster.await_taints("damaged", &[WEB_TAINT]).await.label("group"), Some("web"));
    assert_contains(
        &cluster.await_reason("web", "NewerRecord").await.problems(),
        "newer NewerRecord: taintkeeper.dev/applied is version 5",
    );
    assert!(cluster.writes().iter().all(|request| request.name != "newer"));
}
