//! Patterns for the names that a provider makes from a prefix.
//!
//! It adds the time, as in `gpu-20260102…`. So `gpu-20*` fits this group and each that replaces it, and unlike
//! `gpu-*` does not fit `gpu-large-20260102…`.

use super::pool::Pool;
use crate::policy::keys;

/// How the added part may begin, from the first choice to the last.
const STARTS: [&[&str]; 4] = [&["20"], &["202", "203"], &["2", "3"], &[""]];
/// After a longer prefix, Google's provider may leave the century out.
const LONGEST_GKE_PREFIX: usize = 14;

/// Patterns that fit this pool's name and that of no other pool in its cluster, if there are any.
pub fn patterns(pool: &Pool, all: &[Pool]) -> Option<Vec<String>> {
    let (prefix, own) = (pool.prefix?, likely_name(pool)?);
    let is_sibling = |other: &&Pool| !std::ptr::eq(*other, pool) && other.may_share_cluster(pool);
    let siblings: Vec<String> = all.iter().filter(is_sibling).filter_map(likely_name).collect();
    let fits = |starts: &[&str], name: &str| {
        name.strip_prefix(prefix).is_some_and(|added| starts.iter().any(|start| added.starts_with(start)))
    };
    let starts = STARTS
        .into_iter()
        .find(|starts| fits(starts, &own) && !siblings.iter().any(|it| fits(starts, it)))?;
    Some(starts.iter().map(|start| format!("{prefix}{start}*")).collect())
}

/// Its name, or one like that which it will get.
fn likely_name(pool: &Pool) -> Option<String> {
    match (pool.name, pool.prefix) {
        (Some(name), _) => Some(name.into()),
        (None, Some(prefix)) if pool.label == keys::GKE && prefix.len() > LONGEST_GKE_PREFIX => {
            Some(format!("{prefix}260102001"))
        }
        (None, prefix) => Some(format!("{}20260102030405060700000001", prefix?)),
    }
}
