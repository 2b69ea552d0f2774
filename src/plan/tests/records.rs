//! The stored formats.

use proptest::prelude::*;

use super::*;
use crate::plan::record::{Claim, format, parse};

const V1: &str = include_str!("../../../tests/fixtures/record-v1.txt");

/// Asserts that every line would be written again.
fn open_whole(text: &str) -> Record {
    let record = parse(text).unwrap();
    assert_eq!(format(&record).unwrap(), format!("v4{}", text[2..].trim_end()));
    record
}

#[test]
fn a_version_1_record_opens_whole() {
    let record = open_whole(V1);
    let claim = |value: &str, holders: &[(&str, bool)], was: Option<&str>| Claim {
        value: value.into(),
        holders: holders.iter().map(|(name, retain)| (Name::from(*name), *retain)).collect(),
        was: was.map(Into::into),
        startup: false,
        adopted: false,
    };
    let owner = claim("team \"a\" by b was\nhere", &[("app", false)], Some("x by y"));
    assert_eq!(record.claims[&Entry::new(Kind::Annotation, "example.com/owner")], owner);
    assert_eq!(record.claims[&Entry::new(Kind::Label, "tier")], claim("web", &[("app", false)], Some("")));
    let shared = claim("", &[("app", false), ("web", true)], None);
    assert_eq!(record.claims[&Entry::new(Kind::Taint(Effect::NoExecute), "frontend")], shared);
    assert!(
        record.claims[&Entry::new(Kind::Taint(Effect::NoSchedule), "example.com/agent-not-ready")].startup
    );
    assert_eq!(&*record.twins[&Entry::new(Kind::Taint(Effect::NoSchedule), "gpu")].policy, "gpu");
    assert!(record.draining.contains("gpu"));
}

#[test]
fn a_version_2_record_opens_whole() {
    let record = open_whole(include_str!("../../../tests/fixtures/record-v2.txt"));
    assert!(record.claims.keys().any(|entry| entry.key.starts_with("node.kubernetes.io/")));
}

#[test]
fn a_version_4_record_opens_whole() {
    let record = open_whole(include_str!("../../../tests/fixtures/record-v4.txt"));
    let time = |text: &str| text.parse::<Timestamp>().unwrap();
    assert_eq!(&*record.lifted[&Entry::new(Kind::Taint(Effect::NoSchedule), "spot")].policy, "app");
    assert_eq!(record.first_closed, Some(time("2026-12-30T05:00:00Z")));
    assert_eq!(record.lost_pods, Some((time("2026-12-30T05:12:00Z"), "gpu".into())));
}

#[test]
fn a_version_3_record_opens_whole() {
    let record = open_whole(include_str!("../../../tests/fixtures/record-v3.txt"));
    let label = |key| {
        let claim = &record.claims[&Entry::new(Kind::Label, key)];
        (claim.adopted, claim.was.as_deref())
    };
    assert_eq!(
        ["team", "tier", "zone"].map(label),
        [(true, Some("shop")), (true, Some("db")), (false, None)]
    );
}

#[test]
fn a_version_1alpha1_policy_opens_whole() {
    for text in [
        include_str!("../../../tests/fixtures/policy-v1alpha1.yaml"),
        include_str!("../../../tests/fixtures/policy-v1alpha1-adopt.yaml"),
        include_str!("../../../tests/fixtures/policy-v1alpha1-jobs.yaml"),
    ] {
        let stored: serde_json::Value = serde_saphyr::from_str(text).unwrap();
        assert_eq!(serde_json::json!(policy::decode(&stored["spec"]).unwrap()), stored["spec"]);
    }
}

#[test]
fn an_editor_may_change_the_line_ends_and_add_blank_lines() {
    assert_eq!(parse(&format!("\n{}\n", V1.replace('\n', " \r\n"))), parse(V1));
}

#[test]
fn the_last_line_about_an_entry_counts() {
    let record = parse("v1\ntaint a=old:NoSchedule by x\ntaint a=new:NoSchedule by y").unwrap();
    assert_eq!(format(&record).unwrap(), "v4\ntaint a=new:NoSchedule by y");
}

#[test]
fn a_line_that_no_policy_could_cause_is_damage() {
    for line in [
        "taint a:NoSchedule",
        "taint a:Sometimes by p",
        "taint a:NoSchedule by ",
        "taint node.kubernetes.io/unschedulable:NoSchedule by p",
        "label kubernetes.io/os=linux by p",
        "label a=b by p was \"not a value\"",
        "label a=b by p was b",
        "label $patch=b by p was \"replace\"",
        "annotation taintkeeper.dev/paused=\"true\" by p",
        "annotation a=\"open by p",
        "twin a:NoExecute by p",
        "startup a:NoSchedule by p adopted",
        "label a=b by p was \"c\" adopted",
        "draining",
        "first closed at noon",
        "lost pods at 2026-12-30T05:12:00Z",
        "cordon a by p",
    ] {
        assert_eq!(parse(&format!("v1\n{line}")), Err(Unreadable::Damaged { line: 2 }), "{line}");
    }
    assert_eq!(parse("{}"), Err(Unreadable::Damaged { line: 1 }));
    assert_eq!(parse("v5\n???"), Err(Unreadable::Newer { version: 5 }));
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_annotation_text_survives(value in "(?s).{0,20}( by | was |\"|\u{2028})?.{0,5}", was in any::<Option<String>>(), adopted: bool) {
        let was = was.or(adopted.then(|| value.clone()));
        let claim = Claim { value, holders: [("adopted".into(), false)].into(), was, startup: false, adopted };
        let record = Record { claims: [(Entry::new(Kind::Annotation, "a"), claim)].into(), ..Record::default() };
        prop_assert_eq!(parse(&format(&record).unwrap()), Ok(record));
    }
}
