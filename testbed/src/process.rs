//! Child processes and folders that cannot outlive their owner.
//!
//! `Drop` covers a return and a panic. For Ctrl-C and `kill -9`, each has a small shell that waits on a pipe from
//! this process, and cleans up if the pipe closes without a word.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, File},
    io::Write,
    net::TcpListener,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Mutex,
};

use crate::eventually;

struct Undertaker(Child);

impl Undertaker {
    fn hire(cleanup: &str, argument: impl AsRef<OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read -r _ || {{ {cleanup}; }}"), "undertaker"]).arg(argument);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Self(shell.spawn().expect("sh starts"))
    }
}

impl Drop for Undertaker {
    fn drop(&mut self) {
        if let Some(mut pipe) = self.0.stdin.take() {
            let _ = pipe.write_all(b"\n");
        }
        let _ = self.0.wait();
    }
}

/// A temporary folder.
pub struct Scratch {
    folder: tempfile::TempDir,
    _undertaker: Undertaker,
}

impl Default for Scratch {
    fn default() -> Self {
        let folder = tempfile::Builder::new().prefix("taintkeeper-").tempdir().expect("a temporary folder");
        Self { _undertaker: Undertaker::hire(r#"sleep 1; rm -rf "$1""#, folder.path()), folder }
    }
}

impl Scratch {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.join(name), content).expect("a temporary file");
        self.join(name)
    }
}

/// A command that sees no kubeconfig, in-cluster variable or proxy setting of ours.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).stdin(Stdio::null());
    command
}

pub struct Process {
    child: Child,
    log: PathBuf,
    /// Dismissed before the child is reaped, after which its id could be someone else's.
    undertaker: Option<Undertaker>,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::options().create(true).append(true).open(&log).expect("a log file");
        command.stdout(file.try_clone().expect("a log file")).stderr(file).process_group(0);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self { undertaker: Some(Undertaker::hire(r#"kill -9 "$1""#, child.id().to_string())), child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn cpu_seconds(&self) -> f64 {
        cpu_seconds(self.id())
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The last lines of the log.
    pub fn tail(&self) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(30)..].join("\n")
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("the child can be polled");
        self.undertaker.take_if(|_| status.is_some());
        status
    }

    pub fn assert_running(&mut self) {
        assert_eq!(self.status(), None, "a process has ended:\n{}", self.tail());
    }

    /// Sends a signal such as `TERM`, and waits for the process to end.
    pub async fn stop(&mut self, signal: &str) -> ExitStatus {
        self.assert_running();
        send_signal(signal, &[self.id()]);
        eventually("the process to end", async || self.status(), Option::is_some).await.unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.undertaker = None;
        let _ = self.child.wait();
    }
}

/// A loopback port that is free now, and that this process has not handed out before.
///
/// It is below the range that the kernel gives to outgoing connections, which could take it before it is bound.
pub fn free_port() -> u16 {
    static TAKEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let random =
        || 10_000 + (std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0) % 20_000) as u16;
    let is_free =
        |port: &u16| TAKEN.lock().unwrap().insert(*port) && TcpListener::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(random).take(1000).find(is_free).expect("a free port")
}

/// A process's CPU time, over the threads that are still running. No program here ends a busy one.
pub fn cpu_seconds(process: u32) -> f64 {
    let nanoseconds = |thread: std::io::Result<std::fs::DirEntry>| {
        std::fs::read_to_string(thread.ok()?.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<f64>()
            .ok()
    };
    std::fs::read_dir(format!("/proc/{process}/task")).unwrap().filter_map(nanoseconds).sum::<f64>() / 1e9
}

/// The peak resident set of a process that is still running, which includes the program's own code.
pub fn peak_mib(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<f64>().ok()? / 1024.0)
}

/// The processes must be children that have not been waited for, so that their ids are no one else's.
pub fn send_signal(signal: &str, processes: &[u32]) {
    let mut kill = Command::new("sh");
    kill.args(["-c", r#"kill -s "$0" "$@""#, signal]).args(processes.iter().map(u32::to_string));
    assert!(kill.status().expect("sh starts").success());
}
