//! Deployments whose pods start and stop without a kubelet, and every version of an object as it was stored.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::StreamExt;
use kube::core::WatchEvent;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{Api, clock, eventually, objects::yaml};

const PODS: &str = "/api/v1/namespaces/default/pods";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";

/// One version of an object.
pub struct Version {
    pub object: Value,
    pub deleted: bool,
}

pub fn is_ready(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
}

/// `resources` among the pod's fields goes to its container.
fn workload_spec(name: &str, replicas: usize, pod: &str) -> Value {
    let (mut pod, labels) = (yaml(pod), json!({"app": name}));
    let resources = pod.as_object_mut().unwrap().remove("resources").unwrap_or(json!({}));
    pod["containers"] = json!([{"name": "app", "image": "app", "resources": resources}]);
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template})
}

impl Api {
    pub async fn await_ready_pods(&self, count: usize) {
        let ready = async || self.list(PODS).await.iter().filter(|pod| is_ready(pod)).count();
        eventually("the pods to be Ready", ready, |ready| *ready == count).await;
    }

    /// Creates a Deployment in `default` whose pods have the label `app: name` and these extra `spec` fields. A rolling
    /// deploy makes none of them unavailable.
    pub async fn deployment(&self, name: &str, replicas: usize, pod: &str) {
        let mut spec = workload_spec(name, replicas, pod);
        spec["strategy"] = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
        self.create(DEPLOYMENTS, &json!({"metadata": {"name": name}, "spec": spec})).await;
    }

    /// Begins a rolling deploy, as `kubectl rollout restart` does.
    pub async fn redeploy(&self, name: &str) {
        let template = json!({"metadata": {"annotations": {"deployed": clock::now().to_string()}}});
        self.patch(&format!("{DEPLOYMENTS}/{name}"), &json!({"spec": {"template": template}})).await;
    }

    pub async fn stateful_set(&self, name: &str, replicas: usize, pod: &str) {
        let mut spec = workload_spec(name, replicas, pod);
        spec["serviceName"] = json!(name);
        let set = json!({"metadata": {"name": name}, "spec": spec});
        self.create("/apis/apps/v1/namespaces/default/statefulsets", &set).await;
    }

    /// A Job with one pod, which runs until the test ends it.
    pub async fn job(&self, name: &str, pod: &str) {
        let mut template = workload_spec(name, 1, pod)["template"].take();
        template["spec"]["restartPolicy"] = json!("Never");
        let job = json!({"metadata": {"name": name}, "spec": {"template": template}});
        self.create("/apis/batch/v1/namespaces/default/jobs", &job).await;
    }

    /// Creates or replaces a DaemonSet whose pods have the label `agent: name` and these extra `spec` fields.
    pub async fn daemon_set(&self, namespace: &str, name: &str, pod: &str) -> Value {
        let (mut pod, labels) = (yaml(pod), json!({"agent": name}));
        pod["containers"] = json!([{"name": "agent", "image": "agent"}]);
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
        let set =
            json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": spec});
        let path = format!("/apis/apps/v1/namespaces/{namespace}/daemonsets/{name}");
        self.patch(&format!("{path}?fieldManager=git&force=true"), &set).await
    }

