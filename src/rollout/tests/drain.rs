use std::time::Duration;

use super::world::{World, name};
use crate::{
    plan::{RolloutPhase, tests::policy},
    policy::{Reason, Strategy},
    rollout::Event,
};

const DRAIN: Option<Strategy> = Some(Strategy::Drain);

fn phases(world: &World) -> Vec<Option<RolloutPhase>> {
    (0..world.nodes.len()).map(|node| world.phases(node).first().map(|(_, phase)| *phase)).collect()
}

#[test]
fn max_unavailable_rounds_down_to_at_least_one() {
    for (limit, selected, expected) in [("null", 50, 1), ("3", 50, 3), ("10%", 59, 5), ("10%", 3, 1)] {
        let rollout = policy("p", &format!("rollout: {{strategy: Drain, maxUnavailable: {limit}}}")).rollout;
        assert_eq!(rollout.unwrap().limit(selected), expected);
    }
}

#[test]
fn a_node_that_is_seen_closed_before_it_is_counted_drains() {
    let mut world = World::new(1, 1);
    world.declare("p", 0..1, DRAIN);
    world.nodes[0].closed_for.insert("p".into());
    world.replan(0, None);
    assert_eq!(phases(&world), [Some(RolloutPhase::Closed)]);
    world.run_for(300);
    assert_eq!((world.tainted("p"), world.whole_counts), (vec![0], 0));
}

#[test]
fn a_closed_node_gives_up_its_place_after_five_seconds_of_refusals() {
    let mut world = World::new(3, 3);
    for node in &mut world.nodes[..2] {
        node.is_protected = true;
        node.closed_for.insert("p".into());
    }
    world.declare("p", 0..3, DRAIN);
    world.run_for(4900);
    assert_eq!(phases(&world), [RolloutPhase::Closed, RolloutPhase::Closed, RolloutPhase::Waiting].map(Some));
    world.run_for(1500);
    assert_eq!(phases(&world), [Some(RolloutPhase::Waiting), Some(RolloutPhase::Waiting), None]);
    assert_eq!(
        world.rollouts.drain().obstacle("p", &name(0)),
        Some((Reason::EvictionRefused, "a budget".into()))
    );

    // The blocked nodes are looked at when they are retried, so the cluster's pods are not listed for them.
    world.run_for(120_000);
    assert_eq!(world.whole_counts, 1);
}

#[test]
fn a_node_with_a_leaving_pod_keeps_its_place_however_long_that_takes() {
    let mut world = World::new(1, 1);
    world.nodes[0].is_protected = true;
    world.nodes[0].closed_for.insert("p".into());
    world.declare("p", 0..1, DRAIN);
    world.run_for(0);
    for _ in 0..3 {
        world.now += Duration::from_secs(60);
        world.tick_if_due();
        let Some(Event::Attempted(_, result)) = world.answers.front_mut() else { panic!("no attempt") };
        result.leaving = Some("a".into());
        world.answer_one();
        assert_eq!(phases(&world), [Some(RolloutPhase::Closed)]);
    }
}

#[test]
fn an_empty_node_that_gains_a_pod_before_it_is_written_is_drained_after_all() {
    let mut world = World::new(4, 0);
    world.nodes.iter_mut().for_each(|node| node.refuses_writes = true);
    world.declare("p", 0..4, DRAIN);
    world.run_for(60_000);
    world.nodes[0].has_pod = true;
    world.nodes[0].is_protected = true;
    world.nodes.iter_mut().for_each(|node| node.refuses_writes = false);
    world.run_for(2000);
    assert_eq!((world.tainted("p"), world.whole_counts), (vec![1, 2, 3], 1));
}

#[test]
fn a_closed_node_loses_no_pod_while_its_twin_is_off() {
    let mut world = World::new(1, 1);
    world.nodes[0].closed_for.insert("p".into());
    world.nodes[0].lacks_twin = true;
    world.declare("p", 0..1, DRAIN);
    world.run_for(2000);
    assert!(world.nodes[0].has_pod);
    world.nodes[0].lacks_twin = false;
    world.replan(0, None);
    world.run_for(500);
    assert_eq!(world.tainted("p"), [0]);
}
