//! Whose taint is this, why does it keep coming back, and why does that policy not select the node?

use std::collections::BTreeSet;

use anyhow::Context;
use k8s_openapi::{api::core::v1, apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry};
use serde::Serialize;

use super::checks::{self, CheckedTaint};
use crate::{
    cli::{
        cluster, diff, keys,
        output::{self, BOLD, Format, Outcome, PLAIN, Page, YELLOW},
        snapshot::Snapshot,
    },
    k8s::{
        ApiClient,
        nodes::owns,
        objects::{self, StoredPolicy},
        policies,
    },
    plan::{self, Entry, Kind, Name, Node, Owner, Plan, Policies},
    policy::{Effect, PAUSED, grammar::is_system_taint},
    status,
};

#[derive(Serialize)]
struct Origin {
    kind: &'static str,
    entry: String,
    /// The policies that hold it or want it.
    policies: Vec<Name>,
    origin: String,
}

#[derive(Serialize)]
struct Selection {
    name: Name,
    selects: bool,
    why: String,
}

#[derive(Serialize)]
struct Report {
    node: Name,
    paused: bool,
    entries: Vec<Origin>,
    /// The taints that wait for a check or follow one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    checks: Vec<CheckedTaint>,
    policies: Vec<Selection>,
    /// What taintkeeper has yet to change, or would if the node were not paused.
    changes: Vec<diff::Change>,
    problems: Vec<String>,
}

pub async fn run(api: &ApiClient, name: &str, format: Format) -> anyhow::Result<Outcome> {
    let missing = format!("the cluster has no node {name}, as kubectl get nodes shows");
    let full: v1::Node = api.get(name).await?.context(missing)?;
    let node = serde_json::from_str::<objects::Node>(&serde_json::to_string(&full)?)?.node;
    let stored = policies::list_if_installed(api).await?;
    let snapshot = Snapshot::read_for(api, cluster::policies(api, &stored).await, &node).await?;
    let (plan, record) = (snapshot.plan(&node), plan::read_record(&node).0);
    let managers = full.metadata.managed_fields.unwrap_or_default();
    let known = Known { node: &node, plan: &plan, policies: &snapshot.policies, managers: &managers };

    let taints = node
        .taints
        .iter()
        .filter_map(|it| Some(Entry::new(Kind::Taint(Effect::parse(&it.effect)?), &it.key)));
    let labels = node.labels.iter().map(|(key, _)| Entry::new(Kind::Label, key));
    let annotations = record.claims.keys().filter(|entry| entry.kind == Kind::Annotation).cloned();
    let selection = |stored: &StoredPolicy| {
        let name = objects::name(&stored.metadata);
        let (selects, why) = (
            plan.selects(&name),
            match stored.decode() {
                Err(faults) => format!("cannot be read: {faults}"),
                Ok(policy) if plan.selects(&name) => match policy.frozen {
                    Some(plan::Freeze::Audit) => "selects it, but is in Audit mode".into(),
                    Some(plan::Freeze::Paused) => "selects it, but is paused".into(),
                    None => "selects it".into(),
                },
                Ok(policy) => format!("does not select it: {}", plan::why_not(&policy, &node).join("; ")),
            },
        );
        Selection { name, selects, why }
    };
    let mut problems: Vec<_> =
        status::findings(&plan).into_iter().map(|(policy, _, text)| format!("{policy}: {text}")).collect();
    for policy in snapshot.policies.live.values().filter(|policy| plan.selects(&policy.name)) {
        let faults = plan::agent::faults(policy, |set| snapshot.agent(set));
        problems.extend(faults.iter().map(|fault| format!("{}: {fault}", policy.name)));
    }
    problems.extend(snapshot.policies.paused_all.as_deref().map(status::describe_pause_of_all));
    for (policy, status) in stored.iter().map(|it| (objects::name(&it.metadata), it.status())) {
        let here =
            status.problems.iter().filter(|it| it.node == name && it.reason.is_seen_by_controller_alone());
        problems.extend(here.map(|problem| format!("{policy}: {}", problem.message)));
        let unready = status
            .condition("Ready")
            .filter(|it| it.status != "True" && plan.requests.iter().any(|request| request.policy == policy));
        problems.extend(unready.map(|ready| format!("{policy}: {}", ready.message)));
    }
    let mut told = BTreeSet::new();
    problems.retain(|problem| told.insert(problem.clone()));
    let report = Report {
        node: node.name.clone(),
        paused: plan.paused,
        entries: taints.chain(labels).chain(annotations).filter_map(|entry| known.origin(&entry)).collect(),
        checks: checks::of(&plan, &snapshot, &stored),
        policies: stored.iter().map(selection).collect(),
        changes: plan.changes.iter().map(Into::into).collect(),
        problems,
    };
    output::report(format, &report, page)?;
    Ok(Outcome::of(plan.needs_write()))
}

