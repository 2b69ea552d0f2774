//! `taintkeeper plan`

mod agents;
mod conditional;
mod drains;
mod evictions;
mod render;
mod warnings;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use anyhow::ensure;
use serde::Serialize;

use super::{
    cluster, connection, diff,
    files::{self, policies::Declared},
    output::{self, Outcome},
    snapshot::Snapshot,
};
use crate::{
    k8s::{
        ApiClient,
        objects::{self, StoredPolicy},
        policies::list_if_installed,
    },
    plan::{Freeze, Missing, Name, Node, Plan, Policies, Policy},
    policy,
    rollout::PolicyState,
};

/// Show what applying or deleting policies would change on each node, and which pods it would evict
#[derive(clap::Args)]
#[command(
    override_usage = "taintkeeper plan [OPTIONS] <-f FILE... | --delete POLICY>",
    after_help = "\
Examples:
  taintkeeper plan -f policies/
  taintkeeper plan -f renamed.yaml --delete old-name -o markdown
  kubectl get nodes -o yaml > nodes.yaml && taintkeeper plan -f policies/ --nodes nodes.yaml

It only reads. Exit status: 0 nothing would change, 1 something would, 2 could not plan."
)]
pub struct Args {
    /// Policies to apply over the cluster's: files, folders, or - for standard input
    #[arg(long, short, value_name = "FILE", num_args = 1.., required_unless_present = "delete")]
    filename: Vec<PathBuf>,

    /// A policy to delete
    #[arg(long, value_name = "POLICY")]
    delete: Vec<String>,

    /// Plan these nodes, from kubectl get nodes -o yaml, and use no cluster
    #[arg(long, value_name = "FILE")]
    nodes: Vec<PathBuf>,

    /// The form of the report
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    summary: String,
    total_nodes: usize,
    changed_nodes: usize,
    groups: Vec<diff::Group>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    conditional_taints: Vec<conditional::Forecast>,
    #[serde(flatten)]
    evictions: evictions::Forecast,
    warnings: Vec<String>,
}

/// The cluster before and after.
struct Preview {
    nodes: Vec<Node>,
    /// The policies that are in force now.
    before: Policies,
    after: Snapshot,
    /// The policies from files.
    declared: BTreeSet<Name>,
    /// The policies that are new, edited or resumed.
    changed: BTreeSet<Name>,
    /// The stored policies whose spec stays the same, and so keep their hold.
    unchanged: Vec<(Name, PolicyState)>,
    /// For each node, were nothing held and the changed policies' `after` over. So a delay hides no eviction.
    plans: Vec<Plan>,
}

impl Args {
    pub async fn run(self, connection: &connection::Args) -> anyhow::Result<Outcome> {
        let declared =
            if self.filename.is_empty() { Vec::new() } else { files::policies::load_valid(&self.filename)? };
        let api = if self.nodes.is_empty() { Some(connection.connect().await?) } else { None };
        let (nodes, stored) = match &api {
            Some(api) => (cluster::nodes(api).await?, list_if_installed(api).await?),
            None => (files::nodes::read(&self.nodes)?, Vec::new()),
        };
        let before = match &api {
            Some(api) => cluster::policies(api, &stored).await,
            None => cluster::no_policies(),
        };
        let names = declared.iter().map(|it| it.policy.name.clone()).collect();
        let unchanged = unchanged(&stored, &declared);
        let policies =
            self.overlay(before.clone(), declared.into_iter().map(|it| it.policy), &stored, &nodes)?;
        let after = match &api {
            Some(api) => Snapshot::read(api, policies, &nodes).await,
            None => Snapshot::without_pods(policies, &nodes),
        };
        let preview = Preview::new(nodes, before, after, names, unchanged);
        let report = preview.report(api.as_ref(), &stored).await;
        match self.output {
            Format::Text => output::report(output::Format::Text, &report, render::text),
            Format::Json => output::report(output::Format::Json, &report, render::text),
            Format::Markdown => output::print(&render::markdown(&report)),
        }?;
        Ok(Outcome::of(report.has_changes()))
    }

