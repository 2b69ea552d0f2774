//! What the chart's ValidatingAdmissionPolicies stop, and what they let through.

use serde_json::{Value, json};
use testbed::{eventually, node_json};

use crate::*;

fn annotated(name: &str, key: &str, value: &str) -> Value {
    let mut node = node_json(name, "");
    node["metadata"]["annotations"][key] = json!(value);
    node
}

/// Waits until the API server enforces the guard against kubelets.
pub async fn await_kubelet_guard(cluster: &Cluster) {
    let paused = annotated("probe", PAUSED, "true");
    eventually("the guard", async || cluster.rehearse(&paused).await.is_err(), |refused| *refused).await;
}

#[tokio::test]
async fn a_kubelet_cannot_forge_the_record_or_pause_itself_and_can_do_all_else() {
    let cluster = with_chart(Options::default(), &["admission.mode=off"]).await;
    await_kubelet_guard(&cluster).await;
    let _replica = cluster.replica(BINARY, &[]).await;
    tainted_node(&cluster).await;
    cluster.join("bare", "").await;
    cluster.join("paused", "").await;
    cluster.annotate("paused", PAUSED, Some("true")).await;

    for subresource in ["", "/status"] {
        let change = async |node: &str, metadata: Value| {
            let path = format!("/api/v1/nodes/{node}{subresource}");
            cluster
                .send(Some(node), "PATCH", &path, &json!({"metadata": metadata}))
                .await
                .map_err(|error| error.to_string())
        };
        for (node, annotations) in [
            ("n1", json!({RECORD: "v1\ntaint admin:NoSchedule by web"})),
            ("n1", json!({RECORD: null})),
            ("n1", Value::Null),
            ("n1", json!({PAUSED: "true"})),
            ("bare", json!({RECORD: "v1\ntaint admin:NoSchedule by web"})),
            ("paused", json!({PAUSED: null})),
        ] {
            assert_contains(
                &change(node, json!({"annotations": annotations})).await.unwrap_err(),
                "a kubelet may not",
            );
        }
        for node in ["n1", "bare", "paused"] {
            change(node, json!({"annotations": {"csi.volume.kubernetes.io/nodeid": subresource}, "labels": {"a": "b"}})).await.unwrap();
            cluster.report(node, "Ready", "True").await;
            change(node, json!({"annotations": {"csi.volume.kubernetes.io/nodeid": null}})).await.unwrap();
        }
    }

    for record in [
        "v1\nlabel kubernetes.io/role=x by web was \"master\"",
        "v1\ntaint a:NoSchedule by web was \"b\"",
        "v1\ntaint a:NoSchedule by web\nannotation a=\"b\" by web",
        "v2\ntaint a:NoSchedule by web",
        "nonsense",
    ] {
        let refusal = cluster.rehearse(&annotated("new", RECORD, record)).await.unwrap_err();
        assert_contains(&refusal.to_string(), "a kubelet may not register");
    }
    let admissions = "v1\ntaint a.b/c_d=E-f:NoExecute by web.x(retain)\nstartup g:NoSchedule by web";
    cluster.rehearse(&annotated("new", RECORD, admissions)).await.unwrap();
    cluster
        .rehearse(&annotated("new", "volumes.kubernetes.io/controller-managed-attach-detach", "true"))
        .await
        .unwrap();
}

#[tokio::test]
async fn the_controller_may_change_only_the_ca_bundle_of_its_webhook() {
    let cluster = with_chart(Options::default(), &["admission.mode=webhook"]).await;
    let kubeconfig = format!("--kubeconfig={}", cluster.chart_kubeconfig().display());
    let change = |op: &str, path: &str, value: Value| {
        let patch = format!("--patch={}", json!([{"op": op, "path": path, "value": value}]));
        let args = [
            &kubeconfig,
            "patch",
            "mutatingwebhookconfiguration/taintkeeper-webhook",
            "--dry-run=server",
            "--type=json",
            &patch,
        ];
        cluster.try_run("kubectl", &args, "")
    };
    let widen = async || change("add", "/webhooks/0/rules/0/resources/-", json!("secrets"));
    assert_contains(&eventually("the guard", widen, Result::is_err).await.unwrap_err(), "only the caBundle");

    let second = json!({"name": "a.b.c", "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1"}});
    for (op, path, value) in [
        ("replace", "/webhooks/0/failurePolicy", json!("Fail")),
        ("replace", "/webhooks/0/clientConfig", second["clientConfig"].clone()),
        ("replace", "/webhooks/0/clientConfig/service/name", json!("other")),
        ("add", "/webhooks/0/matchConditions", json!([{"name": "never", "expression": "false"}])),
        ("remove", "/webhooks/0/rules", Value::Null),
        ("add", "/webhooks/-", second),
        ("remove", "/webhooks", Value::Null),
        ("add", "/metadata/finalizers", json!(["example.com/stay"])),
        ("add", "/metadata/annotations/a", json!("b")),
    ] {
        assert_contains(&change(op, path, value).unwrap_err(), "only the caBundle");
    }
    change("add", "/webhooks/0/clientConfig/caBundle", json!("YQ==")).unwrap();
}
