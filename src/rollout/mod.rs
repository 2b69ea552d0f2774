//! How `NoExecute` taints reach running nodes. These are the decisions: like `plan`, this has no client, clock or logging.
//! `controller/drains` does the reading and the evicting, and the commands call the same functions.
//!
//! | Question | Answer |
//! |---|---|
//! | Has the node pods to lose? | [`found`] |
//! | Did someone mean this many nodes? | [`hold`] |
//! | What phase is each request in? | [`table`], which has a [`row`] for each node |
//! | Whose pods are to be read next? | [`reads`] |
//! | Whose turn is it? | [`turns`], by each node's [`health`] |
//! | Does a pod keep the drain from its node? | [`obstacle`] and [`stranding`] |
//! | Which pods may go now? | [`pace`], from each [`workload`] and [`budget`] |

mod budget;
mod found;
mod health;
mod hold;
mod obstacle;
mod pace;
mod preview;
mod reads;
mod report;
mod row;
mod stranding;
mod table;
#[cfg(test)]
mod tests;
mod turns;
mod workload;

pub use budget::Budget;
pub use found::Findings;
pub use health::Health;
pub use hold::{HoldSettings, NodeFacts, Tally};
pub use obstacle::Obstacle;
pub use pace::{Choice, Pace};
pub use reads::{FEW_NODES, Read, Scope, Unread};
pub use report::{HoldCause, HoldReport, RolloutStatus};
pub use row::{Ending, Order};
pub use stranding::Replacement;
pub use table::Table;
pub use turns::{Closes, Turn};
pub use workload::{Headcount, Standing, Workload};
