//! The scheduler, the taint manager, and the controllers of nodes, Deployments and budgets.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    Server,
    admission::NOT_READY,
    has_labels, items,
    store::{Object, Store, key},
    text, writes,
};
use crate::is_ready;

/// Each reacts within this time, so that there is a gap between a cause and its effect.
const PACE: Duration = Duration::from_millis(40);

pub async fn run(server: Server) {
    let (mut seen, mut doomed_since) = (0, BTreeMap::new());
    loop {
        sleep(PACE).await;
        let store = &mut *server.store();
        if store.version == seen && doomed_since.is_empty() {
            continue;
        }
        seen = store.version;
        // Each comes before the one that gives it work, so it sees that work only in the next pass.
        update_budgets(store);
        evict_from_tainted_nodes(store, &mut doomed_since);
        schedule(store);
        keep_replicas(store);
        open_nodes(store);
    }
}

pub fn covers(budget: &Value, pod: &Value) -> bool {
    budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
        && has_labels(&pod["metadata"]["labels"], &budget["spec"]["selector"]["matchLabels"])
}

/// A budget has `maxUnavailable`, and covers one Deployment.
fn update_budgets(store: &mut Store) {
    for budget in store.all("poddisruptionbudgets") {
        let mut budget = budget.value.clone();
        let healthy =
            store.all("pods").iter().filter(|it| covers(&budget, &it.value) && is_ready(&it.value)).count()
                as u64;
        let is_covered = |deployment: &Arc<Object>| {
            let labels = &deployment.value["spec"]["template"]["metadata"]["labels"];
            has_labels(labels, &budget["spec"]["selector"]["matchLabels"])
        };
        let expected =
            store.all("deployments").into_iter().find(is_covered).map_or(0, |it| replicas(&it.value));
        let desired = expected.saturating_sub(budget["spec"]["maxUnavailable"].as_u64().unwrap());
        budget["status"] = json!({
            "expectedPods": expected,
            "currentHealthy": healthy,
            "desiredHealthy": desired,
            "disruptionsAllowed": healthy.saturating_sub(desired),
        });
        store.put("poddisruptionbudgets", budget);
    }
}

/// `doomed_since` has the uids of the pods that are waiting out their `tolerationSeconds`.
fn evict_from_tainted_nodes(store: &mut Store, doomed_since: &mut BTreeMap<String, Instant>) {
    let earlier = std::mem::take(doomed_since);
    for pod in store.all("pods").iter().map(|it| &it.value).filter(|it| !is_leaving(it)) {
        let Some(node) = store.get("nodes", &key("", text(&pod["spec"]["nodeName"]))) else { continue };
        let taints =
            items(&node.value["spec"]["taints"]).iter().filter(|taint| taint["effect"] == "NoExecute");
        let waits = taints.filter_map(|taint| {
            toleration(pod, taint).map_or(Some(0), |it| it["tolerationSeconds"].as_u64())
        });
        let Some(seconds) = waits.min() else { continue };
        let uid = text(&pod["metadata"]["uid"]);
        let since = earlier.get(uid).copied().unwrap_or_else(Instant::now);
        if since.elapsed().as_secs() >= seconds {
            writes::delete(store, "pods", pod, &Value::Null);
        } else {
            doomed_since.insert(uid.into(), since);
        }
    }
}

