//! A network between a cache and its server that can be made slow, silent or broken.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// A TCP proxy on a thread of its own. It passes bytes on unread, and in order.
pub struct Proxy {
    port: u16,
    conditions: watch::Sender<Conditions>,
    requests: Arc<AtomicU64>,
}

#[derive(Clone, Default)]
struct Conditions {
    most_delay: Duration,
    silent: bool,
    /// The number of a connection that is silent even if the others are not.
    lost: Option<usize>,
    refusing: bool,
    cuts: u64,
}

impl Proxy {
    /// Starts one in front of this loopback port. `seed` picks the delays.
    pub fn start(target: u16, seed: u64) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").expect("a port is free");
        listener.set_nonblocking(true).expect("the socket is open");
        let port = listener.local_addr().expect("the socket is bound").port();
        let (conditions, watched) = watch::channel(Conditions::default());
        let requests = Arc::<AtomicU64>::default();
        let serving = serve(
            listener,
            target,
            watched,
            requests.clone(),
            fastrand::Rng::with_seed(seed),
        );
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("a runtime starts");
        std::thread::spawn(move || runtime.block_on(serving));
        Self {
            port,
            conditions,
            requests,
        }
    }

    /// The URL that goes through it.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Holds each piece of data for a random time, up to `most`.
    pub fn delay(&self, most: Duration) {
        self.conditions
            .send_modify(|conditions| conditions.most_delay = most);
    }

    /// While on, data is held and connections stay open.
    pub fn silence(&self, on: bool) {
        self.conditions
            .send_modify(|conditions| conditions.silent = on);
    }

    /// Silences one connection for good. They are numbered from 0, in the order that they came.
    pub fn lose(&self, connection: usize) {
        self.conditions
            .send_modify(|conditions| conditions.lost = Some(connection));
    }

    /// While on, new connections are closed at once.
    pub fn refuse(&self, on: bool) {
        self.conditions
            .send_modify(|conditions| conditions.refusing = on);
    }

    /// Closes every open connection, and loses the data that is held.
    pub fn cut(&self) {
        self.conditions
            .send_modify(|conditions| conditions.cuts += 1);
    }

    /// How many pieces of data clients have sent. For a lone caller, that is its round trips.
    pub fn requests(&self) -> u64 {
        self.requests.load(SeqCst)
    }
}

async fn serve(
    listener: std::net::TcpListener,
    target: u16,
    conditions: watch::Receiver<Conditions>,
    requests: Arc<AtomicU64>,
    mut random: fastrand::Rng,
) {
    let listener = TcpListener::from_std(listener).expect("the socket is open");
    let mut dropped = conditions.clone();
    for number in 0.. {
        let client = tokio::select! {
            Ok((client, _)) = listener.accept() => client,
            _ = dropped.wait_for(|_| false) => return,
        };
        if !conditions.borrow().refusing {
            tokio::spawn(relay(
                client,
                number,
                target,
                conditions.clone(),
                requests.clone(),
                random.fork(),
            ));
        }
    }
}

async fn relay(
    mut client: TcpStream,
    number: usize,
    target: u16,
    conditions: watch::Receiver<Conditions>,
    requests: Arc<AtomicU64>,
    mut random: fastrand::Rng,
) -> std::io::Result<()> {
    let cuts = conditions.borrow().cuts;
    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let (mut cut, replies) = (conditions.clone(), AtomicU64::default());
    tokio::select! {
        biased;
        _ = async { cut.wait_for(|now| now.cuts != cuts).await.is_ok() } => Ok(()),
        ended = pass(number, from_client, to_server, conditions.clone(), &requests, random.fork()) => ended,
        ended = pass(number, from_server, to_client, conditions.clone(), &replies, random.fork()) => ended,
    }
}

async fn pass(
    number: usize,
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut conditions: watch::Receiver<Conditions>,
    pieces: &AtomicU64,
    mut random: fastrand::Rng,
) -> std::io::Result<()> {
    let mut buffer = vec![0; 256 * 1024];
    loop {
        let length = from.read(&mut buffer).await?;
        if length == 0 {
            return Ok(());
        }
        pieces.fetch_add(1, SeqCst);
        let most = conditions.borrow().most_delay;
        if !most.is_zero() {
            tokio::time::sleep(most.mul_f64(random.f64())).await;
        }
        let open = |now: &Conditions| !now.silent && now.lost != Some(number);
        if conditions.wait_for(open).await.is_err() {
            return Ok(());
        }
        to.write_all(&buffer[..length]).await?;
    }
}
