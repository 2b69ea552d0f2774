//! Nodes are born tainted, by the MutatingAdmissionPolicy or by the webhook.
//!
//! Kubernetes before 1.34 has no MutatingAdmissionPolicy. There these tests show that `auto` takes the webhook.

use std::collections::{BTreeMap, BTreeSet};

use proptest::{collection::vec, prelude::*, sample::select, strategy::ValueTree, test_runner::TestRunner};
use serde_json::{Value, json};
use testbed::{Balancer, NodeView, Replica, eventually, node_json};

use crate::*;

/// A cluster whose admission works. In `policy` mode that takes no replica.
pub async fn admitting(options: Options, values: &[&str]) -> (SharedCluster, Option<(Replica, Balancer)>) {
    let cluster = with_chart(options, values).await;
    let webhook = cluster.webhook_service(&[]).await;
    assert_eq!(webhook.is_none(), options.mutating_policies);
    let Some(service) = webhook else { return (cluster, None) };
    let replica = cluster.replica(BINARY, &[]).await;
    service.add(&replica.webhook);
    (cluster, Some((replica, service)))
}

/// Joins 200 Ready nodes while 50 pods wait for them, and returns how many of those got onto one.
async fn slipped_in(cluster: &Cluster) -> usize {
    for i in 0..50 {
        cluster.pod(&format!("plain-{i}"), "{}").await;
    }
    cluster.await_pod("plain-49", "Unschedulable").await;
    cluster.join_many("n", 200, "group=web").await;
    let not_ready = async || {
        cluster.nodes().await.iter().filter(|node| node.0["spec"].to_string().contains("not-ready")).count()
    };
    eventually("every node to be open to pods", not_ready, |count| *count == 0).await;
    // The scheduler retries a waiting pod within 10 s. One that is placed after that shows that it has looked.
    tokio::time::sleep(std::time::Duration::from_secs(10)).await;
    cluster.pod("tolerant", "tolerations: [{key: web, operator: Exists}]").await;
    eventually(
        "the tolerant pod",
        async || cluster.pod_place("tolerant").await,
        |place| place.starts_with("n-"),
    )
    .await;
    let pods = cluster.list("/api/v1/namespaces/default/pods").await;
    pods.iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count() - 1
}

#[tokio::test]
async fn no_pod_slips_onto_200_joining_nodes_in_the_default_mode() {
    let (cluster, _webhook) = admitting(Options { workloads: true, ..best_admission() }, &[]).await;
    cluster.declare("web", WEB).await;
    cluster.await_admission("group=web", 1).await;
    assert_eq!(slipped_in(&cluster).await, 0);
}

#[tokio::test]
async fn no_pod_slips_onto_200_joining_nodes_with_one_of_two_webhook_replicas_dead() {
    let (cluster, webhook) = admitting(Options { workloads: true, ..Options::default() }, &[]).await;
    let (mut leader, service) = webhook.unwrap();
    leader.await_metric("leader", Some(1.0)).await;
    cluster.declare("web", WEB).await;
    let follower = cluster.replica(BINARY, &[]).await;
    service.add(&follower.webhook);
    cluster.await_admission("group=web", 1).await;
    leader.controller.process.stop("KILL").await;
    assert_eq!(slipped_in(&cluster).await, 0);
}

/// Prints the figures that the docs compare with. It also shows that `slipped_in` can count more than none.
#[tokio::test]
async fn with_admission_off_pods_slip_in() {
    let cluster = with_chart(Options { workloads: true, ..best_admission() }, &["admission.mode=off"]).await;
    cluster.declare("web", WEB).await;
    let with_controller = std::env::var_os("WITH_CONTROLLER").is_some();
    let _replica = if with_controller { Some(cluster.replica(BINARY, &[]).await) } else { None };
    let slipped = slipped_in(&cluster).await;
    println!("{slipped} of 50 pods slipped in");

    // No webhook answers here, so the pods alone could not tell `off` from a webhook that is down.
    assert_eq!(cluster.kubectl(&["get", "mutatingwebhookconfigurations", "--output=name"]), "");
    assert_eq!(cluster.rehearse(&node_json("bare", "group=web")).await.unwrap().taints(), [""; 0]);
    if with_controller {
        cluster.await_synced("web", 200).await;
    } else {
        assert_eq!(slipped, 50);
    }
}

