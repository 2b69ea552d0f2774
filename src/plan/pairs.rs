//! A read-only map of strings. A cache of thousands of nodes is mostly labels, and a `BTreeMap` spends two allocations
//! on each one. Here the keys are one text and the values another, so that nodes which are alike can share either.

use std::{borrow::Cow, cmp::Ordering, collections::BTreeMap, fmt, sync::Arc};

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
    /// Where each ends.
    ends: Box<[u32]>,
}

impl Texts {
    fn new<'a>(parts: impl Iterator<Item = &'a str> + Clone) -> Arc<Self> {
        let mut text = String::with_capacity(parts.clone().map(str::len).sum());
        // No API object or file has 4 GiB, so offsets fit.
        let push = |part| {
            text.push_str(part);
            text.len() as u32
        };
        let ends = parts.map(push).collect();
        Arc::new(Self { text: text.into(), ends })
    }

    fn get(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start as usize..self.ends[index] as usize]
    }
}

impl Pairs {
    pub fn get(&self, key: &str) -> Option<&str> {
        let (mut low, mut high) = (0, self.keys.ends.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.keys.get(middle).cmp(key) {
                Ordering::Less => low = middle + 1,
                Ordering::Greater => high = middle,
                Ordering::Equal => return Some(self.values.get(middle)),
            }
        }
        None
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        (0..self.keys.ends.len()).map(|index| (self.keys.get(index), self.values.get(index)))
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
