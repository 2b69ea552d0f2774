//! One kube-apiserver, which can be killed and started again.

use std::{path::PathBuf, process::Command, sync::Mutex};

use kube::Client;

use crate::{Process, Scratch, cluster, command, eventually, free_port, programs};

pub struct ApiServer {
    pub url: String,
    pub(crate) client: Client,
    pub(crate) kubeconfig: PathBuf,
    command: Mutex<Command>,
    process: Mutex<Option<Process>>,
    log: PathBuf,
}

impl ApiServer {
    pub(crate) async fn start(scratch: &Scratch, flags: &[String], token: &str) -> Self {
        let port = free_port();
        let (url, log) =
            (format!("https://127.0.0.1:{port}"), scratch.join(&format!("kube-apiserver-{port}.log")));
        let mut command = command(programs::path("kube-apiserver"));
        command.current_dir(scratch.path()).args(flags).arg(format!("--secure-port={port}"));
        let mut process = Process::spawn(&mut command, log.clone());
        let has_certificate = async || {
            process.assert_running();
            // The key is written after the certificate.
            scratch.join("certs/apiserver.key").exists()
        };
        eventually("the API server's certificate", has_certificate, |has| *has).await;

        let kubeconfig = cluster::write_kubeconfig(scratch, &url, token);
        let client = cluster::client(&kubeconfig).await;
        let server = Self { url, client, kubeconfig, command: command.into(), process: None.into(), log };
        server.adopt(process).await;
        server
    }

    async fn adopt(&self, mut process: Process) {
        let get = |path| self.client.request_text(http::Request::get(path).body(Vec::new()).unwrap());
        let ready = async || {
            process.assert_running();
            get("/readyz").await?;
            get("/api/v1/namespaces/default").await
        };
        eventually("the API server", ready, Result::is_ok).await.unwrap();
        *self.process.lock().unwrap() = Some(process);
    }

    pub(crate) fn is_running(&self) -> bool {
        self.process.lock().unwrap().as_mut().is_some_and(|process| process.status().is_none())
    }

    pub fn kill(&self) {
        *self.process.lock().unwrap() = None;
    }

    pub async fn restart(&self) {
        self.kill();
        let process = Process::spawn(&mut self.command.lock().unwrap(), self.log.clone());
        self.adopt(process).await;
    }

    pub fn process_id(&self) -> u32 {
        self.process.lock().unwrap().as_ref().expect("the API server runs").id()
    }
}

impl Drop for ApiServer {
    fn drop(&mut self) {
        if let Ok(Some(process)) = self.process.get_mut()
            && let Some(status) = process.status()
        {
            let log = process.log();
            let end = log
                .find("\npanic")
                .or(log.find("\nfatal"))
                .map_or_else(|| process.tail(), |at| log[at..].into());
            eprintln!("--- the API server has ended by itself, with {status}:\n{end:.5000}");
        }
    }
}
