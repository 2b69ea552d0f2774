//! kOps labels a node only after it has registered, so a gate keeps it closed until then.

use std::cell::RefCell;

use serde_json::json;
use testbed::{NodeView, Outcome, eventually, stays};

use crate::{admission::admitting, *};

const POOL: &str = "kops.k8s.io/instancegroup";
const GATE: &str = "example.com/pool-unknown:NoSchedule";

/// A cluster with the example's policies, and a running controller.
async fn gated(options: Options, values: &[&str]) -> (SharedCluster, impl Sized) {
    let (cluster, webhook) = admitting(Options { workloads: true, ..options }, values).await;
    let replica = if webhook.is_none() { Some(cluster.replica(BINARY, &[]).await) } else { None };
    cluster.apply(&read("examples/late-label.yaml"));
    cluster.await_admission("", 1).await;
    (cluster, (webhook, replica))
}

fn pool(name: &str, rest: &str) -> String {
    format!("{{nodeSelector: {{matchLabels: {{{POOL}: {name}}}}}, {rest}}}")
}

#[tokio::test]
async fn no_pod_binds_before_the_pools_taints_and_they_come_in_the_write_that_opens_the_node() {
    for options in [best_admission(), Options::default()] {
        let (cluster, _running) = gated(options, &[]).await;
        let entries = "taints: [{key: gpu, effect: NoExecute}], rollout: {strategy: Drain}, startupTaints: [
            {key: driver, effect: NoSchedule, until: {nodeCondition: {type: Driver, status: 'True'}}},
            {key: agents-own, effect: NoSchedule}]";
        cluster.declare("gpu", &pool("gpu", entries)).await;
        // Admission omits the gate where the label is there from the start, as on a Node that is restored.
        let restored = json!({"metadata": {"name": "restored", "labels": {POOL: "gpu"}}});
        let born = async || NodeView(cluster.create("/api/v1/nodes?dryRun=All", &restored).await).taints();
        let is_all_there = |taints: &Vec<String>| taints.len() >= 3;
        assert!(!eventually("admission", born, is_all_there).await.contains(&GATE.to_owned()));
        cluster.await_reason("gpu", "NoNodesSelected").await;
        for i in 0..10 {
            cluster.pod(&format!("plain-{i}"), "{}").await;
        }

        let seen = RefCell::new(Vec::new());
        let story = async {
            assert_eq!(cluster.join("n1", "").await.taints(), [GATE]);
            cluster.pod("probe", "tolerations: [{operator: Exists}]").await;
            cluster.await_pod("probe", "n1").await;
            cluster.label("n1", POOL, Some("gpu")).await;
            cluster.await_taints("n1", &["driver:NoSchedule", "gpu:NoExecute"]).await;
            cluster.report("n1", "Driver", "True").await;
            eventually(
                "the last version",
                async || seen.borrow().last().cloned(),
                |last| *last == Some(vec!["gpu:NoExecute".to_owned()]),
            )
            .await;
        };
        tokio::select! {
            biased;
            () = cluster.follow("/api/v1/nodes", |it| seen.borrow_mut().push(NodeView(it.object).taints())) => {}
            () = story => {}
        }
        let mut seen = seen.into_inner();
        seen.dedup();
        assert_eq!(seen, [&[GATE][..], &["driver:NoSchedule", "gpu:NoExecute"], &["gpu:NoExecute"]]);
        assert_eq!(cluster.placed_pods().await, 1);

        // A node of a pool with no policy just opens, and so does one of the control plane.
        cluster.join("n2", "").await;
        cluster.label("n2", POOL, Some("general")).await;
        cluster.await_pod("plain-9", "n2").await;
        cluster.join("master", "").await;
        cluster.label("master", "node-role.kubernetes.io/control-plane", Some("")).await;
        cluster.await_taints("master", &[]).await;
    }
}

#[tokio::test]
async fn under_a_hold_or_a_pause_of_all_an_empty_node_opens_and_one_with_pods_to_lose_stays_closed() {
    let (cluster, _running) = gated(best_admission(), &["startupTaints.stuckAfter=0s"]).await;
    for i in 0..6 {
        let name = format!("old-{i}");
        cluster.join(&name, "").await;
        cluster.label(&name, POOL, Some("web")).await;
        cluster.await_taints(&name, &[]).await;
        cluster.pod(&name, &format!("nodeName: {name}")).await;
    }
    for name in ["empty", "occupied", "empty-later", "occupied-later"] {
        cluster.join(name, "").await;
        if name.starts_with("occupied") {
            cluster.pod(name, &format!("nodeName: {name}")).await;
        }
    }
    cluster.declare("web", &pool("web", "taints: [{key: web, effect: NoExecute}]")).await;
    cluster.await_reason("web", "RolloutRequired").await;

    for suffix in ["", "-later"] {
        let [empty, occupied] = ["empty", "occupied"].map(|name| format!("{name}{suffix}"));
        cluster.label(&occupied, POOL, Some("web")).await;
        cluster.label(&empty, POOL, Some("web")).await;
        cluster.await_taints(&empty, &["web:NoExecute"]).await;
        stays(1, "the occupied node", async || cluster.node(&occupied).await.taints()).await;
        assert_eq!(cluster.node(&occupied).await.taints(), [GATE]);
        cluster.patch(CRD_PATH, &json!({"metadata": {"annotations": {PAUSED: "true"}}})).await;
        cluster.await_reason("web", "Paused").await;
    }
    assert_eq!(cluster.placed_pods().await, 8);
    let words = "waits for the taints of the policies that select by its label";
    assert_contains(
        &cluster.policy("await-pool").await.problems(),
        &format!("occupied StartupStuck: startup taint {GATE} {words}"),
    );
    assert_contains(&Outcome::of(cluster.command(BINARY).args(["explain", "node/occupied"]), b"").out, words);
}
