//! Where the DaemonSets that startup taints wait for have a Ready pod. No other pod is watched.

use std::collections::{BTreeMap, BTreeSet};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::{
    Api,
    core::Selector,
    runtime::watcher::{self, Event},
};
use tokio_stream::StreamMap;

use super::{
    link::Link,
    watch::{watch, watch_one},
};
use crate::{
    plan::{Name, Policies},
    pods::Pod,
    policy::DaemonSetRef,
};

#[derive(Default)]
struct Agent {
    selector: Option<Selector>,
    /// The node and the name of each Ready pod.
    ready: BTreeSet<(Name, Name)>,
    set_fault: Option<String>,
    pods_fault: Option<String>,
}

#[derive(Default)]
pub struct Agents {
    agents: BTreeMap<DaemonSetRef, Agent>,
    sets: StreamMap<DaemonSetRef, BoxStream<'static, Result<Option<DaemonSet>, String>>>,
    pods: StreamMap<DaemonSetRef, BoxStream<'static, Result<Event<Pod>, String>>>,
}

impl Agents {
    /// Starts and stops watches so that they cover what the policies name.
    pub fn follow(&mut self, link: &Link, policies: &Policies) {
        let named: BTreeSet<&DaemonSetRef> =
            policies.live.values().flat_map(|policy| policy.daemon_sets()).collect();
        for (set, _) in self.agents.extract_if(.., |set, _| !named.contains(set)) {
            self.sets.remove(&set);
            self.pods.remove(&set);
        }
        for set in named {
            self.agents.entry(set.clone()).or_insert_with(|| {
                let namespace = set.namespace.clone();
                let api = move |client| Api::namespaced(client, &namespace);
                self.sets.insert(set.clone(), watch_one(link, format!("daemonsets {set}"), api, &set.name));
                Agent::default()
            });
        }
    }

    pub fn has_ready_pod(&self, set: &DaemonSetRef, node: &Name) -> bool {
        let first = self
            .agents
            .get(set)
            .and_then(|agent| agent.ready.range((node.clone(), Name::default())..).next());
        first.is_some_and(|(found, _)| found == node)
    }

    /// Why this DaemonSet's pods cannot be seen.
    pub fn fault(&self, set: &DaemonSetRef) -> Option<&str> {
        let agent = self.agents.get(set)?;
        agent.set_fault.as_deref().or(agent.pods_fault.as_deref())
    }

    /// Waits until an agent becomes Ready, or stops being so, and returns its node. Cancelling it loses nothing.
    pub async fn next(&mut self, link: &Link) -> Name {
        loop {
            tokio::select! {
                Some((set, found)) = self.sets.next() => self.on_set(link, set, found),
                Some((set, event)) = self.pods.next() => {
                    if let Some(node) = self.on_pod(&set, event) {
                        return node;
                    }
                }
                else => std::future::pending().await,
            }
        }
    }

    fn on_set(&mut self, link: &Link, set: DaemonSetRef, found: Result<Option<DaemonSet>, String>) {
        let Some(agent) = self.agents.get_mut(&set) else { return };
        let selector = match found {
            Ok(found) => found.and_then(|found| Selector::try_from(found.spec?.selector).ok()),
            Err(advice) => return agent.set_fault = Some(advice),
        };
        agent.set_fault = selector.is_none().then(|| "that DaemonSet does not exist".into());
        if selector != agent.selector {
            let pods = selector.as_ref().map_or_else(
                || stream::empty().boxed(),
                |selector| {
                    let namespace = set.namespace.clone();
                    let api = move |client| Api::namespaced(client, &namespace);
                    watch(
                        link,
                        format!("pods of {set}"),
                        api,
                        watcher::Config::default().labels_from(selector),
                    )
                },
            );
            self.pods.insert(set, pods);
            (agent.selector, agent.pods_fault) = (selector, None);
            agent.ready.clear();
        }
    }

    fn on_pod(&mut self, set: &DaemonSetRef, event: Result<Event<Pod>, String>) -> Option<Name> {
        let agent = self.agents.get_mut(set)?;
        let (pod, exists) = match event {
            Ok(Event::Apply(pod) | Event::InitApply(pod)) => (pod, true),
            Ok(Event::Delete(pod)) => (pod, false),
            // A relist tells of no deletions. Forgetting only makes a taint wait a moment longer.
            Ok(Event::Init) => {
                agent.ready.clear();
                return None;
            }
            Ok(Event::InitDone) => {
                agent.pods_fault = None;
                return None;
            }
            Err(advice) => {
                agent.pods_fault = Some(advice);
                return None;
            }
        };
        let pod = pod.pod;
        let ready = exists && pod.is_ready_for(set);
        let (key, node) = ((pod.node.clone(), pod.name.into()), pod.node);
        let changed = if ready { agent.ready.insert(key) } else { agent.ready.remove(&key) };
        changed.then_some(node)
    }
}
