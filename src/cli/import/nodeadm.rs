//! nodeadm's `NodeConfig`. A node may be given several, which nodeadm lays over each other in order.

use super::{fields, kubelet::Kubelet};
use crate::cli::files::yaml::Part;

pub fn is_config(object: Part) -> bool {
    fields::kind(object) == ("node.eks.aws", "NodeConfig")
}

pub fn read(object: Part, kubelet: &mut Kubelet) -> anyhow::Result<()> {
    if let Some(config) = fields::get(object, "spec.kubelet.config")? {
        kubelet.read_configuration(config)?;
    }
    let parts = fields::list(object, "spec.kubelet.flags")?;
    let words = parts.iter().map(|part| kubelet.fields.text(*part)).collect::<anyhow::Result<Vec<_>>>()?;
    // nodeadm joins the items into one command line, so one may hold several flags, or only a flag's value.
    let line = format!(" {}", words.join(" "));
    let at = object.get("spec.kubelet.flags").unwrap_or(object);
    for (name, value) in line.split(" --").filter_map(|flag| flag.split_once(['=', ' '])) {
        kubelet.read_flag(name, value, at)?;
    }
    Ok(())
}
