//! When a `NoExecute` taint may go on a running node.

mod attempt;
pub mod census;
pub mod drain;
pub mod hold;

pub use attempt::{DrainAttempt, DrainResult};
