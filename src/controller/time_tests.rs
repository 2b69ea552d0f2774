//! The decisions that depend on time, with the time passed in.

use std::time::{Duration, Instant};

use super::{
    restraint::{Fingerprint, Restraint},
    roster::Roster,
};
use crate::{
    plan::{Missing, tests::*},
    policy::{self, Revision},
};

const GONE: Missing = Missing::Deleted { retain: None };

fn clock() -> impl Fn(u64) -> Instant {
    let start = Instant::now();
    move |seconds| start + Duration::from_secs(seconds)
}

fn put(roster: &mut Roster, name: &str, now: Instant) {
    let revision = Revision { uid: format!("{now:?}"), generation: 1, paused: false };
    roster.put(&name.into(), revision, || Ok(policy(name, "")), now);
}

fn roster(now: Instant) -> Roster {
    let mut roster = Roster::new(Duration::from_secs(30));
    roster.set_crd(Some("crd".into()), now);
    roster
}

fn fate(roster: &Roster, name: &str, now: Instant) -> Missing {
    roster.policies(true, now).get(name).unwrap_err()
}

#[test]
fn a_deleted_policy_waits_five_seconds() {
    let at = clock();
    let mut roster = roster(at(0));
    put(&mut roster, "a", at(0));
    roster.delete(&"a".into(), true, at(10));
    assert_eq!((fate(&roster, "a", at(14)), roster.next_change(at(14))), (Missing::Waiting, Some(at(15))));
    assert_eq!(fate(&roster, "a", at(15)), Missing::Deleted { retain: Some(false) });
}

#[test]
fn a_policy_is_remembered_while_it_is_unreadable_and_for_five_seconds_after_it_goes() {
    let at = clock();
    let mut roster = roster(at(0));
    let is_remembered = |roster: &Roster, t| roster.policies(true, at(t)).remembered.contains_key("a");
    put(&mut roster, "a", at(0));
    assert!(!is_remembered(&roster, 0));
    let revision = Revision { uid: "a".into(), generation: 2, paused: false };
    roster.put(&"a".into(), revision, || Err("a newer field".into()), at(1));
    assert!(is_remembered(&roster, 100));
    roster.set_crd(None, at(100));
    roster.delete(&"a".into(), true, at(100));
    assert_eq!([104, 105].map(|t| is_remembered(&roster, t)), [true, false]);
    assert_eq!(roster.next_change(at(100)), Some(at(105)));
}

#[test]
fn the_orphan_grace_runs_only_while_a_policy_exists() {
    let at = clock();
    let mut roster = roster(at(0));
    assert_eq!(fate(&roster, "never-seen", at(1000)), Missing::Waiting);
    put(&mut roster, "a", at(1000));
    assert_eq!([1029, 1030].map(|t| fate(&roster, "never-seen", at(t))), [Missing::Waiting, GONE]);
}

#[test]
fn policies_that_vanish_with_the_crd_are_orphans_in_whichever_order_it_is_seen() {
    for (crd_first, recreated_early) in [(false, false), (true, false), (true, true)] {
        let at = clock();
        let mut roster = roster(at(0));
        put(&mut roster, "a", at(0));
        if crd_first {
            roster.set_crd(recreated_early.then(|| "new".into()), at(100));
        }
        roster.delete(&"a".into(), true, at(100));
        if !recreated_early {
            roster.set_crd(None, at(101));
            assert!(!roster.policies(true, at(200)).complete);
        }
        roster.set_crd(Some("new".into()), at(200));
        assert_eq!(fate(&roster, "a", at(300)), Missing::Waiting);
        put(&mut roster, "b", at(300));
        assert_eq!([329, 330].map(|t| fate(&roster, "a", at(t))), [Missing::Waiting, GONE]);
    }
}

#[test]
fn a_fight_slows_repairs_but_not_other_writes_and_ends_when_calm() {
    let (at, mut restraint) = (clock(), Restraint::default());
    let write = |spec| Fingerprint::of(&plan_of(&only([policy("a", spec)]), &node("")));
    let (repair, other) = (write("labels: {a: b}"), write("labels: {a: c}"));
    let waits = [(); 9].map(|()| {
        restraint.wrote(repair.clone(), None, at(0));
        (restraint.not_before(&repair).unwrap() - at(0)).as_secs()
    });
    assert_eq!(waits, [0, 0, 0, 0, 0, 1, 2, 4, 8]);
    assert_eq!((restraint.reason(), restraint.not_before(&other)), (Some(policy::Reason::Contested), None));
    assert_eq!([67, 68].map(|t| restraint.is_spent(at(t))), [false, true]);
}
