//! Taints and labels, among other writers.

mod ceiling;
mod checker;
mod world;

use std::cell::RefCell;

use checker::Checker;
use fastrand::Rng;
use testbed::eventually_within;
use world::World;

use super::{RECOVERY, Run, storm::Storm};
use crate::*;

#[tokio::test]
async fn no_fault_loses_or_revives_an_entry_or_passes_a_ceiling() {
    let Run { faults, seed, binary } = Run::from_environment();
    let mut rng = Rng::with_seed(seed as u64);

    let cluster = with_chart(Options { unaudited: true, ..best_admission() }, &["orphanGrace=2s"]).await;
    let checker = RefCell::new(Checker::default());
    let mut world = World::new(&cluster, &checker, rng.fork()).await;
    let mut storm = Storm::new(&cluster, binary, rng.fork()).await;
    cluster.await_admission("", 2).await;

    let settle = async |what| {
        let differences = async || checker.borrow().differences();
        eventually_within(RECOVERY, what, differences, Vec::is_empty).await;
    };
    let story = async {
        storm.rage(faults, || checker.borrow().writes / 4, async || world.step().await).await;
        world.thaw().await;
        world.catch_up().await;
        settle("every node to match the policies").await;
        storm.await_calm().await;
        world.delete_policies().await;
        settle("every node to be as the other writers left it").await;
    };
    tokio::select! {
        biased;
        () = cluster.follow("/api/v1/nodes", |version| checker.borrow_mut().see(version)) => {}
        () = story => {}
    }
    let Checker { versions, writes, removals, startups, opened_gates, last_places, .. } = *checker.borrow();
    println!(
        "seed {seed}: {faults} faults, {versions} node versions, {writes} by the controller, \
         {removals} entries taken back, {startups} startup taints, {opened_gates} gates opened, \
         {last_places} times the last place under maxNodes taken"
    );
    assert!(writes > faults && removals > 0 && startups > 0 && opened_gates > 0 && last_places > 2);
}
