//! Pods and budgets, with a scheduler, a taint manager and a disruption controller.
//!
//! ```text
//! d-0 to d-3    a Deployment with a budget, which two Drain policies chase from one pair of nodes to the other
//! h-0 to h-11   bare pods, which policies without a rollout reach one node at a time
//! ```

pub(super) mod checker;
mod world;

use std::{cell::RefCell, time::Duration};

use checker::Checker;
use fastrand::Rng;
use world::World;

use super::{PODS, RECOVERY, Replicas, Storm};
use crate::{Api, eventually_within};

/// Longer than a drain gives a replacement to be placed, so that it is the budget which sets the pace.
const POD_DELAY: Duration = Duration::from_millis(1200);

/// The hold's window must be 60 s. Admission must be off, since it cannot see the pods of a recreated Node.
///
/// Panics at a violation. Returns what the checker has seen.
pub async fn run(cluster: &Api, storm: &mut Storm<impl Replicas>, faults: usize, rng: Rng) -> String {
    let mut world = cluster.with_kubelets(Duration::ZERO, World::new(cluster, rng)).await;
    storm.start().await;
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
    assert!(drained > 0 && lost > 0);
    format!(
        "{drained} pods drained, {lost} lost to a taint, {most_nodes} nodes at most in one window, {holds} holds seen"
    )
}
