//! Conditional taints on every node: the memory for an agent's pods, and the time from a changed condition to its taint.

use futures::{StreamExt, stream};
use serde_json::json;
use testbed::{Replica, eventually_within};

use crate::{
    fleet::{Fleet, GROUP, PATIENCE, STRATEGIC},
    growth::await_plans,
    latency::{self, Prober, UNWELL},
    table::{Table, quantile},
    usage::peak_mib,
};

const PROBES: usize = 100;
const TAINTED: &str =
    r#"conditional_nodes{policy="checks",taint="no-agent:NoSchedule",state="tainted",frozen="false"}"#;

fn policy() -> String {
    let no_agent = json!({"key": "no-agent", "effect": "NoSchedule", "unless": {"daemonSet": {"namespace": "default", "name": "agent"}}});
    json!({"nodeSelector": {"matchLabels": {GROUP: "bench"}}, "conditionalTaints": [no_agent]}).to_string()
}

/// The probes have no agent's pod, so they have a policy of their own. Its ceiling counts every node all the same.
fn probe_policy() -> String {
    let when = json!({"nodeCondition": {"type": UNWELL, "status": "True"}});
    json!({"nodeNames": ["*"], "conditionalTaints": [{"key": "bench", "value": "a", "effect": "NoSchedule", "when": when}]})
        .to_string()
}

pub async fn run(fleet: &Fleet, rounds: usize, table: &mut Table) {
    let cluster = &fleet.cluster;
    fleet.reset().await;
    let set = cluster.daemon_set("default", "agent", "tolerations: [{operator: Exists}]").await;
    stream::iter(0..fleet.size)
        .for_each_concurrent(16, async |i| cluster.agent_pod(&set, &format!("n-{i}")).await)
        .await;
    set_agents_ready(fleet, true).await;
    cluster.declare("checks", &policy()).await;
    cluster.declare("probes", &probe_policy()).await;

    for round in 0..rounds {
        // The order alternates, so that neither always meets the warmer server.
        let mut delays = [0.0; 2];
        for contender in [round % 2, 1 - round % 2] {
            delays[contender] =
                if contender == 0 { bare_writer(fleet).await } else { taintkeeper(fleet).await };
        }
        table.add("Condition to taint, bare writer, ms", delays[0]);
        table.add("Condition to taint, taintkeeper, ms", delays[1]);
        table.add("Condition to taint, taintkeeper / bare writer", delays[1] / delays[0]);
    }
    for round in 0..rounds.min(3) {
        outage(fleet, round, table).await;
    }
    for policy in ["checks", "probes"] {
        cluster.delete_policy(policy).await;
    }
}

async fn set_agents_ready(fleet: &Fleet, is_ready: bool) {
    let set = async |i| fleet.cluster.set_ready("default", &format!("agent-n-{i}"), is_ready).await;
    stream::iter(0..fleet.size).for_each_concurrent(16, set).await;
}

/// A controller that has listed the agent's pods too, and so has planned every node twice.
async fn controller(fleet: &Fleet) -> Replica {
    let controller = fleet.controller().await;
    await_plans(&controller, 2.0 * fleet.size as f64).await;
    controller
}

async fn bare_writer(fleet: &Fleet) -> f64 {
    latency::with_bare_writer(fleet, latency::Seen::is_unwell, median_delay(fleet)).await
}

async fn taintkeeper(fleet: &Fleet) -> f64 {
    let _controller = controller(fleet).await;
    median_delay(fleet).await
}

async fn median_delay(fleet: &Fleet) -> f64 {
    let (mut prober, mut delays) = (Prober::new(fleet).await, Vec::new());
    for _ in 0..PROBES {
        delays.push(prober.fall_ill().await);
    }
    prober.leave().await;
    quantile(&delays, 0.5)
}

/// Every node sends a heartbeat, and then the agent fails on all of them and recovers.
async fn outage(fleet: &Fleet, round: usize, table: &mut Table) {
    let controller = controller(fleet).await;
    let plans = controller.metric("plans_total").await.unwrap();
    let ready = json!({"type": "Ready", "lastHeartbeatTime": jiff::Timestamp::now().to_string()});
    fleet.patch_all(STRATEGIC, "/status", &json!({"status": {"conditions": [ready]}})).await;
    // The watch is in order, so once this node is planned every heartbeat has been seen.
    fleet.cluster.join(&format!("checked-marker-{round}"), "").await;
    await_plans(&controller, plans + 1.0).await;
    table.add(
        "With checks, plans for a heartbeat from every node",
        controller.metric("plans_total").await.unwrap() - plans - 1.0,
    );

    for (is_ready, tainted) in [(false, fleet.size * 33 / 100), (true, 0)] {
        set_agents_ready(fleet, is_ready).await;
        let count = async || controller.metric(TAINTED).await;
        eventually_within(PATIENCE, "the taints", count, |count| *count == Some(tainted as f64)).await;
    }
    table.add("With checks, peak memory over an agent's outage, MiB", peak_mib(&controller));
    fleet.cluster.delete(&format!("/api/v1/nodes/checked-marker-{round}")).await;
}