struct Known<'a> {
    node: &'a Node,
    plan: &'a Plan,
    policies: &'a Policies,
    managers: &'a [ManagedFieldsEntry],
}

impl Known<'_> {
    fn origin(&self, entry: &Entry) -> Option<Origin> {
        let value = self.node.value(entry)?;
        let (policies, origin) = match plan::owner_of(entry, self.node, self.policies, self.plan) {
            Owner::Twin(policy) => {
                (vec![policy], "stands in for its NoExecute taint while the node waits or drains".into())
            }
            Owner::Startup { policy, until } => {
                let awaited = status::awaited_on(self.node, self.policies.get(&policy).ok(), until.as_ref());
                (vec![policy], format!("a startup taint, which waits for {awaited}"))
            }
            Owner::Conditional(state) => {
                (vec![state.taint.policy.clone()], format!("is on {}", status::describe_rule(&state)))
            }
            Owner::Claimed { policies, was: Some(was) } => {
                (policies, format!("set by taintkeeper, in place of {was:?}"))
            }
            Owner::Claimed { policies, was: None } => (policies, "set by taintkeeper".into()),
            Owner::Adopted(policies) => (policies, "adopted, so it comes off if the policy goes".into()),
            Owner::AlreadyRight(policies) => {
                (policies, "was already there, so it stays if the policy goes".into())
            }
            Owner::Nobody => (Vec::new(), self.outsider(entry)),
        };
        Some(Origin { kind: entry.kind.noun(), entry: entry.spell(value), policies, origin })
    }

    fn outsider(&self, entry: &Entry) -> String {
        let manager = self.managers.iter().filter(|it| owns(it, entry)).find_map(|it| it.manager.as_deref());
        match (entry.kind, keys::agent(&entry.key), manager) {
            (Kind::Taint(_), ..) if is_system_taint(&entry.key) => {
                "Kubernetes or an autoscaler runs it".into()
            }
            (Kind::Taint(_), Some(agent), _) => format!("{agent} takes it off once it is ready"),
            // Kubernetes notes one writer for the whole list of taints.
            (Kind::Taint(_), _, Some(manager)) if manager != "taintkeeper" => {
                format!("not from a policy; {manager} last wrote the node's taints")
            }
            (Kind::Label, _, Some(manager)) => format!("written by {manager}"),
            _ => "not from a policy".into(),
        }
    }
}

fn page(Report { node, paused, entries, checks, policies, changes, problems }: &Report) -> Page {
    let mut page = Page::default();
    page.line(BOLD, format!("Node {node}{}", if *paused { " is paused" } else { "" }));
    for (kind, title) in [("taint", "Taints"), ("label", "Labels"), ("annotation", "Annotations")] {
        let row = |it: &Origin| {
            let owner = if it.policies.is_empty() {
                String::new()
            } else {
                format!("policy {}: ", it.policies.join(", "))
            };
            [it.entry.clone(), owner + &it.origin]
        };
        let rows: Vec<_> = entries.iter().filter(|it| it.kind == kind).map(row).collect();
        if !rows.is_empty() {
            page.heading(title);
            page.table("  ", rows);
        }
    }
    checks::show(&mut page, checks);
    if !policies.is_empty() {
        page.heading("Policies");
        page.table("  ", policies.iter().map(|it| [it.name.to_string(), it.why.clone()]));
    }
    if !changes.is_empty() {
        page.heading(if *paused { "To change once it is resumed" } else { "Still to change" });
        diff::show_changes(&mut page, changes);
    }
    if !problems.is_empty() {
        page.heading("Problems");
        problems.iter().for_each(|problem| page.line(YELLOW, format!("  {problem}")));
    }
    let selecting: Vec<&str> = policies.iter().filter(|it| it.selects).map(|it| &*it.name).collect();
    if *paused {
        page.heading("To resume");
        page.line(PLAIN, format!("  kubectl annotate node {node} {PAUSED}-"));
    } else if !selecting.is_empty() {
        page.heading(
            "What a policy declares comes back if it is changed by hand. To pause this node, or a policy",
        );
        page.line(PLAIN, format!("  kubectl annotate node {node} {PAUSED}=true"));
        for policy in selecting {
            page.line(PLAIN, format!("  taintkeeper pause {policy}"));
        }
    }
    page
}
