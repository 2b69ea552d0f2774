//! The command line: a file for each command.

mod connection;
mod crd;
mod run;

use std::{io::Write, process::ExitCode};

use clap::{Parser, Subcommand};

/// Keeps a Kubernetes node group's taints and labels on its nodes
#[derive(Parser)]
#[command(name = "taintkeeper", version, max_term_width = 110, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    connection: connection::Args,
}

const EXAMPLES: &str = "\
Examples:
  taintkeeper crd | kubectl apply --server-side -f -
  taintkeeper run --context staging

Exit status: 0 fine, 2 could not do it.";

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Crd(crd::Args),
}

/// Runs the `taintkeeper` command with this process's arguments.
pub fn main() -> ExitCode {
    let Cli { command, connection } = Cli::parse();
    let result = match command {
        Command::Run(args) => args.run(&connection),
        Command::Crd(args) => args.run(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has seen enough, as `head` does.
        Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn is_closed_pipe(error: &std::io::Error) -> bool {
    error.kind() == std::io::ErrorKind::BrokenPipe
}
