//! What `plan` tells a reviewer, each time beside what Kubernetes then does.

use insta::assert_snapshot;
use serde_json::{Value, json};
use testbed::{Outcome, eventually};

use crate::{
    commands::{feed, file, run},
    *,
};

const PODS: &str = "/api/v1/namespaces/default/pods";
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

#[tokio::test]
async fn a_preview_names_what_a_change_does_to_policies_and_workloads() {
    let cluster = with_crd(Options { workloads: true, ..Options::default() }).await;
    let _controller = controller(&cluster, &[]).await;
    a_deleted_file_shows_with_prune_and_is_named_without(&cluster).await;
    a_changed_value_strands_a_workload_and_a_label_deletes_a_daemon_sets_pod(&cluster).await;
    the_pods_that_no_eviction_can_move_are_named_and_so_are_the_finished_ones(&cluster).await;
}

fn plan(cluster: &Cluster, flags: &str, policies: &[(&str, &str)]) -> Outcome {
    feed(cluster, format!("plan -f - {flags}").trim_end(), &file(policies))
}

/// The exit status for each of evictions, budgets, held and warnings.
fn verdicts(cluster: &Cluster, policies: &[(&str, &str)]) -> [i32; 4] {
    ["evictions", "budgets", "held", "warnings"]
        .map(|risk| plan(cluster, &format!("--fail-on {risk}"), policies).code)
}

async fn a_deleted_file_shows_with_prune_and_is_named_without(cluster: &Cluster) {
    for name in ["web-9", "web-10"] {
        cluster.join(name, "group=web").await;
    }
    let (old, theirs) =
        ("{nodeNames: [web-9], labels: {old: a}}", "{nodeNames: [web-10], labels: {theirs: a}}");
    for (name, spec, nodes) in [("web", WEB, 2), ("old", old, 1), ("theirs", theirs, 1)] {
        cluster.declare(name, spec).await;
        cluster.await_synced(name, nodes).await;
    }
    cluster.kubectl(&["label", "ntp", "web", "old", "repo=ours"]);

    let retained = WEB.replacen('{', "{deletionPolicy: Retain, ", 1);
    let scaled_to_zero =
        "{nodeSelector: {matchLabels: {group: gpu}}, taints: [{key: gpu, effect: NoSchedule}]}";
    let misspelt = "{nodeNames: [web-9, wbe-10, 'web-*', 'db-*'], annotations: {note: a}}";
    let texts = [
        plan(cluster, "", &[("web", WEB)]),
        plan(cluster, "--prune", &[("web", WEB)]),
        plan(cluster, "--prune -l repo=ours -o markdown", &[("web", &retained), ("gpu", scaled_to_zero)]),
        plan(cluster, "--prune -l repo=none", &[("names", misspelt)]),
    ];
    assert_snapshot!("pruning", texts.map(|it| it.to_string()).join("\n"));
    assert_eq!(plan(cluster, "--prune -l repo==(", &[("web", WEB)]).code, 2);
    assert_eq!(plan(cluster, "--prune --fail-on evictions,budgets,held,warnings", &[("web", WEB)]).code, 0);

    // The pull request that deletes the last file.
    let emptied = feed(cluster, "plan -f - --prune -l repo=ours -o json", "").json();
    assert_eq!(emptied["policies"]["deleted"], json!(["old", "web"]));
    assert_eq!(emptied["groups"].as_array().unwrap().len(), 2);
    cluster.kubectl(&["delete", "ntp", "--all"]);
    assert_eq!(run(cluster, "status --wait").code, 0);
}

async fn a_changed_value_strands_a_workload_and_a_label_deletes_a_daemon_sets_pod(cluster: &Cluster) {
    let spec = |value: &str, effect: &str, logs: &str| {
        format!(
            "{{nodeSelector: {{matchLabels: {{group: web}}}}, taints: [{{key: web, value: {value}, effect: {effect}}}], \
             labels: {{logs: {logs}}}}}"
        )
    };
    cluster.join("other", "group=other").await;
    cluster.declare("web", &spec("a", "NoSchedule", "agent")).await;
    cluster.await_synced("web", 2).await;
    let tolerations = "tolerations: [{key: web, value: a}], terminationGracePeriodSeconds: 0";
    cluster.deployment("shop", 3, &format!("{{nodeSelector: {{group: web}}, {tolerations}}}")).await;
    cluster.deployment("asleep", 0, &format!("{{nodeSelector: {{group: web}}, {tolerations}}}")).await;
    cluster.deployment("never-fitted", 0, "{nodeSelector: {group: none}}").await;
    cluster.apply(
        "{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly}, spec: {schedule: '@yearly', suspend: true,
          jobTemplate: {spec: {template: {spec: {restartPolicy: Never, nodeSelector: {logs: agent},
          tolerations: [{operator: Exists}], containers: [{name: a, image: a}]}}}}}}",
    );
    cluster.deployment("anywhere", 1, &format!("{{{tolerations}}}")).await;
    let agent =
        "{nodeSelector: {logs: agent}, tolerations: [{operator: Exists}], terminationGracePeriodSeconds: 0}";
    cluster.daemon_set("default", "logs", agent).await;
    eventually("the pods", async || cluster.placed_pods().await, |placed| *placed == 6).await;

    let edited = spec("b", "NoSchedule", "none");
    assert_snapshot!("workloads", plan(cluster, "", &[("web", &edited)]));
    assert_eq!(verdicts(cluster, &[("web", &edited)]), [1, 0, 0, 1]);
    let only_the_value = spec("b", "NoSchedule", "agent");
    assert_eq!(plan(cluster, "--fail-on evictions", &[("web", &only_the_value)]).code, 0);
    assert_contains(
        &plan(cluster, "--fail-on unfit -o markdown", &[("web", &only_the_value)]).out,
        "It fails on: unfit.**",
    );
    let evicting = plan(cluster, "", &[("web", &spec("b", "NoExecute", "agent"))]);
    assert_contains(&evicting.out, "\n- Deployment default/shop: 3 pods on ");

    cluster.pod("by-label", "{nodeName: web-9, nodeSelector: {logs: agent}}").await;
    cluster
        .patch(&format!("{PODS}/by-label"), &json!({"metadata": {"finalizers": ["example.com/stay"]}}))
        .await;
    cluster.delete(&format!("{PODS}/by-label")).await;
    cluster.declare("web", &edited).await;
    eventually("the agent's pods to go", async || cluster.placed_pods().await, |placed| *placed == 4).await;
    let deselected = "has label logs=none, from policy web, but its nodeSelector needs logs=agent";
    assert_contains(&run(cluster, "explain pod/by-label").out, deselected);
    cluster.kubectl(&["scale", "deployment/shop", "--replicas=5"]);
    let pending = async || run(cluster, "explain pods").out;
    let cause = "2 Pending pods, each with this cause: it does not tolerate web=b:NoSchedule, from policy web\n  Deployment default/shop: 2 pods";
    eventually("the Pending pods", pending, |text| text.starts_with(cause)).await;
    cluster.kubectl(&["delete", "deployments,daemonsets,cronjobs", "--all"]);
}

