//! Objects that no reader takes. Those that seem to hold taints or labels for nodes get a warning, and not a mere note.

use serde_json::Value;

use super::{
    encoded,
    notes::{Note, Notes},
    script,
};
use crate::cli::files::yaml::Part;

pub fn skip(object: Part, notes: &Notes) {
    let kind = object.string("kind").unwrap_or("a document");
    // Cluster API's providers have a kind for each cloud's own pools, with that cloud's word for node labels.
    let has_pool_labels = kind.ends_with("MachinePool")
        && ["spec.labels", "spec.kubernetesLabels"].iter().any(|it| object.get(it).is_some());
    let has_entries = has_pool_labels || kind != "NodeTaintPolicy" && has_entries(&object.json());
    let note = if has_entries { Note::Unread } else { Note::OtherKind };
    notes.add_in(note, kind, object.place());
}

pub fn has_entries(value: &Value) -> bool {
    let sets_entries = |text: &str| script::has_flags(text) || script::has_settings(text);
    match value {
        Value::String(text) => {
            sets_entries(text) || encoded::decoded(text).is_some_and(|it| sets_entries(&it))
        }
        Value::Array(items) => items.iter().any(has_entries),
        Value::Object(fields) => {
            fields.iter().any(|(key, value)| is_for_entries(key) && is_set(value) || has_entries(value))
        }
        _ => false,
    }
}

fn is_for_entries(key: &str) -> bool {
    let key = key.to_lowercase().replace(['_', '-', '+'], "");
    ["taint", "nodelabel"].iter().any(|word| key.trim_end_matches('s').ends_with(word))
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => false,
    }
}
