//! `taintkeeper export`

mod templates;

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde_json::{Value, json};

use super::{
    cluster, connection, files, new,
    output::{self, Outcome, tell},
};
use crate::{
    k8s,
    plan::{self, Node, Policy, pods::Toleration},
    policy::{self, Operator, Spec},
};

/// Print what a workload, an autoscaler or a kubelet needs to agree with a policy
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  taintkeeper export frontend --for pod >> values.yaml
  taintkeeper export gpu --for karpenter -f policies/
  taintkeeper export gpu --for cluster-autoscaler -o json")]
pub struct Args {
    /// The policy's name
    policy: String,

    /// Whom it is for
    #[arg(long = "for", value_name = "TARGET")]
    target: Target,

    /// Take the policy from this file or folder, and use no cluster
    #[arg(long, short, value_name = "FILE")]
    filename: Vec<PathBuf>,

    /// The form of the output. Text is YAML, or flags for the kubelet
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: output::Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Target {
    /// Tolerations, and a nodeSelector or affinity
    Pod,
    /// Tags for an AWS Auto Scaling group, so that it can scale from zero
    ClusterAutoscaler,
    /// The template of a NodePool
    Karpenter,
    /// The flags to register with
    Kubelet,
}

impl Args {
    pub async fn run(self, connection: &connection::Args) -> anyhow::Result<Outcome> {
        let (name, mut nodes) = (&*self.policy, Vec::new());
        let spec = if self.filename.is_empty() {
            let api = connection.connect().await?;
            let spec = policy::decode(&cluster::find(&k8s::policies::list(&api).await?, name)?.spec)
                .map_err(|_| anyhow!("policy {name} cannot be read; see: taintkeeper status {name}"))?;
            if self.target == Target::Pod && has_wildcard(&spec) && spec.labels.is_empty() {
                let policy = Policy::new(name.into(), &spec, false);
                nodes = cluster::nodes(&api).await?;
                nodes.retain(|node| plan::why_not(&policy, node).is_empty());
            }
            spec
        } else {
            let declared = files::policies::load_valid(&self.filename)?;
            let names: Vec<_> = declared.iter().map(|it| it.policy.name.clone()).collect();
            let found = declared.into_iter().find(|it| *it.policy.name == *name);
            found
                .with_context(|| format!("the files have no policy {name}, only {}", output::some(&names)))?
                .spec
        };
        let value = without_empty(match self.target {
            Target::Pod => pod(&spec, &nodes)?,
            Target::ClusterAutoscaler => templates::cluster_autoscaler(&spec),
            Target::Karpenter => templates::karpenter(&spec),
            Target::Kubelet => templates::kubelet(&spec),
        });
        output::print(&match (self.output, &value) {
            (output::Format::Json, _) => format!("{value:#}\n"),
            // Keys and values hold nothing that a shell would act on.
            (_, Value::Array(flags)) => {
                flags.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ") + "\n"
            }
            _ => new::yaml(&value)?,
        })?;
        Ok(Outcome::Fine)
    }
}

fn without_empty(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let fields = fields.into_iter().map(|(key, value)| (key, without_empty(value)));
    fields.filter(|(_, value)| *value != json!({}) && *value != json!([])).collect()
}

fn has_wildcard(spec: &Spec) -> bool {
    let mut terms = spec.node_selector.iter().flat_map(|selector| &selector.match_expressions);
    terms.any(|term| term.operator == Operator::Matches)
        || spec.node_names.iter().any(|name| name.contains('*')) && !spec.node_names.contains(&"*".into())
}

/// `nodes` are the selected ones, if a wildcard must be spelt out.
fn pod(spec: &Spec, nodes: &[Node]) -> anyhow::Result<Value> {
    templates::tell_of_conditional_taints(spec);
    let tolerations: Vec<_> =
        spec.taints.iter().map(|it| Toleration::of(&it.key, &it.value, it.effect.as_str())).collect();
    let selector = spec.node_selector.clone().unwrap_or_default();
    let (mut labels, mut terms, mut names) =
        (selector.match_labels, selector.match_expressions, spec.node_names.clone());
    names = if names.contains(&"*".into()) { Vec::new() } else { names };
    if has_wildcard(spec) && !spec.labels.is_empty() {
        tell("note: a pod cannot select by wildcard, so this selects by the labels that the policy sets");
        labels.extend(spec.labels.clone());
        terms.retain(|term| term.operator != Operator::Matches);
        names.clear();
    } else if has_wildcard(spec) {
        ensure!(
            !nodes.is_empty(),
            "a pod cannot select by wildcard; let the policy set a label, which this then selects by"
        );
        tell(
            "warning: a pod cannot select by wildcard, so this lists what matches today; better let the policy set a label",
        );
        for term in terms.iter_mut().filter(|term| term.operator == Operator::Matches) {
            let values: BTreeSet<_> = nodes.iter().filter_map(|node| node.labels.get(&term.key)).collect();
            (term.operator, term.values) = (Operator::In, values.into_iter().map(Into::into).collect());
        }
        names = nodes.iter().filter(|_| !names.is_empty()).map(|node| node.name.to_string()).collect();
    }
    // A test on a field takes one value, and terms are alternatives.
    let by_name = |name| json!([{"key": "metadata.name", "operator": "In", "values": [name]}]);
    let fields = if names.is_empty() { vec![json!([])] } else { names.iter().map(by_name).collect() };
    let terms = fields
        .into_iter()
        .map(|fields| without_empty(json!({"matchExpressions": terms, "matchFields": fields})));
    let required = json!({"nodeSelectorTerms": terms.filter(|term| *term != json!({})).collect::<Vec<_>>()});
    Ok(json!({
        "tolerations": tolerations,
        "nodeSelector": labels,
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
    }))
}
