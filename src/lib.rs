//! Keeps a Kubernetes node group's taints and labels on its nodes.
//!
//! The product's interfaces are its CRD and its command line. This library exports only [`main`].

mod admission;
mod cli;
mod controller;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod plan;
mod pods;
mod policy;
mod telemetry;
mod wire;

pub use cli::main;
