//! When a `NoExecute` taint may go on a running node.
//!
//! A plan that would set one has a [`Gate`], and obeys the [`Step`] that it is given for it. Steps depend on the
//! whole cluster, so they are worked out here, from all nodes' gates and from what is seen of their pods.
//!
//! ```text
//! plan ── gates ──▶ hold (no rollout), drain ── steps ──▶ plan
//!                      │   ▲          │  ▲
//!                      census         visit
//! ```

mod gate;

use super::{Name, pods::NoExecuteTaint};
use crate::policy::Strategy;

/// The `NoExecute` taints that one policy has yet to put on one node.
#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    pub policy: Name,
    pub strategy: Option<Strategy>,
    pub taints: Vec<NoExecuteTaint>,
    /// Every one of them was on the node before, and someone took it off or changed it.
    pub repair: bool,
    /// The record says that the node is draining for this policy.
    pub closed: bool,
    pub paused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Not known yet. The node's other changes wait for it too, so that all are one write.
    Undecided,
    /// Leave the taint off.
    Hold,
    /// Steer new pods away with the `PreferNoSchedule` twin.
    Wait,
    /// Also keep them off with the `NoSchedule` twin.
    Close,
    Go,
}