#[tokio::test]
async fn a_node_always_gets_in() {
    for options in [best_admission(), Options::default()] {
        let (cluster, _webhook) = admitting(options, &[]).await;
        guards::await_kubelet_guard(&cluster).await;
        let spec = "{nodeNames: ['*'], labels: {node-role.kubernetes.io/web: ''}, deletionPolicy: Retain, \
                    taints: [{key: a, value: ours, effect: NoSchedule}], startupTaints: [{key: s, effect: NoExecute}]}";
        cluster.declare("one", spec).await;
        cluster.await_admission("", 2).await;
        let bare = cluster.try_register(&json!({"metadata": {"name": "bare"}})).await.unwrap();
        let record = "v4\ntaint a=ours:NoSchedule by one(retain)\nstartup s:NoExecute by one(retain)";
        assert_eq!((bare.record(), bare.0["metadata"].get("labels")), (Some(record), None));

        cluster.declare("same", &spec.replace("key: s,", "key: t,")).await;
        cluster.await_admission("", 3).await;
        let mut node = node_json("brings", "");
        node["spec"]["taints"] = json!([{"key": "a", "value": "own", "effect": "NoSchedule"}, {"key": "s", "effect": "NoExecute"}]);
        node["metadata"]["annotations"] = json!({"theirs": "kept"});
        let brings = cluster.try_register(&node).await.unwrap();
        assert_eq!(brings.taints(), ["a=ours:NoSchedule", "s:NoExecute", "t:NoExecute"]);
        let record = brings.record().unwrap();
        assert_eq!((record.lines().count(), brings.annotation("theirs")), (3, Some("kept")));
        assert_contains(record, "\nstartup t:NoExecute by same(retain)");
        assert_contains(record, "(retain) was \"own\"");

        // The annotations may have 256 KiB in all, counted in bytes.
        let record_bytes = RECORD.len() + cluster.join("measured", "").await.record().unwrap().len();
        for (spare, has_record) in [(record_bytes, true), (0, false)] {
            let filler = 256 * 1024 - "big".len() - spare;
            let mut node = node_json("full", "");
            node["metadata"]["annotations"]["big"] = json!("é".repeat(filler / 2) + &"a".repeat(filler % 2));
            let born = cluster.rehearse(&node).await.unwrap();
            assert_eq!((born.taints().len(), born.record().is_some()), (3, has_record));
        }

        const ADOPTED: &str = "v4\nlabel a=b by p adopted";
        // An administrator may restore a Node with annotations that a kubelet may not have.
        for (key, value, taints) in [
            (PAUSED, "true", 0),
            (PAUSED, "Yes", 0),
            (PAUSED, "false", 3),
            (RECORD, "v5\nnew", 0),
            (RECORD, "damaged", 3),
            (RECORD, ADOPTED, 3),
        ] {
            let node = json!({"metadata": {"name": "restored", "annotations": {key: value}}});
            let restored = NodeView(cluster.create("/api/v1/nodes?dryRun=All", &node).await);
            assert_eq!(restored.taints().len(), taints, "{value}");
            if value == ADOPTED {
                let record = restored.record().unwrap();
                assert!(record.starts_with("v4\n") && record.contains(&ADOPTED[2..]), "{record}");
            }
        }

        cluster.kubectl(&["delete", "crd", "nodetaintpolicies.taintkeeper.dev"]);
        cluster.join("just-after", "").await;
        cluster.await_admission("", 0).await;
        assert_eq!(cluster.join("later", "").await.record(), None);
    }
}

