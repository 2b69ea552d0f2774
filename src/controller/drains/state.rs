//! What the drains share with the reconciles and with status.

use std::collections::BTreeMap;

use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::Notify, time::Instant};

use crate::{
    plan::{Name, PendingNoExecute, RolloutPhases},
    policy::DrainedWorkload,
    rollout::{HoldSettings, Table},
};

pub struct Drains {
    /// Take this lock after that of the stores.
    table: Mutex<Table>,
    /// Wakes the loop that starts reads and turns.
    pub(super) changed: Notify,
    /// The workloads that lack a pod through any drain, by their name in status.
    pub(super) notes: Mutex<BTreeMap<String, DrainedWorkload>>,
    /// A drain holds this from counting workloads' pods until it has evicted, so that no two spend the same allowance.
    pub(super) evicting: tokio::sync::Mutex<()>,
}

impl Drains {
    pub fn new(settings: HoldSettings) -> Self {
        let (changed, notes, evicting) = Default::default();
        Self { table: Mutex::new(Table::new(settings)), changed, notes, evicting }
    }

    pub fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }

    /// Changes the table, and has all that follows from it decided again.
    pub fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        self.changed.notify_one();
        change(&mut self.table())
    }

    pub fn set_requests(&self, node: &Name, requests: &[PendingNoExecute], is_joining: bool) {
        if self.table().set_requests(node, requests, is_joining, Instant::now()) {
            self.changed.notify_one();
        }
    }

    /// Gives the phase of each of the node's requests, and has a permit that has expired renewed.
    pub fn begin_reconcile(&self, node: &Name, requests: &[PendingNoExecute]) -> RolloutPhases {
        let (mut table, now) = (self.table(), Instant::now());
        if table.renew_permit(node, now) {
            self.changed.notify_one();
        }
        table.phases(node, requests, now)
    }

    /// Takes over the notes from a policy's status. Where two policies have one of a workload, the later counts.
    pub fn keep_notes(&self, stored: &[DrainedWorkload]) {
        let mut notes = self.notes.lock();
        for note in stored {
            if notes.get(&note.name).is_none_or(|known| known.evicted_at < note.evicted_at) {
                notes.insert(note.name.clone(), note.clone());
            }
        }
    }

    pub fn has_note(&self, workload: &str) -> bool {
        self.notes.lock().contains_key(workload)
    }
}
