//! A node group from any source, and the policy that it becomes.

use std::collections::BTreeMap;

use anyhow::bail;
use serde_json::{Value, json};

use crate::{
    cli::{keys, output::tell},
    policy::{self, NodeSelector, Spec, Taint, grammar},
};

#[derive(Debug, Default)]
pub struct Group {
    /// How messages name it, such as `cluster.yaml:7:5: group gpu`.
    pub origin: String,
    pub name: String,
    pub spec: Spec,
}

impl Group {
    /// The group whose nodes have the label `key=name`.
    pub fn new(origin: String, key: &str, name: &str) -> Self {
        let selector = NodeSelector {
            match_labels: BTreeMap::from([(key.into(), name.into())]),
            ..NodeSelector::default()
        };
        Self { origin, name: name.into(), spec: Spec { node_selector: Some(selector), ..Spec::default() } }
    }

    pub fn tell(&self, text: impl AsRef<str>) {
        tell(format!("{}: {}", self.origin, text.as_ref()));
    }

    pub fn taint(&mut self, taint: Taint, startup: bool) -> anyhow::Result<()> {
        let what = format!("taint {}:{}", taint.key, taint.effect.as_str());
        if !self.admits(&what, json!({"taints": [taint]}))? {
            return Ok(());
        }
        let known = (self.spec.taints.iter().map(|it| (&it.key, &it.value, it.effect)))
            .chain(self.spec.startup_taints.iter().map(|it| (&it.key, &it.value, it.effect)))
            .find(|(key, _, effect)| **key == taint.key && *effect == taint.effect);
        match (known, keys::agent(&taint.key)) {
            (Some((_, value, _)), _) if *value == taint.value => {}
            (Some((_, value, _)), _) => {
                bail!("{}: {what} is both {value:?} and {:?}; drop one", self.origin, taint.value)
            }
            _ if startup => self.spec.startup_taints.push(taint.into()),
            (None, Some(agent)) => {
                self.tell(format!("{what} becomes a startup taint, since {agent} takes it off"));
                self.spec.startup_taints.push(taint.into());
            }
            (None, None) => self.spec.taints.push(taint),
        }
        Ok(())
    }

    pub fn label(&mut self, key: &str, value: &str) -> anyhow::Result<()> {
        if self.spec.node_selector.iter().any(|selector| selector.terms().any(|term| term.key == key)) {
            self.tell(format!("left out label {key}, which the policy selects by"));
        } else if self.admits(&format!("label {key}"), json!({"labels": {key: value}}))? {
            self.spec.labels.insert(key.into(), value.into());
        }
        Ok(())
    }

    pub fn annotation(&mut self, key: &str, value: &str) -> anyhow::Result<()> {
        if self.admits(&format!("annotation {key}"), json!({"annotations": {key: value}}))? {
            self.spec.annotations.insert(key.into(), value.into());
        }
        Ok(())
    }

    /// What Kubernetes allows but a policy may not hold is left out. What no node could have is an error.
    fn admits(&self, what: &str, mut spec: Value) -> anyhow::Result<bool> {
        spec["nodeNames"] = json!(["*"]);
        let Some(fault) = policy::decode(&spec).err().into_iter().flatten().next() else { return Ok(true) };
        let why = match &*fault.cause {
            grammar::SYSTEM_TAINT_CAUSE => "Kubernetes or an autoscaler runs",
            grammar::SYSTEM_LABEL_CAUSE => "the kubelet sets",
            grammar::OWN_PREFIX_CAUSE => "taintkeeper keeps for itself",
            cause => bail!("{}: {what}: its key or value {cause}", self.origin),
        };
        self.tell(format!("left out {what}, which {why}"));
        Ok(false)
    }

    /// The spec, unless it would keep nothing.
    pub fn finish(self) -> Option<Spec> {
        let bare = Spec { node_selector: self.spec.node_selector.clone(), ..Spec::default() };
        (self.spec != bare).then_some(self.spec)
    }
}
