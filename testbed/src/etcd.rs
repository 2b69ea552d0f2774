//! The control plane's etcd, and restoring it from an older copy.

use serde_json::{Value, json};

use crate::{Cluster, Outcome, Process, Scratch, command, direct_client, eventually, free_port, programs};

pub(crate) fn start(scratch: &Scratch, url: &str) -> Process {
    let mut etcd = command(programs::path("etcd"));
    // conda-forge's etcd is 3.4, which otherwise refuses to start on Arm.
    etcd.env("ETCD_UNSUPPORTED_ARCH", programs::ARCH);
    etcd.current_dir(scratch.path()).args([
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        "--quota-backend-bytes=8000000000",
        &format!("--listen-client-urls={url}"),
        &format!("--advertise-client-urls={url}"),
        &format!("--listen-peer-urls=http://127.0.0.1:{}", free_port()),
    ]);
    Process::spawn(&mut etcd, scratch.join("etcd.log"))
}

pub(crate) async fn call(cluster: &Cluster, operation: &str, body: Value) -> kube::Result<Value> {
    let request = http::Request::post(format!("/v3/kv/{operation}")).body(body.to_string().into());
    direct_client(&cluster.etcd_url).request(request.unwrap()).await
}

impl Cluster {
    pub async fn back_up_etcd(&mut self) {
        self.copy_while_stopped("etcd", "backup").await;
        self.api_server.restart().await;
    }

    /// Goes back to the copy. With a `bump`, the revision is then raised by that much and all history is compacted away.
    pub async fn restore_etcd(&mut self, bump: usize) {
        self.copy_while_stopped("backup", "etcd").await;
        let mut revision = Value::Null;
        for _ in 0..bump {
            revision = call(self, "put", json!({"key": "AQ=="})).await.unwrap()["header"]["revision"].take();
        }
        if bump > 0 {
            call(self, "compaction", json!({"revision": revision})).await.unwrap();
        }
        self.api_server.restart().await;
    }

    /// It leaves the API server stopped.
    async fn copy_while_stopped(&mut self, from: &str, to: &str) {
        self.api_server.kill();
        self.others[0].stop("TERM").await;
        let _ = std::fs::remove_dir_all(self.scratch.join(to));
        Outcome::of(command("cp").current_dir(self.scratch.path()).args(["-a", from, to]), b"")
            .result()
            .unwrap();
        self.others[0] = start(&self.scratch, &self.etcd_url);
        eventually("etcd", async || call(self, "range", json!({"key": "AQ=="})).await, Result::is_ok)
            .await
            .unwrap();
    }
}
