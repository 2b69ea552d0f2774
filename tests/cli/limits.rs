//! The costliest files, each under a cap of 1 GiB and two minutes of CPU.

use testbed::hostile;

use super::*;

fn capped(line: &str, input: &str) -> Outcome {
    let mut shell = command("sh");
    shell
        .args(["-c", r#"ulimit -v 1048576 && ulimit -t 120 && exec "$0" "$@""#, BINARY])
        .args(line.split(' '));
    Outcome::of(shell.current_dir(FIXTURES).env("KUBECONFIG", "no-such-kubeconfig"), input.as_bytes())
}

#[test]
#[ignore = "it takes a minute, so only .ci/run has it"]
fn a_flat_list_is_refused_by_every_reader() {
    let readers = ["validate -", "import -", "plan -f policies.yaml --nodes -", "validate -"];
    for (line, list) in readers.into_iter().zip(hostile::flat_lists()) {
        let outcome = capped(line, &list);
        assert!(outcome.code == 2 && outcome.err.contains("more than 2000000 keys and values"), "{outcome}");
    }
}

#[test]
fn policies_that_all_tie_give_a_short_report_and_none_is_missed_among_those_that_are_apart() {
    let outcome = capped("validate -", &hostile::policies(1000, |_| "nodeNames: ['*']".into()));
    assert_eq!(outcome.out.lines().count(), 1002);
    // The fifth policy is the first to have a fourth rival.
    assert_eq!(
        outcome.out.lines().position(|line| line.contains("also ties with further policies")),
        Some(8)
    );
    assert!(
        outcome
            .out
            .ends_with("and 1994 more; correct these to see them\n1000 policies: 0 errors, 2994 warnings.\n")
    );

    // Comparing every pair of these would run into the limit on comparisons, and say so.
    let apart = |i| format!("nodeSelector: {{matchLabels: {{env: prod, group: g{}}}}}", i % 4999);
    let report = capped("validate - -o json", &hostile::policies(5000, apart)).json();
    assert_eq!(report["warnings"], 1);
    assert!(report["findings"][0]["message"].as_str().unwrap().contains("with policy p0 "));
}

#[test]
fn each_limit_on_policies_is_named() {
    let patterns =
        |i| format!("nodeNames: {:?}", (0..500).map(|j| format!("n{i}-{j}-*")).collect::<Vec<_>>());
    let costly = hostile::policies(14, patterns);
    let one = |spec: Value| testbed::policy_json("p", &spec.to_string()).to_string();
    for (text, code, words) in [
        (costly.clone(), 0, "a tie may be missed"),
        (
            costly
                + &hostile::policies(2, |_| "nodeNames: [x]".into()).replace("\"name\":\"p", "\"name\":\"q"),
            0,
            "with policy q0 ",
        ),
        ("---\nkind: NodeTaintPolicy\n".repeat(10_001), 2, "past the limit of 10000 policies"),
        (one(json!({"nodeNames": vec!["a"; 100_000]})), 1, "past the limit of 100000 values"),
        (one(json!({"nodeNames": vec!["!"; 500]})), 1, "and 400 more"),
    ] {
        let outcome = capped("validate -", &text);
        assert!(outcome.code == code && outcome.to_string().contains(words), "{outcome}");
    }
}

#[test]
#[ignore = "it is slow, so only .ci/run has it"]
fn a_list_that_is_just_within_the_limit_fits_in_memory() {
    let list = format!("{{kind: List, items: [{}{{}}]}}", "{},".repeat(1_990_000));
    let outcome = capped("plan -f policies.yaml --nodes -", &list);
    assert!(outcome.code == 2 && outcome.err.contains("has no Node"), "{outcome}");
}
