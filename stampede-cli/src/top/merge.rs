//! The reports of all processes as one picture. Its fields are those of `top --json`.

use std::collections::BTreeMap;

use serde::Serialize;
use stampede::__admin::OriginOverride;
use stampede::stats::Override;

use crate::fleet::report::{Counts, Report};

const HOTTEST: usize = 20;

#[derive(Debug, Serialize)]
pub struct Summary {
    pub namespace: String,
    pub processes: Vec<ProcessRow>,
    pub silent_processes: usize,
    pub overrides: Vec<Override>,
    pub origin_overrides: Vec<OriginOverride>,
    pub tag_invalidations: u64,
    /// An estimate for a long outage of Redis.
    pub outage_loads_per_second: f64,
    pub functions: Vec<FunctionRow>,
    pub origins: Vec<OriginRow>,
    pub hottest: Vec<KeyRow>,
}

#[derive(Debug, Serialize)]
pub struct ProcessRow {
    pub host: String,
    pub pid: u32,
    pub program: String,
    pub uptime_ms: u64,
    pub calls_per_second: f64,
    pub hit_rate: Option<f64>,
    pub memory_bytes: u64,
    pub memory_limit: u64,
    pub entries: u64,
    pub redis: String,
}

/// Counts run from each process's start. Rates, shares and times cover the time between two
/// reports; shares and times run from the start too, if nothing happened in between.
#[derive(Debug, Serialize)]
pub struct FunctionRow {
    pub name: String,
    pub calls: u64,
    pub memory_hits: u64,
    pub redis_hits: u64,
    pub shared: u64,
    pub refused: Option<u64>,
    pub stale_hits: u64,
    pub loads: u64,
    pub errors: u64,
    pub in_flight: u64,
    pub audited: u64,
    pub outdated: u64,
    pub unchanged: u64,
    pub changed: u64,
    pub invalidations: u64,
    pub sets: u64,
    pub calls_per_second: f64,
    pub loads_per_second: f64,
    pub errors_per_second: f64,
    pub hit_rate: Option<f64>,
    pub stale_rate: Option<f64>,
    pub load_p50_ms: Option<f64>,
    pub load_p99_ms: Option<f64>,
}

#[derive(Debug, Default, Serialize)]
pub struct OriginRow {
    pub name: String,
    pub concurrency: Option<u64>,
    pub rate_per_second: Option<f64>,
    pub running: u64,
    pub waiting: u64,
    pub paused_ms: u64,
    /// Since each process started.
    pub refusals: Option<u64>,
}

#[derive(Debug, Default, Serialize)]
pub struct KeyRow {
    pub function: String,
    pub label: String,
    pub calls_per_second: f64,
    pub hit_rate: f64,
    pub load_time_ms: f64,
    pub processes: usize,
}

/// What one function, or all of one process's, did.
#[derive(Default)]
struct Activity {
    total: Counts,
    recent: Counts,
    /// Calls, loads, errors, and hits in memory.
    per_second: [f64; 4],
}

impl Activity {
    fn of_process(report: &Report, earlier: &[&Report]) -> Self {
        let (mut activity, baseline) = (Self::default(), baseline(report, earlier));
        for name in report.functions.keys() {
            activity.add(name, report, baseline);
        }
        activity
    }

    fn add(&mut self, name: &str, report: &Report, earlier: Option<&Report>) {
        let counts = &report.functions[name];
        self.total.combine(counts, u64::saturating_add);
        let Some(earlier) = earlier.filter(|it| it.uptime_ms < report.uptime_ms) else {
            return;
        };
        let mut recent = counts.clone();
        if let Some(before) = earlier.functions.get(name) {
            recent.combine(before, u64::saturating_sub);
        }
        let seconds = (report.uptime_ms - earlier.uptime_ms) as f64 / 1e3;
        for (rate, count) in self.per_second.iter_mut().zip([
            recent.calls,
            recent.loads,
            recent.errors,
            recent.memory_hits,
        ]) {
            *rate += count as f64 / seconds;
        }
        self.recent.combine(&recent, u64::saturating_add);
    }

    fn share(&self, part: fn(&Counts) -> u64) -> Option<f64> {
        let counts = [&self.recent, &self.total]
            .into_iter()
            .find(|it| it.calls > 0)?;
        Some((part(counts) as f64 / counts.calls as f64).min(1.0))
    }

