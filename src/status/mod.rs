//! A policy's status, worked out from its nodes' plans. Like `plan`, this has no client, clock or logging.

mod conditions;
mod counts;
mod hold;
mod messages;
#[cfg(test)]
mod tests;

pub use conditions::{RolloutStatus, StatusBuilder};
pub use counts::{NodeHealth, PolicyCounts};
pub use hold::describe_hold;
pub use messages::{REPLACING_TAINTS, awaited, awaited_on, count, describe, describe_pause_of_all, findings};
