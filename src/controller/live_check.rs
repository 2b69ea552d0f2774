//! For how long a live read vouches for the stores, and which nodes wait for the next.

use std::{collections::BTreeSet, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::plan::Name;

/// How long one read vouches for the store. A long batch is confirmed again when half of this has passed.
const VALID_FOR: Duration = Duration::from_secs(2);
#[derive(Default)]
pub struct LiveCheck {
    state: Mutex<State>,
    is_wanted: Notify,
}

#[derive(Default)]
struct State {
    last_agreement: Option<Agreement>,
    /// The nodes to reconcile once a read agrees.
    waiting: BTreeSet<Name>,
    is_reading: bool,
}

struct Agreement {
    /// The revision of the stores when the read began.
    revision: u64,
    ended: Instant,
}

impl LiveCheck {
    /// Whether a read that began at this revision of the stores or later has just agreed. If not, one is made, and
    /// the node is reconciled again once it agrees.
    pub fn confirms(&self, node: &Name, revision: u64) -> bool {
        let mut state = self.state.lock();
        let agreement = state.last_agreement.as_ref().filter(|agreement| agreement.revision >= revision);
        let age = agreement.map_or(Duration::MAX, |agreement| agreement.ended.elapsed());
        if age >= VALID_FOR {
            state.waiting.insert(node.clone());
        }
        if age >= VALID_FOR / 2 && !state.is_reading {
            state.is_reading = true;
            self.is_wanted.notify_one();
        }
        age < VALID_FOR
    }

    pub async fn until_wanted(&self) {
        self.is_wanted.notified().await;
    }

    pub fn note_disagreement(&self) {
        self.state.lock().last_agreement = None;
    }

    /// `revision` is that of the stores when the read began. Returns the nodes that have waited for it.
    pub fn note_agreement(&self, revision: u64) -> BTreeSet<Name> {
        let agreed =
            State { last_agreement: Some(Agreement { revision, ended: Instant::now() }), ..State::default() };
        std::mem::replace(&mut *self.state.lock(), agreed).waiting
    }
}
