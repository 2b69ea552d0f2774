//! Each check, and the `settle` and `timeout` of startup taints.

use std::time::Duration;

use super::{agent::Readiness, check::Observer, *};

fn read(check: &str, node: &Node, inputs: &Inputs) -> Reading {
    let labels = View::new(node, &read_record(node).0);
    Observer { node, labels: &labels, inputs }.read(&serde_saphyr::from_str(check).unwrap())
}

fn verdict(check: &str, status: &str) -> Verdict {
    read(check, &with_status(&node(""), status), &Inputs::default()).verdict
}

#[test]
fn a_resource_is_allocatable_if_there_is_more_than_zero_of_it() {
    let of = |amount: &str| verdict("allocatable: gpu", &format!("allocatable: {{cpu: '8', gpu: {amount}}}"));
    for some in ["'1'", "1", "500m", "1Gi", "'0.5'", "'1e3'", "1E"] {
        assert_eq!(of(some), Verdict::Holds, "{some}");
    }
    for none in ["'0'", "0", "0Ki", "'0e3'", "'0.0'", "'-1'", "''", "null"] {
        assert_eq!(of(none), Verdict::Fails, "{none}");
    }
    assert_eq!(verdict("allocatable: gpu", "allocatable: {cpu: '8'}"), Verdict::Fails);
    assert_eq!(verdict("allocatable: gpu", ""), Verdict::Absent);
}

#[test]
fn a_kubelets_version_is_compared_by_number_without_its_suffix() {
    for (bound, kubelet, expected) in [
        ("1.33", "v1.32.9-eks-5ca49cb", Verdict::Holds),
        ("1.33", "v1.9.0", Verdict::Holds),
        ("1.33", "v1.33.0-gke.1000", Verdict::Fails),
        ("1.33", "v1.33.0-rc.1", Verdict::Fails),
        ("v1.33.4", "v1.33.3+k3s1", Verdict::Holds),
        ("1.33.4", "v1.33.10+rke2r1", Verdict::Fails),
        ("1.33", "v2.0.0", Verdict::Fails),
        ("1.33", "", Verdict::Absent),
        ("1.33", "fake", Verdict::Absent),
    ] {
        let status = format!("nodeInfo: {{kubeletVersion: '{kubelet}'}}");
        assert_eq!(verdict(&format!("kubeletOlderThan: '{bound}'"), &status), expected, "{kubelet}");
    }
}

#[test]
fn a_daemon_set_for_another_platform_holds_but_one_for_another_label_does_not() {
    let affinity = |terms: &str| {
        format!(
            "affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{terms}]}}}}}}"
        )
    };
    let term = |key: &str, value: &str| {
        format!("{{matchExpressions: [{{key: {key}, operator: In, values: [{value}]}}]}}")
    };
    let (linux, windows) = (term("kubernetes.io/os", "linux"), term("kubernetes.io/os", "windows"));
    for (pod, labels, expected) in [
        ("nodeSelector: {kubernetes.io/os: linux}".into(), "kubernetes.io/os=windows", Verdict::Holds),
        ("nodeSelector: {kubernetes.io/os: linux}".into(), "kubernetes.io/os=linux", Verdict::Fails),
        ("nodeSelector: {kubernetes.io/os: linux}".into(), "", Verdict::Fails),
        ("nodeSelector: {pool: a}".into(), "pool=b", Verdict::Fails),
        ("os: {name: linux}".into(), "kubernetes.io/os=windows", Verdict::Holds),
        (affinity(&term("kubernetes.io/arch", "amd64")), "kubernetes.io/arch=arm64", Verdict::Holds),
        (affinity(&linux), "kubernetes.io/os=windows", Verdict::Holds),
        (affinity(&format!("{linux}, {windows}")), "kubernetes.io/os=windows", Verdict::Fails),
        (affinity(&format!("{linux}, {}", term("pool", "a"))), "kubernetes.io/os=windows", Verdict::Fails),
    ] {
        let agents =
            [(agent_name(), AgentOnNode { agent: agent_with(&pod), ..AgentOnNode::default() })].into();
        let reading = read(
            "daemonSet: {namespace: ns, name: ready}",
            &node(labels),
            &Inputs { agents, ..Inputs::default() },
        );
        assert_eq!(reading.verdict, expected, "{pod} on {labels}");
    }
}

#[test]
fn a_pod_that_is_being_deleted_does_not_date_its_loss_from_when_it_became_ready() {
    let old =
        pods::Pod { ready: true, deadline: Some(at(99)), ready_changed: Some(at(1)), ..pods::Pod::default() };
    let new = pods::Pod { ready_changed: Some(at(50)), ..pods::Pod::default() };
    let of = |pods: &[&pods::Pod]| Readiness::of_all(pods.iter().copied().map(Readiness::of));
    let undated = [of(&[&old]), of(&[&old, &new]), of(&[])].map(|it| (it.is_ready, it.since));
    assert_eq!(undated, [(false, None); 3]);
    let ready = pods::Pod { ready: true, ..new };
    assert_eq!(of(&[&old, &ready]), Readiness { is_ready: true, since: Some(at(50)), created: Some(at(0)) });
}

