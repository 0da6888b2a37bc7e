//! The hottest keys, and their labels.

use stampede::{Cache, cached, testing};

use crate::support::*;

#[cached(ttl = "1h", name = "search", label = "{text}")]
async fn search(text: &str) -> usize {
    text.len()
}

#[tokio::test]
async fn at_least_nine_of_the_true_top_ten_are_found_among_a_million_keys() {
    #[cached(ttl = "1h", tier = "memory", label = "{rank}", cache = cache, skip(cache))]
    async fn ranked(cache: &Cache, rank: usize) -> usize {
        rank
    }

    const CALLS: u64 = 2_000_000;
    let zipf = (1..=1_000_000).scan(0.0, |sum, rank| {
        *sum += f64::from(rank).powf(-1.2);
        Some(*sum)
    });
    let cumulative: Vec<f64> = zipf.collect();
    let cache = Cache::builder().memory_limit(8 << 20).build().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..CALLS {
        let draw = random.f64() * cumulative[cumulative.len() - 1];
        ranked(&cache, cumulative.partition_point(|sum| *sum < draw)).await;
    }

    let stats = cache.stats();
    let top = stats.hottest[..10]
        .iter()
        .map(|key| key.label.parse::<usize>().unwrap());
    assert!(top.filter(|rank| *rank < 10).count() >= 9, "{stats}");
    assert_eq!((stats.hottest.len(), stats.functions[0].calls), (20, CALLS));
    assert!(stats.hottest[0].hit_rate > 0.99, "{stats}");
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_has_its_rate_its_share_of_hits_and_its_load_time() {
    under(&[Policy::Lock], async |policy, origin| {
        for _ in 0..40 {
            policy.read_key(origin, 1).await.unwrap();
        }
        origin.set_latency(ms(7));
        origin.turn(Mood::Down);
        for _ in 0..10 {
            policy.read_key(origin, 2).await.unwrap_err();
        }
        let [cached, failing] = &stampede::cache().stats().hottest[..] else {
            panic!("two keys were called");
        };
        assert!((cached.calls_per_second / failing.calls_per_second - 4.0).abs() < 1e-9);
        assert!((cached.hit_rate - 39.0 / 40.0).abs() < 1e-9);
        assert_eq!((cached.load_time, failing.hit_rate), (LOAD, 0.0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_key_without_a_label_is_shown_by_its_digest() {
    under(&[Policy::Lock], async |policy, origin| {
        policy.read(origin).await.unwrap();
        let key = &stampede::cache().stats().hottest[0];
        assert!(key.label.len() >= 22, "{key:?}");
        assert_eq!(
            format!("{:?}", policy.entry()),
            format!("{}:{}", key.function, key.label)
        );
    })
    .await;
}

#[tokio::test]
async fn a_long_label_is_cut_between_characters() {
    let cache = testing::fresh();
    search(&"€".repeat(1000)).await;
    assert_eq!(cache.stats().hottest[0].label, "€".repeat(66));
}

#[tokio::test]
async fn a_label_cannot_start_a_line_or_drive_a_terminal() {
    let cache = testing::fresh();
    search("a\nb\x1b[2J").await;
    let table = cache.stats().to_string();
    assert!(
        table
            .lines()
            .last()
            .unwrap()
            .starts_with(r"a\nb\u{1b}[2J  search"),
        "{table}"
    );
}
