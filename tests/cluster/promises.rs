//! What a drain promises with no settings at all, with the real scheduler, taint manager and disruption controller.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testbed::{EvictionWebhook, SEAL, eventually, is_ready, policy_json, stays};

use crate::{
    commands::{feed, plan_of},
    drain::with_workloads,
    *,
};

const PODS: &str = "/api/v1/namespaces/default/pods";
const QUICK: Duration = Duration::from_millis(200);
const PLAIN: &str = "{nodeNames: ['old-*'], taints: [{key: k, effect: NoExecute}]}";
const WAITING: &str = "k:PreferNoSchedule";
const REAL: &str = "k:NoExecute";
const ON_OLD: &str = "affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: \
                      [{weight: 100, preference: {matchExpressions: [{key: first, operator: Exists}]}}]}}";

fn with_rollout(settings: &str) -> String {
    PLAIN.replacen('{', &format!("{{rollout: {{strategy: Drain, {settings}}}, "), 1)
}

/// Joins a node, and waits until pods can be placed on it.
async fn add_node(cluster: &Cluster, name: &str, labels: &str) {
    cluster.join(name, &format!("kubernetes.io/hostname={name},{labels}")).await;
    cluster.await_node(name, "no taint", |node| node.0["spec"]["taints"].is_null()).await;
}

/// The chart's own rights must be enough for all that a drain reads.
async fn with_least_rights(nodes: &[&str]) -> (SharedCluster, testbed::Replica) {
    let cluster = with_chart(WORKLOADS, &["admission.mode=off", "replicas=0"]).await;
    for node in nodes {
        add_node(&cluster, node, "").await;
    }
    let replica = cluster.replica(BINARY, &[]).await;
    (cluster, replica)
}

async fn pods_of(cluster: &Cluster, app: &str) -> Vec<Value> {
    cluster.list(&format!("{PODS}?labelSelector=app%3D{app}")).await
}

async fn ready_pods(cluster: &Cluster) -> usize {
    cluster.list(PODS).await.iter().filter(|pod| is_ready(pod)).count()
}

fn evicted(controller: &Controller) -> Vec<String> {
    let app = |line: &String| line.split("default/").nth(1).unwrap().split('-').next().unwrap().to_owned();
    controller.logged("evicted pod").iter().map(app).collect()
}

/// How `plan` says that each pod would go.
fn hows(plan: &Value) -> Vec<&str> {
    plan["evictions"].as_array().unwrap().iter().map(|it| it["how"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_stateful_set_keeps_its_budget_although_the_change_is_small() {
    let cluster = with_workloads(3, 0).await;
    let apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
                 [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}]}}";
    let story = async {
        cluster.stateful_set("db", 3, apart).await;
        cluster.kubectl(&["create", "poddisruptionbudget", "db", "--selector=app=db", "--min-available=2"]);
        cluster.await_ready_pods(3).await;
        for i in 0..31 {
            cluster.join(&format!("new-{i}"), &format!("kubernetes.io/hostname=new-{i}")).await;
        }
        let foreseen = plan_of(&cluster, "p", PLAIN);
        assert_eq!((hows(&foreseen), &foreseen["brokenBudgets"]), (vec!["drain"; 3], &json!([])));

        let _controller = controller(&cluster, &[]).await;
        let drain = async {
            cluster.declare("p", PLAIN).await;
            cluster.await_synced("p", 3).await;
            cluster.await_ready_pods(3).await;
        };
        assert_eq!(cluster.fewest_ready("db", drain).await, 2);
        let notes = async || cluster.policy("p").await.0["status"]["drainedWorkloads"].take();
        eventually("the note to go", notes, Value::is_null).await;
    };
    cluster.with_kubelets(QUICK, story).await;
}

