//! Release downloads, against a loopback server that lays files out as the projects do.

use std::{collections::HashMap, path::PathBuf, process::Command};

use axum::{Router, response::IntoResponse};
use http::{StatusCode, Uri};
use sha2::{Digest, Sha256};
use testbed::{
    Scratch,
    programs::{Download, Package},
};

const PROGRAM: &[u8] = b"#!/bin/sh\necho hello\n";

async fn install(
    cache: &Scratch,
    files: &[(&str, &[u8])],
    url: &str,
    checksums: &str,
) -> anyhow::Result<PathBuf> {
    let files: HashMap<String, Vec<u8>> =
        files.iter().map(|(name, bytes)| (format!("/{name}"), bytes.to_vec())).collect();
    let serve = move |uri: Uri| {
        std::future::ready(files.get(uri.path()).cloned().ok_or(StatusCode::NOT_FOUND).into_response())
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback(serve)).into_future());
    let download = Download { url: format!("{base}/{url}"), checksums: format!("{base}/{checksums}") };
    let (package, cache) =
        (Package { id: "tool-1".into(), conda: vec![], downloads: vec![download] }, cache.join("cache"));
    tokio::task::spawn_blocking(move || package.install(&cache, false)).await.unwrap()
}

fn sum(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

#[tokio::test]
async fn a_program_is_checked_made_executable_and_cached() {
    let (cache, sum) = (Scratch::default(), sum(PROGRAM));
    let bin = install(&cache, &[("tool", PROGRAM), ("tool.sha256", sum.as_bytes())], "tool", "tool.sha256")
        .await
        .unwrap();
    let mode = std::os::unix::fs::MetadataExt::mode(&bin.join("tool").metadata().unwrap());
    assert_eq!((std::fs::read(bin.join("tool")).unwrap(), mode & 0o777), (PROGRAM.to_vec(), 0o755));
    assert_eq!(install(&cache, &[], "tool", "tool.sha256").await.unwrap(), bin);
}

#[tokio::test]
async fn an_archive_is_checked_against_its_own_line_and_unpacked() {
    let cache = Scratch::default();
    std::fs::create_dir(cache.join("tool-v1")).unwrap();
    cache.write("tool-v1/tool", PROGRAM);
    let archive = Command::new("tar").arg("-czC").arg(cache.path()).arg("tool-v1").output().unwrap().stdout;
    let sums = format!("{}  other.tar.gz\n{}  tool.tar.gz\n", sum(b"other"), sum(&archive));
    let bin =
        install(&cache, &[("tool.tar.gz", &archive), ("SUMS", sums.as_bytes())], "tool.tar.gz", "SUMS").await;
    assert_eq!(std::fs::read(bin.unwrap().join("tool")).unwrap(), PROGRAM);
}

#[tokio::test]
async fn a_wrong_or_missing_checksum_installs_nothing() {
    let (cache, wrong) = (Scratch::default(), sum(b"something else"));
    let error =
        install(&cache, &[("tool", PROGRAM), ("sum", wrong.as_bytes())], "tool", "sum").await.unwrap_err();
    assert!(error.to_string().contains("not the published"), "{error}");
    let error = install(&cache, &[("tool", PROGRAM)], "tool", "sum").await.unwrap_err();
    assert!(error.to_string().contains("404"), "{error}");
    assert!(!cache.join("cache/tool-1/bin/tool").exists());
}

#[test]
fn on_a_mac_the_advice_is_the_container_in_the_manual() {
    use testbed::programs::{IN_A_CONTAINER, unsupported};
    assert!(unsupported("macos").unwrap().contains(IN_A_CONTAINER));
    assert!(include_str!("../../docs/development.md").contains(IN_A_CONTAINER));
    assert!(include_str!("../../README.md").contains("(docs/development.md#on-a-mac)"));
    assert_eq!(unsupported("linux"), None);
}