    fn hit_rate(&self) -> Option<f64> {
        self.share(|counts| counts.memory_hits.saturating_add(counts.redis_hits))
    }

    fn load_ms(&self, quantile: f64) -> Option<f64> {
        self.recent
            .load_ms(quantile)
            .or_else(|| self.total.load_ms(quantile))
    }
}

/// `earlier` has older reports, oldest first.
fn baseline<'a>(report: &Report, earlier: &[&'a Report]) -> Option<&'a Report> {
    earlier.iter().copied().find(|it| it.id == report.id)
}

pub fn processes(reports: &[Report], earlier: &[&Report]) -> Vec<ProcessRow> {
    let row = |report: &Report| {
        let activity = Activity::of_process(report, earlier);
        ProcessRow {
            host: report.host.clone(),
            pid: report.pid,
            program: report.program.clone(),
            uptime_ms: report.uptime_ms,
            calls_per_second: activity.per_second[0],
            hit_rate: activity.hit_rate(),
            memory_bytes: report.memory_bytes,
            memory_limit: report.memory_limit,
            entries: report.entries,
            redis: report.redis.clone(),
        }
    };
    reports.iter().map(row).collect()
}

/// Without Redis, each call that memory does not answer is a load. So is the first after a copy's trust has ended,
/// which it does after three quarters of `offline_ttl` on average.
pub fn outage_loads(reports: &[Report], earlier: &[&Report]) -> f64 {
    let of_process = |report: &Report| {
        let [calls, _, _, memory_hits] = Activity::of_process(report, earlier).per_second;
        let endings = report.entries as f64 / (0.75 * report.offline_ttl_ms.max(1) as f64 / 1e3);
        calls - memory_hits + endings.min(memory_hits)
    };
    reports.iter().map(of_process).fold(0.0, |sum, it| sum + it)
}

/// The busiest first.
pub fn functions(reports: &[Report], earlier: &[&Report]) -> Vec<FunctionRow> {
    let mut functions = BTreeMap::<&str, Activity>::new();
    for report in reports {
        let baseline = baseline(report, earlier);
        for name in report.functions.keys() {
            functions
                .entry(name)
                .or_default()
                .add(name, report, baseline);
        }
    }
    let row = |(name, activity): (&str, Activity)| FunctionRow {
        name: name.to_owned(),
        calls: activity.total.calls,
        memory_hits: activity.total.memory_hits,
        redis_hits: activity.total.redis_hits,
        shared: activity.total.shared,
        refused: activity.total.refused,
        stale_hits: activity.total.stale_hits,
        loads: activity.total.loads,
        errors: activity.total.errors,
        in_flight: activity.total.in_flight,
        audited: activity.total.audited,
        outdated: activity.total.outdated,
        unchanged: activity.total.unchanged,
        changed: activity.total.changed,
        invalidations: activity.total.invalidations,
        sets: activity.total.sets,

        calls_per_second: activity.per_second[0],
        loads_per_second: activity.per_second[1],
        errors_per_second: activity.per_second[2],
        hit_rate: activity.hit_rate(),
        stale_rate: activity.share(|counts| counts.stale_hits),
        load_p50_ms: activity.load_ms(0.5),
        load_p99_ms: activity.load_ms(0.99),
    };
    let mut rows: Vec<_> = functions.into_iter().map(row).collect();
    rows.sort_by(|a, b| {
        b.calls_per_second
            .total_cmp(&a.calls_per_second)
            .then(b.calls.cmp(&a.calls))
    });
    rows
}

/// Where builds differ in a limit, the higher one is shown, since the fleet can reach it.
pub fn origins(reports: &[Report]) -> Vec<OriginRow> {
    let mut rows = BTreeMap::<&str, OriginRow>::new();
    for origin in reports.iter().flat_map(|report| &report.origins) {
        let row = rows.entry(&origin.name).or_default();
        row.name.clone_from(&origin.name);
        row.concurrency = row
            .concurrency
            .max(Some(origin.concurrency).filter(|&it| it > 0));
        if origin.rate > 0 {
            let rate = origin.rate as f64 * 1e3 / origin.period_ms.max(1) as f64;
            row.rate_per_second = Some(rate.max(row.rate_per_second.unwrap_or(0.0)));
        }
        row.running = row.running.saturating_add(origin.running);
        row.waiting = row.waiting.saturating_add(origin.waiting);
        row.refusals = row
            .refusals
            .into_iter()
            .chain(origin.refusals)
            .reduce(u64::saturating_add);
        row.paused_ms = row.paused_ms.max(origin.paused_ms);
    }
    rows.into_values().collect()
}

