//! One seed's run.

use std::time::Duration;

use fastrand::Rng;
use testbed::{
    chaos::{self, RECOVERY, Storm, restarts::Story},
    eventually_within,
    simulated::{Options, Server},
};
use tracing_subscriber::fmt::format::Writer;

use super::replicas::Tasks;

/// A third of a run's time would otherwise go into allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Three decks.
const FAULTS: usize = 3 * chaos::DECK.len();
const STORY_STEPS: usize = 20;

#[tokio::test(start_paused = true)]
#[ignore = "the other tests of the simulation run it, each time in a new process"]
async fn one_seed() {
    let seed = super::number("SIM_SEED", 0);
    fastrand::seed(seed);
    testbed::clock::simulate();
    let time: fn(&mut Writer) -> std::fmt::Result = |log| write!(log, "{:.3}", crate::clock::now());
    let log = tracing_subscriber::fmt().with_env_filter("taintkeeper=info").with_timer(time);
    log.with_ansi(false).with_target(false).init();

    let (began, mut rng) = (tokio::time::Instant::now(), Rng::with_seed(seed));
    let (server, faults, seen) = match seed % 3 {
        0 => {
            let (server, mut storm) =
                cluster(Options { admission: true, workloads: false }, rng.fork()).await;
            let seen = chaos::entries::run(&server.api(), &mut storm, FAULTS, rng).await;
            (settled(server, storm).await, FAULTS, seen)
        }
        1 => {
            let (server, mut storm) =
                cluster(Options { admission: false, workloads: true }, rng.fork()).await;
            let seen = chaos::evictions::run(&server.api(), &mut storm, FAULTS, rng).await;
            (settled(server, storm).await, FAULTS, seen)
        }
        _ => {
            let options = Options { admission: true, workloads: true };
            let (server, mut calm) = cluster(options, rng.fork()).await;
            let story = Story::tell_in_calm(&server.api(), &mut calm, STORY_STEPS, rng.fork()).await;
            drop(calm);
            let (server, mut storm) = cluster(options, rng.fork()).await;
            let (faults, seen) = story.tell_again(&server.api(), &mut storm, rng).await;
            (settled(server, storm).await, faults, seen)
        }
    };
    let (seconds, digest) = (began.elapsed().as_secs(), server.digest());
    println!("seed {seed}: {faults} faults, {seconds} seconds, {seen}, digest {digest:x}");
}

async fn cluster(options: Options, mut rng: Rng) -> (Server, Storm<Tasks>) {
    let server = Server::start(options).await;
    let tasks = Tasks::new(&server, rng.fork());
    (server, Storm::new(tasks, rng).with_long_faults())
}

/// Once the faults and the world have stopped, so must every write, be it to a node or to a status.
async fn settled(server: Server, mut storm: Storm<Tasks>) -> Server {
    let quiet_for = async || server.quiet_for();
    eventually_within(RECOVERY, "every write to stop", quiet_for, |quiet| *quiet > Duration::from_secs(65))
        .await;
    chaos::Replicas::heal(&mut storm.replicas);
    server
}
