//! What the parsers owe to any text: no panic, and what they accept reads the same once it is written out again.
//!
//! The tests below try seeded input, and `scripts/fuzz` input that is guided by coverage. No release has this module.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use crate::{
    admission::review,
    cli::{
        files::{Source, nodes, policies::Loaded},
        import, new,
    },
    k8s::{objects, pods::Pod},
    plan::{self, Entry, Inputs, Kind, Node, Policies, Policy, fit, pods::NoExecuteTaint, record},
    policy::{
        self, Spec,
        grammar::{MAX_VALUE, VALUE},
        spelling,
    },
};

/// Gives the text to every parser, and panics if one of them is at fault.
pub fn check(text: &str) {
    let from_users = [as_taint, as_selector, as_policies, as_node_groups, as_nodes];
    let from_the_cluster = [as_record, as_review, as_pod];
    from_users.iter().for_each(|check| check(text));
    from_the_cluster.iter().for_each(|check| check(text));
}

/// One policy for all nodes, with each kind of check that reads a node.
static POLICIES: LazyLock<Policies> = LazyLock::new(|| {
    let taint =
        |key, field: &str, check| json!({"key": key, "effect": "NoSchedule", field: check, "after": "1m"});
    let spec = json!({
        "nodeNames": ["*"],
        "taints": [{"key": "k", "value": "v", "effect": "NoSchedule"}],
        "roleFrom": ["pool"],
        "conditionalTaints": [
            taint("a", "when", json!({"nodeCondition": {"type": "Sick", "status": "True"}})),
            taint("b", "when", json!({"kubeletOlderThan": "1.33"})),
            taint("c", "unless", json!({"allocatable": "example.com/gpu"})),
        ],
    });
    let policy = Policy::new("p".into(), &policy::decode(&spec).unwrap(), false);
    Policies { live: [("p".into(), Arc::new(policy))].into(), complete: true, ..Policies::default() }
});

static NODE: LazyLock<Node> = LazyLock::new(|| {
    let review: Value = serde_json::from_str(include_str!("../tests/fixtures/review.json")).unwrap();
    node(&review["request"]["object"]).unwrap()
});

fn node(object: &Value) -> Option<Node> {
    serde_json::from_str::<objects::Node>(&object.to_string()).ok().map(|it| it.node)
}

/// Whatever is planned must leave a record that can be read, if Kubernetes could have stored the node's values.
fn plans(policies: &Policies, node: &Node) {
    let plan = plan::plan(policies, node, &Inputs::default());
    let mut values =
        node.taints.iter().map(|taint| &*taint.value).chain(node.labels.iter().map(|(_, value)| value));
    if plan.needs_write()
        && plan.record.is_some()
        && values.all(|it| it.len() <= MAX_VALUE && VALUE.allows(it))
    {
        assert_eq!(plan::read_record(&node.after(&plan)).1, None);
    }
}

fn as_nodes(text: &str) {
    nodes::in_sources([&source(text)]).iter().flatten().for_each(|node| plans(&POLICIES, node));
}

/// The webhook's patch must make of a Node just what the planner does.
fn as_review(text: &str) {
    let Ok((_, answer)) = review::answer(Some(&POLICIES), text.as_bytes()) else { return };
    let mut object = serde_json::from_str::<Value>(text).unwrap()["request"]["object"].clone();
    let Some(before) = node(&object).filter(|_| object["spec"].is_object() && object["metadata"].is_object())
    else {
        return;
    };
    plans(&POLICIES, &before);
    if let Ok(Some(k8s_openapi::ByteString(patch))) =
        serde_json::from_value(answer["response"]["patch"].clone())
    {
        // serde also reads a struct from a list, which no API server sends, and which the patch then does not fit.
        if json_patch::patch(&mut object, &serde_json::from_slice::<json_patch::Patch>(&patch).unwrap())
            .is_ok()
        {
            let gist =
                |it: Node| (it.taints.iter().map(ToString::to_string).collect::<Vec<_>>(), it.annotations);
            assert_eq!(node(&object).map(gist), Some(gist(before.after(&plan::admit(&POLICIES, &before)))));
        }
    }
}

fn as_pod(text: &str) {
    if let Ok(listed) = serde_json::from_str::<Pod>(text) {
        fit::obstacles(&listed.pod.placement(), &NODE);
        let seconds = listed.pod.evicted_after(&NoExecuteTaint { key: "k".into(), value: "5".into() });
        assert!(seconds.is_none_or(|seconds| seconds >= 0));
    }
}

fn as_record(text: &str) {
    if let Ok(read) = record::parse(text) {
        assert_eq!(record::parse(&record::format(&read).unwrap_or_default()), Ok(read));
    }
}

