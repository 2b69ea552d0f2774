//! What a request asks for, read from its path, query and headers.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    store::{Object, key},
    text,
};

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub resource: String,
    /// Each of these is empty if the path has none.
    pub namespace: String,
    pub name: String,
    pub subresource: String,
    pub content_type: String,
    pub body: Value,
    query: BTreeMap<String, String>,
    accept: String,
}

impl Request {
    pub fn new(head: &http::request::Parts, body: &[u8]) -> Self {
        let steps: Vec<&str> = head.uri.path().split('/').collect();
        let (namespace, rest) = match &steps[if steps[1] == "api" { 3 } else { 4 }..] {
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            rest => ("", rest),
        };
        let [resource, name, subresource] =
            [0, 1, 2].map(|i| rest.get(i).copied().unwrap_or_default().into());
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        Self {
            method: head.method.to_string(),
            resource,
            namespace: namespace.into(),
            name,
            subresource,
            content_type: header("content-type").into(),
            body: serde_json::from_slice(body).unwrap_or_default(),
            query: form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect(),
            accept: header("accept").into(),
        }
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn key(&self) -> String {
        key(&self.namespace, &self.name)
    }

    pub fn is_dry_run(&self) -> bool {
        self.parameter("dryRun").is_some() || !self.body["deleteOptions"]["dryRun"].is_null()
    }

    /// Selectors may have `=` and `!=`.
    pub fn selects(&self, object: &Value) -> bool {
        let all_hold = |selector, find: for<'a> fn(&'a Value, &str) -> &'a Value| {
            self.parameter(selector).into_iter().flat_map(|terms| terms.split(',')).all(|term| {
                let (key, value) = term.split_once('=').expect("a selector that the simulation knows");
                (text(find(object, key.trim_end_matches('!'))) == value) != key.ends_with('!')
            })
        };
        (self.namespace.is_empty() || object["metadata"]["namespace"] == self.namespace)
            && all_hold("labelSelector", |object, key| &object["metadata"]["labels"][key])
            && all_hold("fieldSelector", |object, path| {
                path.split('.').fold(object, |part, step| &part[step])
            })
    }

    /// The object as JSON, in the form that was asked for.
    pub fn show(&self, object: &Object) -> String {
        if self.accept.contains("as=Table") {
            return json!({"metadata": {"resourceVersion": object.value["metadata"]["resourceVersion"]}})
                .to_string();
        }
        if !self.accept.contains("as=PartialObjectMetadata") {
            return object.json.clone();
        }
        json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": object.value["metadata"]})
            .to_string()
    }
}
