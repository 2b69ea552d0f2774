//! When a `NoExecute` taint may go on a running node.

mod attempt;
pub mod census;
pub mod drain;
pub mod hold;

pub use attempt::{DrainAttempt, DrainResult};

/// The `NoExecute` taints that one policy has yet to put on one node.
#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    pub policy: crate::plan::Name,
    pub strategy: Option<crate::policy::Strategy>,
    pub taints: Vec<crate::plan::pods::NoExecuteTaint>,
    pub repair: bool,
    pub closed: bool,
    pub paused: bool,
}

pub fn gates(plan: &crate::plan::Plan) -> Vec<Gate> {
    let mut gates = std::collections::BTreeMap::new();
    for it in &plan.requests {
        let gate = gates.entry(&it.policy).or_insert_with(|| Gate {
            policy: it.policy.clone(),
            strategy: it.strategy,
            taints: Vec::new(),
            repair: true,
            closed: it.node_is_closed,
            paused: it.node_is_paused,
        });
        gate.taints.push(it.taint.clone());
        gate.repair &= it.is_repair;
    }
    gates.into_values().collect()
}
