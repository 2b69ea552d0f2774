use super::*;
use crate::{
    plan::PolicyNodeState,
    policy::{Reason, Status},
    rollout::RolloutStatus,
};

fn status(generation: i64, previous: Option<&Status>, pending: bool, second: i64) -> Status {
    let mut counts = PolicyCounts::default();
    let state = PolicyNodeState { selected: true, pending, ..PolicyNodeState::default() };
    counts.add(&"n".into(), state, NodeHealth::default());
    let builder = StatusBuilder {
        matched_selector: None,
        pause_reason: None,
        paused_all: None,
        generation,
        frozen: None,
        is_lifted: false,
        counts: &counts,
        problems: Vec::new(),
        rollout: &RolloutStatus::default(),
        drained_workloads: Vec::new(),
        conditional_taints: Vec::new(),
        agent_faults: Vec::new(),
        unreadable_daemon_sets: Vec::new(),
        unmatched_names: Vec::new(),
        near_miss: None,
        previous,
        now: jiff::Timestamp::from_second(second).unwrap(),
    };
    builder.build()
}

#[test]
fn ready_waits_for_a_new_generation_but_not_for_a_scale_up_and_keeps_its_time() {
    let ready = |status: &Status| {
        let ready = status.condition("Ready").unwrap();
        (ready.status == "True", ready.last_transition_time.0.as_second(), status.conditions.len())
    };
    let rolling = status(1, None, true, 1);
    let done = status(1, Some(&rolling), false, 2);
    let scaling = status(1, Some(&done), true, 3);
    let edited = status(2, Some(&scaling), true, 4);
    assert_eq!(
        [&rolling, &done, &scaling, &edited].map(ready),
        [(false, 1, 2), (true, 2, 1), (true, 2, 1), (false, 4, 2)]
    );
}

#[test]
fn a_reason_from_a_later_release_does_not_make_the_status_unreadable() {
    let problems =
        serde_json::json!({"problems": [{"node": "n", "reason": "FromTheFuture", "message": "m"}]});
    assert_eq!(serde_json::from_value::<Status>(problems).unwrap().problems[0].reason, Reason::Unknown);
}
