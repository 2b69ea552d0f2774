//! The DaemonSets that checks name, and where each has a Ready pod. No other pod is watched.

use std::{
    collections::{BTreeMap, BTreeSet},
    task::{Context, Poll},
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::{core::Selector, runtime::watcher::Event};
use tokio::time::Instant;
use tokio_stream::StreamMap;

use crate::{
    k8s::{
        ApiClient,
        pods::Pod,
        watch::{self, Target, WatchFault},
    },
    plan::{
        Name, Policies,
        agent::{Agent, AgentOnNode, Readiness},
    },
    policy::DaemonSetRef,
};

/// A watch that resumes counts as healthy from its first byte, before it has brought what was missed.
const CATCH_UP: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Watched {
    /// What plans are told.
    agent: Agent,
    /// What the watch on the DaemonSet last gave, or why there is no watch.
    found: Agent,
    selector: Option<Selector>,
    /// By the pod's node and name.
    pods: BTreeMap<(Name, Name), Readiness>,
    has_listed_pods: bool,
    set_fault: WatchFault,
    pods_fault: WatchFault,
    /// Once a fault has ended, when the watches are trusted again.
    trusted_at: Option<Instant>,
}

impl Watched {
    /// Brings `agent` up to date, and returns whether it has changed.
    fn refresh(&mut self, now: Instant) -> bool {
        let agent = if let Some(advice) = self.set_fault.advice().or(self.pods_fault.advice()) {
            self.trusted_at = None;
            let hint = "the chart grants it for each of startupTaints.daemonSetNamespaces";
            let is_denied = advice.starts_with("not allowed");
            Agent::Unreadable(if is_denied { format!("{advice}; {hint}") } else { advice }.into())
        } else if matches!(self.agent, Agent::Unreadable(_))
            && self.agent != self.found
            && now < *self.trusted_at.get_or_insert(now + CATCH_UP)
        {
            return false;
        } else if matches!(self.found, Agent::Known(_)) && !self.has_listed_pods {
            self.trusted_at = None;
            Agent::Unseen
        } else {
            self.trusted_at = None;
            self.found.clone()
        };
        let has_changed = agent != self.agent;
        self.agent = agent;
        has_changed
    }
}

pub struct DaemonSetReadiness {
    api: ApiClient,
    watched: BTreeMap<DaemonSetRef, Watched>,
    sets: StreamMap<DaemonSetRef, BoxStream<'static, Option<DaemonSet>>>,
    pods: StreamMap<DaemonSetRef, BoxStream<'static, Event<Pod>>>,
    changes: AgentChanges,
}

#[derive(Default)]
pub struct AgentChanges {
    /// The DaemonSets of which something else is known now, on every node.
    pub sets: BTreeSet<DaemonSetRef>,
    /// The nodes on which a pod has become Ready, or has stopped being so.
    pub nodes: BTreeSet<Name>,
}

impl DaemonSetReadiness {
    pub fn new(api: ApiClient) -> Self {
        let (sets, pods) = (StreamMap::new(), StreamMap::new());
        Self { api, watched: BTreeMap::new(), sets, pods, changes: AgentChanges::default() }
    }

    /// Starts and stops watches so that they cover what the policies name.
    pub fn follow(&mut self, policies: &Policies) {
        // A policy that has only just gone may be in the middle of a rename, and its successor need not start from nothing.
        let all = policies.live.values().chain(policies.remembered.values());
        let named: BTreeSet<&DaemonSetRef> = all.flat_map(|policy| policy.daemon_sets()).collect();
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
                Err(error) => watched.found = Agent::Unreadable(error.to_string().into()),
            }
        }
    }

    pub fn agent(&self, set: &DaemonSetRef) -> Agent {
        self.watched.get(set).map(|watched| watched.agent.clone()).unwrap_or_default()
    }

    pub fn on_node(&self, node: &Name) -> BTreeMap<DaemonSetRef, AgentOnNode> {
        let here = |watched: &Watched| AgentOnNode {
            agent: watched.agent.clone(),
            readiness: readiness(watched, node),
        };
        self.watched.iter().map(|(set, watched)| (set.clone(), here(watched))).collect()
    }

    /// When a watch that has recovered is next trusted again.
    pub fn next_change(&self) -> Option<Instant> {
        self.watched.values().filter_map(|watched| watched.trusted_at).min()
    }

    /// Is ready once there is something for [`Self::take_changes`], or a new [`Self::next_change`].
    pub fn poll(&mut self, context: &mut Context) -> Poll<()> {
        while let Poll::Ready(Some((set, found))) = self.sets.poll_next_unpin(context) {
            self.on_daemon_set(set, found);
        }
        while self.changes.nodes.is_empty()
            && let Poll::Ready(Some((set, event))) = self.pods.poll_next_unpin(context)
        {
            self.on_pod(&set, event);
        }
        // A fault is no event, but it begins and ends only while its watch is polled.
        let next_change = self.next_change();
        self.refresh();
        let is_same = self.changes.sets.is_empty() && self.changes.nodes.is_empty();
        if is_same && self.next_change() == next_change { Poll::Pending } else { Poll::Ready(()) }
    }

    pub fn take_changes(&mut self) -> AgentChanges {
        self.refresh();
        std::mem::take(&mut self.changes)
    }

    fn refresh(&mut self) {
        for (set, watched) in &mut self.watched {
            if watched.refresh(Instant::now()) {
                self.changes.sets.insert(set.clone());
            }
        }
    }

    fn on_daemon_set(&mut self, set: DaemonSetRef, found: Option<DaemonSet>) {
        let Some(watched) = self.watched.get_mut(&set) else { return };
        let selector =
            found.as_ref().and_then(|it| Selector::try_from(it.spec.as_ref()?.selector.clone()).ok());
        watched.found = Agent::of(found);
        if selector == watched.selector {
            return;
        }
        self.pods.remove(&set);
        watched.pods.clear();
        watched.has_listed_pods = false;
        watched.pods_fault = WatchFault::default();
        watched.selector = None;
        let Some(selector) = selector else { return };
        let target = Target::in_namespace(&format!("pods of {set}"), &set.namespace).with_labels(&selector);
        match watch::watch(&self.api, target) {
            Ok(watch) => {
                watched.selector = Some(selector);
                watched.pods_fault = watch.fault;
                self.pods.insert(set, watch.events);
            }
            Err(error) => watched.found = Agent::Unreadable(error.to_string().into()),
        }
    }

    fn on_pod(&mut self, set: &DaemonSetRef, event: Event<Pod>) {
        let Some(watched) = self.watched.get_mut(set) else { return };
        let (exists, pod) = match event {
            Event::Apply(Pod { pod, .. }) | Event::InitApply(Pod { pod, .. }) => (pod.belongs_to(set), pod),
            Event::Delete(Pod { pod, .. }) => (false, pod),
            // A relist tells of no deletions, so nothing is known until it is done.
            Event::Init => {
                watched.pods.clear();
                watched.has_listed_pods = false;
                return;
            }
            Event::InitDone => {
                watched.has_listed_pods = true;
                // The list may have begun and ended since plans were last told.
                self.changes.sets.insert(set.clone());
                return;
            }
        };
        if pod.node.is_empty() {
            return;
        }
        let (key, before) = ((pod.node.clone(), Name::from(&*pod.name)), readiness(watched, &pod.node));
        if exists {
            watched.pods.insert(key, Readiness::of(&pod));
        } else {
            watched.pods.remove(&key);
        }
        if watched.has_listed_pods && readiness(watched, &pod.node) != before {
            self.changes.nodes.insert(pod.node);
        }
    }
}

fn readiness(watched: &Watched, node: &Name) -> Readiness {
    let from_here = watched.pods.range((node.clone(), Name::default())..);
    Readiness::of_all(from_here.take_while(|((found, _), _)| found == node).map(|(_, readiness)| *readiness))
}
