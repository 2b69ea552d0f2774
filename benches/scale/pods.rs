//! What has to read every pod: deciding a hold, and `plan`. There are 6 pods on each node, and then 30.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use testbed::{eventually_within, policy_json};

use crate::{
    fleet::{Fleet, PATIENCE},
    probes::probed,
    table::Table,
    usage::{self, peak_mib},
};

const SWEEPING: &str = "nodeNames: ['*'], taints: [{key: sweep, effect: NoExecute}]";

/// Each 30 pods are one Deployment's.
fn pod(i: usize, nodes: usize) -> Value {
    let (app, hash) = (format!("app-{}", i / 30), "5d8f7c9b6d");
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-{hash}"), "uid": app, "controller": true});
    let env: Value = (0..8).map(|i| json!({"name": format!("SETTING_{i}"), "value": "some-value"})).collect();
    let amounts = json!({"cpu": "100m", "memory": "128Mi"});
    let container = json!({"name": "app", "image": "registry.example.com/team/app:v1", "env": env, "resources": {"requests": amounts, "limits": amounts}});
    json!({
        "metadata": {"name": format!("{app}-{hash}-{i}"), "labels": {"app": app, "pod-template-hash": hash, "team": "shop"}, "ownerReferences": [owner]},
        "spec": {"nodeName": format!("n-{}", i % nodes), "containers": [container]},
    })
}

pub async fn run(fleet: &Fleet, rounds: usize, table: &mut Table) {
    let create =
        async |i| drop(fleet.cluster.create("/api/v1/namespaces/default/pods", &pod(i, fleet.size)).await);
    for new in [0..fleet.size * 6, fleet.size * 6..fleet.size * 30] {
        let pods = new.end;
        stream::iter(new).for_each_concurrent(16, create).await;
        for round in 0..rounds.min(4) {
            // The order alternates, so that neither always meets the warmer server.
            let mut times = [0.0; 2];
            for i in [round % 2, 1 - round % 2] {
                times[i] = if i == 0 { bare_list(fleet).await } else { hold(fleet, pods, table).await };
            }
            table.add(&format!("{pods} pods, bare list, s"), times[0]);
            table.add(&format!("{pods} pods, hold, s"), times[1]);
            table.add(&format!("{pods} pods, hold / bare list"), times[1] / times[0]);
        }
        for (rollout, format) in [("", "text"), (", rollout: {strategy: Immediate}", "json")] {
            let policy = policy_json("sweep", &format!("{{{SWEEPING}{rollout}}}")).to_string();
            let mut plan = fleet.cluster.command(&fleet.binary);
            plan.args(["plan", "-o", format, "-f"]).arg(fleet.cluster.scratch.write("sweep.json", policy));
            let (seconds, peak) = usage::run(&mut plan, 1);
            table.add(&format!("{pods} pods, plan -o {format}, s"), seconds);
            table.add(&format!("{pods} pods, plan -o {format}, peak memory, MiB"), peak);
        }
    }
    let one = fleet.cluster.get("/api/v1/pods?limit=1").await;
    table.add("Size of a pod as JSON, kB", one["items"][0].to_string().len() as f64 / 1e3);
}

/// Pages of 500, as kubectl asks for, of which it reads only the token for the next.
async fn bare_list(fleet: &Fleet) -> f64 {
    let (began, mut next) = (Instant::now(), String::new());
    loop {
        let request = http::Request::get(format!("/api/v1/pods?limit=500&continue={next}")).body(Vec::new());
        let page = fleet.cluster.client.request_text(request.unwrap()).await.unwrap();
        let Some((_, rest)) = page.split_once(r#""continue":""#) else {
            return began.elapsed().as_secs_f64();
        };
        next = rest.split('"').next().unwrap().into();
    }
}

/// The seconds from declaring the policy until its status has the hold.
async fn hold(fleet: &Fleet, pods: usize, table: &mut Table) -> f64 {
    let (cluster, controller) = (&fleet.cluster, fleet.controller().await);
    let began = Instant::now();
    let decide = async {
        cluster.declare("sweep", &format!("{{{SWEEPING}}}")).await;
        let message = async || {
            tokio::time::sleep(Duration::from_millis(50)).await;
            cluster.policy("sweep").await.ready("message").to_owned()
        };
        let counted = format!("would evict {pods} pods");
        eventually_within(PATIENCE, "the hold", message, |message| message.contains(&counted)).await;
        began.elapsed().as_secs_f64()
    };
    let took = probed(&controller, &format!("a hold of {pods} pods"), table, decide).await;
    table.add(&format!("{pods} pods, hold, CPU with the start, s"), controller.process.cpu_seconds());
    table.add(&format!("{pods} pods, hold, peak memory, MiB"), peak_mib(&controller));
    drop(controller);
    cluster.delete_policy("sweep").await;
    took
}
