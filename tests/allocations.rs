//! A hit in memory allocates nothing. This is a binary of its own because it replaces the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;

use stampede::{Cache, cached};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The allocations in many hits, once the entry and this thread's counters exist.
async fn in_hits<T>(call: impl AsyncFn() -> T) -> usize {
    const HITS: usize = 10_000;
    for _ in 0..HITS {
        call().await;
    }
    let before = ALLOCATIONS.get();
    for _ in 0..HITS {
        call().await;
    }
    ALLOCATIONS.get() - before
}

#[tokio::test]
async fn a_hit_allocates_nothing_under_any_strategy() {
    #[cached(ttl = "1h")]
    async fn lock(id: u64) -> u64 {
        id
    }
    #[cached(ttl = "1h", strategy = "stale")]
    async fn stale(name: &str, scope: Option<&str>) -> Result<Arc<str>, std::io::Error> {
        Ok(scope.unwrap_or(name).into())
    }
    #[cached(ttl = "1h", strategy = "xfetch", jitter = 0.1)]
    async fn xfetch(pair: (u32, &str)) -> Option<u32> {
        Some(pair.0)
    }

    assert_eq!(in_hits(async || lock(1).await).await, 0);
    assert_eq!(
        in_hits(async || stale("name", Some("scope")).await).await,
        0
    );
    assert_eq!(in_hits(async || xfetch((1, "a")).await).await, 0);
}

#[tokio::test]
async fn a_hit_allocates_nothing_for_tags_labels_closures_or_generics() {
    #[cached(
        ttl = "1h",
        skip(cache),
        cache = cache,
        tags("user:{name}"),
        label = "user {name}",
        cache_if = |v| *v == name.len()
    )]
    async fn length<T>(cache: &Cache, name: &str) -> usize {
        name.len()
    }

    let cache = Cache::builder().build().unwrap();
    assert_eq!(in_hits(async || length::<u8>(&cache, "ada").await).await, 0);
}

#[tokio::test]
async fn a_hit_allocates_only_what_the_values_clone_does() {
    #[cached(ttl = "1h")]
    async fn name(id: u64) -> String {
        id.to_string()
    }

    assert_eq!(in_hits(async || name(1).await).await, 10_000);
}
