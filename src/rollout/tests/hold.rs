use std::time::Duration;

use super::world::World;
use crate::{
    plan::RolloutPhase,
    policy::{Status, StoredHold},
    status::describe_hold,
};

fn held(world: &World) -> Vec<String> {
    world.rollouts.holds().into_keys().map(|policy| policy.to_string()).collect()
}

#[test]
fn the_hold_needs_more_than_five_nodes_and_more_than_half_of_the_nodes_or_of_the_pods() {
    for (cluster, selected, occupied, bystanders, is_held) in [
        (5, 5, 5, 0, false),
        (6, 6, 6, 0, true),
        (12, 6, 12, 0, false),
        (12, 7, 12, 100, true),
        (12, 12, 6, 6, false),
        (12, 12, 6, 5, true),
        (46, 46, 5, 0, false),
    ] {
        let mut world = World::new(cluster, occupied);
        world.bystanders = bystanders;
        world.declare("p", 0..selected, None);
        world.run_for(1000);
        assert_eq!(world.tainted("p").len(), if is_held { 0 } else { selected }, "{selected} of {cluster}");
    }
}

#[test]
fn policies_are_counted_together_and_a_held_one_holds_up_no_other() {
    let mut world = World::new(10, 10);
    world.declare("a", 0..4, None);
    world.run_for(400);
    world.declare("b", 4..8, None);
    world.run_for(1000);
    let message = describe_hold(&world.rollouts.holds()["a"]);
    assert!(message.contains("4 pods on 4 nodes, and with other policies on 8"), "{message}");

    world.declare("c", 8..9, None);
    world.policies.get_mut("b").unwrap().nodes = 4..10;
    world.announce();
    world.run_for(1000);
    assert_eq!((world.tainted("c"), world.tainted("b")), (vec![8], vec![]));
    world.change_leader();
    world.run_for(60_000);
    assert_eq!(held(&world), ["a", "b"]);
}

#[test]
fn a_hold_ends_with_an_edit_or_its_last_node_but_not_with_a_pause() {
    let mut world = World::new(8, 8);
    world.declare("p", 0..8, None);
    world.run_for(1000);
    world.pause("p", true);
    world.change_leader();
    world.policies.get_mut("p").unwrap().nodes = 0..1;
    world.run_for(1000);
    world.nodes[0].is_paused = true;
    world.pause("p", false);
    world.run_for(1000);
    world.nodes[0].is_paused = false;
    world.announce();
    world.run_for(1000);
    assert_eq!((held(&world).len(), world.tainted("p")), (1, vec![]));

    world.policies.get_mut("p").unwrap().nodes = 0..0;
    world.announce();
    world.run_for(100);
    assert_eq!(held(&world), [""; 0]);

    world.declare("q", 0..8, None);
    world.run_for(1000);
    world.declare("q", 0..2, None);
    world.run_for(1000);
    assert_eq!((held(&world).len(), world.tainted("q")), (0, vec![0, 1]));
}

/// Eight nodes with a pod, which have had the taint of `p`.
fn tainted_before() -> World {
    let mut world = World::new(8, 0);
    world.declare("p", 0..8, None);
    world.run_for(1000);
    world.nodes.iter_mut().for_each(|node| node.has_pod = true);
    world
}

#[test]
fn repairs_go_at_once_up_to_the_limit_unless_their_nodes_were_paused() {
    for (is_paused, repaired) in [(false, 5), (true, 0)] {
        let mut world = tainted_before();
        for node in 0..8 {
            world.nodes[node].taints.clear();
            for is_paused in [is_paused, false] {
                world.nodes[node].is_paused = is_paused;
                world.replan(node, None);
            }
            world.run_for(0);
        }
        world.run_for(1000);
        assert_eq!(world.tainted("p").len(), repaired);
    }
}

#[test]
fn a_sweeping_repair_is_decided_again_and_needs_no_edit() {
    let mut world = tainted_before();
    world.nodes.iter_mut().for_each(|node| node.taints.clear());
    world.announce();
    world.run_for(1000);
    assert!(world.rollouts.holds()["p"].stored.temporary && world.tainted("p").is_empty());
    assert!(describe_hold(&world.rollouts.holds()["p"]).contains("goes ahead by itself"));
    world.nodes[..4].iter_mut().for_each(|node| node.has_pod = false);
    world.run_for(28_000);
    assert_eq!(world.tainted("p"), [0; 0]);
    world.run_for(1000);
    assert_eq!((world.tainted("p").len(), held(&world).len()), (8, 0));
}

