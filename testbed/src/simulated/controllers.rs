//! The scheduler, the taint manager, and the controllers of nodes, Deployments and budgets.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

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
        let is_covered = |set: &Arc<Object>| covers(&budget, &set.value);
        let expected =
            store.all("replicasets").into_iter().find(is_covered).map_or(0, |set| replicas(&set.value));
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
        let fits = |node: &&Value| {
            untolerated(node, false) == 0
                && has_labels(&node["metadata"]["labels"], &pod["spec"]["nodeSelector"])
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

/// Each Deployment has one ReplicaSet, and is never edited.
fn keep_replicas(store: &mut Store) {
    for deployment in store.all("deployments").iter().map(|it| &it.value) {
        let (namespace, name) = (
            text(&deployment["metadata"]["namespace"]),
            format!("{}-1", text(&deployment["metadata"]["name"])),
        );
        let template = &deployment["spec"]["template"];
        let mut set = store.get("replicasets", &key(namespace, &name)).map(|it| it.value.clone()).unwrap_or_else(|| {
            let mut set = json!({"metadata": {"name": name, "labels": template["metadata"]["labels"]}, "spec": deployment["spec"]});
            writes::stamp(store, "replicasets", namespace, &mut set);
            set
        });
        let uid = set["metadata"]["uid"].clone();
        let is_ours = |pod: &Value| pod["metadata"]["ownerReferences"][0]["uid"] == uid && !is_leaving(pod);
        let (wanted, found) =
            (replicas(&set), store.all("pods").iter().filter(|it| is_ours(&it.value)).count() as u64);
        set["status"] = json!({"replicas": found});
        store.put("replicasets", set);
        for _ in found..wanted {
            let mut pod = template.clone();
            pod["metadata"]["name"] = json!(format!("{name}-{}", store.version));
            pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": uid, "controller": true}]);
            writes::stamp(store, "pods", namespace, &mut pod);
            store.put("pods", pod);
        }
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

fn replicas(set: &Value) -> u64 {
    set["spec"]["replicas"].as_u64().unwrap()
}
