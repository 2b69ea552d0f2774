//! Creating, replacing, patching, deleting and evicting.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{
    Failure, Options, admission, controllers, failure, items,
    request::Request,
    store::{Object, Store, key},
    text,
};
use crate::clock;

pub fn write(store: &mut Store, options: Options, request: &Request) -> Result<String, Failure> {
    let is_apply = request.content_type.starts_with("application/apply-patch");
    let object = match (&*request.method, store.get(&request.resource, &request.key())) {
        ("POST", _) if request.name.is_empty() => create(store, options, request)?,
        ("PATCH", None) if is_apply => create(store, options, request)?,
        (_, None) => return Err(failure(404, "NotFound", &request.name)),
        ("POST", Some(pod)) => return evict(store, request, &pod.value),
        ("DELETE", Some(old)) => delete(store, &request.resource, &old.value, &request.body),
        ("PUT", Some(old)) => update(store, request, &old.value, request.body.clone())?,
        (_, Some(old)) => {
            let patched = patched(store, request, &old.value, is_apply)?;
            update(store, request, &old.value, patched)?
        }
    };
    if is_apply {
        store.applied.insert(text(&object.value["metadata"]["uid"]).into(), request.body.clone());
    }
    Ok(request.show(&object))
}

fn create(store: &mut Store, options: Options, request: &Request) -> Result<Arc<Object>, Failure> {
    let (mut object, name) = (request.body.clone(), text(&request.body["metadata"]["name"]));
    if store.get(&request.resource, &key(&request.namespace, name)).is_some() {
        return Err(failure(409, "AlreadyExists", name));
    }
    stamp(store, &request.resource, &request.namespace, &mut object);
    if request.resource == "nodes" {
        admission::admit(
            &mut object,
            &if options.admission { store.all("nodetaintpolicies") } else { Vec::new() },
        );
    }
    finish(store, request, object)
}

/// Gives a new object what the server decides.
pub fn stamp(store: &Store, resource: &str, namespace: &str, object: &mut Value) {
    let metadata = &mut object["metadata"];
    metadata["uid"] = json!(format!("uid-{}", store.version + 1));
    metadata["creationTimestamp"] = json!(format!("{:.0}", clock::now()));
    if !namespace.is_empty() {
        metadata["namespace"] = json!(namespace);
    }
    match resource {
        "nodetaintpolicies" => metadata["generation"] = json!(1),
        "pods" => object["status"] = json!({"phase": "Pending"}),
        _ => {}
    }
}

fn patched(store: &Store, request: &Request, old: &Value, is_apply: bool) -> Result<Value, Failure> {
    let (mut new, mut patch) = (old.clone(), request.body.clone());
    if request.content_type.starts_with("application/json-patch") {
        let operations: json_patch::Patch = serde_json::from_value(patch).unwrap();
        json_patch::patch(&mut new, &operations).map_err(|_| failure(422, "Invalid", ""))?;
        return Ok(new);
    }
    if let Some(last) = store.applied.get(text(&old["metadata"]["uid"])).filter(|_| is_apply) {
        drop_fields(&mut new["spec"], &last["spec"]);
    }
    // Of the lists that are patched here, only conditions have a merge key.
    if request.content_type.contains("strategic")
        && let Some(conditions) = patch.pointer_mut("/status/conditions").and_then(Value::as_array_mut)
    {
        let is_kept = |old: &&Value| conditions.iter().all(|new| new["type"] != old["type"]);
        let kept: Vec<Value> = items(&old["status"]["conditions"]).iter().filter(is_kept).cloned().collect();
        conditions.extend(kept);
    }
    json_patch::merge(&mut new, &patch);
    Ok(new)
}

/// An apply takes off what its manager applied before, and leaves what others have set.
fn drop_fields(spec: &mut Value, applied: &Value) {
    spec.as_object_mut().unwrap().retain(|field, _| applied.get(field).is_none());
}

fn update(store: &mut Store, request: &Request, old: &Value, mut new: Value) -> Result<Arc<Object>, Failure> {
    if new["metadata"]
        .get("resourceVersion")
        .is_some_and(|named| *named != old["metadata"]["resourceVersion"])
    {
        return Err(failure(409, "Conflict", &request.name));
    }
    for field in ["resourceVersion", "uid", "creationTimestamp", "namespace"] {
        new["metadata"][field] = old["metadata"][field].clone();
    }
    // A kubelet can change its node's metadata through the status too.
    let kept: &[&str] = match (&*request.subresource, &*request.resource) {
        ("status", "nodetaintpolicies") => &["metadata", "spec"],
        ("status", _) => &["spec"],
        _ => &["status"],
    };
    for part in kept {
        new[part] = old[part].clone();
    }
    finish(store, request, new)
}

