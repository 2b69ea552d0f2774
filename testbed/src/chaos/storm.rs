//! The replicas, and what befalls them.

use std::{cell::Cell, time::Duration};

use fastrand::Rng;

use super::RECOVERY;
use crate::{Api, Fault, eventually_within};

/// Two replicas, numbered 0 and 1, each with its own way to their API server.
pub trait Replicas {
    fn start(&mut self, replica: usize) -> impl Future<Output = ()>;
    /// Sends `TERM` or `KILL`, and waits for the end.
    fn stop(&mut self, replica: usize, signal: &str) -> impl Future<Output = ()>;
    fn is_ready(&self, replica: usize) -> impl Future<Output = bool>;
    /// Gives this fault to the replica's requests that contain the text.
    fn inject(&self, replica: usize, text: &'static str, fault: Fault);
    /// Ends every fault, and panics if a replica has ended by itself.
    fn heal(&mut self);
    fn restart_api_server(&mut self) -> impl Future<Output = ()>;
}

#[derive(Clone, Copy, Debug)]
pub enum Blow {
    /// Gives this fault to a replica's requests that contain the text.
    Proxy(&'static str, Fault),
    /// Breaks the watches, and answers the next ones with 410.
    Expire,
    Stop(&'static str),
    /// Restarts both replicas while the list of policies is slow.
    ColdStart,
    RestartApiServer,
}

/// Faults are dealt from shuffled decks, so that even a short run has each kind.
pub const DECK: [Blow; 14] = [
    Blow::Proxy("", Fault::Cut),
    Blow::Proxy("", Fault::Hold),
    Blow::Proxy("PATCH /api/v1/nodes", Fault::Hold),
    Blow::Proxy("GET /api/v1/nodes", Fault::Hold),
    Blow::Proxy("/nodetaintpolicies?", Fault::Hold),
    Blow::Proxy("", Fault::Answer(429)),
    Blow::Proxy("", Fault::Answer(500)),
    Blow::Proxy("PATCH", Fault::LoseReply),
    Blow::Proxy("PUT", Fault::LoseReply),
    Blow::Expire,
    Blow::Stop("KILL"),
    Blow::Stop("TERM"),
    Blow::ColdStart,
    Blow::RestartApiServer,
];

pub struct Storm<R> {
    pub replicas: R,
    rng: Rng,
    deck: Vec<Blow>,
    /// Whether one fault in twenty lasts up to 70 s, and so past every deadline. That is cheap only on a paused clock.
    has_long_faults: bool,
}

impl<R: Replicas> Storm<R> {
    pub fn new(replicas: R, rng: Rng) -> Self {
        Self { replicas, rng, deck: Vec::new(), has_long_faults: false }
    }

    pub fn with_long_faults(self) -> Self {
        Self { has_long_faults: true, ..self }
    }

    pub async fn start(&mut self) {
        self.replicas.start(0).await;
        self.replicas.start(1).await;
    }

    /// Deals this many faults, and takes `step` again and again meanwhile. `progress` grows as the controller works.
    pub async fn rage(&mut self, faults: usize, progress: impl Fn() -> usize, mut step: impl AsyncFnMut()) {
        let is_over = Cell::new(false);
        let strikes = async {
            for i in 1..=faults {
                self.strike().await;
                if i % 25 == 0 {
                    println!("{i} of {faults} faults");
                }
                // Faults in a row add up, but the controller must get to work now and then, or nothing is tested.
                if i % 3 == 0 {
                    let before = progress();
                    eventually_within(RECOVERY, "progress", async || progress(), |now| *now > before).await;
                }
            }
            is_over.set(true);
        };
        let life = async {
            while !is_over.get() {
                step().await;
            }
        };
        tokio::join!(strikes, life);
    }

    pub async fn strike(&mut self) {
        if self.deck.is_empty() {
            self.deck = DECK.into();
            self.rng.shuffle(&mut self.deck);
        }
        let (blow, one) = (self.deck.pop().unwrap(), self.rng.usize(..2));
        let hit = if self.rng.u8(..3) == 0 { vec![one] } else { vec![0, 1] };
        let inject = |replicas: &R, text, fault| hit.iter().for_each(|i| replicas.inject(*i, text, fault));
        let is_long = self.has_long_faults && self.rng.u8(..20) == 0;
        let mut lasts = self.rng.u64(300..if is_long { 70_000 } else { 1200 });
        match blow {
            Blow::Proxy(text, fault) => inject(&self.replicas, text, fault),
            Blow::Expire => {
                inject(&self.replicas, "watch=true", Fault::Cut);
                tokio::time::sleep(Duration::from_millis(50)).await;
                inject(&self.replicas, "watch=true", Fault::Answer(410));
            }
            Blow::Stop(signal) => {
                self.replicas.stop(one, signal).await;
                self.replicas.start(one).await;
            }
            Blow::ColdStart => {
                for i in 0..2 {
                    self.replicas.stop(i, "TERM").await;
                    self.replicas.inject(i, "/nodetaintpolicies?", Fault::Hold);
                }
                self.start().await;
                lasts += 1000;
            }
            Blow::RestartApiServer => self.replicas.restart_api_server().await,
        }
        tokio::time::sleep(Duration::from_millis(lasts)).await;
        self.replicas.heal();
    }

    /// Waits until both replicas know the policies, and one of them leads.
    pub async fn await_calm(&self, cluster: &Api) {
        for i in 0..2 {
            eventually_within(
                RECOVERY,
                "a replica",
                async || self.replicas.is_ready(i).await,
                |ready| *ready,
            )
            .await;
        }
        let leases = async || {
            cluster
                .list("/apis/coordination.k8s.io/v1/leases?fieldSelector=metadata.name%3Dtaintkeeper")
                .await
        };
        // A renewal may still be on its way from a replica that was killed.
        tokio::time::sleep(Duration::from_secs(1)).await;
        let before = leases().await;
        eventually_within(RECOVERY, "a leader", leases, |now| *now != before).await;
    }
}
