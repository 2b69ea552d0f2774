//! Policies from files, judged as the API server would judge them, with the place of each fault.

use std::{fmt, path::PathBuf};

use anyhow::{bail, ensure};
use kube::Resource;
use serde::Serialize;
use serde_json::Value;

use super::{
    Source,
    yaml::{self, Part, Place, Tree},
};
use crate::{
    cli::output::{count, suggestion, tell},
    plan::Policy,
    policy::{self, Fault, NodeTaintPolicy, SCHEMA, Spec, grammar::UNKNOWN_FIELD},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub place: Place,
    pub severity: Severity,
    /// Such as `spec.taints[0].key`. It is empty if the file cannot be parsed.
    pub field: String,
    pub message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        let field = if self.field.is_empty() { String::new() } else { format!("{}: ", self.field) };
        write!(f, "{}: {severity}: {field}{}", self.place, self.message)
    }
}

pub struct Declared {
    pub policy: Policy,
    pub spec: Spec,
    pub place: Place,
}

#[derive(Default)]
pub struct Loaded {
    pub valid: Vec<Declared>,
    /// How many policies there were, valid or not.
    pub total: usize,
    pub findings: Vec<Finding>,
}

pub fn load(paths: &[PathBuf]) -> anyhow::Result<Loaded> {
    let mut loaded = Loaded::default();
    for source in super::read(paths, super::YAML, super::MAX_MIB)? {
        loaded.read(&source)?;
    }
    let names = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
    ensure!(
        loaded.total + loaded.findings.len() > 0,
        "found no NodeTaintPolicy in {names}; check the path, and that it is not empty"
    );
    loaded.findings.sort();
    loaded.findings.dedup();
    Ok(loaded)
}

/// The policies, if all are valid.
pub fn load_valid(paths: &[PathBuf]) -> anyhow::Result<Vec<Declared>> {
    let Loaded { valid, findings, .. } = load(paths)?;
    findings.iter().for_each(|finding| tell(finding.to_string()));
    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    ensure!(errors == 0, "the policies have {}", count(errors, "error"));
    Ok(valid)
}

/// One misspelling must not make a policy pass as some other kind of object.
fn is_policy(object: &Part) -> bool {
    let is_like = |field, ours: &str| {
        object.string(field).is_some_and(|text| {
            text.len() < 100 && strsim::osa_distance(&text.to_lowercase(), &ours.to_lowercase()) <= 2
        })
    };
    is_like("kind", &NodeTaintPolicy::kind(&())) || is_like("apiVersion", &NodeTaintPolicy::api_version(&()))
}

impl Loaded {
    pub fn read(&mut self, source: &Source) -> anyhow::Result<()> {
        match source.parse::<Tree>() {
            Ok(documents) => {
                yaml::objects(source, &documents).into_iter().filter(is_policy).for_each(|it| self.add(it))
            }
            Err(error) if error.is_too_large => bail!(error),
            Err(yaml::Unparsed { place, cause, .. }) => self.findings.push(Finding {
                place,
                severity: Severity::Error,
                field: String::new(),
                message: cause,
            }),
        }
        Ok(())
    }

    fn add(&mut self, object: Part) {
        self.total += 1;
        let (metadata, spec) = match policy::decode_object(&object.json()) {
            Ok(decoded) => decoded,
            Err(faults) => {
                return self
                    .findings
                    .extend(faults.into_iter().map(|it| locate(object, it, Severity::Error)));
            }
        };
        let policy = Policy::new(crate::k8s::objects::name(&metadata), &spec, policy::is_paused(&metadata));
        if let Some(first) = self.valid.iter().find(|other| other.policy.name == policy.name) {
            let cause =
                format!("{} is also declared at {}; rename or drop one of the two", policy.name, first.place);
            return self.findings.push(locate(
                object,
                Fault { path: "metadata.name".into(), cause },
                Severity::Error,
            ));
        }
        let new = Declared { policy, spec, place: object.place() };
        let advice = super::advice::on(&new, &self.valid);
        self.findings.extend(advice.into_iter().map(|it| locate(object, it, Severity::Warning)));
        self.valid.push(new);
    }
}

/// Follows a fault's path as far as the file has it, and the CRD's schema beside it for a suggestion.
fn locate(object: Part, Fault { path, cause }: Fault, severity: Severity) -> Finding {
    let (mut part, mut key, mut rest) = (object, "", &*path);
    let (mut schema, mut parent) = (&*SCHEMA, &Value::Null);
    loop {
        rest = rest.trim_start_matches(['.', '[', ']']);
        let leads = |step: &str| {
            !rest.is_empty()
                && rest.strip_prefix(step).is_some_and(|it| it.is_empty() || it.starts_with(['.', '[', ']']))
        };
        // A label's key may have dots of its own.
        if let Some(entry) = part.entries().filter(|(key, _)| leads(key)).max_by_key(|(key, _)| key.len()) {
            (key, part) = entry;
            (parent, schema, rest) = (schema, &schema["properties"][key], &rest[key.len()..]);
        } else if let Some((item, i)) = part.items().zip(0..).find(|(_, i)| leads(&i.to_string())) {
            (part, schema, rest) = (item, &schema["items"], &rest[format!("{i}").len()..]);
        } else {
            break;
        }
    }
    let (place, hint) = if cause == UNKNOWN_FIELD {
        let known =
            parent["properties"].as_object().into_iter().flat_map(|all| all.keys().map(String::as_str));
        let is_misplaced = SCHEMA["properties"]["spec"]["properties"].get(key).is_some();
        (
            part.key_place(),
            if is_misplaced { ". It belongs directly under spec".into() } else { suggestion(key, known) },
        )
    } else if let (Some(text), Some(allowed)) = (part.text(), schema["enum"].as_array())
        && part.json().is_string()
    {
        (part.place(), suggestion(text, allowed.iter().filter_map(Value::as_str)))
    } else if let Some(text) =
        part.text().filter(|_| cause.starts_with("invalid type") && !part.json().is_string())
        && (cause.ends_with("a string") || schema["type"] == "string")
    {
        (part.place(), format!(". Put it in quotes: \"{text}\""))
    } else {
        (part.place(), String::new())
    };
    Finding { place, severity, field: path, message: cause + &hint }
}
