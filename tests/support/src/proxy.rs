//! A network between a cache and its server that can be made slow, narrow, silent or broken.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

/// Under a bandwidth limit, connections take turns to send this many bytes.
const PACKET: usize = 16 * 1024;

/// How much unused bandwidth is carried over, so that a late timer does not lower the rate.
const CREDIT: Duration = Duration::from_millis(5);

/// A TCP proxy on a thread of its own. It passes bytes on unchanged, and in order.
pub struct Proxy {
    port: u16,
    conditions: watch::Sender<Conditions>,
    links: Arc<Links>,
}

#[derive(Clone, Copy, Default)]
struct Conditions {
    target: u16,
    most_delay: Duration,
    round_trip: Duration,
    message_delay: Duration,
    bytes_per_second: Option<u64>,
    silent: bool,
    holding_replies: bool,
    refusing: bool,
    cuts: u64,
}

/// One direction, which all connections share.
#[derive(Default)]
struct Link {
    pieces: AtomicU64,
    busy_until: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Links {
    requests: Link,
    replies: Link,
    round_trips: AtomicU64,
}

impl Proxy {
    /// Starts one in front of this loopback port. `seed` picks the delays.
    pub fn start(target: u16, seed: u64) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").expect("a port is free");
        listener.set_nonblocking(true).expect("the socket is open");
        let port = listener.local_addr().expect("the socket is bound").port();
        let (conditions, watched) = watch::channel(Conditions {
            target,
            ..Conditions::default()
        });
        let links = Arc::<Links>::default();
        let random = fastrand::Rng::with_seed(seed);
        let serving = serve(listener, watched, links.clone(), random);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("a runtime starts");
        std::thread::spawn(move || runtime.block_on(serving));
        Self {
            port,
            conditions,
            links,
        }
    }

    /// Its TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The URL that goes through it.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Holds each piece of data for a random time, up to `most`, before it reads the next.
    pub fn delay(&self, most: Duration) {
        self.conditions.send_modify(|now| now.most_delay = most);
    }

    /// Adds this to every round trip, half in each direction. It does not limit throughput.
    pub fn latency(&self, round_trip: Duration) {
        self.conditions
            .send_modify(|now| now.round_trip = round_trip);
    }

    /// Adds this to all that the server sends on connections that have subscribed. Lowering it
    /// releases what is held.
    pub fn delay_messages(&self, delay: Duration) {
        self.conditions.send_modify(|now| now.message_delay = delay);
    }

    /// Limits each direction, over all connections together. `None` lifts the limit.
    pub fn bandwidth(&self, bytes_per_second: Option<u64>) {
        self.conditions
            .send_modify(|now| now.bytes_per_second = bytes_per_second);
    }

    /// While on, data is held and connections stay open.
    pub fn silence(&self, on: bool) {
        self.conditions.send_modify(|now| now.silent = on);
    }

    /// While on, requests reach the server, and all that it sends is held.
    pub fn hold_replies(&self, on: bool) {
        self.conditions.send_modify(|now| now.holding_replies = on);
    }

    /// While on, new connections are closed at once.
    pub fn refuse(&self, on: bool) {
        self.conditions.send_modify(|now| now.refusing = on);
    }

    /// Closes every open connection, and loses the data that is held.
    pub fn cut(&self) {
        self.conditions.send_modify(|now| now.cuts += 1);
    }

    /// Sends new connections to another loopback port, as a service's address does in a failover.
    pub fn redirect(&self, target: u16) {
        self.conditions.send_modify(|now| now.target = target);
    }

    /// How many pieces of data clients have sent. For a lone caller, that is its round trips.
    pub fn requests(&self) -> u64 {
        self.links.requests.pieces.load(SeqCst)
    }

    /// As [`requests`](Self::requests), but pieces with no reply between them count as one. The
    /// system splits a long request as it likes.
    pub fn round_trips(&self) -> u64 {
        self.links.round_trips.load(SeqCst)
    }
}

async fn serve(
    listener: std::net::TcpListener,
    conditions: watch::Receiver<Conditions>,
    links: Arc<Links>,
    mut random: fastrand::Rng,
) {
    let listener = TcpListener::from_std(listener).expect("the socket is open");
    let mut dropped = conditions.clone();
    loop {
        let client = tokio::select! {
            Ok((client, _)) = listener.accept() => client,
            _ = dropped.wait_for(|_| false) => return,
        };
        let accepted = *conditions.borrow();
        if !accepted.refusing {
            let relay = Relay {
                accepted,
                conditions: conditions.clone(),
                subscribed: AtomicBool::new(false),
                awaits_reply: AtomicBool::new(false),
            };
            tokio::spawn(relay.run(client, links.clone(), random.fork()));
        }
    }
}

