//! `explain --verbose`

/// How much the text shows. JSON always has everything.
#[derive(Clone, Copy, PartialEq)]
pub enum Shown {
    WhatBears,
    Everything,
}
