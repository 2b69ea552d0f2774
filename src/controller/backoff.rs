//! When to leave a node alone for a while: after a patch until the watch shows it, after failed writes, and when a
//! rival keeps undoing ours.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    backoff,
    k8s::{nodes::PatchError, objects::Node, refusals::Refusal},
    plan::{Entry, Name, Plan},
    policy::Reason,
};

/// How often the same write is repeated at once. People retry a hand edit a few times before they look it up.
const FREE_REPEATS: u32 = 4;
/// A node has stopped flapping once nothing had to be repeated for this long.
const CALM: Duration = Duration::from_secs(60);
/// This many writes may go unanswered before status tells of it, since most such faults pass.
const QUIET_FAILURES: u32 = 2;
/// Only one retry in this many searches a node's refused entries afresh, since that can take dozens of dry runs.
const RETRIES_PER_SEARCH: u32 = 5;

/// What a write does, to tell when it is done again.
pub struct Fingerprint(Vec<u64>);

impl Fingerprint {
    pub fn of(plan: &Plan) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        if plan.changes.is_empty() {
            return Self(vec![hasher.hash_one(&plan.record)]);
        }
        Self(plan.changes.iter().map(|change| hasher.hash_one((&change.entry, &change.after))).collect())
    }
}

/// Why a node cannot be kept in sync.
#[derive(Clone, Debug, PartialEq)]
pub struct WriteProblem {
    pub reason: Reason,
    pub message: String,
}

/// The back-off of each node that was written to lately.
#[derive(Default)]
pub struct WriteBackoffs {
    nodes: Mutex<BTreeMap<Name, Box<WriteBackoff>>>,
    /// The joining nodes whose write got no answer.
    joining: Mutex<BTreeSet<Name>>,
}

#[derive(Default)]
struct WriteBackoff {
    /// The `resourceVersion` that the last patch named. Another patch of that version could only conflict.
    patched_version: Option<Box<str>>,
    failing: Option<Box<Failing>>,
    recent: Option<RecentWrites>,
    /// Its back-off has been cut short once. If it then failed again, the fault is its own.
    was_woken: bool,
}

struct Failing {
    failures: u32,
    retry_at: Instant,
    problem: Option<WriteProblem>,
    /// The parts that alone wait for `retry_at`. With none, the whole node waits.
    refusals: Vec<Refusal>,
}

struct RecentWrites {
    /// The parts of their fingerprints.
    changes: Vec<u64>,
    repeats: u32,
    next_repeat: Instant,
    rival: Option<Box<str>>,
}

impl WriteBackoffs {
    pub fn is_failing(&self, node: &str) -> bool {
        self.read(node, |backoff| backoff.failing.as_ref().map(|it| it.failures > 0)).unwrap_or_default()
    }

    /// The node's problem, as far as it is this policy's.
    pub fn problem(&self, node: &str, policy: &str) -> Option<WriteProblem> {
        self.read(node, |backoff| backoff.problem(|refusal| refusal.policies.contains(policy)))
    }

    pub fn wait_after_failure(&self, node: &str) -> Option<Duration> {
        self.read(node, |backoff| {
            time_until(backoff.failing.as_ref().filter(|it| it.refusals.is_empty())?.retry_at)
        })
    }

    pub fn wait_for_refused(&self, node: &str) -> Duration {
        self.read(node, |backoff| time_until(backoff.failing.as_ref()?.retry_at)).unwrap_or_default()
    }

    /// The entries to leave out of the node's writes, until it is time to try them again.
    pub fn refused_entries(&self, node: &str) -> BTreeSet<Entry> {
        let entries = |backoff: &WriteBackoff| {
            let failing = backoff.failing.as_ref().filter(|failing| Instant::now() < failing.retry_at)?;
            Some(failing.refusals.iter().flat_map(|refusal| refusal.entries.clone()).collect())
        };
        self.read(node, entries).unwrap_or_default()
    }

    /// What the last search found, unless it is time for another.
    pub fn recent_refusals(&self, node: &str) -> Vec<Refusal> {
        let recent = |backoff: &WriteBackoff| {
            let failing =
                backoff.failing.as_ref().filter(|it| !it.failures.is_multiple_of(RETRIES_PER_SEARCH))?;
            Some(failing.refusals.clone())
        };
        self.read(node, recent).unwrap_or_default()
    }

    pub fn wait_before_repeat(&self, node: &str, write: &Fingerprint) -> Option<Duration> {
        self.read(node, |backoff| time_until(backoff.repeated_by(write)?.next_repeat))
    }

