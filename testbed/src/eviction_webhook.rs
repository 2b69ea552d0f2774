//! An operator's webhook, which refuses every eviction of its pods and notes only the real requests, as Strimzi's Drain
//! Cleaner does.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, routing::post, serve::Listener};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::ring, pki_types::PrivatePkcs8KeyDer},
    server::TlsStream,
};

use crate::Api;

pub struct EvictionWebhook {
    asked_for: Arc<Mutex<Vec<String>>>,
    server: JoinHandle<()>,
}

impl EvictionWebhook {
    /// It guards the pods whose names begin with `prefix`.
    pub async fn start(cluster: &Api, prefix: &'static str) -> Self {
        let asked_for = Arc::<Mutex<Vec<String>>>::default();
        let log = asked_for.clone();
        let review = async move |Json(review): Json<Value>| {
            let request = &review["request"];
            let pod = request["name"].as_str().unwrap();
            if pod.starts_with(prefix) && request["dryRun"] != true {
                log.lock().unwrap().push(pod.into());
            }
            let status = json!({"code": 429, "message": "its operator will move it"});
            let response =
                json!({"uid": request["uid"], "allowed": !pod.starts_with(prefix), "status": status});
            Json(
                json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
            )
        };

        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, which a test on loopback can do without"
        )]
        let tls = ServerConfig::builder_with_provider(ring::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = tls.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap();
        let listener = TlsListener(TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(tls).into());
        let webhook = json!({
            "name": "operator.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}],
            "clientConfig": {
                "url": format!("https://{}/", listener.local_addr().unwrap()),
                "caBundle": ByteString(identity.cert.pem().into()),
            },
        });
        let routes = Router::new().route("/", post(review));
        let server = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        let configuration = json!({"metadata": {"name": "operator"}, "webhooks": [webhook]});
        cluster
            .create("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations", &configuration)
            .await;
        Self { asked_for, server }
    }

    /// The pods whose eviction has really been asked for, once for each request.
    pub fn asked_for(&self) -> Vec<String> {
        self.asked_for.lock().unwrap().clone()
    }
}

impl Drop for EvictionWebhook {
    fn drop(&mut self) {
        self.server.abort();
    }
}

struct TlsListener(TcpListener, TlsAcceptor);

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = self.0.accept().await.unwrap();
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
