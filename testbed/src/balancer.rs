//! Stands in for kube-proxy: takes connections at a Service's address and hands them to its endpoints in turn.

use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinHandle, JoinSet},
};

pub struct Balancer {
    endpoints: watch::Sender<Vec<String>>,
    task: JoinHandle<()>,
}

impl Balancer {
    pub async fn start(address: &str) -> Self {
        let listener = TcpListener::bind(address).await.unwrap_or_else(|error| panic!("{address}: {error}"));
        let (endpoints, current) = watch::channel(Vec::<String>::new());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            for turn in 0.. {
                let (mut client, _) = listener.accept().await.unwrap();
                let mut order = current.borrow().clone();
                let first = turn % order.len().max(1);
                order.rotate_left(first);
                // An endpoint that is down is passed over, as it would be once it was no longer Ready.
                connections.spawn(async move {
                    for endpoint in order {
                        if let Ok(mut server) = TcpStream::connect(endpoint).await {
                            let _ = (client.set_nodelay(true), server.set_nodelay(true));
                            return drop(tokio::io::copy_bidirectional(&mut client, &mut server).await);
                        }
                    }
                });
            }
        });
        Self { endpoints, task }
    }

    pub fn add(&self, endpoint: &str) {
        self.endpoints.send_modify(|endpoints| endpoints.push(endpoint.into()));
    }
}

impl Drop for Balancer {
    fn drop(&mut self) {
        self.task.abort();
    }
}
