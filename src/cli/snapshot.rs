//! All that a plan needs besides the node, as a command reads it once.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;

use super::output::tell;
use crate::{
    k8s::{ApiClient, ApiError, pods},
    plan::{
        self, Ceilings, Inputs, Name, Node, PLACE_ROUNDS, Plan, Policies, RolloutPhase, RolloutPhases,
        agent::{Agent, AgentOnNode, Readiness},
    },
    policy::DaemonSetRef,
};

/// A DaemonSet, and the readiness of its pods by node.
type AgentPods = (Agent, BTreeMap<Name, Vec<Readiness>>);

pub struct Snapshot {
    pub policies: Policies,
    pub ceilings: Ceilings,
    pub now: Timestamp,
    agents: BTreeMap<DaemonSetRef, AgentPods>,
    /// How far ahead of `now` plans look, with every check staying as it is.
    ahead: Duration,
}

impl Snapshot {
    /// Reads the DaemonSets that checks name. `nodes` must have all that a policy with conditional taints selects.
    pub async fn read(api: &ApiClient, policies: Policies, nodes: &[Node]) -> Self {
        let mut agents = BTreeMap::new();
        for set in policies.live.values().flat_map(|policy| policy.daemon_sets()).collect::<BTreeSet<_>>() {
            let found = read_agent(api, set).await.unwrap_or_else(|error| {
                tell(format!(
                    "warning: taints that check DaemonSet {set} are taken to stay as they are: {error}"
                ));
                (Agent::Unseen, BTreeMap::new())
            });
            agents.insert(set.clone(), found);
        }
        Self { agents, ..Self::without_pods(policies, &[]) }.with_places(nodes)
    }

    /// Sees no DaemonSet, so the taints that check one stay as they are.
    pub fn without_pods(policies: Policies, nodes: &[Node]) -> Self {
        let (ceilings, agents) = (Ceilings::default(), BTreeMap::new());
        Self { policies, ceilings, agents, now: Timestamp::now(), ahead: Duration::ZERO }.with_places(nodes)
    }

    /// The same once every `after` has passed, or nothing if no taint has one.
    pub fn after_delays(&self, nodes: &[Node]) -> Option<Self> {
        let delays = self.policies.live.values().flat_map(|it| it.conditional.values()).map(|it| it.after);
        let ahead = delays.max().filter(|delay| !delay.is_zero())?;
        let (policies, agents) = (self.policies.clone(), self.agents.clone());
        Some(
            Self { policies, agents, ahead, now: self.now, ceilings: Ceilings::default() }.with_places(nodes),
        )
    }

    pub fn agent(&self, set: &DaemonSetRef) -> Agent {
        self.agents.get(set).map(|(agent, _)| agent.clone()).unwrap_or_default()
    }

    /// How the node would end, once every rollout is through.
    pub fn plan(&self, node: &Node) -> Plan {
        self.plan_at(RolloutPhases::all(RolloutPhase::Permitted), node)
    }

    pub fn plan_at(&self, phases: RolloutPhases, node: &Node) -> Plan {
        let here = |(agent, pods): &AgentPods| {
            let readiness = Readiness::of_all(pods.get(&node.name).into_iter().flatten().copied());
            AgentOnNode { agent: agent.clone(), readiness }
        };
        let agents = self.agents.iter().map(|(set, found)| (set.clone(), here(found))).collect();
        let places = self.ceilings.places(&node.name);
        let inputs = Inputs { now: self.now, agents, places, phases, ..Inputs::default() };
        let plan = plan::plan(&self.policies, node, &inputs);
        if self.ahead.is_zero() {
            return plan;
        }
        let now = self.now.checked_add(self.ahead).unwrap_or(self.now);
        plan::plan(&self.policies, node, &Inputs { now, first_seen: plan.first_seen, ..inputs })
    }

    fn with_places(mut self, nodes: &[Node]) -> Self {
        if self.policies.live.values().all(|policy| policy.conditional.is_empty()) {
            return self;
        }
        let mut due: Vec<&Node> = nodes.iter().collect();
        for _ in 0..PLACE_ROUNDS {
            for node in due {
                self.ceilings.set(&node.name, &self.plan(node).conditional);
            }
            let moved = self.ceilings.allocate();
            due = nodes.iter().filter(|node| moved.contains(&node.name)).collect();
        }
        self
    }
}

async fn read_agent(api: &ApiClient, set: &DaemonSetRef) -> Result<AgentPods, ApiError> {
    let agent = Agent::of(api.list_named_in::<DaemonSet>(&set.namespace, &set.name).await?.pop());
    let mut by_node = BTreeMap::<Name, Vec<Readiness>>::new();
    let note = |pods::Pod { pod, .. }| {
        if pod.belongs_to(set) {
            by_node.entry(pod.node.clone()).or_default().push(Readiness::of(&pod));
        }
    };
    pods::for_each_in(api, &set.namespace, note).await?;
    Ok((agent, by_node))
}
