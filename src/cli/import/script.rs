//! The kubelet's `--register-with-taints` and `--node-labels`, and k3s's `--node-taint` and `--node-label`, wherever
//! a script or a unit file has them.

use std::{collections::BTreeMap, sync::LazyLock};

use anyhow::{bail, ensure};
use regex_lite::Regex;

use super::{
    flag_values::{COMPUTED, is_literal, items},
    kubelet::Kubelet,
    notes::Note,
    shell::{self, Command, compile},
};
use crate::cli::files::Source;

static FLAG: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = format!(
        r#"--(register-with-taints|node-labels|node-taint|node-label)(?:=|[ \t]+)((?:{COMPUTED}|\\?["']|[^\s;&|)\]\\])+)"#
    );
    compile(&pattern)
});
struct Flag {
    line: usize,
    name: String,
    items: Vec<String>,
    /// It is in a branch, so some of the nodes that run the script may not get it.
    is_conditional: bool,
}

fn flags(commands: &[Command]) -> Vec<Flag> {
    let mut flags = Vec::new();
    for command in commands {
        // In a list of quoted flags, the next one follows a comma.
        for found in FLAG.captures_iter(&command.text.replace("\",\"--", "\"  --")) {
            let is_conditional = command.is_conditional_at(found.get(0).map_or(0, |whole| whole.start()));
            flags.push(Flag {
                line: command.line,
                name: found[1].into(),
                items: items(&found[2]),
                is_conditional,
            });
        }
    }
    flags
}

pub fn has_flags(text: &str) -> bool {
    !flags(&shell::commands(text)).is_empty()
}

/// Whether the text writes a configuration file with taints or labels, or sets them in a way that is not read here.
pub fn has_settings(text: &str) -> bool {
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"registerWithTaints|--(node-)?taints\b|(^|[^-])(node-(taint|label)s?|register-with-taints)["']?\+?[\]:=.]|\btaints"?:|kubectl .*\b(taint|label) +no"#;
        compile(pattern)
    });
    text.lines().any(|line| !line.trim_start().starts_with('#') && SETTING.is_match(line))
}

pub fn read(source: &Source, kubelet: &mut Kubelet) -> anyhow::Result<()> {
    let commands = shell::commands(&source.text);
    let mut flags = flags(&commands);
    refuse_several_groups(source, &commands, &flags)?;
    // With nothing outside the branches, they are more likely a guard against running twice than a choice of nodes.
    if flags.iter().all(|flag| flag.is_conditional) {
        flags.iter().flat_map(|flag| &flag.items).for_each(|item| kubelet.fields.note(Note::InBranch, item));
    } else {
        for flag in flags.extract_if(.., |flag| flag.is_conditional) {
            flag.items.iter().for_each(|item| kubelet.fields.note(Note::Computed, item));
        }
    }
    for flag in &flags {
        let at = format!("{}:{}", source.name, flag.line);
        match &*flag.name {
            "register-with-taints" => kubelet.set_taints(&flag.items, &at)?,
            "node-taint" => kubelet.add_taints(&flag.items, &at)?,
            _ => kubelet.add_labels(&flag.items),
        }
    }
    read_beside_flags(&source.text, &commands, kubelet);
    if has_settings(&source.text) {
        kubelet.fields.notes.add(Note::Unread, &source.name);
    }
    Ok(())
}

/// Takes k3s's `--node-name`, and names the variables that the script does not set and that may hold more flags.
fn read_beside_flags(text: &str, commands: &[Command], kubelet: &mut Kubelet) {
    static NODE_NAME: LazyLock<Regex> = LazyLock::new(|| compile(r#"--node-name[= ]["']?([^\s"']+)"#));
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| compile(r"(?i)\$\{?([\w.]*(?:taint|label|arg|flag|opt|extra)\w*)"));
    let assigned = shell::assigned(text);
    for command in
        commands.iter().filter(|it| FLAG.is_match(&it.text) || it.text.contains("kubelet-extra-args"))
    {
        if let Some(name) = NODE_NAME.captures(&command.text) {
            kubelet.name_node(Some(&name[1]));
        }
        let rest = FLAG.replace_all(&command.text, "");
        for variable in VARIABLE.captures_iter(&rest).filter(|it| !assigned.contains(&it[1])) {
            kubelet.fields.note(Note::Computed, format!("${}", &variable[1]));
        }
    }
}

fn refuse_several_groups(source: &Source, commands: &[Command], flags: &[Flag]) -> anyhow::Result<()> {
    static CREATES: LazyLock<Regex> = LazyLock::new(|| compile(r"\b(eksctl|gcloud|az)\s.*\b(create|add)\s"));
    let mut creating = commands.iter().filter(|it| CREATES.is_match(&it.text) && FLAG.is_match(&it.text));
    if let Some(second) = creating.nth(1) {
        bail!("{}:{}: this creates a second group; import each command by itself", source.name, second.line);
    }
    // They may be branches for different groups, and the kubelet would take only the last.
    let mut lists = flags.iter().filter(|flag| flag.name == "register-with-taints");
    if let Some(first) = lists.next()
        && let Some(other) = lists.find(|it| it.items != first.items)
    {
        bail!(
            "{}:{}: --register-with-taints differs from the one on line {}; keep the one that counts",
            source.name,
            other.line,
            first.line,
        );
    }
    // One script often installs both a server and an agent.
    let mut by_line = BTreeMap::<usize, Vec<&String>>::new();
    for flag in flags.iter().filter(|flag| ["node-taint", "node-label"].contains(&&*flag.name)) {
        by_line.entry(flag.line).or_default().extend(&flag.items);
    }
    if let Some((first, items)) = by_line.first_key_value()
        && let Some((other, _)) = by_line.iter().find(|(_, it)| *it != items)
    {
        bail!(
            "{}:{other}: --node-taint or --node-label differs from line {first}; import each command by itself",
            source.name
        );
    }
    let mut labels = BTreeMap::new();
    for flag in flags.iter().filter(|flag| flag.name.starts_with("node-label")) {
        for (key, value) in flag.items.iter().filter_map(|item| item.split_once('=')) {
            ensure!(
                labels.insert(key, value).is_none_or(|other| other == value) || !is_literal(key),
                "{}:{}: label {key} has two values; import each group's flags by themselves",
                source.name,
                flag.line
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> Vec<Vec<String>> {
        flags(&shell::commands(text)).into_iter().map(|flag| flag.items).collect()
    }

    #[test]
    fn a_flag_is_read_however_it_is_quoted() {
        for text in [
            "bootstrap.sh c --kubelet-extra-args '--node-labels=a=1,b=2 --max-pods=9'",
            "ARGS=\"--node-labels=\\\"a=1,b=2\\\"\"; run",
            "kubelet --node-labels 'a=1,b=2' # --node-labels=c=3",
            "echo 'step #1'; kubelet --node-labels=a=1,b=2 # it's --node-labels=c=3",
            "kubelet \\\r\n  --node-labels=a=1,\\\r\nb=2 \\\r\n  --v=2\r\n",
            "# --node-labels=old=1\nflags: [\"--node-labels=a=1,b=2\",\"--v=2\"]",
        ] {
            assert_eq!(found(text), [["a=1", "b=2"]], "{text}");
        }
        let computed = found("--node-labels=a=\"$(curl -s x,y)\",b={{ .B }},c=3");
        assert_eq!(computed, [["a=$(curl -s x,y)", "b={{ .B }}", "c=3"]]);
        assert_eq!(
            found(r#"["--node-labels=a=1","--register-with-taints=b:NoSchedule"]"#),
            [["a=1"], ["b:NoSchedule"]]
        );
    }
}
