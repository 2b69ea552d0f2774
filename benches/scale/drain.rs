//! Emptying nodes, against `kubectl drain` on the same control plane, with the real scheduler and disruption controller.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::json;
use testbed::{Cluster, Options, eventually_within, is_ready};

use crate::{
    fleet::{self, PATIENCE},
    table::Table,
};

const PODS: &str = "/api/v1/namespaces/default/pods";
const NODES: usize = 10;
const DEPLOYMENTS: usize = 15;
const REPLICAS: usize = 20;
/// How long a pod takes to get Ready, and to stop.
const POD_DELAY: Duration = Duration::from_secs(1);

/// Two pools take turns. Each contender moves every pod from the one that has them to the other.
pub async fn run(rounds: usize, table: &mut Table) {
    let cluster =
        Cluster::start_with(Options { workloads: true, unaudited: true, ..Options::default() }).await;
    cluster.install_crd().await;
    let story = async {
        join_pool(&cluster, 0).await;
        for app in (0..DEPLOYMENTS).map(|i| format!("app-{i}")) {
            cluster.deployment(&app, REPLICAS, "{}").await;
            cluster.budget(&app, REPLICAS / 4).await;
        }
        let mut pool = 0;
        for at_a_time in [1, 4] {
            for round in 0..rounds.min(4) {
                // The order alternates, so that neither always meets the warmer server.
                let mut times = [0.0; 2];
                for contender in [round % 2, 1 - round % 2] {
                    await_ready_on(&cluster, pool).await;
                    join_pool(&cluster, pool + 1).await;
                    times[contender] = match contender {
                        0 => kubectl(&cluster, pool, at_a_time).await,
                        _ => taintkeeper(&cluster, pool, at_a_time, table).await,
                    };
                    await_ready_on(&cluster, pool + 1).await;
                    cluster.delete(&format!("/api/v1/nodes?labelSelector=pool%3D{pool}")).await;
                    pool += 1;
                }
                let what = format!("Drain, {at_a_time} at a time");
                table.add(&format!("{what}, kubectl, s"), times[0]);
                table.add(&format!("{what}, taintkeeper, s"), times[1]);
                table.add(&format!("{what}, taintkeeper / kubectl"), times[1] / times[0]);
            }
        }
    };
    cluster.with_kubelets(POD_DELAY, story).await;
}

fn nodes_of(pool: usize) -> impl Iterator<Item = String> {
    (0..NODES).map(move |i| format!("pool-{pool}-{i}"))
}

async fn join_pool(cluster: &Cluster, pool: usize) {
    for node in nodes_of(pool) {
        cluster.join(&node, &format!("pool={pool},kubernetes.io/hostname={node}")).await;
    }
    for node in nodes_of(pool) {
        cluster.await_node(&node, "no taint", |node| node.0["spec"]["taints"].is_null()).await;
    }
}

async fn await_ready_on(cluster: &Cluster, pool: usize) {
    let count = async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let pods = cluster.list(PODS).await;
        let there =
            pods.iter().filter(|pod| is_ready(pod) && nodes_of(pool).any(|it| pod["spec"]["nodeName"] == it));
        [pods.len(), there.count()]
    };
    eventually_within(PATIENCE, "every pod on the pool", count, |counts| {
        *counts == [DEPLOYMENTS * REPLICAS; 2]
    })
    .await;
}

/// All nodes are cordoned first, so that no pod moves twice.
async fn kubectl(cluster: &Cluster, pool: usize, at_a_time: usize) -> f64 {
    let began = Instant::now();
    let run = async |args: [String; 2]| {
        let mut kubectl = cluster.command(testbed::programs::path("kubectl"));
        let output = tokio::task::spawn_blocking(move || kubectl.args(args).output()).await.unwrap().unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    run(["cordon".into(), format!("--selector=pool={pool}")]).await;
    stream::iter(nodes_of(pool)).for_each_concurrent(at_a_time, |node| run(["drain".into(), node])).await;
    began.elapsed().as_secs_f64()
}

/// From declaring the policy until every node has the taint.
async fn taintkeeper(cluster: &Cluster, pool: usize, at_a_time: usize, table: &mut Table) -> f64 {
    let controller = cluster.spawn_controller(fleet::binary(), &cluster.kubeconfig_of("taintkeeper"), &[]);
    fleet::await_ready(&controller).await;
    let spec = json!({
        "nodeSelector": {"matchLabels": {"pool": pool.to_string()}},
        "taints": [{"key": "retired", "effect": "NoExecute"}],
        "rollout": {"strategy": "Drain", "maxUnavailable": at_a_time},
    });
    let began = Instant::now();
    cluster.declare("retire", &spec.to_string()).await;
    let tainted = async || {
        tokio::time::sleep(Duration::from_millis(100)).await;
        cluster.nodes().await.iter().filter(|node| node.taints() == ["retired:NoExecute"]).count()
    };
    eventually_within(PATIENCE, "the drain", tainted, |tainted| *tainted == NODES).await;
    let took = began.elapsed().as_secs_f64();
    let evictions = controller.metric("evictions_total{result=\"ok\"}").await.unwrap();
    table.add(&format!("Drain, {at_a_time} at a time, taintkeeper's evictions"), evictions);
    drop(controller);
    cluster.delete_policy("retire").await;
    took
}