/// Validates and stores.
fn finish(store: &mut Store, request: &Request, mut object: Value) -> Result<Arc<Object>, Failure> {
    complete(store, &request.resource, &mut object);
    let taints = items(&object["spec"]["taints"]);
    let distinct: BTreeSet<_> =
        taints.iter().map(|taint| (text(&taint["key"]), text(&taint["effect"]))).collect();
    if distinct.len() < taints.len() {
        return Err(failure(422, "Invalid", &request.name));
    }
    // Nothing reads Events back, so none is kept.
    if request.is_dry_run() || request.resource == "events" {
        return Ok(Arc::new(Object { json: object.to_string(), value: object }));
    }
    Ok(store.put(&request.resource, object))
}

/// Gives an object the form in which it is stored, with a policy's defaults and generation.
pub fn complete(store: &Store, resource: &str, object: &mut Value) {
    tidy(resource, object);
    if resource != "nodetaintpolicies" {
        return;
    }
    for crd in store.all("customresourcedefinitions") {
        fill_defaults(object, &crd.value["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
    }
    let old = store.get(resource, &key("", text(&object["metadata"]["name"])));
    if let Some(old) = old.filter(|old| old.value["spec"] != object["spec"]) {
        object["metadata"]["generation"] = json!(old.value["metadata"]["generation"].as_i64().unwrap() + 1);
    }
}

/// Go leaves out what is empty.
fn tidy(resource: &str, object: &mut Value) {
    let drop_empty = |map: &mut Value| {
        let is_empty = |it: &Value| it.is_null() || *it == "" || *it == json!({}) || *it == json!([]);
        map.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !is_empty(value)));
    };
    object.as_object_mut().unwrap().retain(|_, part| !part.is_null());
    drop_empty(&mut object["metadata"]);
    if resource == "nodes" {
        object["spec"]["taints"].as_array_mut().into_iter().flatten().for_each(drop_empty);
        drop_empty(&mut object["spec"]);
    }
}

fn fill_defaults(value: &mut Value, schema: &Value) {
    let Some(fields) = value.as_object_mut() else { return };
    fields.retain(|_, field| !field.is_null());
    for (name, schema) in schema["properties"].as_object().into_iter().flatten() {
        if let Some(default) = schema.get("default") {
            fields.entry(name).or_insert_with(|| default.clone());
        }
        fields.get_mut(name).into_iter().for_each(|field| fill_defaults(field, schema));
    }
}

/// A pod that has a node stays until its kubelet has stopped it.
pub fn delete(store: &mut Store, resource: &str, object: &Value, options: &Value) -> Arc<Object> {
    let (mut object, is_now) = (object.clone(), options["gracePeriodSeconds"] == 0);
    let spec = &object["spec"];
    if resource != "pods"
        || is_now
        || spec["nodeName"].is_null()
        || spec["terminationGracePeriodSeconds"] == 0
    {
        return store.remove(resource, object);
    }
    if object["metadata"]["deletionTimestamp"].is_null() {
        let deadline = clock::now() + Duration::from_secs(30);
        object["metadata"]["deletionTimestamp"] = json!(format!("{deadline:.0}"));
    }
    store.put(resource, object)
}

fn evict(store: &mut Store, request: &Request, pod: &Value) -> Result<String, Failure> {
    let is_other = request.body["deleteOptions"]["preconditions"]
        .get("uid")
        .is_some_and(|it| *it != pod["metadata"]["uid"]);
    // A pod that has not started, or is on its way out, counts for no budget.
    let budget = store.all("poddisruptionbudgets").into_iter().find(|it| controllers::covers(&it.value, pod));
    if let Some(budget) = budget.filter(|_| crate::is_ready(pod)) {
        let mut budget = budget.value.clone();
        let Some(left) = budget["status"]["disruptionsAllowed"].as_u64().unwrap_or(0).checked_sub(1) else {
            let mut refusal = failure(429, "TooManyRequests", "");
            refusal["details"]["causes"] =
                json!([{"reason": "DisruptionBudget", "message": "the budget has no room"}]);
            return Err(refusal);
        };
        budget["status"]["disruptionsAllowed"] = json!(left);
        if !request.is_dry_run() && !is_other {
            store.put("poddisruptionbudgets", budget);
        }
    }
    if is_other {
        return Err(failure(409, "Conflict", &request.name));
    }
    if !request.is_dry_run() {
        delete(store, "pods", pod, &Value::Null);
    }
    Ok(json!({"kind": "Status", "status": "Success", "code": 201}).to_string())
}
