//! `taintkeeper resume`

use std::sync::Arc;

use anyhow::ensure;

use super::{
    cluster, connection,
    output::{Format, Outcome, ask, tell},
    plan,
};
use crate::{
    k8s::{
        crd,
        objects::{self, StoredPolicy},
        pause::{self, Pause},
        policies,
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

Exit status: 0 done or not paused, 1 with --dry-run if something would change, 2 could not do it."
)]
pub struct Args {
    /// The policies to resume
    #[arg(value_name = "POLICY", required_unless_present = "all", value_parser = super::values::policy_name)]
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
        let is_paused = |stored: &&StoredPolicy| policy::is_paused(&stored.metadata);
        let paused: Vec<Name> =
            stored.iter().filter(is_paused).map(|it| objects::name(&it.metadata)).collect();
        let (names, unpaused): (Vec<Name>, Vec<Name>) =
            self.policies.iter().cloned().partition(|it| paused.contains(it));
        unpaused.iter().for_each(|name| tell(format!("Policy {name} is not paused by name.")));
        let ends_pause_of_all = self.all && before.paused_all.is_some();
        if self.all && !ends_pause_of_all {
            tell("pause --all is not on.");
        }

        let mut after = before.clone();
        after.paused_all.take_if(|_| self.all);
        for name in &names {
            if let Some(policy) = after.live.get_mut(name).map(Arc::make_mut) {
                policy.frozen = policy.is_audit.then_some(Freeze::Audit);
                policy.is_lifted = false;
            }
        }
        let still_paused = if after.paused_all.is_some() {
            Some("Every policy stays paused until: taintkeeper resume --all".into())
        } else {
            let text = format!(
                "Some stay paused by name, with their taints as they are, until: taintkeeper resume {}",
                paused.join(" ")
            );
            (self.all && !paused.is_empty()).then_some(text)
        };
        let has_work = ends_pause_of_all || !names.is_empty();
        let report = plan::without_edits(connection, &api, &stored, before, after).await?;
        if has_work || self.output == Format::Json {
            report.print(self.output)?;
        }
        still_paused.iter().for_each(tell);
        if self.dry_run || !has_work {
            return Ok(Outcome::of(has_work && report.has_changes()));
        }

        let what = if self.all {
            "the pause of all policies".into()
        } else {
            format!("the pause of {}", names.join(", "))
        };
        if !self.yes {
            ask(&format!("End {what} in the cluster at {}?", api.server))?;
            let revisions = |all: &[StoredPolicy]| {
                all.iter().map(|it| objects::revision(&it.metadata)).collect::<Vec<_>>()
            };
            ensure!(
                revisions(&policies::list(&api).await?) == revisions(&stored),
                "a policy has changed since that plan was made, so nothing was resumed; run this again"
            );
        }
        if self.all {
            crd::copy_pause_to_status(&api, &crd::annotate(&api, &Pause::Off).await?).await?;
        }
        for name in &names {
            pause::set(&api, name, &Pause::Off).await?;
        }
        tell(format!("Ended {what}."));
        Ok(Outcome::Fine)
    }
}
