//! A read-only map of strings in two allocations. A cache of thousands of nodes is mostly labels, and a
//! `BTreeMap` spends two allocations on each one.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer};

#[derive(Clone, Default, PartialEq)]
pub struct Pairs {
    /// Keys and values end to end, in key order.
    text: Box<str>,
    /// Where each pair's key starts, and where its value does.
    starts: Box<[(u32, u32)]>,
}

impl Pairs {
    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.starts.binary_search_by(|&(k, v)| self.text[k as usize..v as usize].cmp(key));
        found.ok().map(|i| self.pair(i).1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        (0..self.starts.len()).map(|i| self.pair(i))
    }

    fn pair(&self, i: usize) -> (&str, &str) {
        let (key, value) = self.starts[i];
        let end = self.starts.get(i + 1).map_or(self.text.len(), |next| next.0 as usize);
        (&self.text[key as usize..value as usize], &self.text[value as usize..end])
    }
}

impl<K: AsRef<str> + Ord, V: AsRef<str>> FromIterator<(K, V)> for Pairs {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let sorted: BTreeMap<K, V> = pairs.into_iter().collect();
        let mut text =
            String::with_capacity(sorted.iter().map(|(k, v)| k.as_ref().len() + v.as_ref().len()).sum());
        // An API object is a few megabytes at most, so offsets fit.
        let mut push = |part: &str| {
            let start = text.len() as u32;
            text.push_str(part);
            start
        };
        let starts = sorted.iter().map(|(key, value)| (push(key.as_ref()), push(value.as_ref()))).collect();
        Self { text: text.into(), starts }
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
