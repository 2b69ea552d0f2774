//! `import`, and what `validate` and `new` say of the same keys.

use insta::assert_snapshot;

use crate::{feed, run, transcript};

#[test]
fn import_reads_every_format_and_its_output_is_valid() {
    assert_snapshot!(transcript(&["import groups.yaml", "import user-data.txt", "import nodes.yaml"]));
    let imported = run("import groups.yaml user-data.txt").out;
    assert_eq!(feed("validate --strict -", imported).out, "6 policies: 0 errors, 0 warnings.\n");

    let kops = "{apiVersion: kops.k8s.io/v1alpha2, kind: InstanceGroup, metadata: {name: g}, spec: {taints: ['a=b:c']}}";
    let refused = feed("import -", kops);
    assert!(
        refused.code == 2 && refused.out.is_empty() && refused.err.contains(r#"group g: "c" is no effect"#),
        "{refused}"
    );
    let flags = "kubelet --register-with-taints=a:NoSchedule";
    assert!(feed("import -", flags).err.contains("pass -l"));
    assert!(feed("import - -l pool=a", flags).out.contains("pool: a"));
}

#[test]
fn import_turns_readiness_rules_into_policies_and_names_what_differs() {
    assert_snapshot!(transcript(&["import readiness-rules.yaml"]));
    let imported = run("import readiness-rules.yaml").out;
    assert_eq!(feed("validate --strict -", imported).out, "4 policies: 0 errors, 0 warnings.\n");

    // Leaving any of these out would taint more nodes than the rule did.
    let rules = include_str!("../fixtures/cli/readiness-rules.yaml");
    for (right, wrong) in
        [("nodeSelector", "nodeSelecter"), ("matchLabels", "matchLabel"), ("dryRun: true", "dryRun: maybe")]
    {
        let refused = feed("import -", rules.replace(right, wrong));
        assert!(refused.code == 2 && refused.out.is_empty(), "{refused}");
    }
}
