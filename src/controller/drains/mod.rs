//! The leader's side of `rollout`: it reads pods, and runs a task for each node whose turn it is. Start reading at [`node`].

mod node;
mod notes;
mod run;
mod state;
mod survey;

pub use run::run;
pub use state::Drains;
