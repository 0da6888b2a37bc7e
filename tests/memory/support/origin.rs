use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{fmt, io};

use tokio::time::Instant;

/// How long a load takes unless the test says otherwise.
pub const LOAD: Duration = Duration::from_millis(100);

/// What cached functions read. Its answer is the number of the load, from 1, so a caller's value
/// shows which load served it.
#[derive(Clone)]
pub struct Origin(Arc<Mutex<State>>);

struct State {
    latency: Duration,
    mood: Mood,
    starts: Vec<Instant>,
    running: u32,
    peak: u32,
}

/// How the loads that begin from now on will end.
#[derive(Clone, Copy, Debug)]
pub enum Mood {
    Up,
    Down,
    Hung,
    Panicking,
}

/// The failure of the load with this number.
#[derive(Clone, Debug, PartialEq)]
pub struct Down(pub u32);

struct Running<'a>(&'a Origin);

impl Origin {
    pub fn new() -> Self {
        Self::taking(LOAD)
    }

    pub fn instant() -> Self {
        Self::taking(Duration::ZERO)
    }

    pub fn taking(latency: Duration) -> Self {
        Self(Arc::new(Mutex::new(State {
            latency,
            mood: Mood::Up,
            starts: Vec::new(),
            running: 0,
            peak: 0,
        })))
    }

    pub fn set_latency(&self, latency: Duration) {
        self.state().latency = latency;
    }

    pub fn turn(&self, mood: Mood) {
        self.state().mood = mood;
    }

    pub async fn try_read(&self) -> Result<u32, Down> {
        let (number, latency, mood) = {
            let mut state = self.state();
            state.starts.push(Instant::now());
            state.running += 1;
            state.peak = state.peak.max(state.running);
            (state.starts.len() as u32, state.latency, state.mood)
        };
        let _running = Running(self);
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        match mood {
            Mood::Up => Ok(number),
            Mood::Down => Err(Down(number)),
            Mood::Hung => std::future::pending().await,
            Mood::Panicking => panic!("load {number} panicked"),
        }
    }

    pub async fn read(&self) -> u32 {
        self.try_read().await.expect("the origin is up")
    }

    /// Fails with an error that is not `Clone`.
    pub async fn read_io(&self) -> io::Result<u32> {
        self.try_read().await.map_err(io::Error::other)
    }

    pub fn loads(&self) -> u32 {
        self.state().starts.len() as u32
    }

    pub fn starts(&self) -> Vec<Instant> {
        self.state().starts.clone()
    }

    pub fn running(&self) -> u32 {
        self.state().running
    }

    /// The most loads that ever ran at once.
    pub fn peak(&self) -> u32 {
        self.state().peak
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.state().running -= 1;
    }
}

impl fmt::Display for Down {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "load {} failed", self.0)
    }
}

impl std::error::Error for Down {}
