//! Where the DaemonSets that startup taints wait for have a Ready pod. No other pod is watched.

use std::{
    collections::{BTreeMap, BTreeSet},
    task::{Context, Poll},
};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::{core::Selector, runtime::watcher::Event};
use tokio_stream::StreamMap;

use crate::{
    k8s::{
        ApiClient,
        pods::Pod,
        watch::{self, Target, WatchFault},
    },
    plan::{Name, Policies},
    policy::DaemonSetRef,
};

#[derive(Default)]
struct Watched {
    selector: Option<Selector>,
    /// The node and the name of each Ready pod.
    ready_pods: BTreeSet<(Name, Name)>,
    /// Why there is no watch on its pods.
    obstacle: Option<String>,
    set_fault: WatchFault,
    pods_fault: WatchFault,
}

pub struct DaemonSetReadiness {
    api: ApiClient,
    watched: BTreeMap<DaemonSetRef, Watched>,
    sets: StreamMap<DaemonSetRef, BoxStream<'static, Option<DaemonSet>>>,
    pods: StreamMap<DaemonSetRef, BoxStream<'static, Event<Pod>>>,
}

impl DaemonSetReadiness {
    pub fn new(api: ApiClient) -> Self {
        Self { api, watched: BTreeMap::new(), sets: StreamMap::new(), pods: StreamMap::new() }
    }

    /// Starts and stops watches so that they cover what the policies name.
    pub fn follow(&mut self, policies: &Policies) {
        let named: BTreeSet<&DaemonSetRef> =
            policies.live.values().flat_map(|policy| policy.daemon_sets()).collect();
        for (set, _) in self.watched.extract_if(.., |set, _| !named.contains(set)) {
            self.sets.remove(&set);
            self.pods.remove(&set);
        }
        for set in named {
            if self.watched.contains_key(set) {
                continue;
            }
            let watched = self.watched.entry(set.clone()).or_default();
            let target = Target::in_namespace(&format!("daemonsets {set}"), &set.namespace);
            match watch::watch_one(&self.api, target, &set.name) {
                Ok(watch) => {
                    watched.set_fault = watch.fault;
                    self.sets.insert(set.clone(), watch.events);
                }
                Err(error) => watched.obstacle = Some(error.to_string()),
            }
        }
    }

    /// The DaemonSets that have a Ready pod on this node.
    pub fn ready_on(&self, node: &Name) -> Vec<DaemonSetRef> {
        let is_ready = |watched: &Watched| {
            let first_from_here = watched.ready_pods.range((node.clone(), Name::default())..).next();
            first_from_here.is_some_and(|(found, _)| found == node)
        };
        self.watched.iter().filter(|(_, watched)| is_ready(watched)).map(|(set, _)| set.clone()).collect()
    }

    /// Why this DaemonSet's pods cannot be seen.
    pub fn fault(&self, set: &DaemonSetRef) -> Option<String> {
        let watched = self.watched.get(set)?;
        watched.set_fault.advice().or(watched.obstacle.clone()).or(watched.pods_fault.advice())
    }

    /// Gives the next node on which a pod has become Ready, or has stopped being so.
    pub fn poll_changed_node(&mut self, context: &mut Context) -> Poll<Name> {
        while let Poll::Ready(Some((set, found))) = self.sets.poll_next_unpin(context) {
            self.on_daemon_set(set, found);
        }
        while let Poll::Ready(Some((set, event))) = self.pods.poll_next_unpin(context) {
            if let Some(node) = self.on_pod(&set, event) {
                return Poll::Ready(node);
            }
        }
        Poll::Pending
    }

    fn on_daemon_set(&mut self, set: DaemonSetRef, found: Option<DaemonSet>) {
        let Some(watched) = self.watched.get_mut(&set) else { return };
        let selector = found.and_then(|found| Selector::try_from(found.spec?.selector).ok());
        if selector.is_some() && selector == watched.selector {
            return;
        }
        *watched = Watched { set_fault: watched.set_fault.clone(), ..Watched::default() };
        self.pods.remove(&set);
        let Some(selector) = selector else {
            watched.obstacle = Some("that DaemonSet does not exist".into());
            return;
        };
        let target = Target::in_namespace(&format!("pods of {set}"), &set.namespace).with_labels(&selector);
        match watch::watch(&self.api, target) {
            Ok(watch) => {
                watched.selector = Some(selector);
                watched.pods_fault = watch.fault;
                self.pods.insert(set, watch.events);
            }
            Err(error) => watched.obstacle = Some(error.to_string()),
        }
    }

    fn on_pod(&mut self, set: &DaemonSetRef, event: Event<Pod>) -> Option<Name> {
        let ready_pods = &mut self.watched.get_mut(set)?.ready_pods;
        let (is_ready, pod) = match event {
            Event::Apply(Pod { pod, .. }) | Event::InitApply(Pod { pod, .. }) => (pod.is_ready_for(set), pod),
            Event::Delete(Pod { pod, .. }) => (false, pod),
            // A relist tells of no deletions. Forgetting only makes a taint wait a moment longer.
            Event::Init => {
                ready_pods.clear();
                return None;
            }
            Event::InitDone => return None,
        };
        let key = (pod.node.clone(), pod.name.into());
        let has_changed = if is_ready { ready_pods.insert(key) } else { ready_pods.remove(&key) };
        has_changed.then_some(pod.node)
    }
}
