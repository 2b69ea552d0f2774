//! `taintkeeper status`

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::{
    cluster, connection, diff,
    output::{self, Format, Outcome, PLAIN, Page, YELLOW, tell},
    snapshot::Snapshot,
};
use crate::{
    k8s::{
        ApiClient,
        objects::{self, StoredPolicy},
        policies,
    },
    plan::{Name, Plan},
    policy::{self, ConditionalCounts, Progress, ReadyReason, Reason, Status},
    status,
};

/// Show the policies, with drift, conflicts, pauses and the nodes in no group
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  taintkeeper status
  taintkeeper status gpu --wait --timeout 1h

Exit status: 0 every policy is Ready and no node is due a change, 1 otherwise, 2 could not tell.")]
pub struct Args {
    /// Only this policy
    policy: Option<String>,

    /// First wait until every policy is Ready, or one is Stalled
    #[arg(long)]
    wait: bool,

    /// Give up waiting after this long, such as 10m [default: never]
    #[arg(long, value_name = "DURATION", requires = "wait", value_parser = super::duration)]
    timeout: Option<Duration>,

    /// The form of the report
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

/// What the controller last said of a policy.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: Name,
    paused: bool,
    /// It is not just `pause --all` that pauses it.
    paused_by_name: bool,
    selected_nodes: i64,
    synced_nodes: i64,
    ready: bool,
    stalled: bool,
    reason: String,
    message: String,
    rollout: Option<Progress>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    conditional_taints: Vec<ConditionalCounts>,
}

#[derive(Serialize)]
struct Problem {
    policy: Name,
    reason: Reason,
    message: String,
    nodes: Vec<Name>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    /// Why every policy is paused, if they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    paused_all: Option<String>,
    policies: Vec<Row>,
    /// Worked out here, so that it is right even while the controller is down.
    drift: Vec<diff::Group>,
    problems: Vec<Problem>,
    nodes_in_no_group: Vec<Name>,
}

impl Args {
    pub async fn run(self, connection: &connection::Args) -> anyhow::Result<Outcome> {
        let api = connection.connect().await?;
        if self.wait {
            self.wait(&api).await?;
        }
        let stored = policies::list(&api).await?;
        let nodes = cluster::nodes(&api).await?;
        let snapshot = Snapshot::read(&api, cluster::policies(&api, &stored).await, &nodes).await;
        let paused_all = snapshot.policies.paused_all.clone();
        let policies = self.rows(&stored, paused_all.is_some())?;
        let plans: Vec<(&Name, Plan)> = nodes.iter().map(|node| (&node.name, snapshot.plan(node))).collect();
        let is_asked = |policy: &Name| self.policy.as_deref().is_none_or(|asked| *asked == **policy);

        let mut problems = BTreeMap::<_, Vec<Name>>::new();
        for (node, plan) in &plans {
            for finding in status::findings(plan) {
                problems.entry(finding).or_default().push((*node).clone());
            }
        }
        for (policy, status) in stored.iter().map(|it| (objects::name(&it.metadata), it.status())) {
            for it in status.problems.into_iter().filter(|it| it.reason.is_seen_by_controller_alone()) {
                let nodes = problems.entry((policy.clone(), it.reason, it.message)).or_default();
                if nodes.iter().all(|node| **node != it.node) {
                    nodes.push(it.node.into());
                }
            }
        }
        let is_due = |plan: &Plan| plan.policies.iter().any(|(policy, it)| it.pending && is_asked(policy));
        let is_alone = |plan: &Plan| self.policy.is_none() && plan.policies.values().all(|it| !it.selected);
        let report = Report {
            paused_all,
            policies,
            drift: diff::groups(
                plans.iter().filter(|(_, plan)| is_due(plan)).map(|(node, plan)| (*node, plan)),
            ),
            problems: (problems.into_iter().filter(|((policy, ..), _)| is_asked(policy)))
                .map(|((policy, reason, message), nodes)| Problem { policy, reason, message, nodes })
                .collect(),
            nodes_in_no_group: plans
                .iter()
                .filter(|(_, plan)| is_alone(plan))
                .map(|(node, _)| (*node).clone())
                .collect(),
        };
        output::report(self.output, &report, page)?;
        Ok(Outcome::of(!report.drift.is_empty() || report.policies.iter().any(|row| !row.ready)))
    }

    fn rows(&self, stored: &[StoredPolicy], is_all_paused: bool) -> anyhow::Result<Vec<Row>> {
        Ok(match &self.policy {
            Some(name) => vec![row(cluster::find(stored, name)?, is_all_paused)],
            None => stored.iter().map(|stored| row(stored, is_all_paused)).collect(),
        })
    }

