//! What should cost nothing, and what should cost no more than its share.

use std::time::Duration;

use serde_json::json;
use testbed::{Controller, cpu_seconds, eventually_within};

use crate::{
    fleet::{self, Fleet, PATIENCE, STRATEGIC},
    table::Table,
    usage::{peak_mib, writes},
};

pub async fn await_plans(controller: &Controller, goal: f64) {
    let plans = async || controller.metric("plans_total").await.unwrap();
    eventually_within(PATIENCE, "the plans", plans, |plans| *plans >= goal).await;
}

/// A restart, idleness, a heartbeat from every node, and a relist.
pub async fn quiet(fleet: &Fleet, rounds: usize, table: &mut Table) {
    let cluster = &fleet.cluster;
    fleet.reset().await;
    fleet.declare(&fleet.controller().await, "bench", &fleet::policy("a"), fleet.size).await;
    for round in 0..rounds {
        let before = writes(cluster).await.0;
        let controller = fleet.controller().await;
        let (id, plans) = (controller.process.id(), controller.metric("plans_total").await.unwrap());
        let cpu = cpu_seconds(id);
        tokio::time::sleep(Duration::from_secs(10)).await;
        table.add("CPU when idle, thousandths of a core", (cpu_seconds(id) - cpu) * 100.0);

        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": jiff::Timestamp::now().to_string()});
        let cpu = cpu_seconds(id);
        fleet.patch_all(STRATEGIC, "/status", &json!({"status": {"conditions": [ready]}})).await;
        // The watch is in order, so once this node is planned every heartbeat has been seen.
        cluster.join(&format!("marker-{round}"), "marker=").await;
        await_plans(&controller, plans + 1.0).await;
        table.add("CPU for a heartbeat from every node, s", cpu_seconds(id) - cpu);
        table
            .add("Plans for those heartbeats", controller.metric("plans_total").await.unwrap() - plans - 1.0);
        table.add("Node writes for a restart, idleness and heartbeats", writes(cluster).await.0 - before);

        cluster.api_server.restart().await;
        // A list is in the order of names, so this node ends it.
        cluster.join(&format!("z-{round}"), "marker=").await;
        await_plans(&controller, plans + 2.0).await;
        table.add("Peak memory over a relist, MiB", peak_mib(id));
    }
    cluster.delete("/api/v1/nodes?labelSelector=marker").await;
    cluster.delete_policy("bench").await;
}

/// Edits a policy of ten nodes: alone, and among a policy for every ten nodes.
pub async fn policies(fleet: &Fleet, rounds: usize, table: &mut Table) {
    fleet.reset().await;
    let (controller, shards) = (fleet.controller().await, fleet.size / 10);
    let declare = async |shard: usize, value: String| {
        let spec = json!({"nodeSelector": {"matchLabels": {"shard": shard.to_string()}}, "taints": fleet::taints(&value)});
        let name = format!("shard-{shard}");
        fleet.declare(&controller, &name, &spec.to_string(), 10).await;
    };
    let used = async || {
        tokio::time::sleep(Duration::from_millis(1500)).await;
        let plans = controller.metric("plans_total").await.unwrap();
        [plans, writes(&fleet.cluster).await.0, cpu_seconds(controller.process.id()) * 1e3]
    };
    for (count, new) in [(1, 0..1), (shards, 1..shards)] {
        for shard in new {
            declare(shard, "a".into()).await;
        }
        for round in 0..rounds {
            let before = used().await;
            declare(0, format!("{count}-{round}")).await;
            for ((what, after), before) in
                ["plans", "node writes", "CPU ms"].iter().zip(used().await).zip(before)
            {
                table.add(&format!("Editing 1 of {count} policies, {what}"), after - before);
            }
        }
    }
    table.add(&format!("Peak memory with {shards} policies, MiB"), peak_mib(controller.process.id()));
}

/// Ten times as many nodes, all slim. Each round starts a controller and changes every node's taint.
pub async fn large(nodes: usize, rounds: usize, table: &mut Table) {
    let names = [nodes, nodes * 10].map(|size| {
        (size, ["taint all, s", "peak memory, MiB"].map(|what| format!("{size} slim nodes, {what}")))
    });
    for (size, [time, memory]) in &names {
        let fleet = Fleet::start(*size, fleet::slim_node).await;
        for value in (0..rounds.min(3)).map(|round| round.to_string()) {
            let controller = fleet.controller().await;
            table.add(time, fleet.declare(&controller, "bench", &fleet::policy(&value), *size).await);
            fleet.verify(&value).await;
            table.add(memory, peak_mib(controller.process.id()));
        }
    }
    for (i, what) in ["time", "memory"].iter().enumerate() {
        let [small, large] = [0, 1].map(|size| table.get(&names[size].1[i])[1]);
        table.add(&format!("Ten times the nodes, times the {what}"), large / small);
    }
}
