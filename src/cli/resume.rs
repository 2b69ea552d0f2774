//! `taintkeeper resume`

use std::sync::Arc;

use super::{
    cluster, connection,
    output::{Format, Outcome, ask, tell},
    plan,
};
use crate::{
    k8s::{
        objects::{self, StoredPolicy},
        policies::{self, Pause},
    },
    plan::{Freeze, Name},
    policy,
};

/// Show what ending a pause would change and evict, ask, and end it
#[derive(clap::Args)]
#[command(
    override_usage = "taintkeeper resume [OPTIONS] <POLICY...|--all>",
    after_help = "\
Examples:
  taintkeeper resume --all
  taintkeeper resume gpu --dry-run

Exit status: 0 done, 1 with --dry-run if something would change, 2 could not do it."
)]
pub struct Args {
    /// The policies to resume
    #[arg(value_name = "POLICY", required_unless_present = "all")]
    policies: Vec<Name>,

    /// End pause --all. A policy that was paused by name stays paused
    #[arg(long, conflicts_with = "policies")]
    all: bool,

    /// Show what would change, and stay paused
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,

    /// The form of the plan
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

impl Args {
    pub async fn run(self, connection: &connection::Args) -> anyhow::Result<Outcome> {
        let api = connection.connect().await?;
        let stored = policies::list(&api).await?;
        self.policies.iter().try_for_each(|name| cluster::find(&stored, name).map(drop))?;
        let before = cluster::policies(&api, &stored).await;
        let mut after = before.clone();
        if self.all {
            after.paused_all = None;
        }
        for name in &self.policies {
            if let Some(policy) = after.live.get_mut(name).map(Arc::make_mut) {
                policy.frozen = policy.is_audit.then_some(Freeze::Audit);
                policy.paused_while_held = false;
            }
        }
        let report = plan::without_edits(&api, &stored, before, after).await?;
        report.print(self.output)?;
        if self.dry_run {
            return Ok(Outcome::of(report.has_changes()));
        }

        let what = if self.all { "all policies".into() } else { self.policies.join(", ") };
        if !self.yes {
            ask(&format!("Resume {what} in the cluster at {}?", api.server))?;
        }
        if self.all {
            policies::set_pause(&api, None, &Pause::Off).await?;
        }
        for name in &self.policies {
            policies::set_pause(&api, Some(name), &Pause::Off).await?;
        }
        tell(format!("Resumed {what}."));
        let is_paused = |stored: &&StoredPolicy| self.all && policy::is_paused(&stored.metadata);
        let by_name: Vec<Name> =
            stored.iter().filter(is_paused).map(|it| objects::name(&it.metadata)).collect();
        if !by_name.is_empty() {
            tell(format!("Some stay paused by name, until: taintkeeper resume {}", by_name.join(" ")));
        }
        Ok(Outcome::Fine)
    }
}