pub fn hottest(reports: &[Report]) -> Vec<KeyRow> {
    let mut rows = BTreeMap::<_, KeyRow>::new();
    for key in reports.iter().flat_map(|report| &report.keys) {
        let row = rows.entry((&key.function, &key.label)).or_default();
        let calls = row.calls_per_second + key.calls_per_second;
        let hits = row.calls_per_second * row.hit_rate + key.calls_per_second * key.hit_rate;
        *row = KeyRow {
            function: key.function.clone(),
            label: key.label.clone(),
            calls_per_second: calls,
            hit_rate: hits / calls.max(f64::MIN_POSITIVE),
            load_time_ms: row.load_time_ms.max(key.load_micros as f64 / 1e3),
            processes: row.processes + 1,
        };
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by(|a, b| b.calls_per_second.total_cmp(&a.calls_per_second));
    rows.truncate(HOTTEST);
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(id: &str, uptime_ms: u64, lines: &str) -> Report {
        let text = format!("process 0 {uptime_ms} host 1 shop 0 0 0 connected\n{lines}");
        Report::parse(id, text.as_bytes()).unwrap()
    }

    #[test]
    fn rates_come_from_each_processs_own_two_reports() {
        let earlier = [
            report("a", 1000, "function f 100 100 0 0 0 0 0 0 "),
            report("b", 5000, ""),
        ];
        let latest = [
            report("a", 2000, "function f 200 150 0 0 0 50 0 0 1000:50"),
            report("b", 5500, "function f 100 0 100 0 0 0 0 0 "),
            report("new", 10, "function f 7 0 0 0 0 7 0 0 9000:7"),
        ];
        let row = &functions(&latest, &[&earlier[0], &earlier[1]])[0];
        assert_eq!(
            (row.calls, row.calls_per_second, row.loads_per_second),
            (307, 300.0, 50.0)
        );
        assert_eq!((row.hit_rate, row.load_p99_ms), (Some(0.75), Some(1.0)));
    }

    #[test]
    fn a_percentile_is_of_all_loads_and_not_of_the_processes_percentiles() {
        let reports = [
            report("a", 1, "function f 0 0 0 0 0 0 0 0 1000:97"),
            report("b", 1, "function f 0 0 0 0 0 0 0 0 1000:1,900000:2"),
        ];
        let row = &functions(&reports, &[])[0];
        assert_eq!((row.load_p50_ms, row.load_p99_ms), (Some(1.0), Some(900.0)));
    }

    #[test]
    fn an_outage_costs_the_hits_in_redis_and_a_load_for_each_copy_that_ends() {
        let at = |uptime: u64, counts| {
            let text = format!(
                "process 0 {uptime} host 1 shop 0 0 900 connected 30000\nfunction f {counts} 0 0 0 0 0 "
            );
            Report::parse("a", text.as_bytes()).unwrap()
        };
        assert_eq!(
            outage_loads(&[at(1000, "510 500 10")], &[&at(0, "0 0 0")]),
            10.0 + 40.0
        );
        assert_eq!(outage_loads(&[at(1000, "5 5 0")], &[&at(0, "0 0 0")]), 5.0);
    }

    #[test]
    fn refusals_are_summed_over_the_processes() {
        let reports = [
            report(
                "a",
                1,
                "origin bank 1 0 0 1 0 0 3\nfunction f 5 0 0 0 0 0 0 0  5",
            ),
            report(
                "b",
                1,
                "origin bank 1 0 0 0 0 0 4\nfunction f 7 0 0 0 0 1 0 0 9:1 6",
            ),
        ];
        assert_eq!(origins(&reports)[0].refusals, Some(7));
        assert_eq!(functions(&reports, &[])[0].refused, Some(11));
    }

    #[test]
    fn a_key_that_is_second_everywhere_can_be_the_fleets_hottest() {
        let reports = [
            report("a", 1, "key f x 40 1 0\nkey f user%201 30 1 0"),
            report("b", 1, "key f y 40 1 0\nkey f user%201 30 0.5 2000"),
        ];
        let row = &hottest(&reports)[0];
        assert_eq!(
            (&*row.label, row.calls_per_second, row.hit_rate),
            ("user 1", 60.0, 0.75)
        );
        assert_eq!((row.processes, row.load_time_ms), (2, 2.0));
    }
}
