//! Which policies the files and the flags create, change and delete.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, ensure};
use kube::api::ObjectMeta;
use serde::Serialize;

use crate::{
    cli::{
        cluster,
        files::Declared,
        output::{GREEN, PLAIN, Page, RED, YELLOW},
    },
    k8s::{
        ApiClient,
        objects::{self, StoredPolicy},
        policies::names_with_labels,
        writers::Writers,
    },
    plan::{self, Freeze, Missing, Name, Node, Policies},
    policy,
};

#[derive(clap::Args)]
pub struct Deletions {
    /// A policy to delete
    #[arg(long, value_name = "POLICY", value_parser = crate::cli::values::policy_name)]
    delete: Vec<Name>,

    /// Also delete the policies that the files lack, as Argo CD and Flux do
    #[arg(long, requires = "filename")]
    pub prune: bool,

    /// Prune only the policies with these labels, as kubectl -l takes them
    #[arg(long, short = 'l', requires = "prune", conflicts_with = "nodes")]
    selector: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Edits {
    created: BTreeSet<Name>,
    changed: BTreeSet<Name>,
    deleted: BTreeSet<Name>,
    unchanged: BTreeSet<Name>,
    /// With no cluster, there is no telling which of the files' policies are new.
    uncompared: BTreeSet<Name>,
    /// The policies that the files lack. Without `--prune`, or outside its `-l`, they are taken to stay.
    not_in_files: BTreeSet<Name>,
    #[serde(skip)]
    is_offline: bool,
    #[serde(skip)]
    is_pruned: bool,
    #[serde(skip)]
    pub warning: Option<String>,
    /// The files' policies that stay paused, whatever the files say.
    #[serde(skip)]
    paused_by_hand: BTreeSet<Name>,
}

impl Edits {
    pub async fn against_cluster(
        declared: &[Declared],
        deletions: &Deletions,
        api: &ApiClient,
        stored: &[StoredPolicy],
    ) -> anyhow::Result<Self> {
        let mut edits = Self::default();
        for Declared { policy, spec, .. } in declared {
            let old = stored.iter().find(|it| objects::name(&it.metadata) == policy.name);
            let pause_stays = old.is_some_and(|it| is_paused_by_hand(&it.metadata));
            edits.paused_by_hand.extend(pause_stays.then(|| policy.name.clone()));
            let is_paused = pause_stays || policy.frozen == Some(Freeze::Paused);
            let is_same = |old: &StoredPolicy| {
                policy::decode(&old.spec).is_ok_and(|old| old == *spec)
                    && is_paused == policy::is_paused(&old.metadata)
            };
            match old {
                None => edits.created.insert(policy.name.clone()),
                Some(old) if is_same(old) => edits.unchanged.insert(policy.name.clone()),
                Some(_) => edits.changed.insert(policy.name.clone()),
            };
        }
        deletions.delete.iter().try_for_each(|name| cluster::find(stored, name).map(drop))?;
        let existing = stored.iter().map(|it| objects::name(&it.metadata));
        let mut edits = edits.with_deletions(declared, deletions, existing)?;
        // With no policies, the CRD may be missing too.
        if let Some(selector) = deletions.selector.as_ref().filter(|_| !stored.is_empty()) {
            let bound = names_with_labels(api, selector)
                .await
                .with_context(|| format!("cannot select policies by -l {selector:?}"))?;
            let is_spared = |name: &Name| !bound.contains(name) && !deletions.delete.contains(name);
            edits.not_in_files = edits.deleted.extract_if(.., is_spared).collect();
            if bound.is_empty() && !edits.not_in_files.is_empty() {
                edits.warning =
                    Some(format!("no policy has the labels {selector}, so --prune deletes none; check -l"));
            }
        }
        Ok(edits)
    }

    /// With no cluster, the nodes' records are all that tells which policies exist.
    pub fn against_records(
        declared: &[Declared],
        deletions: &Deletions,
        nodes: &[Node],
    ) -> anyhow::Result<Self> {
        let mut existing = BTreeSet::new();
        for node in nodes {
            existing.extend(plan::read_record(node).0.policies().cloned());
        }
        for name in &deletions.delete {
            ensure!(existing.contains(name), "no node's record names policy {name}; check the spelling");
        }
        let uncompared = declared.iter().map(|it| it.policy.name.clone()).collect();
        Self { uncompared, is_offline: true, ..Self::default() }.with_deletions(declared, deletions, existing)
    }

    fn with_deletions(
        mut self,
        declared: &[Declared],
        deletions: &Deletions,
        existing: impl IntoIterator<Item = Name>,
    ) -> anyhow::Result<Self> {
        let is_declared = |name: &Name| declared.iter().any(|it| it.policy.name == *name);
        for name in &deletions.delete {
            ensure!(!is_declared(name), "policy {name} is both applied and deleted");
            self.deleted.insert(name.clone());
        }
        let lacking =
            existing.into_iter().filter(|name| !is_declared(name) && !deletions.delete.contains(name));
        if deletions.prune {
            self.is_pruned = true;
            self.deleted.extend(lacking);
        } else if !declared.is_empty() {
            self.not_in_files.extend(lacking);
        }
        Ok(self)
    }

    /// The policies once all this is carried out.
    pub fn lay_over(&self, mut policies: Policies, declared: &[Declared]) -> Policies {
        for name in &self.deleted {
            let missing = policies.live.remove(name).map_or(Missing::LONG_GONE, |policy| policy.deleted());
            policies.missing.insert(name.clone(), missing);
        }
        for mut policy in declared.iter().map(|it| it.policy.clone()) {
            if self.paused_by_hand.contains(&policy.name) {
                policy.frozen = Some(Freeze::Paused);
                policy.is_lifted = policies.get(&policy.name).is_ok_and(|old| old.is_lifted);
            }
            policies.missing.remove(&policy.name);
            policies.live.insert(policy.name.clone(), Arc::new(policy));
        }
        if self.is_offline {
            policies.orphans = Missing::Unreadable;
        }
        policies
    }

    pub fn show(&self, page: &mut Page) {
        let list = |names: &BTreeSet<Name>| names.iter().map(|name| &**name).collect::<Vec<_>>().join(", ");
        let lists = [
            (GREEN, "create", &self.created),
            (YELLOW, "change", &self.changed),
            (PLAIN, "apply", &self.uncompared),
            (RED, "delete", &self.deleted),
        ];
        if lists.iter().all(|(.., names)| names.is_empty()) {
            page.line(PLAIN, "No policy is created, changed or deleted.");
        }
        for (style, verb, names) in lists.into_iter().filter(|(.., names)| !names.is_empty()) {
            page.line(style, format!("Policies to {verb}: {}", list(names)));
        }
        if !self.not_in_files.is_empty() {
            let names = list(&self.not_in_files);
            let why = if self.is_pruned { "since -l leaves them out" } else { "unless you pass --prune" };
            page.line(YELLOW, format!("Not in the files, and taken to stay {why}: {names}"));
        }
    }
}

/// Applying a file does not take off an annotation that was put on by hand.
fn is_paused_by_hand(metadata: &ObjectMeta) -> bool {
    policy::is_paused(metadata) && !Writers::of(metadata).is_applied(policy::PAUSED)
}
