//! `stampede audit`: has every process audit its hits for a while, and reports what they found meanwhile.

mod advice;
mod evidence;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use stampede::__admin::escape;
use tokio::time::{Instant, sleep};

use self::advice::Verdict;
use self::evidence::Evidence;
use crate::Output;
use crate::fleet::report::Report;
use crate::fleet::{Edit, Fleet};
use crate::text::{count, duration, show_progress};

/// The request is renewed this often, and lasts a few times as long. So it ends soon after this program does.
const ROUND: Duration = Duration::from_secs(2);
const REQUEST: Duration = Duration::from_secs(10);

/// How long a process waits for an invalidation before it counts a difference, besides `replica_lag`.
const GRACE: Duration = Duration::from_millis(2200);

/// Each process's first report and its latest.
#[derive(Default)]
struct Reports(BTreeMap<String, [Report; 2]>);

pub async fn run(fleet: &Fleet, function: Option<&str>, length: Duration) -> Result<Output> {
    if let Some(function) = function {
        fleet.resolve(function, |_| Ok(())).await?;
    }
    let subject = function.map_or("audit".to_owned(), |name| format!("audit {}", escape(name)));
    let ask = async |lasts| {
        let request = Edit {
            subject: subject.clone(),
            rest: String::new(),
            lasts,
        };
        anyhow::Ok(
            fleet
                .ask(vec![request, Edit::request("labels")])
                .await?
                .reports,
        )
    };
    let is_interrupted = Arc::new(AtomicBool::new(false));
    #[cfg(unix)]
    {
        use signal_hook::{consts::SIGINT, flag};
        // A second Ctrl-C ends the program at once.
        flag::register_conditional_shutdown(SIGINT, 130, is_interrupted.clone())?;
        flag::register(SIGINT, is_interrupted.clone())?;
    }

    let (mut reports, began) = (Reports::default(), Instant::now());
    reports.add(ask(REQUEST).await?);
    ensure!(
        !reports.0.is_empty(),
        "no process answers: `stampede doctor` names the fix"
    );
    while began.elapsed() < length && !is_interrupted.load(Relaxed) {
        let counts = reports
            .evidence(function)
            .into_values()
            .map(|it| it.audited());
        let (audited, outdated) = counts.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        let elapsed = duration(Duration::from_secs(began.elapsed().as_secs()));
        show_progress(&format!(
            "{elapsed} of {}: {audited} hits audited, {outdated} outdated",
            duration(length)
        ));
        sleep(ROUND.min(length.saturating_sub(began.elapsed()))).await;
        // What has been found so far outlasts an outage.
        reports.add(ask(REQUEST).await.unwrap_or_default());
    }
    let took = Duration::from_secs(began.elapsed().as_secs_f64().round() as u64);
    reports.add(ask(Duration::ZERO).await.unwrap_or_default());
    show_progress("waiting for invalidations that are on their way");
    let lag = reports
        .0
        .values()
        .map(|[_, last]| last.replica_lag_ms)
        .max();
    sleep(GRACE + Duration::from_millis(lag.unwrap_or(0))).await;
    reports.add(
        fleet
            .ask(vec![Edit::request("labels")])
            .await
            .map(|it| it.reports)
            .unwrap_or_default(),
    );
    show_progress("");

    let mut verdicts: Vec<_> = reports
        .evidence(function)
        .into_iter()
        .map(|(name, it)| Verdict::new(name, &it))
        .collect();
    verdicts.sort_by_key(|it| std::cmp::Reverse((it.outdated, it.audited)));
    let mut lines = vec![format!(
        "audited {} for {}",
        count(reports.0.len(), "process", "processes"),
        duration(took)
    )];
    for verdict in &verdicts {
        lines.push(String::new());
        lines.extend(view::lines(verdict));
    }
    Ok(Output::new(
        lines,
        json!({ "processes": reports.0.len(), "seconds": took.as_secs(), "functions": verdicts }),
    ))
}

impl Reports {
    fn add(&mut self, reports: Vec<Report>) {
        for report in reports {
            let pair = self
                .0
                .entry(report.id.clone())
                .or_insert_with(|| [report.clone(), Report::default()]);
            pair[1] = report;
        }
    }

    fn evidence(&self, only: Option<&str>) -> BTreeMap<String, Evidence> {
        let mut all = BTreeMap::<_, Evidence>::new();
        for [first, last] in self.0.values() {
            for name in last
                .functions
                .keys()
                .filter(|&name| only.is_none_or(|it| it == name))
            {
                all.entry(name.clone()).or_default().add(name, first, last);
            }
        }
        all
    }
}