    /// Whether this write would make the node count as flapping, so that its rival is worth looking up.
    pub fn would_flap(&self, node: &str, write: &Fingerprint) -> bool {
        self.read(node, |backoff| Some(backoff.repeated_by(write)?.repeats)) >= Some(FREE_REPEATS)
    }

    pub fn is_already_patched(&self, node: &Node) -> bool {
        self.read(&node.node.name, |backoff| Some(backoff.patched_version.as_deref()? == node.version()))
            == Some(true)
    }

    /// Call it before the patch is sent, since the newer version may arrive before the answer does.
    pub fn note_patch_of(&self, node: &Node) {
        self.nodes.lock().entry(node.node.name.clone()).or_default().patched_version =
            Some(node.version().into());
    }

    /// Returns whether the node was waiting for a newer version, and now has one.
    pub fn saw_newer_version(&self, node: &Node) -> bool {
        let mut backoffs = self.nodes.lock();
        let Some(backoff) = backoffs.get_mut(&node.node.name) else { return false };
        backoff.patched_version.take_if(|used| **used != *node.version()).is_some()
    }

    /// Notes a write that was applied, but for the entries `left_out`. Returns the node's problem, if that is new.
    pub fn succeeded(
        &self,
        node: &Name,
        write: Fingerprint,
        rival: Option<String>,
        left_out: &BTreeSet<Entry>,
    ) -> Option<WriteProblem> {
        self.change(node, |backoff| {
            let is_repeat = backoff.repeated_by(&write).is_some();
            let now = Instant::now();
            let recent = backoff.recent.take().filter(RecentWrites::is_current);
            let mut recent = recent.unwrap_or(RecentWrites {
                changes: Vec::new(),
                repeats: 0,
                next_repeat: now,
                rival: None,
            });
            recent.add(write, is_repeat, rival, now);
            backoff.recent = Some(recent);
            if left_out.is_empty() {
                backoff.failing = None;
            }
        })
    }

    /// Notes the parts for which a write was refused, although it lacked the entries `left_out`. Returns the node's
    /// problem, if that is new.
    pub fn refused(
        &self,
        node: &Name,
        mut refusals: Vec<Refusal>,
        left_out: &BTreeSet<Entry>,
    ) -> Option<WriteProblem> {
        self.change(node, |backoff| {
            let old = backoff.failing.take();
            let failures = old.as_ref().map_or(0, |old| old.failures).saturating_add(1);
            refusals.extend(
                old.into_iter().flat_map(|old| old.refusals).filter(|it| it.entries.is_subset(left_out)),
            );
            // In a fixed order, the same refusals make the same message, which is then logged once.
            refusals.sort_by(|a, b| a.entries.cmp(&b.entries));
            let retry_at = Instant::now() + wait_after(failures);
            backoff.failing = Some(Box::new(Failing { failures, retry_at, problem: None, refusals }));
            backoff.patched_version = None;
        })
    }

    /// Notes a write that was refused or got no answer. Returns how long to wait, and the node's problem if that is new.
    pub fn failed(
        &self,
        node: &Name,
        error: &PatchError,
        is_joining: bool,
    ) -> (Duration, Option<WriteProblem>) {
        if is_joining && matches!(error, PatchError::Failed(_)) {
            self.joining.lock().insert(node.clone());
        }
        let mut wait = Duration::ZERO;
        let problem = self.change(node, |backoff| {
            let old = backoff.failing.take();
            let failures = old.as_ref().map_or(0, |old| old.failures).saturating_add(1);
            let message = format!("the write is retried with back-off, after: {error}");
            let problem = match error {
                PatchError::Refused(_) => Some(WriteProblem { reason: Reason::Refused, message }),
                _ if failures > QUIET_FAILURES => Some(WriteProblem { reason: Reason::WriteFailed, message }),
                _ => old.and_then(|old| old.problem),
            };
            wait = wait_after(failures);
            backoff.failing = Some(Box::new(Failing {
                failures,
                retry_at: Instant::now() + wait,
                problem,
                refusals: Vec::new(),
            }));
            backoff.patched_version = None;
        });
        (wait, problem)
    }

