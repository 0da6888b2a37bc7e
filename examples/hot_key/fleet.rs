//! Starts the workers and gathers their events: one worker without Redis, several with it.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval_at};

use crate::events::Event;
use crate::worker::Assignment;

const WORKERS_ON_REDIS: u32 = 4;

pub struct Fleet(Vec<Worker>);

struct Worker {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Fleet {
    /// Returns when every worker is ready to begin.
    pub async fn start(redis_url: Option<String>) -> Result<Self> {
        let workers = redis_url.as_ref().map_or(1, |_| WORKERS_ON_REDIS);
        // A new namespace makes a cold start, and leaves the server's other keys alone.
        let namespace = format!("hot-key-{}", SystemTime::UNIX_EPOCH.elapsed()?.as_micros());
        let mut fleet = Vec::new();
        for index in 0..workers {
            let assignment = Assignment {
                index,
                workers,
                redis_url: redis_url.clone(),
                namespace: namespace.clone(),
            };
            fleet.push(Worker::start(&assignment).await?);
        }
        Ok(Self(fleet))
    }

    pub fn describe(&self) -> String {
        match self.0.len() {
            1 => "in one process".to_owned(),
            workers => format!("over {workers} processes on Redis"),
        }
    }

    /// Runs the workers to their end. Each second, `progress` gets the time and the events so far.
    pub async fn play(self, progress: impl Fn(f64, &[Event])) -> Result<Vec<Event>> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let workers = self.0.into_iter();
        let workers: JoinSet<_> = workers.map(|worker| worker.play(sender.clone())).collect();
        drop(sender);

        let (start, second) = (Instant::now(), Duration::from_secs(1));
        // Loads begin and end on the half second, so look between those moments.
        let mut ticks = interval_at(start + second * 3 / 4, second);
        let mut events = Vec::new();
        loop {
            tokio::select! {
                _ = ticks.tick() => progress(start.elapsed().as_secs_f64(), &events),
                event = receiver.recv() => match event {
                    Some(event) => events.push(event),
                    None => break,
                },
            }
        }
        for result in workers.join_all().await {
            result?;
        }
        Ok(events)
    }
}

impl Worker {
    async fn start(assignment: &Assignment) -> Result<Self> {
        let mut process = Command::new(std::env::current_exe()?)
            .arg("--worker")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let line = serde_json::to_string(assignment)? + "\n";
        let input = process.stdin.as_mut().expect("it is piped");
        input.write_all(line.as_bytes()).await?;

        let mut output = BufReader::new(process.stdout.take().expect("it is piped")).lines();
        let ready = output.next_line().await?.is_some();
        ensure!(ready, "a worker could not start");
        Ok(Self { process, output })
    }

    async fn play(mut self, events: UnboundedSender<Event>) -> Result<()> {
        drop(self.process.stdin.take());
        while let Some(line) = self.output.next_line().await? {
            events.send(serde_json::from_str(&line)?)?;
        }
        let status = self.process.wait().await?;
        ensure!(status.success(), "a worker failed ({status})");
        Ok(())
    }
}
