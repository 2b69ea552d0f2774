//! When the API server, or another writer, does not cooperate.

use std::time::Duration;

use testbed::{Fault, eventually, eventually_within, stays};

use crate::*;

#[tokio::test]
async fn a_missing_crd_missing_rights_and_an_unreachable_server_each_get_one_message_and_heal() {
    let cluster = SharedCluster::take(Options::default()).await;
    let mut controller = cluster.spawn_controller(BINARY, &cluster.kubeconfig_of("nobody"), &[]);
    let once = async |message: &str| {
        controller.await_log(message).await;
        stays(2, "the complaints", async || controller.logged(message).len()).await;
        assert_eq!(controller.logged(message).len(), 1);
    };
    once("not allowed to list and watch nodes; grant that right").await;
    let attempts = cluster.requests().iter().filter(|request| request.resource == "nodes").count();
    assert!((2..10).contains(&attempts), "{attempts} attempts is no back-off");

    cluster.kubectl(&["create", "clusterrolebinding", "all", "--clusterrole=cluster-admin", "--user=nobody"]);
    once("CRD is not installed; install the chart, or run: taintkeeper crd |").await;
    assert!(!controller.is_ready().await);
    cluster.install_crd().await;
    tainted_node(&cluster).await;

    cluster.api_server.kill();
    once("cannot reach the API server at https://127.0.0.1").await;
    cluster.api_server.restart().await;
    cluster.join("n2", "group=web").await;
    cluster.await_taints("n2", &[WEB_TAINT]).await;

    cluster.api_server.kill();
    assert!(controller.process.stop("TERM").await.success());
    assert_contains(&controller.process.tail(), "stopped");
}

#[test]
fn a_broken_kubeconfig_is_an_error_and_never_a_reason_to_look_for_another_cluster() {
    let scratch = testbed::Scratch::default();
    let output =
        testbed::command(BINARY).arg("run").env("KUBECONFIG", scratch.join("missing")).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_contains(&String::from_utf8_lossy(&output.stderr), "cannot use the kubeconfig");
}

#[tokio::test]
async fn a_node_that_refuses_writes_holds_up_no_other_is_quoted_and_heals() {
    let (cluster, _controller) = start().await;
    cluster.join_many("n", 20, "group=web").await;
    cluster.apply(
        "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: aks}, spec: {
           matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]},
           validations: [{expression: \"object.metadata.name != 'n-0'\", message: this pool is managed elsewhere}]}}
         \n---\n{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: aks},
           spec: {policyName: aks, validationActions: [Deny]}}",
    );
    let probe = async || {
        cluster.try_run("kubectl", &["label", "node", "n-0", "a=b", "--dry-run=server"], "").is_err()
    };
    eventually("the refusal", probe, |refused| *refused).await;

    cluster.declare("web", WEB).await;
    let policy =
        eventually("the others", async || cluster.policy("web").await, |policy| policy.counts() == (20, 19))
            .await;
    assert_eq!(policy.ready("reason"), "Refused");
    assert_contains(&policy.problems(), "this pool is managed elsewhere");
    let events = async || cluster.kubectl(&["get", "events", "--field-selector=type=Warning"]);
    eventually("the Event", events, |text| text.contains("this pool is managed elsewhere")).await;
    assert!(cluster.writes().iter().filter(|request| request.name == "n-0").count() < 8);
    let warnings = commands::plan_of(&cluster, "web", WEB)["warnings"].to_string();
    assert_contains(&warnings, "policy web is Refused on node n-0 now");

    cluster.kubectl(&["delete", "validatingadmissionpolicybinding", "aks"]);
    assert_eq!(cluster.await_synced("web", 20).await.problems(), "");
}

#[tokio::test]
async fn a_400_is_quoted_and_a_lost_reply_is_not_written_twice() {
    let (cluster, proxy, _controller) = start_proxied(&[]).await;
    cluster.join("n1", "group=web").await;
    proxy.fail("PATCH /api/v1/nodes", Fault::Answer(400));
    cluster.declare("web", WEB).await;
    assert_contains(&cluster.await_reason("web", "Refused").await.problems(), "an injected fault (HTTP 400)");
    proxy.fail("PATCH /api/v1/nodes", Fault::LoseReply);
    cluster.await_synced("web", 1).await;
    unwritten_for(1, &cluster).await;
    assert_eq!(cluster.node_writes(), 1);
}

#[tokio::test]
async fn a_429_pauses_every_write_for_as_long_as_it_asks() {
    let (cluster, proxy, controller) = start_proxied(&[]).await;
    tainted_node(&cluster).await;
    proxy.fail("PATCH /api/v1/nodes/n2", Fault::Answer(429));
    cluster.join("n2", "group=web").await;
    let errors = async || controller.metric("node_writes_total{result=\"error\"}").await;
    eventually("the 429", errors, |n| *n >= Some(1.0)).await;
    proxy.heal();
    cluster.join("n3", "group=web").await;
    cluster.await_synced("web", 3).await;

    // Without the pause, n2 would be tried again after 0.5 s, and n3 at once.
    let patches = proxy.arrivals(|request| request.starts_with("PATCH /api/v1/nodes"));
    let [_n1, answered_429, next, ..] = patches[..] else { panic!("{patches:?}") };
    assert!(next - answered_429 >= Duration::from_secs(2), "{patches:?}");
}

