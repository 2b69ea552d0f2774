//! Runs `scripts/release` against a registry on loopback, and checks what it made.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use testbed::{Cluster, Process, Scratch, command, eventually, http_get, programs};

use crate::{REPOSITORY, run};

pub const REGISTRY: &str = "127.0.0.1:5000";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// This machine's alone, unless `RELEASE_ARCHES` says otherwise.
fn arches() -> Vec<String> {
    env::var("RELEASE_ARCHES").unwrap_or(programs::ARCH.into()).split_whitespace().map(Into::into).collect()
}

fn script(name: &str) -> Command {
    let mut script = Command::new(format!("{REPOSITORY}/scripts/{name}"));
    // `cargo test` sets these. ring's build script watches them, so they would make cargo build everything again.
    for (name, _) in env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            script.env_remove(name);
        }
    }
    script
}

/// Building may have to download, so it is done ahead.
pub fn build_binaries() {
    let scratch = Scratch::default();
    for arch in arches() {
        run(script("build-static").arg(scratch.join("binary")).arg(arch));
    }
}

pub struct Release {
    dist: PathBuf,
    _registry: Process,
}

pub async fn publish(scratch: &Scratch) -> Release {
    let mut serve = command(programs::path("crane"));
    let registry = Process::spawn(
        serve.args(["registry", "serve", "--address", REGISTRY]),
        scratch.join("registry.log"),
    );
    eventually("the registry", async || http_get(REGISTRY, "/v2/").await, Result::is_ok).await.unwrap();

    let mut release = script("release");
    release.env("PATH", programs::search_path(&["helm"])).env("RELEASE_ARCHES", arches().join(" "));
    let dist = scratch.join("dist");
    run(release.env("RELEASE_DIST", &dist).args([REGISTRY, "https://example.com/v/"]));

    // The kubelet needs an image that does nothing, to hold a pod's namespaces.
    let layer = scratch.join("busybox.tar");
    run(command("tar").arg("-cf").arg(&layer).args(["-C", "/bin", "busybox"]));
    let (base, sandbox) = (format!("{REGISTRY}/busybox"), format!("{REGISTRY}/sandbox"));
    crane(&["append", "--new_layer", layer.to_str().unwrap(), "--new_tag", &base]);
    let platform = format!("--set-platform=linux/{}", programs::ARCH);
    crane(&["mutate", &base, "--entrypoint=/busybox,sleep,9999999", &platform, "--tag", &sandbox]);
    Release { dist, _registry: registry }
}

fn crane(args: &[&str]) -> String {
    run(command(programs::path("crane")).args(args))
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

impl Release {
    /// The image for all architectures, by its digest.
    pub fn image(&self) -> String {
        let image = format!("{REGISTRY}/taintkeeper:{VERSION}");
        format!("{image}@{}", crane(&["digest", &image]).trim())
    }

    /// Each architecture's binary is the same in its archive and its image, and reads policy `own` from the cluster.
    pub fn check(&self, cluster: &Cluster) {
        let checked = run(command("sha256sum").args(["--check", "SHA256SUMS"]).current_dir(&self.dist));
        assert_eq!(checked.lines().count(), fs::read_dir(&self.dist).unwrap().count() - 1);
        let (sums, krew) = (
            fs::read_to_string(self.dist.join("SHA256SUMS")).unwrap(),
            read_json(&self.dist.join("taintkeeper.yaml")),
        );
        for (arch, platform) in arches().iter().zip(krew["spec"]["platforms"].as_array().unwrap()) {
            let name = format!("taintkeeper_{VERSION}_linux_{arch}");
            assert_eq!(platform["selector"]["matchLabels"], json!({"os": "linux", "arch": arch}));
            assert_eq!(platform["uri"], format!("https://example.com/v/{name}.tar.gz"));
            assert!(sums.contains(&format!("{}  {name}.tar.gz", platform["sha256"].as_str().unwrap())));
            let crates = read_json(&self.dist.join(format!("{name}.cdx.json")))["components"].to_string();
            assert!(crates.contains("pkg:cargo/rustls@") && !crates.contains("proptest"));

            let (archive, image) = (Scratch::default(), Scratch::default());
            run(command("tar")
                .arg("-xf")
                .arg(self.dist.join(format!("{name}.tar.gz")))
                .current_dir(archive.path()));
            let binary = archive.join(platform["bin"].as_str().unwrap());
            self.unpack_image(arch, &image);
            assert!(fs::read(&binary).unwrap() == fs::read(image.join("taintkeeper")).unwrap());

            let emulator = if arch == "arm64" { "qemu-aarch64" } else { "qemu-x86_64" };
            let mut status = cluster.command(if arch == programs::ARCH { "env" } else { emulator });
            assert!(run(status.arg(&binary).args(["status", "own"])).contains("Synced"));
        }
    }

    fn unpack_image(&self, arch: &str, folder: &Scratch) {
        let (image, platform) = (self.image(), format!("--platform=linux/{arch}"));
        let config: Value = serde_json::from_str(&crane(&["config", &platform, &image])).unwrap();
        assert_eq!([&config["architecture"], &config["config"]["User"]], [arch, "65532:65532"]);
        let layers = folder.join("layers.tar");
        crane(&["export", &platform, &image, layers.to_str().unwrap()]);
        assert_eq!(
            run(command("tar").arg("-xvf").arg(&layers).current_dir(folder.path())),
            "LICENSE\ntaintkeeper\n"
        );
        let size = fs::metadata(layers).unwrap().len();
        assert!(size <= 25_000_000, "the image has {size} bytes");
        println!("the {arch} image has {:.1} MB, uncompressed", size as f64 / 1e6);
    }
}