async fn the_pods_that_no_eviction_can_move_are_named_and_so_are_the_finished_ones(cluster: &Cluster) {
    cluster.join("busy", "").await;
    let pods =
        [("twice", "both"), ("unready", "short"), ("unstarted", "short"), ("spare", "met"), ("done", "none")];
    for (name, app) in pods.into_iter().chain([("healthy", "met")]) {
        cluster.pod(name, if name == "healthy" { "nodeName: other" } else { "nodeName: busy" }).await;
        cluster.patch(&format!("{PODS}/{name}"), &json!({"metadata": {"labels": {"app": app}}})).await;
    }
    for (name, is_ready) in [("twice", true), ("unready", false), ("spare", false), ("healthy", true)] {
        cluster.set_ready("default", name, is_ready).await;
    }
    cluster.patch(&format!("{PODS}/done/status"), &json!({"status": {"phase": "Succeeded"}})).await;
    for (name, app, needed) in
        [("both-1", "both", 0), ("both-2", "both", 0), ("short", "short", 1), ("met", "met", 1)]
    {
        let spec = json!({"minAvailable": needed, "selector": {"matchLabels": {"app": app}}});
        cluster.create(BUDGETS, &json!({"metadata": {"name": name}, "spec": spec})).await;
    }
    let is_counted = |budget: &Value| budget["status"]["expectedPods"].as_i64() > Some(0);
    eventually("the budgets", async || cluster.list(BUDGETS).await, |all| all.iter().all(is_counted)).await;

    let drain = "{nodeNames: [busy], taints: [{key: k, effect: NoExecute}]}".to_owned();
    let at_once = &drain.replacen('{', "{rollout: {strategy: Immediate}, ", 1);
    assert_snapshot!("budgets", plan(cluster, "", &[("busy", &drain)]));
    assert_eq!(verdicts(cluster, &[("busy", &drain)]), [1, 1, 0, 1]);
    assert_eq!(verdicts(cluster, &[("busy", at_once)]), [1, 0, 0, 1]);
    for (name, refusal) in [
        ("twice", Some("more than one PodDisruptionBudget")),
        ("unready", Some("would violate the pod's disruption budget")),
        ("unstarted", None),
        ("spare", None),
    ] {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let args = ["create", "--raw", &format!("{PODS}/{name}/eviction?dryRun=All"), "-f", "-"];
        match (cluster.try_run("kubectl", &args, &eviction.to_string()), refusal) {
            (Ok(_), None) => {}
            (Err(answer), Some(refusal)) => assert_contains(&answer, refusal),
            (answer, _) => panic!("{name}: {answer:?}"),
        }
    }
    a_hold_is_not_judged_without_the_settings(cluster, &drain);
    a_pause_ends_with_the_file_that_it_came_from(cluster, at_once).await;

    cluster.declare("busy", at_once).await;
    cluster.await_pod("done", "Gone").await;
    let explained = async || run(cluster, "explain pod/twice");
    let gone =
        eventually("the eviction's Event", explained, |it| it.out.contains("is gone: a NoExecute")).await;
    assert_eq!(gone.code, 1);
}

fn a_hold_is_not_judged_without_the_settings(cluster: &Cluster, spec: &str) {
    for namespace in ["--namespace=kube-public", "--namespace=kube-system"] {
        cluster.kubectl(&["create", "configmap", "taintkeeper-ledger", namespace]);
    }
    assert_eq!(plan(cluster, "--fail-on held", &[("busy", spec)]).code, 2);
    cluster.kubectl(&["delete", "configmap", "taintkeeper-ledger", "--namespace=kube-public"]);
}

async fn a_pause_ends_with_the_file_that_it_came_from(cluster: &Cluster, spec: &str) {
    let mut paused = testbed::policy_json("busy", spec);
    paused["metadata"]["annotations"] = json!({PAUSED: "true"});
    cluster.apply(&paused.to_string());
    let resumed = plan(cluster, "--fail-on evictions", &[("busy", spec)]);
    assert!(resumed.code == 1 && resumed.out.contains("Policies to change: busy"), "{resumed}");

    cluster.kubectl(&["annotate", "ntp", "busy", "--overwrite", &format!("{PAUSED}=yes")]);
    assert_eq!(plan(cluster, "--fail-on evictions", &[("busy", spec)]).code, 0);
    cluster.delete_policy("busy").await;
}
