//! What eviction keeps, on a Zipf trace with room for a tenth of the keys.

use rig::harness::{RUNTIME, interleave, pick};
use rig::origin;
use rig::report::{at_most, heading, row, table};
use stampede::{Cache, cached};

/// Given a trace and room for so many entries, it gives the hit rate and the entries held.
type Replay = fn(&[u64], usize) -> [f64; 2];

pub fn run() {
    let keys = pick(100_000, 10_000);
    heading(
        "Hit rate",
        &format!(
            "Zipf traces of {} calls over {keys} keys, from an empty cache with room for {}.",
            5 * keys,
            keys / 10
        ),
    );
    let mut entrants: [(&str, Replay); 3] =
        [("stampede", ours), ("moka", moka), ("quick_cache", quick)];
    for exponent in [0.8, 1.0] {
        let traces: Vec<_> = (0..pick(3, 1))
            .map(|seed| zipf(keys, exponent, seed))
            .collect();
        let results = interleave(traces.len(), &mut entrants, |(_, replay), round| {
            replay(&traces[round], keys / 10)
        });
        table(
            &format!("Exponent {exponent}"),
            &[
                "Hits, %",
                "Entries held",
                "Points ahead of stampede: at most 2",
            ],
        );
        for (index, [rate, entries]) in results.iter().enumerate() {
            let lead = (index > 0).then(|| at_most(rate.median() - results[0][0].median(), 2.0));
            row(
                entrants[index].0,
                [
                    rate.to_string(),
                    entries.to_string(),
                    lead.unwrap_or_default(),
                ],
            );
        }
    }
}

fn zipf(keys: usize, exponent: f64, seed: u64) -> Vec<u64> {
    let add_weight = |sum: &mut f64, rank| {
        *sum += (rank as f64).powf(-exponent);
        Some(*sum)
    };
    let sums: Vec<_> = (1..=keys).scan(0.0, add_weight).collect();
    let mut random = fastrand::Rng::with_seed(seed);
    let draw = |_| {
        let point = random.f64() * sums[keys - 1];
        sums.partition_point(|&sum| sum < point) as u64
    };
    (0..5 * keys).map(draw).collect()
}

fn hit_rate<F: Future>(trace: &[u64], call: impl Fn(u64) -> F) -> f64 {
    let loads = origin::loads();
    RUNTIME.block_on(async {
        for &key in trace {
            call(key).await;
        }
    });
    100.0 - 100.0 * (origin::loads() - loads) as f64 / trace.len() as f64
}

#[cached(ttl = "1h", skip(cache), cache = cache)]
async fn number(cache: &Cache, key: u64) -> u64 {
    origin::number(key).await
}

fn ours(trace: &[u64], room: usize) -> [f64; 2] {
    // Its limit is in bytes, so weigh the trace's entries first.
    let scale = Cache::default();
    hit_rate(&trace[..room], |key| number(&scale, key));
    let memory = scale.stats().memory;
    let limit = memory.bytes * room / memory.entries;

    let cache = Cache::builder().memory_limit(limit).build().unwrap();
    let rate = hit_rate(trace, |key| number(&cache, key));
    [rate, cache.stats().memory.entries as f64]
}

fn moka(trace: &[u64], room: usize) -> [f64; 2] {
    let cache = moka::future::Cache::new(room as u64);
    let rate = hit_rate(trace, |key| cache.get_with(key, origin::number(key)));
    RUNTIME.block_on(cache.run_pending_tasks());
    [rate, cache.entry_count() as f64]
}

fn quick(trace: &[u64], room: usize) -> [f64; 2] {
    let cache = &quick_cache::sync::Cache::<u64, u64>::new(room);
    let rate = hit_rate(trace, |key| async move {
        let body = async { Ok::<_, ()>(origin::number(key).await) };
        cache.get_or_insert_async(&key, body).await
    });
    [rate, cache.len() as f64]
}
