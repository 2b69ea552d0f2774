//! The same requests to the real control plane and to the simulated one, which must answer alike.

use std::time::Duration;

use futures::StreamExt;
use kube::core::WatchEvent;
use serde_json::{Value, json};
use testbed::{
    Api, eventually, node_json,
    simulated::{self, Link, Server},
};

use crate::{admission::admitting, *};

const NODES: &str = "/api/v1/nodes";
const PODS: &str = "/api/v1/namespaces/default/pods";
const POLICY: &str = "/apis/taintkeeper.dev/v1alpha1/nodetaintpolicies/p";

/// What a server has answered, less what differs from run to run.
struct Transcript<'a> {
    api: &'a Api,
    lines: Vec<String>,
}

impl Transcript<'_> {
    async fn send(&mut self, method: &str, path: &str, body: Value) -> Value {
        let answer = self.api.send(None, method, path, &body).await;
        self.note_answer(&format!("{method} {}", path.split('?').next().unwrap()), answer)
    }

    /// As the controller does.
    async fn patch_node(&mut self, query: &str, patch: Value) -> Value {
        let request = http::Request::patch(format!("{NODES}/a?includeObject=None&{query}"))
            .header("content-type", "application/strategic-merge-patch+json")
            .header("accept", "application/json;as=Table;g=meta.k8s.io;v=v1");
        let answer = self.api.client.request(request.body(patch.to_string().into()).unwrap()).await;
        let answer =
            self.note_answer("strategic patch", answer.map(|it: Value| json!({"metadata": it["metadata"]})));
        self.send("GET", &format!("{NODES}/a"), Value::Null).await;
        answer
    }

    fn note_answer(&mut self, what: &str, answer: kube::Result<Value>) -> Value {
        match &answer {
            Ok(object) => self.note(what, gist(object)),
            Err(kube::Error::Api(status)) => self.note(what, format!("{} {}", status.code, status.reason)),
            Err(error) => panic!("{what}: {error}"),
        }
        answer.unwrap_or_default()
    }

    fn note(&mut self, what: &str, found: impl ToString) {
        self.lines.push(format!("{what}: {}", found.to_string()));
    }

    async fn watch(&mut self, path: &str, from: &Value) {
        let path = format!("{path}watch=true&timeoutSeconds=1&resourceVersion={}", version(from));
        let request = http::Request::get(path).body(Vec::new()).unwrap();
        let events: Vec<_> = self.api.client.request_events::<Value>(request).await.unwrap().collect().await;
        for event in events {
            match event.unwrap() {
                WatchEvent::Added(object) => self.note("added", gist(&object)),
                WatchEvent::Modified(object) => self.note("modified", gist(&object)),
                WatchEvent::Deleted(object) => self.note("deleted", gist(&object)),
                WatchEvent::Error(status) => self.note("watch", format!("{} {}", status.code, status.reason)),
                WatchEvent::Bookmark(_) => {}
            }
        }
    }
}

fn gist(object: &Value) -> Value {
    if let Some(items) = object["items"].as_array() {
        return json!([
            items.iter().map(gist).collect::<Value>(),
            object["metadata"]["continue"].is_string()
        ]);
    }
    let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let conditions: std::collections::BTreeSet<_> =
        conditions.map(|it| format!("{}={}", it["type"], it["status"])).collect();
    let metadata = ["name", "generation", "labels", "annotations"].map(|field| &object["metadata"][field]);
    let status = ["observedGeneration", "selectedNodes"].map(|field| &object["status"][field]);
    json!([metadata, object["spec"], object["data"], status, conditions])
}

fn version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap()
}

