//! `taintkeeper pause`

use std::time::Duration;

use anyhow::Context;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::{
    cluster, connection, diff,
    output::{self, BOLD, Format, Outcome, PLAIN, Page, ask, count, tell},
    writing::{self, Left},
};
use crate::{
    k8s::{
        ApiClient, ApiError, ErrorKind, crd,
        objects::{self, StoredPolicy},
        pause::{self, Pause},
        policies,
    },
    plan::{self, Finding, Name, Node, Plan, Policies},
    policy::{ReadyReason, is_lifted},
};

/// How long a controller gets to report the pause.
const CONFIRM_WITHIN: Duration = Duration::from_secs(5);
const TRIES: usize = 5;
/// The reason is quoted in status, whose messages are short.
const MAX_REASON: usize = 500;

/// Stop policies from changing running nodes and evicting pods, until they are resumed
#[derive(clap::Args)]
#[command(
    override_usage = "taintkeeper pause [OPTIONS] <POLICY...|--all>",
    after_help = "\
Examples:
  taintkeeper pause --all --reason 'pods are being evicted'
  taintkeeper pause gpu --lift

Exit status: 0 done, 1 --lift left a taint on or, with --dry-run, would take one off, 2 could not do it."
)]
pub struct Args {
    /// The policies to pause
    #[arg(value_name = "POLICY", required_unless_present = "all", value_parser = super::values::policy_name)]
    policies: Vec<Name>,

    /// Pause every policy, also those that come later or are deleted
    #[arg(long, conflicts_with_all = ["policies", "lift"])]
    all: bool,

    /// Why, for whoever finds the pause
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,

    /// Also take the policies' taints off now, and keep them off joining nodes. It shows what would change, and asks first
    #[arg(long)]
    lift: bool,

    /// Show what --lift would change, and neither pause nor change anything
    #[arg(long, requires = "lift")]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,

    /// The form of the report
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

fn reason(text: &str) -> Result<String, String> {
    if text.len() > MAX_REASON { Err(format!("keep it to {MAX_REASON} bytes")) } else { Ok(text.into()) }
}

/// The client tries again after an overload. The brake also does after any other failure of the server or the network.
async fn insist<T>(request: impl AsyncFn() -> Result<T, ApiError>) -> Result<T, ApiError> {
    for _ in 1..TRIES {
        match request().await {
            Err(error) if error.kind == ErrorKind::Unavailable => sleep(Duration::from_secs(1)).await,
            result => return result,
        }
    }
    request().await
}

#[derive(Default, Serialize)]
struct Report {
    all: bool,
    paused: Vec<Name>,
    /// Whether a controller has reported the pause.
    confirmed: bool,
    groups: Vec<diff::Group>,
    /// How many nodes lost taints.
    lifted: usize,
    left: Vec<Left>,
}

/// What `--lift` would do to the cluster as it is.
struct Lift {
    nodes: Vec<objects::Node>,
    plans: Vec<Plan>,
    policies: Policies,
}

impl Args {
    pub async fn run(self, connection: &connection::Args) -> anyhow::Result<Outcome> {
        let api = connection.connect().await?;
        let existing = self.existing_policies(&api).await?;
        let mut report = Report { all: self.all, ..Report::default() };
        if self.lift {
            self.show_and_ask(&api, &mut report).await?;
        }
        if self.dry_run {
            output::report(self.output, &report, |report| self.page(report))?;
            return Ok(Outcome::of(!report.groups.is_empty()));
        }

        let reason = self.reason.as_deref();
        if self.all {
            let annotated =
                insist(async || crd::annotate(&api, &Pause::On { reason, is_lifted: false }).await).await?;
            if let Err(error) = insist(async || crd::copy_pause_to_status(&api, &annotated).await).await {
                tell(format!("warning: the pause is on, but ends if the CRD is replaced: {error}"));
            }
        }
        for (name, was_lifted) in existing {
            let pause = Pause::On { reason, is_lifted: self.lift || was_lifted };
            insist(async || pause::set(&api, name, &pause).await).await.with_context(|| {
                match &*report.paused {
                    [] => "nothing was paused".into(),
                    paused => format!("only {} could be paused", paused.join(", ")),
                }
            })?;
            report.paused.push(name.clone());
        }
        // A controller that has yet to hear of the pause would put lifted taints back.
        report.confirmed = self.await_controller(&api).await;
        if self.lift {
            // More nodes may have got the taints while the question was open.
            let lift = self.plan_lift(&api).await?;
            let due = lift.due();
            let failed =
                writing::write_all(&api, &due, |node| plan::lift(&self.policies, &lift.policies, node)).await;
            (report.groups, report.left) = (lift.groups(), lift.left());
            report.lifted = due.len() - failed.iter().filter(|left| !left.is_partly_done).count();
            report.left.extend(failed);
        }
        output::report(self.output, &report, |report| self.page(report))?;
        Ok(Outcome::of(!report.left.is_empty()))
    }

