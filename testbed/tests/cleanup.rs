//! However a test ends, its control plane ends with it.

use std::path::Path;

use testbed::{Cluster, Options, Process, Scratch, eventually};

const NAME: &str = "nothing_is_left_after_a_panic_an_interrupt_or_a_kill";

/// The processes that work in `folder`, as each of a cluster's does in its scratch folder.
fn processes_in(folder: &str) -> usize {
    let cwd =
        |entry: std::io::Result<std::fs::DirEntry>| std::fs::read_link(entry.ok()?.path().join("cwd")).ok();
    std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(cwd)
        .filter(|cwd| cwd.to_string_lossy().starts_with(folder))
        .count()
}

#[tokio::test]
async fn nothing_is_left_after_a_panic_an_interrupt_or_a_kill() {
    // The test runs itself as the victim.
    if let Ok(ending) = std::env::var("CLEANUP_TEST_ENDING") {
        let cluster = Cluster::start_with(Options { workloads: ending == "INT", ..Options::default() }).await;
        println!("\nfolder={}", cluster.scratch.path().display());
        assert_ne!(ending, "panic");
        std::future::pending::<()>().await;
    }

    let scratch = Scratch::default();
    for (ending, processes) in [("panic", None), ("INT", Some(4)), ("KILL", Some(2))] {
        // A shell's background job ignores SIGINT, and the victim would inherit that.
        let mut command = std::process::Command::new("env");
        command.arg("--default-signal=INT").arg(std::env::current_exe().unwrap());
        command.args([NAME, "--nocapture"]).env("CLEANUP_TEST_ENDING", ending);
        let mut victim = Process::spawn(&mut command, scratch.join(ending));
        // The first run may have programs to fetch.
        let patience = std::time::Duration::from_secs(600);
        let started = async || (victim.status(), victim.log());
        let (_, log) = testbed::eventually_within(patience, "a cluster", started, |(status, log)| {
            status.is_some() || log.contains("folder=")
        })
        .await;
        let folder = log.lines().find_map(|line| line.strip_prefix("folder=")).expect(&log);
        if let Some(processes) = processes {
            assert_eq!(processes_in(folder), processes);
            victim.stop(ending).await;
        }
        let left = async || (processes_in(folder), Path::new(folder).exists());
        eventually(&format!("nothing to be left after {ending}"), left, |left| *left == (0, false)).await;
    }
}
