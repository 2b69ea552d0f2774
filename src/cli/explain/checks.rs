//! What each check has found on a node, since when, and when its taint will come or go.

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    cli::{
        output::{PLAIN, Page},
        snapshot::Snapshot,
    },
    plan::{ConditionalState, Name, Plan, Reading, Stage, StartupWait, Verdict},
    status,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckedTaint {
    policy: Name,
    taint: String,
    rule: String,
    /// It is null where that cannot be told.
    holds: Option<bool>,
    /// It is null where the cluster has no such time, as for a label.
    since: Option<Timestamp>,
    /// When the taint comes or goes, if that is only a matter of time. Without `since`, it is the latest time.
    changes_at: Option<Timestamp>,
    found: Option<String>,
    outlook: String,
}

pub fn of(plan: &Plan, snapshot: &Snapshot) -> Vec<CheckedTaint> {
    let startup = plan.startup_waits.iter().map(|wait| startup(wait, snapshot.now));
    startup.chain(plan.conditional.iter().map(|state| conditional(state, snapshot))).collect()
}

fn conditional(state: &ConditionalState, snapshot: &Snapshot) -> CheckedTaint {
    let ConditionalState { taint, reading, stage, .. } = state;
    let mut outlook = status::describe_outlook(state, snapshot.now);
    if matches!(stage, Stage::Pending(_) | Stage::Waiting) {
        outlook.extend(
            status::describe_counts(&[snapshot.ceilings.counts(taint)]).iter().map(|it| format!("; {it}")),
        );
    }
    CheckedTaint {
        policy: taint.policy.clone(),
        taint: taint.spell(),
        rule: status::describe_rule(state),
        holds: holds(reading),
        since: reading.has_own_time.then_some(reading.since),
        changes_at: if let Stage::Pending(at) | Stage::Clearing(at) = stage { Some(*at) } else { None },
        found: Some(status::describe_reading(&taint.check, reading, snapshot.now)),
        outlook,
    }
}

fn startup(wait: &StartupWait, now: Timestamp) -> CheckedTaint {
    let check = wait.startup.until.as_ref().zip(wait.reading.as_ref());
    CheckedTaint {
        policy: wait.policy.clone(),
        taint: wait.entry.spell(&wait.startup.value),
        rule: match check {
            Some((check, _)) => format!("until the node has {check}"),
            None => "until its agent takes it off".into(),
        },
        holds: wait.reading.as_ref().and_then(holds),
        since: wait.reading.filter(|reading| reading.has_own_time).map(|reading| reading.since),
        changes_at: wait.settles_at.into_iter().chain(wait.times_out_at).min(),
        found: check.map(|(check, reading)| status::describe_reading(check, reading, now)),
        outlook: status::describe_wait(wait, now),
    }
}

fn holds(reading: &Reading) -> Option<bool> {
    matches!(reading.verdict, Verdict::Holds | Verdict::Fails).then_some(reading.verdict == Verdict::Holds)
}

pub fn show(page: &mut Page, checks: &[CheckedTaint]) {
    if !checks.is_empty() {
        page.heading("Checks");
    }
    for CheckedTaint { policy, taint, rule, found, outlook, .. } in checks {
        page.line(PLAIN, format!("  {taint}  policy {policy}: {rule}"));
        found.iter().chain([outlook]).for_each(|text| page.line(PLAIN, format!("    {text}")));
    }
}
