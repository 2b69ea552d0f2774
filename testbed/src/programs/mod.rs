//! Gets the programs that tests run, pinned and cached.
//!
//! They come from the folder in `TESTBED_BIN`; else from conda-forge, if micromamba is on PATH; else from each
//! project's own releases. `TESTBED_KUBERNETES` picks the Kubernetes version.

mod download;

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, bail, ensure};
pub use download::Download;

const KUBERNETES: [&str; 5] = ["1.30.3", "1.31.4", "1.32.3", "1.33.4", "1.34.3"];

/// The machine's architecture, as Go names it.
pub const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
/// What to put before a cargo command to run it in a container. docs/development.md has the same.
pub const IN_A_CONTAINER: &str = r#"docker run --rm -it --init -v "$PWD":/src -w /src -v taintkeeper-cache:/cache \
  -e CARGO_TARGET_DIR=/cache/target -e XDG_CACHE_HOME=/cache rust:1.95"#;

/// Programs that are installed together.
pub struct Package {
    /// Its folder in the cache.
    pub id: String,
    pub conda: Vec<String>,
    pub downloads: Vec<Download>,
}

/// The full Kubernetes version under test.
pub fn kubernetes_version() -> String {
    let asked = env::var("TESTBED_KUBERNETES").ok().filter(|asked| !asked.is_empty());
    let asked = asked.as_deref().unwrap_or("1.34").trim_start_matches('v');
    let pinned = KUBERNETES.into_iter().find(|version| version.rsplit_once('.').unwrap().0 == asked);
    let is_full = asked.split('.').map(|part| part.parse::<u32>().is_ok()).eq([true; 3]);
    assert!(
        pinned.is_some() || is_full,
        "set TESTBED_KUBERNETES to one of 1.30 to 1.34, or a full version, not {asked}"
    );
    pinned.unwrap_or(asked).into()
}

/// 34 for Kubernetes 1.34.3.
pub fn kubernetes_minor() -> u32 {
    kubernetes_version().split('.').nth(1).unwrap().parse().unwrap()
}

/// The path of a program, which is fetched if need be. `helm` is Helm 3, and `helm4` is Helm 4.
pub fn path(program: &str) -> PathBuf {
    if let Some(advice) = unsupported(env::consts::OS) {
        panic!("{advice}");
    }
    if let Some(folder) = env::var_os("TESTBED_BIN").filter(|folder| !folder.is_empty()) {
        let path = Path::new(&folder).join(program);
        assert!(path.is_file(), "{} does not exist; put it there, or unset TESTBED_BIN", path.display());
        return path;
    }
    let has_micromamba = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|dir| dir.join("micromamba").is_file());
    let bin = package(program).install(&cache(), has_micromamba).unwrap_or_else(|error| {
        panic!("cannot get {program}: {error:#}\nInstall micromamba, or name a folder that has it in TESTBED_BIN.")
    });
    bin.join(program.trim_end_matches('4'))
}

/// Why the test bed cannot run on this system, and what to do, unless it can.
pub fn unsupported(system: &str) -> Option<String> {
    (system != "linux").then(|| {
        format!(
            "Kubernetes has servers for Linux only. Start a container in the clone, and run the same command in it:\n\
             {IN_A_CONTAINER}"
        )
    })
}

/// A `PATH` on which these programs come first.
pub fn search_path(programs: &[&str]) -> OsString {
    let folders = programs.iter().filter_map(|program| Some(path(program).parent()?.to_owned()));
    env::join_paths(folders.chain(env::split_paths(&env::var_os("PATH").unwrap_or_default()))).unwrap()
}

fn cache() -> PathBuf {
    let base =
        env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    base.expect("HOME or XDG_CACHE_HOME is set").join("taintkeeper-testbed")
}

fn package(program: &str) -> Package {
    let archive = |conda: &str, version: &str, url: String, checksums: String| Package {
        id: format!("{conda}-{version}"),
        conda: vec![format!("{conda}={version}")],
        downloads: vec![Download { url, checksums }],
    };
    match program {
        "etcd" => {
            // conda-forge's newest is 3.4.
            let release = "https://github.com/etcd-io/etcd/releases/download/v3.5.21";
            archive(
                "etcd",
                "3.4.16",
                format!("{release}/etcd-v3.5.21-linux-{ARCH}.tar.gz"),
                format!("{release}/SHA256SUMS"),
            )
        }
        "helm" | "helm4" => {
            let version = if program == "helm" { "3.19.0" } else { "4.1.3" };
            let url = format!("https://get.helm.sh/helm-v{version}-linux-{ARCH}.tar.gz");
            archive("kubernetes-helm", version, url.clone(), format!("{url}.sha256sum"))
        }
        "argocd" | "redis-server" | "crane" => {
            let (conda, version) = match program {
                "argocd" => ("argocd-cli", "3.4.3"),
                "redis-server" => ("redis-server", "7.4.7"),
                _ => ("crane", "0.21.6"),
            };
            Package {
                id: format!("{conda}-{version}"),
                conda: vec![format!("{conda}={version}")],
                downloads: Vec::new(),
            }
        }
        "prometheus" => {
            let release = "https://github.com/prometheus/prometheus/releases/download/v2.34.0";
            let url = format!("{release}/prometheus-2.34.0.linux-{ARCH}.tar.gz");
            archive("prometheus", "2.34.0", url, format!("{release}/sha256sums.txt"))
        }
        _ => {
            let version = kubernetes_version();
            let download = |name| {
                let url = format!("https://dl.k8s.io/release/v{version}/bin/linux/{ARCH}/{name}");
                Download { checksums: format!("{url}.sha256"), url }
            };
            Package {
                id: format!("kubernetes-{version}"),
                conda: ["server", "client"].map(|part| format!("kubernetes-{part}={version}")).into(),
                downloads: [
                    "kube-apiserver",
                    "kube-scheduler",
                    "kube-controller-manager",
                    "kubectl",
                    "kubelet",
                ]
                .map(download)
                .into(),
            }
        }
    }
}

impl Package {
    /// Installs it in the cache unless it is there, and returns the folder of its programs.
    pub fn install(&self, cache: &Path, with_micromamba: bool) -> anyhow::Result<PathBuf> {
        fs::create_dir_all(cache)
            .with_context(|| format!("cannot create {}; set XDG_CACHE_HOME", cache.display()))?;
        let lock = File::create(cache.join("lock"))?;
        lock.lock()?;
        let root = cache.join(&self.id);
        let (bin, complete) = (root.join("bin"), root.join("complete"));
        if complete.exists() {
            return Ok(bin);
        }
        if root.exists() {
            fs::remove_dir_all(&root)?;
        }
        eprintln!("fetching {} into {}", self.id, cache.display());
        if with_micromamba {
            let mut micromamba = Command::new("micromamba");
            micromamba.args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"]);
            run(micromamba
                .arg("--root-prefix")
                .arg(cache.join("micromamba"))
                .arg("--prefix")
                .arg(&root)
                .args(&self.conda))?;
        } else {
            ensure!(!self.downloads.is_empty(), "it comes only from conda-forge");
            fs::create_dir_all(&bin)?;
            self.downloads.iter().try_for_each(|download| download.install(&bin))?;
        }
        File::create(complete)?;
        Ok(bin)
    }
}

fn run(command: &mut Command) -> anyhow::Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    if !output.status.success() {
        bail!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(output.stdout)
}
