//! Why is this pod Pending, and what would fix it?

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use serde::Serialize;
use serde_json::json;

use crate::{
    cli::{
        cluster, keys,
        output::{self, BOLD, Format, GREEN, Outcome, PLAIN, Page, YELLOW},
        snapshot::Snapshot,
    },
    k8s::{self, ApiClient},
    plan::{
        self, Entry, Kind, Name, Node, NodeTaint, Owner, Policies, Stage,
        fit::{self, Obstacle},
        pods::{NoExecuteTaint, Toleration},
    },
    policy::{Effect, grammar::is_system_taint},
    status,
};

const NOT_JUDGED: &str = "resources, volumes, ports, pod affinity, topology spread and scheduling gates";
const SHOWN: usize = 10;

/// Nodes that keep the pod off for the same reasons.
#[derive(Serialize)]
struct Group {
    nodes: Vec<Name>,
    obstacles: Vec<String>,
    /// What to add to the pod's spec, if that is all it takes.
    tolerations: Vec<Toleration>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    pod: String,
    node: Option<String>,
    scheduler: Option<String>,
    /// Those that the pod is closest to fitting come first.
    groups: Vec<Group>,
    advice: Vec<String>,
    not_judged: &'static str,
}

pub async fn run(api: &ApiClient, namespace: &str, name: &str, format: Format) -> anyhow::Result<Outcome> {
    let missing = format!("namespace {namespace} has no pod {name}; give its namespace with -n");
    let pod: Pod = api.get_in(namespace, name).await?.context(missing)?;
    let spec = pod.spec.unwrap_or_default();
    let conditions = pod.status.and_then(|status| status.conditions).unwrap_or_default();
    let mut report = Report {
        pod: format!("{namespace}/{name}"),
        node: spec.node_name.clone(),
        scheduler: conditions.into_iter().find(|it| it.type_ == "PodScheduled").and_then(|it| it.message),
        groups: Vec::new(),
        advice: Vec::new(),
        not_judged: NOT_JUDGED,
    };
    if let Some(node) = &report.node {
        report.advice = evictions(api, &spec, node).await?;
    } else {
        let (nodes, policies) = (
            cluster::nodes(api).await?,
            cluster::policies(api, &k8s::policies::list_if_installed(api).await?).await,
        );
        report.advice = advice(&spec, &nodes, &policies);
        report.groups = groups(&spec, &nodes, &Snapshot::without_pods(policies, &[]));
    }
    output::report(format, &report, page)?;
    Ok(Outcome::of(report.node.is_none()))
}

/// The taints on its node that will evict the pod, which a pause does not stop, and those that a check calls for.
async fn evictions(api: &ApiClient, spec: &PodSpec, node: &str) -> anyhow::Result<Vec<String>> {
    let tolerations = spec.tolerations.iter().flatten().map(Into::into).collect();
    let pod = plan::pods::Pod { tolerations, ..Default::default() };
    // That the pod is placed is worth saying even to someone who may not read nodes.
    let Some(k8s::objects::Node { node, .. }) = api.list_named(node).await.unwrap_or_default().pop() else {
        return Ok(Vec::new());
    };
    let seconds = |taint: &NodeTaint| pod.evicted_after(&taint.as_no_execute()?);
    let timed: Vec<_> = node.taints.iter().filter_map(|taint| Some((taint, seconds(taint)?))).collect();
    let policies = match k8s::policies::list_if_installed(api).await {
        Ok(stored) => cluster::policies(api, &stored).await,
        Err(_) if timed.is_empty() => return Ok(Vec::new()),
        Err(error) => return Err(error.into()),
    };
    let snapshot = Snapshot::read_for(api, policies, &node).await?;
    let word = |(taint, seconds)| {
        let (whose, _) = about(taint, &node, &snapshot);
        format!("Kubernetes evicts it after {seconds}s with the node's taint {taint}{whose}.")
    };
    let mut texts: Vec<String> = timed.into_iter().map(word).collect();
    for state in snapshot.plan(&node).conditional.iter().filter(|it| it.taint.entry.evicts() && !it.is_frozen)
    {
        let taint = NoExecuteTaint { key: state.taint.entry.key.clone(), value: state.taint.value.clone() };
        let is_coming = matches!(state.stage, Stage::Pending(_) | Stage::Waiting | Stage::Placed);
        if is_coming && pod.evicted_after(&taint).is_some() {
            texts.push(format!(
                "Policy {}'s taint {taint} would evict it, since {}: {}.",
                state.taint.policy,
                status::describe_verdict(&state.taint.check, state.reading.verdict),
                status::describe_outlook(state, snapshot.now)
            ));
        }
    }
    Ok(texts)
}

fn groups(pod: &PodSpec, nodes: &[Node], snapshot: &Snapshot) -> Vec<Group> {
    let mut groups = BTreeMap::new();
    for node in nodes {
        let (mut words, mut tolerations, mut misses) = (Vec::new(), Vec::new(), 0);
        for obstacle in fit::obstacles(pod, node) {
            misses += usize::from(!matches!(obstacle, Obstacle::Taint(_)));
            words.push(match obstacle {
                Obstacle::Taint(taint) => {
                    let (note, lasts) = about(taint, node, snapshot);
                    tolerations
                        .extend(lasts.then(|| Toleration::of(&taint.key, &taint.value, &taint.effect)));
                    format!("it does not tolerate {taint}{note}")
                }
                Obstacle::Label { key, value } => format!("its nodeSelector needs {key}={value}"),
                Obstacle::Affinity(test) => format!("its node affinity needs {test}"),
            });
        }
        if tolerations.len() < words.len() {
            tolerations.clear();
        }
        let group = || Group { nodes: Vec::new(), obstacles: words.clone(), tolerations };
        groups
            .entry((misses, words.len(), words.clone()))
            .or_insert_with(group)
            .nodes
            .push(node.name.clone());
    }
    groups.into_values().collect()
}

