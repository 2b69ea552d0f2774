//! The `config.yaml` of k3s and RKE2, with the drop-ins in `config.yaml.d`.
//!
//! A key replaces the list of the files before it, and the same key with `+` after it appends.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::bail;

use super::{
    Options, flag_values,
    group::Group,
    kubelet::Kubelet,
    notes::{Note, Notes},
};
use crate::cli::{files::yaml::Part, output::suggestion};

const LISTS: [&str; 3] = ["node-taint", "node-label", "kubelet-arg"];

pub fn is_config(object: Part) -> bool {
    let is_read = |key: &str| {
        LISTS.contains(&key.trim_end_matches('+')) || ["node-name", "with-node-id"].contains(&key)
    };
    object.get("kind").is_none() && object.entries().any(|(key, _)| is_read(key))
}

/// One group for each main file, with its drop-ins. `given` names every file of this import.
pub fn groups(
    configs: &[Part],
    given: &[&str],
    options: &Options,
    notes: &Notes,
) -> anyhow::Result<Vec<Group>> {
    let mut by_main = BTreeMap::<PathBuf, Vec<Part>>::new();
    for config in configs {
        by_main.entry(main_file(&config.place().file)).or_default().push(*config);
    }
    let mut groups = Vec::new();
    for (main, mut configs) in by_main {
        let name = main.display().to_string();
        let drop_ins = format!("{name}.d");
        if Path::new(&drop_ins).is_dir() && !given.iter().any(|file| Path::new(file).starts_with(&drop_ins)) {
            notes.add(Note::Missing, &drop_ins);
        }
        if main.is_file() && !given.iter().any(|file| Path::new(file) == main) {
            notes.add(Note::Missing, &name);
        }
        // The main file's name begins each drop-in's, so it sorts first.
        configs.sort_by_key(|config| config.place().file);
        if let Some(pair) = configs.windows(2).find(|pair| pair[0].place().file == pair[1].place().file) {
            bail!(
                "{}: k3s and RKE2 read one document in a file; import each node's by itself",
                pair[1].place()
            );
        }
        let mut kubelet = Kubelet::of_file(&name, notes);
        read(&configs, &mut kubelet)?;
        groups.push(kubelet.group(name, options)?);
    }
    Ok(groups)
}

/// `config.yaml` for itself, and for `config.yaml.d/gpu.yaml`.
fn main_file(file: &str) -> PathBuf {
    let is_yaml = |path: &Path| path.extension().is_some_and(|it| it == "yaml" || it == "yml");
    let folder = Path::new(file).parent().filter(|folder| folder.extension().is_some_and(|it| it == "d"));
    let main = folder
        .map(|folder| folder.with_extension(""))
        .filter(|main| is_yaml(main) && is_yaml(Path::new(file)));
    main.unwrap_or_else(|| file.into())
}

fn read(configs: &[Part], kubelet: &mut Kubelet) -> anyhow::Result<()> {
    let mut lists = BTreeMap::<&str, Vec<(&str, Part)>>::new();
    for (key, part) in configs.iter().flat_map(|config| config.entries()) {
        let name = key.trim_end_matches('+');
        if !LISTS.contains(&name) {
            if LISTS.contains(&name.to_lowercase().replace('_', "-").trim_end_matches('s')) {
                return Err(kubelet
                    .fields
                    .error(part, format!("there is no key {key:?}{}", suggestion(name, LISTS))));
            }
            continue;
        }
        let items = part.one_or_many().into_iter().map(|item| Ok((kubelet.fields.text(item)?, item)));
        let items = items.collect::<anyhow::Result<Vec<_>>>()?;
        let list = lists.entry(name).or_default();
        if key == name {
            let is_lost = |old: &&str| name != "kubelet-arg" && items.iter().all(|(new, _)| new != old);
            let lost = list.drain(..).map(|(old, _)| old).filter(is_lost);
            lost.for_each(|old| kubelet.fields.note(Note::Overridden, old));
        }
        list.extend(items);
    }

    let mut take = |name| lists.remove(name).unwrap_or_default();
    for (text, part) in take("node-taint") {
        kubelet.add_taints(&flag_values::items(text), &part.place().to_string())?;
    }
    // k3s gives `node-label` to the kubelet as a flag, which one in `kubelet-arg` replaces unless it has a `+`.
    let arguments = take("kubelet-arg");
    let is_replaced =
        arguments.iter().any(|(text, _)| text.trim_start_matches('-').starts_with("node-labels="));
    for (text, _) in take("node-label") {
        if is_replaced {
            kubelet.fields.note(Note::Overridden, text);
        } else {
            kubelet.add_labels(&flag_values::items(text));
        }
    }
    for (text, part) in arguments {
        match text.trim_start_matches('-').split_once('=') {
            Some(("node-labels+", value)) => kubelet.add_labels(&flag_values::items(value)),
            Some((name @ ("register-with-taints" | "node-labels"), value)) => {
                kubelet.read_flag(name, value, part)?
            }
            _ if text.contains("register-with-taints") || text.contains("node-labels") => {
                kubelet.fields.notes.add_in(Note::Unread, "kubelet-arg", part.place());
            }
            _ => {}
        }
    }

    let last = |key| configs.iter().rev().find_map(|config| config.string(key));
    let suffix = if last("with-node-id") == Some("true") { "-*" } else { "" };
    kubelet.name_node(last("node-name").map(|name| format!("{name}{suffix}")).as_deref());
    Ok(())
}
