//! The Dockerfile's final stage, and a sandbox image for the pod, as archives.

use std::{fs, process::Command};

use serde_json::Value;
use testbed::Scratch;

use crate::{REPOSITORY, run};

pub const NAMES: [&str; 2] = ["taintkeeper", "sandbox"];

pub fn build(scratch: &Scratch) {
    let buildah = |args: &[&str]| {
        let mut command = Command::new("buildah");
        command.arg("--storage-driver=vfs").arg("--root").arg(scratch.join("root"));
        run(command.arg("--runroot").arg(scratch.join("run")).args(args).current_dir(scratch.path()))
    };
    fs::create_dir(scratch.join("built")).unwrap();
    let mut build = Command::new(format!("{REPOSITORY}/scripts/build-static"));
    // `cargo test` sets these. ring's build script watches them, so they would make cargo build everything again.
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            build.env_remove(name);
        }
    }
    run(build.arg(scratch.join("built/taintkeeper")));
    fs::copy("/bin/busybox", scratch.join("built/busybox")).expect("busybox-static is installed");

    let dockerfile = fs::read_to_string(format!("{REPOSITORY}/Dockerfile")).unwrap();
    let sandbox = "FROM scratch\nCOPY busybox /\nENTRYPOINT [\"/busybox\", \"sleep\", \"9999999\"]\n";
    for (name, text, context) in [
        ("build", "FROM scratch\nCOPY taintkeeper /\n", "built"),
        ("taintkeeper", &dockerfile[dockerfile.rfind("FROM ").unwrap()..], REPOSITORY),
        ("sandbox", sandbox, "built"),
    ] {
        let (file, tag) = (scratch.write("Containerfile", text), format!("localhost/{name}:e2e"));
        let file = file.to_str().unwrap();
        buildah(&["bud", "--isolation=chroot", "--pull-never", "-f", file, "-t", &tag, "-t", name, context]);
        buildah(&["push", &tag, &format!("docker-archive:{name}.tar:{tag}")]);
    }

    let size = fs::metadata(scratch.join("taintkeeper.tar")).unwrap().len();
    assert!(size <= 25_000_000, "the image has {size} bytes");
    let image: Value = serde_json::from_str(&buildah(&["inspect", "--type=image", "taintkeeper"])).unwrap();
    assert_eq!(image["OCIv1"]["config"]["User"], "65532:65532");
    let root = buildah(&["mount", buildah(&["from", "--pull-never", "taintkeeper"]).trim()]);
    let mut files: Vec<_> =
        fs::read_dir(root.trim()).unwrap().map(|file| file.unwrap().file_name()).collect();
    files.sort();
    assert_eq!(files, ["LICENSE", "taintkeeper"]);
    println!("the image has {:.1} MB, uncompressed", size as f64 / 1e6);
}
