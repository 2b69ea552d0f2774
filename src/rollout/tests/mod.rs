//! The rollouts' machine, driven by a small model of a cluster and its controller.

mod drain;
mod hold;
mod model;
mod world;
