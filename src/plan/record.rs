//! The record: what taintkeeper did to a node, kept in one annotation on it.
//!
//! ```text
//! v3
//! taint dedicated=app:NoSchedule by app
//! startup example.com/agent-not-ready:NoSchedule by agent
//! label tier=web by app,web(retain) was "db"
//! label team=shop by app adopted
//! annotation example.com/owner="team a" by app
//! twin gpu:NoSchedule by gpu
//! draining by gpu
//! ```
//!
//! It is plain lines so that CEL can append to it at admission. CEL cannot look for an earlier line about the same
//! entry, so the last one counts. A new kind of line or word needs a new version: an older release must leave
//! such a node alone, not take its record for a damaged one. So that a rollback loses as little as it can, a record
//! has the lowest version that can hold its lines.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
};

use super::{Desired, Entry, Kind, Name, Startup, entry::quote};
use crate::policy::{Effect, grammar};

const NEWEST_VERSION: u64 = 3;
/// Version 2 adds the taints under these prefixes. The chart's admission policy and kubelet guard have the same list.
const VERSION_2_PREFIXES: [&str; 3] =
    ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub claims: BTreeMap<Entry, Claim>,
    pub twins: BTreeMap<Entry, Twin>,
    /// The policies for whose `Drain` the node is closed. A twin cannot tell, since it may be someone else's.
    pub draining: BTreeSet<Name>,
}

impl Record {
    /// Every policy that it names, some more than once.
    pub fn policies(&self) -> impl Iterator<Item = &Name> {
        let holders = self.claims.values().flat_map(|claim| claim.holders.keys());
        holders.chain(self.twins.values().map(|twin| &twin.policy)).chain(&self.draining)
    }

    fn version(&self) -> u64 {
        if self.claims.values().any(|claim| claim.adopted) {
            return 3;
        }
        let mut taints = self.claims.keys().chain(self.twins.keys()).filter(|entry| entry.is_taint());
        let is_new = |entry: &Entry| VERSION_2_PREFIXES.iter().any(|prefix| entry.key.starts_with(prefix));
        if taints.any(is_new) { 2 } else { 1 }
    }
}

/// A taint that `Drain` put on in place of a `NoExecute` one.
#[derive(Clone, Debug, PartialEq)]
pub struct Twin {
    pub value: String,
    pub policy: Name,
}

/// That taintkeeper set an entry, or adopted it.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    /// The value that it set.
    pub value: String,
    /// The policies that hold the entry, each with whether its `deletionPolicy` is `Retain`.
    pub holders: BTreeMap<Name, bool>,
    /// The value first found, if there was one.
    pub was: Option<String>,
    /// Whether it went on as a startup taint.
    pub startup: bool,
    /// It was already right when it was claimed, so it comes off in the end, and `was` is not restored.
    pub adopted: bool,
}