    /// Does the DaemonSet controller's part for one node, where none runs. The pod is named after both.
    pub async fn agent_pod(&self, set: &Value, node: &str) {
        let [namespace, name] = ["namespace", "name"].map(|field| set["metadata"][field].as_str().unwrap());
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "uid": set["metadata"]["uid"], "controller": true});
        let mut pod = set["spec"]["template"].clone();
        pod["metadata"]["name"] = json!(format!("{name}-{node}"));
        pod["metadata"]["ownerReferences"] = json!([owner]);
        pod["spec"]["nodeName"] = json!(node);
        self.create(&format!("/api/v1/namespaces/{namespace}/pods"), &pod).await;
    }

    /// Does the kubelet's part: the pod becomes Ready, or stops being so, as of now.
    pub async fn set_ready(&self, namespace: &str, pod: &str, is_ready: bool) {
        let (status, now) = (if is_ready { "True" } else { "False" }, clock::now());
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": format!("{now:.0}")});
        let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}/status");
        self.patch(&path, &json!({"status": {"phase": "Running", "conditions": [ready]}})).await;
    }

    /// Creates or changes the disruption budget of the pods with the label `app: name`.
    pub async fn budget(&self, name: &str, max_unavailable: usize) {
        let spec = json!({"maxUnavailable": max_unavailable, "selector": {"matchLabels": {"app": name}}});
        let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec});
        let path = format!("/apis/policy/v1/namespaces/default/poddisruptionbudgets/{name}");
        self.patch(&format!("{path}?fieldManager=git&force=true"), &budget).await;
    }

    /// Does the kubelets' part while `story` runs: a pod in `default` takes `delay` to get Ready, and to stop. A node
    /// whose name begins with `dead` stops none.
    pub async fn with_kubelets<T>(&self, delay: Duration, story: impl Future<Output = T>) -> T {
        // By uid, the request that is due for the pod, and since when.
        let due = RefCell::new(BTreeMap::<String, (Instant, &str, String)>::new());
        let see = |Version { object: pod, deleted }| {
            let (meta, mut due) = (&pod["metadata"], due.borrow_mut());
            let (uid, path) = (meta["uid"].to_string(), format!("{PODS}/{}", meta["name"].as_str().unwrap()));
            let method = if meta["deletionTimestamp"].is_string() { "DELETE" } else { "PATCH" };
            let since = due.remove(&uid).filter(|(_, known, _)| *known == method).map(|(since, ..)| since);
            let has_kubelet = |node: &str| method == "PATCH" || !node.starts_with("dead");
            if !deleted
                && pod["spec"]["nodeName"].as_str().is_some_and(has_kubelet)
                && (method == "DELETE" || pod["status"]["phase"] == "Pending")
            {
                due.insert(uid, (since.unwrap_or_else(Instant::now), method, path));
            }
        };
        let kubelets = async {
            let running =
                json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
            loop {
                let ripe: Vec<_> =
                    due.borrow().values().filter(|(since, ..)| since.elapsed() >= delay).cloned().collect();
                for (_, method, path) in ripe {
                    // A pod may be gone by the time it is dealt with.
                    let _ = match method {
                        "DELETE" => self.send(None, method, &path, &json!({"gracePeriodSeconds": 0})).await,
                        _ => self.send(None, method, &format!("{path}/status"), &running).await,
                    };
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            result = story => result,
            () = self.follow(PODS, see) => unreachable!(),
            () = kubelets => unreachable!(),
        }
    }

    /// Runs `story`, and gives the fewest pods that were Ready at once meanwhile, of those whose names begin with `prefix`.
    pub async fn fewest_ready(&self, prefix: &str, story: impl Future<Output = ()>) -> usize {
        let mut ready = BTreeSet::new();
        let mut fewest = None;
        let see = |Version { object: pod, deleted }| {
            let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
            if !deleted && is_ready(&pod) && name.starts_with(prefix) {
                ready.insert(name);
            } else if ready.remove(&name) {
                fewest = Some(ready.len().min(fewest.unwrap_or(usize::MAX)));
            }
        };
        tokio::select! {
            biased;
            () = self.follow(PODS, see) => unreachable!(),
            () = story => {}
        }
        fewest.unwrap_or(ready.len())
    }

    /// Calls `each` with the objects that exist and then with every change, in order and with no gap, for as long
    /// as it is awaited. It panics if the API server can no longer tell what happened in a break.
    pub async fn follow(&self, path: &str, mut each: impl FnMut(Version)) {
        let version = |object: &Value| object["metadata"]["resourceVersion"].as_str().unwrap().to_owned();
        let list = self.get(path).await;
        let mut last = version(&list);
        for object in list["items"].as_array().unwrap() {
            each(Version { object: object.clone(), deleted: false });
        }
        loop {
            let request =
                http::Request::get(format!("{path}?watch=true&resourceVersion={last}")).body(Vec::new());
            if let Ok(events) = self.client.request_events::<Value>(request.unwrap()).await {
                let mut events = std::pin::pin!(events);
                while let Some(Ok(event)) = events.next().await {
                    let (object, deleted) = match event {
                        WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
                        WatchEvent::Deleted(object) => (object, true),
                        WatchEvent::Error(status) if status.code == 410 => panic!("missed changes to {path}"),
                        _ => break,
                    };
                    last = version(&object);
                    each(Version { object, deleted });
                }
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