    /// Each comes with whether it is lifted already.
    ///
    /// A misspelt name stops the whole command. A policy that was deleted under `pause --all` has left its taints, so
    /// it can be lifted, although there is nothing to pause.
    async fn existing_policies(&self, api: &ApiClient) -> anyhow::Result<Vec<(&Name, bool)>> {
        // Pausing all depends on nothing that could fail first.
        if self.all {
            return Ok(Vec::new());
        }
        let (stored, mut existing) = (insist(async || policies::list(api).await).await?, Vec::new());
        for name in &self.policies {
            let is_named = |node: &Node| plan::read_record(node).0.policies().any(|it| it == name);
            match cluster::find(&stored, name) {
                Ok(found) => existing.push((name, is_lifted(&found.metadata))),
                Err(_) if self.lift && cluster::nodes(api).await?.iter().any(is_named) => {}
                Err(error) if **name == *"all" => {
                    return Err(error.context("to pause every policy, write --all"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(existing)
    }

    async fn show_and_ask(&self, api: &ApiClient, report: &mut Report) -> anyhow::Result<()> {
        let lift = self.plan_lift(api).await?;
        (report.groups, report.left) = (lift.groups(), lift.left());
        let is_asking = !self.yes && !self.dry_run;
        let mut page = Page::default();
        diff::show(&mut page, &report.groups);
        if is_asking {
            report.left.iter().for_each(|left| left.show(&mut page));
        }
        page.gap();
        match self.output {
            Format::Text => page.print()?,
            Format::Json if is_asking => page.lines().for_each(tell),
            Format::Json => {}
        }
        if is_asking {
            let (names, nodes) = (self.policies.join(", "), count(lift.due().len(), "node"));
            ask(&format!("Pause {names}, and change {nodes} of the cluster at {}?", api.server))?;
        }
        Ok(())
    }

    async fn plan_lift(&self, api: &ApiClient) -> anyhow::Result<Lift> {
        let policies = cluster::policies(api, &policies::list(api).await?).await;
        let nodes = api.list::<objects::Node>().await?;
        let plans = nodes.iter().map(|it| plan::lift(&self.policies, &policies, &it.node)).collect();
        Ok(Lift { nodes, plans, policies })
    }

    async fn await_controller(&self, api: &ApiClient) -> bool {
        let is_meant =
            |stored: &&StoredPolicy| self.all || self.policies.contains(&objects::name(&stored.metadata));
        let is_stopped = |stored: &StoredPolicy| {
            let stopped = [ReadyReason::Paused.as_str(), ReadyReason::Invalid.as_str()];
            stored.status().condition("Ready").is_some_and(|ready| stopped.contains(&&*ready.reason))
        };
        let confirmed = async {
            while !policies::list(api)
                .await
                .is_ok_and(|stored| stored.iter().filter(is_meant).all(is_stopped))
            {
                sleep(Duration::from_millis(200)).await;
            }
        };
        if timeout(CONFIRM_WITHIN, confirmed).await.is_ok() {
            return true;
        }
        tell(
            "warning: the pause is stored, but no controller has reported it. Check with: taintkeeper status. \
             If a controller runs and goes on, scale its Deployment to 0",
        );
        false
    }

    fn page(&self, report: &Report) -> Page {
        let mut page = Page::default();
        report.left.iter().for_each(|left| left.show(&mut page));
        let names = self.policies.join(" ");
        if self.dry_run {
            let nodes = report.groups.iter().map(|group| group.nodes.len()).sum();
            page.heading(format!("Would pause {names}, and lift taints from {}.", count(nodes, "node")));
            return page;
        }
        page.gap();
        if self.all {
            page.line(BOLD, "Paused every policy. Joining nodes still get their taints.");
        } else if self.lift {
            page.line(
                BOLD,
                format!("Paused {names}, and lifted taints from {}.", count(report.lifted, "node")),
            );
        } else {
            page.line(
                BOLD,
                format!("Paused {names}. Running nodes keep what they have, and joining ones get the taints, unless you --lift or delete it."),
            );
        }
        if self.all {
            page.line(
                PLAIN,
                "A taint that is on a node stays in force until: taintkeeper pause POLICY --lift",
            );
        }
        let paused = if self.all { "--all".into() } else { report.paused.join(" ") };
        if !paused.is_empty() {
            page.line(PLAIN, format!("To resume: taintkeeper resume {paused}"));
        }
        page
    }
}

impl Lift {
    fn each(&self) -> impl Iterator<Item = (&objects::Node, &Plan)> {
        self.nodes.iter().zip(&self.plans)
    }

    fn due(&self) -> Vec<&objects::Node> {
        self.each().filter(|(_, plan)| plan.needs_write()).map(|(node, _)| node).collect()
    }

    fn groups(&self) -> Vec<diff::Group> {
        diff::groups(self.each().map(|(it, plan)| (&it.node, plan)))
    }

    fn left(&self) -> Vec<Left> {
        let mut left = Vec::new();
        for (objects::Node { node, .. }, plan) in self.each() {
            left.extend(
                Left::of(&node.name, plan).filter(|_| !plan.policies.is_empty() || !plan.changes.is_empty()),
            );
            for note in &plan.notes {
                if let Finding::Blocked { holder } = &note.finding {
                    let why = format!("policy {holder} also keeps {}; lift both at once", note.entry);
                    left.push(Left { node: node.name.clone(), why, is_partly_done: false });
                }
            }
        }
        left
    }
}
