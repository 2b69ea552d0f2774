//! The kubelet's `--register-with-taints` and `--node-labels`, wherever a script or a unit file has them.

use std::{collections::BTreeMap, path::Path, sync::LazyLock};

use anyhow::{anyhow, ensure};
use regex_lite::Regex;

use super::group::Group;
use crate::{
    cli::{files::Source, keys},
    policy::{NodeSelector, Spec, spelling},
};

/// What only a shell or a template could resolve. It may hold spaces, commas and quotes.
const COMPUTED: &str = r#"["']?\$\([^)]*\)["']?|["']?\$\{[^}]*\}["']?|["']?\$\w+["']?|`[^`]*`|\{\{.*?\}\}"#;

static FLAG: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        format!(r#"--(register-with-taints|node-labels)(?:=|[ \t]+)((?:{COMPUTED}|\\?["']|[^\s;&|)\]\\])+)"#);
    Regex::new(&pattern).expect("a constant pattern compiles")
});
static ITEM: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("(?:{COMPUTED}|[^,])+")).expect("a constant pattern compiles"));

struct Flag {
    line: usize,
    is_taints: bool,
    items: Vec<String>,
}

fn flags(text: &str) -> Vec<Flag> {
    let (mut flags, mut command, mut first) = (Vec::new(), String::new(), 0);
    for (line, number) in text.lines().chain([""]).zip(1..) {
        first = if command.is_empty() { number } else { first };
        let code =
            if line.trim_start().starts_with('#') { "" } else { line.split(" #").next().unwrap_or_default() };
        if let Some(continued) = code.trim_end().strip_suffix('\\') {
            command += continued;
            continue;
        }
        command += code;
        // In a list of quoted flags, the next one follows a comma.
        for found in FLAG.captures_iter(&std::mem::take(&mut command).replace("\",\"--", "\" --")) {
            let items = ITEM.find_iter(&found[2]).map(|item| item.as_str().replace(['"', '\'', '\\'], ""));
            let items =
                items.filter(|item| !item.is_empty()).take_while(|item| !item.starts_with("--")).collect();
            flags.push(Flag { line: first, is_taints: &found[1] != "node-labels", items });
        }
    }
    flags
}

pub fn has_flags(source: &Source) -> bool {
    !flags(&source.text).is_empty()
}

pub fn group(
    source: &Source,
    selector: Option<&NodeSelector>,
    group_by: Option<&str>,
) -> anyhow::Result<Option<Group>> {
    let flags = flags(&source.text);
    let Some(first) = flags.first() else { return Ok(None) };
    let stem = Path::new(&source.name).file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let mut group =
        Group { origin: format!("{}:{}", source.name, first.line), name: stem, spec: Spec::default() };
    let (mut labels, mut taints) = (BTreeMap::new(), Vec::new());
    for flag in &flags {
        let at = |cause| anyhow!("{}:{}: {cause}", source.name, flag.line);
        for item in &flag.items {
            if item.contains(['$', '`', '{', '%']) {
                group.tell(format!("left out {item}, which is only known when the script runs"));
            } else if flag.is_taints {
                taints.push(spelling::taint(item).map_err(at)?);
            } else {
                let (key, value) = item.split_once('=').unwrap_or((item, ""));
                if labels.insert(key, value).is_some_and(|other| other != value) {
                    return Err(at(format!(
                        "label {key} has two values; import each group's flags by themselves"
                    )));
                }
            }
        }
    }
    // They may be branches for different groups, and the kubelet would take only the last.
    let mut lists = flags.iter().filter(|flag| flag.is_taints);
    if let Some((first, other)) =
        lists.next().and_then(|first| Some((first, lists.find(|it| it.items != first.items)?)))
    {
        anyhow::bail!(
            "{}:{}: --register-with-taints differs from the one on line {}; keep the one that counts",
            source.name,
            other.line,
            first.line,
        );
    }

    let pools = group_by.map_or(keys::POOLS.to_vec(), |key| vec![key]);
    let pool = pools.into_iter().find_map(|key| Some((key, *labels.get(key)?)));
    ensure!(
        pool.is_some() || group_by.is_none(),
        "{}: --node-labels does not have the label of --group-by",
        group.origin
    );
    let by = pool.map_or_else(|| labels.clone(), |pool| [pool].into());
    let match_labels = by.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
    let selector = selector.cloned().unwrap_or(NodeSelector { match_labels, ..NodeSelector::default() });
    ensure!(
        selector.terms().next().is_some(),
        "{}: nothing says which nodes these flags are for; pass -l key=value",
        group.origin
    );
    group.spec.node_selector = Some(selector);
    group.name = pool.map_or(group.name, |(_, name)| name.into());
    taints.into_iter().try_for_each(|taint| group.taint(taint, false))?;
    labels.into_iter().try_for_each(|(key, value)| group.label(key, value))?;
    Ok(Some(group))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items(text: &str) -> Vec<Vec<String>> {
        flags(text).into_iter().map(|flag| flag.items).collect()
    }

    #[test]
    fn a_flag_is_read_however_it_is_quoted() {
        for text in [
            "bootstrap.sh c --kubelet-extra-args '--node-labels=a=1,b=2 --max-pods=9'",
            "ARGS=\"--node-labels=\\\"a=1,b=2\\\"\"; run",
            "kubelet --node-labels 'a=1,b=2' # --node-labels=c=3",
            "kubelet \\\r\n  --node-labels=a=1,\\\r\nb=2 \\\r\n  --v=2\r\n",
            "# --node-labels=old=1\nflags: [\"--node-labels=a=1,b=2\",\"--v=2\"]",
        ] {
            assert_eq!(items(text), [["a=1", "b=2"]], "{text}");
        }
        let computed = items("--node-labels=a=\"$(curl -s x,y)\",b={{ .B }},c=3");
        assert_eq!(computed, [["a=$(curl -s x,y)", "b={{ .B }}", "c=3"]]);
        assert_eq!(
            items(r#"["--node-labels=a=1","--register-with-taints=b:NoSchedule"]"#),
            [["a=1"], ["b:NoSchedule"]]
        );
    }
}
