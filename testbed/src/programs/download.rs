//! One file of a project's release, checked against the checksum published beside it.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use anyhow::{Context, ensure};
use sha2::{Digest, Sha256};

use super::run;

pub struct Download {
    /// A program, or a `.tar.gz` with the programs in its one top folder.
    pub url: String,
    /// A bare SHA-256, or the output of `sha256sum`.
    pub checksums: String,
}

impl Download {
    pub(super) fn install(&self, bin: &Path) -> anyhow::Result<()> {
        let name = self.url.rsplit('/').next().unwrap_or_default();
        let checksums = String::from_utf8(fetch(&self.checksums)?)?;
        let expected = checksums.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            words.next().filter(|_| words.next().is_none_or(|file| file.trim_start_matches('*') == name))
        });
        let expected = expected.with_context(|| format!("{} has no checksum for {name}", self.checksums))?;
        let bytes = fetch(&self.url)?;
        let actual = format!("{:x}", Sha256::digest(&bytes));
        ensure!(actual == expected, "{} has checksum {actual}, not the published {expected}", self.url);

        let path = bin.join(name);
        fs::write(&path, bytes)?;
        if name.ends_with(".tar.gz") {
            run(Command::new("tar").args(["--strip-components=1", "-xzf"]).arg(&path).arg("-C").arg(bin))?;
            Ok(fs::remove_file(path)?)
        } else {
            Ok(fs::set_permissions(path, Permissions::from_mode(0o755))?)
        }
    }
}

fn fetch(url: &str) -> anyhow::Result<Vec<u8>> {
    let flags =
        ["--fail", "--silent", "--show-error", "--location", "--connect-timeout", "20", "--max-time", "900"];
    run(Command::new("curl").args(flags).args(["--noproxy", "127.0.0.1", url]))
}
