//! Installing the Helm chart, and running its pods as local processes.

use std::path::Path;

use crate::{Api, Balancer, Cluster, Controller, eventually, free_port};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/taintkeeper");

/// A controller with the Deployment's arguments.
pub struct Replica {
    pub controller: Controller,
    /// Where it serves the webhook, if it does.
    pub webhook: String,
}

impl std::ops::Deref for Replica {
    type Target = Controller;

    fn deref(&self) -> &Controller {
        &self.controller
    }
}

impl Cluster {
    /// `helm upgrade --install` into namespace `taintkeeper`. Returns what Helm printed.
    pub async fn install_chart(&self, helm: &str, values: &[&str]) -> String {
        // Every test's Services have addresses in the same loopback range, so each needs its own port.
        let port = format!("--set=admission.port={}", free_port());
        let mut args = vec![
            "upgrade",
            "--install",
            "taintkeeper",
            CHART,
            "--namespace=taintkeeper",
            "--create-namespace",
            &port,
        ];
        args.extend(values.iter().flat_map(|value| ["--set", value]));
        let printed = self.run(helm, &args);
        let policies = async || self.try_get("/apis/taintkeeper.dev/v1alpha1/nodetaintpolicies").await;
        eventually("the CRD", policies, Result::is_ok).await.unwrap();
        printed
    }

    /// A kubeconfig with the chart's service account.
    pub fn chart_kubeconfig(&self) -> std::path::PathBuf {
        self.kubeconfig_of_account(&self.api_server, "taintkeeper", "taintkeeper")
    }

    /// Starts a replica with the chart's service account, and waits until it is ready.
    pub async fn replica(&self, binary: impl AsRef<Path>, extra: &[&str]) -> Replica {
        let Replica { controller, webhook } =
            self.spawn_replica(binary, &self.chart_kubeconfig(), extra).await;
        Replica { controller: controller.ready().await, webhook }
    }

    pub async fn spawn_replica(
        &self,
        binary: impl AsRef<Path>,
        kubeconfig: &Path,
        extra: &[&str],
    ) -> Replica {
        let deployment = self.get("/apis/apps/v1/namespaces/taintkeeper/deployments/taintkeeper").await;
        let webhook = format!("127.0.0.1:{}", free_port());
        let listen = format!("--webhook-listen={webhook}");
        let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
        let args = args.iter().filter_map(|arg| match arg.as_str().unwrap() {
            arg if arg == "run" || arg.starts_with("--listen=") => None,
            arg if arg.starts_with("--webhook-listen=") => Some(&*listen),
            arg => Some(arg),
        });
        let args: Vec<&str> = args.chain(extra.iter().copied()).collect();
        Replica { controller: self.spawn_controller(binary, kubeconfig, &args), webhook }
    }

    /// Listens at the address of the webhook's Service, if the chart made one.
    pub async fn webhook_service(&self, replicas: &[&Replica]) -> Option<Balancer> {
        let service =
            self.try_get("/api/v1/namespaces/taintkeeper/services/taintkeeper-webhook").await.ok()?;
        let (ip, port) =
            (service["spec"]["clusterIP"].as_str().unwrap(), &service["spec"]["ports"][0]["port"]);
        let balancer = Balancer::start(&format!("{ip}:{port}")).await;
        replicas.iter().for_each(|replica| balancer.add(&replica.webhook));
        Some(balancer)
    }
}

impl Api {
    /// The node as admission would store it.
    pub async fn rehearse(&self, node: &serde_json::Value) -> kube::Result<crate::NodeView> {
        self.send(node["metadata"]["name"].as_str(), "POST", "/api/v1/nodes?dryRun=All", node)
            .await
            .map(crate::NodeView)
    }

    /// Waits until a node with these labels would be born with this many taints. The API server learns of
    /// admission policies and their parameters through caches.
    pub async fn await_admission(&self, labels: &str, taints: usize) {
        let node = crate::node_json("rehearsal", labels);
        let born = async || self.rehearse(&node).await.map(|node| node.taints());
        eventually("admission", born, |born| born.as_ref().is_ok_and(|born| born.len() == taints))
            .await
            .unwrap();
    }
}
