//! The values by which a company fits the chart to its rules, and the policies that a release can carry.

use serde_json::{Value, json};

use crate::*;

const DIGEST: &str = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

fn rendered(helm: &str, values: &str) -> Result<Vec<Value>, String> {
    let scratch = testbed::Scratch::default();
    render(helm, &["--values", scratch.write("values.yaml", values).to_str().unwrap()])
        .map(|all| documents(&all))
}

fn one<'a>(all: &'a [Value], kind: &str) -> &'a Value {
    all.iter().find(|object| object["kind"] == kind).unwrap()
}

fn pod(values: &str) -> Value {
    one(&rendered("helm", values).unwrap(), "Deployment")["spec"]["template"]["spec"].clone()
}

#[tokio::test]
async fn what_a_company_requires_reaches_the_objects_and_the_api_server_takes_them() {
    let values = r#"
        commonLabels: {team: "true", release: common, app.kubernetes.io/name: other}
        podLabels: {team: pods}
        tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
        affinity: {podAntiAffinity: {}}
        topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]
        podSecurityContext: {runAsUser: 1000670000, seccompProfile: null}
        securityContext: {readOnlyRootFilesystem: false}
        serviceAccount: {annotations: {note: "a: b\n{{ c }}"}}
        extraArgs: [--log-format=text]
        image: {pullSecrets: [a]}
        global: {imagePullSecrets: [a, {name: b}], unrelated: 1}
        monitoring:
          podMonitor: {enabled: true, interval: 15s, labels: {release: own}}
          serviceMonitor: {enabled: true, interval: 1m, scrapeTimeout: 5s}"#;
    let all = rendered("helm", values).unwrap();
    assert_eq!(rendered("helm4", values).unwrap(), all);
    assert!(all.iter().all(|object| object["metadata"]["labels"]["team"] == "true"));
    assert_eq!(one(&all, "ServiceAccount")["metadata"]["annotations"]["note"], "a: b\n{{ c }}");
    let (by_pod, by_service) = (one(&all, "PodMonitor"), one(&all, "ServiceMonitor"));
    assert_eq!(by_pod["metadata"]["labels"]["release"], "own");
    assert_eq!(
        by_pod["spec"]["podMetricsEndpoints"],
        json!([{"port": "metrics", "path": "/metrics", "interval": "15s"}])
    );
    assert_eq!(by_service["spec"]["endpoints"][0]["scrapeTimeout"], "5s");

    let cluster = SharedCluster::take(Options::default()).await;
    cluster.apply(&read("deploy/namespace.yaml").replace("restricted", "privileged"));
    let built_in = all.iter().filter(|object| object["apiVersion"] != "monitoring.coreos.com/v1");
    cluster.apply(&built_in.map(Value::to_string).collect::<Vec<_>>().join("\n---\n"));
    let stored = cluster.get("/apis/apps/v1/namespaces/taintkeeper/deployments/taintkeeper").await;
    let (labels, pod) =
        (&stored["spec"]["template"]["metadata"]["labels"], &stored["spec"]["template"]["spec"]);
    assert_eq!(
        [&labels["team"], &labels["release"], &labels["app.kubernetes.io/name"]],
        ["pods", "common", "taintkeeper"]
    );
    let tolerated: Vec<&Value> = pod["tolerations"].as_array().unwrap().iter().map(|it| &it["key"]).collect();
    assert_eq!(
        tolerated,
        ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable", "CriticalAddonsOnly"]
    );
    assert_eq!(pod["affinity"]["podAntiAffinity"], json!({}));
    assert_eq!(pod["topologySpreadConstraints"][0]["labelSelector"], stored["spec"]["selector"]);
    assert_eq!(pod["securityContext"], json!({"runAsNonRoot": true, "runAsUser": 1000670000}));
    let container = json!({"readOnlyRootFilesystem": false, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    assert_eq!(pod["containers"][0]["securityContext"], container);
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "a"}, {"name": "b"}]));
    // The chart has --log-format=json, and the later flag wins.
    let replica = cluster.replica(BINARY, &[]).await;
    assert!(!replica.await_log("starting").await.starts_with('{'));
}

#[test]
fn the_image_takes_a_digest_and_a_parent_charts_registry() {
    for (values, image) in [
        (format!("image: {{repository: a.io/b/c, digest: '{DIGEST}'}}"), format!("a.io/b/c:0.1.0@{DIGEST}")),
        (format!("image: {{tag: '1@sha256:old', digest: '{DIGEST}'}}"), format!("taintkeeper:1@{DIGEST}")),
        (
            "{image: {repository: 'host:5000/b/c'}, global: {imageRegistry: m.io/}}".into(),
            "m.io/b/c:0.1.0".into(),
        ),
        ("{image: {repository: b/c}, global: {imageRegistry: m.io}}".into(), "m.io/b/c:0.1.0".into()),
    ] {
        assert_eq!(pod(&values)["containers"][0]["image"], image.replace("0.1.0", env!("CARGO_PKG_VERSION")));
    }
}

