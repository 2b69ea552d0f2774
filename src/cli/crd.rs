//! `taintkeeper crd`

use kube::CustomResourceExt;
use serde_json::Value;

use crate::policy::NodeTaintPolicy;

/// Print the NodeTaintPolicy CustomResourceDefinition
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  taintkeeper crd | kubectl apply --server-side -f -")]
pub struct Args {}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let mut crd = serde_json::to_value(NodeTaintPolicy::crd())?;
        tidy(&mut crd);
        super::output::print(&serde_saphyr::to_string(&crd)?)
    }
}

/// Drops empty lists, which the API server drops too and GitOps tools then show as a difference for ever, and the
/// line breaks that descriptions have from being doc comments.
fn tidy(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(fields) => {
            fields.retain(|_, field| field.as_array().is_none_or(|items| !items.is_empty()));
            if let Some(Value::String(text)) = fields.get_mut("description") {
                *text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            }
            fields.values_mut().for_each(tidy);
        }
        _ => {}
    }
}