/// Both mostly wait for a watch to end, so they do that side by side.
#[tokio::test]
async fn a_broken_watch_resumes_and_a_silent_one_is_replaced() {
    tokio::join!(
        a_watch_that_cannot_reopen_for_a_moment_resumes_without_listing_again(),
        a_swallowed_watch_shows_in_a_metric_and_is_replaced_within_90_seconds(),
    );
}

async fn a_watch_that_cannot_reopen_for_a_moment_resumes_without_listing_again() {
    let (cluster, proxy, controller) = start_proxied(&[]).await;
    tainted_node(&cluster).await;
    let watches_nodes = |request: &str| request.contains("/nodes?") && request.contains("watch=true");
    let lists = || proxy.arrivals(|request| request.contains("/nodes?&limit=15")).len();
    let listed = lists();
    for (node, fault) in [("n2", Fault::Reset), ("n3", Fault::Answer(429))] {
        let opened = proxy.arrivals(watches_nodes).len();
        let reopened = async || proxy.arrivals(watches_nodes).len() - opened;
        proxy.inject(move |request| watches_nodes(request).then_some(Fault::Cut));
        eventually("the cut", reopened, |times| *times > 0).await;
        proxy.inject(move |request| watches_nodes(request).then_some(fault));
        cluster.join(node, "group=web").await;
        eventually("a failed attempt", reopened, |times| *times > 1).await;
        proxy.heal();
        cluster.await_taints(node, &[WEB_TAINT]).await;
    }
    assert_eq!(lists(), listed);
    controller.await_log("recovered: can list and watch nodes again").await;
}

#[tokio::test]
async fn a_write_that_waited_out_a_429_is_planned_again() {
    let (cluster, proxy, controller) = start_proxied(&[]).await;
    tainted_node(&cluster).await;
    proxy.fail("PATCH /api/v1/nodes", Fault::Answer(429));
    cluster.join("n2", "group=web").await;
    let errors = async || controller.metric("node_writes_total{result=\"error\"}").await;
    eventually("the 429", errors, |n| *n >= Some(1.0)).await;
    let plans = async || controller.metric("plans_total").await;
    let planned = plans().await;
    cluster.join("n3", "group=web").await;
    eventually("its plan", plans, |now| *now > planned).await;
    cluster.declare("web", &WEB.replacen('{', "{mode: Audit, ", 1)).await;
    proxy.heal();
    cluster.await_reason("web", "Audit").await;
    unwritten_for(3, &cluster).await;
    assert!(cluster.node("n3").await.taints().is_empty());
}

#[tokio::test]
async fn a_rival_is_named_and_slows_only_its_own_node() {
    let (cluster, _controller) = start().await;
    tainted_node(&cluster).await;
    for _ in 0..6 {
        cluster.taint("n1", "web=theirs:NoSchedule").await;
        cluster.await_taints("n1", &[WEB_TAINT]).await;
    }
    assert_contains(
        &cluster.await_reason("web", "Contested").await.problems(),
        "field manager by-hand keeps undoing",
    );

    // The next three repairs wait 1 s, 2 s and 4 s, and a node that joins during the last wait goes first.
    for _ in 0..2 {
        cluster.taint("n1", "web=theirs:NoSchedule").await;
        cluster.await_taints("n1", &[WEB_TAINT]).await;
    }
    cluster.taint("n1", "web=theirs:NoSchedule").await;
    cluster.join("n2", "group=web").await;
    cluster.await_taints("n2", &[WEB_TAINT]).await;
    assert_eq!(cluster.node("n1").await.taints(), ["web=theirs:NoSchedule"]);
    cluster.await_taints("n1", &[WEB_TAINT]).await;
    assert_contains(&cluster.kubectl(&["get", "events", "--field-selector=reason=Contested"]), "by-hand");
}

/// Were it to wait, pods could land meanwhile.
#[tokio::test]
async fn a_repair_does_not_wait_for_its_rivals_name() {
    let (cluster, proxy, _controller) = start_proxied(&[]).await;
    tainted_node(&cluster).await;
    proxy.inject(|request| request.contains("resourceVersionMatch=Exact").then_some(Fault::Hold));
    for _ in 0..6 {
        cluster.taint("n1", "web=theirs:NoSchedule").await;
        // Less than the deadline of the request that is held.
        let (patience, taints) = (Duration::from_secs(12), async || cluster.node("n1").await.taints());
        eventually_within(patience, "the repair", taints, |taints| *taints == [WEB_TAINT]).await;
    }
    let problems = cluster.await_reason("web", "Contested").await.problems();
    assert_contains(&problems, "another writer keeps undoing");
}

async fn a_swallowed_watch_shows_in_a_metric_and_is_replaced_within_90_seconds() {
    let (cluster, proxy, controller) = start_proxied(&[]).await;
    tainted_node(&cluster).await;
    proxy.inject(|request| {
        (request.contains("/nodes?") && request.contains("watch=true")).then_some(Fault::Hold)
    });
    cluster.join("n2", "group=web").await;
    let mut oldest = 0.0f64;
    let observe = async || {
        oldest =
            oldest.max(controller.metric("watch_last_contact_age_seconds{watch=\"nodes\"}").await.unwrap());
        cluster.node("n2").await.taints()
    };
    eventually_within(Duration::from_secs(90), "the taint", observe, |taints| *taints == [WEB_TAINT]).await;
    assert!(oldest > 44.0, "{oldest}");
    let errors = async |watch| controller.metric(&format!("watch_errors_total{{watch=\"{watch}\"}}")).await;
    assert_eq!((errors("nodes").await, errors("nodetaintpolicies").await), (Some(1.0), Some(0.0)));
}
