//! From how a policy fares on each node to its status, by the kstatus conventions.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::{Finding, Freeze, Name, Note, Plan, Standing, record::Unreadable};
use crate::policy::{PAUSED, Problem, Progress, RECORD, Reason, Status, shorten};

pub const ROLLOUT_REQUIRED: &str = "RolloutRequired";

/// What the controller knows of a node beyond its plan.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances<'a> {
    pub paused: bool,
    pub unreadable_record: Option<&'a Unreadable>,
    /// Why writes to it are held back: `Refused` or `Contested`.
    pub trouble: Option<Reason>,
    /// It joined so long ago that a startup taint should be gone.
    pub overdue: bool,
    /// Something keeps the asking policy from draining it.
    pub undrainable: bool,
}

/// Where a policy's `NoExecute` taints stand.
#[derive(Default)]
pub struct Evictions {
    /// The hold's message.
    pub held: Option<String>,
    pub progress: Option<Progress>,
    /// What a draining node waits for.
    pub awaited: Option<String>,
}

/// One policy, summed over all nodes.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub selected: i64,
    pub synced: i64,
    /// Nodes that still need a write for this policy, selected or not.
    unfinished: i64,
    /// On how many nodes the policy has each problem.
    pub counts: BTreeMap<Reason, i64>,
    gravest: BTreeSet<(Reason, Name)>,
}

impl Tally {
    pub fn add(&mut self, node: &Name, standing: Standing, at: Circumstances) {
        let newer = matches!(at.unreadable_record, Some(Unreadable::Newer { .. }));
        let behind = standing.pending || standing.lingers || standing.blocked || standing.gated;
        let contested = at.trouble == Some(Reason::Contested) && standing.selected && !at.paused;
        self.selected += i64::from(standing.selected);
        let off = behind || standing.conflict || standing.differs || newer || contested;
        self.synced += i64::from(standing.selected && !off);
        self.unfinished += i64::from(behind && !at.paused);

        let problems = [
            (Reason::Conflict, standing.conflict),
            (Reason::NewerRecord, standing.selected && newer),
            (Reason::Refused, standing.pending && !at.paused && at.trouble == Some(Reason::Refused)),
            (Reason::Contested, contested),
            (Reason::EvictionRefused, at.undrainable),
            (Reason::Waiting, standing.blocked),
            (Reason::StartupStuck, standing.starting && at.overdue),
            (Reason::NodePaused, at.paused && (standing.selected || behind)),
            (Reason::Differs, standing.differs),
            (Reason::DamagedRecord, standing.selected && at.unreadable_record.is_some() && !newer),
            (Reason::OwnLabelsOnly, standing.own_labels_only),
        ];
        for (reason, _) in problems.into_iter().filter(|(_, applies)| *applies) {
            *self.counts.entry(reason).or_default() += 1;
            self.gravest.insert((reason, node.clone()));
            if self.gravest.len() > Status::MAX_PROBLEMS {
                self.gravest.pop_last();
            }
        }
    }

    /// The gravest problems, each worded by `describe`.
    pub fn problems(&self, describe: impl Fn(Reason, &str) -> String) -> Vec<Problem> {
        let problem = |(reason, node): &(Reason, Name)| Problem {
            node: node.to_string(),
            reason: *reason,
            message: shorten(describe(*reason, node)),
        };
        self.gravest.iter().map(problem).collect()
    }
}

/// Every problem that a node's plan shows by itself: the policy, the kind and the words.
pub fn findings(plan: &Plan) -> impl Iterator<Item = (Name, Reason, String)> {
    let at = Circumstances {
        paused: plan.paused,
        unreadable_record: plan.unreadable_record.as_ref(),
        ..Circumstances::default()
    };
    plan.standings.iter().flat_map(move |(policy, standing)| {
        let mut tally = Tally::default();
        tally.add(&Name::default(), *standing, at);
        tally.counts.into_keys().map(|reason| (policy.clone(), reason, describe(reason, policy, plan)))
    })
}

/// Words a problem that a node's plan shows. Refusals and rivals are not in a plan.
pub fn describe(reason: Reason, policy: &str, plan: &Plan) -> String {
    let differs = |entry: &super::Entry, found: &Option<String>, wanted: &Option<String>| {
        format!(
            "has {}, but should have {}",
            entry.describe(found.as_deref()),
            entry.describe(wanted.as_deref())
        )
    };
    let word = |Note { entry, finding, .. }: &Note| match (reason, finding) {
        (Reason::Conflict, Finding::Conflict { winner }) => Some(format!(
            "policy {winner} wins {entry} at the same priority; change a priority, or make them agree"
        )),
        (Reason::Waiting, Finding::Blocked { holder }) => Some(format!(
            "{entry} stays as policy {holder} left it until that policy is readable or known to be gone"
        )),
        (Reason::StartupStuck, Finding::Starting { until }) => {
            Some(format!("startup {entry} waits for {}", awaited(until.as_ref())))
        }
        (Reason::Differs, Finding::Differs { found, wanted }) => Some(differs(entry, found, wanted)),
        _ => None,
    };
    let mut parts: Vec<String> =
        plan.notes.iter().filter(|note| *note.policy == *policy).filter_map(word).collect();
    match (reason, &plan.unreadable_record) {
        (Reason::NodePaused, _) => {
            parts.push(format!("the node is paused; remove its {PAUSED} annotation to resume"));
            let own = plan.changes.iter().filter(|change| *change.policy == *policy);
            parts.extend(own.map(|change| differs(&change.entry, &change.before, &change.after)));
        }
        (Reason::NewerRecord, Some(Unreadable::Newer { version })) => parts.push(format!(
            "{RECORD} is version {version}, from a newer taintkeeper, so the node is left alone; upgrade taintkeeper"
        )),
        (Reason::DamagedRecord, Some(Unreadable::Damaged { line })) => parts.push(format!(
            "line {line} of {RECORD} cannot be read, so nothing is taken back here; correct or delete the annotation"
        )),
        (Reason::OwnLabelsOnly, _) => parts.push(
            "the selector would match only through a label that taintkeeper set, and selectors do not see those; \
             select by a label that the node has by itself"
                .into(),
        ),
        _ => {}
    }
    parts.join("; ")
}

