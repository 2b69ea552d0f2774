//! Two replicas, one writer. The limits asserted here come from the lease's timers, not from the machine's speed.

use std::time::Duration;

use testbed::{Fault, Replica, eventually, eventually_within};

use crate::*;

async fn leads(replica: &Replica) -> bool {
    replica.metric("leader").await == Some(1.0)
}

async fn await_lead(replica: &Replica, seconds: u64) {
    let began = std::time::Instant::now();
    eventually_within(
        Duration::from_secs(seconds),
        "the hand-over",
        async || leads(replica).await,
        |leads| *leads,
    )
    .await;
    println!("led after {:.1?}", began.elapsed());
}

#[tokio::test]
async fn only_the_leader_writes_and_a_warm_follower_takes_over_after_a_stop_or_a_kill() {
    let cluster = with_chart(Options::default(), &["admission.mode=off"]).await;
    let mut leader = cluster.replica(BINARY, &[]).await;
    await_lead(&leader, 60).await;
    tainted_node(&cluster).await;
    for (signal, seconds) in [("TERM", 3), ("KILL", 20)] {
        let follower = cluster.replica(BINARY, &[]).await;
        cluster.taint("n1", "web:NoSchedule-").await;
        cluster.await_taints("n1", &[WEB_TAINT]).await;
        follower.await_metric("policy_selected_nodes{policy=\"web\"}", Some(1.0)).await;
        assert_eq!((leads(&follower).await, follower.logged("updated node")), (false, vec![]));
        // A repair lists its one node by name, to find the writer that it undid.
        let lists_all =
            |it: &&testbed::Request| it.verb == "list" && it.resource == "nodes" && it.name.is_empty();
        let lists = || cluster.requests().iter().filter(lists_all).count();
        let listed = lists();

        let stop = async {
            leader.controller.process.stop(signal).await;
            cluster.taint("n1", "web:NoSchedule-").await;
        };
        tokio::join!(stop, await_lead(&follower, seconds));
        cluster.await_taints("n1", &[WEB_TAINT]).await;
        assert_eq!(lists(), listed);
        leader = follower;
    }
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_writing_before_another_begins() {
    let cluster = with_chart(Options::default(), &["admission.mode=off"]).await;
    let proxy = Proxy::start(&cluster, &cluster.chart_kubeconfig()).await;
    let old = cluster.spawn_replica(BINARY, &proxy.kubeconfig, &[]).await;
    tainted_node(&cluster).await;
    let new = cluster.replica(BINARY, &[]).await;

    // The worst cut: it still hears of changes, and its writes vanish without an answer.
    proxy.inject(|request| (!request.contains("watch=true")).then_some(Fault::Hold));
    cluster.taint("n1", "web:NoSchedule-").await;
    let both = async || (leads(&old).await, leads(&new).await);
    assert_eq!(eventually("the leader to give up", both, |(old, _)| !old).await, (false, false));
    let sent = proxy.count("PATCH");
    cluster.join("n2", "group=web").await;
    await_lead(&new, 20).await;
    cluster.await_synced("web", 2).await;

    proxy.heal();
    old.await_log("recovered").await;
    cluster.join("n3", "group=web").await;
    cluster.await_synced("web", 3).await;
    assert_eq!((proxy.count("PATCH"), both().await), (sent, (false, true)));
}

#[tokio::test]
async fn a_new_leader_with_a_stale_cache_does_not_undo_the_last_leaders_work() {
    let cluster = with_chart(Options::default(), &["admission.mode=off"]).await;
    let mut old = cluster.replica(BINARY, &[]).await;
    tainted_node(&cluster).await;
    let proxy = Proxy::start(&cluster, &cluster.chart_kubeconfig()).await;
    let new = cluster.spawn_replica(BINARY, &proxy.kubeconfig, &[]).await.controller.ready().await;
    new.await_metric("policy_selected_nodes{policy=\"web\"}", Some(1.0)).await;

    proxy.inject(|request| watches_policies(request).then_some(Fault::Hold));
    cluster.declare("web", &WEB.replace("value: a", "value: b")).await;
    cluster.await_taints("n1", &["web=b:NoSchedule"]).await;
    old.controller.process.stop("TERM").await;
    new.await_log("nothing is written").await;
    assert_eq!(proxy.count("PATCH /api/v1/nodes"), 0);

    proxy.heal();
    cluster.join("n2", "group=web").await;
    cluster.await_taints("n2", &["web=b:NoSchedule"]).await;
    assert_eq!(proxy.count("PATCH /api/v1/nodes/n1"), 0);
}

#[tokio::test]
async fn a_replica_that_lost_the_lease_in_one_outage_still_logs_the_next() {
    let cluster = with_chart(Options::default(), &["admission.mode=off"]).await;
    let proxy = Proxy::start(&cluster, &cluster.chart_kubeconfig()).await;
    let old = cluster.spawn_replica(BINARY, &proxy.kubeconfig, &[]).await;
    tainted_node(&cluster).await;
    let new = cluster.replica(BINARY, &[]).await;
    let outage = || proxy.inject(|request| (!request.contains("watch=true")).then_some(Fault::Answer(503)));
    let complaints = async || old.logged("overloaded or failing").len();

    // Writing the status fails too, and a follower never tries that again.
    outage();
    cluster.join("n2", "group=web").await;
    await_lead(&new, 30).await;
    let polls = async || proxy.count("GET /apis/coordination.k8s.io");
    proxy.heal();
    let before = polls().await;
    eventually("a look at the lease", polls, |polls| *polls > before + 1).await;
    assert_eq!(complaints().await, 1);

    outage();
    eventually("the second outage in the log", complaints, |lines| *lines == 2).await;
}