    async fn wait(&self, api: &ApiClient) -> anyhow::Result<()> {
        let (bar, began, mut last) = (progress_bar(0), Instant::now(), String::new());
        loop {
            let stored = policies::list_if_installed(api).await?;
            let rows = self.rows(&stored, cluster::pause_of_all(api, &stored).await.is_some())?;
            let unready = rows.iter().find(|row| !row.ready).filter(|_| rows.iter().all(|row| !row.stalled));
            let Some(unready) = unready else { return Ok(()) };
            if self.timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
                bar.suspend(|| tell("gave up waiting"));
                return Ok(());
            }
            let message = format!("{}: {}", unready.name, unready.message).replace(char::is_control, " ");
            if bar.is_hidden() && message != last {
                tell(&message);
            }
            bar.set_length(rows.iter().map(|row| row.selected_nodes.unsigned_abs()).sum());
            bar.set_position(rows.iter().map(|row| row.synced_nodes.unsigned_abs()).sum());
            bar.set_message(message.clone());
            last = message;
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

/// A bar of nodes on standard error, if that is a terminal. It goes when it is dropped.
pub fn progress_bar(nodes: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {wide_msg}");
    ProgressBar::new(nodes as u64).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

fn row(stored: &StoredPolicy, is_all_paused: bool) -> Row {
    let (status, paused) = (stored.status(), is_all_paused || policy::is_paused(&stored.metadata));
    let Status { selected_nodes, synced_nodes, rollout, .. } = status;
    // Pausing and resuming start no new generation.
    let ready = status.condition("Ready").filter(|ready| {
        ready.observed_generation == stored.metadata.generation
            && (ready.reason == ReadyReason::Invalid.as_str()
                || paused == (ready.reason == ReadyReason::Paused.as_str()))
    });
    let unseen =
        "no controller has seen this version of it yet; if that lasts, check that taintkeeper is running";
    Row {
        name: objects::name(&stored.metadata),
        paused,
        paused_by_name: policy::is_paused(&stored.metadata),
        selected_nodes: selected_nodes.unwrap_or_default(),
        synced_nodes: synced_nodes.unwrap_or_default(),
        ready: ready.is_some_and(|ready| ready.status == "True"),
        stalled: ready.is_some() && status.condition("Stalled").is_some(),
        reason: ready.map_or("Unobserved", |ready| &ready.reason).into(),
        message: ready.map_or(unseen, |ready| &ready.message).into(),
        rollout,
        conditional_taints: status.conditional_taints.clone(),
    }
}

fn page(Report { paused_all, policies, drift, problems, nodes_in_no_group }: &Report) -> Page {
    let mut page = Page::default();
    if policies.is_empty() {
        page.line(
            PLAIN,
            "The cluster has no policies. To propose some, run: taintkeeper import --from-cluster",
        );
    } else {
        let cells = |row: &Row| {
            let ready = if row.ready { "True" } else { "False" };
            [
                row.name.to_string(),
                row.selected_nodes.to_string(),
                row.synced_nodes.to_string(),
                ready.into(),
                row.reason.clone(),
            ]
        };
        page.table(
            "",
            [["POLICY", "SELECTED", "SYNCED", "READY", "REASON"].map(String::from)]
                .into_iter()
                .chain(policies.iter().map(cells)),
        );
    }
    if let Some(reason) = paused_all {
        page.gap();
        page.line(YELLOW, format!("! {}", status::describe_pause_of_all(reason)));
        let by_name: Vec<&str> =
            policies.iter().filter(|row| row.paused_by_name).map(|row| &*row.name).collect();
        if !by_name.is_empty() {
            page.line(YELLOW, format!("! also paused by name: {}", by_name.join(", ")));
        }
    }
    let is_told = |row: &Row| paused_all.is_some() && row.reason == ReadyReason::Paused.as_str();
    let has_problem =
        |row: &Row| problems.iter().any(|it| it.policy == row.name && it.reason.as_str() == row.reason);
    let note = |row: &Row| {
        let is_news = row.reason != ReadyReason::Synced.as_str() && !has_problem(row) && !is_told(row);
        // The message has the counts too.
        let texts = if is_news {
            vec![row.message.clone()]
        } else {
            status::describe_counts(&row.conditional_taints)
        };
        texts.iter().map(|text| format!("{}: {text}", row.name)).collect::<Vec<_>>()
    };
    let notes = policies.iter().flat_map(note);
    let problems = problems.iter().map(|it| {
        format!("{}: {} on {}: {}", it.policy, it.reason.as_str(), output::nodes(&it.nodes), it.message)
    });
    for (i, line) in notes.chain(problems).enumerate() {
        if i == 0 {
            page.gap();
        }
        page.line(YELLOW, line);
    }
    if !drift.is_empty() {
        page.heading("Still to change:");
        diff::show(&mut page, drift);
        if policies.iter().all(|row| row.ready) {
            page.gap();
            let advice = if policies.is_empty() {
                "If these changes stay, check that a controller is running."
            } else {
                "The table is a controller's last report. If these changes stay, check that one is running."
            };
            page.line(YELLOW, advice);
        }
    }
    if !nodes_in_no_group.is_empty() {
        page.gap();
        page.line(PLAIN, format!("In no group: {}", output::nodes(nodes_in_no_group)));
    }
    page
}
