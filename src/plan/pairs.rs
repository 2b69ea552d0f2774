//! A node's labels or annotations.

use std::{collections::BTreeMap, sync::Arc};

use internment::ArcIntern;
use serde::Deserialize;

/// In the order of the keys. It is never changed, so copies of a node share it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Option<BTreeMap<String, String>>")]
pub struct Pairs(Arc<[(Text, Text)]>);

/// A group's nodes have nearly the same labels. A copy for each would be most of the controller's memory.
type Text = ArcIntern<String>;

impl Pairs {
    pub fn get(&self, key: &str) -> Option<&str> {
        let position = self.0.binary_search_by(|(found, _)| found.as_str().cmp(key)).ok()?;
        Some(&self.0[position].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The size of all keys and values together, which is how Kubernetes measures annotations.
    pub fn bytes(&self) -> usize {
        self.iter().map(|(key, value)| key.len() + value.len()).sum()
    }
}

impl From<Option<BTreeMap<String, String>>> for Pairs {
    fn from(map: Option<BTreeMap<String, String>>) -> Self {
        Self(
            map.unwrap_or_default()
                .into_iter()
                .map(|(key, value)| (Text::new(key), Text::new(value)))
                .collect(),
        )
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Pairs {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let map =
            pairs.into_iter().map(|(key, value)| (key.as_ref().into(), value.as_ref().into())).collect();
        Self::from(Some(map))
    }
}
