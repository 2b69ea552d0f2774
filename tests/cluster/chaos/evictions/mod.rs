//! Pods and budgets, with the real scheduler, taint manager and disruption controller.
//!
//! ```text
//! d-0 to d-3    a Deployment with a budget, which two Drain policies chase from one pair of nodes to the other
//! h-0 to h-11   bare pods, which policies without a rollout reach one node at a time
//! ```

mod checker;
mod world;

use std::{cell::RefCell, time::Duration};

use checker::Checker;
use fastrand::Rng;
use testbed::eventually_within;
use world::World;

use super::{RECOVERY, Run, storm::Storm};
use crate::*;

const PODS: &str = "/api/v1/namespaces/default/pods";
/// Longer than a drain gives a replacement to be placed, so that it is the budget which sets the pace.
const POD_DELAY: Duration = Duration::from_millis(1200);

#[tokio::test]
async fn no_fault_breaks_a_budget_or_gets_past_the_hold() {
    let Run { faults, seed, binary } = Run::from_environment();
    let mut rng = Rng::with_seed(seed as u64);

    // Admission cannot see the pods of a recreated Node.
    let values = ["orphanGrace=2s", "admission.mode=off", "hold.window=60s"];
    let cluster =
        with_chart(Options { workloads: true, unaudited: true, ..Options::default() }, &values).await;
    let mut world = cluster.with_kubelets(Duration::ZERO, World::new(&cluster, rng.fork())).await;
    let mut storm = Storm::new(&cluster, binary, rng.fork()).await;
    let checker = RefCell::new(Checker::default());

    let story = async {
        storm.rage(faults, || checker.borrow().drained, async || world.step().await).await;
        world.thaw().await;
        let is_drained = async || world.is_drained().await;
        eventually_within(RECOVERY, "the last drain", is_drained, |is_drained| *is_drained).await;
    };
    tokio::select! {
        biased;
        () = cluster.follow(PODS, |version| checker.borrow_mut().see(version)) => {}
        () = cluster.with_kubelets(POD_DELAY, story) => {}
    }
    let Checker { drained, lost, most_nodes, .. } = *checker.borrow();
    let holds = world.holds_seen;
    println!(
        "seed {seed}: {faults} faults, {drained} pods drained, {lost} lost to a taint, on at most {most_nodes} nodes \
         in one window, and a hold seen {holds} times"
    );
    assert!(drained > 0 && lost > 0);
}
