//! The items in the value of a flag such as `--node-labels`.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::shell::compile;

/// What only a shell or a template could resolve. It may hold spaces, commas and quotes. Brackets nest only once, so
/// that one which is never closed does not have the rest of the line searched again and again.
pub const COMPUTED: &str = r#"["']?\$\((?:[^()]|\([^()]*\))*\)["']?|["']?\$\{(?:[^{}]|\{[^{}]*\})*\}["']?|["']?\$\w+["']?|`[^`]*`|\{\{[^{}]*\}\}"#;

static ITEM: LazyLock<Regex> = LazyLock::new(|| compile(&format!("(?:{COMPUTED}|[^,])+")));

/// The items of a flag's value, without their quotes.
pub fn items(value: &str) -> Vec<String> {
    let items = ITEM.find_iter(value).map(|item| item.as_str().trim().replace(['"', '\'', '\\'], ""));
    items.filter(|item| !item.is_empty()).take_while(|item| !item.starts_with("--")).collect()
}

/// Whether no shell or template has yet to fill it in.
pub fn is_literal(text: &str) -> bool {
    !text.contains(['$', '`', '{', '%'])
}
