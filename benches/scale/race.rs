//! The rollout against the bare writers, interleaved so finely that a machine whose speed drifts slows all alike.
//!
//! Each contender has a cluster of its own. They take turns of a quarter of a second, and between its turns all of a
//! contender's processes are stopped.

use std::time::{Duration, Instant};

use futures::{AsyncBufRead, FutureExt, future::LocalBoxFuture};
use serde_json::{Value, json};
use testbed::{cpu_seconds, send_signal};

use crate::{
    fleet::{self, Fleet, STRATEGIC},
    table::Table,
};

/// Each does all that the one before it does. The third shows what the API server charges for the record.
const CONTENDERS: [&str; 4] = ["bare writer", "with a watch", "with a watch and a record", "taintkeeper"];
const MEASURES: [&str; 5] = ["wall time", "all CPU", "own CPU", "API server's CPU", "etcd's CPU"];
const TURN: Duration = Duration::from_millis(250);

struct Runner<'a> {
    /// The writer, the API server and etcd. A bare writer is this process.
    processes: [u32; 3],
    rollout: LocalBoxFuture<'a, ()>,
    is_done: bool,
    /// Seconds, for each of the [`MEASURES`].
    used: [f64; 5],
}

pub async fn run(nodes: usize, rounds: usize, table: &mut Table) {
    let start = || Fleet::start(nodes, fleet::large_node);
    let mut fleets = [start().await, start().await, start().await, start().await];
    for _ in 0..rounds {
        round(&fleets, table).await;
        // No contender keeps a cluster that happens to be quicker.
        fleets.rotate_left(1);
    }
}

async fn round(fleets @ [bare, watched, recorded, ours]: &[Fleet; 4], table: &mut Table) {
    futures::future::join_all(fleets.iter().map(Fleet::reset)).await;
    let (controller, policy) = (ours.controller().await, fleet::policy("a"));
    let patch = json!({"spec": {"taints": fleet::taints("a")}});
    let record = json!({"taintkeeper.dev/applied": "v4\ntaint bench=a:NoSchedule by bench"});
    let with_record = json!({"metadata": {"annotations": record}, "spec": patch["spec"]});
    let mut runners = [
        Runner::new(bare, std::process::id(), bare.patch_all(STRATEGIC, "", &patch)),
        Runner::new(watched, std::process::id(), write_and_watch(watched, watch(watched).await, &patch)),
        Runner::new(
            recorded,
            std::process::id(),
            write_and_watch(recorded, watch(recorded).await, &with_record),
        ),
        Runner::new(
            ours,
            controller.process.id(),
            ours.declare(&controller, "bench", &policy, ours.size).map(drop),
        ),
    ];
    runners.iter().for_each(|runner| runner.signal("STOP"));
    while runners.iter().any(|runner| !runner.is_done) {
        for runner in runners.iter_mut().filter(|runner| !runner.is_done) {
            runner.take_turn().await;
        }
    }
    runners.iter().for_each(|runner| runner.signal("CONT"));
    let used = runners.map(|runner| runner.used);
    drop(controller);
    futures::future::join_all(fleets.iter().map(|fleet| fleet.verify("a"))).await;
    ours.cluster.delete_policy("bench").await;

    for (i, measure) in MEASURES.iter().enumerate() {
        for (contender, used) in CONTENDERS.iter().zip(used) {
            table.add(&format!("Race, {measure}, {contender}, s"), used[i]);
        }
        for (contender, theirs) in CONTENDERS.iter().zip(used).take(3).filter(|_| i < 2) {
            table.add(&format!("Race, {measure}, taintkeeper / {contender}"), used[3][i] / theirs[i]);
        }
    }
}

async fn write_and_watch(fleet: &Fleet, events: impl AsyncBufRead, patch: &Value) {
    let mut nowhere = futures::io::sink();
    tokio::select! {
        () = fleet.patch_all(STRATEGIC, "", patch) => {}
        _ = futures::io::copy_buf(events, &mut nowhere) => panic!("the watch ended"),
    }
}

/// Every change of a node from now on, unparsed.
async fn watch(fleet: &Fleet) -> impl AsyncBufRead + use<> {
    let now = fleet.cluster.get("/api/v1/nodes?limit=1").await["metadata"]["resourceVersion"].take();
    let request =
        http::Request::get(format!("/api/v1/nodes?watch=true&resourceVersion={}", now.as_str().unwrap()));
    fleet.cluster.client.request_stream(request.body(Vec::new()).unwrap()).await.unwrap()
}

impl<'a> Runner<'a> {
    fn new(fleet: &Fleet, writer: u32, rollout: impl Future<Output = ()> + 'a) -> Self {
        let processes = [writer, fleet.cluster.api_server.process_id(), fleet.cluster.etcd_process_id()];
        Self { processes, rollout: rollout.boxed_local(), is_done: false, used: [0.0; 5] }
    }

    fn signal(&self, signal: &str) {
        let children: Vec<u32> = self.processes.into_iter().filter(|id| *id != std::process::id()).collect();
        send_signal(signal, &children);
    }

    async fn take_turn(&mut self) {
        let (before, began) = (self.processes.map(cpu_seconds), Instant::now());
        self.signal("CONT");
        self.is_done = tokio::time::timeout(TURN, &mut self.rollout).await.is_ok();
        self.signal("STOP");
        self.used[0] += began.elapsed().as_secs_f64();
        for (i, after) in self.processes.map(cpu_seconds).into_iter().enumerate() {
            self.used[1] += after - before[i];
            self.used[2 + i] += after - before[i];
        }
    }
}
