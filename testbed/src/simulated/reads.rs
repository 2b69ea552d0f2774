//! Gets, paged and cached lists, and what a watch is told of each change.

use std::time::Duration;

use serde_json::json;

use super::{
    Failure, failure,
    request::Request,
    store::{Change, Store},
};

pub fn get(store: &Store, request: &Request) -> Result<String, Failure> {
    let object = store
        .get(&request.resource, &request.key())
        .ok_or_else(|| failure(404, "NotFound", &request.name))?;
    Ok(request.show(&object))
}

/// A list from the cache is behind by `lag`. Every page shows the cluster as the first one did.
pub fn list(store: &mut Store, request: &Request, lag: Duration) -> String {
    let (latest, table) = (store.version, store.table_mut(&request.resource));
    let token = request.parameter("continue").and_then(|token| token.split_once('-'));
    let version = match (token, request.parameter("resourceVersion")) {
        (Some((version, _)), _) => version.parse().unwrap(),
        (None, Some("0")) => table.first_within(lag).map_or(latest, |change| change.version - 1),
        (None, Some(version)) if request.parameter("resourceVersionMatch") == Some("Exact") => {
            version.parse().unwrap()
        }
        (None, _) => latest,
    };
    let (objects, last_key) = (table.as_of(version), token.map_or("", |(_, key)| key));
    let mut rest =
        objects.iter().filter(|(key, object)| key.as_str() > last_key && request.selects(&object.value));
    let limit = request.parameter("limit").map_or(usize::MAX, |limit| limit.parse().unwrap());
    let page: Vec<_> = rest.by_ref().take(limit).collect();
    let mut metadata = json!({"resourceVersion": version.to_string()});
    if let (Some((key, _)), Some(_)) = (page.last(), rest.next()) {
        metadata["continue"] = json!(format!("{version}-{key}"));
    }
    let items: Vec<String> = page.iter().map(|(_, object)| request.show(object)).collect();
    format!(r#"{{"metadata":{metadata},"items":[{}]}}"#, items.join(","))
}

/// An object that comes into the selection or leaves it is told as added or deleted.
pub fn event(request: &Request, change: &Change) -> Option<String> {
    let old = change.old.as_ref().filter(|old| request.selects(&old.value));
    let type_ = match (old.is_some(), !change.is_deletion && request.selects(&change.new.value)) {
        (false, false) => return None,
        (false, true) => "ADDED",
        (true, true) => "MODIFIED",
        (true, false) => "DELETED",
    };
    Some(format!("{{\"type\":\"{type_}\",\"object\":{}}}\n", request.show(&change.new)))
}
