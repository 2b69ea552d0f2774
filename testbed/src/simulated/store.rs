//! What etcd does: one order of versions for all objects, and the history that watches and paged lists read.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};

use super::text;

/// One version of an object.
pub struct Object {
    pub value: Value,
    pub json: String,
}

pub struct Change {
    pub version: u64,
    pub at: Instant,
    key: String,
    pub old: Option<Arc<Object>>,
    /// For a deletion it is the last state, with the deletion's version.
    pub new: Arc<Object>,
    pub is_deletion: bool,
}

#[derive(Default)]
pub struct Table {
    /// By `namespace/name`.
    pub objects: BTreeMap<String, Arc<Object>>,
    history: Vec<Change>,
    pub changed: Arc<Notify>,
}

impl Table {
    pub fn changes_after(&self, version: u64) -> &[Change] {
        &self.history[self.history.partition_point(|change| change.version <= version)..]
    }

    pub fn as_of(&self, version: u64) -> BTreeMap<String, Arc<Object>> {
        let mut objects = self.objects.clone();
        for change in self.changes_after(version).iter().rev() {
            match &change.old {
                Some(old) => objects.insert(change.key.clone(), old.clone()),
                None => objects.remove(&change.key),
            };
        }
        objects
    }

    /// The first change that was made less than `lag` ago.
    pub fn first_within(&self, lag: Duration) -> Option<&Change> {
        self.history.get(self.history.partition_point(|change| change.at.elapsed() >= lag))
    }
}

#[derive(Default)]
pub struct Store {
    pub version: u64,
    /// By resource.
    tables: BTreeMap<String, Table>,
    /// What was last applied to each object, by its uid.
    pub applied: BTreeMap<String, Value>,
    hasher: DefaultHasher,
}

pub fn key(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}

impl Store {
    pub fn table_mut(&mut self, resource: &str) -> &mut Table {
        self.tables.entry(resource.into()).or_default()
    }

    pub fn get(&self, resource: &str, key: &str) -> Option<Arc<Object>> {
        self.tables.get(resource)?.objects.get(key).cloned()
    }

    pub fn all(&self, resource: &str) -> Vec<Arc<Object>> {
        self.tables.get(resource).into_iter().flat_map(|table| table.objects.values().cloned()).collect()
    }

    /// A write that changes nothing makes no version.
    pub fn put(&mut self, resource: &str, value: Value) -> Arc<Object> {
        match self.get(resource, &key_of(&value)) {
            Some(old) if old.value == value => old,
            _ => self.record(resource, value, false),
        }
    }

    pub fn remove(&mut self, resource: &str, value: Value) -> Arc<Object> {
        self.record(resource, value, true)
    }

    pub fn digest(&self) -> u64 {
        self.hasher.finish()
    }

    pub fn quiet_for(&self, but: &str) -> Duration {
        let others = self.tables.iter().filter(|(resource, _)| *resource != but);
        others.filter_map(|(_, table)| Some(table.history.last()?.at.elapsed())).min().unwrap_or_default()
    }

    fn record(&mut self, resource: &str, mut value: Value, is_deletion: bool) -> Arc<Object> {
        self.version += 1;
        value["metadata"]["resourceVersion"] = json!(self.version.to_string());
        let (version, key) = (self.version, key_of(&value));
        let new = Arc::new(Object { json: value.to_string(), value });
        (crate::clock::now(), is_deletion, &new.json).hash(&mut self.hasher);
        let table = self.table_mut(resource);
        let old = if is_deletion {
            table.objects.remove(&key)
        } else {
            table.objects.insert(key.clone(), new.clone())
        };
        table.history.push(Change { version, at: Instant::now(), key, old, new: new.clone(), is_deletion });
        table.changed.notify_waiters();
        new
    }
}

fn key_of(object: &Value) -> String {
    key(text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}
