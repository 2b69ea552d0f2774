//! A running `taintkeeper run`.

use std::path::Path;

use kube::{Client, Config};

use crate::{Cluster, Process, command, eventually, free_port};

pub struct Controller {
    pub process: Process,
    /// Where it serves its health and metrics.
    pub address: String,
}

impl Cluster {
    /// Starts the controller, without waiting for it.
    pub fn spawn_controller(&self, binary: impl AsRef<Path>, kubeconfig: &Path, args: &[&str]) -> Controller {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = command(binary.as_ref());
        command.args(["run", "--listen", &address, "--kubeconfig"]).arg(kubeconfig).args(args);
        Controller {
            process: Process::spawn(&mut command, self.scratch.join(&format!("{address}.log"))),
            address,
        }
    }
}

impl Controller {
    pub async fn is_ready(&self) -> bool {
        http_get(&self.address, "/readyz").await.is_ok()
    }

    pub async fn ready(self) -> Self {
        eventually("the controller to be ready", async || self.is_ready().await, |ready| *ready).await;
        self
    }

    pub async fn metrics(&self) -> String {
        http_get(&self.address, "/metrics").await.unwrap()
    }

    /// The value of one series, such as `node_writes_total{result="ok"}`.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        let prefix = format!("taintkeeper_{series} ");
        self.metrics().await.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }

    pub async fn await_metric(&self, series: &str, value: Option<f64>) {
        eventually(
            &format!("{series} to be {value:?}"),
            async || self.metric(series).await,
            |seen| *seen == value,
        )
        .await;
    }

    /// The lines of the log that contain `text`.
    pub fn logged(&self, text: &str) -> Vec<String> {
        self.process.log().lines().filter(|line| line.contains(text)).map(Into::into).collect()
    }

    pub async fn await_log(&self, text: &str) -> String {
        eventually(&format!("{text:?} in the log"), async || self.logged(text), |lines| !lines.is_empty())
            .await
            .remove(0)
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the controller's log ends:\n{}", self.process.tail());
        }
    }
}

/// The body of a successful plain HTTP GET.
pub async fn http_get(address: &str, path: &str) -> kube::Result<String> {
    direct_client(&format!("http://{address}"))
        .request_text(http::Request::get(path).body(Vec::new()).unwrap())
        .await
}

/// A client for one of a controller's own ports. It checks no certificate.
pub fn direct_client(url: &str) -> Client {
    Client::try_from(direct_config(url)).unwrap()
}

pub(crate) fn direct_config(url: &str) -> Config {
    let mut config = Config::new(url.parse().unwrap());
    // With no roots given, each call would load the system's.
    (config.default_retry, config.root_cert, config.accept_invalid_certs) = (false, Some(Vec::new()), true);
    config
}