fn as_taint(text: &str) {
    if let Ok(read) = spelling::taint(text) {
        let spelt = Entry::new(Kind::Taint(read.effect), &read.key).spell(&read.value);
        assert_eq!(spelling::taint(&spelt), Ok(read));
    }
}

fn as_selector(text: &str) {
    if let Ok(read) = spelling::selector(text)
        && policy::decode(&json!({"nodeSelector": read})).is_ok()
    {
        let spelt: Vec<String> = read.terms().map(|term| term.to_string()).collect();
        assert_eq!(spelling::selector(&spelt.join(",")), Ok(read));
    }
}

fn as_policies(text: &str) {
    for spec in specs(text) {
        let live = [("p".into(), Arc::new(Policy::new("p".into(), &spec, false)))].into();
        plans(&Policies { live, ..POLICIES.clone() }, &NODE);
        assert_eq!(specs(&new::manifest("p", &spec).unwrap()), [spec]);
    }
}

/// The files of other tools, and scripts with kubelet flags.
fn as_node_groups(text: &str) {
    imported(text).into_iter().for_each(reads_back);
}

fn reads_back(spec: Spec) {
    if let Ok(manifest) = new::manifest("p", &spec) {
        assert_eq!(specs(&manifest), [spec]);
    }
}

fn imported(text: &str) -> Vec<Spec> {
    import::specs_in(source(text), spelling::selector("any").ok())
}

fn source(text: &str) -> Source {
    Source { name: "file".into(), text: text.into() }
}

fn specs(text: &str) -> Vec<Spec> {
    let mut loaded = Loaded::default();
    let valid = loaded.read(&source(text)).map(|()| loaded.valid).unwrap_or_default();
    valid.into_iter().map(|declared| declared.spec).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::plan::tests::seeded;

    /// The text with a few characters replaced.
    fn mangled(text: &'static str) -> impl Strategy<Value = String> {
        (0..text.len(), 0..20usize, "(?s).{0,3}").prop_map(|(at, cut, insert)| {
            format!("{}{insert}{}", &text[..at], text.get(at + cut..).unwrap_or_default())
        })
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn records(text in prop_oneof![
            mangled(include_str!("../tests/fixtures/record-v1.txt")),
            mangled(include_str!("../tests/fixtures/record-v2.txt")),
            mangled(include_str!("../tests/fixtures/record-v3.txt")),
        ]) {
            as_record(&text);
        }

        #[test]
        fn objects(text in prop_oneof![
            mangled(include_str!("../tests/fixtures/review.json")),
            mangled(include_str!("../tests/fixtures/pod.json")),
        ]) {
            [as_review, as_pod].iter().for_each(|check| check(&text));
        }

        #[test]
        fn taints(text in "(?s)([a=: ,é]|.|NoExecute|:NO_SCHEDULE){0,6}") {
            as_taint(&text);
        }

        #[test]
        fn selectors(text in "(?s)([ab,=!()* ]|.| in \\(| notin \\(){0,8}") {
            as_selector(&text);
        }

        #[test]
        fn kubelet_flags(
            text in "(?s)(--node-labels[= ]|--register-with-taints=|[ab]=|a:NoSchedule|[,\"' \\\\\n#$(){}`]|.){0,12}",
        ) {
            for spec in imported(&text) {
                // So few flags cannot pass a limit, so whatever is read must be fit for a policy.
                prop_assert!(policy::decode(&json!(spec)).is_ok());
                reads_back(spec);
            }
        }
    }

    proptest! {
        #![proptest_config(seeded(600))]

        #[test]
        fn files(text in prop_oneof![
            mangled(include_str!("../tests/fixtures/policy-v1alpha1.yaml")),
            mangled(include_str!("../tests/fixtures/policy-v1alpha1-checks.yaml")),
            mangled(include_str!("../tests/fixtures/cli/groups.yaml")),
            mangled(include_str!("../tests/fixtures/cli/unwell-nodes.yaml")),
            mangled(include_str!("../tests/fixtures/cli/readiness-rules.yaml")),
            mangled(include_str!("../tests/fixtures/import/az-cluster.json")),
            mangled(include_str!("../tests/fixtures/import/cluster-api.yaml")),
            mangled(include_str!("../tests/fixtures/import/gcloud-cluster.yaml")),
            mangled(include_str!("../tests/fixtures/import/gpu-nodes.yaml")),
            mangled(include_str!("../tests/fixtures/import/kubeadm.yaml")),
            mangled(include_str!("../tests/fixtures/import/nodeadm.mime")),
            mangled(include_str!("../tests/fixtures/import/rke2/config.yaml")),
            mangled(include_str!("../tests/fixtures/terraform/tofu-state.json")),
        ]) {
            check(&text);
        }
    }
}
