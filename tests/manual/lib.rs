//! The manual's pages as documentation, so that their Rust samples are compiled and run as doctests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    architecture: "docs/architecture.md",
    audits: "docs/audits.md",
    batches: "docs/batches.md",
    guarantees: "docs/guarantees.md",
    how_it_works: "docs/how-it-works.md",
    invalidation: "docs/invalidation.md",
    keys_and_values: "docs/keys-and-values.md",
    migrating: "docs/migrating.md",
    on_call: "docs/on-call.md",
    operating: "docs/operating.md",
    options: "docs/options.md",
    origin: "docs/origin.md",
    performance: "docs/performance.md",
    redis_format: "docs/redis-format.md",
    strategies: "docs/strategies.md",
    testing: "docs/testing.md",
    values_in_redis: "docs/values-in-redis.md",
    writes: "docs/writes.md",
}
