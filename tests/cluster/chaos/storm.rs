//! The replicas, and what befalls them.

use std::{cell::Cell, time::Duration};

use fastrand::Rng;
use testbed::{ApiServer, Balancer, Cluster, Fault, Proxy, Replica, eventually_within};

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

pub struct Storm<'a> {
    cluster: &'a Cluster,
    binary: String,
    rng: Rng,
    deck: Vec<Blow>,
    replicas: Vec<Replica>,
    proxies: Vec<Proxy>,
    webhook: Option<Balancer>,
    server: ApiServer,
}

impl<'a> Storm<'a> {
    pub async fn new(cluster: &'a Cluster, binary: String, rng: Rng) -> Self {
        let (server, webhook) = (cluster.second_api_server().await, cluster.webhook_service(&[]).await);
        let kubeconfig = cluster.kubeconfig_of_account(&server, "taintkeeper", "taintkeeper");
        let mut storm =
            Self { cluster, binary, rng, deck: vec![], replicas: vec![], proxies: vec![], webhook, server };
        for i in 0..2 {
            storm.proxies.push(Proxy::start(cluster, &kubeconfig).await);
            storm.replicas.push(storm.spawn(i).await);
        }
        storm
    }

    async fn spawn(&self, i: usize) -> Replica {
        let replica = self.cluster.spawn_replica(&self.binary, &self.proxies[i].kubeconfig, &[]).await;
        self.webhook.iter().for_each(|service| service.add(&replica.webhook));
        // A signal that came before its handler would be a kill.
        replica.await_log("starting").await;
        replica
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
                    eventually_within(super::RECOVERY, "progress", async || progress(), |now| *now > before)
                        .await;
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

    async fn strike(&mut self) {
        if self.deck.is_empty() {
            self.deck = DECK.into();
            self.rng.shuffle(&mut self.deck);
        }
        let (blow, one) = (self.deck.pop().unwrap(), self.rng.usize(..2));
        let hit: Vec<&Proxy> =
            if self.rng.u8(..3) == 0 { vec![&self.proxies[one]] } else { self.proxies.iter().collect() };
        let inject = |proxies: &[&Proxy], text: &'static str, fault| {
            proxies
                .iter()
                .for_each(|proxy| proxy.inject(move |request| request.contains(text).then_some(fault)));
        };
        let mut lasts = self.rng.u64(300..1200);
        match blow {
            Blow::Proxy(text, fault) => inject(&hit, text, fault),
            Blow::Expire => {
                inject(&hit, "watch=true", Fault::Cut);
                tokio::time::sleep(Duration::from_millis(50)).await;
                inject(&hit, "watch=true", Fault::Answer(410));
            }
            Blow::Stop(signal) => {
                self.replicas[one].controller.process.stop(signal).await;
                self.replicas[one] = self.spawn(one).await;
            }
            Blow::ColdStart => {
                for replica in &mut self.replicas {
                    replica.controller.process.stop("TERM").await;
                }
                inject(&self.proxies.iter().collect::<Vec<_>>(), "/nodetaintpolicies?", Fault::Hold);
                self.replicas = vec![self.spawn(0).await, self.spawn(1).await];
                lasts += 1000;
            }
            Blow::RestartApiServer => self.server.restart().await,
        }
        tokio::time::sleep(Duration::from_millis(lasts)).await;
        self.proxies.iter().for_each(Proxy::heal);
        self.replicas.iter_mut().for_each(|replica| replica.controller.process.assert_running());
    }

    /// Waits until both replicas know the policies. One that saw none of them would rightly take nothing back.
    pub async fn await_calm(&self) {
        for replica in &self.replicas {
            eventually_within(
                super::RECOVERY,
                "a replica",
                async || replica.is_ready().await,
                |ready| *ready,
            )
            .await;
        }
    }
}
