//! A read-only map of strings. A cache of thousands of nodes is mostly labels, and a `BTreeMap` spends two allocations
//! on each one. Here the keys are one text and the values another, so that nodes which are alike can share either.

use std::{borrow::Cow, collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Deserializer};

use super::pool::Pool;

#[derive(Clone, Default, PartialEq)]
pub struct Pairs {
    /// In order.
    keys: Arc<Texts>,
    values: Arc<Texts>,
}

/// Strings end to end.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Texts {
    text: Box<str>,
    /// Where each starts and ends.
    spans: Box<[(u32, u32)]>,
}

impl Texts {
    fn new<'a>(parts: impl Iterator<Item = &'a str> + Clone) -> Arc<Self> {
        let mut text = String::with_capacity(parts.clone().map(str::len).sum());
        // No API object or file has 4 GiB, so offsets fit.
        let push = |part| {
            let start = text.len() as u32;
            text.push_str(part);
            (start, text.len() as u32)
        };
        let spans = parts.map(push).collect();
        Arc::new(Self { text: text.into(), spans })
    }

    fn at(&self, (start, end): (u32, u32)) -> &str {
        &self.text[start as usize..end as usize]
    }

    fn iter(&self) -> impl Iterator<Item = &str> {
        self.spans.iter().map(|span| self.at(*span))
    }
}

impl Pairs {
    pub fn get(&self, key: &str) -> Option<&str> {
        let index = self.keys.spans.binary_search_by(|span| self.keys.at(*span).cmp(key)).ok()?;
        Some(self.values.at(self.values.spans[index]))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.keys.iter().zip(self.values.iter())
    }

    /// The size of all keys and values together, which is how Kubernetes measures annotations.
    pub fn bytes(&self) -> usize {
        self.keys.text.len() + self.values.text.len()
    }

    pub fn share(&mut self, pool: &mut Pool<Texts>) {
        pool.share(&mut self.keys);
        pool.share(&mut self.values);
    }
}

impl<K: AsRef<str> + Ord, V: AsRef<str>> FromIterator<(K, V)> for Pairs {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let sorted: BTreeMap<K, V> = pairs.into_iter().collect();
        Self {
            keys: Texts::new(sorted.keys().map(AsRef::as_ref)),
            values: Texts::new(sorted.values().map(AsRef::as_ref)),
        }
    }
}

impl<'de> Deserialize<'de> for Pairs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// Borrows from the input unless it has escapes.
        #[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
        #[serde(transparent)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

        let map = Option::<BTreeMap<Text, Text>>::deserialize(deserializer)?;
        Ok(map.into_iter().flatten().map(|(key, value)| (key.0, value.0)).collect())
    }
}

impl fmt::Debug for Pairs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