#[test]
fn a_small_change_goes_ahead_whenever_it_comes_during_a_held_repair() {
    for millis in (28_000..32_000).step_by(100) {
        let mut world = tainted_before();
        world.nodes.iter_mut().for_each(|node| node.taints.clear());
        world.announce();
        world.run_for(millis);
        world.declare("small", 0..1, None);
        world.run_for(1000);
        assert_eq!((world.tainted("small"), world.tainted("p")), (vec![0], vec![]), "at {millis} ms");
    }
}

#[test]
fn a_failed_list_does_not_split_a_change_from_the_repairs_that_came_with_it() {
    let mut world = tainted_before();
    world.fail_lists(false);
    for is_paused in [true, false] {
        for node in &mut world.nodes[..4] {
            node.taints.clear();
            node.is_paused = is_paused;
        }
        world.announce();
    }
    world.declare("q", 4..8, None);
    world.run_for(1000);
    world.unlisted = None;
    world.run_for(60_000);
    assert_eq!(world.tainted("q"), [0; 0]);
}

#[test]
fn a_list_that_takes_longer_than_a_permit_lasts_is_followed_by_each_nodes_own() {
    let mut world = World::new(12, 3);
    world.declare("p", 0..12, None);
    world.now += Duration::from_secs(1);
    world.tick_if_due();
    world.now += Duration::from_secs(30);
    world.answer_one();
    assert_eq!(world.phases(0)[0].1, RolloutPhase::Undecided);
    world.run_for(100);
    assert_eq!((world.tainted("p").len(), world.whole_counts, world.own_counts), (12, 1, 12));
}

#[test]
fn a_joining_node_gets_a_held_taint_only_while_it_is_still_empty() {
    let mut world = World::new(10, 8);
    world.declare("p", 0..8, None);
    world.run_for(1000);
    world.policies.get_mut("p").unwrap().nodes = 0..10;
    for node in [8, 9] {
        world.nodes[node].refuses_writes = true;
        world.replan(node, Some(Duration::ZERO));
    }
    world.run_for(2000);
    world.nodes[9].has_pod = true;
    world.nodes.iter_mut().for_each(|node| node.refuses_writes = false);
    world.run_for(2000);
    assert_eq!(world.tainted("p"), [8]);
}