    /// A write has succeeded, so an outage may be over. Pods can land on a joining node, so it must not sit out its
    /// back-off while others are written. Returns those to try again now.
    pub fn wake_joining_nodes(&self) -> Vec<Name> {
        let (joining, mut backoffs) = (std::mem::take(&mut *self.joining.lock()), self.nodes.lock());
        let wake = |node: &Name| {
            let Some(backoff) = backoffs.get_mut(node).filter(|backoff| !backoff.was_woken) else {
                return false;
            };
            backoff.was_woken = true;
            backoff.failing.as_mut().map(|failing| failing.retry_at = Instant::now()).is_some()
        };
        joining.into_iter().filter(wake).collect()
    }

    /// The node needs no write, whoever saw to that.
    pub fn settled(&self, node: &str) {
        if let Some(backoff) = self.nodes.lock().get_mut(node) {
            backoff.failing = None;
        }
    }

    /// The node is to get something else now. What failed before may not, and a repeat is no sign of a rival.
    pub fn start_over(&self, node: &str) {
        if let Some(backoff) = self.nodes.lock().get_mut(node) {
            backoff.recent = None;
            if let Some(failing) = &mut backoff.failing {
                failing.failures = 0;
                failing.retry_at = Instant::now();
            }
        }
    }

    pub fn forget(&self, node: &str) {
        self.nodes.lock().remove(node);
    }

    /// Drops the nodes of which there is nothing left to remember.
    pub fn prune(&self) {
        self.nodes.lock().retain(|_, backoff| {
            backoff.recent.take_if(|recent| !recent.is_current());
            backoff.patched_version.is_some() || backoff.failing.is_some() || backoff.recent.is_some()
        });
    }

    fn read<T>(&self, node: &str, read: impl FnOnce(&WriteBackoff) -> Option<T>) -> Option<T> {
        read(self.nodes.lock().get(node)?)
    }

    /// Returns the node's problem, if the change has made it another.
    fn change(&self, node: &Name, change: impl FnOnce(&mut WriteBackoff)) -> Option<WriteProblem> {
        let mut backoffs = self.nodes.lock();
        let backoff = backoffs.entry(node.clone()).or_default();
        let before = backoff.problem(|_| true);
        change(backoff);
        backoff.problem(|_| true).filter(|after| Some(after) != before.as_ref())
    }
}

impl WriteBackoff {
    /// Of refusals, only those count that `is_meant` picks.
    fn problem(&self, is_meant: impl Fn(&Refusal) -> bool) -> Option<WriteProblem> {
        let refusals = self.failing.iter().flat_map(|failing| &failing.refusals).filter(|it| is_meant(it));
        let messages: Vec<&str> = refusals.map(|refusal| &*refusal.message).collect();
        if !messages.is_empty() {
            let message = format!(
                "edit the policy, or change what refuses this, which is retried: {}",
                messages.join("; ")
            );
            return Some(WriteProblem { reason: Reason::Refused, message });
        }
        if let Some(problem) = self.failing.as_ref().and_then(|failing| failing.problem.clone()) {
            return Some(problem);
        }
        let flapping =
            self.recent.as_ref().filter(|recent| recent.is_current() && recent.repeats > FREE_REPEATS)?;
        let rival = flapping.rival.as_deref().unwrap_or("another writer");
        let message = format!(
            "{rival} keeps undoing taintkeeper's writes, so repairs are slowed; stop it, or pause the node"
        );
        Some(WriteProblem { reason: Reason::Contested, message })
    }

    /// The recent writes, if this one does nothing that they did not.
    fn repeated_by(&self, write: &Fingerprint) -> Option<&RecentWrites> {
        let recent = self.recent.as_ref().filter(|recent| recent.is_current())?;
        write.0.iter().all(|change| recent.changes.contains(change)).then_some(recent)
    }
}

impl RecentWrites {
    fn is_current(&self) -> bool {
        Instant::now() < self.next_repeat + CALM
    }

    fn add(&mut self, write: Fingerprint, is_repeat: bool, rival: Option<String>, now: Instant) {
        self.changes.extend(write.0);
        self.changes.sort_unstable();
        self.changes.dedup();
        self.repeats += u32::from(is_repeat);
        if let Some(rival) = rival {
            self.rival = Some(rival.into());
        }
        self.next_repeat = match self.repeats.saturating_sub(FREE_REPEATS) {
            0 => now,
            excess => now + backoff::exponential(excess, Duration::from_secs(1), Duration::from_secs(300)),
        };
    }
}

fn wait_after(failures: u32) -> Duration {
    backoff::exponential(failures, Duration::from_millis(500), Duration::from_secs(120))
}

fn time_until(at: Instant) -> Option<Duration> {
    at.checked_duration_since(Instant::now()).filter(|wait| !wait.is_zero())
}