    fn overlay(
        &self,
        mut policies: Policies,
        declared: impl Iterator<Item = Policy>,
        stored: &[StoredPolicy],
        nodes: &[Node],
    ) -> anyhow::Result<Policies> {
        let is_offline = !self.nodes.is_empty();
        for name in &self.delete {
            if is_offline {
                let is_named =
                    |node: &Node| crate::plan::read_record(node).0.policies().any(|it| **it == **name);
                ensure!(
                    nodes.iter().any(is_named),
                    "no node's record names policy {name}; check the spelling"
                );
            } else {
                cluster::find(stored, name)?;
            }
            let retain = policies.live.remove(&**name).map(|policy| policy.retain);
            policies.missing.insert((**name).into(), Missing::Deleted { retain });
        }
        for mut policy in declared {
            ensure!(
                !self.delete.iter().any(|it| **it == *policy.name),
                "policy {} is both applied and deleted",
                policy.name
            );
            // Applying a file does not take off an annotation that was put on by hand.
            if policies.live.get(&policy.name).is_some_and(|live| live.frozen == Some(Freeze::Paused)) {
                policy.frozen = Some(Freeze::Paused);
            }
            policies.missing.remove(&policy.name);
            policies.live.insert(policy.name.clone(), Arc::new(policy));
        }
        if is_offline {
            policies.orphans = Missing::Unreadable;
        }
        Ok(policies)
    }
}

impl Preview {
    fn new(
        nodes: Vec<Node>,
        before: Policies,
        after: Snapshot,
        declared: BTreeSet<Name>,
        unchanged: Vec<(Name, PolicyState)>,
    ) -> Self {
        let is_changed = |policy: &&Arc<Policy>| before.live.get(&policy.name) != Some(policy);
        let changed =
            after.policies.live.values().filter(is_changed).map(|policy| policy.name.clone()).collect();
        let undelayed = after.without_delays(&changed, &nodes);
        let plans = nodes.iter().map(|node| undelayed.as_ref().unwrap_or(&after).plan(node)).collect();
        Self { nodes, before, after, declared, changed, unchanged, plans }
    }

    async fn report(self, api: Option<&ApiClient>, stored: &[StoredPolicy]) -> Report {
        let mut warnings = warnings::on(&self);
        warnings.extend(agents::warnings(api, &self, stored).await);
        let (evictions, hold) = evictions::forecast(api, &self, &mut warnings).await;
        if let Some(api) = api {
            warnings.extend(warnings::on_daemon_sets(api, &self).await);
        }
        let plan = |node: &Node| match &hold {
            Some(hold) => self.after.plan_at(hold.final_phases(&node.name), node),
            None => self.after.plan(node),
        };
        let plans: Vec<Plan> = self.nodes.iter().map(plan).collect();
        let groups = diff::groups(self.nodes.iter().map(|node| &node.name).zip(&plans));
        let changed_nodes = groups.iter().map(|group| group.nodes.len()).sum();
        let mut report = Report {
            summary: String::new(),
            total_nodes: plans.len(),
            changed_nodes,
            groups,
            conditional_taints: conditional::forecast(&self, &plans),
            evictions,
            warnings,
        };
        report.summary = render::summary(&report);
        report
    }
}

impl Report {
    pub fn has_changes(&self) -> bool {
        self.changed_nodes > 0
            || !self.evictions.held.is_empty()
            || conditional::delayed_nodes(&self.conditional_taints) > 0
    }

    pub fn print(&self, format: output::Format) -> anyhow::Result<()> {
        output::report(format, self, render::text)
    }
}

/// What would happen if the stored policies became `after` with no edit of a spec, as when some are resumed.
pub async fn without_edits(
    api: &ApiClient,
    stored: &[StoredPolicy],
    before: Policies,
    after: Policies,
) -> anyhow::Result<Report> {
    let nodes = cluster::nodes(api).await?;
    let after = Snapshot::read(api, after, &nodes).await;
    Ok(Preview::new(nodes, before, after, BTreeSet::new(), unchanged(stored, &[]))
        .report(Some(api), stored)
        .await)
}

/// The specs are compared, and not what they mean, because even a new order of taints ends a hold.
fn unchanged(stored: &[StoredPolicy], declared: &[Declared]) -> Vec<(Name, PolicyState)> {
    let state = |stored: &StoredPolicy| {
        let (policy, spec) = (stored.decode().ok()?, policy::decode(&stored.spec).ok()?);
        let is_edited = declared.iter().any(|it| it.policy.name == policy.name && it.spec != spec);
        let state =
            PolicyState::new(&objects::revision(&stored.metadata), Some(&policy), Some(&stored.status()));
        (!is_edited).then_some((policy.name, state))
    };
    stored.iter().filter_map(state).collect()
}
