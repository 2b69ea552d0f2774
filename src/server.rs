//! Serves HTTP within limits, so that no client can use up the controller's memory or hold up another.

use std::{collections::VecDeque, convert::Infallible, io, time::Duration};

use anyhow::Context;
use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    runtime,
    sync::{oneshot, watch},
    task::JoinHandle,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

/// For all of a connection: the handshake, the request and the answer. It is Prometheus' default for a scrape.
const DEADLINE: Duration = Duration::from_secs(10);
/// By default an API server has at most 200 writes under way.
const MAX_CONNECTIONS: usize = 256;
const MAX_HEADER_BYTES: usize = 16 * 1024;

/// Gives the certificate to serve just now.
pub type Tls = watch::Receiver<TlsAcceptor>;

/// Serves for ever, on a thread of its own, since planning a whole cluster can keep the controller's busy for seconds.
pub async fn serve(
    listener: std::net::TcpListener,
    routes: Router,
    tls: Option<Tls>,
) -> anyhow::Result<Infallible> {
    let (report, failure) = oneshot::channel();
    let run = || {
        runtime::Builder::new_current_thread().enable_all().build()?.block_on(accept(listener, routes, tls))
    };
    std::thread::Builder::new().name("server".into()).spawn(|| report.send(run()))?;
    failure.await.context("a server's thread has ended")?.context("cannot serve HTTP")
}

async fn accept(listener: std::net::TcpListener, routes: Router, tls: Option<Tls>) -> io::Result<Infallible> {
    let mut listener = TcpListener::from_std(listener)?;
    let mut open = VecDeque::<JoinHandle<_>>::new();
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        open.retain(|connection| !connection.is_finished());
        // A real request takes milliseconds. Refusing the newest instead would let idle connections fail the probes.
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        let tls = tls.as_ref().map(|current| current.borrow().clone());
        open.push_back(tokio::spawn(timeout(DEADLINE, connect(stream, routes.clone(), tls))));
    }
}

/// Whatever goes wrong is the client's to notice, and logging it would let anyone fill the log.
async fn connect(stream: TcpStream, routes: Router, tls: Option<TlsAcceptor>) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    match tls {
        Some(tls) => answer(tls.accept(stream).await?, routes).await?,
        None => answer(stream, routes).await?,
    }
    Ok(())
}

/// A connection has one request. If an idle one were kept, closing it could cross with the API server's next request,
/// which is not retried, and that node would join without its taints.
async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) -> hyper::Result<()> {
    let mut http = http1::Builder::new();
    http.keep_alive(false).max_buf_size(MAX_HEADER_BYTES);
    http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)).await
}