fn schedule(store: &mut Store) {
    for pod in store.all("pods").iter().map(|it| &it.value).filter(|it| it["spec"]["nodeName"].is_null()) {
        let (nodes, pods) = (store.all("nodes"), store.all("pods"));
        let untolerated = |node: &Value, is_preference: bool| {
            let taints = items(&node["spec"]["taints"]).iter().filter(|it| toleration(pod, it).is_none());
            taints.filter(|taint| (taint["effect"] == "PreferNoSchedule") == is_preference).count()
        };
        // A node has room for any number of pods, or else no CPU at all.
        let needs_cpu = pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].is_string();
        let fits = |node: &&Value| {
            untolerated(node, false) == 0
                && has_labels(&node["metadata"]["labels"], &pod["spec"]["nodeSelector"])
                && (!needs_cpu || node["status"]["allocatable"]["cpu"] != "0")
        };
        let load = |node: &Value| {
            pods.iter().filter(|it| it.value["spec"]["nodeName"] == node["metadata"]["name"]).count()
        };
        let best =
            nodes.iter().map(|it| &it.value).filter(fits).min_by_key(|it| (untolerated(it, true), load(it)));
        let mut pod = pod.clone();
        pod["status"]["conditions"] = match best {
            Some(node) => {
                pod["spec"]["nodeName"] = node["metadata"]["name"].clone();
                json!([{"type": "PodScheduled", "status": "True"}])
            }
            None => {
                json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no node fits"}])
            }
        };
        store.put("pods", pod);
    }
}

/// A new template is rolled out with one pod of surge, and none unavailable. The ReplicaSets exist only as names.
fn keep_replicas(store: &mut Store) {
    for deployment in store.all("deployments").iter().map(|it| &it.value) {
        let (template, wanted) = (&deployment["spec"]["template"], replicas(deployment) as usize);
        let hash = format!(
            "{:x}",
            BuildHasherDefault::<DefaultHasher>::default().hash_one(template.to_string()) as u16
        );
        let is_ours = |pod: &Value| has_labels(&pod["metadata"]["labels"], &template["metadata"]["labels"]);
        let mut pods = store.all("pods");
        pods.retain(|pod| is_ours(&pod.value) && !is_leaving(&pod.value));
        let old: Vec<&Value> = pods
            .iter()
            .map(|it| &it.value)
            .filter(|it| it["metadata"]["labels"]["pod-template-hash"] != *hash)
            .collect();
        let ready = pods.iter().filter(|pod| is_ready(&pod.value)).count();
        if let Some(spare) = old.iter().find(|pod| ready - usize::from(is_ready(pod)) >= wanted) {
            writes::delete(store, "pods", spare, &Value::Null);
        }
        for _ in pods.len()..wanted + usize::from(!old.is_empty()) {
            let (mut pod, set) =
                (template.clone(), format!("{}-{hash}", text(&deployment["metadata"]["name"])));
            pod["metadata"]["name"] = json!(format!("{set}-{}", store.version));
            pod["metadata"]["labels"]["pod-template-hash"] = json!(hash);
            pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": set, "uid": set, "controller": true}]);
            writes::stamp(store, "pods", text(&deployment["metadata"]["namespace"]), &mut pod);
            store.put("pods", pod);
        }
        let mut deployment = deployment.clone();
        deployment["status"] = json!({"replicas": pods.len(), "updatedReplicas": pods.len() - old.len()});
        store.put("deployments", deployment);
    }
}

/// Every node of a world is Ready.
fn open_nodes(store: &mut Store) {
    for node in store.all("nodes").iter().map(|it| &it.value) {
        let Some(index) = items(&node["spec"]["taints"]).iter().position(|it| it["key"] == NOT_READY) else {
            continue;
        };
        let mut node = node.clone();
        node["spec"]["taints"].as_array_mut().unwrap().remove(index);
        writes::complete(store, "nodes", &mut node);
        store.put("nodes", node);
    }
}

/// The first that matches decides.
fn toleration<'a>(pod: &'a Value, taint: &Value) -> Option<&'a Value> {
    items(&pod["spec"]["tolerations"]).iter().find(|it| {
        ["key", "effect"].iter().all(|field| text(&it[field]).is_empty() || it[field] == taint[field])
            && (it["operator"] == "Exists" || text(&it["value"]) == text(&taint["value"]))
    })
}

fn is_leaving(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

fn replicas(deployment: &Value) -> u64 {
    deployment["spec"]["replicas"].as_u64().unwrap()
}
