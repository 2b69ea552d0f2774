//! Whose an entry is.

use super::*;

fn wants(name: &str, value: &str, more: &str) -> Policy {
    policy(name, &format!("taints: [{{key: k, value: {value}, effect: NoSchedule}}], {more}"))
}

fn owner(policies: &Policies, node: &Node) -> Owner {
    owner_of(&Entry::new(Kind::Taint(Effect::NoSchedule), "k"), node, policies, &plan_of(policies, node))
}

#[test]
fn the_owner_is_the_winner_whatever_sorts_first() {
    let policies = only([
        wants("a-audits", "v", "mode: Audit, priority: 9"),
        wants("b-loses", "other", ""),
        wants("c-agrees", "v", ""),
        wants("d-wins", "v", "priority: 1"),
    ]);
    let ranked = vec![Name::from("d-wins"), "c-agrees".into()];
    let claimed = Owner::Claimed { policies: ranked.clone(), was: None };
    assert_eq!(owner(&policies, &sync(&policies, &node(""))), claimed);
    assert_eq!(owner(&policies, &node("k=v:NoSchedule")), Owner::AlreadyRight(ranked));
    assert_eq!(owner(&policies, &node("k=other:NoSchedule")), Owner::Nobody);
    assert_eq!(owner(&only([wants("a", "v", "mode: Audit")]), &node("k=v:NoSchedule")), Owner::Nobody);
}

#[test]
fn a_startup_taint_that_loses_does_not_make_a_lasting_one_look_like_it() {
    let startup = || policy("a", "startupTaints: [{key: k, effect: NoSchedule}]");
    let tainted = node("k=v:NoSchedule");
    assert_eq!(owner(&only([startup()]), &tainted), Owner::Startup { policy: "a".into(), until: None });
    let both = only([startup(), wants("b", "v", "priority: 1")]);
    assert_eq!(owner(&both, &tainted), Owner::AlreadyRight(vec!["b".into()]));
}
