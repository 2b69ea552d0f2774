//! A policy's status, worked out from its nodes' plans. Like `plan`, this has no client, clock or logging.

mod checks;
mod conditions;
mod counts;
mod hold;
mod messages;
#[cfg(test)]
mod tests;

pub use checks::{
    describe_counts, describe_outlook, describe_reading, describe_rule, describe_verdict, describe_wait,
};
pub use conditions::StatusBuilder;
pub use counts::{NodeHealth, PolicyCounts};
pub use hold::describe_hold;
pub use messages::{
    REPLACING_TAINTS, agent_kept_out, at_limit, awaited, awaited_on, count, describe, describe_pause_of_all,
    describe_unmatched_names, findings,
};
