//! Starting the control plane, and the ways to talk to it.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use kube::{Client, Config, config::Kubeconfig};
use serde_json::json;

use crate::{Outcome, Process, Scratch, audit, command, eventually, free_port, programs};

/// `admin` and `taintkeeper` may do anything, and `nobody` nothing. Each has a secret token.
const USERS: [(&str, &str); 4] = [
    ("admin", "system:masters"),
    ("taintkeeper", "system:masters"),
    ("nobody", "nobody"),
    ("system:node:real", "system:nodes"),
];

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Also run kube-scheduler and kube-controller-manager, which place and evict pods.
    pub workloads: bool,
    /// Turn on MutatingAdmissionPolicy, which needs Kubernetes 1.34.
    pub mutating_policies: bool,
    /// Keep no audit log, which would slow a benchmark.
    pub unaudited: bool,
}

pub struct Cluster {
    pub client: Client,
    pub url: String,
    secret: String,
    kubeconfig: PathBuf,
    api_server: Mutex<(Command, Option<Process>)>,
    others: Vec<Process>,
    /// Last, so that it goes after the processes that write to it.
    pub scratch: Scratch,
}

impl Cluster {
    /// Starts etcd and kube-apiserver.
    pub async fn start() -> Self {
        Self::start_with(Options::default()).await
    }

    pub async fn start_with(options: Options) -> Self {
        let scratch = Scratch::default();
        let [etcd_url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let mut etcd = command(programs::path("etcd"));
        etcd.current_dir(scratch.path()).args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--quota-backend-bytes=8000000000",
            &format!("--listen-client-urls={etcd_url}"),
            &format!("--advertise-client-urls={etcd_url}"),
            &format!("--listen-peer-urls={peer_url}"),
        ]);
        let etcd = Process::spawn(&mut etcd, scratch.join("etcd.log"));

        let key = rcgen::KeyPair::generate().unwrap();
        let secret = format!("{:x}", <sha2::Sha256 as sha2::Digest>::digest(key.serialize_der()));
        let token_line = |(user, group)| format!("{secret}-{user},{user},{user},{group}\n");
        scratch.write("tokens.csv", USERS.map(token_line).concat());
        scratch.write("sa.key", key.serialize_pem());
        scratch.write("sa.pub", key.public_key_pem());
        let port = free_port();
        let mut api_server = command(programs::path("kube-apiserver"));
        api_server.current_dir(scratch.path()).args([
            &format!("--etcd-servers={etcd_url}"),
            &format!("--secure-port={port}"),
            "--cert-dir=certs",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            // A Service's address is then on loopback, where a local process can serve a webhook.
            "--service-cluster-ip-range=127.10.0.0/16",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            "--service-account-key-file=sa.pub",
            "--service-account-signing-key-file=sa.key",
            "--service-account-issuer=https://testbed.invalid",
        ]);
        if !options.unaudited {
            api_server.args(audit::flags(&scratch));
        }
        if options.mutating_policies {
            api_server.arg("--feature-gates=MutatingAdmissionPolicy=true");
            api_server.arg("--runtime-config=admissionregistration.k8s.io/v1beta1=true");
        }
        let mut process = Process::spawn(&mut api_server, scratch.join("kube-apiserver.log"));
        // The key is written after the certificate.
        let has_certificate = async || running(&mut process) && scratch.join("certs/apiserver.key").exists();
        eventually("the API server's certificate", has_certificate, |has| *has).await;

