//! A node's labels or annotations.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

/// It is never changed, so copies of a node share it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Option<Map>")]
pub struct Pairs(Arc<Map>);

type Map = BTreeMap<Box<str>, Box<str>>;

impl Pairs {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(AsRef::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    /// The size of all keys and values together, which is how Kubernetes measures annotations.
    pub fn bytes(&self) -> usize {
        self.iter().map(|(key, value)| key.len() + value.len()).sum()
    }
}

impl From<Option<Map>> for Pairs {
    fn from(map: Option<Map>) -> Self {
        Self(Arc::new(map.unwrap_or_default()))
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Pairs {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(Arc::new(
            pairs.into_iter().map(|(key, value)| (key.as_ref().into(), value.as_ref().into())).collect(),
        ))
    }
}