/// What a startup taint waits for.
pub fn awaited(until: Option<&crate::policy::Until>) -> String {
    until.map_or_else(|| "its agent to take it off".into(), ToString::to_string)
}

/// The policy whose status is being worked out.
pub struct Subject<'a> {
    pub generation: i64,
    pub previous: Option<&'a Status>,
    pub now: Timestamp,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    Reconciling,
    Stalled,
}

impl Subject<'_> {
    /// `near_miss` is asked only when no node is selected.
    pub fn status(
        &self,
        frozen: Option<Freeze>,
        tally: &Tally,
        problems: Vec<Problem>,
        evictions: Evictions,
        near_miss: impl FnOnce() -> Option<String>,
    ) -> Status {
        let mut progress = format!("{} of {} selected nodes are in sync", tally.synced, tally.selected);
        if let Some(Progress { waiting_nodes, draining_nodes, blocked_nodes }) = evictions.progress {
            progress +=
                &format!(", {draining_nodes} draining, {waiting_nodes} waiting, {blocked_nodes} blocked");
        }
        let gravest = problems.first().and_then(|problem| match problem.reason {
            Reason::Conflict | Reason::NewerRecord if frozen.is_none() => Some((State::Stalled, problem)),
            Reason::Refused | Reason::Contested | Reason::EvictionRefused | Reason::Waiting
                if frozen.is_none() =>
            {
                Some((State::Reconciling, problem))
            }
            _ => None,
        });
        let (state, reason, message) = if let Some(message) = evictions.held {
            (State::Stalled, ROLLOUT_REQUIRED.into(), message)
        } else if let Some((state, Problem { node, reason, message })) = gravest {
            (state, format!("{reason:?}"), format!("{progress}; node {node}: {message}"))
        } else if let Some(freeze) = frozen {
            (
                State::Ready,
                format!("{freeze:?}"),
                format!("{progress}; the policy is frozen and changes nothing"),
            )
        } else if evictions.progress.is_some() {
            let awaited = evictions.awaited.map(|awaited| format!("; {awaited}")).unwrap_or_default();
            (State::Reconciling, "Draining".into(), format!("{progress}{awaited}"))
        } else if tally.unfinished > 0 && !self.was_rolled_out() {
            (
                State::Reconciling,
                "Progressing".into(),
                format!("{progress}; {} still to change", tally.unfinished),
            )
        } else if tally.selected == 0 {
            let own_labels = problems.iter().find(|problem| problem.reason == Reason::OwnLabelsOnly);
            let hint = own_labels.map(|p| format!("node {}: {}", p.node, p.message)).or_else(near_miss);
            let hint = hint.map(|hint| format!("; {hint}")).unwrap_or_default();
            (State::Ready, "NoNodesSelected".into(), format!("no node is selected{hint}"))
        } else if let Some(problem) = problems.iter().find(|problem| problem.reason <= Reason::NodePaused) {
            let Problem { node, reason, message } = problem;
            (State::Ready, format!("{reason:?}"), format!("{progress}; node {node}: {message}"))
        } else {
            (State::Ready, "Synced".into(), progress)
        };
        Status {
            observed_generation: self.generation,
            selected_nodes: Some(tally.selected),
            synced_nodes: Some(tally.synced),
            rollout: evictions.progress,
            problems,
            conditions: self.conditions(state, &reason, message),
        }
    }

    /// The status of a policy that cannot be decoded.
    pub fn invalid(&self, faults: &str) -> Status {
        let message =
            format!("{faults}. Its entries stay as they are; correct the policy, or upgrade taintkeeper");
        let conditions = self.conditions(State::Stalled, "Invalid", message);
        Status { observed_generation: self.generation, conditions, ..Status::default() }
    }

    /// Once a generation has been enforced everywhere, a node that joins or drifts is routine and leaves `Ready` on.
    fn was_rolled_out(&self) -> bool {
        let current = self.previous.filter(|status| status.observed_generation == self.generation);
        let ready = current.and_then(|status| status.condition("Ready"));
        ready.is_some_and(|ready| ready.status == "True" && ready.reason != "Paused")
    }

    fn conditions(&self, state: State, reason: &str, message: String) -> Vec<Condition> {
        let message = shorten(message);
        let condition = |type_: &str, status: &str| {
            let unchanged =
                self.previous.and_then(|old| old.condition(type_)).filter(|old| old.status == status);
            Condition {
                type_: type_.into(),
                status: status.into(),
                reason: reason.into(),
                message: message.clone(),
                observed_generation: Some(self.generation),
                last_transition_time: unchanged
                    .map_or(Time(self.now), |old| old.last_transition_time.clone()),
            }
        };
        match state {
            State::Ready => vec![condition("Ready", "True")],
            State::Reconciling => vec![condition("Ready", "False"), condition("Reconciling", "True")],
            State::Stalled => vec![condition("Ready", "False"), condition("Stalled", "True")],
        }
    }
}
