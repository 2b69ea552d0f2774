//! The record: what taintkeeper did to a node, kept in one annotation on it.
//!
//! ```text
//! v4
//! taint dedicated=app:NoSchedule by app
//! startup example.com/agent-not-ready:NoSchedule by agent
//! label tier=web by app,web(retain) was "db"
//! label team=shop by app adopted
//! annotation example.com/owner="team a" by app
//! lifted spot:NoSchedule by app
//! twin gpu:PreferNoSchedule by gpu
//! draining by gpu
//! first closed at 2030-01-01T12:00:00Z
//! lost pods at 2030-01-01T12:00:00Z by gpu
//! ```
//!
//! It is plain lines so that CEL can append to it at admission. CEL cannot look for an earlier line about the same
//! entry, so the last one counts. A new kind of line or word needs a new version: an older release must leave
//! such a node alone, not take its record for a damaged one. Each version only adds lines to the one before.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
};

use jiff::Timestamp;

use super::{Desired, Entry, Kind, Name, Startup, entry::quote};
use crate::policy::{Effect, grammar};

/// The chart's admission policy and kubelet guard have the same number.
const VERSION: u64 = 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub claims: BTreeMap<Entry, Claim>,
    /// The taints that `pause --lift` took off although they were there before taintkeeper, with the values first found.
    pub lifted: BTreeMap<Entry, Line>,
    /// The taints that a drain put on until the `NoExecute` one can be: its `PreferNoSchedule` twin, and the seal.
    pub twins: BTreeMap<Entry, Line>,
    /// The policies for whose `Drain` the node is closed. A twin cannot tell, since it may be someone else's.
    pub draining: BTreeSet<Name>,
    /// When a drain that is not over first closed the node. `waitForJobs` counts from then.
    pub first_closed: Option<Timestamp>,
    /// When the node last lost pods to a policy without a `rollout`, and to which. The hold counts it for a while.
    pub lost_pods: Option<(Timestamp, Name)>,
}

impl Record {
    /// Every policy that has something on the node, some more than once.
    pub fn policies(&self) -> impl Iterator<Item = &Name> {
        let holders = self.claims.values().flat_map(|claim| claim.holders.keys());
        let lines = self.twins.values().chain(self.lifted.values());
        holders.chain(lines.map(|line| &line.policy)).chain(&self.draining)
    }
}

/// A taint's value, and the one policy that the line is about.
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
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
        Some(1..=VERSION) => lines.try_fold(Record::default(), |record, (text, line)| {
            add_line(record, text).ok_or(Unreadable::Damaged { line })
        }),
        Some(version) if version > VERSION => Err(Unreadable::Newer { version }),
        _ => Err(Unreadable::Damaged { line }),
    }
}

/// The annotation's text. An empty record has none.
pub fn format(record: &Record) -> Option<String> {
    if *record == Record::default() {
        return None;
    }
    let mut text = format!("v{VERSION}");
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
    for (word, lines) in [("lifted", &record.lifted), ("twin", &record.twins)] {
        for (entry, line) in lines {
            let _ = write!(text, "\n{word} {} by {}", entry.spell(&line.value), line.policy);
        }
    }
    for policy in &record.draining {
        let _ = write!(text, "\ndraining by {policy}");
    }
    if let Some(at) = record.first_closed {
        let _ = write!(text, "\nfirst closed at {at}");
    }
    if let Some((at, policy)) = &record.lost_pods {
        let _ = write!(text, "\nlost pods at {at} by {policy}");
    }
    Some(text)
}

fn add_line(mut record: Record, line: &str) -> Option<Record> {
    match line.split_once(' ')? {
        ("draining", rest) => drop(record.draining.insert(parse_holder(rest.strip_prefix("by ")?)?.0)),
        ("first", rest) => record.first_closed = Some(rest.strip_prefix("closed at ")?.parse().ok()?),
        ("lost", rest) => {
            let (at, policy) = rest.strip_prefix("pods at ")?.split_once(" by ")?;
            record.lost_pods = Some((at.parse().ok()?, parse_holder(policy)?.0));
        }
        ("lifted", rest) => record.lifted.extend([parse_line(rest)?]),
        ("twin", rest) => record.twins.extend([parse_line(rest).filter(|(entry, _)| !entry.evicts())?]),
        (word, rest) => record.claims.extend([parse_claim(word, rest)?]),
    }
    Some(record)
}

fn parse_line(rest: &str) -> Option<(Entry, Line)> {
    let (entry, Claim { value, holders, .. }) = parse_claim("taint", rest)?;
    Some((entry, Line { value, policy: holders.into_keys().next()? }))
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
