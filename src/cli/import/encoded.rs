//! User data in base64.

use base64::{Engine, prelude::BASE64_STANDARD};

/// The text that this is the base64 of, as launch templates hold it.
pub fn decoded(text: &str) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()?;
    String::from_utf8(bytes).ok().filter(|text| !text.is_empty())
}
