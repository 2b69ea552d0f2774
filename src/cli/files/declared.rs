//! A policy from a file.

use super::yaml::Place;
use crate::{plan::Policy, policy::Spec};

pub struct Declared {
    pub policy: Policy,
    pub spec: Spec,
    pub place: Place,
}
