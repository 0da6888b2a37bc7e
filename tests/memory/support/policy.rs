//! One function under each strategy, with and without `background`.

use std::time::Duration;

use stampede::{Entry, cached};

use super::{Down, Origin};

/// Also the stale window. XFetch's `beta` is so large that it refreshes from half of this on.
pub const TTL: Duration = Duration::from_secs(10);

macro_rules! policies {
    ($($policy:ident: $function:ident, $entry:ident, $($option:ident = $value:literal),*;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Policy { $($policy),* }

        $(
            #[cached(ttl = TTL, $($option = $value,)* skip(origin), entry = $entry, tags("rows"))]
            async fn $function(origin: Origin, _key: u32) -> Result<u32, Down> {
                origin.try_read().await
            }
        )*

        impl Policy {
            pub const ALL: &[Self] = &[$(Self::$policy),*];

            pub fn read_key(
                self,
                origin: &Origin,
                key: u32,
            ) -> impl Future<Output = Result<u32, Down>> + use<> {
                let origin = origin.clone();
                async move {
                    match self { $(Self::$policy => $function(origin, key).await),* }
                }
            }

            /// The entry of the key that `read` reads.
            pub fn entry(self) -> Entry<Result<u32, Down>> {
                match self { $(Self::$policy => $entry(0)),* }
            }
        }
    };
}

policies! {
    Lock: lock, lock_entry, strategy = "lock";
    LockInTask: lock_in_task, lock_in_task_entry, strategy = "lock", background = true;
    Stale: stale, stale_entry, strategy = "stale", background = false;
    StaleInTask: stale_in_task, stale_in_task_entry, strategy = "stale";
    XFetch: xfetch, xfetch_entry, strategy = "xfetch", beta = 1e12;
    XFetchInTask: xfetch_in_task, xfetch_in_task_entry, strategy = "xfetch", beta = 1e12, background = true;
}

impl Policy {
    pub const FOREGROUND: &[Self] = &[Self::Lock, Self::Stale, Self::XFetch];
    pub const BACKGROUND: &[Self] = &[Self::LockInTask, Self::StaleInTask, Self::XFetchInTask];
    pub const REFRESHED_BY_CALLER: &[Self] = &[Self::Stale, Self::XFetch];
    pub const REFRESHED_IN_TASK: &[Self] = &[Self::StaleInTask, Self::XFetchInTask];
    pub const REFRESHED: &[Self] = &[
        Self::Stale,
        Self::StaleInTask,
        Self::XFetch,
        Self::XFetchInTask,
    ];

    pub fn read(self, origin: &Origin) -> impl Future<Output = Result<u32, Down>> + use<> {
        self.read_key(origin, 0)
    }

    /// An age at which a read sets off a load: a refresh, if the strategy has them.
    pub fn due(self) -> Duration {
        match self {
            Self::XFetch | Self::XFetchInTask => TTL * 6 / 10,
            _ => TTL,
        }
    }

    /// The age from which a value is not served.
    pub fn end(self) -> Duration {
        match self {
            Self::Stale | Self::StaleInTask => 2 * TTL,
            _ => TTL,
        }
    }
}

/// Runs `test` under each policy, with a cache and an origin of its own.
pub async fn under(policies: &[Policy], test: impl AsyncFn(Policy, &Origin)) {
    for &policy in policies {
        // The harness shows this if the test fails.
        println!("under {policy:?}");
        let _cache = stampede::testing::fresh();
        test(policy, &Origin::new()).await;
    }
}