impl Claim {
    /// What a policy wants if this claim is just right for it.
    pub(super) fn desired(&self) -> Desired {
        let value = self.value.clone();
        if self.startup {
            Desired::Startup(Startup { value, ..Startup::default() })
        } else {
            Desired::Set(value)
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Unreadable {
    Newer { version: u64 },
    Damaged { line: usize },
}

pub fn parse(text: &str) -> Result<Record, Unreadable> {
    let mut lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty());
    let Some((header, line)) = lines.next() else { return Ok(Record::default()) };
    match header.strip_prefix('v').and_then(|number| number.parse().ok()) {
        // In the middle of an upgrade, the older admission policy puts version 2's lines under version 1.
        Some(1..=NEWEST_VERSION) => lines.try_fold(Record::default(), |record, (text, line)| {
            add_line(record, text).ok_or(Unreadable::Damaged { line })
        }),
        Some(version) if version > NEWEST_VERSION => Err(Unreadable::Newer { version }),
        _ => Err(Unreadable::Damaged { line }),
    }
}

/// The annotation's text. An empty record has none.
pub fn format(record: &Record) -> Option<String> {
    if *record == Record::default() {
        return None;
    }
    let mut text = format!("v{}", record.version());
    for (entry, claim) in &record.claims {
        let word = if claim.startup { "startup" } else { entry.kind.noun() };
        let holder =
            |(name, retain): (&Name, &bool)| format!("{name}{}", if *retain { "(retain)" } else { "" });
        let holders: Vec<String> = claim.holders.iter().map(holder).collect();
        let _ = write!(text, "\n{word} {} by {}", entry.spell(&claim.value), holders.join(","));
        if claim.adopted {
            text += " adopted";
        }
        // The word alone says that the value is the one first found.
        if let Some(was) = claim.was.as_ref().filter(|was| !claim.adopted || **was != claim.value) {
            let _ = write!(text, " was {}", quote(was));
        }
    }
    for (entry, twin) in &record.twins {
        let _ = write!(text, "\ntwin {} by {}", entry.spell(&twin.value), twin.policy);
    }
    for policy in &record.draining {
        let _ = write!(text, "\ndraining by {policy}");
    }
    Some(text)
}

fn add_line(mut record: Record, line: &str) -> Option<Record> {
    match line.split_once(' ')? {
        ("draining", rest) => drop(record.draining.insert(parse_holder(rest.strip_prefix("by ")?)?.0)),
        ("twin", rest) => {
            let (entry, Claim { value, holders, .. }) = parse_claim("taint", rest)?;
            let policy = holders.into_keys().next().filter(|_| !entry.evicts())?;
            record.twins.insert(entry, Twin { value, policy });
        }
        (word, rest) => record.claims.extend([parse_claim(word, rest)?]),
    }
    Some(record)
}

fn parse_claim(word: &str, rest: &str) -> Option<(Entry, Claim)> {
    let (kind, key, value, rest) = match word {
        "taint" | "startup" => {
            let (taint, rest) = rest.split_once(" by ")?;
            let (pair, effect) = taint.split_once(':')?;
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            (Kind::Taint(Effect::parse(effect)?), key, value.to_owned(), rest)
        }
        "label" => {
            let (pair, rest) = rest.split_once(" by ")?;
            let (key, value) = pair.split_once('=')?;
            (Kind::Label, key, value.to_owned(), rest)
        }
        "annotation" => {
            let (key, rest) = rest.split_once('=')?;
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
            let value = strings.next()?.ok()?;
            (Kind::Annotation, key, value, rest.get(strings.byte_offset()..)?.strip_prefix(" by ")?)
        }
        _ => return None,
    };
    let (holders, was) = match rest.split_once(" was ") {
        Some((holders, was)) => (holders, Some(serde_json::from_str::<String>(was).ok()?)),
        None => (rest, None),
    };
    let (holders, adopted) =
        holders.strip_suffix(" adopted").map_or((holders, false), |holders| (holders, true));
    let was = was.or_else(|| adopted.then(|| value.clone()));
    let holders = holders.split(',').map(parse_holder).collect::<Option<_>>()?;
    let (entry, claim) =
        (Entry::new(kind, key), Claim { value, holders, was, startup: word == "startup", adopted });
    is_possible(&entry, &claim).then_some((entry, claim))
}

fn parse_holder(text: &str) -> Option<(Name, bool)> {
    let (name, retain) = text.strip_suffix("(retain)").map_or((text, false), |name| (name, true));
    (is_word(name) && name.len() <= grammar::MAX_NAME).then(|| (name.into(), retain))
}

/// Whether a policy could have led to this claim. A forged line must not get a cordon or the record itself taken
/// back, nor put a value in a patch that the API server would refuse for ever.
fn is_possible(entry: &Entry, claim: &Claim) -> bool {
    let is_value = |value: &String| value.len() <= grammar::MAX_VALUE && grammar::VALUE.allows(value);
    let values_fit = || is_value(&claim.value) && claim.was.iter().all(is_value);
    is_word(&entry.key)
        && !(claim.startup && claim.adopted)
        && !entry.key.starts_with(grammar::OWN_PREFIX)
        && match entry.kind {
            Kind::Taint(_) => values_fit() && !grammar::is_system_taint(&entry.key),
            Kind::Label => values_fit() && !grammar::SYSTEM_LABELS.contains(&&*entry.key),
            Kind::Annotation => true,
        }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_./".contains(&b))
}
