//! A whole policy as a user wrote it, judged as `kubectl apply` and the API server would.

use kube::{Resource, api::ObjectMeta};
use serde_json::{Value, json};

use super::{
    NodeTaintPolicy, Spec, decode,
    grammar::*,
    validate::{Fault, Faults},
};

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
        faults.text("metadata.name", metadata.name.as_deref().unwrap_or_default(), &OBJECT_NAME, MAX_NAME);
        for (key, value) in metadata.labels.iter().flatten() {
            let path = format!("metadata.labels[{key}]");
            faults.text(&path, key, &KEY, MAX_KEY);
            faults.text(&path, value, &VALUE, MAX_VALUE);
        }
        for key in metadata.annotations.iter().flat_map(|all| all.keys()) {
            faults.text(&format!("metadata.annotations[{key}]"), key, &ANNOTATION_KEY, MAX_KEY);
        }
    }
    let spec = decode(object.get("spec").unwrap_or(&nothing)).map_err(|more| faults.0.extend(more));
    metadata.zip(spec.ok()).filter(|_| faults.0.is_empty()).ok_or(faults.0)
}

/// The API server drops a field that is null, but takes a null label or annotation as empty.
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
        _ => value.clone(),
    }
}
