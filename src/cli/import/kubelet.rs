//! What a kubelet registers with, from its flags and its configuration, and the group that this makes.
//!
//! Scripts, nodeadm, kubeadm, k3s and Cluster API all end here. None of them names a pool, so the nodes are selected by
//! `-l`, else by a pool label, else by the node's name, else by all the labels.

use std::{collections::BTreeMap, path::Path};

use anyhow::{anyhow, ensure};

use super::{
    Options,
    fields::{self, Fields},
    flag_values,
    group::{Group, spell},
    notes::{Note, Notes},
};
use crate::{
    cli::files::yaml::Part,
    policy::{Taint, keys, spelling},
};

pub struct Kubelet {
    pub fields: Fields,
    pub labels: BTreeMap<String, String>,
    /// The node's name, or a pattern for it.
    pub node_name: Option<String>,
    /// From `--register-with-taints`, which replaces those of the configuration.
    flag_taints: Option<Vec<Taint>>,
    config_taints: Vec<Taint>,
    /// Those that an installer puts on beside the kubelet's own.
    pub installer_taints: Vec<Taint>,
}

pub fn is_configuration(object: Part) -> bool {
    fields::kind(object) == ("kubelet.config.k8s.io", "KubeletConfiguration")
}

impl Kubelet {
    pub fn new(name: &str, notes: &Notes) -> Self {
        Self {
            fields: Fields::new(name, notes),
            labels: BTreeMap::new(),
            node_name: None,
            flag_taints: None,
            config_taints: Vec::new(),
            installer_taints: Vec::new(),
        }
    }

    /// One that is named after its file.
    pub fn of_file(file: &str, notes: &Notes) -> Self {
        Self::new(&Path::new(file).file_stem().unwrap_or_default().to_string_lossy(), notes)
    }

    /// Reads a KubeletConfiguration, or some of its fields. A later list of taints replaces an earlier one.
    pub fn read_configuration(&mut self, config: Part) -> anyhow::Result<()> {
        if fields::get(config, "registerWithTaints")?.is_some() {
            let taints = self.fields.taints(config, "registerWithTaints")?;
            self.note_overridden(&self.config_taints, &taints);
            self.config_taints = taints;
        }
        Ok(())
    }

    pub fn has_config_taints(&self) -> bool {
        self.flag_taints.is_none() && !self.config_taints.is_empty()
    }

    /// Reads one flag, whose name has no dashes before it. Most flags do not matter here.
    pub fn read_flag(&mut self, name: &str, value: &str, at: Part) -> anyhow::Result<()> {
        match name {
            "register-with-taints" => self.set_taints(&flag_values::items(value), &at.place().to_string())?,
            "node-labels" => self.add_labels(&flag_values::items(value)),
            _ => {}
        }
        Ok(())
    }

    pub fn set_taints(&mut self, items: &[String], place: &str) -> anyhow::Result<()> {
        let earlier = self.flag_taints.take().unwrap_or_default();
        self.add_taints(items, place)?;
        self.note_overridden(&earlier, self.flag_taints.as_deref().unwrap_or_default());
        Ok(())
    }

    pub fn add_taints(&mut self, items: &[String], place: &str) -> anyhow::Result<()> {
        let taints = self.literal(items).into_iter().map(spelling::taint).collect::<Result<Vec<_>, _>>();
        self.flag_taints.get_or_insert_default().extend(taints.map_err(|cause| anyhow!("{place}: {cause}"))?);
        Ok(())
    }

    pub fn add_labels(&mut self, items: &[String]) {
        for item in self.literal(items) {
            let (key, value) = item.split_once('=').unwrap_or((item, ""));
            if let Some(earlier) = self.labels.insert(key.trim().into(), value.trim().into())
                && earlier != value.trim()
            {
                self.fields.note(Note::Overridden, format!("{key}={earlier}"));
            }
        }
    }

    /// Takes the name of the one node that this is for, unless it is filled in as each node boots.
    pub fn name_node(&mut self, name: Option<&str>) {
        self.node_name =
            name.filter(|name| !name.is_empty() && flag_values::is_literal(name)).map(str::to_lowercase);
    }

    fn literal<'a>(&self, items: &'a [String]) -> Vec<&'a str> {
        let (literal, computed): (Vec<&str>, _) =
            items.iter().map(String::as_str).partition(|item| flag_values::is_literal(item));
        computed.into_iter().for_each(|item| self.fields.note(Note::Computed, item));
        literal
    }

    fn note_overridden(&self, earlier: &[Taint], later: &[Taint]) {
        for taint in earlier.iter().filter(|taint| !later.contains(taint)) {
            self.fields.note(Note::Overridden, spell(taint));
        }
    }

    /// Gives its taints and labels to a group that has its selector.
    pub fn add_to(self, group: &mut Group) -> anyhow::Result<()> {
        if let Some(flag_taints) = &self.flag_taints {
            self.note_overridden(&self.config_taints, flag_taints);
        }
        for taint in self.flag_taints.unwrap_or(self.config_taints).into_iter().chain(self.installer_taints) {
            group.taint(taint)?;
        }
        self.labels.iter().try_for_each(|(key, value)| group.label(key, value))
    }

    pub fn group(self, origin: String, options: &Options) -> anyhow::Result<Group> {
        let mut group = self.select(origin, options)?;
        self.add_to(&mut group)?;
        Ok(group)
    }

    /// An empty group for its nodes. It selects none if nothing tells them apart.
    pub fn select(&self, origin: String, options: &Options) -> anyhow::Result<Group> {
        let pool = options.pool_keys().into_iter().find_map(|key| self.labels.get_key_value(key));
        ensure!(
            pool.is_some() || options.group_by.is_none() || self.labels.is_empty(),
            "{origin}: its nodes do not get the label of --group-by; name one that they get"
        );
        let name = pool.map(|(_, name)| name).or(self.node_name.as_ref()).unwrap_or(&self.fields.group);
        let mut group = Group::unselected(origin, name, &self.fields.notes);
        let mut lasting = self.labels.clone();
        lasting.retain(|key, value| keys::rewriter(key, value).is_none());
        if let Some(selector) = &options.selector {
            group.spec.node_selector = Some(selector.clone());
        } else if let Some((key, name)) = pool {
            group.select([(key.clone(), name.clone())].into());
        } else if let Some(name) = &self.node_name {
            group.spec.node_names.push(name.clone());
        } else if !lasting.is_empty() {
            group.has_guessed_selector = true;
            group.select(lasting);
        }
        Ok(group)
    }
}
