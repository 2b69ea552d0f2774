//! As much of a shell script's shape as tells whether a flag in it always counts. Templates' branches count too.

use std::{collections::BTreeSet, sync::LazyLock};

use regex_lite::Regex;

/// Each one has its command split again, so a line that is full of them must not take for ever.
const MAX_QUOTED_HASHES: usize = 8;

/// A line with those that continue it, and without its comment.
pub struct Command {
    pub line: usize,
    pub text: String,
    /// How many branches are open at its start, and from each position on at which that changes.
    depths: Vec<(usize, usize)>,
}

impl Command {
    pub fn is_conditional_at(&self, position: usize) -> bool {
        let passed = self.depths.partition_point(|(from, _)| *from <= position);
        self.depths[..passed].last().is_some_and(|(_, depth)| *depth > 0)
    }
}

pub fn commands(script: &str) -> Vec<Command> {
    let (mut commands, mut text, mut first, mut depth) = (Vec::new(), String::new(), 0, 0);
    for (line, number) in script.lines().chain([""]).zip(1..) {
        first = if text.is_empty() { number } else { first };
        let code = without_comment(&text, line);
        if let Some(continued) = code.trim_end().strip_suffix('\\') {
            text += continued;
            continue;
        }
        text += code;
        let depths = follow_branches(&text, &mut depth);
        commands.push(Command { line: first, text: std::mem::take(&mut text), depths });
    }
    commands
}

/// `before` is the part of the command that earlier lines have. A `#` in quotes begins no comment.
fn without_comment<'a>(before: &str, line: &'a str) -> &'a str {
    if line.trim_start().starts_with('#') {
        return "";
    }
    let mut cuts = line.match_indices(" #").take(MAX_QUOTED_HASHES).map(|(at, _)| &line[..at]);
    cuts.find(|code| shlex::split(&format!("{before}{code}")).is_some()).unwrap_or(line)
}

fn follow_branches(command: &str, depth: &mut usize) -> Vec<(usize, usize)> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        compile(
            r"(?:^|;)\s*(then|case|elif|fi|esac)\b|(?:%\{|\{\{|\{%)[-~]?\s*(if|endif|end)\b|\]\s*(&&|\|\|)",
        )
    });
    // What follows `[ test ] &&` is a branch that ends with the line.
    let (mut depths, mut after_test) = (vec![(0, *depth)], 0);
    for word in WORD.captures_iter(command).filter_map(|found| found.iter().skip(1).flatten().next()) {
        match word.as_str() {
            "then" | "case" | "if" => *depth += 1,
            "&&" | "||" => after_test = 1,
            _ => *depth = depth.saturating_sub(1),
        }
        depths.push((word.end(), *depth + after_test));
    }
    depths
}

/// The variables to which the script gives a value.
pub fn assigned(script: &str) -> BTreeSet<&str> {
    static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| compile(r"(?:^|\s)(\w+)\+?="));
    ASSIGNMENT.captures_iter(script).filter_map(|found| Some(found.get(1)?.as_str())).collect()
}

pub fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a constant pattern compiles")
}
