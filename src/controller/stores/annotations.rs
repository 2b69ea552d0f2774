//! Keeps others' large annotations out of the node store.
//!
//! A plan reads only the annotations that a policy or the record names, and our own. When a policy names a new one, the
//! nodes are listed again, and one that may have it is not written until then: its value would be lost.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    k8s::objects::Node,
    plan::{self, Entry, Kind, Plan, Policies, Policy},
    policy::grammar::OWN_PREFIX,
};

/// Most nodes have less than this, and so never need another list.
const KEPT_WHOLE: usize = 1024;

/// It is shared with the watch, which cuts each node down before it waits in a batch.
#[derive(Clone, Default)]
pub struct AnnotationFilter(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The keys that policies name.
    named: Arc<BTreeSet<String>>,
    /// Whether a list was asked for since they last changed.
    has_asked: bool,
    list_again: Arc<Notify>,
}

impl AnnotationFilter {
    pub fn set_watch(&self, list_again: Arc<Notify>) {
        self.0.lock().list_again = list_again;
    }

    pub fn follow(&self, policies: &Policies) {
        let named: BTreeSet<String> = policies.live.values().flat_map(|it| keys_of(it)).cloned().collect();
        let mut state = self.0.lock();
        if *state.named != named {
            (state.named, state.has_asked) = (Arc::new(named), false);
        }
    }

    pub fn cut_down(&self, mut stored: Node) -> Node {
        let annotations = &stored.node.annotations;
        let others = annotations.iter().filter(|(key, _)| !key.starts_with(OWN_PREFIX));
        if others.map(|(key, value)| key.len() + value.len()).sum::<usize>() <= KEPT_WHOLE {
            return stored;
        }
        let (named, record) = (self.0.lock().named.clone(), plan::read_record(&stored.node).0);
        let is_read = |(key, _): &(&str, &str)| {
            key.starts_with(OWN_PREFIX)
                || named.contains(*key)
                || record.claims.contains_key(&Entry::new(Kind::Annotation, key))
        };
        stored.node.annotations = annotations.iter().filter(is_read).collect();
        stored.spared_annotations = Some(named);
        stored
    }

    /// Has the nodes listed again, once for each set of keys. Each node that was cut down is then planned again.
    pub fn ask_for_list(&self) {
        let mut state = self.0.lock();
        if !std::mem::replace(&mut state.has_asked, true) {
            state.list_again.notify_one();
        }
    }
}

/// Whether the plan rests on an annotation that may have been cut from the node.
pub fn lacks_annotations(plan: &Plan, node: &Node, policies: &Policies) -> bool {
    let Some(spared) = &node.spared_annotations else { return false };
    let mut keys = plan.policies.keys().filter_map(|name| policies.get(name).ok()).flat_map(keys_of);
    keys.any(|key| !spared.contains(key) && node.node.annotations.get(key).is_none())
}

fn keys_of(policy: &Policy) -> impl Iterator<Item = &String> {
    policy.desired.keys().filter(|entry| entry.kind == Kind::Annotation).map(|entry| &entry.key)
}
