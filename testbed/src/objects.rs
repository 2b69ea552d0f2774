//! Policies, pods and any other object, as JSON.

use serde_json::{Value, json};

use crate::{Api, eventually};

const POLICIES: &str = "/apis/taintkeeper.dev/v1alpha1/nodetaintpolicies";
const PODS: &str = "/api/v1/namespaces/default/pods";

pub(crate) fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{error}"))
}

/// A policy with this `spec`, given in YAML.
pub fn policy_json(name: &str, spec: &str) -> Value {
    json!({"apiVersion": "taintkeeper.dev/v1alpha1", "kind": "NodeTaintPolicy", "metadata": {"name": name}, "spec": yaml(spec)})
}

#[derive(Clone, Debug, PartialEq)]
pub struct PolicyView(pub Value);

impl PolicyView {
    pub fn condition(&self, type_: &str) -> Option<&Value> {
        self.0["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == type_)
    }

    /// A field of the Ready condition, if it is about the current generation.
    pub fn ready(&self, field: &str) -> &str {
        let current = self.0["status"]["observedGeneration"] == self.0["metadata"]["generation"];
        self.condition("Ready")
            .filter(|_| current)
            .and_then(|ready| ready[field].as_str())
            .unwrap_or_default()
    }

    /// The selected and the synced nodes.
    pub fn counts(&self) -> (i64, i64) {
        let count = |field: &str| self.0["status"][field].as_i64().unwrap_or(-1);
        (count("selectedNodes"), count("syncedNodes"))
    }

    /// Each problem as `node reason: message`, one on a line.
    pub fn problems(&self) -> String {
        let line =
            |p: &Value| format!("{} {}: {}\n", p["node"], p["reason"], p["message"]).replace(['"', '\\'], "");
        self.0["status"]["problems"].as_array().into_iter().flatten().map(line).collect()
    }

    /// Panics unless the status follows kstatus and stays small.
    fn check(&self) {
        let abnormal: Vec<&Value> =
            ["Reconciling", "Stalled"].iter().filter_map(|type_| self.condition(type_)).collect();
        assert!(abnormal.iter().all(|condition| condition["status"] == "True"), "{self:#?}");
        let expected = usize::from(self.condition("Ready").is_some_and(|ready| ready["status"] != "True"));
        assert_eq!(abnormal.len(), expected, "{self:#?}");
        assert!(self.problems().lines().count() <= 10, "{self:#?}");
    }
}

impl Api {
    /// Sends one request as the administrator, or as the kubelet of the named node.
    pub async fn send(
        &self,
        kubelet: Option<&str>,
        method: &str,
        path: &str,
        body: &Value,
    ) -> kube::Result<Value> {
        let content_type = match method {
            "PATCH" if path.contains("force=true") => "application/apply-patch+yaml",
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let mut request =
            http::Request::builder().method(method).uri(path).header("content-type", content_type);
        if let Some(node) = kubelet {
            request = request.header("impersonate-user", format!("system:node:{node}"));
            request = request.header("impersonate-group", "system:nodes");
        }
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        self.client.request(request.body(body).unwrap()).await
    }

    async fn must(&self, method: &str, path: &str, body: &Value) -> Value {
        self.send(None, method, path, body).await.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    pub async fn try_get(&self, path: &str) -> kube::Result<Value> {
        self.send(None, "GET", path, &Value::Null).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.must("GET", path, &Value::Null).await
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path).await["items"].take()).unwrap()
    }

    pub async fn create(&self, path: &str, object: &Value) -> Value {
        self.must("POST", path, object).await
    }

    pub async fn patch(&self, path: &str, patch: &Value) -> Value {
        self.must("PATCH", path, patch).await
    }

    pub async fn delete(&self, path: &str) {
        self.must("DELETE", path, &Value::Null).await;
    }

    /// Installs the CRD that is in the repository.
    pub async fn install_crd(&self) {
        let crd =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../crds/nodetaintpolicies.yaml"));
        self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &yaml(&crd.unwrap())).await;
        eventually("the CRD", async || self.try_get(POLICIES).await, Result::is_ok).await.unwrap();
    }

    /// Creates or replaces a policy, as a GitOps tool would.
    pub async fn declare(&self, name: &str, spec: &str) {
        self.must(
            "PATCH",
            &format!("{POLICIES}/{name}?fieldManager=git&force=true"),
            &policy_json(name, spec),
        )
        .await;
    }

    /// Asks whether the API server would store this policy, and as what.
    pub async fn try_policy(&self, policy: &Value) -> Result<Value, String> {
        let result = self.send(None, "POST", &format!("{POLICIES}?dryRun=All"), policy).await;
        result.map_err(
            |error| if let kube::Error::Api(status) = error { status.message } else { panic!("{error}") },
        )
    }

    pub async fn pause_policy(&self, name: &str, paused: bool) {
        let patch =
            json!({"metadata": {"annotations": {"taintkeeper.dev/paused": paused.then_some("true")}}});
        self.patch(&format!("{POLICIES}/{name}"), &patch).await;
    }

    pub async fn delete_policy(&self, name: &str) {
        self.delete(&format!("{POLICIES}/{name}")).await;
    }

    /// Reads a policy, and checks the form of its status.
    pub async fn policy(&self, name: &str) -> PolicyView {
        let policy = PolicyView(self.get(&format!("{POLICIES}/{name}")).await);
        policy.check();
        policy
    }

    /// Waits until the Ready condition of the current generation gives this reason.
    pub async fn await_reason(&self, name: &str, reason: &str) -> PolicyView {
        let what = format!("policy {name} to be {reason}");
        eventually(&what, async || self.policy(name).await, |policy| policy.ready("reason") == reason).await
    }

    /// Waits until a policy selects this many nodes, and all are in sync.
    pub async fn await_synced(&self, name: &str, nodes: i64) -> PolicyView {
        let synced =
            |policy: &PolicyView| policy.ready("reason") == "Synced" && policy.counts() == (nodes, nodes);
        eventually(
            &format!("policy {name} to have {nodes} nodes in sync"),
            async || self.policy(name).await,
            synced,
        )
        .await
    }

    /// Creates a pod in `default` with these extra `spec` fields. Deleting it needs no kubelet.
    pub async fn pod(&self, name: &str, spec: &str) {
        let mut spec = yaml(spec);
        spec["terminationGracePeriodSeconds"] = json!(0);
        spec["containers"] = json!([{"name": "app", "image": "app"}]);
        self.create(PODS, &json!({"metadata": {"name": name}, "spec": spec})).await;
    }

    /// The pod's node, or `Unschedulable`, `Pending` or `Gone`.
    pub async fn pod_place(&self, name: &str) -> String {
        match self.try_get(&format!("{PODS}/{name}")).await {
            Ok(pod) => {
                let verdict = pod["status"]["conditions"][0]["reason"].as_str();
                pod["spec"]["nodeName"].as_str().or(verdict).unwrap_or("Pending").into()
            }
            Err(kube::Error::Api(status)) if status.code == 404 => "Gone".into(),
            Err(error) => panic!("{error}"),
        }
    }

    /// How many pods in `default` have a node, and are not on their way out.
    pub async fn placed_pods(&self) -> usize {
        let is_placed = |pod: &&Value| {
            pod["spec"]["nodeName"].is_string() && pod["metadata"]["deletionTimestamp"].is_null()
        };
        self.list(PODS).await.iter().filter(is_placed).count()
    }

    pub async fn await_pod(&self, name: &str, place: &str) {
        eventually(
            &format!("pod {name} to be {place}"),
            async || self.pod_place(name).await,
            |found| found == place,
        )
        .await;
    }
}
