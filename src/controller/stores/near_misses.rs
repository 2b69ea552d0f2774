//! For each policy that selects no node, the first node that it nearly selects.
//!
//! Finding one means trying every node, so that is done once for each version of a policy. From then on only the
//! nodes that change are tried.

use std::{collections::BTreeMap, sync::Arc};

use crate::plan::{self, Name, Node, Policy};

#[derive(Default)]
pub struct NearMisses(BTreeMap<Name, Search>);

struct Search {
    policy: Arc<Policy>,
    /// The node, and the words for how it misses.
    found: Option<(Name, String)>,
}

impl NearMisses {
    pub fn get(&self, policy: &str) -> Option<&str> {
        self.0.get(policy)?.found.as_ref().map(|(_, words)| words.as_str())
    }

    /// Keeps an answer for just these policies. `nodes` must give the nodes in the order of their names.
    pub fn cover<'a, I>(&mut self, policies: Vec<&Arc<Policy>>, nodes: impl Fn() -> I)
    where
        I: Iterator<Item = &'a Node>,
    {
        let mut old = std::mem::take(&mut self.0);
        for policy in policies {
            let known = old.remove(&policy.name).filter(|search| Arc::ptr_eq(&search.policy, policy));
            let search = known.unwrap_or_else(|| Search {
                policy: policy.clone(),
                found: nodes().find_map(|node| near_miss(policy, node)),
            });
            self.0.insert(policy.name.clone(), search);
        }
    }

    pub fn update_node(&mut self, node: &Node) {
        self.0.retain(|_, search| {
            let found_at = search.found.as_ref().map(|(name, _)| name.clone());
            if found_at.as_ref().is_some_and(|name| *name < node.name) {
                return true;
            }
            match near_miss(&search.policy, node) {
                Some(found) => search.found = Some(found),
                // The node that was the answer no longer is, so the search must be made again.
                None if found_at.as_ref() == Some(&node.name) => return false,
                None => {}
            }
            true
        });
    }

    pub fn forget_node(&mut self, node: &Name) {
        self.0.retain(|_, search| search.found.as_ref().is_none_or(|(name, _)| name != node));
    }
}

fn near_miss(policy: &Policy, node: &Node) -> Option<(Name, String)> {
    plan::near_miss(policy, node).map(|words| (node.name.clone(), words))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::plan::tests::{node, policy};

    #[test]
    fn all_nodes_are_tried_once_and_then_only_when_the_answer_is_lost() {
        let policy = Arc::new(policy("p", "nodeSelector: {matchLabels: {group: web}}"));
        let named = |name: &str, labels| Node { name: name.into(), ..node(labels) };
        let (mut misses, scans) = (NearMisses::default(), Cell::new(0));
        let answer = |misses: &mut NearMisses, nodes: &[Node]| {
            misses.cover(vec![&policy], || {
                scans.set(scans.get() + 1);
                nodes.iter()
            });
            (misses.get("p").map(|words| words[..6].to_owned()), scans.get())
        };
        let mut nodes = [named("a", "group=db"), named("b", "group=db"), named("c", "group=db")];
        assert_eq!([(); 2].map(|()| answer(&mut misses, &nodes)), [(None, 1), (None, 1)]);
        for (index, labels, found, scans) in [
            (1, "group=web-1", "b", 1),
            (2, "group=web-2", "b", 1),
            (0, "group=WEB", "a", 1),
            (0, "", "b", 2),
        ] {
            nodes[index] = named(&nodes[index].name, labels);
            misses.update_node(&nodes[index]);
            assert_eq!(answer(&mut misses, &nodes), (Some(format!("node {found}")), scans));
        }
        misses.forget_node(&"b".into());
        assert_eq!(answer(&mut misses, &nodes[2..]), (Some("node c".into()), 3));
    }
}
