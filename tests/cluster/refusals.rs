//! An entry that the API server refuses holds up no other.

use serde_json::json;
use testbed::{Outcome, eventually, node_json};

use crate::*;

const SPOT: &str = "pool/spot:NoSchedule";

/// As on AKS, no taint or label of a node's pool may be taken off. Here those are the keys under `pool/`.
async fn aks_with_a_spot_node(cluster: &Cluster, labels: &str) {
    cluster.apply(
        "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: aks}, spec: {
           matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]},
           validations: [{message: it is configured on the node pool, expression: \"
             oldObject.spec.taints.all(t, !t.key.startsWith('pool/') || t in object.spec.taints) &&
             oldObject.metadata.labels.all(k, !k.startsWith('pool/') || k in object.metadata.labels)\"}]}}
         \n---\n{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: aks},
           spec: {policyName: aks, validationActions: [Deny]}}",
    );
    let mut node = node_json("n1", &format!("group=web,{labels}"));
    node["spec"]["taints"] = json!([{"key": "pool/spot", "effect": "NoSchedule"}]);
    cluster.try_register(&node).await.unwrap();
    let probe =
        async || cluster.try_run("kubectl", &["taint", "node", "n1", "pool/spot-", "--dry-run=server"], "");
    eventually("the refusal", probe, Result::is_err).await.unwrap_err();
}

#[tokio::test]
async fn a_pools_taint_that_aks_keeps_holds_up_no_other_entry_and_only_its_policy_reports_it() {
    let cluster = with_crd(Options::default()).await;
    aks_with_a_spot_node(&cluster, "pool/mode=user,legacy=a").await;
    let remover = "{nodeNames: [n1], labels: {own: a}, remove: {taints: [{key: pool/spot}], labels: [pool/mode, legacy]}}";
    cluster.declare("remover", remover).await;
    cluster.declare("second", "{nodeNames: [n1], remove: {labels: [pool/mode]}}").await;
    cluster.declare("web", WEB).await;
    cluster.declare("evicting", "{nodeNames: [n1], taints: [{key: out, effect: NoExecute}]}").await;
    let controller = controller(&cluster, &[]).await;

    assert_eq!(cluster.await_synced("web", 1).await.problems(), "");
    assert_eq!(cluster.await_synced("evicting", 1).await.problems(), "");
    let told = async || cluster.await_reason("remover", "Refused").await.problems();
    let problems = eventually("both refusals", told, |problems| problems.contains("pool/spot")).await;
    let warnings = || controller.logged("cannot keep this node in sync").len();
    let warned = warnings();
    for words in
        ["taint pool/spot:NoSchedule cannot be", "label pool/mode cannot be", "configured on the node pool"]
    {
        assert_contains(&problems, words);
    }
    assert!(!cluster.await_reason("second", "Refused").await.problems().contains("pool/spot"));
    let node = cluster.node("n1").await;
    assert_eq!(
        (node.label("own"), node.label("legacy"), node.label("pool/mode")),
        (Some("a"), None, Some("user"))
    );
    assert_eq!(
        node.record(),
        Some("v4\ntaint web=a:NoSchedule by web\ntaint out:NoExecute by evicting\nlabel own=a by remover")
    );

    cluster.taint("n1", "web:NoSchedule-").await;
    cluster.await_taints("n1", &[SPOT, "out:NoExecute", WEB_TAINT]).await;
    assert!(warned <= 2 && warnings() == warned);

    cluster.kubectl(&["delete", "validatingadmissionpolicybinding", "aks"]);
    assert_eq!(cluster.await_synced("remover", 1).await.problems(), "");
}

#[tokio::test]
async fn with_more_refused_entries_than_dry_runs_the_rest_is_still_written() {
    let cluster = with_crd(Options::default()).await;
    let keys: Vec<String> = (0..40).map(|i| format!("pool/{i}")).collect();
    aks_with_a_spot_node(&cluster, &keys.iter().map(|key| format!("{key}=a,")).collect::<String>()).await;
    cluster.declare("remover", &json!({"nodeNames": ["n1"], "remove": {"labels": keys}}).to_string()).await;
    cluster.declare("web", WEB).await;
    let _controller = controller(&cluster, &[]).await;
    cluster.await_synced("web", 1).await;
    cluster.await_reason("remover", "Refused").await;
}

#[tokio::test]
async fn an_annotation_that_does_not_fit_holds_up_no_taint() {
    let cluster = with_crd(Options::default()).await;
    cluster.join("n1", "group=web").await;
    cluster.annotate("n1", "theirs", Some(&"a".repeat(255 * 1024))).await;
    let wordy = json!({"nodeNames": ["n1"], "annotations": {"long": "a".repeat(2048), "short": "a"}});
    cluster.declare("wordy", &wordy.to_string()).await;
    cluster.declare("web", WEB).await;
    let _controller = controller(&cluster, &[]).await;
    cluster.await_synced("web", 1).await;
    assert_contains(
        &cluster.await_reason("wordy", "Refused").await.problems(),
        "annotation long cannot be changed",
    );
    assert_eq!(cluster.node("n1").await.annotation("short"), Some("a"));
}

#[tokio::test]
async fn a_lift_takes_off_what_it_can_and_names_the_rest() {
    let (cluster, _controller) = start().await;
    aks_with_a_spot_node(&cluster, "").await;
    cluster
        .declare("web", &WEB.replace("taints: [", "taints: [{key: pool/spot, effect: NoSchedule}, "))
        .await;
    cluster.await_taints("n1", &[SPOT, WEB_TAINT]).await;
    let lift = Outcome::of(cluster.command(BINARY).args(["pause", "web", "--lift", "--yes"]), b"");
    assert_eq!(lift.code, 1, "{lift}");
    assert_contains(&lift.out, "n1 is only partly done: taint pool/spot:NoSchedule cannot be changed");
    assert_contains(&lift.out, "lifted taints from 1 node");
    assert_eq!(cluster.node("n1").await.taints(), [SPOT]);
}
