//! The pods that a change would evict, the budgets that this would break, and whether it would be held.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use tokio::time::Instant;

use super::{
    Preview,
    budgets::{self, BrokenBudget},
    drains::{self, DrainForecast, DrainSurvey, Drained},
    workloads::Survey,
};
use crate::{
    cli::output::{count, progress_bar, some},
    k8s::{ApiClient, counts, ledger, pods::Pod},
    plan::{Name, Pairs, PendingNoExecute, Pool, RolloutPhase, Texts},
    policy::Strategy,
    rollout::{HoldPreview, Scope, StoredLedger},
    status,
};

/// The requests of each node that has any, and is not paused.
type Requests<'a> = BTreeMap<&'a Name, &'a [PendingNoExecute]>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum How {
    /// Kubernetes deletes it, whatever its budget says.
    Taint,
    Drain,
    /// Not until the policy has a `rollout`.
    Held,
    /// Not while a pod on its node keeps the drain from beginning.
    Blocked,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    pub namespace: Name,
    pub pod: String,
    /// Such as `Deployment shop/web`.
    pub workload: Option<Name>,
    pub node: Name,
    pub policy: Name,
    pub taint: Name,
    pub how: How,
    /// How long it tolerates the taint.
    pub after_seconds: i64,
    /// Why `protectPods` would wait for it, and whether it has local data.
    pub marks: Vec<&'static str>,
    #[serde(skip)]
    pub labels: Pairs,
    #[serde(skip)]
    pub ready: bool,
    #[serde(skip)]
    pub unstarted: bool,
    #[serde(skip)]
    of_daemon_set: bool,
    /// For each of its node's requests, after how many seconds that evicts it.
    #[serde(skip)]
    tolerates: Box<[Option<i64>]>,
}

/// There may be 150,000 evictions, so each keeps little, and shares what it can.
#[derive(Default)]
struct Pools {
    names: Pool<str>,
    labels: Pool<Texts>,
}

impl Pools {
    fn name(&mut self, text: &str) -> Name {
        let mut name = text.into();
        self.names.share(&mut name);
        name
    }
}

#[derive(Serialize)]
pub struct HeldPolicy {
    pub policy: Name,
    pub message: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    /// False if pods could not be read, so that `evictions` says nothing.
    pub pods_seen: bool,
    pub evictions: Vec<Eviction>,
    /// There may be more, because a drain could also evict the replacements of these.
    pub at_least: bool,
    pub broken_budgets: Vec<BrokenBudget>,
    /// Those for which a drain would wait, each as `namespace/name`.
    pub blocking_budgets: BTreeSet<Name>,
    pub held: Vec<HeldPolicy>,
    pub drains: Vec<Drained>,
    #[serde(skip)]
    pub budgets_unseen: bool,
    /// The change may be held, for all that could be read.
    #[serde(skip)]
    pub hold_unknown: bool,
}

/// Also returns the hold, as the controller would decide it. That is not known if pods cannot be read.
///
/// Pods are listed once, so the survey is shown them too.
pub async fn forecast(
    api: Option<&ApiClient>,
    preview: &Preview,
    survey: &mut Survey<'_>,
    warnings: &mut Vec<String>,
) -> (Forecast, Option<HoldPreview>) {
    let waiting = preview.each().filter(|(_, plan)| plan.requests.iter().any(|it| !it.node_is_paused));
    let requests: Requests = waiting.map(|(node, plan)| (&node.name, plan.requests.as_slice())).collect();
    let may_be_held = requests.values().copied().flatten().any(|request| request.strategy.is_none());
    let stored = match api {
        Some(api) if may_be_held => read_ledger(api).await,
        _ => Ok(StoredLedger::default()),
    };
    let is_ledger_unknown = stored.is_err();
    let stored = stored.unwrap_or_else(|why| {
        warnings
            .push(format!("the hold is foreseen with its default settings and no earlier evictions: {why}"));
        StoredLedger::default()
    });
    let plans: Vec<_> = preview.each().map(|(node, plan)| (&node.name, plan)).collect();
    let (mut hold, mut estimate) =
        HoldPreview::new(stored, preview.unchanged.clone(), &plans, (Instant::now(), Timestamp::now()));

    estimate.set_nodes(preview.nodes.iter());

    let needs_all_pods = survey.needs_pods();
    if needs_all_pods && matches!(estimate.scope, Scope::NewNode | Scope::Nodes) {
        estimate.scope = Scope::ManyNodes;
    }

    let (mut evicted, mut finished) = (Vec::new(), Vec::new());
    let (mut pools, mut drains) = (Pools::default(), DrainSurvey::new(preview));
    let bar = progress_bar(0).with_message("pods read");
    let keep = |listed: Pod| {
        bar.inc(1);
        survey.see(&listed);
        let (pod, here) = (&listed.pod, requests.get(&listed.pod.node).copied().unwrap_or_default());
        let deleting = here.iter().filter(|request| pod.deleted_after(&request.taint).is_some());
        if deleting.clone().next().is_none() || pod.terminating || pod.mirror {
            return;
        }
        if pod.finished {
            let node = pools.name(&pod.node);
            return finished.push(Finished { pod: pod.to_string(), node, deleted_by: deleting.collect() });
        }
        drains.see(&listed);
        evicted.push(Eviction::new(listed, here, &mut pools));
    };
    let seen = match api {
        _ if requests.is_empty() && !needs_all_pods => Ok(()),
        Some(api) => {
            if !bar.is_hidden() && !matches!(estimate.scope, Scope::NewNode | Scope::Nodes) {
                bar.set_length(api.count::<Pod>().await.unwrap_or_default() as u64);
            }
            counts::fill(api, &mut estimate, keep).await.map_err(|error| error.to_string())
        }
        None => Err("--nodes uses no cluster".into()),
    };
    bar.finish_and_clear();
    let pods_seen = seen.is_ok() || requests.is_empty();
    let mut forecast = Forecast { pods_seen, drains: drains::drains(preview), ..Forecast::default() };
    survey.pods_unseen = seen.clone().err();
    if let Err(why) = seen
        && !pods_seen
    {
        forecast.hold_unknown = may_be_held;
        let may_hold = if hold.may_hold { ", nor whether it is held as sweeping" } else { "" };
        let nodes = count(requests.len(), "node");
        warnings.push(format!(
            "NoExecute goes on {nodes}, but what it evicts is not known{may_hold}. Pods were not seen: {why}"
        ));
        return (forecast, None);
    }
    if estimate.budgets_unknown.take().is_some() {
        // The controller may well have the right that this user lacks.
        forecast.hold_unknown = true;
        warnings.push(
            "the controller also holds a change that breaks a budget, which could not be foreseen".into(),
        );
    }
    for (policy, report) in hold.finish(estimate).into_iter().filter(|(_, report)| report.waiting_nodes > 0) {
        forecast.held.push(HeldPolicy { policy, message: status::describe_hold(&report) });
    }
    let drains = drains.finish(warnings);
    forecast.at_least = drains.may_evict_twice;
    survey.already_named = drains.stranded.clone();
    warnings.extend(on_finished(&finished, &hold));
    for eviction in &mut evicted {
        eviction.settle(requests[&eviction.node], &hold, &drains, &mut pools);
    }
    forecast.evictions = evicted;
    forecast.hold_unknown |= is_ledger_unknown && !forecast.evictions.is_empty();
    if let Some(api) = api.filter(|_| !forecast.evictions.is_empty()) {
        match counts::budgets(api).await {
            Ok(found) => budgets::weigh(&found, &mut forecast, warnings),
            Err(error) => {
                forecast.budgets_unseen = true;
                warnings.push(format!("disruption budgets were not checked: {error}"));
            }
        }
    }
    (forecast, Some(hold))
}

