//! Running a test where the only network is its own loopback. It needs root.

use std::{env, process::Command};

use crate::command;

const INSIDE: &str = "TESTBED_INSIDE_NAMESPACES";

/// Runs `fetch` while there is still a network, and then this program again in namespaces of its own, where it runs
/// `story`. With a process namespace among them, all that the story started ends when it does.
pub fn in_namespaces(fetch: impl FnOnce(), story: impl Future<Output = ()>) {
    if env::var_os(INSIDE).is_some() {
        assert!(
            command("ip")
                .args(["link", "set", "lo", "up"])
                .status()
                .expect("iproute2 is installed")
                .success()
        );
        return tokio::runtime::Runtime::new().unwrap().block_on(story);
    }
    fetch();
    let mut inside = Command::new("unshare");
    inside.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    let status = inside.arg(env::current_exe().unwrap()).env(INSIDE, "1").status().unwrap();
    assert!(status.success(), "the test failed, or it was not run as root");
}
