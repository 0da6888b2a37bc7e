//! `stampede top`: asks every process for a report, again and again, and shows them merged.

pub mod merge;
mod screen;
mod view;

use std::collections::VecDeque;
use std::io::{IsTerminal, stdin, stdout};
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use self::merge::Summary;
use self::screen::{Input, Screen};
use crate::Output;
use crate::fleet::report::Report;
use crate::fleet::{Edit, Fleet};
use crate::text::printable;

/// The time between the first two rounds of reports, which give the first rates.
const FIRST_PERIOD: Duration = Duration::from_millis(500);
const PERIOD: Duration = Duration::from_secs(1);

/// How long a round waits for a process: a little over one heartbeat, so that two rounds end within
/// 2 s even if a process was killed.
const ROUND_WAIT: Duration = Duration::from_millis(650);

/// Rates cover this many rounds.
const ROUNDS: usize = 5;

struct Watcher<'a> {
    fleet: &'a Fleet,
    rounds: VecDeque<Vec<Report>>,
    next: Instant,
}

impl<'a> Watcher<'a> {
    async fn start(fleet: &'a Fleet) -> Result<Self> {
        let next = Instant::now() + FIRST_PERIOD;
        let first = fleet.ask_within(Vec::new(), ROUND_WAIT).await?;
        Ok(Self {
            fleet,
            rounds: [first.reports].into(),
            next,
        })
    }

    async fn next(&mut self) -> Result<Summary> {
        sleep_until(self.next).await;
        self.next = Instant::now() + PERIOD;
        let answers = self
            .fleet
            .ask_within(vec![Edit::request("labels")], ROUND_WAIT)
            .await?;
        let (reports, earlier): (_, Vec<_>) =
            (&answers.reports, self.rounds.iter().flatten().collect());
        let summary = Summary {
            namespace: self.fleet.admin.namespace().to_owned(),
            processes: merge::processes(reports, &earlier),
            silent_processes: answers.silent(),
            functions: merge::functions(reports, &earlier),
            origins: merge::origins(reports),
            hottest: merge::hottest(reports),
            overrides: answers.state.control.overrides,
            origin_overrides: answers.state.control.limits,
            tag_invalidations: reports
                .iter()
                .map(|it| it.tag_invalidations)
                .fold(0, u64::saturating_add),
            outage_loads_per_second: merge::outage_loads(reports, &earlier),
        };
        self.rounds.push_back(answers.reports);
        if self.rounds.len() > ROUNDS {
            self.rounds.pop_front();
        }
        Ok(summary)
    }
}

pub fn has_terminal() -> bool {
    stdin().is_terminal() && stdout().is_terminal()
}

pub async fn once(fleet: &Fleet) -> Result<Output> {
    let summary = Watcher::start(fleet).await?.next().await?;
    Ok(Output::new(
        view::lines(&summary, usize::MAX),
        serde_json::to_value(&summary)?,
    ))
}

/// Runs until `q`. It outlasts an outage of Redis, and shows the cause meanwhile.
pub async fn live(fleet: &Fleet) -> Result<()> {
    let mut watcher = Watcher::start(fleet).await?;
    let mut latest = watcher.next().await;
    let mut screen = Screen::open()?;
    loop {
        let mut next = pin!(watcher.next());
        latest = loop {
            screen.draw(|rows| {
                let mut lines = match &latest {
                    Ok(summary) => view::lines(summary, rows),
                    Err(error) => format!("{error:#}").lines().map(printable).collect(),
                };
                lines
                    .iter_mut()
                    .take(1)
                    .for_each(|line| line.push_str("  (q quits)"));
                lines
            })?;
            tokio::select! {
                next = &mut next => break next,
                input = screen.input() => match input {
                    Input::Quit => return Ok(()),
                    Input::Resize => {}
                },
            }
        };
    }
}
