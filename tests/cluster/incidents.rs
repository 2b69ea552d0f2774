//! What `status`, `explain` and Events tell someone who was not there when it happened.

use insta::assert_snapshot;
use serde_json::json;
use testbed::eventually;

use crate::{
    commands::{feed, file, run, transcript},
    *,
};

#[tokio::test]
async fn status_and_events_follow_a_policy_and_its_controller() {
    let cluster = with_crd(Options::default()).await;
    let mut leader = controller(&cluster, &["--leader-elect"]).await;
    waiting_trusts_a_controller_and_one_policy_is_shown_whole(&cluster).await;
    a_repair_names_the_writer_and_the_policy_has_events(&cluster, &leader).await;
    an_imported_taint_leaves_the_older_nodes_only_if_it_was_adopted(&cluster).await;
    waiting_lasts_until_a_deleted_policys_entries_are_gone(&cluster).await;

    cluster.declare("web", WEB).await;
    assert_eq!(run(&cluster, "status --wait -o json").json()["controller"]["state"], "Running");
    leader.process.stop("TERM").await;
    status_is_not_green_without_a_controller(&cluster).await;
}

async fn waiting_trusts_a_controller_and_one_policy_is_shown_whole(cluster: &Cluster) {
    for name in ["n10", "n9", "n2"] {
        cluster.join(name, "group=web,kubernetes.io/os=linux,topology.kubernetes.io/zone=a").await;
    }
    cluster.annotate("n9", PAUSED, Some("true")).await;
    cluster.declare("db", "{nodeSelector: {matchLabels: {group: db}}, labels: {tier: db}}").await;
    cluster.declare("near", "{nodeSelector: {matchLabels: {group: WEB}}, labels: {near: a}}").await;
    let spec = "{nodeSelector: {matchLabels: {kubernetes.io/os: linux}}, nodeNames: ['n*', m1], \
                taints: [{key: web, value: a, effect: NoSchedule}], labels: {tier: web}, remove: {labels: [old]}}";
    cluster.declare("web", spec).await;
    let waited = run(cluster, "status --wait");
    assert!(!waited.err.contains("check that") && !waited.err.contains("no controller"), "{waited}");
    assert_contains(cluster.policy("web").await.ready("message"), "in nodeNames, no node matches m1");
    assert_snapshot!(
        "one_policy",
        transcript(cluster, &["status web", "explain node/n2", "explain node/n2 -v"])
    );
    cluster.annotate("n9", PAUSED, None).await;
    assert_eq!(run(cluster, "status web --wait").code, 0);
    assert_eq!(cluster.node("n9").await.taints(), [WEB_TAINT]);
}

async fn a_repair_names_the_writer_and_the_policy_has_events(cluster: &Cluster, controller: &Controller) {
    // On a busy machine a lookup can miss its deadline, so each edit is made until one has been named.
    for (node, label, logged) in
        [("n2", "tier=mine", "drift repaired"), ("n9", "old=back", "the policy removes it")]
    {
        let edit = async || {
            let earlier = controller.logged(logged).len();
            cluster.kubectl(&["label", "node", node, label, "--overwrite"]);
            let lines =
                eventually("the repair", async || controller.logged(logged), |all| all.len() > earlier).await;
            lines.last().unwrap().clone()
        };
        eventually("the writer's name", edit, |line| line.contains("kubectl-label")).await;
    }
    // Whoever only deletes a label leaves no trace, so the last writer must not be blamed for it.
    cluster.kubectl(&["annotate", "node", "n10", "innocent=yes"]);
    cluster.label("n10", "tier", None).await;
    cluster.declare("zebra", &WEB.replace("value: a", "value: b")).await;

    let described = async || cluster.kubectl(&["describe", "ntp", "web", "zebra"]);
    let text = eventually("the Events", described, |it| {
        it.contains("node n10: added") && it.contains("Warning  Conflict")
    })
    .await;
    let events = cluster
        .list("/api/v1/namespaces/default/events?fieldSelector=involvedObject.kind=NodeTaintPolicy")
        .await;
    let lines: Vec<String> = events
        .iter()
        .map(|it| {
            [&it["involvedObject"]["name"], &it["type"], &it["reason"], &it["message"]]
                .map(|it| it.as_str().unwrap())
                .join(" ")
        })
        .collect();
    for start in [
        "web Normal DriftRepaired node n2: changed label tier=mine to tier=web (policy web: drift repaired, undoing field \
         manager \"kubectl-label\")",
        "web Normal DriftRepaired node n10: added label tier=web (policy web: drift repaired)",
        "web Normal DriftRepaired node n9: removed label old=back (policy web: the policy removes it, undoing field",
        "zebra Warning Conflict",
        "db Normal NoNodesSelected",
    ] {
        assert_eq!(
            lines.iter().filter(|line| line.starts_with(start)).count(),
            1,
            "{start} in {lines:#?}\n{text}"
        );
    }
    cluster.kubectl(&["delete", "ntp", "zebra", "db", "near"]);
}

