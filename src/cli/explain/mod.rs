//! `taintkeeper explain`

mod node;
mod pod;

use anyhow::{anyhow, bail};
use kube::{Api, Resource};

use super::{
    cluster::Cluster,
    connection,
    output::{Format, Verdict},
};

/// Say where a node's taints and labels come from, or why a pod is Pending
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  taintkeeper explain node/ip-10-0-1-17.ec2.internal
  taintkeeper explain pod/web-6f7c9 -n shop

Exit status: 0 fine, 1 the node is due a change or the pod has no node, 2 could not tell.")]
pub struct Args {
    /// node/NAME or pod/NAME
    #[arg(value_name = "KIND/NAME", num_args = 1..=2, required = true)]
    object: Vec<String>,

    /// The pod's namespace [default: the context's]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,

    /// The form of the report
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

impl Args {
    pub async fn run(self, connection: &connection::Args) -> anyhow::Result<Verdict> {
        let object = self.object.join("/");
        match object.split_once('/').filter(|(_, name)| crate::policy::grammar::OBJECT_NAME.allows(name)) {
            Some(("node" | "nodes" | "no", name)) => {
                node::run(&Cluster::connect(connection).await?, name, self.output).await
            }
            Some(("pod" | "pods" | "po", name)) => {
                let cluster = Cluster::connect(connection).await?;
                let namespace = self.namespace.as_deref().unwrap_or(cluster.client.default_namespace());
                pod::run(&cluster, namespace, name, self.output).await
            }
            _ => bail!("cannot explain {object:?}; write node/NAME or pod/NAME"),
        }
    }
}

/// `missing` is the error if there is no such object.
async fn get<K>(cluster: &Cluster, api: Api<K>, name: &str, missing: String) -> anyhow::Result<K>
where
    K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::de::DeserializeOwned,
{
    let found =
        api.get_opt(name).await.map_err(|error| cluster.fault(&format!("get {}", K::plural(&())), &error))?;
    found.ok_or_else(|| anyhow!(missing))
}
