//! What the table has to say in each policy's status.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::{
    health::Health,
    hold::{HoldSettings, Tally},
    obstacle::Obstacle,
    row::Row,
    table::Table,
};
use crate::{
    plan::{Name, RolloutPhase, pods::NoExecuteTaint},
    policy::{Progress, Reason, StoredHold},
};

/// Where one policy's `NoExecute` taints stand.
#[derive(Clone, Debug, Default)]
pub struct RolloutStatus {
    pub hold: Option<HoldReport>,
    /// What its status is to keep of the hold. The generation is left for the caller.
    pub stored_hold: Option<StoredHold>,
    pub drain: Option<Progress>,
    /// What one of the draining nodes waits for.
    pub waits_for: Option<String>,
    pub obstacles: BTreeMap<Name, Obstacle>,
    /// Some of its nodes have yet to be read or judged, so the rest may be about to change.
    pub is_undecided: bool,
}

#[derive(Clone, Debug)]
pub struct HoldReport {
    pub cause: HoldCause,
    pub taints: BTreeSet<NoExecuteTaint>,
    pub nodes: usize,
    /// It is nothing if pods may not be listed.
    pub pods: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub enum HoldCause {
    Sweeping(HoldSettings, Tally),
    /// A drain needs the right to list pods.
    CannotDrain,
}

impl Table {
    /// By policy.
    pub fn report(&self, now: Instant) -> BTreeMap<Name, RolloutStatus> {
        let mut all = BTreeMap::<Name, RolloutStatus>::new();
        for (node, row) in self.rows.iter().filter(|(_, row)| !row.is_paused()) {
            let policies: BTreeSet<&Name> = row.requests.iter().map(|request| &request.policy).collect();
            for policy in policies {
                self.add_row(all.entry(policy.clone()).or_default(), policy, node, row, now);
            }
        }
        for (policy, stored) in &self.holds {
            let status = all.entry(policy.clone()).or_default();
            let taints =
                status.hold.as_ref().map(|hold| hold.taints.iter().map(ToString::to_string).collect());
            let current = taints.map(|taints| StoredHold { generation: 0, taints });
            status.stored_hold = Some(current.or(stored.clone()).unwrap_or_default());
        }
        for (policy, (node, closer)) in &self.place_holders {
            let Some(status) = all.get_mut(policy) else { continue };
            let closed = format!("policy {closer} has closed node {node}");
            if self.rows.get(node).is_none_or(Row::is_paused) && !self.closing.contains_key(node) {
                let message =
                    format!("{closed}, and one of the two is paused; resume it, or raise maxUnavailable");
                status.obstacles.insert(node.clone(), Obstacle { reason: Reason::Waiting, message });
                status.drain.get_or_insert_default().blocked_nodes += 1;
            } else if policy != closer {
                status.waits_for.get_or_insert(format!("{closed}, which counts here too"));
            }
        }
        all
    }

    fn add_row(&self, status: &mut RolloutStatus, policy: &Name, node: &Name, row: &Row, now: Instant) {
        let own =
            || row.requests.iter().filter(|request| request.policy == *policy && !request.must_not_evict);
        let Some(request) = own().min_by_key(|request| row.is_clear(request)) else { return };
        let found = row.found(request).cloned().unwrap_or_default();
        let obstacle = if row.health == Health::CutOff { Some(cut_off()) } else { row.obstacle.clone() };
        match self.phase(row, request, now) {
            RolloutPhase::Held => {
                let cause = if found.is_unknown && self.settings.drains(request) {
                    HoldCause::CannotDrain
                } else {
                    HoldCause::Sweeping(self.settings, self.tally)
                };
                let new = HoldReport { cause, taints: BTreeSet::new(), nodes: 0, pods: Some(0) };
                let hold = status.hold.get_or_insert(new);
                hold.taints.extend(
                    own().filter(|request| !row.is_clear(request)).map(|request| request.taint.clone()),
                );
                hold.nodes += 1;
                hold.pods = hold.pods.filter(|_| !found.is_unknown).map(|pods| pods + found.pods);
            }
            phase @ (RolloutPhase::Waiting | RolloutPhase::Closed) => {
                let drain = status.drain.get_or_insert_default();
                drain.remaining_pods += (found.pods + found.leaving) as i64;
                match (&obstacle, phase) {
                    (Some(_), _) => drain.blocked_nodes += 1,
                    (None, RolloutPhase::Closed) => drain.draining_nodes += 1,
                    (None, _) => drain.waiting_nodes += 1,
                }
                let faltering =
                    (row.health == Health::Faltering).then(|| "it is not Ready, so it is passed over".into());
                if let Some(what) = row.waits_for.clone().or(faltering) {
                    status.waits_for.get_or_insert(format!("node {node}: {what}"));
                }
                status.obstacles.extend(obstacle.map(|it| (node.clone(), it)));
            }
            RolloutPhase::Undecided if row.failed_reads > 0 => {
                status.drain.get_or_insert_default().blocked_nodes += 1;
                status.obstacles.extend(obstacle.map(|it| (node.clone(), it)));
            }
            // A node that is about to lose its seal is draining still.
            _ if request.node_is_closed && row.is_clear(request) => {
                status.drain.get_or_insert_default().draining_nodes += 1;
            }
            RolloutPhase::Undecided => status.is_undecided |= !row.is_joining && !row.is_clear(request),
            RolloutPhase::Permitted => {}
        }
    }
}

fn cut_off() -> Obstacle {
    Obstacle::refused(
        "most nodes of its zone are not Ready, so it may only be cut off, and is passed over; bring those nodes back, or \
         delete them"
            .into(),
    )
}