/// A finished pod has nothing left to stop, but its logs go with it.
struct Finished<'a> {
    pod: String,
    node: Name,
    deleted_by: Vec<&'a PendingNoExecute>,
}

fn on_finished(finished: &[Finished], hold: &HoldPreview) -> Option<String> {
    let is_deleted = |it: &&Finished| {
        let phases = hold.final_phases(&it.node);
        it.deleted_by.iter().any(|request| phases.of(request) != RolloutPhase::Held)
    };
    let names: Vec<&String> = finished.iter().filter(is_deleted).map(|it| &it.pod).collect();
    (!names.is_empty()).then(|| {
        format!(
            "NoExecute also deletes {}, logs and all: {}",
            count(names.len(), "finished pod"),
            some(&names)
        )
    })
}

/// The controller's settings, and what has been evicted lately. Where no controller has run, they are the defaults.
async fn read_ledger(api: &ApiClient) -> Result<StoredLedger, String> {
    let mut found = ledger::find_all(api).await.map_err(|error| error.to_string())?;
    if found.len() > 1 {
        let namespaces: Vec<String> = found.into_iter().map(|(namespace, _)| namespace).collect();
        return Err(format!(
            "there is a configmap {} in each of {}; delete all but the controller's",
            ledger::NAME,
            namespaces.join(", ")
        ));
    }
    let Some((namespace, stored)) = found.pop() else { return Ok(StoredLedger::default()) };
    stored.map_err(|error| format!("configmap {namespace}/{} is damaged: {error}", ledger::NAME))
}

impl Eviction {
    /// Which taint evicts the pod, and how, is known only once all pods are read. [`Self::settle`] fills that in.
    fn new(listed: Pod, requests: &[PendingNoExecute], pools: &mut Pools) -> Self {
        let workload = listed.workload_name().map(|name| pools.name(&name));
        let Pod { metadata, pod, .. } = listed;
        let mut labels: Pairs = metadata.labels.into_iter().flatten().collect();
        labels.share(&mut pools.labels);
        Self {
            namespace: pools.name(&pod.namespace),
            node: pools.name(&pod.node),
            workload,
            policy: Name::default(),
            taint: Name::default(),
            how: How::Taint,
            after_seconds: 0,
            marks: pod.protection().into_iter().chain(pod.has_local_data.then_some("local data")).collect(),
            labels,
            ready: pod.ready,
            unstarted: pod.unstarted,
            of_daemon_set: pod.daemon_set.is_some(),
            tolerates: requests.iter().map(|request| pod.evicted_after(&request.taint)).collect(),
            pod: pod.name,
        }
    }

    /// Of the taints that evict the pod, it takes the one that does so first.
    fn settle(
        &mut self,
        requests: &[PendingNoExecute],
        hold: &HoldPreview,
        drains: &DrainForecast,
        pools: &mut Pools,
    ) {
        let phases = hold.final_phases(&self.node);
        let fates = requests.iter().zip(&self.tolerates).filter_map(|(request, seconds)| {
            let how = if phases.of(request) == RolloutPhase::Held {
                How::Held
            } else if drains.blocked.contains(&(request.policy.clone(), self.node.clone())) {
                How::Blocked
            } else if request.strategy == Some(Strategy::Drain) && !self.of_daemon_set {
                How::Drain
            } else {
                How::Taint
            };
            Some((how, (*seconds)?, &request.policy, &request.taint))
        });
        if let Some((how, seconds, policy, taint)) = fates.min() {
            (self.how, self.after_seconds) = (how, seconds);
            (self.policy, self.taint) = (policy.clone(), pools.name(&taint.to_string()));
        }
    }
}