#[test]
fn a_transition_is_kept_between_the_nodes_creation_and_when_it_was_first_seen() {
    const UP: &str = "nodeCondition: {type: Up, status: 'True'}";
    let born = Node { created: Some(at(100)), ..node("") };
    let since = |node: &Node| {
        let first = read(UP, node, &Inputs { now: at(200), ..Inputs::default() });
        let later = Inputs { now: at(900), first_seen: [first].into_iter().collect(), ..Inputs::default() };
        read(UP, node, &later).since.as_second()
    };
    assert_eq!([5, 150, 500].map(|transition| since(&reporting(&born, "True", transition))), [100, 150, 200]);
    assert_eq!(since(&with_status(&born, "conditions: [{type: Up, status: 'True'}]")), 200);
}

#[test]
fn a_status_that_changes_without_its_time_counts_from_when_that_was_seen() {
    const UP: &str = "nodeCondition: {type: Up, status: 'True'}";
    let mut inputs = Inputs::default();
    let since = [(100, "True"), (200, "False"), (300, "False")].map(|(now, status)| {
        inputs.now = at(now);
        let reading = read(UP, &reporting(&node(""), status, 5), &inputs);
        inputs.first_seen = [reading].into_iter().collect();
        reading.since.as_second()
    });
    assert_eq!(since, [5, 200, 200]);
}

#[test]
fn one_failing_pod_after_another_does_not_begin_the_wait_again() {
    let mut inputs = Inputs { agents: agents(false), ..Inputs::default() };
    for (now, transition) in [(100, Some(90)), (200, None), (300, Some(299))] {
        inputs.now = at(now);
        inputs.agents.values_mut().for_each(|agent| agent.readiness.since = transition.map(at));
        let reading = read("daemonSet: {namespace: ns, name: ready}", &node(""), &inputs);
        assert_eq!(reading.since, at(90));
        inputs.first_seen = [reading].into_iter().collect();
    }
}

const SETTLING: &str = "startupTaints: [{key: k, effect: NoSchedule, until: {nodeCondition: {type: Up, status: 'True'}}, \
                        settle: 10s, timeout: 1m}]";

fn at_second(now: i64, policies: &Policies, node: &Node) -> (Vec<Why>, Option<Duration>) {
    let plan = plan(policies, node, &Inputs { now: at(now), ..Inputs::default() });
    (plan.changes.iter().map(|change| change.why).collect(), plan.replan_after)
}

#[test]
fn a_startup_taint_goes_once_its_check_has_settled_or_the_node_is_too_old() {
    let (policies, born) =
        (only([policy("p", SETTLING)]), Node { created: Some(at(0)), ..node("k:NoSchedule") });
    let wait = |seconds| (vec![], Some(Duration::from_secs(seconds)));
    assert_eq!(at_second(24, &policies, &reporting(&born, "True", 20)), wait(6));
    assert_eq!(at_second(30, &policies, &reporting(&born, "True", 20)).0, [Why::Started]);
    assert_eq!(at_second(59, &policies, &reporting(&born, "False", 21)), wait(1));
    assert_eq!(at_second(60, &policies, &reporting(&born, "False", 21)).0, [Why::TimedOut]);
}

#[test]
fn one_policys_timeout_does_not_end_anothers_wait() {
    let born = Node { created: Some(at(0)), ..node("k:NoSchedule") };
    let timed = || policy("timed", "startupTaints: [{key: k, effect: NoSchedule, timeout: 1h30m}]");
    let patient = policy("patient", "startupTaints: [{key: k, effect: NoSchedule, until: {label: a}}]");
    assert_eq!(at_second(5399, &only([timed()]), &born).0, []);
    assert_eq!(at_second(5400, &only([timed()]), &born).0, [Why::TimedOut]);
    assert_eq!(at_second(5400, &only([timed(), patient]), &born).0, []);
}

#[test]
fn every_duration_that_is_valid_can_be_read() {
    for (text, millis) in [
        ("0s", 0),
        ("500ms", 500),
        ("90s", 90_000),
        ("5m30s", 330_000),
        ("1h5s", 3_605_000),
        ("9999h99m99s", 36_002_439_000),
    ] {
        assert!(policy::grammar::DURATION.allows(text), "{text}");
        assert_eq!(desired::duration(&Some(text.into())), Some(Duration::from_millis(millis)));
    }
}

#[test]
fn a_pod_from_before_the_node_counts_once_that_has_been_ready_for_a_minute() {
    let policies = only([policy(
        "p",
        "startupTaints: [{key: k, effect: NoSchedule, until: {daemonSet: {namespace: ns, name: ready}}}]",
    )]);
    let plan_for = |ready: &str, pod_created, now| {
        let status =
            format!("conditions: [{{type: Ready, status: '{ready}', lastTransitionTime: '{}'}}]", at(120));
        let node = with_status(&Node { created: Some(at(100)), ..node("k:NoSchedule") }, &status);
        let mut inputs = Inputs { now: at(now), agents: agents(true), ..Inputs::default() };
        inputs.agents.values_mut().for_each(|it| it.readiness.created = Some(at(pod_created)));
        let plan = plan(&policies, &node, &inputs);
        (plan.changes.len(), plan.replan_after.map(|wait| wait.as_secs()))
    };
    assert_eq!([150, 180].map(|now| plan_for("True", 99, now)), [(0, Some(30)), (1, None)]);
    assert_eq!([99, 100].map(|pod| plan_for("False", pod, 900)), [(0, None), (1, None)]);
}
