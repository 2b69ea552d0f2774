//! A machine's user data: a script, nodeadm's configuration, or several of those in MIME parts. It may be in base64.

use anyhow::{Context, bail};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    foreign,
    kubelet::{self, Kubelet},
    nodeadm, script,
};
use crate::cli::files::{
    Source,
    yaml::{self, Tree},
};

/// The library follows parts within parts by recursion, so their number is bounded first.
const MAX_BOUNDARIES: usize = 32;

pub fn is_mime(text: &str) -> bool {
    let mut headers = text.trim_start().lines().take_while(|line| !line.trim().is_empty());
    headers.any(|line| {
        line.to_lowercase().strip_prefix("content-type:").is_some_and(|it| it.contains("multipart/"))
    })
}

/// The text that this is the base64 of, as launch templates hold it.
pub fn decoded(text: &str) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()?;
    String::from_utf8(bytes).ok().filter(|text| !text.is_empty())
}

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
    let mail = mailparse::parse_mail(source.text.trim_start().as_bytes()).with_context(unreadable)?;
    // A last part that is not closed would be dropped.
    let is_closed = |part: &mailparse::ParsedMail| {
        part.ctype.params.get("boundary").is_none_or(|it| source.text.contains(&format!("\n--{it}--")))
    };
    if mail.subparts.is_empty() || !mail.parts().all(is_closed) {
        bail!("{}: its MIME parts do not end with a line of --BOUNDARY--; add it", source.name);
    }
    for (part, number) in mail.parts().filter(|part| part.subparts.is_empty()).zip(1..) {
        let name = format!("{} part {number}", source.name);
        let text = String::from_utf8(part.get_body_raw().with_context(unreadable)?);
        let text =
            text.with_context(|| format!("{name} is not UTF-8 text; unpack it, and import it by itself"))?;
        read_part(&Source { name, text }, kubelet)?;
    }
    Ok(())
}

fn read_part(source: &Source, kubelet: &mut Kubelet) -> anyhow::Result<()> {
    foreign::refuse_text(source)?;
    let documents = match source.parse::<Tree>() {
        Ok(documents) => documents,
        Err(error) if source.text.trim_start().starts_with("apiVersion:") => bail!(error),
        Err(_) => Vec::new(),
    };
    let objects = yaml::objects(source, &documents);
    if !objects.iter().any(|object| nodeadm::is_config(*object) || kubelet::is_configuration(*object)) {
        return script::read(source, kubelet);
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
