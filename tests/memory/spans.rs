//! What `tracing` sees.

use stampede::{cached, testing};
use tracing::{Instrument, Span, info_span};

use crate::support::*;

/// Each span's name, its parent's and that of the span that it follows from.
fn outline(trace: &Trace) -> Vec<(&'static str, Option<&'static str>, Option<&'static str>)> {
    let records = trace.take().into_iter();
    records
        .map(|record| (record.name, record.parent, record.follows))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_foreground_load_is_nested_in_its_callers_span() {
    under(Policy::FOREGROUND, async |policy, origin| {
        let trace = Trace::start();
        policy
            .read(origin)
            .instrument(info_span!("request"))
            .await
            .unwrap();
        assert_eq!(outline(&trace), [("load", Some("request"), None)]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_background_load_is_linked_to_its_callers_span() {
    under(Policy::BACKGROUND, async |policy, origin| {
        let trace = Trace::start();
        policy
            .read(origin)
            .instrument(info_span!("request"))
            .await
            .unwrap();
        assert_eq!(outline(&trace), [("load", None, Some("request"))]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_refresh_has_a_span_of_that_name() {
    under(Policy::REFRESHED, async |policy, origin| {
        policy.read(origin).await.unwrap();
        pass(policy.due()).await;
        let trace = Trace::start();
        policy
            .read(origin)
            .instrument(info_span!("request"))
            .await
            .unwrap();
        pass(LOAD).await;
        let expected = match Policy::BACKGROUND.contains(&policy) {
            true => ("refresh", None, Some("request")),
            false => ("refresh", Some("request"), None),
        };
        assert_eq!(outline(&trace), [expected]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_wait_has_a_span_with_the_function_and_key_of_its_load() {
    under(&[Policy::Lock], async |policy, origin| {
        let trace = Trace::start();
        start(policy.read(origin)).await;
        policy
            .read(origin)
            .instrument(info_span!("request"))
            .await
            .unwrap();

        let [load, wait] = &trace.take()[..] else {
            panic!("one caller loaded and one waited");
        };
        assert_eq!(
            (load.name, wait.name, wait.parent),
            ("load", "wait", Some("request"))
        );
        let key = &stampede::cache().stats().hottest[0];
        let fields = format!("function={:?} key={} ", key.function, key.label);
        assert_eq!([&load.fields, &wait.fields], [&fields; 2]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_hit_records_nothing_even_during_a_refresh() {
    under(Policy::REFRESHED, async |policy, origin| {
        let trace = Trace::start();
        policy.read(origin).await.unwrap();
        assert_eq!(trace.take().len(), 1);
        policy.read(origin).await.unwrap();
        assert_eq!(outline(&trace), []);

        pass(policy.due()).await;
        start(policy.read(origin)).await;
        assert_eq!(trace.take().len(), 1);
        pass(ms(10)).await;
        assert_eq!(policy.read(origin).await, Ok(1));
        assert_eq!(outline(&trace), []);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_body_runs_inside_the_span_of_its_load() {
    async fn current() -> Option<String> {
        tokio::task::yield_now().await;
        Span::current()
            .metadata()
            .map(|span| span.name().to_owned())
    }

    #[cached(ttl = "1m")]
    async fn here() -> Option<String> {
        current().await
    }

    #[cached(ttl = "1m", background = true)]
    async fn in_task() -> Option<String> {
        current().await
    }

    let (_cache, _trace) = (testing::fresh(), Trace::start());
    assert_eq!(here().await.as_deref(), Some("load"));
    assert_eq!(in_task().await.as_deref(), Some("load"));
}

#[tokio::test(start_paused = true)]
async fn only_a_load_that_fails_has_an_error_status() {
    under(Policy::ALL, async |policy, origin| {
        let trace = Trace::start();
        let has_failed = || {
            trace
                .take()
                .iter()
                .any(|it| it.fields.contains(r#"otel.status_code="ERROR""#))
        };
        policy.read(origin).await.unwrap();
        assert!(!has_failed());
        policy.entry().invalidate().await.unwrap();
        origin.turn(Mood::Down);
        policy.read(origin).await.unwrap_err();
        assert!(has_failed());
    })
    .await;
}