async fn nodes(it: &mut Transcript<'_>) {
    let start = it.send("GET", NODES, Value::Null).await;
    let first = it.send("POST", NODES, node_json("a", "group=web")).await;
    for name in ["a", "c", "b"] {
        it.send("POST", NODES, node_json(name, "")).await;
    }
    let taint = json!({"key": "k", "value": "", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z"});
    let at = |node: &Value, taints: Value| json!({"metadata": {"resourceVersion": version(node), "annotations": {"x": "y"}}, "spec": {"taints": taints}});
    it.patch_node("dryRun=All", at(&first, json!([taint]))).await;
    let second = it.patch_node("", at(&first, json!([taint]))).await;
    it.patch_node("", at(&first, json!([]))).await;
    it.patch_node("", at(&second, json!([taint, taint]))).await;
    let same = it.patch_node("", at(&second, json!([taint]))).await;
    it.note(
        "a new version",
        [version(&first), version(&same)].map(|it| it != version(&second)).map(|it| it.to_string()).join(" "),
    );
    it.patch_node("", json!({"metadata": {"annotations": {"x": null}}, "spec": {"taints": []}})).await;
    it.api.transition("a", "Sick", "True").await;
    let mut whole = it.send("GET", &format!("{NODES}/a"), Value::Null).await;
    (whole["metadata"]["annotations"], whole["spec"]) =
        (json!({"by": "kubelet"}), json!({"taints": [taint]}));
    whole["status"]["conditions"] = json!([]);
    it.send("PUT", &format!("{NODES}/a/status"), whole.clone()).await;
    it.send("PUT", &format!("{NODES}/a"), whole).await;

    // A later page shows what the first one would have.
    let page = it.send("GET", &format!("{NODES}?limit=2"), Value::Null).await;
    it.api.delete(&format!("{NODES}/c")).await;
    let token = page["metadata"]["continue"].as_str().unwrap();
    it.send("GET", &format!("{NODES}?limit=2&continue={token}"), Value::Null).await;
    let exact = format!("resourceVersionMatch=Exact&resourceVersion={}", version(&second));
    it.send("GET", &format!("{NODES}?fieldSelector=metadata.name%3Da&{exact}"), Value::Null).await;
    it.send("PATCH", &format!("{NODES}/c"), json!({})).await;
    it.watch(&format!("{NODES}?"), &start).await;
    it.watch(&format!("{NODES}?labelSelector=group%3Dweb&"), &second).await;
}

async fn policies(it: &mut Transcript<'_>) {
    it.api.declare("p", WEB).await;
    let first = it.send("GET", POLICY, Value::Null).await;
    // No status has been written yet, so these rest on the CRD's default for it.
    for (uid, value) in [
        (&json!("another"), json!(3)),
        (&first["metadata"]["uid"], json!(4)),
        (&first["metadata"]["uid"], json!(null)),
    ] {
        let patch = json!([{"op": "test", "path": "/metadata/uid", "value": uid}, {"op": "add", "path": "/status/selectedNodes", "value": value}]);
        let request = http::Request::patch(format!("{POLICY}/status"))
            .header("content-type", "application/json-patch+json");
        let answer = it.api.client.request(request.body(patch.to_string().into()).unwrap()).await;
        it.note_answer("JSON patch", answer);
    }
    let second = it.send("GET", POLICY, Value::Null).await;
    let status = |metadata, nodes| json!({"metadata": metadata, "spec": {"priority": 9}, "status": {"observedGeneration": 1, "selectedNodes": nodes}});
    let at_second = json!({"resourceVersion": version(&second)});
    for (nodes, metadata) in
        (10..).zip([at_second.clone(), at_second, json!({"uid": "another"}), json!({"labels": {"a": "b"}})])
    {
        it.send("PATCH", &format!("{POLICY}/status"), status(metadata, nodes)).await;
    }
    it.api.pause_policy("p", true).await;
    it.send("PATCH", POLICY, json!({"spec": {"mode": "Audit"}, "status": {"selectedNodes": 7}})).await;
    it.api.declare("p", "{nodeNames: [a], labels: {a: b}}").await;
    it.api.pause_policy("p", false).await;
    it.api.delete_policy("p").await;
    it.watch(&POLICY.replace("policies/p", "policies?"), &first).await;
}

async fn the_lease_and_the_settings(it: &mut Transcript<'_>) {
    for (path, field) in [
        ("/apis/coordination.k8s.io/v1/namespaces/default/leases", "spec"),
        ("/api/v1/namespaces/default/configmaps", "data"),
    ] {
        let (one, new) =
            (format!("{path}/it"), json!({"metadata": {"name": "it"}, field: {"holderIdentity": "a"}}));
        it.send("GET", &one, Value::Null).await;
        let mut object = it.send("POST", path, new.clone()).await;
        it.send("POST", path, new).await;
        for holder in ["b", "c"] {
            object[field]["holderIdentity"] = json!(holder);
            it.send("PUT", &one, object.clone()).await;
        }
    }
}

/// Most of this waits for what the controllers must do, and so fails by itself if they do not.
async fn pods(it: &mut Transcript<'_>) {
    let api = it.api;
    for name in ["a", "b", "c"] {
        api.join(name, &format!("open={}", name != "c")).await;
        api.await_node(name, "no taint", |node| node.0["spec"]["taints"].is_null()).await;
    }
    api.taint("b", "k:PreferNoSchedule").await;
    api.deployment("web", 3, "nodeSelector: {open: 'true'}").await;
    api.budget("web", 1).await;
    api.with_kubelets(Duration::ZERO, api.await_ready_pods(3)).await;
    let budget = async || {
        api.get("/apis/policy/v1/namespaces/default/poddisruptionbudgets/web").await["status"].take()
    };
    let status = eventually("room in the budget", budget, |status| status["disruptionsAllowed"] == 1).await;
    it.note(
        "budget",
        json!(["currentHealthy", "desiredHealthy", "expectedPods"].map(|field| &status[field])),
    );
    let pods = api.list(&format!("{PODS}?fieldSelector=spec.nodeName%3Da")).await;
    let deployment =
        async || api.get("/apis/apps/v1/namespaces/default/deployments/web").await["status"].take();
    let status = eventually("the Deployment's status", deployment, |status| status["replicas"] == 3).await;
    it.note("pods on a, and replicas", json!([pods.len(), status["updatedReplicas"]]));

    api.taint("a", "k:NoSchedule").await;
    api.taint("b", "k:NoSchedule").await;
    let mut evict = async |name: &Value, uid: &Value, query: &str| {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": {"preconditions": {"uid": uid}}});
        let path = format!("{PODS}/{}/eviction?{query}", name.as_str().unwrap());
        let answer = api.send(None, "POST", &path, &eviction).await;
        it.note_answer("eviction", answer.map(|_| Value::Null));
    };
    for (pod, query) in [(0, "dryRun=All"), (1, ""), (0, "dryRun=All"), (2, ""), (1, "")] {
        evict(&pods[pod]["metadata"]["name"], &pods[pod]["metadata"]["uid"], query).await;
    }
    evict(&json!("gone"), &json!("uid"), "").await;
    let unplaced =
        async || api.list(&format!("{PODS}?fieldSelector=spec.nodeName%3D")).await.pop().unwrap_or_default();
    let new = eventually("a replacement", unplaced, |it| {
        it["status"]["conditions"][0]["reason"] == "Unschedulable"
    })
    .await;
    for uid in [&json!("another"), &new["metadata"]["uid"]] {
        evict(&new["metadata"]["name"], uid, "").await;
    }
    let placed = api.list(&format!("{PODS}?fieldSelector=spec.nodeName%21%3D")).await;
    it.note(
        "placed, and leaving",
        json!([placed.len(), placed.iter().filter(|it| !testbed::is_ready(it)).count()]),
    );

    let tolerations = [
        ("plain", ""),
        ("other", "{key: k, value: w}"),
        ("timed", "{key: k, operator: Exists, effect: NoExecute, tolerationSeconds: 3}"),
        ("tolerant", "{key: k, value: v}"),
    ];
    for (name, toleration) in tolerations {
        api.pod(name, &format!("{{nodeName: c, tolerations: [{toleration}]}}")).await;
    }
    api.taint("c", "k=v:NoExecute").await;
    for gone in ["plain", "other", "timed"] {
        api.await_pod(gone, "Gone").await;
        it.note("tolerant", api.pod_place("tolerant").await);
    }
}

/// Runs the same requests against both.
async fn compare(real: &Api, simulated: &Api, ask: impl AsyncFn(&mut Transcript)) {
    let [mut real, mut simulated] = [real, simulated].map(|api| Transcript { api, lines: Vec::new() });
    tokio::join!(ask(&mut real), ask(&mut simulated));
    for (real, simulated) in real.lines.iter().zip(&simulated.lines) {
        assert_eq!(real, simulated);
    }
    assert!(real.lines.len() == simulated.lines.len() && !real.lines.is_empty());
}

#[tokio::test]
async fn versions_conflicts_pages_and_watches_are_alike() {
    let (cluster, server) = (with_crd(Options::default()).await, Server::start(Default::default()).await);
    let link = Link::steady(&server, Duration::ZERO);
    let simulated = Api { client: link.client() };
    compare(&cluster, &simulated, nodes).await;
    compare(&cluster, &simulated, policies).await;
    compare(&cluster, &simulated, the_lease_and_the_settings).await;

    tokio::join!(cluster.api_server.restart(), link.restart_api_server(Duration::ZERO));
    let from_long_ago = async |it: &mut Transcript| {
        it.watch(&format!("{NODES}?"), &json!({"metadata": {"resourceVersion": "2"}})).await;
    };
    compare(&cluster, &simulated, from_long_ago).await;
}

#[tokio::test]
async fn scheduling_budgets_evictions_and_the_taint_manager_are_alike() {
    let cluster = SharedCluster::take(Options { workloads: true, ..Options::default() }).await;
    let server = Server::start(simulated::Options { workloads: true, admission: false }).await;
    compare(&cluster, &server.api(), pods).await;
}

#[tokio::test]
async fn admission_is_alike() {
    let (cluster, _webhook) = admitting(best_admission(), &[]).await;
    let server = Server::start(simulated::Options { workloads: false, admission: true }).await;
    let join = async |it: &mut Transcript| {
        let term = |operator, values| {
            format!(
                "nodeSelector: {{matchExpressions: [{{key: pool, operator: {operator}, values: [{values}]}}]}}"
            )
        };
        let taint = |key| format!("key: {key}, value: v, effect: NoSchedule");
        for (name, spec) in [
            ("paused", format!("nodeNames: ['*'], taints: [{{{}}}]", taint("paused"))),
            ("audit", format!("nodeNames: ['*'], mode: Audit, taints: [{{{}}}]", taint("audit"))),
            ("in", format!("{}, deletionPolicy: Retain, taints: [{{{}}}]", term("In", "x"), taint("born"))),
            (
                "not-in",
                format!(
                    "{}, startupTaints: [{{{}, until: {{label: pool}}}}]",
                    term("NotIn", "x"),
                    taint("gate")
                ),
            ),
            (
                "matches",
                format!(
                    "{}, conditionalTaints: [{{{}, unless: {{allocatable: cpu}}}}]",
                    term("Matches", "'y*'"),
                    taint("unless")
                ),
            ),
            (
                "exists",
                format!(
                    "{}, conditionalTaints: [{{{}, when: {{label: pool}}}}]",
                    term("Exists", ""),
                    taint("when")
                ),
            ),
            (
                "absent",
                format!(
                    "{}, nodeNames: ['n*'], startupTaints: [{{{}}}]",
                    term("DoesNotExist", ""),
                    taint("born")
                ),
            ),
        ] {
            it.api.declare(name, &format!("{{{spec}}}")).await;
        }
        it.api.pause_policy("paused", true).await;
        it.api.declare("web", WEB).await;
        it.api.await_admission("group=web,pool=z", 2).await;
        for labels in ["", "pool=x", "pool=y1,group=web"] {
            for brought in [json!([]), json!([{"key": "born", "value": "old", "effect": "NoSchedule"}])] {
                let mut node = node_json("n", labels);
                node["spec"]["taints"] = brought;
                let born = it.api.rehearse(&node).await.unwrap();
                let mut lines = born.taints();
                lines.extend(born.record().unwrap_or_default().lines().map(Into::into));
                lines.sort();
                it.note(labels, lines.join(", "));
            }
        }
    };
    compare(&cluster, &server.api(), join).await;
}
