//! The kinds of function that the attribute goes on.

use std::fmt::Display;
use std::hash::Hash;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use serde::Serialize;
use stampede::{cached, testing};

use crate::support::{Loads, send};

#[tokio::test]
async fn a_method_with_a_where_clause_may_use_the_names_that_a_macro_would() {
    struct Store<T>(T, Loads);
    impl<T> Store<T>
    where
        T: Display,
    {
        #[cached(ttl = "5m", skip(self))]
        async fn get<K>(&self, key: K, cache: u8, result: u8, __key: u8, __shape: u8) -> String
        where
            K: Serialize + Hash + Display,
        {
            format!(
                "{} {key}{cache}{result}{__key}{__shape} {}",
                self.0,
                self.1.next()
            )
        }
    }

    let (_cache, store) = (testing::fresh(), Store("shop", Loads::default()));
    assert_eq!(store.get("k", 1, 2, 3, 4).await, "shop k1234 1");
    assert_eq!(store.get("k", 1, 2, 3, 4).await, "shop k1234 1");
    assert_eq!(store.get("k", 1, 2, 3, 5).await, "shop k1235 2");
}

#[tokio::test]
async fn every_kind_of_receiver_is_accepted() {
    #[derive(Serialize, Hash)]
    struct Count(u32);
    impl Count {
        #[cached(ttl = "5m")]
        async fn owned(mut self) -> u32 {
            self.0 += 1;
            self.0
        }
        #[cached(ttl = "5m", skip(self))]
        async fn mutable(&mut self) -> u32 {
            self.0 += 1;
            self.0
        }
        #[cached(ttl = "5m")]
        async fn shared(self: Arc<Self>) -> u32 {
            Self::owned(Self(self.0)).await
        }
        #[cached(ttl = "5m", skip(self), key(self.0))]
        async fn pinned(self: Pin<&mut Self>) -> u32 {
            self.0
        }
    }

    let (_cache, mut count) = (testing::fresh(), Count(1));
    assert_eq!((count.mutable().await, count.mutable().await), (2, 2));
    assert_eq!(Pin::new(&mut count).pinned().await, 2);
    assert_eq!(count.owned().await, 3);
    assert_eq!(Arc::new(Count(5)).shared().await, 6);
}

#[tokio::test]
async fn a_default_method_has_separate_entries_for_each_implementor() {
    trait Source {
        const NAME: &str;
        #[cached(ttl = "5m", skip(self, loads))]
        async fn describe(&self, loads: &Loads) -> String {
            format!("{} {}", Self::NAME, loads.next())
        }
    }
    impl Source for u8 {
        const NAME: &str = "u8";
    }
    impl Source for i8 {
        const NAME: &str = "i8";
    }
    impl Source for () {
        const NAME: &str = "unit";
        #[cached(ttl = "5m", skip(loads))]
        async fn describe(&self, loads: &Loads) -> String {
            format!("own {}", loads.next())
        }
    }

    let (_cache, loads) = (testing::fresh(), &Loads::default());
    for _ in 0..2 {
        assert_eq!(0u8.describe(loads).await, "u8 1");
        assert_eq!(0i8.describe(loads).await, "i8 2");
        assert_eq!(().describe(loads).await, "own 3");
    }
}

#[tokio::test]
async fn a_body_need_not_be_send() {
    #[cached(ttl = "5m", skip(local))]
    async fn read(local: Rc<u32>) -> Result<u32, Rc<str>> {
        tokio::task::yield_now().await;
        Ok(*local)
    }

    let _cache = testing::fresh();
    assert_eq!(read(Rc::new(1)).await, Ok(1));
    assert_eq!(read(Rc::new(2)).await, Ok(1));
}

#[tokio::test]
async fn a_function_recurses_without_boxing_and_stays_send() {
    #[cached(ttl = "5m", skip(loads))]
    async fn fibonacci(loads: &Loads, n: u32) -> u64 {
        loads.next();
        if n < 2 {
            return n.into();
        }
        fibonacci(loads, n - 1).await + fibonacci(loads, n - 2).await
    }

    let (_cache, loads) = (testing::fresh(), &Loads::default());
    assert_eq!(send(fibonacci(loads, 30)).await, 832_040);
    assert_eq!(loads.count(), 31);
}

#[tokio::test]
async fn an_unsafe_function_with_a_raw_name_and_inner_attributes_is_accepted() {
    #[cached(ttl = "5m", skip(pointer))]
    async unsafe fn r#match(pointer: *const u8) -> u8 {
        #![allow(unused_mut)]
        // SAFETY: the caller passes a pointer to a live `u8`.
        let mut byte = unsafe { *pointer };
        byte & 0x0f
    }

    let _cache = testing::fresh();
    // SAFETY: the temporary lives to the end of the statement.
    assert_eq!(unsafe { r#match(&7) }.await, 7);
}

#[tokio::test]
async fn a_crate_of_edition_2021_needs_only_the_runtime_under_any_name() {
    let _cache = testing::fresh();
    let first = edition2021::load("a", 1).await.unwrap();
    assert_eq!(edition2021::load("a", 1).await.unwrap(), first);
    edition2021::load_entry("a", 1).invalidate().await.unwrap();
    assert_ne!(edition2021::load("a", 1).await.unwrap(), first);
    assert_eq!(
        edition2021::Tenant("t".into())
            .join(&(1, 2), Some("s"))
            .await,
        "t1s"
    );
}
