//! A machine's user data: a script, nodeadm's configuration, or several of those in MIME parts. It may be in base64.

use anyhow::{Context, bail, ensure};
use mail_parser::MessageParser;
use regex_lite::Regex;
use serde_json::Value;

use super::{
    foreign,
    kubelet::{self, Kubelet},
    nodeadm, script,
};
use crate::cli::files::{
    Source,
    yaml::{self, Part, Shape, Tree},
};

/// The library follows parts within parts by recursion, so their number is bounded first.
const MAX_BOUNDARIES: usize = 32;

pub fn is_mime(text: &str) -> bool {
    let mut headers = text.trim_start().lines().take_while(|line| !line.trim().is_empty());
    headers.any(|line| {
        line.to_lowercase().strip_prefix("content-type:").is_some_and(|it| it.contains("multipart/"))
    })
}

/// A whole file in another language has been turned away already, but a MIME part has not.
pub fn read(source: &Source, kubelet: &mut Kubelet) -> anyhow::Result<()> {
    if !is_mime(&source.text) {
        return read_part(source, kubelet);
    }
    let unreadable = || {
        format!("{}: cannot be read as MIME; import the script or NodeConfig in it by itself", source.name)
    };
    if source.text.to_lowercase().matches("boundary").count() > MAX_BOUNDARIES {
        bail!(unreadable());
    }
    // cloud-init lets a `#!` or `#cloud-config` follow the headers at once, where MIME asks for a blank line.
    let text =
        Regex::new(r"(?im)^((?:content-[a-z-]+|mime-version):.*\n)#")?.replace_all(&source.text, "$1\n#");
    let mail = MessageParser::default().parse(text.trim_start()).with_context(unreadable)?;
    for (part, number) in mail.parts.iter().filter(|part| !part.is_multipart()).zip(1..) {
        let name = format!("{} part {number}", source.name);
        ensure!(
            !part.is_encoding_problem,
            "{name} is cut short or garbled; end the last part with a line of --BOUNDARY--"
        );
        let text = String::from_utf8(part.contents().into());
        let text =
            text.with_context(|| format!("{name} is not UTF-8 text; unpack it, and import it by itself"))?;
        let part = Source { name, text };
        foreign::refuse_text(&part)?;
        read_part(&part, kubelet)?;
    }
    Ok(())
}

/// Reads a script or a configuration that is known to be in no other language.
fn read_part(source: &Source, kubelet: &mut Kubelet) -> anyhow::Result<()> {
    let documents = match source.parse::<Tree>() {
        Ok(documents) => documents,
        Err(error) if source.text.trim_start().starts_with("apiVersion:") => bail!(error),
        Err(_) => Vec::new(),
    };
    let objects = yaml::objects(source, &documents);
    if !objects.iter().any(|object| nodeadm::is_config(*object) || kubelet::is_configuration(*object)) {
        return script::read(&scripts_in(source, &objects), kubelet);
    }
    for object in objects {
        if nodeadm::is_config(object) {
            nodeadm::read(object, kubelet)?;
        } else if kubelet::is_configuration(object) {
            kubelet.read_configuration(object)?;
        } else {
            super::unread::skip(object, &kubelet.fields.notes);
        }
    }
    Ok(())
}

/// The script itself or, if this is a document such as a cloud-config, its texts as YAML reads them.
pub fn scripts_in(source: &Source, objects: &[Part]) -> Source {
    // Most scripts are also valid YAML, as one long text.
    let is_document = objects.iter().any(|object| matches!(object.shape(), Shape::Map(_)));
    if !is_document || source.text.starts_with("#!") {
        return Source { name: source.name.clone(), text: source.text.clone() };
    }
    let mut text = String::new();
    objects.iter().for_each(|object| add_texts("", &object.json(), &mut text));
    Source { name: format!("the text in {}", source.name), text }
}

fn add_texts(key: &str, value: &Value, all: &mut String) {
    match value {
        // It may give an example of the flags.
        _ if key.eq_ignore_ascii_case("description") => {}
        Value::String(text) => *all += &format!("{key}:\n{text}\n"),
        Value::Array(items) => items.iter().for_each(|item| add_texts(key, item, all)),
        Value::Object(fields) => {
            *all += &format!("{key}:\n");
            fields.iter().for_each(|(key, value)| add_texts(key, value, all));
        }
        _ => {}
    }
}
