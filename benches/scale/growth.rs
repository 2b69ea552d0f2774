//! What should cost nothing, and what should cost no more than its share.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use testbed::{Controller, cpu_seconds, eventually_within};

use crate::{
    fleet::{self, Fleet, PATIENCE, STRATEGIC},
    probes::probed,
    table::Table,
    usage::{peak_mib, writes},
};

const POLICIES: &str = "/apis/taintkeeper.dev/v1alpha1/nodetaintpolicies";

pub async fn await_plans(controller: &Controller, goal: f64) {
    let plans = async || controller.metric("plans_total").await.unwrap();
    eventually_within(PATIENCE, "the plans", plans, |plans| *plans >= goal).await;
}

/// A restart, idleness, a heartbeat from every node, and a relist.
pub async fn quiet(fleet: &Fleet, rounds: usize, table: &mut Table) {
    let cluster = &fleet.cluster;
    fleet.reset().await;
    fleet.declare(&*fleet.controller().await, "bench", &fleet::policy("a"), fleet.size).await;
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
        table.add("Peak memory over a relist, MiB", peak_mib(&controller));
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
    table.add(&format!("Peak memory with {shards} policies, MiB"), peak_mib(&controller));
    drop(controller);
    fleet.cluster.delete(POLICIES).await;
    fleet.reset().await;
}

/// A thousand policies that select nothing, by each kind of selector. They come while a controller runs, and are there
/// when the later ones start.
pub async fn idle(fleet: &Fleet, rounds: usize, table: &mut Table) {
    let declare = async |i: usize| {
        let mut spec = match i % 3 {
            0 => json!({"nodeSelector": {"matchLabels": {fleet::GROUP: format!("group-{i}")}}}),
            1 => {
                json!({"nodeSelector": {"matchExpressions": [{"key": "shard", "operator": "Matches", "values": [format!("*x{i}")]}]}})
            }
            _ => json!({"nodeNames": [format!("*-absent-{i}")]}),
        };
        spec["taints"] = fleet::taints("a");
        fleet.cluster.declare(&format!("idle-{i}"), &spec.to_string()).await;
    };
    // What an earlier part left in the records would be taken back in the middle of the idleness.
    fleet.reset().await;
    for round in 0..rounds.min(3) {
        let controller = fleet.spawn_controller();
        let start = async {
            fleet::await_ready(&controller).await;
            stream::iter(0..if round == 0 { 1000 } else { 0 }).for_each_concurrent(4, declare).await;
            let unseen = async || {
                tokio::time::sleep(Duration::from_secs(2)).await;
                let policies = fleet.cluster.list(POLICIES).await;
                policies.iter().filter(|policy| policy["status"]["selectedNodes"] != 0).count()
            };
            eventually_within(PATIENCE, "every status", unseen, |unseen| *unseen == 0).await;
            // A restart finds every status written, but has yet to work them out once itself.
            controller.await_metric("policy_ready{policy=\"idle-0\"}", Some(1.0)).await;
        };
        probed(&controller, "1000 policies", table, start).await;
        let cpu = controller.process.cpu_seconds();
        tokio::time::sleep(Duration::from_secs(15)).await;
        table.add(
            "CPU when idle with 1000 policies, % of a core",
            (controller.process.cpu_seconds() - cpu) / 0.15,
        );
        table.add("Peak memory with 1000 policies, MiB", peak_mib(&controller));
    }
    fleet.cluster.delete(POLICIES).await;
}

/// 300 nodes with 200 KiB of others' annotations. Each round's policy names a new annotation, and so lists them again.
pub async fn annotated(rounds: usize, table: &mut Table) {
    fn node(name: &str, shard: usize) -> Value {
        let mut node = fleet::large_node(name, shard);
        let annotation = |i| (format!("example.com/state-{i}"), format!("{name:x<10240}"));
        node["metadata"]["annotations"] = (0..20).map(annotation).collect();
        node
    }
    let fleet = Fleet::start(300, node).await;
    for round in (0..rounds.min(3)).map(|round| round.to_string()) {
        let controller = fleet.controller().await;
        let spec =
            json!({"nodeNames": ["*"], "taints": fleet::taints(&round), "annotations": {&round: "ours"}});
        let spec = spec.to_string();
        probed(&controller, "large annotations", table, fleet.declare(&controller, "bench", &spec, 300))
            .await;
        fleet.verify(&round).await;
        table.add("Peak memory with 300 nodes of 200 KiB of annotations, MiB", peak_mib(&controller));
    }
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
            table.add(memory, peak_mib(&controller));
        }
    }
    for (i, what) in ["time", "memory"].iter().enumerate() {
        let [small, large] = [0, 1].map(|size| table.get(&names[size].1[i])[1]);
        table.add(&format!("Ten times the nodes, times the {what} for each node"), large / small / 10.0);
    }
}
