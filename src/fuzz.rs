//! What the parsers owe to any text: no panic, and what they accept reads the same once it is written out again.
//!
//! The tests below try seeded input, and `scripts/fuzz` input that is guided by coverage. No release has this module.

use serde_json::json;

use crate::{
    cli::{
        files::{Source, policies::Loaded},
        import, new,
    },
    plan::{Entry, Kind, record},
    policy::{self, Spec, spelling},
};

/// Gives the text to every parser, and panics if one of them is at fault.
pub fn check(text: &str) {
    [as_record, as_taint, as_selector, as_policies, as_node_groups].iter().for_each(|check| check(text));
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
        #![proptest_config(seeded(5000))]

        #[test]
        fn records(text in mangled(include_str!("../tests/fixtures/record-v1.txt"))) {
            as_record(&text);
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
