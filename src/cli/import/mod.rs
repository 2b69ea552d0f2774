//! `taintkeeper import`

mod cluster;
mod documents;
mod group;
mod kubelet;
mod readiness;

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{bail, ensure};

use self::group::Group;
use super::{
    connection,
    files::{self, Source, yaml},
    new,
    output::{self, Outcome, tell},
};
use crate::policy::{NodeSelector, grammar::MAX_VALUE, spelling};

/// Print policies for the node groups in eksctl, EKS, Karpenter, kOps or user-data files or in a cluster, and for
/// NodeReadinessRules
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  taintkeeper import cluster.yaml > policies.yaml
  aws eks describe-nodegroup --cluster-name prod --nodegroup-name gpu | taintkeeper import -
  taintkeeper import user-data.sh -l pool=batch
  taintkeeper import --from-cluster | taintkeeper plan -f -

Whatever is left out is named on standard error.")]
pub struct Args {
    /// Files, folders, or - for standard input
    #[arg(value_name = "FILE", required_unless_present = "from_cluster", conflicts_with = "from_cluster")]
    files: Vec<PathBuf>,

    /// Propose what the nodes of each pool share
    #[arg(long)]
    from_cluster: bool,

    /// The label that names a node's pool [default: that of EKS, eksctl, GKE, AKS, Karpenter or kOps]
    #[arg(long, value_name = "KEY")]
    group_by: Option<String>,

    /// The nodes that a script's kubelet flags are for [default: those with its --node-labels]
    #[arg(long, short = 'l', value_parser = spelling::selector, conflicts_with = "from_cluster")]
    selector: Option<NodeSelector>,
}

impl Args {
    pub async fn run(self, connection: &connection::Args) -> anyhow::Result<Outcome> {
        let mut groups = Vec::new();
        if self.from_cluster {
            groups = cluster::groups(
                &super::cluster::nodes(&connection.connect().await?).await?,
                self.group_by.as_deref(),
            )?;
        }
        for source in files::read(&self.files, &["yaml", "yml", "json", "sh"], files::MAX_MIB)? {
            groups.extend(groups_in(&source, self.selector.as_ref(), self.group_by.as_deref())?);
        }
        ensure!(
            !groups.is_empty(),
            "found no node group; give an eksctl ClusterConfig, the JSON of aws eks describe-nodegroup, a Karpenter \
             NodePool, a kOps InstanceGroup, a NodeReadinessRule, or a script with kubelet flags that is not in base64"
        );
        let (mut manifests, mut names) = (Vec::new(), BTreeSet::new());
        for group in groups {
            let (origin, name) = (group.origin.clone(), valid_name(&group.name));
            let Some(spec) = group.finish() else {
                tell(format!("{origin} has no taint or label to import, so it gets no policy"));
                continue;
            };
            let mut candidates = (1..).map(|n| if n == 1 { name.clone() } else { format!("{name}-{n}") });
            let name = candidates.find(|name| names.insert(name.clone())).unwrap_or_default();
            manifests.push(new::manifest(&name, &spec).map_err(|error| error.context(origin))?);
        }
        output::print(&manifests.join("---\n"))?;
        Ok(Outcome::Fine)
    }
}

/// A script is whatever has kubelet flags and no node group.
pub fn groups_in(
    source: &Source,
    selector: Option<&NodeSelector>,
    group_by: Option<&str>,
) -> anyhow::Result<Vec<Group>> {
    let parsed = source.parse::<yaml::Tree>();
    let objects = yaml::objects(source, parsed.as_deref().unwrap_or_default());
    if !objects.iter().any(documents::is_known) {
        if let Some(group) = kubelet::group(source, selector, group_by)? {
            return Ok(vec![group]);
        } else if objects.is_empty()
            && !source.text.starts_with("#!")
            && let Err(error) = parsed
        {
            bail!(error);
        } else if objects.is_empty() {
            tell(format!("{}: skipped, since it has no node group or kubelet flag", source.name));
        }
    } else if kubelet::has_flags(source) {
        tell(format!("{}: left out the kubelet flags in it; import that script by itself", source.name));
    }
    let groups: anyhow::Result<Vec<_>> = objects.into_iter().map(documents::groups).collect();
    Ok(groups?.into_iter().flatten().collect())
}

/// Lower-case words joined by `-`.
fn valid_name(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = words.collect::<Vec<_>>().join("-").to_lowercase();
    name.truncate(MAX_VALUE);
    if name.is_empty() { "group".into() } else { name.trim_end_matches('-').into() }
}