#[tokio::test]
async fn a_node_that_registers_with_an_old_value_is_born_with_the_declared_one() {
    for options in [best_admission(), Options::default()] {
        let (cluster, _webhook) = admitting(Options { workloads: true, ..options }, &[]).await;
        guards::await_kubelet_guard(&cluster).await;
        cluster.declare("web", WEB).await;
        cluster.await_admission("group=web", 1).await;
        for i in 0..6 {
            cluster.pod(&format!("old-{i}"), "tolerations: [{key: web, value: old}]").await;
        }
        cluster.await_pod("old-5", "Unschedulable").await;

        let mut node = node_json("n1", "group=web");
        node["spec"]["taints"] = json!([{"key": "web", "value": "old", "effect": "NoSchedule"}]);
        let born = cluster.try_register(&node).await.unwrap();
        assert_eq!(born.taints(), [WEB_TAINT]);
        assert_eq!(born.record(), Some("v4\ntaint web=a:NoSchedule by web was \"old\""));
        cluster.pod("new", "tolerations: [{key: web, value: a}]").await;
        cluster.await_pod("new", "n1").await;
        testbed::stays(1, "the pods", async || cluster.placed_pods().await).await;
        assert_eq!(cluster.placed_pods().await, 1);

        // A value that has a line is the controller's to change, as on a Node that is restored.
        node["metadata"]["annotations"][RECORD] = json!("v4\ntaint web=old:NoSchedule by web");
        node["metadata"]["name"] = json!("restored");
        assert_eq!(cluster.rehearse(&node).await.unwrap().taints(), ["web=old:NoSchedule"]);
    }
}

fn any_policy() -> impl Strategy<Value = Value> {
    let (key, value) = (|| select(&["a", "b", "x.io/c"][..]), || select(&["", "v", "v.1", "vx1"][..]));
    let pattern = || select(&["*", "v*", "*1", "v.1", "v*x*", ""][..]);
    let term = prop_oneof![
        (key(), select(&["In", "NotIn"][..]), vec(value(), 1..3))
            .prop_map(|(k, o, v)| json!({"key": k, "operator": o, "values": v})),
        (key(), select(&["Exists", "DoesNotExist"][..])).prop_map(|(k, o)| json!({"key": k, "operator": o})),
        (key(), vec(pattern(), 1..3))
            .prop_map(|(k, v)| json!({"key": k, "operator": "Matches", "values": v})),
    ];
    let names = vec(select(&["*", "n.*", "nx*", "*-1", "*-*2", "n.a*-3"][..]), 0..3);
    let taints = proptest::collection::btree_map((0..12u8, effect()), (value(), any::<bool>()), 1..4);
    let rest = (select(&["Enforce", "Enforce", "Enforce", "Audit", "paused"][..]), 0..3);
    (vec(term, 0..3), proptest::collection::btree_map(key(), value(), 0..2), names, taints, rest).prop_map(
        |(terms, labels, names, taints, (mode, priority))| {
            let list = |startup| {
                let chosen = taints.iter().filter(|(_, (_, is_startup))| *is_startup == startup);
                // Startup taints have keys of their own, so that the end state is simple to state.
                let key = |key| format!("{}{key}", if startup { "s" } else { "t" });
                chosen.map(|((k, effect), (value, _))| json!({"key": key(k), "value": value, "effect": effect})).collect::<Vec<_>>()
            };
            let mut spec = json!({"nodeNames": names, "taints": list(false), "startupTaints": list(true), "priority": priority});
            // Admission takes an `unless` taint for a startup taint, and leaves a `when` taint to the controller.
            if priority == 1 {
                let taints = spec["startupTaints"].take();
                let conditional = taints.as_array().unwrap().iter().enumerate().map(|(i, taint)| {
                    let check = if i == 2 { json!({"allocatable": "never"}) } else { json!({"label": "b"}) };
                    let mut taint = taint.clone();
                    taint[if i == 2 { "when" } else { "unless" }] = check;
                    taint["key"] = json!(format!("s{}", taint["key"].as_str().unwrap()));
                    taint["after"] = json!("1h");
                    taint
                });
                spec["conditionalTaints"] = conditional.collect();
                spec["startupTaints"] = json!([]);
            }
            if !terms.is_empty() || !labels.is_empty() {
                spec["nodeSelector"] = json!({"matchLabels": labels, "matchExpressions": terms});
            } else if names.is_empty() {
                spec["nodeNames"] = json!(["*"]);
            }
            if mode == "paused" {
                // One that outranks a NoExecute keeps it off the running twin, but rightly not off a joining node.
                spec["priority"] = json!(-1);
            }
            spec["mode"] = json!(mode.replace("paused", "Enforce"));
            json!({"metadata": {"annotations": {PAUSED: (mode == "paused").to_string(), "taintkeeper.dev/lifted": "true"}}, "spec": spec})
        },
    )
}

