//! `taintkeeper explain`

mod checks;
mod node;
mod pod;

use anyhow::bail;

use super::{
    connection,
    output::{Format, Outcome},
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
    pub async fn run(self, connection: &connection::Args) -> anyhow::Result<Outcome> {
        let object = self.object.join("/");
        match object.split_once('/').filter(|(_, name)| crate::policy::grammar::OBJECT_NAME.allows(name)) {
            Some(("node" | "nodes" | "no", name)) => {
                node::run(&connection.connect().await?, name, self.output).await
            }
            Some(("pod" | "pods" | "po", name)) => {
                let api = connection.connect().await?;
                let namespace = self.namespace.as_deref().unwrap_or(api.default_namespace());
                pod::run(&api, namespace, name, self.output).await
            }
            _ => bail!("cannot explain {object:?}; write node/NAME or pod/NAME"),
        }
    }
}
