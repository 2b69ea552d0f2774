//! Running a command to its end.

use std::{
    fmt,
    io::Write,
    process::{Command, Stdio},
};

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Outcome {
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // It need not read all of its input.
        let _ = child.stdin.take().unwrap().write_all(input);
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            out: text(&output.stdout),
            err: text(&output.stderr),
        }
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error} in:\n{self}"))
    }

    /// Standard output if it succeeded, or else standard error.
    pub fn result(self) -> Result<String, String> {
        if self.code == 0 { Ok(self.out) } else { Err(self.err) }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.err.lines().try_for_each(|line| writeln!(f, "2> {line}"))?;
        writeln!(f, "{}(exit {})", self.out, self.code)
    }
}