async fn an_imported_taint_leaves_the_older_nodes_only_if_it_was_adopted(cluster: &Cluster) {
    cluster.join("older", "pool=gpu,team=ml").await;
    cluster.taint("older", "gpu:NoSchedule").await;
    let spec = |adopt: bool, taints: &str| {
        format!(
            "{{nodeSelector: {{matchLabels: {{team: ml}}}}, adopt: {adopt}, labels: {{team: ml}}, taints: [{taints}]}}"
        )
    };
    let gpu = "{key: gpu, effect: NoSchedule}";
    let plan = feed(cluster, "plan -f -", &file(&[("gpu", &spec(true, gpu))]));
    assert_contains(&plan.out, "  taint gpu:NoSchedule is adopted by gpu\n");
    assert_contains(&plan.out, "0 of 4 nodes to change, 1 with only a new record");

    for (adopt, taints, on_node, record) in [
        (
            true,
            gpu,
            &["gpu:NoSchedule"][..],
            Some("v4\ntaint gpu:NoSchedule by gpu adopted\nlabel team=ml by gpu adopted"),
        ),
        (false, "", &["gpu:NoSchedule"], None),
        (
            true,
            gpu,
            &["gpu:NoSchedule"],
            Some("v4\ntaint gpu:NoSchedule by gpu adopted\nlabel team=ml by gpu adopted"),
        ),
        (true, "", &[], Some("v4\nlabel team=ml by gpu adopted")),
    ] {
        cluster.declare("gpu", &spec(adopt, taints)).await;
        cluster
            .await_node("older", "the record", |node| node.record() == record && node.taints() == on_node)
            .await;
        cluster.await_synced("gpu", 1).await;
    }
    assert_contains(&run(cluster, "explain node/older").out, "policy gpu: adopted");
    let released = run(cluster, "release --dry-run");
    assert_contains(&released.out, "  label team=ml stays, and is no longer claimed\n");
}

async fn waiting_lasts_until_a_deleted_policys_entries_are_gone(cluster: &Cluster) {
    cluster.delete_policy("web").await;
    cluster.delete_policy("gpu").await;
    let waited = run(cluster, "status web --wait");
    assert!(
        waited.code == 0 && waited.err.contains("web: it is deleted, and still has entries on 3 nodes"),
        "{waited}"
    );
    assert!(cluster.nodes().await.iter().all(|node| node.taints().is_empty()));
    assert_eq!(run(cluster, "status --wait").code, 0);
    assert_eq!(cluster.node("older").await.label("team"), None);
    assert_eq!(run(cluster, "status web --wait").code, 2);
}

async fn status_is_not_green_without_a_controller(cluster: &Cluster) {
    let given_up = run(cluster, "status");
    assert!(given_up.code == 1 && given_up.out.starts_with("! No controller is running"), "{given_up}");
    assert_contains(&given_up.out, "lease default/taintkeeper was given up");

    // A controller that was killed leaves its name in the Lease.
    let lease = "/apis/coordination.k8s.io/v1/namespaces/default/leases/taintkeeper";
    let renew = async |second: i64| {
        let time = format!("{:.6}", jiff::Timestamp::from_second(second).unwrap());
        cluster.patch(lease, &json!({"spec": {"holderIdentity": "other", "renewTime": time}})).await;
    };
    renew(0).await;
    cluster.taint("n9", "web=mine:NoSchedule").await;
    let lapsed = run(cluster, "status web --wait");
    assert!(lapsed.code == 1 && lapsed.out.contains("lease default/taintkeeper has lapsed"), "{lapsed}");
    assert_contains(&lapsed.out, "on n9, the taints were last changed Ns ago by by-hand");

    assert_contains(&run(cluster, "explain node/n9").out, "No controller is running");
    cluster.declare("unseen", WEB).await;
    assert_eq!(run(cluster, "status --wait").code, 1);
    renew(jiff::Timestamp::now().as_second() + 600).await;
    assert_eq!(run(cluster, "status -o json").json()["controller"]["state"], "Stopped");

    // One whose clock is far behind still renews it.
    let mut command = cluster.command(BINARY);
    let status = tokio::task::spawn_blocking(move || {
        testbed::Outcome::of(command.args(["status", "-o", "json"]), b"")
    });
    for second in 1.. {
        if status.is_finished() {
            break;
        }
        renew(second).await;
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    }
    assert_eq!(status.await.unwrap().json()["controller"]["state"], "Running");
}