        let url = format!("https://127.0.0.1:{port}");
        let kubeconfig = write_kubeconfig(&scratch, &url, &format!("{secret}-admin"));
        let client = client(&kubeconfig).await;
        let api_server = Mutex::new((api_server, None));
        let mut cluster = Self { client, url, secret, kubeconfig, api_server, others: vec![etcd], scratch };
        cluster.await_api_server(process).await;
        if options.workloads {
            cluster.start_workload_controllers().await;
        }
        cluster
    }

    async fn await_api_server(&self, mut process: Process) {
        let ready = async || {
            running(&mut process);
            self.client.request_text(http::Request::get("/readyz").body(Vec::new()).unwrap()).await?;
            self.try_get("/api/v1/namespaces/default").await
        };
        eventually("the API server", ready, Result::is_ok).await.unwrap();
        self.api_server.lock().unwrap().1 = Some(process);
    }

    async fn start_workload_controllers(&mut self) {
        // Most nodes here have no kubelet to send heartbeats.
        let manager = [
            "--node-monitor-grace-period=24h",
            "--node-startup-grace-period=24h",
            "--root-ca-file=certs/apiserver.crt",
        ];
        for (program, flags) in [("kube-scheduler", &[][..]), ("kube-controller-manager", &manager)] {
            let mut command = command(programs::path(program));
            command.current_dir(self.scratch.path()).arg("--kubeconfig").arg(&self.kubeconfig).args(flags);
            command.args([
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=500",
                "--kube-api-burst=500",
            ]);
            if program == "kube-controller-manager" {
                command.arg("--flex-volume-plugin-dir=volumes");
            }
            self.others.push(Process::spawn(&mut command, self.scratch.join(&format!("{program}.log"))));
        }
        let account = async || {
            assert!(self.others.iter_mut().all(running));
            self.try_get("/api/v1/namespaces/default/serviceaccounts/default").await
        };
        eventually("kube-controller-manager", account, Result::is_ok).await.unwrap();
    }

    pub fn kill_api_server(&self) {
        self.api_server.lock().unwrap().1 = None;
    }

    pub async fn restart_api_server(&self) {
        self.kill_api_server();
        let process =
            Process::spawn(&mut self.api_server.lock().unwrap().0, self.scratch.join("kube-apiserver.log"));
        self.await_api_server(process).await;
    }

    pub fn api_server_id(&self) -> u32 {
        self.api_server.lock().unwrap().1.as_ref().expect("the API server runs").id()
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A kubeconfig for `taintkeeper`, `nobody` or `system:node:real`.
    pub fn kubeconfig_of(&self, user: &str) -> PathBuf {
        write_kubeconfig(&self.scratch, &self.url, &format!("{}-{user}", self.secret))
    }

    pub fn kubeconfig_of_account(&self, namespace: &str, account: &str) -> PathBuf {
        let token = self.kubectl(&["create", "token", account, "--namespace", namespace]);
        write_kubeconfig(&self.scratch, &self.url, token.trim())
    }

    /// A command that talks to this cluster as the administrator, and keeps its files in the scratch folder.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = command(program.as_ref());
        command.env("KUBECONFIG", &self.kubeconfig).env("HOME", self.scratch.path());
        command
    }

    /// Runs kubectl or helm. Returns its standard output, or else its standard error.
    pub fn try_run(&self, program: &str, args: &[&str], input: &str) -> Result<String, String> {
        Outcome::of(self.command(programs::path(program)).args(args), input.as_bytes()).result()
    }

    pub fn run(&self, program: &str, args: &[&str]) -> String {
        self.try_run(program, args, "").unwrap_or_else(|error| panic!("{program} {args:?} failed: {error}"))
    }

    pub fn kubectl(&self, args: &[&str]) -> String {
        self.run("kubectl", args)
    }

    /// `kubectl apply` of this YAML.
    pub fn apply(&self, yaml: &str) {
        self.try_run("kubectl", &["apply", "--filename=-"], yaml)
            .unwrap_or_else(|error| panic!("{error}\n{yaml}"));
    }
}

fn running(process: &mut Process) -> bool {
    assert_eq!(process.status(), None, "a control plane process ended:\n{}", process.tail());
    true
}

pub(crate) fn write_kubeconfig(scratch: &Scratch, server: &str, token: &str) -> PathBuf {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "testbed",
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "testbed"}}],
        "clusters": [{"name": "testbed", "cluster": {"server": server, "certificate-authority": scratch.join("certs/apiserver.crt")}}],
        "users": [{"name": "testbed", "user": {"token": token}}],
    });
    let path =
        scratch.write(&format!("kubeconfig-{}", COUNT.fetch_add(1, Ordering::Relaxed)), config.to_string());
    std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    path
}

pub(crate) async fn client(kubeconfig: &Path) -> Client {
    let file = Kubeconfig::read_from(kubeconfig).unwrap();
    let mut config = Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
    (config.default_retry, config.proxy_url) = (false, None);
    Client::try_from(config).unwrap()
}
