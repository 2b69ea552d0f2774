//! `roleFrom`

use super::*;

fn roles() -> Policy {
    policy("roles", "roleFrom: [first, second]")
}

#[test]
fn the_role_follows_the_first_listed_label_that_the_node_has() {
    let policies = only([roles()]);
    assert_eq!(show(&sync(&policies, &node(""))), "");
    let both = sync(&policies, &node("first=a second=b"));
    assert_eq!(show(&both), "first=a node-role.kubernetes.io/a= second=b");
    assert_eq!(show(&sync(&policies, &edit(&both, "first-"))), "node-role.kubernetes.io/b= second=b");
    assert_eq!(sync(&policies, &edit(&both, "node-role.kubernetes.io/a=x")), both);
    assert_eq!(show(&sync(&only([]), &both)), "first=a second=b");
}

#[test]
fn a_node_cannot_name_itself_into_the_control_plane() {
    for value in ["control-plane", "master", "Master", ""] {
        let plan = plan_of(&only([roles()]), &node(&format!("first={value} second=b")));
        assert!(!plan.needs_write() && plan.policies["roles"].role_skipped, "{value}");
    }
}

#[test]
fn a_role_that_is_there_or_declared_keeps_its_value() {
    assert!(!plan_of(&only([roles()]), &node("first=a node-role.kubernetes.io/a=true")).needs_write());
    let policies = only([roles(), policy("web", "labels: {node-role.kubernetes.io/a: 'true'}")]);
    assert_eq!(show(&sync(&policies, &node("first=a"))), "first=a node-role.kubernetes.io/a=true");
}

#[test]
fn a_label_that_taintkeeper_sets_or_removes_gives_no_role() {
    let setter = only([roles(), policy("p", "labels: {first: a}")]);
    assert_eq!(show(&sync(&setter, &sync(&setter, &node("")))), "first=a");
    assert_eq!(show(&sync(&only([roles(), policy("p", "remove: {labels: [first]}")]), &node("first=a"))), "");
}
