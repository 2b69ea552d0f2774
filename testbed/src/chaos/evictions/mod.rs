//! Pods and budgets, with a scheduler, a taint manager and a disruption controller.
//!
//! ```text
//! d-0 to d-3    Deployments with and without a budget, which two policies chase from one pair of nodes to the other
//! h-0 to h-11   bare pods, which policies without a rollout reach one node at a time
//! ```

pub(super) mod checker;
mod drains;
mod world;

use std::{cell::RefCell, time::Duration};

use checker::Checker;
use fastrand::Rng;
use world::World;

use super::{PODS, RECOVERY, Replicas, Storm};
use crate::{Api, eventually_within};

/// Far longer than a replacement takes to be placed, so that it is their being Ready which sets the pace.
const POD_DELAY: Duration = Duration::from_millis(800);

/// The controller must have its default settings. Admission must be off, since it cannot see the pods of a recreated Node.
///
/// Panics at a violation. Returns what the checker has seen.
pub async fn run(cluster: &Api, storm: &mut Storm<impl Replicas>, faults: usize, rng: Rng) -> String {
    let checker = RefCell::new(Checker::default());
    let mut world = cluster.with_kubelets(Duration::ZERO, World::new(cluster, &checker, rng)).await;
    storm.start().await;

    let story = async {
        storm.rage(faults, || checker.borrow().drained, async || world.step().await).await;
        world.thaw().await;
        let is_over = async || {
            if !world.drains.is_between_drains() {
                world.drains.move_on().await;
            }
            world.drains.is_between_drains()
        };
        eventually_within(RECOVERY, "the last drain", is_over, |is_over| *is_over).await;
    };
    tokio::select! {
        biased;
        () = cluster.follow(PODS, |version| checker.borrow_mut().see(version)) => {}
        () = cluster.with_kubelets(POD_DELAY, story) => {}
    }
    let Checker { drained, lost, most_nodes, .. } = *checker.borrow();
    let (holds, stalls, new_leaders) =
        (world.holds_seen, world.drains.stalls, world.drains.stalls_with_a_new_leader);
    assert!(drained > 0 && stalls > 0);
    format!(
        "{drained} pods drained, {stalls} rolling deploys in a stalled drain, {new_leaders} of them with a new leader, \
         {lost} bare pods lost, {most_nodes} nodes at most in one window, {holds} holds seen"
    )
}