/// Whose taint it is, and whether it is there to stay, so that tolerating it is the right fix.
fn about(taint: &NodeTaint, node: &Node, snapshot: &Snapshot) -> (String, bool) {
    if is_system_taint(&taint.key) {
        return (", which Kubernetes or an autoscaler sets on a node that is not in service".into(), false);
    }
    let Some(effect) = Effect::parse(&taint.effect) else { return (String::new(), true) };
    let entry = Entry::new(Kind::Taint(effect), &taint.key);
    let owner = plan::owner_of(&entry, node, &snapshot.policies, &snapshot.plan(node));
    match (owner, keys::agent(&taint.key)) {
        (Owner::Twin(policy), _) => (format!(", while policy {policy} drains the node"), false),
        (Owner::Startup { policy, until }, _) => {
            let awaited = status::awaited_on(node, snapshot.policies.get(&policy).ok(), until.as_ref());
            (format!(", a startup taint of policy {policy} that waits for {awaited}"), false)
        }
        (Owner::Conditional(state), _) => (
            format!(", which policy {} keeps on {}", state.taint.policy, status::describe_rule(&state)),
            false,
        ),
        (_, Some(agent)) => (format!(", which {agent} takes off once it is ready"), false),
        (
            Owner::Claimed { policies, .. } | Owner::Adopted(policies) | Owner::AlreadyRight(policies),
            None,
        ) => (policies.first().map(|policy| format!(", from policy {policy}")).unwrap_or_default(), true),
        (Owner::Nobody, None) => (String::new(), true),
    }
}

/// On the labels that the pod asks for and no node has.
fn advice(pod: &PodSpec, nodes: &[Node], policies: &Policies) -> Vec<String> {
    let tests = fit::required_terms(pod).iter().flat_map(|term| term.match_expressions.iter().flatten());
    let affinity = tests
        .filter(|test| test.operator == "In")
        .map(|test| ("node affinity", &test.key, test.values.clone().unwrap_or_default()));
    let selector =
        pod.node_selector.iter().flatten().map(|(key, value)| ("nodeSelector", key, vec![value.clone()]));
    let advise = |(field, key, wanted): (&str, &String, Vec<String>)| {
        let found: BTreeSet<&str> = nodes.iter().filter_map(|node| node.labels.get(key)).collect();
        let value = wanted.first().filter(|_| !wanted.iter().any(|value| found.contains(&**value)))?;
        let fix = if let Some(policy) = plan::setter_of(&Entry::new(Kind::Label, key), value, policies) {
            format!("Policy {0} sets it, so see: taintkeeper status {0}", policy.name)
        } else if found.is_empty() {
            let keys: BTreeSet<&str> =
                nodes.iter().flat_map(|node| node.labels.iter().map(|(key, _)| key)).collect();
            format!(
                "Take it out of the pod's {field}, or {}{}",
                if crate::cli::keys::is_set_by_system(key) {
                    "add nodes that have it"
                } else {
                    "let a policy set it"
                },
                output::suggestion(key, keys)
            )
        } else {
            format!(
                "In the pod's {field}, use a value that nodes have: {}",
                output::some(&Vec::from_iter(found))
            )
        };
        Some(format!("No node has {key}={}. {fix}", wanted.join(" or ")))
    };
    selector.chain(affinity).filter_map(advise).collect()
}

fn page(Report { pod, node, scheduler, groups, advice, not_judged }: &Report) -> Page {
    let mut page = Page::default();
    if let Some(node) = node {
        page.line(
            BOLD,
            format!("Pod {pod} is placed on node {node}, so no taint or label keeps it waiting."),
        );
        page.line(PLAIN, "If it does not start, kubectl describe pod has the kubelet's reasons.");
        advice.iter().for_each(|text| page.line(YELLOW, text));
        return page;
    }
    page.line(BOLD, format!("Pod {pod} is Pending."));
    page.line(PLAIN, format!("The scheduler says: {}", scheduler.as_deref().unwrap_or("nothing yet")));
    for Group { nodes, obstacles, tolerations } in groups.iter().take(SHOWN) {
        page.heading(output::nodes(nodes));
        if obstacles.is_empty() {
            page.line(GREEN, "  taints and labels allow it here, so the cause is another");
        }
        obstacles.iter().for_each(|obstacle| page.line(PLAIN, format!("  {obstacle}")));
        if !tolerations.is_empty() {
            page.line(PLAIN, "  To let it run here, add to its spec:");
            let snippet = serde_saphyr::to_string(&BTreeMap::from([("tolerations", tolerations)]));
            snippet
                .unwrap_or_else(|_| json!(tolerations).to_string())
                .lines()
                .for_each(|line| page.line(GREEN, format!("    {line}")));
        }
    }
    if groups.len() > SHOWN {
        page.heading(format!("{} more groups of nodes; -o json has them all", groups.len() - SHOWN));
    }
    page.gap();
    advice.iter().for_each(|line| page.line(PLAIN, line));
    page.line(PLAIN, format!("Not judged: {not_judged}."));
    page
}