#[test]
fn released_values_keep_their_meaning() {
    let listens = |values| pod(values)["containers"][0]["args"][3].clone();
    assert_eq!([listens("{}"), listens("ipv6: true")], ["--listen=[::]:8080"; 2]);
    assert_eq!(listens("ipv6: false"), "--listen=0.0.0.0:8080");

    let required = |values: &str| {
        pod(values)["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].clone()
    };
    let own = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "a", "operator": "Exists"}]}]});
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": own});
    assert_eq!(required(&format!("nodeAffinity: {affinity}")), own);
    assert_eq!(required(&format!("affinity: {{nodeAffinity: {affinity}}}")), own);
    assert!(
        !required("nodeSelector: {eks.amazonaws.com/compute-type: fargate}").to_string().contains("fargate")
    );
    assert_eq!(required("allowVirtualNodes: true"), Value::Null);
    let both = format!("{{nodeAffinity: {affinity}, affinity: {{nodeAffinity: {affinity}}}}}");
    assert_contains(&rendered("helm", &both).unwrap_err(), "keep one of the two");
    assert_eq!(rendered("helm", "tolerations: null"), rendered("helm", "{}"));
}

#[test]
fn a_misspelt_field_of_a_policy_is_refused_by_its_path() {
    let values = "policies: {web: {nodeNames: ['*'], taints: [{key: a, efect: NoSchedule}]}}";
    assert_contains(&rendered("helm", values).unwrap_err(), "policies.web.taints[0].efect is no field");
    let values = "policies: {web: {nodeSelector: {matchLabels: {a: b, zone: null}}}}";
    assert_contains(
        &rendered("helm", values).unwrap_err(),
        "policies.web.nodeSelector.matchLabels.zone is null",
    );
}

#[tokio::test]
async fn a_release_carries_policies_from_its_first_install_through_an_edit_and_a_rollback() {
    // Under any other name, the release has to be told to take the CRD over.
    for (helm, name, extra) in
        [("helm", "taintkeeper", None), ("helm4", "platform", Some("--take-ownership"))]
    {
        let cluster = SharedCluster::take(Options::default()).await;
        let chart = repository("charts/taintkeeper");
        let upgrade = |policies: &str, flags: &[&str]| {
            let values = cluster
                .scratch
                .write("values.yaml", format!("{{admission: {{mode: 'off'}}, policies: {policies}}}"));
            let command = [
                "upgrade",
                "--install",
                name,
                chart.to_str().unwrap(),
                "-n=taintkeeper",
                "--create-namespace",
            ];
            cluster.try_run(helm, &[&command, flags, &["--values", values.to_str().unwrap()]].concat(), "")
        };
        let first = format!("{{web: {WEB}, '2': {{nodeNames: [n1], labels: {{a: b}}}}}}");
        assert_contains(&upgrade(&first, &[]).unwrap_err(), "add --set crd.installFirst=true");
        upgrade(&first, &Vec::from_iter(extra.into_iter().chain(["--set=crd.installFirst=true"]))).unwrap();
        let _replica = cluster.replica(BINARY, &[]).await;
        cluster.join("n1", "group=web").await;
        cluster.await_taints("n1", &[WEB_TAINT]).await;
        let uid = cluster.policy("web").await.0["metadata"]["uid"].take();

        let edited = WEB.replace("value: a", "value: b").replace("taints:", "labels: {empty: ''}, taints:");
        upgrade(&format!("{{web: {edited}}}"), &[]).unwrap();
        let node = cluster.await_taints("n1", &["web=b:NoSchedule"]).await;
        assert_eq!(node.label("empty"), Some(""));
        assert_eq!(cluster.kubectl(&["get", "ntp", "-o=name"]), "nodetaintpolicy.taintkeeper.dev/web\n");

        cluster.run(helm, &["rollback", name, "1", "-n=taintkeeper"]);
        cluster.await_taints("n1", &[WEB_TAINT]).await;
        assert_eq!(cluster.policy("web").await.0["metadata"]["uid"], uid);

        // The controller runs on, as a pod does that is slow to stop, but has lost its rights before the policies go.
        cluster.await_synced("2", 1).await;
        cluster.run(helm, &["uninstall", name, "-n=taintkeeper"]);
        unwritten_for(7, &cluster).await;
        assert_eq!(cluster.node("n1").await.taints(), [WEB_TAINT]);
        cluster.get(CRD_PATH).await;
    }
}
