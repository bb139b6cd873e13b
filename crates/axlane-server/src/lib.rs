#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod access;
mod chat;
mod choices;
mod completions;
mod metrics;
mod parameters;
mod refusal;
mod routes;
mod served;
mod tools;
mod vectors;
mod worker;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

pub use axlane_tasks as tasks;
use axlane_tasks::llm::Limits;
use axum::serve::ListenerExt;
pub use served::{Model, Served};
use tokio::sync::{Semaphore, watch};

use crate::{metrics::Metrics, worker::Worker};

/// How long a server that is stopping waits for its clients to read, once it has nothing left to compute.
const LAST_WAIT: Duration = Duration::from_secs(10);

/// Where a [`Server`] listens, and what it takes on. Start from `Settings::default()`.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Loopback and port 8000. Another address needs a key, or `allows_anyone`.
    pub address: SocketAddr,
    /// What every request but that for `/health` must have as its bearer token.
    pub api_key: Option<String>,
    /// Whether to serve other hosts without a key.
    pub allows_anyone: bool,
    /// The requests that may be under way or waiting; 128. Any more get 429.
    pub queue: usize,
    /// The most bytes in a request's body; 2 MiB.
    pub body_bytes: usize,
    /// For the engines that the caller makes: 16 requests at once, and a cache of 16,384 tokens.
    pub limits: Limits,
}

impl Default for Settings {
    fn default() -> Self {
        let mut limits = Limits::default();
        (limits.requests, limits.cache_tokens) = (16, Some(16_384));
        let address = (Ipv4Addr::LOCALHOST, 8000).into();
        Self { address, api_key: None, allows_anyone: false, queue: 128, body_bytes: 2 << 20, limits }
    }
}

/// A server cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The settings or the models are unusable.
    #[error("{0}")]
    Setting(String),
    /// The address cannot be had.
    #[error("cannot listen on {0}: {1}")]
    Address(SocketAddr, io::Error),
    /// The system refused a thread or a signal handler.
    #[error(transparent)]
    System(#[from] io::Error),
}

/// A socket that is ready to serve.
pub struct Server {
    listener: TcpListener,
    settings: Settings,
}

/// What every request shares.
struct State {
    settings: Settings,
    models: Vec<Served>,
    queue: Arc<Semaphore>,
    worker: Worker,
    metrics: Metrics,
}

impl Server {
    /// Takes the address, unless that would let other hosts in unasked.
    pub fn bind(settings: Settings) -> Result<Self, Error> {
        let address = settings.address;
        if settings
            .api_key
            .as_ref()
            .is_some_and(|key| key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(Error::Setting("an API key must be printable ASCII without spaces, and not empty".into()));
        } else if !address.ip().is_loopback() && settings.api_key.is_none() && !settings.allows_anyone {
            return Err(Error::Setting(format!(
                "other hosts could reach {address}; give --api-key, or --allow-anyone"
            )));
        } else if !(1..=Semaphore::MAX_PERMITS).contains(&settings.queue) {
            return Err(Error::Setting("the queue needs room for a request".into()));
        }
        Ok(Self { listener: TcpListener::bind(address).map_err(|cause| Error::Address(address, cause))?, settings })
    }

    /// Where it listens, with the port that the system chose for a port of 0.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until SIGTERM or Ctrl-C, and then finishes the requests that it has. A second signal ends it at once.
    pub fn run(self, models: Vec<Served>) -> Result<(), Error> {
        Served::check_names(&models)?;
        let (queue, worker) = (Semaphore::new(self.settings.queue).into(), Worker::start(&models)?);
        let state = Arc::new(State { settings: self.settings, models, queue, worker, metrics: Metrics::default() });
        // These threads only parse, tokenize and compile schemas.
        let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(4).enable_all().build()?;
        self.listener.set_nonblocking(true)?;
        let outcome = runtime.block_on(serve(self.listener, state));
        runtime.shutdown_background();
        Ok(outcome?)
    }
}

async fn serve(listener: TcpListener, state: Arc<State>) -> io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| drop(stream.set_nodelay(true)));
    let (stop, mut stopped) = watch::channel(());
    let serving = axum::serve(listener, routes::router(state.clone()));
    let serving = serving.with_graceful_shutdown(async move { drop(stopped.changed().await) });
    let stopping = async {
        signal().await?;
        stop.send_replace(());
        let is_idle = || state.queue.available_permits() == state.settings.queue;
        let rest = async {
            while !is_idle() {
                tokio::time::sleep(LAST_WAIT / 100).await;
            }
            tokio::time::sleep(LAST_WAIT).await;
        };
        tokio::select! { () = rest => Ok(()), again = signal() => again }
    };
    tokio::select! { biased; outcome = stopping => outcome, outcome = serving.into_future() => outcome }
}

async fn signal() -> io::Result<()> {
    #[cfg(unix)]
    {
        let mut terminations = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
        tokio::select! { _ = terminations.recv() => Ok(()), outcome = tokio::signal::ctrl_c() => outcome }
    }
    #[cfg(not(unix))]
    tokio::signal::ctrl_c().await
}
