//! Two replicas under seeded faults, while the cluster keeps changing and a checker reads every version of every node.
//!
//! ```text
//! replica ─▶ proxy ─┐
//! replica ─▶ proxy ─┴▶ API server that is restarted ─┐
//! world, checker ────▶ API server that is not ───────┴▶ etcd
//! ```
//!
//! `CHAOS_FAULTS` sets the length, `CHAOS_SEED` the choices, and `CHAOS_BINARY` another build to test. A seed does not
//! fix the timing, so a failure may take several runs to repeat.

mod checker;
mod storm;
mod world;

use std::{cell::RefCell, time::Duration};

use checker::Checker;
use fastrand::Rng;
use storm::Storm;
use testbed::eventually_within;
use world::World;

use crate::*;

/// A node that was fought over may back off for 5 minutes.
const RECOVERY: Duration = Duration::from_secs(400);

#[tokio::test]
async fn no_fault_loses_or_revives_an_entry() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let (faults, seed) = (number("CHAOS_FAULTS", storm::DECK.len()), number("CHAOS_SEED", 1));
    let binary = std::env::var("CHAOS_BINARY").unwrap_or_else(|_| BINARY.into());
    let mut rng = Rng::with_seed(seed as u64);

    let cluster = with_chart(Options { unaudited: true, ..best_admission() }, &["orphanGrace=2s"]).await;
    let checker = RefCell::new(Checker::default());
    let mut world = World::new(&cluster, &checker, rng.fork()).await;
    let mut storm = Storm::new(&cluster, binary, rng.fork()).await;
    cluster.await_admission("", 1).await;

    let settle = async |what| {
        let differences = async || checker.borrow().differences();
        eventually_within(RECOVERY, what, differences, Vec::is_empty).await;
    };
    let story = async {
        let is_over = std::cell::Cell::new(false);
        let rage = async {
            for i in 1..=faults {
                storm.strike().await;
                if i % 25 == 0 {
                    println!("{i} of {faults} faults");
                }
                // Faults in a row add up, but the controller must get to work now and then, or nothing is tested.
                if i % 3 == 0 {
                    let writes = async || checker.borrow().writes;
                    let before = writes().await;
                    eventually_within(RECOVERY, "another write", writes, |writes| *writes > before + 3).await;
                }
            }
            is_over.set(true);
        };
        let live = async {
            while !is_over.get() {
                world.step().await;
            }
        };
        tokio::join!(rage, live);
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
    let Checker { versions, writes, removals, startups, .. } = *checker.borrow();
    println!(
        "seed {seed}: {faults} faults, {versions} node versions, {writes} by the controller, \
         {removals} entries taken back, {startups} startup taints"
    );
    assert!(writes > faults && removals > 0 && startups > 0);
}
