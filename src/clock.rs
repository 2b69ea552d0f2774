//! The time of day, as the controller reads it.

use jiff::Timestamp;

#[cfg(not(test))]
pub fn now() -> Timestamp {
    Timestamp::now()
}

/// In a simulation it follows the paused clock.
#[cfg(test)]
pub fn now() -> Timestamp {
    testbed::clock::now()
}
