//! The rollouts' machine, driven by a small model of a cluster and its controller.

mod attempts;
mod drain;
mod hold;
mod ledger;
mod model;
mod world;