fn effect() -> impl Strategy<Value = &'static str> {
    select(&["NoSchedule", "PreferNoSchedule", "NoExecute"][..])
}

fn any_node() -> impl Strategy<Value = Value> {
    let labels = proptest::collection::btree_map(
        select(&["a", "b", "x.io/c"][..]),
        select(&["", "v", "v.1", "vx1"][..]),
        0..4,
    );
    let taints = proptest::collection::btree_set((select(&["t0", "t1", "s0", "own"][..]), effect()), 0..3);
    (select(&["n.a", "nxa", "m"][..]), labels, taints).prop_map(|(name, labels, taints)| {
        let taints: Vec<_> = taints
            .iter()
            .map(|(key, effect)| json!({"key": key, "value": "own", "effect": effect}))
            .collect();
        json!({"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}})
    })
}

/// The value of each taint, by key and effect.
fn entries(node: &Value) -> BTreeMap<(String, String), String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let taints = node["spec"]["taints"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|t| t["key"] != "node.kubernetes.io/not-ready");
    taints.map(|taint| ((text(&taint["key"]), text(&taint["effect"])), text(&taint["value"]))).collect()
}

/// 15 rounds of 20 policies and 20 nodes. One cluster has the default mode and the other the webhook. Each node is
/// born in the first, and must end like its twin, which the controller alone brought into line.
#[tokio::test]
async fn cel_the_webhook_and_the_planner_agree_on_random_policies_and_nodes() {
    let (cel, webhook) = tokio::join!(admitting(best_admission(), &[]), admitting(Options::default(), &[]));
    let (clusters, mut runner) = ([&cel.0, &webhook.0], TestRunner::deterministic());
    let _controller = cel.0.replica(BINARY, &[]).await;
    let policies_path = "/apis/taintkeeper.dev/v1alpha1/nodetaintpolicies";
    let (mut added, mut born) = (0, Vec::new());
    let all = async |cluster: &Cluster| {
        cluster
            .nodes()
            .await
            .iter()
            .map(|node| (node.name().to_owned(), entries(&node.0)))
            .collect::<BTreeMap<_, _>>()
    };
    for round in 0..6 {
        let mut policies = vec(any_policy(), 20).new_tree(&mut runner).unwrap().current();
        // Each round has its own nodes, and a last policy that shows when the round's policies are known.
        for policy in &mut policies {
            policy["spec"]["nodeSelector"]["matchLabels"]["round"] = json!(round.to_string());
        }
        let marker = format!(
            "{{nodeSelector: {{matchLabels: {{marker: r{round}}}}}, taints: [{{key: m, effect: NoSchedule}}]}}"
        );
        let mut nodes = vec(any_node(), 20).new_tree(&mut runner).unwrap().current();
        for (i, node) in nodes.iter_mut().enumerate() {
            node["metadata"]["name"] =
                json!(format!("{}{round}-{i}", node["metadata"]["name"].as_str().unwrap()));
        }
        // The twins exist before their policies do, so admission has no part in them.
        for node in &mut nodes {
            node["metadata"]["labels"]["round"] = json!(round.to_string());
            webhook.0.try_register(node).await.unwrap();
        }
        for cluster in clusters {
            for (i, policy) in policies.iter().enumerate() {
                let mut named = testbed::policy_json(&format!("p{round}-{i}"), &policy["spec"].to_string());
                named["metadata"]["annotations"] = policy["metadata"]["annotations"].clone();
                cluster.create(policies_path, &named).await;
            }
            cluster.declare(&format!("marker-{round}"), &marker).await;
            cluster.await_admission(&format!("marker=r{round}"), 1).await;
        }
        for node in nodes {
            let mut rehearsed = node.clone();
            let name = node["metadata"]["name"].as_str().unwrap().to_owned();
            // The twin has the real name. No pattern tells this one from it.
            rehearsed["metadata"]["name"] = json!(name.replace("a", "a0").replace("m", "m0"));
            let keys = async |cluster: &Cluster| {
                entries(&cluster.rehearse(&rehearsed).await.unwrap().0).into_keys().collect::<BTreeSet<_>>()
            };
            assert_eq!(keys(&cel.0).await, keys(&webhook.0).await, "{node} under {policies:#?}");
            let first = cel.0.try_register(&node).await.unwrap();
            added += entries(&first.0).len() - entries(&node).len();
            born.push((name, entries(&node), entries(&first.0)));
        }
        let unsettled = async || {
            let (ours, twins) = (all(&cel.0).await, all(&webhook.0).await);
            let wanted = |name: &String, first: &BTreeMap<(String, String), String>| {
                let startup = first.clone().into_iter().filter(|((key, _), _)| key.starts_with('s'));
                twins[name].clone().into_iter().chain(startup).collect::<BTreeMap<_, _>>()
            };
            let wrong =
                born[round * 20..].iter().filter(|(name, _, first)| ours[name] != wanted(name, first));
            wrong
                .map(|(name, _, first)| format!("{name}: {:?}, not {:?}", ours[name], wanted(name, first)))
                .take(3)
                .collect::<Vec<_>>()
        };
        eventually("every node to be like its twin", unsettled, Vec::is_empty).await;
        // Admission runs once for each policy, so earlier rounds' would only slow the later ones down.
        for cluster in clusters {
            cluster.delete(policies_path).await;
        }
    }
    assert!(added > 120, "only {added} taints were added, so the cases are too easy");

    let recorded = async || cel.0.nodes().await.iter().filter(|node| node.record().is_some()).count();
    eventually("every record to go", recorded, |count| *count == 0).await;
    let last = all(&cel.0).await;
    for (name, mut brought, _) in born {
        // A replaced NoExecute value is not restored.
        for (entry, value) in brought.iter_mut().filter(|((_, effect), _)| effect == "NoExecute") {
            value.clone_from(&last[&name][entry]);
        }
        assert_eq!(last[&name], brought, "{name}");
    }
}

#[tokio::test]
async fn the_largest_selector_matches_in_every_mode_wherever_its_match_stands() {
    for options in [best_admission(), Options::default()] {
        let (cluster, _webhook) = admitting(options, &[]).await;
        // Dots and stars make the longest regular expressions, and every item begins as the node's name does.
        let (name, value) = ("a.".repeat(126) + "a", "a.".repeat(31) + "a");
        let near = |text: &str, i: usize| format!("{}{i:03}*", &text[..text.len() - 4]);
        let mut node = node_json(&name, "");
        let mut terms = Vec::new();
        for key in (0..32).map(|i| format!("k{i}")) {
            let values: Vec<String> = (0..127).map(|i| near(&value, i)).chain([value.clone()]).collect();
            terms.push(json!({"key": key, "operator": "Matches", "values": values}));
            node["metadata"]["labels"][&key] = json!(value);
        }
        for (policy, last) in
            [("exact", name.clone()), ("pattern", name.replacen("a.", "a*", 100)), ("none", "b".into())]
        {
            let names: Vec<String> = (0..511).map(|i| near(&name, i)).chain([last]).collect();
            let taints = json!([{"key": policy, "effect": "NoSchedule"}]);
            let spec =
                json!({"nodeNames": names, "nodeSelector": {"matchExpressions": terms}, "taints": taints});
            cluster.declare(policy, &spec.to_string()).await;
        }
        cluster.declare("web", WEB).await;
        cluster.await_admission("group=web", 1).await;
        let mut taints = cluster.try_register(&node).await.unwrap().taints();
        taints.sort();
        assert_eq!(taints, ["exact:NoSchedule", "pattern:NoSchedule"]);
    }
}
