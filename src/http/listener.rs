//! Serves a router on a port, with limits on what one client can hold.

use std::{convert::Infallible, io, net::SocketAddr, pin::pin, time::Duration};

use axum::{Router, extract::ConnectInfo};
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream, ToSocketAddrs},
    sync::Notify,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::Tls;

/// Leaves room for thousands of waiting callers. Later connections wait in the kernel's backlog.
const DEFAULT_MAX_CONNECTIONS: usize = 8192;
/// For the TLS handshake, and again for the first request's head.
const DEFAULT_HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// For each later head, idle time included. Load balancers reuse a connection for up to 60 s.
const KEEP_ALIVE: Duration = Duration::from_secs(75);
/// Fits a large token beside a proxy's headers.
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// How long requests in flight may take once the listener stops.
const DEFAULT_GRACE: Duration = Duration::from_secs(5);
/// Accepting fails when file descriptors run out; trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A bound port that serves HTTP/1.1, with or without TLS.
#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Tls>,
    max_connections: usize,
    header_timeout: Duration,
    grace: Duration,
}

impl Listener {
    /// Takes the port. Connections queue up until [`serve`](Self::serve) is called.
    pub async fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        let socket = TcpListener::bind(address).await?;
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            tls: None,
            max_connections: DEFAULT_MAX_CONNECTIONS,
            header_timeout: DEFAULT_HEADER_TIMEOUT,
            grace: DEFAULT_GRACE,
        })
    }

    /// The address that was bound, with the real port where 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The scheme, address and port, as in `https://127.0.0.1:8080`.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Serves HTTPS only.
    #[must_use]
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// How many connections are served at once. The default is 8,192.
    #[must_use]
    pub fn max_connections(mut self, count: usize) -> Self {
        self.max_connections = count.max(1);
        self
    }

    /// How long a new connection may take to send its request's head. The default is 10 s.
    #[must_use]
    pub fn header_timeout(mut self, limit: Duration) -> Self {
        self.header_timeout = limit;
        self
    }

    /// How long requests in flight may take once the listener stops. The default is 5 s; those that a
    /// standby has forwarded may need the drain timeout and the hold.
    #[must_use]
    pub fn grace(mut self, limit: Duration) -> Self {
        self.grace = limit;
        self
    }

    /// Serves until `stop` completes, then closes the port and lets the requests in flight finish.
    pub async fn serve(self, router: Router, stop: impl Future<Output = ()>) {
        let stopping = CancellationToken::new();
        let mut connections = JoinSet::new();
        let mut stop = pin!(stop);
        loop {
            let accepted = tokio::select! {
                () = &mut stop => break,
                Some(_) = connections.join_next() => continue,
                accepted = self.socket.accept(), if connections.len() < self.max_connections => accepted,
            };
            match accepted {
                Ok((stream, peer)) => {
                    let (router, stopping) = (router.clone(), stopping.clone());
                    let connection =
                        Connection { peer, router, stopping, header_timeout: self.header_timeout };
                    connections.spawn(connection.open(stream, self.tls.clone()));
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(address = %self.address, %error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(self.socket);
        stopping.cancel();
        let _ = timeout(self.grace, async { while connections.join_next().await.is_some() {} }).await;
    }
}

struct Connection {
    peer: SocketAddr,
    router: Router,
    stopping: CancellationToken,
    header_timeout: Duration,
}

impl Connection {
    async fn open(self, stream: TcpStream, tls: Option<Tls>) {
        if let Err(error) = tune(&stream) {
            tracing::debug!(peer = %self.peer, %error, "cannot set a socket option");
        }
        let Some(tls) = tls else { return self.serve(stream).await };
        let handshake = timeout(self.header_timeout, tls.accept(stream));
        match self.stopping.run_until_cancelled(handshake).await {
            Some(Ok(Ok(stream))) => self.serve(stream).await,
            Some(Ok(Err(error))) => tracing::debug!(peer = %self.peer, %error, "the TLS handshake failed"),
            Some(Err(_)) | None => {}
        }
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let head_arrived = Notify::new();
        let service = service_fn(|mut request: Request<Incoming>| {
            head_arrived.notify_one();
            request.extensions_mut().insert(ConnectInfo(self.peer));
            let answer = self.router.clone().oneshot(request);
            async move { Ok::<_, Infallible>(answer.await.unwrap_or_else(|never| match never {})) }
        });
        let mut http = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(KEEP_ALIVE.max(self.header_timeout))
                .max_header_size(MAX_HEAD_BYTES)
                .serve_connection(TokioIo::new(stream), service)
        );
        let ended = tokio::select! {
            ended = &mut http => ended,
            Err(_) = timeout(self.header_timeout, head_arrived.notified()) => return,
            () = self.stopping.cancelled() => {
                http.as_mut().graceful_shutdown();
                http.await
            }
        };
        if let Err(error) = ended {
            tracing::debug!(peer = %self.peer, %error, "a connection broke");
        }
    }
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // Otherwise a client that stops reading would keep its connection and its answer's memory for ever.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(stream).set_tcp_user_timeout(Some(KEEP_ALIVE))?;
    Ok(())
}