/// One client's connection.
struct Relay {
    /// The conditions when the client came.
    accepted: Conditions,
    conditions: watch::Receiver<Conditions>,
    subscribed: AtomicBool,
    awaits_reply: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    ToServer,
    ToClient,
}

impl Relay {
    async fn run(
        self,
        mut client: TcpStream,
        links: Arc<Links>,
        mut random: fastrand::Rng,
    ) -> io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", self.accepted.target)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let (up, down) = (Direction::ToServer, Direction::ToClient);
        let requests = self.pass(up, from_client, to_server, &links, random.fork());
        let replies = self.pass(down, from_server, to_client, &links, random.fork());
        let mut cut = self.conditions.clone();
        tokio::select! {
            biased;
            _ = async { cut.wait_for(|now| now.cuts != self.accepted.cuts).await.is_ok() } => Ok(()),
            ended = requests => ended,
            ended = replies => ended,
        }
    }

    /// Ends once the sender has closed and all that it sent is delivered.
    async fn pass(
        &self,
        direction: Direction,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        links: &Links,
        mut random: fastrand::Rng,
    ) -> io::Result<()> {
        let is_request = direction == Direction::ToServer;
        let link = match direction {
            Direction::ToServer => &links.requests,
            Direction::ToClient => &links.replies,
        };
        let (hold, mut held) = mpsc::unbounded_channel();
        let read = async move {
            let mut buffer = vec![0; 256 * 1024];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                let piece = buffer[..length].to_vec();
                link.pieces.fetch_add(1, SeqCst);
                if !self.awaits_reply.swap(is_request, SeqCst) && is_request {
                    links.round_trips.fetch_add(1, SeqCst);
                }
                if is_request && subscribes(&piece) {
                    self.subscribed.store(true, SeqCst);
                }
                let most = self.conditions.borrow().most_delay;
                if !most.is_zero() {
                    sleep(most.mul_f64(random.f64())).await;
                }
                hold.send((Instant::now(), piece))
                    .map_err(io::Error::other)?;
            }
            Ok(())
        };
        let write = async {
            while let Some((sent, piece)) = held.recv().await {
                self.until_due(direction, sent).await?;
                let Some(rate) = self.conditions.borrow().bytes_per_second else {
                    to.write_all(&piece).await?;
                    continue;
                };
                for packet in piece.chunks(PACKET) {
                    link.carry(packet.len(), rate).await;
                    to.write_all(packet).await?;
                }
            }
            Ok(())
        };
        tokio::try_join!(read, write).map(|((), ())| ())
    }

    async fn until_due(&self, direction: Direction, sent: Instant) -> io::Result<()> {
        let mut conditions = self.conditions.clone();
        loop {
            let now = *conditions.borrow_and_update();
            let open = !(now.silent || now.holding_replies && direction == Direction::ToClient);
            let mut due = sent + now.round_trip / 2;
            if direction == Direction::ToClient && self.subscribed.load(SeqCst) {
                due += now.message_delay;
            }
            if open && due <= Instant::now() {
                return Ok(());
            }
            tokio::select! {
                () = sleep_until(due), if open => {}
                changed = conditions.changed() => changed.map_err(io::Error::other)?,
            }
        }
    }
}

impl Link {
    /// Waits for the link to carry what came before, and then this many bytes.
    async fn carry(&self, bytes: usize, bytes_per_second: u64) {
        let done = {
            let mut busy_until = self.busy_until.lock().expect("nothing panics under it");
            let earliest = Instant::now() - CREDIT;
            let begins = busy_until.map_or(earliest, |busy| busy.max(earliest));
            let takes = Duration::from_secs_f64(bytes as f64 / bytes_per_second as f64);
            *busy_until.insert(begins + takes)
        };
        if done > Instant::now() {
            sleep_until(done).await;
        }
    }
}

/// A subscription follows at most a short handshake, so a long piece is not searched.
fn subscribes(piece: &[u8]) -> bool {
    const COMMAND: &[u8] = b"SUBSCRIBE\r\n";
    piece.len() < 512 && piece.windows(COMMAND.len()).any(|word| word == COMMAND)
}