#[tokio::test]
async fn a_workload_without_a_budget_loses_a_quarter_at_a_time_over_a_restart_and_unready_pods_hold_nothing_up()
 {
    let cluster = with_workloads(1, 0).await;
    cluster.deployment("web", 4, "{}").await;
    cluster.deployment("half", 2, "{}").await;
    cluster.with_kubelets(Duration::ZERO, cluster.await_ready_pods(6)).await;
    let unready = pods_of(&cluster, "half").await[0]["metadata"]["name"].take();
    cluster.set_ready("default", unready.as_str().unwrap(), false).await;
    add_node(&cluster, "new-0", "").await;
    assert_eq!(hows(&plan_of(&cluster, "p", PLAIN)), ["drain"; 6]);

    let story = async {
        let first = controller(&cluster, &[]).await;
        cluster.declare("p", PLAIN).await;
        eventually("the first round", async || evicted(&first), |apps| apps == &["half", "web", "half"])
            .await;
        drop(first);
        let _second = controller(&cluster, &[]).await;
        cluster.await_synced("p", 1).await;
    };
    assert_eq!(cluster.fewest_ready("web", cluster.with_kubelets(Duration::from_secs(3), story)).await, 3);
}

#[tokio::test]
async fn no_pod_is_evicted_that_no_node_would_take_while_the_other_nodes_go_on() {
    let (cluster, replica) = with_least_rights(&["old-gpu", "old-disk", "old-edited", "old-plain"]).await;
    let gpus = |count: &str| json!({"capacity": {"nvidia.com/gpu": count}, "allocatable": {"nvidia.com/gpu": count}});
    cluster.patch_status("old-gpu", &gpus("2")).await;
    cluster.label("old-disk", "rack", Some("a")).await;
    cluster.apply(
        "{apiVersion: v1, kind: PersistentVolume, metadata: {name: data}, spec: {capacity: {storage: 1Gi}, \
         accessModes: [ReadWriteOnce], local: {path: /data}, nodeAffinity: {required: {nodeSelectorTerms: \
         [{matchExpressions: [{key: rack, operator: In, values: [a]}]}]}}}}\n---\n\
         {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {volumeName: data, \
         accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}",
    );
    let story = async {
        cluster.deployment("train", 1, "resources: {limits: {nvidia.com/gpu: 2}}").await;
        cluster
            .deployment("store", 1, "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]")
            .await;
        for (app, node) in [("edited", "old-edited"), ("plain", "old-plain")] {
            cluster.label(node, app, Some("yes")).await;
            cluster.deployment(app, 1, &format!("nodeSelector: {{{app}: 'yes'}}")).await;
        }
        cluster.await_ready_pods(4).await;
        add_node(&cluster, "new-0", "edited=yes,plain=yes").await;
        cluster.patch_status("new-0", &gpus("1")).await;
        // The running pod would fit the new node, but the one that replaces it will not.
        let template = json!({"spec": {"template": {"spec": {"nodeSelector": {"tier": "gold"}}}}});
        cluster.patch("/apis/apps/v1/namespaces/default/deployments/edited", &template).await;

        let foreseen =
            feed(&cluster, "plan -f - -o json --fail-on unfit", &policy_json("p", PLAIN).to_string());
        assert_eq!((foreseen.code, foreseen.json()["unfitWorkloads"].as_array().unwrap().len()), (1, 3));
        cluster.declare("p", PLAIN).await;
        let is_stalled =
            |it: &testbed::PolicyView| it.counts() == (4, 1) && it.problems().lines().count() == 3;
        let policy = eventually("the stall", async || cluster.policy("p").await, is_stalled).await;
        assert_eq!((policy.ready("reason"), policy.condition("Stalled").is_some()), ("WouldStrand", true));
        for cause in [
            "Deployment default/train (node new-0 comes closest, but it needs 2 of nvidia.com/gpu)",
            "Deployment default/store (node new-0 comes closest, but its claim data needs rack In (a))",
            "Deployment default/edited (node new-0 comes closest, but its nodeSelector needs tier=gold)",
        ] {
            assert_contains(&policy.problems(), cause);
            assert_contains(&foreseen.json()["warnings"].to_string(), cause);
        }
        let pod = pods_of(&cluster, "train").await[0]["metadata"]["name"].take();
        let explained = commands::run(&cluster, &format!("explain pod/{}", pod.as_str().unwrap())).out;
        assert_contains(
            &explained,
            "no node would take Deployment default/train (node new-0 comes closest, but it needs 2 of",
        );
        assert_eq!(
            (evicted(&replica), cluster.node("old-gpu").await.taints()),
            (vec!["plain".into()], vec![WAITING.into()])
        );
        assert_eq!(replica.metric(r#"policy_stalled{policy="p",reason="WouldStrand"}"#).await, Some(1.0));

        cluster.patch_status("new-0", &gpus("2")).await;
        cluster.await_taints("old-gpu", &[REAL]).await;
        cluster.declare("p", &with_rollout("waitForReplacements: false")).await;
        cluster.await_synced("p", 4).await;
    };
    cluster.with_kubelets(QUICK, story).await;
}

#[tokio::test]
async fn of_five_single_replica_workloads_one_waits_and_four_run_when_the_other_nodes_are_full() {
    let cluster = with_workloads(1, 0).await;
    let story = async {
        for app in ["a", "b", "c", "d", "e"] {
            cluster.deployment(app, 1, "resources: {requests: {cpu: '1'}}").await;
        }
        cluster.await_ready_pods(5).await;
        add_node(&cluster, "new-0", "").await;
        cluster.patch_status("new-0", &json!({"allocatable": {"cpu": "0"}})).await;
        let foreseen = feed(&cluster, "plan -f -", &policy_json("p", PLAIN).to_string());
        assert_contains(&foreseen.out, "Free CPU and memory are not judged.");

        let _controller = controller(&cluster, &[]).await;
        let drain = async {
            cluster.declare("p", PLAIN).await;
            let policy = cluster.await_reason("p", "ReplacementPending").await;
            assert_contains(policy.ready("message"), "Insufficient cpu");
            // A deploy gives the workload another ReplicaSet, which must not pass for a fresh start.
            cluster.redeploy("a").await;
            stays(2, "the Ready pods", async || ready_pods(&cluster).await).await;
            assert_eq!(cluster.policy("p").await.0["status"]["rollout"]["remainingPods"], 4);
            cluster.patch_status("new-0", &json!({"allocatable": {"cpu": "8"}})).await;
            cluster.await_synced("p", 1).await;
        };
        assert_eq!(cluster.fewest_ready("", drain).await, 4);
    };
    cluster.with_kubelets(QUICK, story).await;
}

#[tokio::test]
async fn a_replacement_that_waits_only_for_the_closed_node_does_not_deadlock_a_change_of_the_pools_own_taint()
{
    let cluster = with_workloads(1, 0).await;
    let _controller = controller(&cluster, &[]).await;
    let pool = |value| PLAIN.replace("key: k", &format!("key: k, value: {value}"));
    cluster.declare("p", &pool("before")).await;
    cluster.await_synced("p", 1).await;
    let story = async {
        for app in ["a", "b"] {
            cluster.deployment(app, 1, "tolerations: [{key: k, value: before}]").await;
        }
        cluster.await_ready_pods(2).await;
        for app in ["a", "b"] {
            let template =
                json!({"spec": {"template": {"spec": {"tolerations": [{"key": "k", "value": "after"}]}}}});
            cluster.patch(&format!("/apis/apps/v1/namespaces/default/deployments/{app}"), &template).await;
        }
        cluster.declare("p", &pool("after")).await;
        cluster.await_synced("p", 1).await;
        cluster.await_ready_pods(2).await;
    };
    cluster.with_kubelets(QUICK, story).await;
}

#[tokio::test]
async fn a_pod_is_drained_although_another_deployment_has_taken_the_name_of_its_own() {
    let cluster = with_workloads(1, 0).await;
    let story = async {
        cluster.deployment("web", 1, "{}").await;
        cluster.await_ready_pods(1).await;
        cluster.kubectl(&["delete", "deployment", "web", "--cascade=orphan"]);
        cluster.apply(
            "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 0, selector: {matchLabels: \
             {app: new}}, template: {metadata: {labels: {app: new}}, spec: {containers: [{name: app, image: app}]}}}}",
        );
        add_node(&cluster, "new-0", "").await;
        let _controller = controller(&cluster, &[]).await;
        cluster.declare("p", PLAIN).await;
        cluster.await_synced("p", 1).await;
        cluster.await_ready_pods(1).await;
    };
    cluster.with_kubelets(QUICK, story).await;
}

#[tokio::test]
async fn waiting_does_not_trust_a_status_from_before_a_node_was_relabelled() {
    let cluster = with_workloads(1, 0).await;
    let controller = controller(&cluster, &[]).await;
    cluster
        .declare("p", "{nodeSelector: {matchLabels: {a: b}}, taints: [{key: k, effect: NoExecute}]}")
        .await;
    cluster.await_reason("p", "NoNodesSelected").await;
    drop(controller);
    cluster.label("old-0", "a", Some("b")).await;
    let waited = feed(&cluster, "status --wait --timeout 1s", "");
    assert!(waited.code == 1 && waited.err.contains("1 node still to change\ngave up waiting"), "{waited}");
}

#[tokio::test]
async fn a_daemon_set_that_would_have_no_node_is_stranded_and_one_that_has_others_is_not() {
    let (cluster, _replica) = with_least_rights(&["old-0", "old-1", "new-0"]).await;
    cluster.label("old-0", "gpu", Some("yes")).await;
    let story = async {
        cluster.daemon_set("default", "plugin", "nodeSelector: {gpu: 'yes'}").await;
        cluster.daemon_set("default", "logs", "{}").await;
        cluster.await_ready_pods(4).await;
        assert_eq!(
            plan_of(&cluster, "p", PLAIN)["unfitWorkloads"][0]["workload"],
            "DaemonSet default/plugin"
        );
        cluster.declare("p", PLAIN).await;
        assert_contains(
            cluster.await_reason("p", "WouldStrand").await.ready("message"),
            "DaemonSet default/plugin",
        );
        cluster.await_nodes_with(REAL, &["old-1"]).await;
        cluster
            .daemon_set("default", "plugin", "{nodeSelector: {gpu: 'yes'}, tolerations: [{key: k}]}")
            .await;
        cluster.await_synced("p", 2).await;
    };
    cluster.with_kubelets(QUICK, story).await;
}

#[tokio::test]
async fn jobs_may_finish_and_marked_pods_stay_for_as_long_as_they_ask() {
    let (cluster, replica) = with_least_rights(&["old-job", "old-marked"]).await;
    let story = async {
        for (node, label) in [("old-job", "first"), ("old-marked", "second")] {
            cluster.label(node, label, Some("yes")).await;
        }
        cluster.job("batch", "nodeSelector: {first: 'yes'}").await;
        cluster.deployment("beside", 1, "nodeSelector: {first: 'yes'}").await;
        cluster.deployment("marked", 1, "nodeSelector: {second: 'yes'}").await;
        cluster.await_ready_pods(3).await;
        let mark = |value: &str| {
            let annotation = format!("karpenter.sh/do-not-disrupt={value}");
            cluster.kubectl(&["annotate", "pods", "--overwrite", "-l=app=marked", &annotation]);
        };
        mark("1h");
        add_node(&cluster, "new-0", "first=yes,second=yes").await;
        let foreseen = feed(&cluster, "plan -f -", &policy_json("p", PLAIN).to_string()).out;
        assert_contains(&foreseen, "It waits for Jobs on 1 node, for up to 1h in all.");
        assert_contains(&foreseen, "would not drain node old-marked");

        cluster.declare("p", PLAIN).await;
        eventually("the other pod to go", async || evicted(&replica), |apps| apps == &["beside"]).await;
        let closed = Instant::now();
        assert_contains(
            &cluster.await_reason("p", "EvictionRefused").await.problems(),
            "karpenter.sh/do-not-disrupt",
        );
        stays(2, "the evictions", async || evicted(&replica)).await;
        assert_eq!(cluster.node("old-job").await.taints(), [WAITING, SEAL]);

        // The wait counts from when the node was closed, and not from this edit.
        let wait = closed.elapsed().as_secs() + 4;
        cluster.declare("p", &with_rollout(&format!("waitForJobs: {wait}s"))).await;
        stays(1, "the evictions", async || evicted(&replica)).await;
        cluster.await_taints("old-job", &[REAL]).await;
        assert_eq!(evicted(&replica), ["beside", "batch"]);
        mark("1s");
        cluster.await_synced("p", 2).await;
    };
    cluster.with_kubelets(QUICK, story).await;
}

#[tokio::test]
async fn a_dead_node_blocks_nothing_and_one_that_only_falters_or_is_cut_off_is_passed_over() {
    let cluster = with_workloads(1, 0).await;
    let is_unready_for = async |node: &str, minutes: i64| {
        let since = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(minutes);
        let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": format!("{since:.0}")});
        cluster.patch_status(node, &json!({"conditions": [ready]})).await;
    };
    let story = async {
        cluster.deployment("alive", 1, "{}").await;
        cluster.await_ready_pods(1).await;
        // No other node would take these pods, and one of them asks to stay.
        let cut_off = "topology.kubernetes.io/zone=far";
        for (node, labels) in
            [("dead-0", ""), ("dead-1", ""), ("dead-2", cut_off), ("dead-3", cut_off), ("dead-4", cut_off)]
        {
            add_node(&cluster, node, labels).await;
            let pod = format!(
                "{{nodeSelector: {{kubernetes.io/hostname: {node}}}, terminationGracePeriodSeconds: 2}}"
            );
            cluster.deployment(&node.replace('-', ""), 2, &pod).await;
        }
        cluster.await_ready_pods(11).await;
        cluster.kubectl(&["annotate", "pods", "-l=app=dead0", "karpenter.sh/do-not-disrupt=true"]);
        add_node(&cluster, "new-0", "").await;
        for (node, minutes) in [("dead-0", 6), ("dead-1", 1), ("dead-2", 6), ("dead-3", 6), ("dead-4", 6)] {
            is_unready_for(node, minutes).await;
        }
        let all = with_rollout("maxUnavailable: 1").replace("'old-*'", "'old-*', 'dead-*'");
        let foreseen = &plan_of(&cluster, "p", &all)["drains"][0];
        assert_eq!(
            (&foreseen["deadNodes"], &foreseen["passedOverNodes"][0]),
            (&json!(["dead-0"]), &json!("dead-1"))
        );

        let controller = controller(&cluster, &[]).await;
        cluster.declare("p", &all).await;
        cluster.await_nodes_with(REAL, &["dead-0", "old-0"]).await;
        let stuck = pods_of(&cluster, "dead0").await;
        assert_eq!(stuck.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string()).count(), 2);
        assert_contains(
            &cluster.await_reason("p", "EvictionRefused").await.problems(),
            "dead-2 EvictionRefused: most nodes of its zone",
        );
        assert_eq!(evicted(&controller).len(), 3);

        cluster.kubectl(&["delete", "nodes", "dead-2", "dead-3", "dead-4"]);
        is_unready_for("dead-1", 5).await;
        cluster.await_synced("p", 3).await;
    };
    cluster.with_kubelets(QUICK, story).await;
}

#[tokio::test]
async fn a_webhook_gets_its_real_request_once_the_nodes_that_can_finish_have() {
    let cluster = with_workloads(1, 0).await;
    let webhook = EvictionWebhook::start(&cluster, "broker").await;
    let story = async {
        cluster.stateful_set("broker", 1, "{}").await;
        cluster.deployment("beside", 1, "{}").await;
        cluster.await_ready_pods(2).await;
        add_node(&cluster, "old-1", "first=yes").await;
        cluster.deployment("free", 1, ON_OLD).await;
        cluster.await_ready_pods(3).await;
        add_node(&cluster, "new-0", "").await;
        let controller = controller(&cluster, &[]).await;
        cluster.declare("p", PLAIN).await;

        eventually("a real request", async || webhook.asked_for(), |pods| pods.contains(&"broker-0".into()))
            .await;
        assert_eq!(
            (cluster.nodes_with(REAL).await, cluster.nodes_with(SEAL).await),
            (vec!["old-1".into()], vec!["old-0".into()])
        );
        assert_contains(
            &cluster.await_reason("p", "EvictionRefused").await.problems(),
            "its operator will move it",
        );
        stays(2, "the evictions", async || evicted(&controller)).await;
        assert_eq!(evicted(&controller), ["free"]);

        cluster.delete(&format!("{PODS}/broker-0")).await;
        cluster.await_synced("p", 2).await;
        cluster.await_pod("broker-0", "new-0").await;
    };
    cluster.with_kubelets(QUICK, story).await;
}

/// With no kubelets an evicted pod stays, so its node keeps the one place.
#[tokio::test]
async fn repairs_and_checks_close_their_nodes_at_once_and_are_drained_in_turn_and_never_held() {
    let cluster = with_workloads(7, 0).await;
    let controller = controller(&cluster, &[]).await;
    let sick = "conditionalTaints: [{key: sick, effect: NoExecute, after: 0s, maxNodes: 1, when: {nodeCondition: {type: Sick, status: 'True'}}}]";
    cluster.declare("p", &PLAIN.replacen('{', &format!("{{{sick}, "), 1)).await;
    cluster.await_synced("p", 7).await;
    cluster.pause_policy("p", true).await;
    cluster.await_reason("p", "Paused").await;
    for node in (0..6).map(|i| format!("old-{i}")) {
        cluster.taint(&node, "k:NoExecute-").await;
        drain::add_pod(&cluster, &format!("on{node}"), &node).await;
    }
    let tolerant = json!({"nodeName": "old-6", "tolerations": [{"key": "k"}], "containers": [{"name": "a", "image": "a"}]});
    cluster.create(PODS, &json!({"metadata": {"name": "tolerant"}, "spec": tolerant})).await;
    cluster.transition("old-6", "Sick", "True").await;
    cluster.pause_policy("p", false).await;

    eventually("every seal", async || cluster.nodes_with(SEAL).await.len(), |nodes| *nodes == 7).await;
    eventually("an eviction", async || evicted(&controller).len(), |pods| *pods == 1).await;
    stays(1, "the evictions", async || evicted(&controller)).await;
    cluster.with_kubelets(Duration::ZERO, cluster.await_synced("p", 7)).await;
    assert_eq!(evicted(&controller).len(), 7);
}

#[tokio::test]
async fn without_the_right_to_list_pods_a_no_execute_is_held_and_names_both_ways_on() {
    let cluster =
        with_chart(WORKLOADS, &["admission.mode=off", "replicas=0", "rollouts.enabled=false"]).await;
    cluster.join("old-0", "").await;
    cluster.pod("bare", "nodeName: old-0").await;
    let _replica = cluster.replica(BINARY, &[]).await;
    let foreseen = plan_of(&cluster, "p", PLAIN);
    cluster.declare("p", PLAIN).await;
    let policy = cluster.await_reason("p", "RolloutRequired").await;
    for way_on in ["rollouts.enabled=true", "rollout: {strategy: Immediate}"] {
        assert_contains(policy.ready("message"), way_on);
    }
    assert_eq!(foreseen["held"][0]["message"], policy.ready("message"));
    cluster.declare("p", &PLAIN.replacen('{', "{rollout: {strategy: Immediate}, ", 1)).await;
    cluster.await_pod("bare", "Gone").await;
}