#[test]
fn the_condition_that_the_first_release_wrote_is_read_as_a_hold() {
    // These are its words, and not today's.
    let counted = "NoExecute is held, because it would evict 8 pods on 8 nodes. To proceed, add to the spec";
    let uncounted = "NoExecute is held, because it may evict pods on 8 nodes. To proceed, add to the spec";
    let hold_at = |message: &str, generation| {
        let stalled = serde_json::json!({
            "type": "Stalled", "status": "True", "reason": "RolloutRequired", "message": message,
            "observedGeneration": 1, "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        serde_json::from_value::<Status>(serde_json::json!({"conditions": [stalled]}))
            .unwrap()
            .hold_at(generation)
    };
    assert_eq!(hold_at(counted, 2), None);
    for (message, tainted) in [(counted, 0), (uncounted, 2)] {
        let mut world = World::new(8, 8);
        world.declare("p", 0..2, None);
        world.policies.get_mut("p").unwrap().stored_hold = hold_at(message, 1);
        world.announce();
        world.run_for(1000);
        assert_eq!(world.tainted("p").len(), tainted, "{message}");
    }

    // Under that release's CRD, today's words are all that is stored.
    let mut world = World::new(8, 8);
    world.fail_lists(false);
    world.declare("p", 0..8, None);
    world.run_for(1000);
    let temporary = StoredHold { generation: 1, taints: Vec::new(), temporary: true };
    assert_eq!(hold_at(&describe_hold(&world.rollouts.holds()["p"]), 1), Some(temporary));
}

/// Grows policy `p` by one node a second.
fn relabel_one_by_one(world: &mut World, nodes: std::ops::Range<usize>) {
    for end in nodes {
        world.policies.get_mut("p").unwrap().nodes.end = end + 1;
        world.replan(end, None);
        world.run_for(1000);
    }
}

#[test]
fn small_changes_add_up_within_the_window_whoever_leads() {
    for (pause, tainted) in [(0, 8), (500, 8), (600, 12)] {
        let mut world = World::new(16, 16);
        world.declare("p", 0..0, None);
        relabel_one_by_one(&mut world, 0..4);
        world.change_leader();
        world.now += Duration::from_secs(pause);
        relabel_one_by_one(&mut world, 4..16);
        assert_eq!(world.tainted("p").len(), tainted, "after {pause} s");
        assert!(!world.rollouts.holds()["p"].stored.temporary);
    }
}

#[test]
fn a_node_counts_once_and_only_if_it_lost_pods() {
    let mut world = World::new(10, 6);
    world.declare("empty", 6..10, None);
    for policy in ["a", "b", "c"] {
        world.declare(policy, 0..5, None);
        world.run_for(1000);
        assert_eq!(world.tainted(policy).len(), 5);
    }
    assert_eq!((world.ledger.evicted.node_count(), world.ledger.evicted.pod_count()), (5, 5));
    assert_eq!(world.tainted("empty").len(), 4);
    world.declare("d", 5..6, None);
    world.run_for(1000);
    assert_eq!(held(&world), ["d"]);
}

#[test]
fn what_comes_during_a_slow_count_is_counted_with_it() {
    let mut world = World::new(20, 20);
    world.declare("p", 0..8, None);
    world.now += Duration::from_secs(1);
    world.tick_if_due();
    world.policies.get_mut("p").unwrap().nodes = 0..20;
    world.announce();
    world.now += Duration::from_millis(100);
    world.run_for(2000);
    assert_eq!((held(&world).len(), world.tainted("p")), (1, vec![]));
}

#[test]
fn without_the_right_to_list_pods_nodes_alone_count_and_new_ones_do_not() {
    let mut world = World::new(40, 0);
    world.fail_lists(true);
    world.declare("p", 0..0, None);
    relabel_one_by_one(&mut world, 0..22);
    assert_eq!(world.tainted("p").len(), 20);
    assert!(world.rollouts.holds()["p"].stored.temporary);
    world.run_for(700_000);
    world.change_leader();
    world.run_for(2000);
    assert_eq!(world.tainted("p").len(), 20, "the rest must not follow once the window has passed");
    world.policies.get_mut("p").unwrap().nodes = 0..40;
    (22..40).for_each(|node| world.replan(node, Some(Duration::ZERO)));
    world.run_for(0);
    assert_eq!(world.tainted("p").len(), 38);
}

#[test]
fn a_small_change_reads_only_its_own_nodes_pods_and_a_repair_waits_for_no_other() {
    let mut world = World::new(100, 100);
    world.declare("p", 0..3, None);
    world.run_for(500);
    assert_eq!((world.tainted("p").len(), world.whole_counts), (3, 0));
    world.declare("q", 0..100, None);
    world.nodes[0].taints.clear();
    world.replan(0, None);
    world.run_for(0);
    assert_eq!((world.tainted("p").len(), world.whole_counts), (3, 0));
}

#[test]
fn many_recreated_nodes_that_are_held_cost_one_list_each_time_that_they_are_decided_again() {
    let mut world = World::new(100, 100);
    world.declare("p", 0..0, None);
    world.policies.get_mut("p").unwrap().nodes = 0..100;
    (0..100).for_each(|node| world.replan(node, Some(Duration::ZERO)));
    world.run_for(1000);
    let before = (world.whole_counts, world.own_counts);
    world.run_for(60_000);
    assert_eq!((world.whole_counts, world.own_counts), (before.0 + 2, before.1));
    assert_eq!(world.tainted("p"), [0; 0]);
}

#[test]
fn a_repair_that_waited_for_its_policy_to_be_resumed_does_not_pass_that_policys_hold() {
    let mut world = World::new(10, 10);
    world.nodes[0].taints.insert("p".into());
    world.nodes[0].claimed.insert("p".into());
    world.declare("p", 0..10, None);
    world.run_for(1000);
    world.pause("p", true);
    world.nodes[0].taints.clear();
    world.pause("p", false);
    world.run_for(1000);
    assert_eq!(world.tainted("p"), [0; 0]);
}
