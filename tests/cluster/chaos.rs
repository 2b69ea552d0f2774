//! The worlds of `testbed::chaos`, with real replicas and a real control plane.
//!
//! ```text
//! replica ─▶ proxy ─┐
//! replica ─▶ proxy ─┴▶ API server that is restarted ─┐
//! world, checker ────▶ API server that is not ───────┴▶ etcd
//! ```
//!
//! `CHAOS_FAULTS` sets the length, `CHAOS_SEED` the choices, and `CHAOS_BINARY` another build to test. A seed does not
//! fix the timing, so a failure may take several runs to repeat.

use fastrand::Rng;
use testbed::{
    ApiServer, Balancer, Fault, Replica,
    chaos::{self, DECK, Replicas, Storm},
};

use crate::*;

#[tokio::test]
async fn entries_are_never_lost_or_revived_and_pass_no_ceiling() {
    let cluster = with_chart(Options { unaudited: true, ..best_admission() }, &["orphanGrace=2s"]).await;
    let (mut storm, faults, rng) = storm(&cluster).await;
    println!("{faults} faults, {}", chaos::entries::run(&cluster, &mut storm, faults, rng).await);
}

#[tokio::test]
async fn drains_keep_their_promises_and_do_not_get_past_the_hold() {
    let values = ["orphanGrace=2s", "admission.mode=off"];
    let cluster =
        with_chart(Options { workloads: true, unaudited: true, ..Options::default() }, &values).await;
    let (mut storm, faults, rng) = storm(&cluster).await;
    println!("{faults} faults, {}", chaos::evictions::run(&cluster, &mut storm, faults, rng).await);
}

/// Also gives the number of faults, and the world's choices.
async fn storm(cluster: &Cluster) -> (Storm<Processes<'_>>, usize, Rng) {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let mut rng = Rng::with_seed(number("CHAOS_SEED", 1) as u64);
    let (server, webhook) = (cluster.second_api_server().await, cluster.webhook_service(&[]).await);
    let kubeconfig = cluster.kubeconfig_of_account(&server, "taintkeeper", "taintkeeper");
    let proxies = [Proxy::start(cluster, &kubeconfig).await, Proxy::start(cluster, &kubeconfig).await];
    let (worlds, processes) =
        (rng.fork(), Processes { cluster, replicas: [None, None], proxies, webhook, server });
    (Storm::new(processes, rng.fork()), number("CHAOS_FAULTS", DECK.len()), worlds)
}

struct Processes<'a> {
    cluster: &'a Cluster,
    replicas: [Option<Replica>; 2],
    proxies: [Proxy; 2],
    webhook: Option<Balancer>,
    server: ApiServer,
}

impl Replicas for Processes<'_> {
    async fn start(&mut self, i: usize) {
        let binary = std::env::var("CHAOS_BINARY").unwrap_or_else(|_| BINARY.into());
        let replica = self.cluster.spawn_replica(binary, &self.proxies[i].kubeconfig, &[]).await;
        self.webhook.iter().for_each(|service| service.add(&replica.webhook));
        // A signal that came before its handler would be a kill.
        replica.await_log("starting").await;
        self.replicas[i] = Some(replica);
    }

    async fn stop(&mut self, i: usize, signal: &str) {
        self.replicas[i].take().unwrap().controller.process.stop(signal).await;
    }

    async fn is_ready(&self, i: usize) -> bool {
        self.replicas[i].as_ref().unwrap().is_ready().await
    }

    fn inject(&self, i: usize, text: &'static str, fault: Fault) {
        self.proxies[i].inject(move |request| request.contains(text).then_some(fault));
    }

    fn heal(&mut self) {
        self.proxies.iter().for_each(Proxy::heal);
        self.replicas.iter_mut().flatten().for_each(|replica| replica.controller.process.assert_running());
    }

    async fn restart_api_server(&mut self) {
        self.server.restart().await;
    }
}
