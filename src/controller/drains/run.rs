//! Starts the reads and the turns that the table asks for, and has nodes reconciled when their phase changes.

use std::{convert::Infallible, future::pending, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep, sleep_until},
};

use super::{node, notes, survey};
use crate::{
    clock,
    controller::{catch_up, replica::Leading, stores::TrackedNode, term::Term},
    plan::{Missing, Name},
    rollout::{NodeFacts, Read, Turn},
};

/// Back-offs end, and nodes die, by time alone.
const TICK: Duration = Duration::from_secs(1);
const TICK_WHILE_GATHERING: Duration = Duration::from_millis(100);

/// `was_elected` says that another replica may have closed nodes which this one's watch has yet to show.
pub async fn run(term: &Term, was_elected: bool) -> Infallible {
    let caught_up = OnceCell::new_with((!was_elected).then_some(()));
    let mut is_catching_up = false;
    let mut work = FuturesUnordered::<BoxFuture<()>>::new();
    work.push(notes::forget_in_time(term).map(|never| match never {}).boxed());
    loop {
        let began = Instant::now();
        let (reads, turns) = decide(term, caught_up.initialized());
        work.extend(reads.into_iter().map(|read| survey::read(term, read).boxed()));
        work.extend(turns.into_iter().map(|turn| node::drain(term, turn).boxed()));
        if !caught_up.initialized() && !is_catching_up && !term.drains.table().has_only_empty_nodes() {
            is_catching_up = true;
            work.push(caught_up.get_or_init(|| catch_up::closed_nodes(&term.replica)).map(drop).boxed());
        }
        // Deciding looks at every node, so it gets a tenth of the time at most.
        let rest_until = Instant::now() + began.elapsed() * 10;
        let is_time = async {
            tokio::select! {
                () = term.drains.changed.notified() => {}
                () = next_tick(term) => {}
            }
            // A timer is only good to the next millisecond, and a joining node should not wait for that.
            if Instant::now() < rest_until {
                sleep_until(rest_until).await;
            }
        };
        tokio::select! {
            biased;
            () = is_time => {}
            () = work.by_ref().for_each(async |()| {}) => {}
        }
    }
}

fn decide(term: &Term, may_take_turns: bool) -> (Vec<Read>, Vec<Turn>) {
    let (stores, now) = (term.replica.stores(), Instant::now());
    let (policies, mut table) = (stores.current_policies(), term.drains.table());
    let mut turns = Vec::new();
    if !table.has_only_empty_nodes() {
        let nodes: Vec<NodeFacts> = stores.nodes.iter().map(TrackedNode::facts).collect();
        let is_frozen = |name: &Name| match policies.get(name) {
            Ok(policy) => policy.frozen.is_some() || policies.paused_all.is_some(),
            Err(missing) => missing == Missing::Unreadable,
        };
        table.judge_health(&nodes, clock::now());
        table.decide_holds(&nodes, is_frozen, now, clock::now());
        if may_take_turns {
            turns = table.start_turns(&nodes, policies, now);
        }
        term.replica.status_timer.touch();
    }
    for (node, has_moved) in table.take_changes(now) {
        // A node that is closed, opened and closed again has no rival.
        if has_moved {
            term.backoffs.start_over(&node);
        }
        term.trigger(&stores, &node);
    }
    (table.start_reads(now), turns)
}

async fn next_tick(term: &Term) {
    let (is_empty, is_gathering) = {
        let table = term.drains.table();
        (table.is_empty(), table.is_gathering(Instant::now()))
    };
    if is_empty {
        pending::<()>().await;
    }
    sleep(if is_gathering { TICK_WHILE_GATHERING } else { TICK }).await;
}
