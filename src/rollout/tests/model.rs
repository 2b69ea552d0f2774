//! The model test of permits: any events in any order, with answers that come late, fail or never come.
//!
//! After each step the permits are judged against the true state of the cluster, of which the machine knows only what
//! it has read.

use std::{collections::BTreeSet, time::Duration};

use proptest::{collection::vec, prelude::*, sample::select};
use tokio::time::Instant;

use super::world::{DRAIN_LIMIT, Node, World};
use crate::{
    plan::{Name, RolloutPhase, tests::seeded},
    policy,
};

const NODES: usize = 10;
const MOST_NODES_WITHOUT_A_HOLD: usize = 5;
const LIFETIME: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
enum Step {
    Declare(&'static str, usize, usize, Option<policy::Strategy>),
    PausePolicy(&'static str, bool),
    PauseNode(usize, bool),
    /// Pods land on, or leave, this node and all after it.
    SetPods(usize, bool),
    RefuseWrites(usize, bool),
    TakeTaintsOff(usize),
    Recreate(usize),
    AllowListing(bool),
    AllowLedger(bool),
    ChangeLeader,
    Wait(u64),
    Answer,
    Reconcile(usize),
    Run(u64),
}

fn any_step() -> impl Strategy<Value = Step> {
    let name = || select(&["a", "b", "c"][..]);
    let strategies = vec![None, None, None, Some(policy::Strategy::Drain), Some(policy::Strategy::Immediate)];
    let node = || prop_oneof![Just(0), 0..NODES];
    prop_oneof![
        3 => (name(), node(), 1..=NODES, select(strategies)).prop_map(|(a, b, c, d)| Step::Declare(a, b, c, d)),
        1 => (name(), any::<bool>()).prop_map(|(name, on)| Step::PausePolicy(name, on)),
        1 => (0..NODES, any::<bool>()).prop_map(|(node, on)| Step::PauseNode(node, on)),
        3 => (node(), prop::bool::weighted(0.7)).prop_map(|(node, on)| Step::SetPods(node, on)),
        2 => (node(), any::<bool>()).prop_map(|(node, on)| Step::RefuseWrites(node, on)),
        1 => node().prop_map(Step::TakeTaintsOff),
        1 => (0..NODES).prop_map(Step::Recreate),
        1 => prop::bool::weighted(0.7).prop_map(Step::AllowListing),
        1 => prop::bool::weighted(0.7).prop_map(Step::AllowLedger),
        1 => Just(Step::ChangeLeader),
        5 => select(&[100, 600, 6000, 11_000, 31_000][..]).prop_map(Step::Wait),
        5 => Just(Step::Answer),
        4 => node().prop_map(Step::Reconcile),
        2 => select(&[0, 600, 2000][..]).prop_map(Step::Run),
    ]
}

/// The truth, beside the machine's view of it.
struct Model {
    world: World,
    /// When each node was last without a pod.
    last_empty: Vec<Option<Instant>>,
    /// The policies that were held until an edit, and have had a node waiting ever since.
    held: BTreeSet<Name>,
    /// When which node lost a pod that had been there for longer than a permit lasts.
    losses: Vec<(Instant, usize)>,
}

impl Model {
    fn take(&mut self, step: &Step) {
        let world = &mut self.world;
        match *step {
            Step::Declare(name, first, count, strategy) => {
                self.held.remove(name);
                for node in &mut world.nodes {
                    node.closed_for.remove(name);
                }
                world.declare(name, first..NODES.min(first + count), strategy);
            }
            Step::PausePolicy(name, is_paused) => world.pause(name, is_paused),
            Step::PauseNode(node, is_paused) => {
                world.nodes[node].is_paused = is_paused;
                world.replan(node, None);
            }
            Step::SetPods(first, on) => world.nodes[first..].iter_mut().for_each(|node| node.has_pod = on),
            Step::RefuseWrites(first, on) => {
                world.nodes[first..].iter_mut().for_each(|it| it.refuses_writes = on)
            }
            Step::TakeTaintsOff(first) => {
                world.nodes[first..].iter_mut().for_each(|node| node.taints.clear());
                world.announce();
            }
            Step::Recreate(node) => {
                world.send(crate::rollout::Event::NodeGone(super::world::name(node)));
                // Its pods outlive the Node.
                world.nodes[node] = Node { has_pod: world.nodes[node].has_pod, ..Node::default() };
                world.replan(node, Some(Duration::ZERO));
            }
            Step::AllowListing(true) => world.unlisted = None,
            Step::AllowListing(false) => world.fail_lists(false),
            Step::AllowLedger(is_allowed) => world.can_store_ledger = is_allowed,
            Step::ChangeLeader => world.change_leader(),
            Step::Wait(millis) => world.now += Duration::from_millis(millis),
            Step::Answer => world.answer_one(),
            Step::Reconcile(first) => (first..NODES).for_each(|node| world.reconcile(node)),
            Step::Run(millis) => world.run_for(millis),
        }
        // No two steps share an instant, as no two events of a real process do.
        world.now += Duration::from_millis(1);
        world.tick_if_due();
        for (node, last_empty) in world.nodes.iter().zip(&mut self.last_empty) {
            if !node.has_pod {
                *last_empty = Some(world.now);
            }
        }
        world.now += Duration::from_millis(1);
        for (at, node) in std::mem::take(&mut world.losses) {
            if self.last_empty[node].is_none_or(|empty| at > empty + LIFETIME + Duration::from_millis(5)) {
                self.losses.push((at, node));
            }
        }
    }

    /// A loss is in the ledger from a little before it happens.
    fn check_losses(&self) -> Result<(), TestCaseError> {
        let is_recent =
            |(at, _): &&(Instant, usize)| self.world.now < *at + Duration::from_secs(600) - LIFETIME * 2;
        let nodes: BTreeSet<usize> = self.losses.iter().filter(is_recent).map(|(_, node)| *node).collect();
        prop_assert!(nodes.len() <= MOST_NODES_WITHOUT_A_HOLD, "changes added up past the hold: {nodes:?}");
        Ok(())
    }

    fn was_empty_lately(&self, node: usize) -> bool {
        self.last_empty[node].is_some_and(|at| self.world.now <= at + LIFETIME + Duration::from_millis(5))
    }

    fn check_permits(&self) -> Result<(), TestCaseError> {
        let (mut changed, mut repaired) = (BTreeSet::new(), BTreeSet::new());
        for node in 0..NODES {
            let phases = self.world.phases(node).into_iter();
            for (request, _) in phases.filter(|(_, phase)| *phase == RolloutPhase::Permitted) {
                prop_assert!(!request.node_is_paused, "a paused node has a permit");
                match request.strategy {
                    Some(policy::Strategy::Immediate) => {}
                    _ if self.was_empty_lately(node) => {}
                    Some(policy::Strategy::Drain) => prop_assert!(false, "node {node} was not drained"),
                    None if request.is_repair => drop(repaired.insert(node)),
                    None => {
                        prop_assert!(!self.held.contains(&request.policy), "node {node} got round a hold");
                        changed.insert(node);
                    }
                }
            }
        }
        prop_assert!(
            changed.len() <= MOST_NODES_WITHOUT_A_HOLD,
            "a sweeping change has permits: {changed:?}"
        );
        prop_assert!(
            repaired.len() <= MOST_NODES_WITHOUT_A_HOLD,
            "a sweeping repair has permits: {repaired:?}"
        );
        for policy in self.world.policies.keys() {
            let closed = self.world.nodes.iter().filter(|node| node.closed_for.contains(policy)).count();
            prop_assert!(closed <= DRAIN_LIMIT, "{closed} nodes are closed for {policy}");
        }
        Ok(())
    }

    fn check_holds(&mut self) -> Result<(), TestCaseError> {
        let world = &self.world;
        let waits = |policy: &Name| {
            (0..NODES).flat_map(|node| world.requests(node)).any(|it| it.policy == *policy && !it.is_repair)
        };
        self.held.retain(|policy| world.policies[policy].is_paused || waits(policy));
        let holds = world.rollouts.holds().into_iter();
        let lasting: BTreeSet<Name> =
            holds.filter(|(_, hold)| !hold.stored.temporary).map(|(name, _)| name).collect();
        prop_assert!(lasting.is_superset(&self.held), "a hold ended early: {:?}", self.held);
        self.held = lasting;
        Ok(())
    }

    /// Once nothing fails any more, each request is either carried out or held, and says so.
    fn check_end(&mut self) -> Result<(), TestCaseError> {
        let world = &mut self.world;
        (world.unlisted, world.can_store_ledger) = (None, true);
        for node in &mut world.nodes {
            (node.refuses_writes, node.is_paused) = (false, false);
        }
        world.announce();
        world.run_for(65_000);
        let holds = world.rollouts.holds();
        for (request, phase) in (0..NODES).flat_map(|node| world.phases(node)) {
            prop_assert_eq!(phase, RolloutPhase::Held, "{:?}", request);
            prop_assert!(holds[&request.policy].waiting_nodes > 0 && !holds[&request.policy].awaits_count);
        }
        Ok(())
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn no_order_of_events_gets_a_permit_that_the_cluster_does_not_bear_out(steps in vec(any_step(), 1..60)) {
        let mut model = Model { world: World::new(NODES, 0), last_empty: vec![None; NODES], held: BTreeSet::new(), losses: Vec::new() };
        model.take(&Step::Wait(0));
        for step in &steps {
            model.take(step);
            model.check_permits()?;
            model.check_holds()?;
            model.check_losses()?;
        }
        model.check_end()?;
        model.take(&Step::Wait(0));
        model.check_losses()?;
    }
}
