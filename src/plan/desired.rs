//! What a policy asks of one entry.

use std::time::Duration;

use crate::policy::Check;

/// What a policy asks of one entry.
#[derive(Clone, Debug, PartialEq)]
pub enum Desired {
    Set(String),
    Absent,
    Startup(Startup),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Startup {
    pub value: String,
    pub until: Option<Check>,
    pub settle: Duration,
    pub timeout: Option<Duration>,
    /// It is an `unless` taint, which a node is born with.
    pub is_conditional: bool,
}

impl Desired {
    /// Whether one outcome serves both. A startup taint is never rewritten, so its value is no disagreement.
    pub fn agrees(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Startup { .. }, Self::Startup { .. })) || self == other
    }

    pub fn until(&self) -> Option<&Check> {
        match self {
            Self::Startup(startup) => startup.until.as_ref(),
            _ => None,
        }
    }

    /// The label that it waits for, if it is a gate or an `unless` taint that waits for one.
    pub fn awaited_label(&self) -> Option<&str> {
        self.until()?.label.as_deref()
    }
}

/// Every text that validation lets through can be read.
pub(super) fn duration(text: &Option<String>) -> Option<Duration> {
    text.as_ref()?.parse::<jiff::SignedDuration>().ok()?.try_into().ok()
}
