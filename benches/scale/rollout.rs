//! One round of the race to taint every node. Each ratio compares figures from the same round.

use std::time::Instant;

use serde_json::json;
use testbed::cpu_seconds;

use crate::{
    fleet::{self, Fleet, GROUP, JSON_MERGE, STRATEGIC},
    latency::{self, Prober},
    probes::probed,
    table::{Table, quantile},
    usage::{peak_mib, writes},
};

pub const CONTENDERS: [&str; 4] = ["bare writer", "taintkeeper", "bare, JSON merge", "kubectl taint"];
pub const TIMES: [(&str, &str); 3] = [("Taint all", "s"), ("Join to taint", "ms"), ("Drift to repair", "ms")];
const PROBES: usize = 100;

pub async fn round(fleet: &Fleet, round: usize, table: &mut Table) {
    let mut results = [const { Vec::new() }; CONTENDERS.len()];
    // The order rotates, so that no contender always meets the warmest server.
    for i in (0..CONTENDERS.len()).map(|i| (i + round) % CONTENDERS.len()) {
        fleet.reset().await;
        results[i] = match i {
            0 => bare_writer(fleet, table).await,
            1 => taintkeeper(fleet, table).await,
            2 => vec![blind_rollout(fleet, JSON_MERGE, CONTENDERS[2], table).await],
            _ => kubectl(fleet).await,
        };
    }
    for (i, (what, unit)) in TIMES.iter().enumerate() {
        for (contender, result) in CONTENDERS.iter().zip(&results).filter(|(_, result)| i < result.len()) {
            table.add(&format!("{what}, {contender}, {unit}"), result[i]);
        }
        table.add(&format!("{what}, taintkeeper / bare writer"), results[1][i] / results[0][i]);
    }
    table.add("Taint all, bare, JSON merge / bare writer", results[2][0] / results[0][0]);
}

/// Notes the CPU that a writer and the API server spend on a rollout.
async fn metered<T>(
    fleet: &Fleet,
    (name, process): (&str, u32),
    table: &mut Table,
    rollout: impl Future<Output = T>,
) -> T {
    let used = || [process, fleet.cluster.api_server.process_id()].map(cpu_seconds);
    let (before, result, after) = (used(), rollout.await, used());
    for (i, whose) in ["its own", "the API server's"].iter().enumerate() {
        table.add(&format!("CPU to taint all, {name}, {whose}, s"), after[i] - before[i]);
    }
    result
}

async fn blind_rollout(fleet: &Fleet, kind: &str, name: &str, table: &mut Table) -> f64 {
    let (patch, began) = (json!({"spec": {"taints": fleet::taints("a")}}), Instant::now());
    metered(fleet, (name, std::process::id()), table, fleet.patch_all(kind, "", &patch)).await;
    let took = began.elapsed().as_secs_f64();
    fleet.verify("a").await;
    took
}

async fn bare_writer(fleet: &Fleet, table: &mut Table) -> Vec<f64> {
    let took = blind_rollout(fleet, STRATEGIC, CONTENDERS[0], table).await;
    let [join, drift] = latency::with_bare_writer(fleet, |_| true, delays(fleet)).await;
    vec![took, join, drift]
}

async fn kubectl(fleet: &Fleet) -> Vec<f64> {
    let began = Instant::now();
    fleet.cluster.kubectl(&["taint", "nodes", "-l", &format!("{GROUP}=bench"), "bench=a:NoSchedule"]);
    let took = began.elapsed().as_secs_f64();
    fleet.verify("a").await;
    vec![took]
}

/// Returns the [`TIMES`].
pub async fn taintkeeper(fleet: &Fleet, table: &mut Table) -> Vec<f64> {
    let (cluster, size) = (&fleet.cluster, fleet.size);
    let server_cpu = || cpu_seconds(cluster.api_server.process_id());
    let (before, server_before) = (writes(cluster).await, server_cpu());
    let controller = fleet.controller().await;
    let policy = fleet::policy("a");
    let rollout = fleet.declare(&controller, "bench", &policy, size);
    let took = metered(fleet, (CONTENDERS[1], controller.process.id()), table, rollout).await;
    cluster.await_synced("bench", size as i64).await;
    let (cpu, server) = (cpu_seconds(controller.process.id()), server_cpu() - server_before);
    table.add("CPU to start and taint all, s", cpu);
    table.add("CPU to start and taint all, % of the API server's", cpu / server * 100.0);
    fleet.verify("a").await;
    let after = writes(cluster).await;
    table.add("Node writes for each node", (after.0 - before.0) / size as f64);
    table.add("Other writes, % of node writes", (after.1 - before.1) / (after.0 - before.0) * 100.0);

    let [join, drift] = delays(fleet).await;

    // Joins are load too, so they get a rollout of their own.
    let mut prober = Prober::new(fleet).await;
    let (mut joins, written) = (Vec::new(), controller.metric(fleet::WRITTEN).await.unwrap());
    let began = Instant::now();
    let rollout = async {
        cluster.declare("bench", &fleet::policy("b")).await;
        while controller.metric(fleet::WRITTEN).await.unwrap() < written + (size + joins.len()) as f64 {
            joins.push(prober.join().await);
        }
    };
    probed(&controller, "a rollout", table, rollout).await;
    let (p99, rollout) = (quantile(&joins, 0.99), began.elapsed().as_secs_f64());
    table.add("Join during a rollout, samples", joins.len() as f64);
    table.add("Join during a rollout, p99, ms", p99);
    table.add("Join during a rollout, p99, % of the rollout", p99 / 10.0 / rollout);
    prober.leave().await;
    fleet.verify("b").await;
    table.add("Peak memory over two rollouts, MiB", peak_mib(&controller));
    drop(controller);
    cluster.delete_policy("bench").await;
    vec![took, join, drift]
}

/// The median delays after a join and after a drift.
async fn delays(fleet: &Fleet) -> [f64; 2] {
    let (mut prober, mut joins, mut drifts) = (Prober::new(fleet).await, Vec::new(), Vec::new());
    for _ in 0..PROBES {
        joins.push(prober.join().await);
    }
    for i in 0..PROBES {
        drifts.push(prober.drift(i).await);
    }
    prober.leave().await;
    [quantile(&joins, 0.5), quantile(&drifts, 0.5)]
}
