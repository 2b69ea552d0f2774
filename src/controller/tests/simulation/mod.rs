//! The chaos worlds, with the real controller on a paused clock, against the testbed's control plane in memory.
//!
//! Each seed is one [`run`], in a process of its own. `SIM_FAULTS` sets how many faults to deal, `SIM_FROM` the first
//! seed, and `SIM_JOURNAL` a file of the seeds that have passed, from which a long run goes on after an interruption.

mod replicas;
mod run;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Write,
    path::Path,
    thread,
};

use parking_lot::Mutex;
use testbed::{Outcome, Scratch, simulated::no_randomness};

fn number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// A run's log, up to the line that sums it up, and its panic if it has failed.
struct Run {
    log: String,
    summary: Result<String, String>,
}

/// tokio seeds each runtime from a counter that the whole process shares, so only a new process repeats a run.
fn in_a_process(seed: u64, no_randomness: &Path) -> Run {
    let mut command = testbed::command(std::env::current_exe().unwrap());
    command.args(["--ignored", "--nocapture", "--quiet", "simulation::run::one_seed"]);
    command.env("SIM_SEED", seed.to_string()).env("LD_PRELOAD", no_randomness);
    let Outcome { code, out, err } = Outcome::of(&mut command, b"");
    let summary = out.lines().find(|line| line.starts_with("seed ")).filter(|_| code == 0).map(Into::into);
    let replay = format!("SIM_SEED={seed} cargo test --lib a_seed_repeats -- --nocapture");
    Run {
        summary: summary.ok_or_else(|| format!("{err}\nThis repeats it, and shows the log: {replay}")),
        // The test harness adds lines of its own, which depend on the wall clock.
        log: out.lines().filter(|line| !line.starts_with("test ")).map(|line| format!("{line}\n")).collect(),
    }
}

#[derive(Default)]
struct Progress {
    /// The seeds that have passed or begun.
    taken: BTreeSet<u64>,
    faults: u64,
    failures: Vec<String>,
}

impl Progress {
    /// Takes a line such as `seed 7: 100 faults, ...`.
    fn add(&mut self, summary: &str) {
        let number = |index| summary.split([' ', ':']).nth(index)?.parse::<u64>().ok();
        self.taken.extend(number(1));
        self.faults += number(3).unwrap_or(0);
    }
}

#[test]
#[ignore = "it is for long runs, as in scripts/simulate"]
fn no_seed_breaks_a_guarantee() {
    let (goal, mut progress) = (number("SIM_FAULTS", 1000), Progress::default());
    let journal = std::env::var_os("SIM_JOURNAL").map(|path| {
        fs::read_to_string(&path).unwrap_or_default().lines().for_each(|line| progress.add(line));
        File::options().create(true).append(true).open(path).unwrap()
    });
    let (progress, scratch) = (Mutex::new(progress), Scratch::default());
    let library = no_randomness(&scratch);
    let next_seed = || {
        let mut progress = progress.lock();
        let is_over = progress.faults >= goal || !progress.failures.is_empty();
        (number("SIM_FROM", 0)..).find(|seed| progress.taken.insert(*seed)).filter(|_| !is_over)
    };
    let work = || {
        while let Some(seed) = next_seed() {
            match in_a_process(seed, &library).summary {
                Ok(summary) => {
                    let line = format!("{summary}\n");
                    journal.iter().for_each(|mut journal| journal.write_all(line.as_bytes()).unwrap());
                    let mut progress = progress.lock();
                    progress.add(&summary);
                    print!("{} of {goal}: {line}", progress.faults);
                }
                Err(failure) => progress.lock().failures.push(failure),
            }
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    let failures = progress.into_inner().failures;
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// The first three seeds are one of each world.
#[test]
fn a_seed_repeats_every_change_to_the_millisecond() {
    let scratch = Scratch::default();
    let library = no_randomness(&scratch);
    for seed in number("SIM_SEED", 0)..=number("SIM_SEED", 2) {
        let run = || in_a_process(seed, &library);
        let [first, second] =
            thread::scope(|scope| [scope.spawn(run), scope.spawn(run)].map(|it| it.join().unwrap()));
        print!("{}", first.log);
        assert_eq!(first.summary, second.summary);
        assert!(first.log == second.log);
        first.summary.unwrap_or_else(|failure| panic!("{failure}"));
    }
}
