//! A whole policy as a user wrote it, judged as `kubectl apply` and the API server would.

use std::sync::LazyLock;

use kube::{CustomResourceExt, Resource, api::ObjectMeta};
use serde_json::{Value, json};

use super::{
    NodeTaintPolicy, Spec, decode,
    grammar::*,
    validate::{Fault, Faults},
};

/// The CRD's OpenAPI schema.
pub static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    json!(NodeTaintPolicy::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take()
});

pub fn decode_object(object: &Value) -> Result<(ObjectMeta, Spec), Vec<Fault>> {
    let (mut faults, object) = (Faults::default(), as_stored(object, ""));
    for (field, ours) in
        [("apiVersion", NodeTaintPolicy::api_version(&())), ("kind", NodeTaintPolicy::kind(&()))]
    {
        faults.require(object[field] == *ours, field, &format!("must be {ours}"));
    }
    for field in object.as_object().into_iter().flat_map(|fields| fields.keys()) {
        faults.require(
            ["apiVersion", "kind", "metadata", "spec", "status"].contains(&&**field),
            field,
            UNKNOWN_FIELD,
        );
    }
    let nothing = json!({});
    let metadata: Option<ObjectMeta> = faults.read("metadata", object.get("metadata").unwrap_or(&nothing));
    if let Some(metadata) = &metadata {
        match &metadata.name {
            Some(name) => faults.text("metadata.name", name, &OBJECT_NAME, MAX_NAME),
            None => faults.require(false, "metadata.name", "is required"),
        }
        for (key, value) in metadata.labels.iter().flatten() {
            let path = format!("metadata.labels[{key}]");
            faults.text(&path, key, &KEY, MAX_KEY);
            faults.text(&path, value, &VALUE, MAX_VALUE);
        }
        for key in metadata.annotations.iter().flat_map(|all| all.keys()) {
            faults.text(&format!("metadata.annotations[{key}]"), key, &ANNOTATION_KEY, MAX_KEY);
        }
    }
    let lists = lists_for_maps("spec", &object["spec"], &SCHEMA["properties"]["spec"]);
    let spec = if lists.is_empty() { decode(object.get("spec").unwrap_or(&nothing)) } else { Err(lists) };
    let spec = spec.map_err(|more| faults.0.extend(more));
    metadata.zip(spec.ok()).filter(|_| faults.0.is_empty()).ok_or(faults.0)
}

/// serde would fill a struct from a list, field by field.
fn lists_for_maps(path: &str, value: &Value, schema: &Value) -> Vec<Fault> {
    match value {
        // Below an unknown field there is nothing to find, and its name may be megabytes long.
        _ if schema.is_null() => Vec::new(),
        Value::Array(_) if schema["type"] == "object" => {
            vec![Fault {
                path: path.into(),
                cause: "is a list, but must be a map, as in {key: value}".into(),
            }]
        }
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(i, item)| lists_for_maps(&format!("{path}[{i}]"), item, &schema["items"]))
            .collect(),
        Value::Object(fields) => (fields.iter())
            .flat_map(|(key, value)| {
                lists_for_maps(&format!("{path}.{key}"), value, &schema["properties"][key])
            })
            .collect(),
        _ => Vec::new(),
    }
}

/// The API server drops a field that is null, but takes a null label or annotation as empty, and 1.0 as 1.
fn as_stored(value: &Value, field: &str) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| as_stored(item, "")).collect(),
        Value::Object(fields) => {
            let empty = ["labels", "annotations", "matchLabels"].contains(&field).then(|| json!(""));
            let stored = |key: &str, value: &Value| {
                if value.is_null() { empty.clone() } else { Some(as_stored(value, key)) }
            };
            fields.iter().filter_map(|(key, value)| Some((key, stored(key, value)?))).collect()
        }
        Value::Number(number) if ["priority", "maxUnavailable", "maxNodes"].contains(&field) => {
            let whole = number.as_f64().filter(|float| number.is_f64() && float.fract() == 0.0);
            whole.map_or_else(|| value.clone(), |whole| json!(whole as i64))
        }
        _ => value.clone(),
    }
}
